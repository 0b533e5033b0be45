"""Depthwise convolution: a few pixels of one channel at a time, through all the channels.

    void tile(const int32_t *weights, int8_t *out, const int8_t *line0, ...)

Each input byte is loaded once for all the pixels that need it. Bytes are paired for SMLAD down two
rows of the window, or along the row that is left over. Padding at the sides is left out, and the
pixels there have biases of their own.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from tinykiln.cpus import Cpu
from tinykiln.engines.aot.backends.armv7em.finish import finish, word_count
from tinykiln.engines.aot.backends.armv7em.machine import (
    REGISTERS,
    Address,
    Block,
    Function,
    Op,
    Register,
    add_constant,
    argument,
)
from tinykiln.engines.aot.backends.armv7em.schedule import (
    BRANCH_CYCLES,
    OutOfRegistersError,
    schedule,
)
from tinykiln.engines.aot.kernels import AssemblyCode, KernelVariant, bands, c_cycles, call_cycles
from tinykiln.engines.aot.kernels.requantize import (
    RequantizeForm,
    Requantizer,
    cheapest_requantizer,
)
from tinykiln.engines.aot.kernels.traversal import Traversal
from tinykiln.model.graph import Array
from tinykiln.model.layers import Axis, Code, Depthwise

_WIDEST, _MOST_LINES, _MOST_TAPS, _REACH = 8, 136, 128, 4095
_WEIGHTS = REGISTERS[0]
_WEIGHTS_END, _OUT = argument(0), argument(1)

#: For one pixel, the column at each tap, or None where that is padding.
_Window = tuple[int | None, ...]


def _columns(windows: tuple[_Window, ...]) -> list[int]:
    return sorted({column for window in windows for column in window if column is not None})


@dataclass(frozen=True)
class _Layout:
    """What a layer's tiles have in common. A channel's words are biases, weights and scales."""

    cpu: Cpu
    form: RequantizeForm
    rows: int
    taps: int
    #: For each bias, which taps its pixels have.
    biases: tuple[tuple[bool, ...], ...]
    #: Whether each column has a pointer of its own, in place of each row.
    down: bool

    @property
    def pairs(self) -> list[tuple[tuple[int, int], tuple[int, int]]]:
        """The row and tap of the two weights in each word."""
        last, taps = self.rows - 1, self.taps
        down = [((r, t), (r + 1, t)) for r in range(0, last, 2) for t in range(taps)]
        along = [((last, t), (last, min(t + 1, taps - 1))) for t in range(max(taps - 1, 1))]
        return down + along * (self.rows % 2)

    @property
    def words(self) -> int:
        return len(self.biases) + len(self.pairs) + word_count(self.form)


class _Body:
    """The instructions for one channel."""

    def __init__(self, layout: _Layout, windows: tuple[_Window, ...], channels: int) -> None:
        self.layout, self.windows, self.channels = layout, windows, channels
        self.columns = _columns(windows)
        self.ops: list[Op] = []
        self._words: dict[int, Register] = {}
        self._lines: dict[int, Register] = {}
        self._sums: dict[int, Register] = {}

    def word(self, index: int) -> Register:
        if index not in self._words:
            self._words[index] = Register()
            self.ops.append(Op("ldr", self._words[index], Address(_WEIGHTS, 4 * index)))
        return self._words[index]

    def weights(self, index: int) -> Register:
        return self.word(len(self.layout.biases) + index)

    def byte(self, row: int, column: int) -> Register:
        """The first load from a line also moves its pointer on to the next channel."""
        line, value = self.columns.index(column) if self.layout.down else row, Register()
        if line in self._lines:
            self.ops.append(
                Op("ldrsb", value, Address(self._lines[line], column * self.channels - 1))
            )
        else:
            pointer = self._lines[line] = Register()
            self.ops.append(Op("ldr", pointer, argument(2 + line)))
            self.ops.append(Op("ldrsb", value, Address(pointer, 1, "after")))
            self.ops.append(Op("str", pointer, argument(2 + line)))
        return value

    def pair(self, low: Register, high: Register) -> Register:
        self.ops.append(Op("pkhbt", both := Register(), low, high, "lsl #16"))
        return both

    def so_far(self, pixel: int) -> Register:
        taps = tuple(column is not None for column in self.windows[pixel])
        return self._sums.get(pixel) or self.word(self.layout.biases.index(taps))

    def accumulate(self, mnemonic: str, pixel: int, values: Register, weights: Register) -> None:
        self.ops.append(Op(mnemonic, total := Register(), values, weights, self.so_far(pixel)))
        self._sums[pixel] = total

    def two_rows(self, row: int) -> None:
        for column in self.columns:
            both = self.pair(self.byte(row, column), self.byte(row + 1, column))
            for pixel, window in enumerate(self.windows):
                if column in window:
                    weights = self.weights(row // 2 * self.layout.taps + window.index(column))
                    self.accumulate("smlad", pixel, both, weights)

    def one_row(self, row: int) -> None:
        first_word, last_word = row // 2 * self.layout.taps, len(self.layout.pairs) - 1
        left = list(self.columns)
        while left:
            group = [left.pop(0)]
            # Pairing costs an instruction and saves one for each pixel that has both columns.
            if left and any((group[0], left[0]) in itertools.pairwise(w) for w in self.windows):
                group.append(left.pop(0))
            loaded = [self.byte(row, column) for column in group]
            values = self.pair(*loaded) if group[1:] else loaded[0]
            for pixel, window in enumerate(self.windows):
                if (group[0], group[-1]) in itertools.pairwise(window):
                    weights = self.weights(first_word + window.index(group[0]))
                    self.accumulate("smlad", pixel, values, weights)
                    continue
                for half, column in zip("bt", group, strict=False):
                    if column in window:
                        word = first_word + window.index(column)
                        mnemonic = f"smla{half}{'t' if word > last_word else 'b'}"
                        self.accumulate(mnemonic, pixel, values, self.weights(min(word, last_word)))


@cache
def _loop(layout: _Layout, windows: tuple[_Window, ...], channels: int, copies: int) -> Block:
    body = _Body(layout, windows, channels)
    for row in range(0, layout.rows - 1, 2):
        body.two_rows(row)
    if layout.rows % 2:
        body.one_row(layout.rows - 1)
    words = [body.weights(len(layout.pairs) + index) for index in range(word_count(layout.form))]
    ops, out, end = body.ops, Register(), Register()
    ops += [Op("ldr", out, _OUT), Op("ldr", end, _WEIGHTS_END)]
    ops += [Op("add", _WEIGHTS, _WEIGHTS, 4 * layout.words), Op("cmp", _WEIGHTS, end)]
    for pixel in range(len(windows)):
        ops += finish(
            layout.form, body.so_far(pixel), words, Address(out, pixel * channels * copies)
        )
    ops += [*add_constant(out, out, copies), Op("str", out, _OUT)]
    block = schedule(layout.cpu, "One channel", ops, REGISTERS[1:])
    return block._replace(label=1, branch=("bne", "1b"))


@dataclass(frozen=True)
class _Tile:
    """`count` equal tiles side by side. Columns count from `first`, the first that is read."""

    windows: tuple[_Window, ...]
    first: int = 0
    count: int = 1

    @property
    def columns(self) -> list[int]:
        return _columns(self.windows)


def _tile(axis: Axis, pixels: range, source: float) -> _Tile:
    spots = [
        [p * axis.stride - axis.pad + t * axis.dilation for t in range(axis.size)] for p in pixels
    ]
    first = min((spot for window in spots for spot in window if 0 <= spot < source), default=0)
    windows = (tuple(s - first if 0 <= s < source else None for s in window) for window in spots)
    return _Tile(tuple(windows), first)


def _tiles(layer: Depthwise, traversal: Traversal, size: int, band: int) -> list[_Tile]:
    if traversal.kind == "down":
        axis, tiling = replace(layer.y, pad=0), sorted(traversal.tiling(size, band).items())[::-1]
        return [replace(_tile(axis, range(pixels), np.inf), count=n) for pixels, n in tiling]
    row = [
        _tile(layer.x, range(start, min(start + size, traversal.width)), layer.source.width)
        for start in range(0, traversal.width, size)
    ]
    runs = (list(run) for _, run in itertools.groupby(row, key=lambda tile: tile.windows))
    return [replace(run[0], count=len(run)) for run in runs]


def _pack(layer: Depthwise, layout: _Layout, requantizer: Requantizer) -> Array:
    """Weights and biases are scaled for the requantization. Each copy of a channel has a block."""
    weights = layer.weights.reshape(-1, layout.rows, layout.taps).astype(np.int64)
    by_tap = layer.zero_point * weights.sum(axis=1)
    biases = (layer.bias - requantizer.centre)[:, None] - by_tap @ np.array(layout.biases).T
    rows, taps = np.array(layout.pairs).transpose(2, 0, 1)
    halves = np.ascontiguousarray(
        (weights[:, rows, taps] << requantizer.form.fraction).astype("<i2")
    )
    words = np.hstack(
        [biases << requantizer.form.fraction, halves.view("<i4")[..., 0], requantizer.words]
    )
    by_copy = words.reshape(layer.source.channels, -1, layout.words).transpose(1, 0, 2)
    return by_copy.ravel().astype(np.int32)


def _code(layer: Depthwise, layout: _Layout, requantizer: Requantizer, tiles: list[_Tile]) -> Code:
    channels = layer.source.channels
    copies, end = layer.target.channels // channels, Register()
    ops = [*add_constant(end, _WEIGHTS, 4 * layout.words * channels), Op("str", end, _WEIGHTS_END)]
    start = schedule(layout.cpu, "Find where the loop ends", ops, REGISTERS[1:])
    functions = tuple(
        Function(
            f"depthwise_{len(tile.windows)}",
            f"{len(tile.windows)} pixels of {channels} channels, {layer.y.size}x{layer.x.size}",
            (
                "const int32_t *weights",
                "int8_t *out",
                *["const int8_t *"] * (len(tile.columns) if layout.down else layout.rows),
            ),
            (start, _loop(layout, tile.windows, channels, copies)),
        )
        for tile in tiles
    )
    args = {"weights": _pack(layer, layout, requantizer)}
    if layer.y.overhangs(layer.source.height, layer.target.height):
        columns = 1 if layout.down else 1 + max(tile.columns[-1] for tile in tiles)
        args["padding"] = np.full(columns * channels, layer.zero_point, np.int8)
    params = {"layer": layer, "layout": layout, "tiles": tuple(zip(tiles, functions, strict=True))}
    return AssemblyCode(
        "depthwise_dsp",
        params,
        args,
        functions=functions,
        stack_slots=sum(2 + 3 * len(each.parameters) for each in functions),
    )


@cache
def _channel_cycles(layout: _Layout, windows: tuple[_Window, ...]) -> float:
    try:
        return _loop(layout, windows, 1, 1).cycles + BRANCH_CYCLES[layout.cpu]
    except OutOfRegistersError:
        return math.inf


def _price(layer: Depthwise, layout: _Layout, tile: _Tile) -> float:
    """Infinite for a tile that is beyond the registers or the reach of an offset."""
    lines = len(tile.columns) if layout.down else layout.rows
    stores = (len(tile.windows) - 1) * layer.target.channels
    loads = 0 if layout.down else tile.columns[-1] * layer.source.channels
    if lines > _MOST_LINES or max(loads, stores) > _REACH:
        return math.inf
    channel = _channel_cycles(replace(layout, form=layout.form.typical), tile.windows)
    copies = layer.target.channels // layer.source.channels
    return layer.target.channels * channel + copies * c_cycles(layout.cpu, 45 + 6 * lines)


def variants(cpu: Cpu, layer: Depthwise, traversal: Traversal) -> Iterator[KernelVariant]:
    """Yields nothing for a layer that is beyond the tile, which is then left to portable C."""
    requantizer = cheapest_requantizer(layer.rescale, *layer.sum_range())
    down = traversal.kind == "down"
    windows = _tiles(layer, traversal, 1, 1)
    if not requantizer or layer.weights[0].size > _MOST_TAPS or not all(t.columns for t in windows):
        return
    biases = dict.fromkeys(tuple(c is not None for c in tile.windows[0]) for tile in windows)
    rows, taps = (1, layer.y.size) if down else (layer.y.size, layer.x.size)
    layout = _Layout(cpu, requantizer.form, rows, taps, tuple(biases), down)
    for band in bands(traversal.height, traversal.reads):
        priced = []
        for size in range(min(_WIDEST, traversal.line_pixels(band)), 0, -1):
            tiles = _tiles(layer, traversal, size, band)
            cycles = sum(tile.count * _price(layer, layout, tile) for tile in tiles)
            if cycles < math.inf:
                priced.append((cycles * (1 if down else traversal.height), -size, tiles))
            if len(priced) == 2:
                break
        if priced:
            cycles, _, tiles = min(priced)
            cycles += call_cycles(cpu, traversal.height, band, traversal.reads)
            yield KernelVariant(
                method="SMLAD tile",
                band=band,
                cycles=int(cycles),
                scratch=0,
                flash=4 * layout.words * layer.target.channels + 400 * len(tiles),
                code=partial(_code, layer, layout, requantizer, tiles),
            )
