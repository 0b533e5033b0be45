"""How a convolution's window is cut into the columns that a tile reads."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tinykiln.arithmetic import Int8Array
from tinykiln.engines.aot.backends.armv7em.conv_tile import Tile
from tinykiln.engines.aot.kernels.traversal import Traversal
from tinykiln.model.layers import Axis, Conv

#: A tile's loop holds at least one step of every tap.
_MOST_TAPS = 16
#: More words than this are widened by a loop, about eight at a time.
_MOST_UNROLLED_WORDS = 12


@dataclass(frozen=True)
class Gather:
    """A column is `lines` of `run` adjoining bytes. A window has one at each of its `taps`."""

    taps: Axis
    lines: Axis
    run: int

    @property
    def steps(self) -> int:
        return (self.lines.size * self.run + 1) // 2

    def cycles(self, columns: int) -> float:
        return self.lines.size * (12 + columns * (self.run // 4 * 6.5 + self.run % 4 * 3))

    def word_loops(self, columns: int) -> list[range]:
        """The offsets at which each turn starts, for the loops that widen a run's whole words."""
        whole = self.run - self.run % 4
        turn = whole if whole // 4 * columns <= _MOST_UNROLLED_WORDS else 4 * max(8 // columns, 1)
        even = whole - whole % turn if whole else 0
        loops = ((0, even, turn), (even, whole, whole - even))
        return [range(first, end, step) for first, end, step in loops if first < end]

    def arrange(self, weights: Int8Array, traversal: Traversal) -> Int8Array:
        """Weights by channel, tap and input, with inputs in the order that widening gives."""
        if self.taps.size > 1 and traversal.kind == "across":
            weights = weights.transpose(0, 2, 1, 3)
        lines = weights.reshape(len(weights), self.taps.size, self.lines.size, self.run)
        whole = self.run - self.run % 4
        words = lines[..., np.arange(whole).reshape(-1, 4)[:, [0, 2, 1, 3]].ravel()]
        filler = np.zeros((*lines.shape[:2], 1, self.lines.size * self.run % 2), np.int8)
        parts = (words, lines[..., whole:], filler)
        return np.concatenate([p.reshape(*lines.shape[:2], -1) for p in parts], axis=2)


def gathers(layer: Conv, traversal: Traversal) -> Iterator[Gather]:
    """Taps let pixels share columns. Without them runs are longer, which suits few channels."""
    y, x, channels = layer.y, layer.x, layer.source.channels
    if traversal.kind == "flat":
        yield Gather(Axis(), Axis(), layer.weights[0].size)
    elif traversal.kind == "along":
        yield Gather(Axis(stride=y.stride), Axis(), y.size * channels)
    elif traversal.kind == "down":
        yield Gather(Axis(stride=y.stride), y, channels)
        if 1 < y.size <= _MOST_TAPS:
            yield Gather(replace(y, pad=0), Axis(), channels)
    else:
        if x.span == x.size:
            yield Gather(Axis(stride=x.stride), y, x.size * channels)
        if 1 < x.size <= _MOST_TAPS or x.span > x.size:
            yield Gather(replace(x, pad=0), y, channels)


class Stretch(NamedTuple):
    """Tiles side by side that meet the padding alike, so that their code needs no tests."""

    tile: Tile
    #: For each column, the part of its run that is inside the row.
    inside: tuple[range, ...]
    #: How far into a tile's window its first byte inside the row is.
    lead: int
    #: Where each tile's window starts in the row, in bytes.
    starts: range


def stretches(layer: Conv, gather: Gather, tile: Tile) -> Iterator[Stretch]:
    channels, width, x = layer.source.channels, layer.target.width, layer.x
    row, step = layer.source.width * channels, tile.pixels * x.stride * channels

    def alone(pixel: int) -> Stretch:
        own = replace(tile, pixels=min(tile.pixels, width - pixel))
        start = (pixel * x.stride - x.pad) * channels
        firsts = [start + column * channels for column in own.columns]
        inside = tuple(range(max(-first, 0), min(row - first, gather.run)) for first in firsts)
        leads = (
            first + part[0] - start for first, part in zip(firsts, inside, strict=True) if part
        )
        return Stretch(own, inside, min(leads, default=0), range(start, start + 1))

    for _, group in itertools.groupby(map(alone, range(0, width, tile.pixels)), lambda s: s[:3]):
        run = list(group)
        yield run[0]._replace(starts=range(run[0].starts.start, run[-1].starts.stop, step))
