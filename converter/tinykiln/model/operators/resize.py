"""RESIZE_NEAREST_NEIGHBOR and RESIZE_BILINEAR."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from tinykiln.arithmetic import Ints, rounding_shift
from tinykiln.model.graph import Array
from tinykiln.model.layers import (
    WHOLE,
    Code,
    Layer,
    Routine,
    Scan,
    Work,
)
from tinykiln.model.operators.base import INPUT, Dimensions, Operator, operator, rule, setting
from tinykiln.model.operators.moves import select, take
from tinykiln.model.operators.quantization import round_half_away
from tinykiln.model.operators.traits import SELECTING, Traits
from tinykiln.model.operators.window import images

#: Bilinear resizing measures positions in fractions of a pixel, with this many bits.
_PIXEL_BITS = 10
_PIXEL = 2**_PIXEL_BITS


@rule("the output's height and width as its size")
def _sized(op: Operator) -> bool:
    return tuple(op.integers(1)) == op.output.shape[1:3]


class Resize(Operator):
    """Scales images to the height and width that its second input gives."""

    takes = (INPUT, setting("size"))

    def shapes(self) -> Sequence[Dimensions]:
        return [(self.input.shape[0], *self.integers(1), self.input.shape[3])]

    def products(self) -> int:
        return self.output.size + self.input.size // self.input.shape[2] * self.output.shape[2]

    def spans(self, axis: int) -> tuple[int, int]:
        """The lengths of the input and the output, whose ratio is the scale along this axis."""
        source = self.input.shape[axis]
        target = self.output.shape[axis]
        if self.option("align_corners") and target > 1:
            return source - 1, target - 1
        return source, target


@rule("a size that does not grow one dimension many times over while it shrinks the other")
def _one_direction(op: Resize) -> bool:
    batch, height, _, channels = op.input.shape
    between = batch * height * op.output.shape[2] * channels
    return between <= 16 * max(op.input.size, op.output.size)


@operator("RESIZE_NEAREST_NEIGHBOR")
class Nearest(Resize):
    """Copies each output pixel from the nearest input pixel."""

    traits = SELECTING
    rules = (images, _sized, _one_direction)

    def _picks(self, axis: int) -> Ints:
        """For each output position along the axis, the input position that it copies."""
        source, target = map(np.float32, self.spans(axis))
        centres = np.arange(self.output.shape[axis], dtype=np.float32)
        if self.option("half_pixel_centers"):
            centres += 0.5
        nearest = round_half_away if self.option("align_corners") else np.floor
        picks = np.asarray(nearest(centres * (source / target)), np.int64)
        return np.minimum(picks, self.input.shape[axis] - 1)

    def reference(self, x: Array) -> Array:
        return x.take(self._picks(2), 2).take(self._picks(1), 1)

    def _repeats(self, axis: int) -> int:
        """How many times each pixel is repeated along the axis, or 0 if that is not one number."""
        repeats = self.output.shape[axis] // self.input.shape[axis]
        regular = np.arange(self.input.shape[axis]).repeat(repeats)
        return repeats if np.array_equal(self._picks(axis), regular) else 0

    def lower(self) -> Iterator[Layer]:
        batch, height, width, channels = self.input.shape
        spread = (batch, height, self._repeats(1), width, self._repeats(2), channels)
        if all(spread):
            yield select(
                self.name,
                self.input,
                self.output,
                lambda x: np.broadcast_to(x[:, :, None, :, None], spread),
            )
        else:
            picks = [np.arange(batch), self._picks(1), self._picks(2)]
            yield from take(self.name, self.input, self.output, picks)


@rule("at most one of `align_corners` and `half_pixel_centers`")
def _one_convention(op: Operator) -> bool:
    return not (op.option("align_corners") and op.option("half_pixel_centers"))


@rule("a size at which TFLite Micro's 10-bit steps stay inside the input")
def _inside(op: "Bilinear") -> bool:
    (rows, _), (columns, _) = op.taps
    return bool(rows.max() < op.input.shape[1] and columns.max() < op.input.shape[2])


@operator("RESIZE_BILINEAR")
class Bilinear(Resize):
    """Interpolates each output pixel between the four input pixels around it."""

    traits = Traits(keeps_scale=True)
    rules = (images, _sized, _one_direction, _one_convention, _inside)

    def _taps(self, axis: int) -> tuple[Ints, Ints]:
        """For each output position: the input just before it, and how far beyond that it lies."""
        source, target = self.spans(axis)
        step = (_PIXEL * source + target // 2) // target
        places = np.arange(self.output.shape[axis]) * step
        if self.option("half_pixel_centers"):
            places += step // 2 - _PIXEL // 2
        first, share = np.divmod(np.maximum(places, 0), _PIXEL)
        return first, np.where(first < self.input.shape[axis] - 1, share, 0)

    @cached_property
    def taps(self) -> Sequence[tuple[Ints, Ints]]:
        """The result of `_taps` for the rows, and then for the columns."""
        return self._taps(1), self._taps(2)

    def reference(self, x: Array) -> Ints:
        x = x.astype(np.int32)
        for axis, (first, share) in ((2, self.taps[1]), (1, self.taps[0])):
            second = np.where(share > 0, first + 1, first)
            a = x.take(first, axis)
            b = x.take(second, axis)
            along_axis = (-1, 1) if axis == 2 else (-1, 1, 1)
            x = _PIXEL * a + (b - a) * share.reshape(along_axis)
        return rounding_shift(x, 2 * _PIXEL_BITS)

    def lower(self) -> Iterator[Layer]:
        batch, height, width, channels = self.input.shape
        (rows, row_shares), (columns, column_shares) = self.taps
        rows = np.add.outer(np.arange(batch) * height, rows).ravel()
        params = {"row_bytes": width * channels, "width": len(columns), "channels": channels}
        tables: dict[str, Array] = {
            "tops": (rows * width * channels).astype(np.int32),
            "downs": np.tile(row_shares, batch).astype(np.int16),
            "lefts": (columns * channels).astype(np.int32),
            "acrosses": column_shares.astype(np.int16),
        }
        counts = {"resize: value": self.output.size, "resize: pixel": self.output.size // channels}
        columns_read = Scan(tables["lefts"].nbytes + tables["acrosses"].nbytes, passes=len(rows))
        yield Routine(
            name=self.name,
            inputs=self.sources,
            output=self.output,
            code=Code("resize_bilinear", params, tables, takes=("count", "row"), stack_slots=20),
            height=len(rows),
            reads=(WHOLE,),
            work=Work(counts, (columns_read,)),
        )
