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
    _, height, width, _ = op.input.shape
    return op.block > 0 and height % op.block == 0 and width % op.block == 0


class Shuffle(Viewing):
    """Moves values between the channels of one pixel and a square block of pixels."""

    @property
    def block(self) -> int:
        return int(self.option("block_size"))


@operator("DEPTH_TO_SPACE")
class DepthToSpace(Shuffle):
    """Spreads the channels of each pixel over a block of pixels, which makes the image larger."""

    rules = (same_type, images, _whole_channels)

    def shapes(self) -> Sequence[Dimensions]:
        batch, height, width, channels = self.input.shape
        return [(batch, height * self.block, width * self.block, channels // self.block**2)]

    def reference(self, x: Array) -> Array:
        return x.reshape(*x.shape[:3], self.block, -1).swapaxes(2, 3)


@operator("SPACE_TO_DEPTH")
class SpaceToDepth(Shuffle):
    """Packs each block of pixels into the channels of one, which makes the image smaller."""

    rules = (same_type, images, _whole_pixels)

    def shapes(self) -> Sequence[Dimensions]:
        batch, height, width, channels = self.input.shape
        return [(batch, height // self.block, width // self.block, channels * self.block**2)]

    def reference(self, x: Array) -> Array:
        batch, height, width, _ = self.shapes()[0]
        return x.reshape(batch, height, self.block, width, -1).swapaxes(2, 3)


class Rebatch(Operator):
    """Moves pixels between the blocks of one image and the images of a batch.

    Converters put a pair of these around an ordinary convolution to make a dilated one. A sequence
    is treated as an image of one column.
    """

    traits = SELECTING
    takes = (INPUT, setting("block shape"), setting("margins"))

    @property
    def block(self) -> tuple[int, int]:
        """The height and width of a block."""
        sizes = self.integers(1)
        if len(sizes) == 1:
            return sizes[0], 1
        return sizes[0], sizes[1]

    @property
    def margins(self) -> Margins:
        """What is padded or cropped before and after each of the image's four dimensions."""
        margins = self.integers(2)
        top, bottom = margins[:2]
        left, right = margins[2:] if len(margins) == 4 else (0, 0)
        return [(0, 0), (top, bottom), (left, right), (0, 0)]

    @property
    def image(self) -> Dimensions:
        """The input's shape as batch, height, width and channels."""
        *outer, channels = self.input.shape
        return (*outer, channels) if len(outer) == 3 else (*outer, 1, channels)


@rule("3-D or 4-D tensors, with a block size and two margins for each spatial dimension")
def _blocks(op: Rebatch) -> bool:
    sizes = op.integers(1)
    margins = op.integers(2)
    return (
        len(op.input.shape) in (3, 4)
        and len(sizes) == len(op.input.shape) - 2
        and len(margins) == 2 * len(sizes)
        and min(sizes) > 0
        and min(margins) >= 0
    )


@rule("a padded image made of whole blocks")
def _whole_padded(op: "SpaceToBatch") -> bool:
    _, height, width, _ = op.padded
    down, across = op.block
    return height % down == 0 and width % across == 0


@rule(
    "no padding unless the zero point is 0, since TFLite Micro pads with an undefined value "
    "(a dilated convolution converted with a batch of 1 does not use this operator)"
)
def _defined_padding(op: "SpaceToBatch") -> bool:
    return op.output.zero_point == 0 or not any(op.integers(2))


@operator("SPACE_TO_BATCH_ND")
class SpaceToBatch(Rebatch):
    """Pads the image, and makes a smaller image from each position within a block."""

    rules = (_blocks, _whole_padded, _defined_padding)

    @property
    def padded(self) -> Dimensions:
        return tuple(size + sum(pair) for size, pair in zip(self.image, self.margins, strict=True))

    def shapes(self) -> Sequence[Dimensions]:
        batch, height, width, channels = self.padded
        down, across = self.block
        return [(batch * down * across, height // down, width // across, channels)]

    def _scatter(self, padded: Array) -> Array:
        batch, height, width, _ = self.padded
        down, across = self.block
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
    """Interleaves the images of a batch into a larger one, and crops it."""

    rules = (_blocks, _whole_batch)

    @property
    def uncropped(self) -> Dimensions:
        batch, height, width, channels = self.image
        down, across = self.block
        return batch // (down * across), height * down, width * across, channels

    def shapes(self) -> Sequence[Dimensions]:
        pairs = zip(self.uncropped, self.margins, strict=True)
        return [tuple(size - sum(pair) for size, pair in pairs)]

    def _gather(self, x: Array) -> Array:
        return x.reshape(*self.block, -1, *self.image[1:]).transpose(2, 3, 0, 4, 1, 5)

    def _crop(self, x: Array) -> Array:
        box = []
        for size, (before, after) in zip(self.uncropped, self.margins, strict=True):
            box.append(slice(before, size - after))
        return x.reshape(self.uncropped)[*box]

    def reference(self, x: Array) -> Array:
        return self._crop(self._gather(x))

    def lower(self) -> Iterator[Layer]:
        uncropped = like(self.input, self.uncropped)
        yield select(self.name, self.input, uncropped, self._gather)
        yield select(self.name, uncropped, self.output, self._crop)
