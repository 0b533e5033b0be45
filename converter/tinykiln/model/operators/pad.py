"""PAD, PADV2 and MIRROR_PAD."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tinykiln.model.graph import Array, Tensor
from tinykiln.model.layers import Layer, Pad, Shape
from tinykiln.model.operators.base import (
    INPUT,
    Dimensions,
    Operand,
    Operator,
    operator,
    rule,
    setting,
)
from tinykiln.model.operators.moves import take
from tinykiln.model.operators.routine import like
from tinykiln.model.operators.traits import SELECTING

#: For each dimension, how many values are added before it and after it.
Margins = Sequence[tuple[int, int]]


class _PaddedDimension(NamedTuple):
    """One dimension: its size, the padding ahead of it, and its size with all its padding."""

    size: int
    before: int
    padded: int


def surround(
    name: str, source: Tensor, shape: Dimensions, margins: Margins, fill: int, output: Tensor
) -> Iterator[Layer]:
    """Pads `source`, seen as `shape`. One layer pads three dimensions, so more take several."""
    extents = []
    for size, (before, after) in zip(shape, margins, strict=True):
        padded = before + size + after
        if padded > 1:
            extents.append(_PaddedDimension(size, before, padded))

    # Once the last dimension has been padded, it can be merged into the one before it.
    while len(extents) > 3:
        *outer, middle, last = extents
        if last.size != last.padded:
            height = extents[0].size
            width = math.prod(extent.size for extent in extents[1:-1])
            wider = like(source, (height, width, last.padded))
            last_margins = [(0, 0), (0, 0), (last.before, last.padded - last.size - last.before)]
            yield from surround(name, source, (height, width, last.size), last_margins, fill, wider)
            source = wider
        run = last.padded
        extents = [
            *outer,
            _PaddedDimension(middle.size * run, middle.before * run, middle.padded * run),
        ]

    # Missing dimensions go ahead of the last, which so remains the channels.
    while len(extents) < 3:
        extents.insert(max(len(extents) - 1, 0), _PaddedDimension(size=1, before=0, padded=1))

    rows, columns, channels = extents
    yield Pad(
        name=name,
        inputs=(source,),
        output=output,
        source=Shape(rows.size, columns.size, channels.size),
        target=Shape(rows.padded, columns.padded, channels.padded),
        before=Shape(rows.before, columns.before, channels.before),
        fill=fill,
    )


@rule("two paddings for each dimension, none negative")
def two_margins_each(op: Operator) -> bool:
    paddings = op.integers(1)
    rank = len(op.input.shape)
    return rank > 0 and len(paddings) == 2 * rank and min(paddings) >= 0


@rule("one fill value, if any")
def _one_value(op: Operator) -> bool:
    return op.inputs[2] is None or op.tensor(2).size == 1


class Padding(Operator):
    """An operator that adds margins to its input. Its second input gives their sizes."""

    @property
    def margins(self) -> Margins:
        paddings = self.integers(1)
        return list(zip(paddings[::2], paddings[1::2], strict=True))

    def shapes(self) -> Sequence[Dimensions]:
        pairs = zip(self.input.shape, self.margins, strict=True)
        return [tuple(size + sum(margin) for size, margin in pairs)]


@operator("PAD", "PADV2")
class ConstantPad(Padding):
    """Fills the margins with one value, which is the zero point unless a third input gives it."""

    traits = replace(SELECTING, most_dimensions=5)
    takes = (INPUT, setting("paddings"), Operand("fill value", constant=True, optional=True))
    rules = (two_margins_each, _one_value)

    @property
    def fill(self) -> int:
        return self.integers(2)[0] if self.inputs[2] else self.output.zero_point

    def reference(self, x: Array) -> Array:
        return np.pad(x, self.margins, constant_values=self.fill)

    def lower(self) -> Iterator[Layer]:
        shape = self.input.shape
        return surround(self.name, self.input, shape, self.margins, self.fill, self.output)


@rule("REFLECT or SYMMETRIC mode, and paddings that one reflection covers")
def _one_reflection(op: "MirrorPad") -> bool:
    # REFLECT does not repeat the value at the edge, so it has one value fewer to mirror.
    edge = {"REFLECT": 1, "SYMMETRIC": 0}.get(op.option("mode"))
    pairs = zip(op.input.shape, op.margins, strict=True)
    return edge is not None and all(max(margin) <= size - edge for size, margin in pairs)


@operator("MIRROR_PAD")
class MirrorPad(Padding):
    """Fills the margins with a mirror image of the values next to them."""

    traits = SELECTING
    takes = (INPUT, setting("paddings"))
    rules = (two_margins_each, _one_reflection)

    def _mirror(self, x: Array, margins: Margins) -> Array:
        return np.asarray(np.pad(x, margins, self.option("mode").lower()))

    def reference(self, x: Array) -> Array:
        return self._mirror(x, self.margins)

    def lower(self) -> Iterator[Layer]:
        pairs = zip(self.input.shape, self.margins, strict=True)
        picks = [self._mirror(np.arange(size), [margin]) for size, margin in pairs]
        return take(self.name, self.input, self.output, picks)
