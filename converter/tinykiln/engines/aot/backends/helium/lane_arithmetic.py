"""TFLite's ADD, MUL and rescaling, as steps that work on four lanes of 32 bits.

The steps name a layer's numbers by their places in an array. So layers that differ only in their
scales have equal steps, and share one function.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tinykiln.arithmetic import (
    ADD_LEFT_SHIFT,
    Ints,
    Rescale,
    doubling_high_multiply,
    multiply,
    wrap,
)
from tinykiln.engines.aot.kernels.linear_add import LinearAdd
from tinykiln.model.layers import Add, Mul
from tinykiln.model.operators.routine import factor

#: A byte that is shifted left by this many bits is at the top of its lane.
_TOP_BYTE_SHIFT = 24
_EVERY_BYTE = np.arange(-128, 128)
#: The multiplier and shift that stand for one half.
_HALF = (2**30, 0)


@dataclass(frozen=True)
class Lanes:
    """A vector that a step makes."""

    index: int


@dataclass(frozen=True)
class LayerNumber:
    """One of the layer's numbers, in a core register or in every lane of a vector."""

    index: int
    in_lanes: bool


@dataclass(frozen=True)
class Pointer:
    """One of the function's pointers to its operands and tables."""

    index: int


class LaneStep(NamedTuple):
    #: An instruction's mnemonic, or `load`, which takes a pointer's next four values.
    mnemonic: str
    #: Some instructions read this vector too.
    result: Lanes
    sources: tuple[Lanes | LayerNumber | Pointer | int, ...]


class Formula:
    """Collects the steps that make four results. A method may overwrite the vectors it is given."""

    def __init__(self) -> None:
        self.steps: list[LaneStep] = []
        self.numbers: list[int] = []

    def scalar(self, value: int) -> LayerNumber:
        self.numbers.append(value)
        return LayerNumber(len(self.numbers) - 1, in_lanes=False)

    def in_lanes(self, value: int) -> LayerNumber:
        self.numbers.append(value)
        return LayerNumber(len(self.numbers) - 1, in_lanes=True)

    def make(self, mnemonic: str, *sources: Lanes | LayerNumber | Pointer | int) -> Lanes:
        result = Lanes(len(self.steps))
        self.steps.append(LaneStep(mnemonic, result, sources))
        return result

    def update(self, mnemonic: str, value: Lanes, *sources: Lanes | LayerNumber) -> Lanes:
        self.steps.append(LaneStep(mnemonic, value, sources))
        return value

    def plus(self, value: Lanes, amount: int) -> Lanes:
        return self.make("vadd.i32 scalar", value, self.scalar(amount))

    def linear_add(self, a: Lanes, b: Lanes, form: LinearAdd, rescale: Rescale) -> Lanes:
        offset = self.scalar(form.offset)
        if a == b:
            total = self.update(
                "vmlas.s32", a, self.in_lanes(form.a_factor + form.b_factor), offset
            )
        else:
            total = self.update("vmlas.s32", a, self.in_lanes(form.a_factor), offset)
            total = self.update("vmla.s32", total, b, self.scalar(form.b_factor))
        # The result goes to the top byte by a shift that saturates, and that clamps it to int8.
        total = self.update("vqshl.s32 scalar", total, self.scalar(_TOP_BYTE_SHIFT - form.shift))
        return self.narrowed(self.make("vshr.s32", total, _TOP_BYTE_SHIFT), rescale)

    def general_add(self, a: Lanes, b: Lanes, layer: Add) -> Lanes:
        """TFLite's own arithmetic. Only the second input may be subtracted."""
        first = self._term(a, layer, 0)
        second = self._term(b, layer, 1)
        total = self.make("vadd.i32" if layer.signs[1] > 0 else "vsub.i32", first, second)
        totals = layer.term(0, _EVERY_BYTE)[:, None] + layer.term(1, _EVERY_BYTE)
        return self.requantized(total, layer.rescale, totals)

    def product(self, a: Lanes, b: Lanes, layer: Mul) -> Lanes:
        first = self.plus(a, -layer.inputs[0].zero_point)
        second = self.plus(b, -layer.inputs[1].zero_point)
        products = np.outer(layer.term(0, _EVERY_BYTE), layer.term(1, _EVERY_BYTE))
        return self.requantized(self.make("vmul.i32", first, second), layer.rescale, products)

    def requantized(self, value: Lanes, rescale: Rescale, possible: Ints | None = None) -> Lanes:
        """If every `possible` value is given, a cheaper form is tried on all of them."""
        return self.clamped(self._rescaled(value, rescale, possible), rescale)

    def clamped(self, value: Lanes, rescale: Rescale) -> Lanes:
        if rescale.low == -128 or rescale.high == 127:
            # These two need no register for a bound.
            value = self.make("vqshl.s32", value, _TOP_BYTE_SHIFT)
            value = self.make("vshr.s32", value, _TOP_BYTE_SHIFT)
        return self.narrowed(value, rescale)

    def narrowed(self, value: Lanes, rescale: Rescale) -> Lanes:
        """Applies the bounds that are tighter than those of int8."""
        if rescale.low > -128:
            value = self.make("vmax.s32", value, self.in_lanes(rescale.low))
        if rescale.high < 127:
            value = self.make("vmin.s32", value, self.in_lanes(rescale.high))
        return value

    def _term(self, value: Lanes, layer: Add, index: int) -> Lanes:
        zero_point = layer.inputs[index].zero_point
        scaling = layer.scalings[index]
        centred = self.plus(value, -zero_point)
        if factor(scaling) == _HALF:
            return self.make("vshl.i32", centred, ADD_LEFT_SHIFT - 1)
        shifted = self.make("vshl.i32", centred, ADD_LEFT_SHIFT)
        return self._rescaled(shifted, scaling, (_EVERY_BYTE - zero_point) << ADD_LEFT_SHIFT)

    def _rescaled(self, value: Lanes, rescale: Rescale, possible: Ints | None) -> Lanes:
        """All of a rescale but its clamp. VQRDMULH is the very multiplication that TFLite does."""
        multiplier, shift = factor(rescale)
        if shift > 0:
            value = self.make("vshl.i32", value, shift)
        value = self.make("vqrdmulh.s32 scalar", value, self.scalar(multiplier))
        divisor = None if possible is None else _shift_as_multiplier(rescale, possible)
        if divisor is not None:
            zero_point = self.scalar(rescale.zero_point)
            return self.update("vqrdmlash.s32", value, self.in_lanes(divisor), zero_point)
        if shift < 0:
            # VRSHR rounds ties up, so a negative value gets one less, which sends its ties down.
            value = self.make("vadd.i32", value, self.make("vshr.s32", value, 31))
            value = self.make("vrshr.s32", value, -shift)
        return self.plus(value, rescale.zero_point)


def _shift_as_multiplier(rescale: Rescale, possible: Ints) -> int | None:
    """A Q31 multiplier that does TFLite's rounding shift for all these values, if there is one.

    A multiplication rounds ties up. If its multiplier is one too large, they go away from zero.
    """
    multiplier, shift = factor(rescale)
    wanted = wrap(multiply(possible, multiplier, shift) + rescale.zero_point)
    high_words = doubling_high_multiply(wrap(possible << max(shift, 0)), multiplier)
    exact = 2 ** (31 + min(shift, 0))
    for nudged in (exact + 1, exact):
        divisor = min(nudged, 2**31 - 1)
        if np.array_equal(doubling_high_multiply(high_words, divisor) + rescale.zero_point, wanted):
            return divisor
    return None
