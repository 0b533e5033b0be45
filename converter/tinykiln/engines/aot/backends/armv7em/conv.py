"""Convolution and Dense: C widens a few pixels' inputs into columns, and a tile multiplies them."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tinykiln.cpus import Cpu
from tinykiln.engines.aot.backends.armv7em import conv_tile
from tinykiln.engines.aot.backends.armv7em.conv_tile import Tile
from tinykiln.engines.aot.backends.armv7em.gather import Gather, gathers, stretches
from tinykiln.engines.aot.backends.armv7em.schedule import OutOfRegistersError
from tinykiln.engines.aot.kernels import AssemblyCode, KernelVariant, bands, c_cycles, call_cycles
from tinykiln.engines.aot.kernels.epilogue import Epilogue
from tinykiln.engines.aot.kernels.requantize import (
    RequantizeForm,
    Requantizer,
    cheapest_requantizer,
)
from tinykiln.engines.aot.kernels.traversal import Traversal
from tinykiln.model.graph import Array
from tinykiln.model.layers import Axis, Code, Conv

#: Pixels by channels. More than eight sums leave too few registers for the operands.
_SHAPES = ((2, 4), (3, 2), (1, 6), (1, 8))
_NARROW_SHAPES = ((4, 1), (1, 1))
#: The reach of a store's offset.
_REACH = 4096
_GENERAL_FINISH_CYCLES = 28


@dataclass(frozen=True)
class _Method:
    """One way to run a layer. Without a requantizer, C requantizes the tiles' int32 sums."""

    layer: Conv
    traversal: Traversal
    gather: Gather
    tile: Tile
    requantizer: Requantizer | None

    @property
    def epilogue(self) -> Epilogue:
        return Epilogue.shared(self.layer)

    @property
    def form(self) -> RequantizeForm | None:
        return self.requantizer.form if self.requantizer else None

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
        sums = 0 if self.requantizer else 4 * tile.pixels * layer.target.channels
        if self.traversal.kind == "along":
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
        in_c += 0 if self.requantizer else _GENERAL_FINISH_CYCLES * pixels * outputs
        in_assembly = conv_tile.cycles(tile, self.form, self.gather.steps, outputs)
        return c_cycles(tile.cpu, in_c) + in_assembly

    def code(self, band: int) -> Code:
        layer, traversal, gather, requantizer = (
            self.layer,
            self.traversal,
            self.gather,
            self.requantizer,
        )
        tiles = [replace(self.tile, pixels=n) for n in traversal.tile_sizes(self.tile.pixels, band)]
        functions = tuple(
            conv_tile.function(tile, self.form, gather.steps, layer.target.channels)
            for tile in tiles
        )
        bias, across = (
            layer.folded_bias - (requantizer.centre if requantizer else 0),
            traversal.kind == "across",
        )
        padding = max(self.reach, gather.run * len(self.tile.columns)) if across else gather.run
        args: dict[str, int | Array] = {
            "weights": conv_tile.pack(
                self.tile, gather.arrange(layer.weights, traversal), bias, requantizer
            ),
        }
        if layer.padded and traversal.kind != "along":
            args["padding"] = np.full(padding, layer.zero_point, np.int8)
        params: dict[str, Any] = {
            "layer": layer,
            "epilogue": self.epilogue,
            "traversal": traversal,
            "gather": gather,
            "finishes": requantizer is not None,
            "functions": tuple(zip(tiles, functions, strict=True)),
            "stretches": tuple(stretches(layer, gather, self.tile)) if across else (),
            "scratch_at": self.scratch,
        }
        args |= {} if requantizer else self.epilogue.args
        takes = ["count"]
        if traversal.kind == "along":
            takes.append("row")
        if self.scratch["end"]:
            takes.append("scratch")
        slots = 64 * max(len(params["stretches"]), len(tiles))
        return AssemblyCode(
            "conv_dsp", params, args, functions=functions, takes=tuple(takes), stack_slots=slots
        )


