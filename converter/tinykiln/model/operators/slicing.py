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
    """An operator that NumPy can do without copying, by giving a view of the input.

    A subclass writes only `reference`. The view's strides say which bytes go where, so the output's
    shape and the copy that the device makes are both derived from it.
    """

    traits = SELECTING
    takes: ClassVar[tuple[Operand, ...]] = (ANY_INPUT,)
    gives = ANY_OUTPUT

    def views(self, x: Array) -> Sequence[Array]:
        """The view of `x` for each output."""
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
    begins = op.integers(1)
    sizes = op.integers(2)
    shape = op.input.shape
    if len(begins) != len(shape) or len(sizes) != len(shape):
        return False
    for begin, size, length in zip(begins, sizes, shape, strict=True):
        if begin < 0 or size < -1 or begin + size > length:
            return False
    return True


@operator("SLICE")
class Slice(Viewing):
    """Cuts out a box, given its corner and its size. A size of -1 reaches to the end."""

    traits = replace(SELECTING, most_dimensions=5)
    takes = (ANY_INPUT, setting("begin"), setting("size"))
    rules = (same_type, _box)

    def reference(self, x: Array) -> Array:
        box = []
        for begin, size in zip(self.integers(1), self.integers(2), strict=True):
            end = None if size == -1 else begin + size
            box.append(slice(begin, end))
        # The ellipsis makes NumPy give a view even of a scalar.
        return x[*box, ...]


@rule("a begin, an end and a stride other than 0 for each dimension")
def _ranges(op: "StridedSlice") -> bool:
    rank = len(op.input.shape)
    one_for_each = all(op.tensor(position).size == rank for position in (1, 2, 3))
    return one_for_each and 0 not in op.integers(3)


@rule("no ellipsis, new axis or offset")
def _plain_masks(op: "StridedSlice") -> bool:
    return not any(map(op.option, ("ellipsis_mask", "new_axis_mask", "offset")))


@operator("STRIDED_SLICE")
class StridedSlice(Viewing):
    """Slices each dimension as Python's `x[begin:end:stride]` does."""

    traits = replace(SELECTING, most_dimensions=4)
    takes = (ANY_INPUT, setting("begin"), setting("end"), setting("strides"))
    rules = (same_type, _plain_masks, _ranges)

    def _is_masked(self, mask: str, axis: int) -> bool:
        """Whether the option of this name has its bit set for the axis."""
        return bool(self.option(mask) & (1 << axis))

    def _range(self, axis: int) -> slice:
        begin = None if self._is_masked("begin_mask", axis) else self.integers(1)[axis]
        end = None if self._is_masked("end_mask", axis) else self.integers(2)[axis]
        whole = slice(begin, end, self.integers(3)[axis])
        if self._is_masked("shrink_axis_mask", axis):
            first, _, _ = whole.indices(self.input.shape[axis])
            return slice(first, first + 1)
        return whole

    def reference(self, x: Array) -> Array:
        index: tuple[Any, ...] = tuple(self._range(axis) for axis in range(x.ndim))
        return x[*index, ...]


class Splitting(Viewing):
    """Cuts the input along one axis, into one part for each output."""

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
    """Makes an output of each position along an axis."""

    rules = (same_type, _one_axis, _whole)


@operator("SPLIT")
class Split(Unpack):
    """Cuts the input into equal parts."""

    takes = (setting("axis"), ANY_INPUT)

    @property
    def axes(self) -> list[int]:
        return self.integers(0)


@operator("SPLIT_V")
class SplitUnevenly(Unpack):
    """Cuts the input into parts of given sizes."""

    takes = (ANY_INPUT, setting("sizes"), setting("axis"))

    @property
    def axes(self) -> list[int]:
        return self.integers(2)

    @property
    def sizes(self) -> list[int]:
        sizes = self.integers(1)
        # A size of -1 stands for all that the others leave. The sum includes that -1.
        rest = self.length - (sum(sizes) + 1)
        return [rest if size == -1 else size for size in sizes]


@rule("a permutation of the input's dimensions")
def _permutation(op: Operator) -> bool:
    return sorted(op.integers(1)) == list(range(len(op.input.shape)))


@operator("TRANSPOSE")
class Transpose(Viewing):
    """Reorders the input's dimensions."""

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
    """The axes that the operator's second input names: sorted, not negative, and once each."""
    return tuple(sorted({axis % len(op.input.shape) for axis in op.integers(1)}))


@operator("REVERSE_V2")
class Reverse(Viewing):
    """Reverses the order of the values along some axes."""

    takes = (ANY_INPUT, setting("axes"))
    rules = (same_type, axes_in_range)

    def reference(self, x: Array) -> Array:
        return np.flip(x, axes_of(self)) if x.ndim else x


@rule("an input that broadcasts to the output")
def _spreads(op: Operator) -> bool:
    source = op.input.shape
    target = op.output.shape
    pairs = zip(reversed(source), reversed(target), strict=False)
    return len(source) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)


@operator("BROADCAST_TO")
class Broadcast(Viewing):
    """Repeats the input along its dimensions of size 1, to fill the output's shape."""

    traits = replace(SELECTING, most_dimensions=5, version=3)
    takes = (ANY_INPUT, setting("shape"))
    rules = (same_type, _spreads)

    def reference(self, x: Array) -> Array:
        return np.broadcast_to(x, self.output.shape)
