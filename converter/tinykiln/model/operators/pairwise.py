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
from tinykiln.model.operators.base import Dimensions, operator, rule
from tinykiln.model.operators.binary import Binary, broadcasts
from tinykiln.model.operators.moves import outline
from tinykiln.model.operators.quantization import (
    activation,
    centred,
    known_activation,
    rescale_to,
    sane_scales,
)
from tinykiln.model.operators.routine import Loop, factor, merged
from tinykiln.model.operators.traits import SELECTING

#: SQUARED_DIFFERENCE shifts its inputs left by this many bits before it rescales them.
_DIFFERENCE_SHIFT = 7


class Pairwise(Binary):
    """A binary operator that lowers to a routine.

    Its template takes the loops from `pairwise.j2`, and only makes one output from `a` and `b`.
    """

    template: ClassVar[str]

    def params(self) -> Mapping[str, Hashable]:
        """The values that are rendered into its template."""
        return {"zero_points": tuple(tensor.zero_point for tensor in (*self.sources, self.output))}

    def tables(self) -> Mapping[str, Array]:
        """The constant arrays that its routine is passed."""
        return {}

    def lower(self) -> Iterator[Layer]:
        computed = tuple(tensor for tensor in self.sources if tensor.data is None)
        constants = [tensor.data for tensor in self.sources if tensor.data is not None]

        # With one value throughout the constant, the output is a function of one byte.
        has_uniform_constant = bool(constants) and constants[0].min() == constants[0].max()
        if has_uniform_constant and computed[0].size == self.output.size:
            yield self._lookup(computed[0])
            return
        (shape,) = self.shapes()
        loops = self._loops(shape)
        height = height_of(shape)
        row_strides = loops.pop(0).strides if height > 1 else (0, 0)
        params = {
            **self.params(),
            "rows": row_strides,
            "loops": tuple(merged(loops)),
            "names": self._pointer_names(),
        }
        args = {"constant": constants[0].ravel()} if constants else {}
        args |= self.tables()
        takes = ("count", "row") if constants else ("count",)
        values = self.output.size
        counts = {f"{self.template}: value": values}
        reads: list[Scan | TableReads] = [
            Scan(constant.size, values / constant.size, load_bytes=1) for constant in constants
        ]
        reads += [TableReads(table.nbytes, values) for table in self.tables().values()]

        # An input that is broadcast over the rows is needed whole by every one of them.
        input_rows = []
        for stride, tensor in zip(row_strides, self.sources, strict=True):
            if tensor.data is None:
                input_rows.append(WHOLE if stride == 0 else Rows(height))
        yield Routine(
            name=self.name,
            inputs=computed,
            output=self.output,
            code=Code(self.template, params, args, takes=takes, stack_slots=len(loops) + 16),
            height=height,
            reads=tuple(input_rows),
            work=Work(counts, tuple(reads)),
        )

    def _loops(self, shape: Dimensions) -> list[Loop]:
        """A loop for each dimension of the output. A broadcast operand has a stride of 0 in it."""
        a, b = self.sources
        a_strides = np.broadcast_to(outline(a), shape).strides
        b_strides = np.broadcast_to(outline(b), shape).strides
        loops = []
        for size, a_stride, b_stride in zip(shape, a_strides, b_strides, strict=True):
            if size > 1:
                loops.append(Loop(size, (a_stride, b_stride)))
        return loops

    def _pointer_names(self) -> tuple[str, str]:
        """The parameter of the C function that points at each operand."""
        a, b = self.sources
        if a.data is not None:
            return "constant", "in0"
        if b.data is not None:
            return "in0", "constant"
        return "in0", "in1"

    def _lookup(self, source: Tensor) -> Lookup:
        every_byte = np.arange(256, dtype=np.uint8).view(np.int8)
        values = [every_byte if t.data is None else t.data.flat[:1] for t in self.sources]
        table = self.reference(*values).astype(np.int8)
        return Lookup(name=self.name, inputs=(source,), output=self.output, table=table)


@operator("MAXIMUM")
class Maximum(Pairwise):
    """Takes the larger of each pair of values."""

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
    """Takes the smaller of each pair of values."""

    comparison = "<"

    def reference(self, a: Array, b: Array) -> Array:
        return np.asarray(np.minimum(a, b))


@operator("SQUARED_DIFFERENCE")
class SquaredDifference(Pairwise):
    """Computes `(a - b) ** 2` for each pair of values."""

    rules = (broadcasts, sane_scales)
    template = "squared_difference"

    @cached_property
    def scalings(self) -> tuple[Rescale, ...]:
        return tuple(Rescale.by(tensor.scale / self.common_scale) for tensor in self.sources)

    @cached_property
    def rescale(self) -> Rescale:
        return rescale_to(
            self.output, self.common_scale**2 / (2 ** (2 * _DIFFERENCE_SHIFT) * self.output.scale)
        )

    def params(self) -> Mapping[str, Hashable]:
        return {**super().params(), "factors": tuple(map(factor, (*self.scalings, self.rescale)))}

    def _term(self, index: int, values: Array) -> Ints:
        return self.scalings[index](centred(values, self.sources[index]) << _DIFFERENCE_SHIFT)

    def reference(self, a: Array, b: Array) -> Ints:
        difference = self._term(0, a) - self._term(1, b)
        return self.rescale(difference**2)


@operator("PRELU")
class Prelu(Pairwise):
    """Multiplies each negative value by its own slope, which the second input gives."""

    rules = (broadcasts, sane_scales)
    template = "prelu"

    @cached_property
    def rescale(self) -> Rescale:
        """Has two channels: the first for inputs of zero or more, the second for negative ones."""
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


#: The inverse and the bit length of each magnitude that an input less its zero point can have.
_INVERSES = fixed_point.inverse(np.arange(256))
_BIT_LENGTHS = fixed_point.bit_length(np.arange(256))


@operator("DIV")
class Divide(Pairwise):
    """Divides the first tensor by the second, by multiplying by an inverse from a table."""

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
        # The divisor's sign moves to the dividend, which is then shifted left as far as it fits.
        a = np.where(b < 0, -a, a)
        b = abs(b)
        headroom = 31 - _BIT_LENGTHS[np.where(a < 0, ~a, a)]
        quotient = doubling_high_multiply(a << headroom, _INVERSES[b])
        multiplier, shift = factor(self.rescale)
        scaled = multiply(quotient, multiplier, shift + 1 - headroom - _BIT_LENGTHS[b])
        return np.asarray(
            np.clip(scaled + self.output.zero_point, self.rescale.low, self.rescale.high)
        )
