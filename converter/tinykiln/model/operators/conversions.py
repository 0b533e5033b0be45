"""QUANTIZE and DEQUANTIZE: between int8 scales, and to and from the types at a model's edges."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from tinykiln.arithmetic import Ints, Rescale, wrap
from tinykiln.model.graph import Array
from tinykiln.model.layers import Code, Layer, TableReads, Work, height_of
from tinykiln.model.operators.activations import Tabulated
from tinykiln.model.operators.base import Operand, Operator, is_quantized, operator, rule
from tinykiln.model.operators.quantization import centred, quantize, rescale_to
from tinykiln.model.operators.routine import by_rows, factor

#: What a float32 adds to its exponent when it stores it.
_FLOAT_EXPONENT_BIAS = 127


def _each_value(op: Operator, template: str, args: Mapping[str, Array], **params: Any) -> Layer:
    """Makes a routine that converts each value of the input to one of the output."""
    height = height_of(op.input.shape)
    code = Code(template, {"values": op.input.size // height, **params}, args, stack_slots=12)
    reads = tuple(TableReads(table.nbytes, op.input.size) for table in args.values())
    work = Work({f"{template}: value": op.input.size}, reads)
    if isinstance(op, Quantize) and op.input.dtype != np.float32 and op.rescale.shift[0] < 0:
        work += Work({"requantize: rounding shift": op.input.size})
    return by_rows(op.name, op.sources, op.output, code, height=height, work=work)


@rule("a scale for each integer tensor, and a zero point of 0 for int32")
def _scaled(op: Operator) -> bool:
    wide = [tensor for tensor in (op.input, op.output) if tensor.dtype == np.int32]
    return all(is_quantized(tensor) and tensor.zero_point == 0 for tensor in wide)


@rule("an int8 output, with a scale from 2^-100 to 2^100, for a float32 input")
def _float_to_int8(op: Operator) -> bool:
    return op.input.dtype != np.float32 or (
        op.output.dtype == np.int8 and 2**-100 <= op.output.scale <= 2**100
    )


@rule("scales whose ratio is below 2^30")
def _sane_scales(op: "Quantize") -> bool:
    return op.input.dtype == np.float32 or bool(op.rescale.shift[0] <= 30)


@operator("QUANTIZE")
class Quantize(Tabulated):
    """Converts floats to int8, or integers of one scale and type to another."""

    takes = (Operand("input", ("int8", "uint8", "int16", "int32", "float32")),)
    gives = Operand("output", ("int8", "uint8", "int16", "int32"))
    rules = (_scaled, _float_to_int8, _sane_scales)

    @cached_property
    def rescale(self) -> Rescale:
        return rescale_to(self.output, self.input.scale / self.output.scale)

    def function(self, x: Ints) -> Ints:
        return self.rescale(wrap(x))

    def reference(self, x: Array) -> Array:
        if x.dtype == np.float32:
            return quantize(x, self.output)
        if x.itemsize == 1:
            return super().reference(x)
        return self.function(centred(x, self.input))

    def lower(self) -> Iterator[Layer]:
        if self.input.dtype == np.float32:
            yield self._from_float()
        elif self.input.dtype.itemsize == 1 and self.output.dtype.itemsize == 1:
            yield from super().lower()
        else:
            yield self._between_integers()

    def _between_integers(self) -> Layer:
        target = self.output.dtype.name
        # C has no UINT8_MIN.
        least = "0" if target == "uint8" else f"{target.upper()}_MIN"
        return _each_value(
            self,
            "requantize",
            {},
            source=self.input.dtype.name,
            target=target,
            least=least,
            zero_points=(self.input.zero_point, self.output.zero_point),
            factor=factor(self.rescale),
        )

    def _from_float(self) -> Layer:
        """Makes a routine that uses no float arithmetic, so no FPU or -ffast-math can change it."""
        zero_point = self.output.zero_point
        scale = self.output.scales[0]
        steps = np.arange(1, max(128 + zero_point, 127 - zero_point) + 1)
        # Positive floats are ordered as their bits are. Find the least that rounds to each step.
        edges = np.zeros(len(steps), np.int32)
        for bit in reversed(range(31)):
            with np.errstate(all="ignore"):
                candidates = (edges | (1 << bit)).view(np.float32)
                below = candidates / scale < steps - 0.5
            edges[below] |= 1 << bit

        # The kernel multiplies 16 bits of the float's mantissa, 15 of them fractional, by 16
        # fractional bits of 1 / scale. It shifts that right by `point` less the float's exponent.
        fraction, exponent = np.frexp(1 / float(scale))
        point = _FLOAT_EXPONENT_BIAS + 15 + 16 - int(exponent)
        return _each_value(
            self,
            "quantize_float",
            {"edges": edges + 1},
            steps=len(steps),
            reciprocal=int(fraction * 2**16),
            point=point,
            zero_point=zero_point,
        )


@operator("DEQUANTIZE")
class Dequantize(Operator):
    """Converts quantized integers to the floats that they stand for."""

    takes = (Operand("input", ("int8", "uint8", "int16")),)
    gives = Operand("output", ("float32",))

    def reference(self, x: Array) -> Array:
        with np.errstate(over="ignore"):
            return (centred(x, self.input) * self.input.scale).astype(np.float32)

    def lower(self) -> Iterator[Layer]:
        yield _each_value(
            self,
            "dequantize",
            {},
            source=self.input.dtype.name,
            zero_point=self.input.zero_point,
            scale=f"{self.input.scale:.9e}",
        )
