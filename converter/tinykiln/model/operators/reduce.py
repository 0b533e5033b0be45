"""Operators that take some dimensions to one value."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np

from tinykiln.arithmetic import Ints, Rescale
from tinykiln.model import layers
from tinykiln.model.graph import Array
from tinykiln.model.layers import Code, Shape, Work, height_of
from tinykiln.model.operators.base import (
    INPUT,
    Dimensions,
    Operand,
    Operator,
    operator,
    rule,
    setting,
)
from tinykiln.model.operators.moves import select
from tinykiln.model.operators.quantization import rescale_to, same_quantization, sane_scales
from tinykiln.model.operators.routine import by_rows, like, rescale_args
from tinykiln.model.operators.slicing import axes_in_range, axes_of
from tinykiln.model.operators.traits import SELECTING

Kind = Literal["sum", "max", "min"]


class Reduction(Operator):
    """Combines all the values along some axes into one. Its second input names the axes."""

    takes = (INPUT, setting("axes"))
    kind: ClassVar[Kind]
    #: Whether the result is where the extreme value is, and not the value.
    locates: ClassVar[bool] = False

    @cached_property
    def axes(self) -> tuple[int, ...]:
        return axes_of(self)

    @property
    def count(self) -> int:
        """How many values go into each result."""
        return math.prod(self.input.shape[axis] for axis in self.axes)

    @property
    def bias(self) -> int:
        """What must be added to a sum of raw bytes to take out their zero points."""
        return -self.input.zero_point * self.count if self.kind == "sum" else 0

    @cached_property
    def rescale(self) -> Rescale:
        return Rescale.by(1, 0, -128, 127)

    def shapes(self) -> Sequence[Dimensions]:
        return [tuple(size for i, size in enumerate(self.input.shape) if i not in self.axes)]

    def lower(self) -> Iterator[layers.Layer]:
        source = self.input
        shape = self.input.shape

        # The kernels see three dimensions: `outer`, then those that are reduced, then `inner`.
        reduced = [axis for axis in self.axes if shape[axis] > 1]
        if not reduced:
            reduced = [len(shape)]
        outer = math.prod(shape[: reduced[0]])

        # If a dimension that is kept lies between two that are reduced, it is moved after them.
        if math.prod(shape[reduced[0] : reduced[-1] + 1]) != self.count:
            kept = [axis for axis in range(reduced[0], len(shape)) if axis not in reduced]
            order = [*range(reduced[0]), *reduced, *kept]
            source = like(source, [shape[axis] for axis in order])
            yield select(self.name, self.input, source, lambda x: x.transpose(order))
        inner = self.output.size // outer
        height = height_of(source.shape)

        # Where all the rows go into one result, a `Reduce` can take them as they arrive.
        if outer == 1 and height > 1 and self.kind != "min" and not self.locates:
            yield layers.Reduce(
                name=self.name,
                inputs=(source,),
                output=self.output,
                source=Shape(height, self.count // height, inner),
                kind=self.kind,
                rescale=self.rescale,
                bias=self.bias,
            )
            return
        height = height if outer > 1 else 1
        params = {
            "kind": self.kind,
            "locates": self.locates,
            "outer": outer // height,
            "length": self.count,
            "inner": inner,
            "block_bytes": self.count * inner,
        }
        args = {"bias": self.bias, **rescale_args(self.rescale)} if self.kind == "sum" else {}
        if self.kind == "sum":
            unit = "sum"
        elif self.locates:
            unit = "place"
        else:
            unit = "extreme"
        further_values = source.size - self.output.size
        work = Work(
            {f"axis {unit}: value": further_values, f"axis {unit}: result": self.output.size}
        )
        code = Code("reduce_axis", params, args, stack_slots=8)
        yield by_rows(self.name, [source], self.output, code, height=height, work=work)


@rule("at most 2^23 values in a sum")
def _sum_fits(op: Reduction) -> bool:
    return op.count <= 2**23


@operator("SUM")
class Sum(Reduction):
    """Adds up the values along the axes."""

    kind = "sum"
    rules = (axes_in_range, _sum_fits, sane_scales)

    @cached_property
    def rescale(self) -> Rescale:
        return self.divided(rescale_to(self.output, self.input.scale / self.output.scale))

    def divided(self, total: Rescale) -> Rescale:
        """Lets MEAN fold its division into the rescale. A sum divides by nothing."""
        return total

    def reference(self, x: Array) -> Ints:
        return self.rescale(x.sum(self.axes, np.int64) + self.bias)


@operator("MEAN")
class Mean(Sum):
    """Averages the values along the axes."""

    def divided(self, total: Rescale) -> Rescale:
        # As in TFLite Micro, the multiplier is first shifted left, to keep its precision.
        bits = min(self.count.bit_length() - 1, 31 + int(total.shift[0]))
        multiplier = (total.multiplier << bits) // self.count
        return replace(total, multiplier=multiplier, shift=total.shift - bits)


@operator("REDUCE_MAX")
class ReduceMax(Reduction):
    """Takes the largest value along the axes."""

    traits = SELECTING
    kind: ClassVar[Kind] = "max"
    rules = (axes_in_range, same_quantization)

    def reference(self, x: Array) -> Array:
        extreme = np.max if self.kind == "max" else np.min
        return np.asarray(extreme(x, self.axes))


@operator("REDUCE_MIN")
class ReduceMin(ReduceMax):
    """Takes the smallest value along the axes."""

    kind = "min"


@rule("one axis")
def _one_axis(op: Operator) -> bool:
    return op.tensor(1).size == 1


@operator("ARG_MAX")
class ArgMax(Reduction):
    """Gives the index of the first largest value along one axis."""

    gives = Operand("output", ("int32",))
    kind: ClassVar[Kind] = "max"
    locates = True
    rules = (_one_axis, axes_in_range)

    def reference(self, x: Array) -> Array:
        locate = np.argmax if self.kind == "max" else np.argmin
        return np.asarray(locate(x, self.axes[0]))


@operator("ARG_MIN")
class ArgMin(ArgMax):
    """Gives the index of the first smallest value along one axis."""

    kind = "min"
