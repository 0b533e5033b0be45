"""Operators that pick or reorder values in a regular pattern, and so are one strided copy."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, ClassVar

import numpy as np

from tinykiln.model.graph import Array
from tinykiln.model.layers import Layer
from tinykiln.model.operators.base import (
    ANY_INPUT,
    ANY_OUTPUT,
    Dimensions,
    Operand,
    Operator,
    operator,
    rule,
    setting,
)
from tinykiln.model.operators.moves import copy_view, outline
from tinykiln.model.operators.quantization import same_type
from tinykiln.model.operators.traits import SELECTING


class Viewing(Operator):
    """Its reference gives NumPy views of the input, and the lowering follows their strides."""

    traits = SELECTING
    takes: ClassVar[tuple[Operand, ...]] = (ANY_INPUT,)
    gives = ANY_OUTPUT

    def views(self, x: Array) -> Sequence[Array]:
        views: Any = self.reference(x)
        return list(views) if self.many_outputs else [views]

    def shapes(self) -> Sequence[Dimensions]:
        return [view.shape for view in self.views(outline(self.input))]

    def lower(self) -> Iterator[Layer]:
        whole = outline(self.input)
        for output, view in zip(self.node.outputs, self.views(whole), strict=True):
            yield copy_view(self.name, self.input, output, whole, view)


@rule("a begin and a size for each dimension, within the input")
def _box(op: "Slice") -> bool:
    begins, sizes, shape = op.integers(1), op.integers(2), op.input.shape
    return len(begins) == len(sizes) == len(shape) and all(
        begin >= 0 and -1 <= size <= length - begin
        for begin, size, length in zip(begins, sizes, shape, strict=True)
    )


@operator("SLICE")
class Slice(Viewing):
    traits = replace(SELECTING, most_dimensions=5)
    takes = (ANY_INPUT, setting("begin"), setting("size"))
    rules = (same_type, _box)

    def reference(self, x: Array) -> Array:
        box = zip(self.integers(1), self.integers(2), strict=True)
        return x[*(slice(begin, None if size < 0 else begin + size) for begin, size in box), ...]


@rule("a begin, an end and a stride other than 0 for each dimension")
def _ranges(op: "StridedSlice") -> bool:
    return {op.tensor(i).size for i in (1, 2, 3)} == {len(op.input.shape)} and all(op.integers(3))


@rule("no ellipsis, new axis or offset")
def _plain_masks(op: "StridedSlice") -> bool:
    return not any(map(op.option, ("ellipsis_mask", "new_axis_mask", "offset")))


@operator("STRIDED_SLICE")
class StridedSlice(Viewing):
    traits = replace(SELECTING, most_dimensions=4)
    takes = (ANY_INPUT, setting("begin"), setting("end"), setting("strides"))
    rules = (same_type, _plain_masks, _ranges)

    def _range(self, axis: int) -> slice:
        begin, end, stride = (self.integers(i)[axis] for i in (1, 2, 3))
        whole = slice(
            None if self.option("begin_mask") >> axis & 1 else begin,
            None if self.option("end_mask") >> axis & 1 else end,
            stride,
        )
        if self.option("shrink_axis_mask") >> axis & 1:
            first = whole.indices(self.input.shape[axis])[0]
            return slice(first, first + 1)
        return whole

    def reference(self, x: Array) -> Array:
        return x[tuple(map(self._range, range(x.ndim))) or ...]


class Splitting(Viewing):
    many_outputs = True

    @property
    def axes(self) -> list[int]:
        return [self.option("axis")]

    @property
    def length(self) -> int:
        return self.input.shape[self.axes[0]]

    @property
    def sizes(self) -> list[int]:
        count = len(self.node.outputs)
        return [self.length // count] * count

    def reference(self, x: Array) -> list[Array]:
        return np.split(x, list(accumulate(self.sizes[:-1])), self.axes[0])


@rule("one axis that the input has")
def _one_axis(op: Splitting) -> bool:
    return len(op.axes) == 1 and -len(op.input.shape) <= op.axes[0] < len(op.input.shape)


@rule("parts that add up to the input")
def _whole(op: Splitting) -> bool:
    return sum(op.sizes) == op.length and min(op.sizes) > 0


@operator("UNPACK")
class Unpack(Splitting):
    rules = (same_type, _one_axis, _whole)


@operator("SPLIT")
class Split(Unpack):
    takes = (setting("axis"), ANY_INPUT)

    @property
    def axes(self) -> list[int]:
        return self.integers(0)


@operator("SPLIT_V")
class SplitUnevenly(Unpack):
    takes = (ANY_INPUT, setting("sizes"), setting("axis"))

    @property
    def axes(self) -> list[int]:
        return self.integers(2)

    @property
    def sizes(self) -> list[int]:
        sizes = self.integers(1)
        rest = self.length - sum(sizes) - 1
        return [rest if size == -1 else size for size in sizes]


@rule("a permutation of the input's dimensions")
def _permutation(op: Operator) -> bool:
    return sorted(op.integers(1)) == list(range(len(op.input.shape)))


@operator("TRANSPOSE")
class Transpose(Viewing):
    traits = replace(SELECTING, most_dimensions=5)
    takes = (ANY_INPUT, setting("permutation"))
    rules = (same_type, _permutation)

    def reference(self, x: Array) -> Array:
        return x.transpose(self.integers(1))


@rule("axes that the input has")
def axes_in_range(op: Operator) -> bool:
    rank = len(op.input.shape)
    return all(-rank <= axis < rank for axis in op.integers(1))


def axes_of(op: Operator) -> tuple[int, ...]:
    """Those of its second input: in order, not negative, and once each."""
    return tuple(sorted({axis % len(op.input.shape) for axis in op.integers(1)}))


@operator("REVERSE_V2")
class Reverse(Viewing):
    takes = (ANY_INPUT, setting("axes"))
    rules = (same_type, axes_in_range)

    def reference(self, x: Array) -> Array:
        return np.flip(x, axes_of(self)) if x.ndim else x


@rule("an input that broadcasts to the output")
def _spreads(op: Operator) -> bool:
    source, target = op.input.shape, op.output.shape
    pairs = zip(reversed(source), reversed(target), strict=False)
    return len(source) <= len(target) and all(m in (1, n) for m, n in pairs)


@operator("BROADCAST_TO")
class Broadcast(Viewing):
    traits = replace(SELECTING, most_dimensions=5, version=3)
    takes = (ANY_INPUT, setting("shape"))
    rules = (same_type, _spreads)

    def reference(self, x: Array) -> Array:
        return np.broadcast_to(x, self.output.shape)
