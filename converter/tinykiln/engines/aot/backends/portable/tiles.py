"""How tiles cover a depthwise layer, for the back ends that compute a tile in assembly.

A tile is a few neighbouring output pixels. Its function takes one channel at a time, with an
accumulator for each pixel, so that the pixels share the loads of weights and of inputs. It walks
the window a *line* at a time. A line is a run of input pixels, its *columns*, under one row of the
window. Inputs are read where they lie, so there is no im2col.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tinykiln.arithmetic import Rescale, divide_up
from tinykiln.engines.aot.backends.portable.likelihood import overhang
from tinykiln.engines.aot.kernels import KernelVariant
from tinykiln.engines.aot.kernels.traversal import Traversal
from tinykiln.model.graph import Array
from tinykiln.model.layers import Conv, Filter

#: There are registers for this many accumulators, and for as many weights.
MOST_PIXELS = 4
#: A line is unrolled, so this bounds a function's code.
_MOST_LINE_PRODUCTS = 64
#: The loop over lines counts in a byte.
_MOST_LINES = 255
#: The share of a sequence's tiles whose rows are taken to lie apart, as where a ring buffer wraps.
_SCATTERED_SHARE = 0.125
#: The share of a layer's time that each KiB of further code must save.
_LEAST_GAIN_PER_KIB = 0.12


class Clamp(NamedTuple):
    zero_point: int
    low: int
    high: int

    @classmethod
    def of(cls, rescale: Rescale) -> "Clamp":
        return cls(rescale.zero_point, rescale.low, rescale.high)

    @property
    def up(self) -> int:
        """The largest magnitude that a positive result can have."""
        return self.high - self.zero_point

    @property
    def down(self) -> int:
        """How far a result may be below the zero point. After a ReLU it is 0."""
        return self.zero_point - self.low

    @property
    def levels(self) -> int:
        """How far the highest result is above the lowest."""
        return self.high - self.low


class Product(NamedTuple):
    pixel: int
    tap: int
    #: Which of the registers for weights holds the tap's weight.
    slot: int
    #: Whether this is the line's first use of that weight, and whether it is the last.
    is_first: bool
    is_last: bool


class Column(NamedTuple):
    """One input of a line, and the products that it is part of."""

    position: int
    products: tuple[Product, ...]


@dataclass(frozen=True)
class DepthwiseTile:
    pixels: int
    lines: int
    #: The window along a line.
    taps: int
    stride: int
    dilation: int
    #: The input's channels, which is also how many bytes apart the columns are.
    channels: int
    multiplier: int
    #: The byte that padding holds, and whether a whole line can be padding.
    fill: int
    has_padded_lines: bool
    clamp: Clamp

    @property
    def outputs(self) -> int:
        return self.channels * self.multiplier

    @property
    def summary(self) -> str:
        return (
            f"Depthwise, {self.pixels} pixels of {self.outputs} channels. The window has "
            f"{self.lines} lines of {self.taps} taps, with a stride of {self.stride}."
        )

    @property
    def input_steps(self) -> Array:
        """A byte for each output channel: 1 if the next one reads the next input channel."""
        following = np.arange(1, self.outputs + 1).reshape(-1, 1)
        return np.asarray(following % self.multiplier == 0, np.uint8)

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        """A line's inputs, in an order that needs no more weights at once than there are pixels."""
        uses: dict[int, list[tuple[int, int]]] = {}
        for pixel, tap in itertools.product(range(self.pixels), range(self.taps)):
            uses.setdefault(pixel * self.stride + tap * self.dilation, []).append((pixel, tap))
        positions = sorted(uses)
        if self.taps > MOST_PIXELS:
            # A weight meets only columns that are whole strides apart, so those go together.
            positions.sort(key=lambda position: position % self.stride)

        slots: dict[int, int] = {}
        columns = []
        for position in positions:
            products = []
            # The last pixel goes first, because it frees the register of the weight that it uses.
            for pixel, tap in reversed(uses[position]):
                if pixel == 0:
                    slots[tap] = min(set(range(MOST_PIXELS)) - set(slots.values()))
                is_last = pixel == self.pixels - 1
                products.append(Product(pixel, tap, slots[tap], pixel == 0, is_last))
                if is_last:
                    del slots[tap]
            columns.append(Column(position, tuple(products)))
        return tuple(columns)

    @property
    def tap_order(self) -> list[int]:
        """The taps of a line, in the order in which their weights are first needed."""
        return [each.tap for column in self.columns for each in column.products if each.is_first]


class TileRun(NamedTuple):
    """Neighbouring tiles of a row that differ only in where they start."""

    tile: DepthwiseTile
    #: How many of the tile's pixels exist, and so are stored.
    stored: int
    #: The positions of the columns that lie outside the input.
    outside: tuple[int, ...]
    #: Where each tile's first column is, in bytes from the start of a row.
    offsets: range


