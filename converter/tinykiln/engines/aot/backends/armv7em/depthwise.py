"""The variants of depthwise convolution: which tiles cover a layer, and where its weights are."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from tinykiln.arithmetic import divide_up
from tinykiln.cpus import Cpu
from tinykiln.engines.aot.backends.armv7em.assembler import OutOfRegistersError, branch_cycles
from tinykiln.engines.aot.backends.armv7em.assembler.instructions import MOST_OFFSET
from tinykiln.engines.aot.backends.armv7em.conv_method import WeightPlace
from tinykiln.engines.aot.backends.armv7em.depthwise_tile import (
    DepthwiseLayout,
    TapColumns,
    channel_loop,
    columns_of,
    function,
)
from tinykiln.engines.aot.kernels import AssemblyCode, KernelVariant, bands, call_cycles
from tinykiln.engines.aot.kernels.geometry import WindowGeometry
from tinykiln.engines.aot.kernels.requantize import Requantizer, cheapest_requantizer
from tinykiln.engines.aot.kernels.traversal import Traversal
from tinykiln.model.graph import Array
from tinykiln.model.layers import Axis, Code, Depthwise

#: The most pixels in a tile, the most pointers that it is passed, and the largest window.
_WIDEST = 8
_MOST_LINES = 136
_MOST_TAPS = 128
#: How many of the widest possible tiles are priced.
_WIDTHS_TRIED = 2
#: The cycles of a call of a tile on a Cortex-M4, what each of its pointers adds, and its bytes.
_CALL_CYCLES = 45
_LINE_CYCLES = 6
_CALL_BYTES = 70
#: What staging takes for each word, besides its stalls.
_STAGING_CYCLES = 3.1


@dataclass(frozen=True)
class _DspTileRun:
    """`count` equal tiles side by side. Columns count from `first`, the first that is read."""

    pixels: tuple[TapColumns, ...]
    first: int = 0
    count: int = 1

    @property
    def columns(self) -> list[int]:
        return columns_of(self.pixels)


@dataclass(frozen=True)
class _TileCosts:
    """What all the tiles of a layer take, if memory never waits."""

    cycles: float
    calls: int
    #: The part of the cycles that the calls themselves take.
    calling_cycles: float
    #: The words of weights that they load.
    loads: int
    code_bytes: int


class _ChannelCosts(NamedTuple):
    """What a tile takes for one channel, which is one turn of its loop."""

    cycles: int
    #: The words of weights that it loads.
    loads: int
    code_bytes: int


def _tile(axis: Axis, pixels: range, source_size: float) -> _DspTileRun:
    starts = [pixel * axis.stride - axis.pad for pixel in pixels]
    windows = [range(start, start + axis.span, axis.dilation) for start in starts]
    inside = [spot for window in windows for spot in window if 0 <= spot < source_size]
    first = min(inside, default=0)
    columns = (
        tuple(spot - first if 0 <= spot < source_size else None for spot in window)
        for window in windows
    )
    return _DspTileRun(tuple(columns), first)


@cache
def _row_tiles(axis: Axis, source_width: int, width: int, size: int) -> tuple[_DspTileRun, ...]:
    starts = range(0, width, size)
    row = [_tile(axis, range(start, min(start + size, width)), source_width) for start in starts]
    runs = (list(run) for _, run in itertools.groupby(row, key=lambda tile: tile.pixels))
    return tuple(replace(run[0], count=len(run)) for run in runs)


def _tiles(layer: Depthwise, traversal: Traversal, size: int, band: int) -> tuple[_DspTileRun, ...]:
    """The tiles of one row. For a tensor that is one pixel wide, those of the whole layer."""
    if traversal.kind != "down":
        return _row_tiles(layer.x, layer.source.width, traversal.width, size)
    axis = replace(layer.y, pad=0)
    tiling = sorted(traversal.tiling(size, band).items(), reverse=True)
    return tuple(replace(_tile(axis, range(n), math.inf), count=count) for n, count in tiling)


@cache
def _channel_costs(layout: DepthwiseLayout, pixels: tuple[TapColumns, ...]) -> _ChannelCosts | None:
    """Returns None if the tile needs more registers than there are."""
    try:
        block, loads = channel_loop(layout, pixels, 1, 1)
    except OutOfRegistersError:
        return None
    return _ChannelCosts(block.cycles + branch_cycles(layout.cpu), loads, block.size)


def _costs(
    layer: Depthwise, layout: DepthwiseLayout, tiles: tuple[_DspTileRun, ...], repeats: int
) -> _TileCosts | None:
    """Returns None if a tile needs too many registers, or an offset that is out of reach."""
    typical = replace(layout, form=layout.form.typical)
    copies = layer.target.channels // layer.source.channels
    cycles = calling_cycles = 0.0
    calls = loads = code_bytes = 0
    for tile in tiles:
        lines = layout.lines(tile.pixels)
        last_store = (len(tile.pixels) - 1) * layer.target.channels
        last_load = 0 if layout.down else tile.columns[-1] * layer.source.channels
        if lines > _MOST_LINES or max(last_load, last_store) > MOST_OFFSET:
            return None
        if (costs := _channel_costs(typical, tile.pixels)) is None:
            return None
        count = repeats * tile.count
        call = (_CALL_CYCLES + _LINE_CYCLES * lines) * layout.cpu.c_pace
        cycles += count * (layer.target.channels * costs.cycles + copies * call)
        calling_cycles += count * copies * call
        calls += count
        loads += count * layer.target.channels * costs.loads
        code_bytes += costs.code_bytes + _CALL_BYTES
    return _TileCosts(cycles, calls, calling_cycles, loads, code_bytes)


class DepthwiseTiling(NamedTuple):
    """One way to cover a layer with tiles, for one height of band."""

    layout: DepthwiseLayout
    requantizer: Requantizer
    band: int
    tiles: tuple[_DspTileRun, ...]
    costs: _TileCosts
    #: The whole layer's, with its calls, if the weights never wait.
    cycles: float

    @property
    def method(self) -> str:
        return f"SMLAD tile of {max(len(tile.pixels) for tile in self.tiles)} pixels"


def tiles_code(layer: Depthwise, tiling: DepthwiseTiling, place: WeightPlace, count: int) -> Code:
    """Each call of a tile makes `count` of the layer's input channels."""
    layout, requantizer, _, tiles, _, _ = tiling
    window = WindowGeometry.of(layer)
    functions = tuple(function(layout, tile.pixels, layer, count) for tile in tiles)
    args: dict[str, int | Array] = {"weights": layout.pack(layer, requantizer)}
    if window.rows_overhang:
        columns = 1 if layout.down else 1 + max(tile.columns[-1] for tile in tiles)
        args["padding"] = np.full(columns * window.channels, layer.zero_point, np.int8)
    calls = []
    for tile, tile_function in zip(tiles, functions, strict=True):
        first = tile.first * window.channels
        step = len(tile.pixels) * layer.x.stride * window.channels
        calls.append(
            {
                "function": tile_function,
                "pixels": len(tile.pixels),
                "lines": tile.columns if layout.down else window.rows,
                "starts": range(first, first + tile.count * step, step),
            }
        )
    params = {
        "window": window,
        "down": layout.down,
        "calls": calls,
        "outputs": layer.target.channels,
        "copies": layer.target.channels // window.channels,
        "copy_words": layout.words * window.channels,
        "staged": place == "staged",
        "staging": None,
    }
    return AssemblyCode(
        "depthwise_tiles",
        params,
        args,
        functions=functions,
        takes=("count", "scratch") if place == "staged" else ("count",),
        stack_slots=sum(2 + 3 * len(each.parameters) for each in functions),
        layouts={"weights": layout.description},
        resident_args=("weights",) if place == "resident" else (),
    )


