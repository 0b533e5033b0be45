"""Requantizing four channels of int32 sums in a vector, with TFLite's very results.

VQRDMULH is TFLite's multiply. What follows it in TFLite is a right shift that rounds half away from
zero, and there are two ways to do that here:

- By a second multiply, VQRDMLASH, which adds the zero point too. Multiplying by `2**(31 - shift)`
  rounds half up. One more than that also adds the value itself, far below the result's last bit,
  which decides only ties, and each by its sign. That holds while values are less than the
  multiplier. Larger ones do no harm if they are clamped anyway.
- By VRSHL, after taking 1 from each negative value. It is always right, and four instructions more.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tinykiln.arithmetic import Ints, doubling_high_multiply, round_up, wrap
from tinykiln.engines.aot.backends.armv7em.assembler import Instruction, Register
from tinykiln.engines.aot.backends.helium.opcodes import (
    LANES,
    VECTOR_BYTES,
    HeliumInstruction,
    vector,
)
from tinykiln.model.layers import Filter

#: Four channels have a vector each of biases, multipliers, and numbers for the shift.
SCALE_VECTORS = 3
SCALE_BYTES = SCALE_VECTORS * VECTOR_BYTES
SCALES_LAYOUT = "a vector each of their biases, their multipliers, and what does their shifts"
#: A result that is this far from the zero point is clamped.
_CLAMPED_DISTANCE = 256

#: Gives one of those vectors by its index, and any instructions that must load it first.
ScaleSource = Callable[[int], tuple[Register, list[Instruction]]]


def constant_vector(value: int) -> tuple[Register, Instruction]:
    """A new vector with an int8 in each of its lanes of 32 bits."""
    result = vector()
    if value < 0:
        return result, HeliumInstruction("vmvn.i32", result, ~value)
    return result, HeliumInstruction("vmov.i32", result, value)


@dataclass(frozen=True)
class VectorForm:
    """The parts of a requantization that decide which instructions it takes."""

    shifts_by_multiplying: bool
    low: int
    high: int

    @property
    def is_narrowed(self) -> bool:
        """Whether an activation clamps the results to less than the range of int8."""
        return (self.low, self.high) != (-128, 127)

    @property
    def needs_spare_vector(self) -> bool:
        """Whether it needs one besides the sums and the scales."""
        return self.is_narrowed or not self.shifts_by_multiplying

    def instructions(
        self, sums: Sequence[Register], scales: ScaleSource, zero_point: Register
    ) -> list[Instruction]:
        """Leaves each result in the lowest byte of its lane."""
        biases, code = scales(0)
        code += [HeliumInstruction("vadd.i32", each, each, biases) for each in sums]
        multipliers, loads = scales(1)
        code += loads
        code += [HeliumInstruction("vqrdmulh.s32", each, each, multipliers) for each in sums]
        shifts, loads = scales(2)
        code += loads
        for each in sums:
            code += self._shift(each, shifts, zero_point)
        return code + self._clamp(sums)

    def _shift(self, value: Register, shifts: Register, zero_point: Register) -> list[Instruction]:
        if self.shifts_by_multiplying:
            return [HeliumInstruction("vqrdmlash.s32", value, shifts, zero_point)]
        # The shifts are negative, or zero where nothing is to be rounded.
        sign = vector()
        return [
            HeliumInstruction("vand", sign, value, shifts),
            HeliumInstruction("vshr.s32", sign, sign, 31),
            HeliumInstruction("vadd.i32", value, value, sign),
            HeliumInstruction("vrshl.s32", value, value, shifts),
            HeliumInstruction("vadd.i32 scalar", value, value, zero_point),
        ]

    def _clamp(self, values: Sequence[Register]) -> list[Instruction]:
        code: list[Instruction] = []
        if not self.is_narrowed:
            for mnemonic in ("vqmovnb.s32", "vqmovnb.s16"):
                code += [HeliumInstruction(mnemonic, each, each) for each in values]
            return code
        for mnemonic, bound in (("vmax.s32", self.low), ("vmin.s32", self.high)):
            bounds, setting = constant_vector(bound)
            code.append(setting)
            code += [HeliumInstruction(mnemonic, each, each, bounds) for each in values]
        return code


@dataclass(frozen=True, eq=False)
class VectorRequantizer:
    """A form, and the constants with which it is exact for one layer."""

    form: VectorForm
    #: A row for each channel: its bias, its multiplier, and its number for the shift.
    words: Ints

    @classmethod
    def of(cls, layer: Filter) -> Self | None:
        """None for a layer whose output is not int8, or whose scale shifts to the left."""
        rescale = layer.rescale
        if layer.output.dtype != np.int8 or rescale.shift.max() > 0:
            return None
        low, high = layer.sum_range()
        multiplier = np.broadcast_to(rescale.multiplier, low.shape)
        shift = np.broadcast_to(-rescale.shift, low.shape)

        power = 2 ** (31 - shift)
        has_negative_ties = (low < 0) & (shift > 0) & (rescale.low < rescale.zero_point)
        multiplies = bool(rescale.is_monotonic(low, high).all())
        if multiplies:
            greatest = doubling_high_multiply(np.maximum(-low, high), multiplier)
            unclamped = np.minimum(greatest + 1, _CLAMPED_DISTANCE << shift)
            multiplies = bool((unclamped < power)[has_negative_ties].all())
        second_multiplier = np.minimum(power + has_negative_ties, 2**31 - 1)

        columns = [wrap(layer.folded_bias), multiplier, second_multiplier if multiplies else -shift]
        return cls(VectorForm(multiplies, rescale.low, rescale.high), np.stack(columns, axis=1))

    def vectors(self, channels: slice = slice(None)) -> Ints:
        """A row for each four of the channels, with their scales as the instructions load them."""
        words = self.words[channels]
        whole = np.pad(words, [(0, round_up(len(words), LANES) - len(words)), (0, 0)])
        by_group = whole.reshape(-1, LANES, SCALE_VECTORS).swapaxes(1, 2)
        return by_group.reshape(-1, LANES * SCALE_VECTORS)
