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


@rule("the output's height and width as its size")
def _sized(op: Operator) -> bool:
    return tuple(op.integers(1)) == op.output.shape[1:3]


class Resize(Operator):
    takes = (INPUT, setting("size"))

    def shapes(self) -> Sequence[Dimensions]:
        return [(self.input.shape[0], *self.integers(1), self.input.shape[3])]

    def products(self) -> int:
        return self.output.size + self.input.size // self.input.shape[2] * self.output.shape[2]

    def spans(self, axis: int) -> tuple[int, int]:
        """The lengths of input and output that are laid over each other."""
        source, target = self.input.shape[axis], self.output.shape[axis]
        corners = bool(self.option("align_corners")) and target > 1
        return source - corners, target - corners


@rule("a size that does not grow one dimension many times over while it shrinks the other")
def _one_direction(op: Resize) -> bool:
    batch, height, _, channels = op.input.shape
    between = batch * height * op.output.shape[2] * channels
    return between <= 16 * max(op.input.size, op.output.size)


@operator("RESIZE_NEAREST_NEIGHBOR")
class Nearest(Resize):
    traits = SELECTING
    rules = (images, _sized, _one_direction)

    def _picks(self, axis: int) -> Ints:
        source, target = map(np.float32, self.spans(axis))
        centres = np.arange(self.output.shape[axis], dtype=np.float32)
        centres += 0.5 if self.option("half_pixel_centers") else 0
        nearest = round_half_away if self.option("align_corners") else np.floor
        picks = np.asarray(nearest(centres * (source / target)), np.int64)
        return np.minimum(picks, self.input.shape[axis] - 1)

    def reference(self, x: Array) -> Array:
        return x.take(self._picks(2), 2).take(self._picks(1), 1)

    def _repeats(self, axis: int) -> int:
        """How often each pixel is repeated, or 0 if they differ in that."""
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
    return all(op.taps[axis - 1][0].max() < op.input.shape[axis] for axis in (1, 2))


@operator("RESIZE_BILINEAR")
class Bilinear(Resize):
    traits = Traits(keeps_scale=True)
    rules = (images, _sized, _one_direction, _one_convention, _inside)

    def _taps(self, axis: int) -> tuple[Ints, Ints]:
        source, target = self.spans(axis)
        step = (1024 * source + target // 2) // target
        places = np.arange(self.output.shape[axis]) * step
        places += step // 2 - 512 if self.option("half_pixel_centers") else 0
        first, share = np.divmod(np.maximum(places, 0), 1024)
        return first, np.where(first < self.input.shape[axis] - 1, share, 0)

    @cached_property
    def taps(self) -> Sequence[tuple[Ints, Ints]]:
        """For output rows, then columns: the first of two inputs, and the second's 1024ths."""
        return self._taps(1), self._taps(2)

    def reference(self, x: Array) -> Ints:
        x = x.astype(np.int32)
        for axis, (first, share) in ((2, self.taps[1]), (1, self.taps[0])):
            a, b = x.take(first, axis), x.take(first + (share > 0), axis)
            x = 1024 * a + (b - a) * share.reshape(-1, *[1] * (3 - axis))
        return rounding_shift(x, 20)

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
