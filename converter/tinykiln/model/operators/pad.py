"""PAD, PADV2 and MIRROR_PAD."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tinykiln.model import layers
from tinykiln.model.graph import Array, Tensor
from tinykiln.model.layers import Shape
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

Margins = Sequence[tuple[int, int]]


def surround(
    name: str, source: Tensor, shape: Dimensions, margins: Margins, fill: int, output: Tensor
) -> Iterator[layers.Layer]:
    """Pads `source`, seen as `shape`. One layer pads three dimensions, so more take several."""
    dimensions = [
        (size, before, before + size + after)
        for size, (before, after) in zip(shape, margins, strict=True)
        if before + size + after > 1
    ]
    while len(dimensions) > 3:
        *outer, middle, (size, before, padded) = dimensions
        if size != padded:
            rows = math.prod(each[0] for each in dimensions[1:-1])
            target = Shape(dimensions[0][0], rows, padded)
            wider = like(source, target)
            narrow = target._replace(channels=size)
            yield from surround(
                name,
                source,
                narrow,
                [(0, 0), (0, 0), (before, padded - size - before)],
                fill,
                wider,
            )
            source = wider
        dimensions = [*outer, (middle[0] * padded, middle[1] * padded, middle[2] * padded)]
    while len(dimensions) < 3:
        dimensions.insert(max(len(dimensions) - 1, 0), (1, 0, 1))
    sizes, befores, targets = (Shape(*column) for column in zip(*dimensions, strict=True))
    yield layers.Pad(
        name=name,
        inputs=(source,),
        output=output,
        source=sizes,
        target=targets,
        before=befores,
        fill=fill,
    )


@rule("two paddings for each dimension, none negative")
def two_margins_each(op: Operator) -> bool:
    paddings = op.integers(1)
    return len(paddings) == 2 * len(op.input.shape) > 0 and min(paddings) >= 0


@rule("one fill value, if any")
def _one_value(op: Operator) -> bool:
    return op.inputs[2] is None or op.tensor(2).size == 1


class Padding(Operator):
    @property
    def margins(self) -> Margins:
        paddings = self.integers(1)
        return list(zip(paddings[::2], paddings[1::2], strict=True))

    def shapes(self) -> Sequence[Dimensions]:
        pairs = zip(self.input.shape, self.margins, strict=True)
        return [tuple(size + sum(margin) for size, margin in pairs)]


@operator("PAD", "PADV2")
class Pad(Padding):
    traits = replace(SELECTING, most_dimensions=5)
    takes = (INPUT, setting("paddings"), Operand("fill value", constant=True, optional=True))
    rules = (two_margins_each, _one_value)

    @property
    def fill(self) -> int:
        return self.integers(2)[0] if self.inputs[2] else self.output.zero_point

    def reference(self, x: Array) -> Array:
        return np.pad(x, self.margins, constant_values=self.fill)

    def lower(self) -> Iterator[layers.Layer]:
        shape = self.input.shape
        return surround(self.name, self.input, shape, self.margins, self.fill, self.output)


@rule("REFLECT or SYMMETRIC mode, and paddings that one reflection covers")
def _one_reflection(op: "MirrorPad") -> bool:
    edge = {"REFLECT": 1, "SYMMETRIC": 0}.get(op.option("mode"))
    pairs = zip(op.input.shape, op.margins, strict=True)
    return edge is not None and all(max(margin) <= size - edge for size, margin in pairs)


@operator("MIRROR_PAD")
class MirrorPad(Padding):
    traits = SELECTING
    takes = (INPUT, setting("paddings"))
    rules = (two_margins_each, _one_reflection)

    def _mirror(self, x: Array, margins: Margins) -> Array:
        return np.asarray(np.pad(x, margins, self.option("mode").lower()))

    def reference(self, x: Array) -> Array:
        return self._mirror(x, self.margins)

    def lower(self) -> Iterator[layers.Layer]:
        pairs = zip(self.input.shape, self.margins, strict=True)
        picks = [self._mirror(np.arange(size), [margin]) for size, margin in pairs]
        return take(self.name, self.input, self.output, picks)