def all_tilings(cpu: Cpu, layer: Depthwise, traversal: Traversal) -> Iterator[DepthwiseTiling]:
    """Yields nothing for a layer that is beyond the tile, which leaves the portable variants."""
    prices = cpu.prices
    requantizer = cheapest_requantizer(layer.rescale, *layer.sum_range())
    singles = _tiles(layer, traversal, 1, 1)
    sees_input = all(tile.columns for tile in singles)
    if not requantizer or layer.weights[0].size > _MOST_TAPS or not sees_input:
        return
    down = traversal.kind == "down"
    # There is a bias for each pattern of taps that are inside the input.
    biases = dict.fromkeys(tuple(c is not None for c in tile.pixels[0]) for tile in singles)
    rows, taps = (1, layer.y.size) if down else (layer.y.size, layer.x.size)
    layout = DepthwiseLayout(cpu, requantizer.form, rows, taps, tuple(biases), down)

    @cache
    def tilings(line_band: int) -> list[tuple[tuple[_DspTileRun, ...], _TileCosts]]:
        found = []
        for size in range(min(_WIDEST, traversal.line_pixels(line_band)), 0, -1):
            tiles = _tiles(layer, traversal, size, line_band)
            if costs := _costs(layer, layout, tiles, 1 if down else traversal.height):
                found.append((tiles, costs))
            if len(found) == _WIDTHS_TRIED:
                break
        return found

    for band in bands(traversal.height, traversal.reads):
        overhead = call_cycles(cpu, traversal.height, band, traversal.reads)
        for tiles, costs in tilings(band if down else 1):
            cycles = costs.cycles + overhead
            if costs.code_bytes > prices.code_cache_bytes:
                cycles += traversal.height * prices.fetch_cycles(costs.code_bytes)
            yield DepthwiseTiling(layout, requantizer, band, tiles, costs, cycles)


def variants(cpu: Cpu, layer: Depthwise, traversal: Traversal) -> Iterator[KernelVariant]:
    prices = cpu.prices
    for tiling in all_tilings(cpu, layer, traversal):
        costs = tiling.costs
        weight_bytes = 4 * tiling.layout.words * layer.target.channels
        calls = divide_up(traversal.height, tiling.band)
        fetches = calls if weight_bytes <= prices.cache_bytes else costs.calls
        misses = fetches * prices.miss_cycles(weight_bytes)
        stalls: dict[WeightPlace, float] = {"flash": costs.loads * prices.flash_read + misses}
        if stalls["flash"]:
            copy = weight_bytes / 4 * _STAGING_CYCLES * cpu.c_pace
            stalls["staged"] = calls * (copy + prices.read_cycles(weight_bytes))
            stalls["resident"] = 0
        for place, stall in stalls.items():
            yield KernelVariant(
                method=tiling.method if place == "flash" else f"{tiling.method}, weights {place}",
                band=tiling.band,
                cycles=round(tiling.cycles + stall),
                scratch=weight_bytes if place == "staged" else 0,
                flash=weight_bytes + costs.code_bytes,
                resident=weight_bytes if place == "resident" else 0,
                priced_bytes=weight_bytes,
                code=partial(tiles_code, layer, tiling, place, layer.source.channels),
            )
