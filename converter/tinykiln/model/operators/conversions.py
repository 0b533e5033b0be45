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


def _each_value(op: Operator, template: str, args: Mapping[str, Array], **params: Any) -> Layer:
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
    return all(is_quantized(tensor) and not tensor.zero_point for tensor in wide)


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
        return super().reference(x) if x.itemsize == 1 else self.function(centred(x, self.input))

    def lower(self) -> Iterator[Layer]:
        if self.input.dtype == np.float32:
            yield self._from_float()
        elif self.input.nbytes == self.output.nbytes == self.input.size:
            yield from super().lower()
        else:
            yield _each_value(
                self,
                "requantize",
                {},
                source=self.input.dtype.name,
                target=self.output.dtype.name,
                least="0"
                if self.output.dtype == np.uint8
                else f"{self.output.dtype.name.upper()}_MIN",
                zero_points=(self.input.zero_point, self.output.zero_point),
                factor=factor(self.rescale),
            )

    def _from_float(self) -> Layer:
        """Without float arithmetic, so that neither a missing FPU nor -ffast-math matters."""
        zero_point, scale = self.output.zero_point, self.output.scales[0]
        steps = np.arange(1, max(128 + zero_point, 127 - zero_point) + 1)
        # Positive floats are ordered as their bits are. Find the least that rounds to each step.
        edges = np.zeros(len(steps), np.int32)
        for bit in reversed(range(31)):
            with np.errstate(all="ignore"):
                below = (edges | 1 << bit).view(np.float32) / scale < steps - 0.5
            edges[below] |= 1 << bit
        fraction, exponent = np.frexp(1 / float(scale))
        return _each_value(
            self,
            "quantize_float",
            {"edges": edges + 1},
            steps=len(steps),
            reciprocal=int(fraction * 2**16),
            point=158 - int(exponent),
            zero_point=zero_point,
        )


@operator("DEQUANTIZE")
class Dequantize(Operator):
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
