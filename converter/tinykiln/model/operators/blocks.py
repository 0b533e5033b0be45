"""Operators that trade pixels for channels, or for images in a batch."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tinykiln.model.graph import Array
from tinykiln.model.layers import Layer
from tinykiln.model.operators.base import INPUT, Dimensions, Operator, operator, rule, setting
from tinykiln.model.operators.moves import select
from tinykiln.model.operators.pad import Margins, surround
from tinykiln.model.operators.quantization import same_type
from tinykiln.model.operators.routine import like
from tinykiln.model.operators.slicing import Viewing
from tinykiln.model.operators.traits import SELECTING
from tinykiln.model.operators.window import images


@rule("channels that fill whole blocks")
def _whole_channels(op: "DepthToSpace") -> bool:
    return op.block > 0 and op.input.shape[3] % op.block**2 == 0


@rule("an image made of whole blocks")
def _whole_pixels(op: "SpaceToDepth") -> bool:
    return op.block > 0 and not any(size % op.block for size in op.input.shape[1:3])


class Shuffle(Viewing):
    @property
    def block(self) -> int:
        return int(self.option("block_size"))


@operator("DEPTH_TO_SPACE")
class DepthToSpace(Shuffle):
    rules = (same_type, images, _whole_channels)

    def shapes(self) -> Sequence[Dimensions]:
        batch, height, width, channels = self.input.shape
        return [(batch, height * self.block, width * self.block, channels // self.block**2)]

    def reference(self, x: Array) -> Array:
        return x.reshape(*x.shape[:3], self.block, -1).swapaxes(2, 3)


@operator("SPACE_TO_DEPTH")
class SpaceToDepth(Shuffle):
    rules = (same_type, images, _whole_pixels)

    def shapes(self) -> Sequence[Dimensions]:
        batch, height, width, channels = self.input.shape
        return [(batch, height // self.block, width // self.block, channels * self.block**2)]

    def reference(self, x: Array) -> Array:
        batch, height, width, _ = self.shapes()[0]
        return x.reshape(batch, height, self.block, width, -1).swapaxes(2, 3)


class Rebatch(Operator):
    """A sequence is treated as an image of one column."""

    traits = SELECTING
    takes = (INPUT, setting("block shape"), setting("margins"))

    @property
    def block(self) -> tuple[int, int]:
        height, width, *_ = *self.integers(1), 1
        return height, width

    @property
    def margins(self) -> Margins:
        top, bottom, left, right, *_ = *self.integers(2), 0, 0
        return [(0, 0), (top, bottom), (left, right), (0, 0)]

    @property
    def image(self) -> Dimensions:
        *outer, channels = self.input.shape
        return (*outer, channels) if len(outer) == 3 else (*outer, 1, channels)


@rule("3-D or 4-D tensors, with a block size and two margins for each spatial dimension")
def _blocks(op: Rebatch) -> bool:
    sizes, margins = op.integers(1), op.integers(2)
    return (
        len(op.input.shape) - 2 == len(sizes) in (1, 2)
        and len(margins) == 2 * len(sizes)
        and min(sizes) > 0
        and min(margins) >= 0
    )


@rule("a padded image made of whole blocks")
def _whole_padded(op: "SpaceToBatch") -> bool:
    return op.padded[1] % op.block[0] == op.padded[2] % op.block[1] == 0


@rule(
    "no padding unless the zero point is 0, since TFLite Micro pads with an undefined value "
    "(a dilated convolution converted with a batch of 1 does not use this operator)"
)
def _defined_padding(op: "SpaceToBatch") -> bool:
    return not (op.output.zero_point and any(op.integers(2)))


@operator("SPACE_TO_BATCH_ND")
class SpaceToBatch(Rebatch):
    rules = (_blocks, _whole_padded, _defined_padding)

    @property
    def padded(self) -> Dimensions:
        return tuple(size + sum(pair) for size, pair in zip(self.image, self.margins, strict=True))

    def shapes(self) -> Sequence[Dimensions]:
        (batch, height, width, channels), (down, across) = self.padded, self.block
        return [(batch * down * across, height // down, width // across, channels)]

    def _scatter(self, padded: Array) -> Array:
        (batch, height, width, _), (down, across) = self.padded, self.block
        blocks = padded.reshape(batch, height // down, down, width // across, across, -1)
        return blocks.transpose(2, 4, 0, 1, 3, 5)

    def reference(self, x: Array) -> Array:
        return self._scatter(np.pad(x.reshape(self.image), self.margins))

    def lower(self) -> Iterator[Layer]:
        source = self.input
        if self.padded != self.image:
            source = like(self.input, self.padded)
            yield from surround(self.name, self.input, self.image, self.margins, 0, source)
        yield select(self.name, source, self.output, self._scatter)


@rule("a batch made of whole blocks")
def _whole_batch(op: "BatchToSpace") -> bool:
    return op.image[0] % math.prod(op.block) == 0


@operator("BATCH_TO_SPACE_ND")
class BatchToSpace(Rebatch):
    rules = (_blocks, _whole_batch)

    @property
    def uncropped(self) -> Dimensions:
        (batch, height, width, channels), (down, across) = self.image, self.block
        return batch // (down * across), height * down, width * across, channels

    def shapes(self) -> Sequence[Dimensions]:
        pairs = zip(self.uncropped, self.margins, strict=True)
        return [tuple(size - sum(pair) for size, pair in pairs)]

    def _gather(self, x: Array) -> Array:
        return x.reshape(*self.block, -1, *self.image[1:]).transpose(2, 3, 0, 4, 1, 5)

    def _crop(self, x: Array) -> Array:
        box = (slice(before, -after or None) for before, after in self.margins)
        return x.reshape(self.uncropped)[*box]

    def reference(self, x: Array) -> Array:
        return self._crop(self._gather(x))

    def lower(self) -> Iterator[Layer]:
        uncropped = like(self.input, self.uncropped)
        yield select(self.name, self.input, uncropped, self._gather)
        yield select(self.name, uncropped, self.output, self._crop)
