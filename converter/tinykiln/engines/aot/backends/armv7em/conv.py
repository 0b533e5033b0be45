"""Convolution and Dense: C widens a few pixels' inputs into columns, and a tile multiplies them."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tinykiln.cpus import Cpu
from tinykiln.engines.aot.backends.armv7em import conv_tile
from tinykiln.engines.aot.backends.armv7em.conv_tile import Tile
from tinykiln.engines.aot.backends.armv7em.gather import Gather, gathers, stretches
from tinykiln.engines.aot.backends.armv7em.machine import TunedCode
from tinykiln.engines.aot.backends.armv7em.schedule import OutOfRegistersError
from tinykiln.engines.aot.kernels.kernel import Variant, bands, c_cycles, call_cycles
from tinykiln.engines.aot.kernels.requantize import Form, Shortcut, shortcut
from tinykiln.engines.aot.kernels.sweep import Sweep, general_scales
from tinykiln.model.layers import Axis, Code, Conv

#: Pixels by channels. More than eight sums leave too few registers for the operands.
_SHAPES = ((2, 4), (3, 2), (1, 6), (1, 8))
_NARROW_SHAPES = ((4, 1), (1, 1))
#: The reach of a store's offset.
_REACH = 4096
_GENERAL_FINISH_CYCLES = 28


@dataclass(frozen=True)
class _Method:
    """One way to run a layer. Without a shortcut, tiles give int32 sums for C to finish."""

    layer: Conv
    sweep: Sweep
    gather: Gather
    tile: Tile
    cut: Shortcut | None

    @property
    def form(self) -> Form | None:
        return self.cut.form if self.cut else None

    @property
    def reach(self) -> int:
        """The bytes from the start of a tile's first column to the end of its last."""
        return max(self.tile.columns) * self.layer.source.channels + self.gather.run

    @property
    def scratch(self) -> dict[str, int]:
        """Where each part of the scratch block starts, and where the block ends.

        A run that is partly padding is put together in "edges" before it is widened.
        """
        layer, gather, tile = self.layer, self.gather, self.tile
        columns = 0 if tile.direct else 4 * gather.steps * len(tile.columns)
        sums = 0 if self.cut else 4 * tile.pixels * layer.target.channels
        if self.sweep.kind == "along":
            edges = self.reach * layer.padded
        else:
            overhangs = layer.x.overhangs(layer.source.width, layer.target.width)
            edges = (
                len(tile.columns) * gather.run * (overhangs and gather.run > layer.source.channels)
            )
        return {"sums": columns, "edges": columns + sums, "end": columns + sums + edges}

    def price(self, pixels: int) -> int:
        tile, outputs = replace(self.tile, pixels=pixels), self.layer.target.channels
        in_c = 10 + (0 if tile.direct else self.gather.cycles(len(tile.columns)))
        in_c += 0 if self.cut else _GENERAL_FINISH_CYCLES * pixels * outputs
        in_assembly = conv_tile.cycles(tile, self.form, self.gather.steps, outputs)
        return c_cycles(tile.core, in_c) + in_assembly

    def code(self, band: int) -> Code:
        layer, sweep, gather, cut = self.layer, self.sweep, self.gather, self.cut
        tiles = [replace(self.tile, pixels=n) for n in sweep.tile_sizes(self.tile.pixels, band)]
        functions = tuple(
            conv_tile.function(tile, self.form, gather.steps, layer.target.channels)
            for tile in tiles
        )
        bias, across = layer.folded_bias - (cut.centre if cut else 0), sweep.kind == "across"
        padding = max(self.reach, gather.run * len(self.tile.columns)) if across else gather.run
        args = {
            "weights": conv_tile.pack(self.tile, gather.arrange(layer.weights, sweep), bias, cut),
            "padding": np.full(padding, layer.zero_point, np.int8),
        }
        params = {
            "layer": layer,
            "sweep": sweep,
            "gather": gather,
            "finishes": cut is not None,
            "functions": tuple(zip(tiles, functions, strict=True)),
            "stretches": tuple(stretches(layer, gather, self.tile)) if across else (),
            "scratch_at": self.scratch,
        }
        args |= {} if cut else general_scales(layer)
        return TunedCode("conv_dsp", params, args, functions=functions)


def _methods(core: Cpu, layer: Conv, sweep: Sweep, cut: Shortcut | None) -> Iterator[_Method]:
    preloaded, outputs = cut.centre if cut else layer.folded_bias, layer.target.channels
    low, high = (end - preloaded for end in layer.sum_range())
    mixed, most = conv_tile.can_mix(layer.weights, low, high), sweep.pixels(sweep.height)
    shapes = dict.fromkeys(
        (min(p, most), c) for p, c in (_SHAPES if outputs > 1 else _NARROW_SHAPES)
    )
    for gather, (pixels, channels) in itertools.product(gathers(layer, sweep), shapes):
        if ((pixels - 1) * outputs + channels) * (1 if cut else 4) < _REACH:
            tile = Tile(core, pixels, channels, gather.taps, mixed)
            yield _Method(layer, sweep, gather, tile, cut)
            if pixels == 1 and sweep.kind == "flat" and gather.run % 4 == 0:
                yield _Method(layer, sweep, gather, replace(tile, direct=True), cut)


def variants(core: Cpu, layer: Conv, sweep: Sweep, shares_weights: bool) -> Iterator[Variant]:
    """Layers that share weights keep their scales apart from them, so that one copy serves all."""
    cut = None if shares_weights else shortcut(layer.rescale, *layer.sum_range())
    for method in _methods(core, layer, sweep, cut):
        try:
            prices = {pixels: method.price(pixels) for pixels in range(method.tile.pixels, 0, -1)}
        except OutOfRegistersError:
            continue
        for band in bands(sweep.height, sweep.reads):
            tiling = sweep.tiling(method.tile.pixels, band)
            cycles = sum(prices[pixels] * count for pixels, count in tiling.items())
            cycles += call_cycles(core, sweep.height, band, sweep.reads)
            yield Variant(band, cycles, method.scratch["end"], partial(method.code, band))


def row_variants(core: Cpu, layer: Conv, sweep: Sweep, band: int) -> Iterator[Variant]:
    """A Dense layer that takes `band` rows of its input on each call."""
    outputs, calls = layer.target.channels, sweep.height // band
    low, high = (end - layer.folded_bias for end in layer.sum_range())
    gather = Gather(Axis(), Axis(), layer.weights[0].size // calls)
    mixed = conv_tile.can_mix(layer.weights, low, high)
    tile = Tile(core, 1, 6, Axis(), mixed, direct=gather.run % 4 == 0)

    def code() -> Code:
        function = conv_tile.function(tile, None, gather.steps, outputs)
        parts = np.split(layer.weights, calls, axis=1)
        words = [conv_tile.pack(tile, gather.arrange(p, sweep), layer.bias, None) for p in parts]
        params = {
            "layer": layer,
            "gather": gather,
            "tile": tile,
            "function": function,
            "band": band,
            "words": len(words[0]),
        }
        args = {"weights": np.concatenate(words)} | general_scales(layer)
        return TunedCode("dense_rows_dsp", params, args, functions=(function,))

    in_c = _GENERAL_FINISH_CYCLES * outputs + (0 if tile.direct else calls * gather.cycles(1))
    cycles = c_cycles(core, in_c) + calls * conv_tile.cycles(tile, None, gather.steps, outputs)
    cycles += call_cycles(core, sweep.height, band, sweep.reads)
    yield Variant(band, cycles, 0 if tile.direct else 4 * gather.steps, code)