@dataclass(frozen=True)
class Tiling:
    """One way to cover a layer. A sequence has one run, whose tiles lie down the tensor."""

    layer: Filter
    traversal: Traversal
    runs: tuple[TileRun, ...]

    @property
    def tile(self) -> DepthwiseTile:
        """The widest tile."""
        return self.runs[0].tile

    @property
    def is_sequence(self) -> bool:
        return self.traversal.kind == "down"

    @property
    def method(self) -> str:
        widths = dict.fromkeys(str(run.tile.pixels) for run in self.runs)
        return f"assembly, in tiles of {' and '.join(widths)}"

    @property
    def line_rows(self) -> int:
        """In a sequence, how many rows of the input make one line."""
        return (self.tile.pixels - 1) * self.tile.stride + self.tile.taps

    @property
    def scratch(self) -> int:
        """The rows of a sequence are copied to the scratch if they are padding or lie apart."""
        if not self.is_sequence:
            return 0
        return self.tile.lines * self.line_rows * self.tile.channels

    def calls(self, run: TileRun, band: int) -> Counter[int]:
        """How many tiles of a run the whole layer has, by the number of pixels that they store."""
        if self.is_sequence:
            return self.traversal.tiling(run.tile.pixels, band)
        return Counter({run.stored: len(run.offsets) * self.traversal.height})

    def copied_lines(self, band: int) -> float:
        """About how many lines of a sequence go through the scratch."""
        calls = self.calls(self.runs[0], band)
        short_lines = (calls.total() - calls[self.tile.pixels]) * self.tile.lines
        padded_lines = self._padded_rows / self.tile.pixels / self.tile.taps
        if padded_lines:
            padded_lines += 1.5
        lines = calls.total() * self.tile.lines
        return min(lines, short_lines + padded_lines + _SCATTERED_SHARE * lines)

    @property
    def padded_line_share(self) -> float:
        """The share of the lines that a tile's function is told are all padding."""
        if self.is_sequence:
            return 0
        return self._padded_rows / (self.layer.y.size * self.layer.target.height)

    @cached_property
    def _padded_rows(self) -> int:
        """How many rows of windows, over all the rows of the output, lie outside the input."""
        layer = self.layer
        return overhang(layer.y, layer.source.height, layer.target.height).taps


def is_depthwise(layer: Conv, traversal: Traversal) -> bool:
    """A convolution of one input channel is a depthwise one with a multiplier."""
    return layer.source.channels == 1 and traversal.kind != "flat"


def tilings(layer: Filter, traversal: Traversal) -> Iterator[Tiling]:
    """The tilings that are worth pricing. A row's last tile is partly wasted, or is narrower."""
    length = traversal.height if traversal.kind == "down" else traversal.width
    for pixels in range(min(MOST_PIXELS, length), 0, -1):
        tile = _tile(layer, traversal, pixels)
        if pixels * tile.taps > _MOST_LINE_PRODUCTS or tile.lines > _MOST_LINES:
            continue
        if traversal.kind == "down":
            yield Tiling(layer, traversal, (TileRun(tile, pixels, (), range(1)),))
            continue
        yield Tiling(layer, traversal, _runs(layer, tile, tile))
        if length % pixels:
            narrower = replace(tile, pixels=length % pixels)
            yield Tiling(layer, traversal, _runs(layer, tile, narrower))


def worth_offering(variants: Iterable[KernelVariant]) -> Iterator[KernelVariant]:
    """Drops each variant whose code is larger than another's and hardly any faster."""
    kept: dict[int, list[KernelVariant]] = {}
    for variant in sorted(variants, key=lambda each: (each.flash, each.cycles)):
        smaller = kept.setdefault(variant.band, [])
        if all(_repays_its_code(variant, other) for other in smaller):
            smaller.append(variant)
            yield variant


def _repays_its_code(variant: KernelVariant, smaller: KernelVariant) -> bool:
    gain = 1 - variant.cycles / smaller.cycles
    return gain > _LEAST_GAIN_PER_KIB * (variant.flash - smaller.flash) / 1024


def _tile(layer: Filter, traversal: Traversal, pixels: int) -> DepthwiseTile:
    x = layer.x
    y = layer.y
    tile = DepthwiseTile(
        pixels=pixels,
        lines=y.size,
        taps=x.size,
        stride=x.stride,
        dilation=x.dilation,
        channels=layer.source.channels,
        multiplier=layer.target.channels // layer.source.channels,
        fill=layer.zero_point,
        has_padded_lines=y.overhangs(layer.source.height, layer.target.height),
        clamp=Clamp.of(layer.rescale),
    )
    if traversal.kind != "down":
        return tile
    # The window of a sequence is one line, unless it is dilated. Each tap is then a line.
    lines = 1 if y.dilation == 1 else y.size
    taps = y.size // lines
    return replace(
        tile, lines=lines, taps=taps, stride=y.stride, dilation=1, has_padded_lines=False
    )


def _runs(layer: Filter, tile: DepthwiseTile, last_tile: DepthwiseTile) -> tuple[TileRun, ...]:
    width = layer.target.width
    step = tile.pixels * tile.stride * tile.channels
    runs: list[TileRun] = []
    for index in range(divide_up(width, tile.pixels)):
        count = min(tile.pixels, width - index * tile.pixels)
        own_tile = tile if count == tile.pixels else last_tile
        left = index * tile.pixels * tile.stride - layer.x.pad
        positions = sorted(column.position for column in own_tile.columns)
        outside = tuple(at for at in positions if not 0 <= left + at < layer.source.width)
        offset = left * tile.channels
        start = offset
        if runs and (runs[-1].stored, runs[-1].outside) == (count, outside):
            start = runs.pop().offsets.start
        runs.append(TileRun(own_tile, count, outside, range(start, offset + step, step)))
    return tuple(runs)
