"""Operators on two tensors that broadcast, and that have no layer of their own."""

from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property
from typing import ClassVar

import numpy as np

from tinykiln.arithmetic import Ints, Rescale, doubling_high_multiply, multiply
from tinykiln.model.graph import Array, Tensor
from tinykiln.model.layers import (
    WHOLE,
    Code,
    Layer,
    Lookup,
    Routine,
    Rows,
    Scan,
    TableReads,
    Work,
    height_of,
)
from tinykiln.model.operators import fixed_point
from tinykiln.model.operators.base import operator, rule
from tinykiln.model.operators.binary import Binary, broadcasts
from tinykiln.model.operators.quantization import (
    activation,
    centred,
    known_activation,
    rescale_to,
    sane_scales,
)
from tinykiln.model.operators.routine import Loop, factor, merged
from tinykiln.model.operators.traits import SELECTING


class Pairwise(Binary):
    """Its template calls `pairwise.j2`, and makes an output from the values `a` and `b`."""

    template: ClassVar[str]

    def params(self) -> Mapping[str, Hashable]:
        return {"zero_points": tuple(tensor.zero_point for tensor in (*self.sources, self.output))}

    def tables(self) -> Mapping[str, Array]:
        return {}

    def lower(self) -> Iterator[Layer]:
        computed = tuple(tensor for tensor in self.sources if tensor.data is None)
        constants = [tensor.data for tensor in self.sources if tensor.data is not None]
        if constants and np.ptp(constants[0]) == 0 and computed[0].size == self.output.size:
            yield self._lookup(computed[0])
            return
        (shape,) = self.shapes()
        strides = [np.broadcast_to(np.empty(t.shape, np.int8), shape).strides for t in self.sources]
        loops = [Loop(size, tuple(each)) for size, *each in zip(shape, *strides, strict=True)]
        loops = [loop for loop in loops if loop.times > 1]
        height = height_of(shape)
        rows = loops.pop(0).strides if height > 1 else (0, 0)
        pointers = iter(("in0", "in1"))
        names = [next(pointers) if t.data is None else "constant" for t in self.sources]
        params = {**self.params(), "rows": rows, "loops": tuple(merged(loops)), "names": (*names,)}
        args = {"constant": constants[0].ravel()} if constants else {}
        args |= self.tables()
        takes = ("count", "row") if constants else ("count",)
        values = self.output.size
        counts = {f"{self.template}: value": values}
        reads: list[Scan | TableReads] = [
            Scan(constant.size, values / constant.size, load_bytes=1) for constant in constants
        ]
        reads += [TableReads(table.nbytes, values) for table in self.tables().values()]
        yield Routine(
            name=self.name,
            inputs=computed,
            output=self.output,
            code=Code(self.template, params, args, takes=takes, stack_slots=len(loops) + 16),
            height=height,
            reads=tuple(
                Rows(height) if stride else WHOLE
                for stride, tensor in zip(rows, self.sources, strict=True)
                if tensor.data is None
            ),
            work=Work(counts, tuple(reads)),
        )

    def _lookup(self, source: Tensor) -> Lookup:
        every_byte = np.arange(256, dtype=np.uint8).view(np.int8)
        values = [every_byte if t.data is None else t.data.flat[:1] for t in self.sources]
        table = self.reference(*values).astype(np.int8)
        return Lookup(name=self.name, inputs=(source,), output=self.output, table=table)


@operator("MAXIMUM")
class Maximum(Pairwise):
    traits = SELECTING
    rules = (broadcasts,)
    template = "extreme"
    comparison: ClassVar[str] = ">"

    def params(self) -> Mapping[str, Hashable]:
        return {"comparison": self.comparison}

    def reference(self, a: Array, b: Array) -> Array:
        return np.asarray(np.maximum(a, b))


@operator("MINIMUM")
class Minimum(Maximum):
    comparison = "<"

    def reference(self, a: Array, b: Array) -> Array:
        return np.asarray(np.minimum(a, b))


@operator("SQUARED_DIFFERENCE")
class SquaredDifference(Pairwise):
    rules = (broadcasts, sane_scales)
    template = "squared_difference"

    @cached_property
    def scalings(self) -> tuple[Rescale, ...]:
        return tuple(Rescale.by(tensor.scale / self.common_scale) for tensor in self.sources)

    @cached_property
    def rescale(self) -> Rescale:
        return rescale_to(self.output, self.common_scale**2 / (2**14 * self.output.scale))

    def params(self) -> Mapping[str, Hashable]:
        return {**super().params(), "factors": tuple(map(factor, (*self.scalings, self.rescale)))}

    def reference(self, *values: Array) -> Ints:
        terms = zip(self.scalings, values, self.sources, strict=True)
        a, b = (scaling(centred(x, tensor) << 7) for scaling, x, tensor in terms)
        return self.rescale((a - b) ** 2)


@operator("PRELU")
class Prelu(Pairwise):
    rules = (broadcasts, sane_scales)
    template = "prelu"

    @cached_property
    def rescale(self) -> Rescale:
        """For inputs that are not negative, and for those that are."""
        x, slope = (tensor.scale for tensor in self.sources)
        return rescale_to(self.output, np.array([x, x * slope]) / self.output.scale)

    def params(self) -> Mapping[str, Hashable]:
        return {**super().params(), "factors": (factor(self.rescale), factor(self.rescale, 1))}

    def reference(self, *values: Array) -> Ints:
        x, slope = map(centred, values, self.sources)
        both = self.rescale(np.stack(np.broadcast_arrays(x, x * slope), axis=-1))
        return np.where(x >= 0, both[..., 0], both[..., 1])


@rule(
    "a dividend scale from 2^6 to 2^22 times the product of the other two, "
    "outside which TFLite Micro's result is undefined"
)
def _defined_shift(op: "Divide") -> bool:
    return bool(7 <= op.rescale.shift[0] <= 22)


#: By the size of a divisor, and for the bit lengths, of a dividend too.
_INVERSES = fixed_point.inverse(np.arange(256))
_BIT_LENGTHS = fixed_point.bit_length(np.arange(256))


@operator("DIV")
class Divide(Pairwise):
    rules = (broadcasts, known_activation, _defined_shift)
    template = "divide"

    @cached_property
    def rescale(self) -> Rescale:
        a, b = (tensor.scale for tensor in self.sources)
        return rescale_to(self.output, a / (b * self.output.scale), activation(self))

    def params(self) -> Mapping[str, Hashable]:
        bounds = self.rescale.low, self.rescale.high
        return {**super().params(), "factor": factor(self.rescale), "bounds": bounds}

    def tables(self) -> Mapping[str, Array]:
        return {
            "inverses": _INVERSES.astype(np.int32),
            "bit_lengths": _BIT_LENGTHS.astype(np.uint8),
        }

    def reference(self, *values: Array) -> Array:
        a, b = map(centred, values, self.sources)
        a, b = np.where(b < 0, -a, a), abs(b)
        headroom = 31 - _BIT_LENGTHS[np.where(a < 0, ~a, a)]
        quotient = doubling_high_multiply(a << headroom, _INVERSES[b])
        multiplier, shift = factor(self.rescale)
        scaled = multiply(quotient, multiplier, shift + 1 - headroom - _BIT_LENGTHS[b])
        return np.asarray(
            np.clip(scaled + self.output.zero_point, self.rescale.low, self.rescale.high)
        )