def _methods(
    cpu: Cpu, layer: Conv, traversal: Traversal, requantizer: Requantizer | None
) -> Iterator[_Method]:
    preloaded, outputs = (
        requantizer.centre if requantizer else layer.folded_bias,
        layer.target.channels,
    )
    low, high = (end - preloaded for end in layer.sum_range())
    mixed, most = (
        conv_tile.can_mix(layer.weights, low, high),
        traversal.line_pixels(traversal.height),
    )
    shapes = dict.fromkeys(
        (min(p, most), c) for p, c in (_SHAPES if outputs > 1 else _NARROW_SHAPES)
    )
    for gather, (pixels, channels) in itertools.product(gathers(layer, traversal), shapes):
        if ((pixels - 1) * outputs + channels) * (1 if requantizer else 4) < _REACH:
            tile = Tile(cpu, pixels, channels, gather.taps, mixed)
            yield _Method(layer, traversal, gather, tile, requantizer)
            if pixels == 1 and traversal.kind == "flat" and gather.run % 4 == 0:
                yield _Method(layer, traversal, gather, replace(tile, direct=True), requantizer)


def variants(
    cpu: Cpu, layer: Conv, traversal: Traversal, shares_weights: bool
) -> Iterator[KernelVariant]:
    """Layers that share weights keep their scales apart from them, so that one copy serves all."""
    requantizer = (
        None if shares_weights else cheapest_requantizer(layer.rescale, *layer.sum_range())
    )
    for method in _methods(cpu, layer, traversal, requantizer):
        try:
            prices = {pixels: method.price(pixels) for pixels in range(method.tile.pixels, 0, -1)}
        except OutOfRegistersError:
            continue
        for band in bands(traversal.height, traversal.reads):
            tiling = traversal.tiling(method.tile.pixels, band)
            cycles = sum(prices[pixels] * count for pixels, count in tiling.items())
            cycles += call_cycles(cpu, traversal.height, band, traversal.reads)
            yield KernelVariant(
                method=f"SMLAD tile of {method.tile.pixels}x{method.tile.channels}",
                band=band,
                cycles=cycles,
                scratch=method.scratch["end"],
                flash=layer.weights.size + 12 * layer.target.channels + 1000 * len(tiling),
                code=partial(method.code, band),
            )


def dense_by_rows(cpu: Cpu, layer: Conv, traversal: Traversal) -> Iterator[KernelVariant]:
    height = traversal.height
    even = {next(n for n in range(b, height + 1) if height % n == 0) for b in bands(height, ())}
    for band in sorted(even):
        yield from row_variants(cpu, layer, traversal, band)


def row_variants(cpu: Cpu, layer: Conv, traversal: Traversal, band: int) -> Iterator[KernelVariant]:
    """A Dense layer that takes `band` rows of its input on each call."""
    outputs, calls = layer.target.channels, traversal.height // band
    low, high = (end - layer.folded_bias for end in layer.sum_range())
    gather = Gather(Axis(), Axis(), layer.weights[0].size // calls)
    mixed = conv_tile.can_mix(layer.weights, low, high)
    tile = Tile(cpu, 1, 6, Axis(), mixed, direct=gather.run % 4 == 0)

    def code() -> Code:
        function = conv_tile.function(tile, None, gather.steps, outputs)
        parts = np.split(layer.weights, calls, axis=1)
        words = [
            conv_tile.pack(tile, gather.arrange(p, traversal), layer.bias, None) for p in parts
        ]
        params = {
            "layer": layer,
            "epilogue": Epilogue.general(layer),
            "gather": gather,
            "tile": tile,
            "function": function,
            "band": band,
            "words": len(words[0]),
        }
        args = {"weights": np.concatenate(words)} | Epilogue.general(layer).args
        return AssemblyCode(
            "dense_rows_dsp",
            params,
            args,
            functions=(function,),
            takes=("count", "row", "sums") if tile.direct else ("count", "row", "scratch", "sums"),
            stack_slots=40,
        )

    in_c = _GENERAL_FINISH_CYCLES * outputs + (0 if tile.direct else calls * gather.cycles(1))
    cycles = c_cycles(cpu, in_c) + calls * conv_tile.cycles(tile, None, gather.steps, outputs)
    cycles += call_cycles(cpu, traversal.height, band, traversal.reads)
    yield KernelVariant(
        method="SMLAD tile of 1x6",
        band=band,
        cycles=cycles,
        scratch=0 if tile.direct else 4 * gather.steps,
        flash=layer.weights.size + 9 * outputs + 1000,
        code=code,
    )
