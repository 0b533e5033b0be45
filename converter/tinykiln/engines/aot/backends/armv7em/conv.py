"""The variants of convolution and Dense: C widens inputs into columns, and tiles multiply them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Literal

import numpy as np

from tinykiln.cpus import Cpu
from tinykiln.engines.aot.backends.armv7em.assembler import OutOfRegistersError
from tinykiln.engines.aot.backends.armv7em.assembler.instructions import MOST_OFFSET
from tinykiln.engines.aot.backends.armv7em.conv_method import (
    GENERAL_EPILOGUE,
    ConvMethod,
    ConvShape,
    WeightPlace,
)
from tinykiln.engines.aot.backends.armv7em.im2col import Chunking, Im2col, im2col_choices
from tinykiln.engines.aot.backends.armv7em.loop_nest import UNROLLED_BYTES, OverChannels
from tinykiln.engines.aot.backends.armv7em.tile import Tile, describe_weights, pack, packing_for
from tinykiln.engines.aot.backends.portable.filters import dense_rows_params
from tinykiln.engines.aot.kernels import AssemblyCode, KernelVariant, bands, call_cycles, even_bands
from tinykiln.engines.aot.kernels.epilogue import GENERAL_CHANNEL_BYTES, Epilogue
from tinykiln.engines.aot.kernels.geometry import WindowGeometry
from tinykiln.engines.aot.kernels.requantize import cheapest_requantizer
from tinykiln.engines.aot.kernels.traversal import Traversal
from tinykiln.engines.aot.kernels.variants import TYPICAL_CODE_BYTES
from tinykiln.model.layers import Axis, Code, Conv

#: The shapes of tile, as pixels by channels. More than eight accumulators would leave too few
#: registers for the operands.
_SHAPES = ((2, 4), (3, 2), (4, 2))
_ONE_PIXEL_SHAPES = ((1, 6), (1, 8))
_ONE_CHANNEL_SHAPES = ((4, 1),)
#: The sizes of chunk that are offered, in pixels. Larger ones read the weights less often, and take
#: more scratch. Only where each tile has its columns to itself does the largest cost nothing.
_CHUNKS = (6, 8, 12, 16, 24, 48)
_FLAT_CHUNK = 128
#: The unrolling of the variants that are offered for their small code.
_COMPACT_BYTES = 500
#: Networks repeat their blocks, so the methods of this many shapes of layer are kept.
_REMEMBERED_SHAPES = 32
#: A method that saves less than this share of the cycles is not worth more memory.
_NEGLIGIBLE_SAVING = 0.002
#: The most bytes of weights that a tile reads for one input: four channels of 16 bits.
_MOST_TILE_BYTES_FOR_INPUT = 8
#: How far a tile's pointer to its inputs may lag behind the first column that it reads.
_MOST_POINTER_LAG = 128
#: The channels of the one-pixel tile with which a Dense layer takes its input by rows.
_DENSE_TILE_CHANNELS = 6


def variants(
    cpu: Cpu, layer: Conv, traversal: Traversal, shares_weights: bool
) -> Iterator[KernelVariant]:
    """The variants of a convolution: each method that is worthwhile, with each band that suits it.

    Layers that share weights keep their scales apart from them, so that one copy serves all.
    """
    low, high = layer.sum_range()
    requantizer = None if shares_weights else cheapest_requantizer(layer.rescale, low, high)
    form = requantizer.form if requantizer else None
    window = WindowGeometry.of(layer)
    conv = ConvShape(window, layer.source, layer.target.channels, cpu.prices, form)
    # Accumulators start with the bias only if the tile requantizes them.
    left_out = requantizer.centre if requantizer else layer.folded_bias
    packing = packing_for(layer.weights, low - left_out, high - left_out)
    calls = cache(partial(call_cycles, cpu, traversal.height, reads=traversal.reads))
    for method in _methods(cpu, conv, traversal, packing):
        code = partial(method.code, layer, requantizer)
        yield variant_of(method, calls(method.chunking.band), code)


@lru_cache(maxsize=_REMEMBERED_SHAPES)
def _methods(
    cpu: Cpu, conv: ConvShape, traversal: Traversal, packing: Literal["mixed", "bytes"]
) -> list[ConvMethod]:
    return for_each_band(_best_methods(cpu, conv, traversal, packing), traversal)


def for_each_band(best_methods: Iterable[ConvMethod], traversal: Traversal) -> list[ConvMethod]:
    """Each method that is worthwhile, with its chunks cut to suit each height of band."""
    heights = list(bands(traversal.height, traversal.reads))
    methods = []
    for best in _worthwhile(best_methods):
        target = best.chunking.rows * best.chunking.pixels
        for band in heights:
            chunking = Chunking.near(target, best.shape.pixels, traversal, band)
            # A smaller band cuts the chunk short, and a smaller chunk has been offered for that.
            is_cut_short = 2 * chunking.rows * chunking.pixels <= target
            if is_cut_short or chunking.pixels < best.shape.pixels:
                continue
            method = best if chunking == best.chunking else replace(best, chunking=chunking)
            if is_possible(method):
                methods.append(method)
    return methods


def _worthwhile(methods: Iterable[ConvMethod]) -> list[ConvMethod]:
    """Drops each method that is hardly quicker than an earlier one which needs no more memory."""
    kept: list[ConvMethod] = []
    for method in methods:
        is_matched = any(
            rival.cycles <= method.cycles * (1 + _NEGLIGIBLE_SAVING)
            and rival.chunking.band <= method.chunking.band
            and rival.scratch["end"] <= method.scratch["end"]
            and rival.flash <= method.flash
            and (rival.place == "resident") == (method.place == "resident")
            for rival in kept
        )
        if not is_matched:
            kept.append(method)
    return kept


def variant_of(method: ConvMethod, calls: int, code: Callable[[], Code]) -> KernelVariant:
    return KernelVariant(
        method=method.description,
        band=method.chunking.band,
        cycles=round(method.cycles) + calls,
        scratch=4 * method.scratch["end"],
        flash=method.flash,
        resident=method.main.weight_bytes if method.place == "resident" else 0,
        priced_bytes=method.main.weight_bytes,
        code=code,
    )


def chunk_sizes_for(traversal: Traversal) -> list[int]:
    """The pixels in each size of chunk that is worth trying, from the smallest up."""
    tallest = max(bands(traversal.height, traversal.reads))
    sizes = {min(size, traversal.width * tallest) for size in _CHUNKS}
    if traversal.kind == "flat":
        sizes.add(min(_FLAT_CHUNK, traversal.line_pixels(tallest)))
    return sorted(sizes)


def wide_shapes(conv: ConvShape, traversal: Traversal) -> list[tuple[int, int]]:
    """The pixels and channels of each tile that has several pixels, if a line has enough."""
    most = traversal.line_pixels(max(bands(traversal.height, traversal.reads)))
    shapes = _SHAPES if conv.outputs > 1 else _ONE_CHANNEL_SHAPES
    return list(dict.fromkeys((min(pixels, most), channels) for pixels, channels in shapes))


def chunking_for(pixels: int, tile: Tile, traversal: Traversal) -> Chunking:
    """Chunks of about so many pixels, in the lowest band that has room for them."""
    heights = list(bands(traversal.height, traversal.reads))
    band = next((each for each in heights if each * traversal.width >= pixels), heights[-1])
    return Chunking.near(pixels, tile.pixels, traversal, band)


def quickest_of(methods: Iterable[ConvMethod]) -> Iterator[ConvMethod]:
    """Yields nothing if none of them is possible."""
    if possible := list(filter(is_possible, methods)):
        yield min(possible, key=lambda method: method.cycles)


def _best_methods(
    cpu: Cpu, conv: ConvShape, traversal: Traversal, packing: Literal["mixed", "bytes"]
) -> Iterator[ConvMethod]:
    """For each kind of im2col, size of chunk and place for the weights, the quickest tile."""
    sizes = wide_shapes(conv, traversal)
    single_shapes = _ONE_PIXEL_SHAPES if conv.outputs > 1 else ((1, 1),)
    most = max(pixels for pixels, _ in sizes)
    chunk_sizes = chunk_sizes_for(traversal)

    def quickest(
        im2col: Im2col, tiles: list[Tile], chunk: int | None, place: WeightPlace
    ) -> Iterator[ConvMethod]:
        methods = []
        for tile in tiles:
            chunking = chunking_for(chunk or tile.pixels, tile, traversal)
            methods.append(ConvMethod(conv, im2col, chunking, tile, place, UNROLLED_BYTES))
        return quickest_of(methods)

    # Only tiles that requantize can be looped over a chunk of several tiles.
    has_chunks = conv.form is not None and traversal.pixels > 1
    for im2col in im2col_choices(conv.window, traversal):
        wide = [Tile(cpu, *size, packing, im2col.taps, pitch=1) for size in sizes]
        narrow = [Tile(cpu, *size, packing, im2col.taps, pitch=1) for size in single_shapes]
        # Each wide tile is offered by itself, since one of fewer pixels needs less scratch.
        families = [narrow]
        if most > 1:
            families += [[tile] for tile in wide]
        if traversal.kind == "flat" and im2col.run_rest == 0:
            families.append([replace(tile, pitch=0) for tile in narrow])
        for place in _places(conv):
            # A chunk of a single tile reads each weight once, so staging would gain nothing.
            if place != "staged":
                for tiles in families:
                    for method in quickest(im2col, tiles, None, place):
                        yield method
                        if place == "flash":
                            yield replace(method, room=_COMPACT_BYTES)
            if has_chunks:
                # Where there is RAM for resident weights, there is some for a large chunk too.
                smallest = max(chunk_sizes) // 4 if place == "resident" else 0
                for chunk in (size for size in chunk_sizes if size >= smallest):
                    yield from quickest(im2col, wide, chunk, place)


def _places(conv: ConvShape) -> list[WeightPlace]:
    """Staging gains nothing where the cache holds a tile's weights, and reads from it are free."""
    prices = conv.prices
    if not (prices.flash_read or prices.flash_miss):
        return ["flash"]
    tile_bytes = _MOST_TILE_BYTES_FOR_INPUT * conv.window.patch_bytes
    if prices.flash_read or tile_bytes > prices.cache_bytes:
        return ["flash", "staged", "resident"]
    return ["flash", "resident"]


def is_possible(method: ConvMethod) -> bool:
    """Whether its offsets are in reach, and its tiles have registers enough."""
    tile = method.shape
    conv = method.conv
    if method.is_single_tile and method.place == "staged":
        return False
    if not method.is_single_tile and (conv.form is None or tile.direct):
        return False
    last_output = (tile.pixels - 1) * conv.outputs + tile.channels
    last_column = tile.column(tile.pixels - 1, tile.taps.size - 1)
    output_offset = last_output if conv.form else 4 * last_output
    input_offset = 4 * last_column + _MOST_POINTER_LAG
    if max(output_offset, input_offset) > MOST_OFFSET:
        return False
    try:
        # Pricing a method schedules its tiles, and that is what shows a lack of registers.
        return method.cycles > 0
    except OutOfRegistersError:
        return False


def dense_by_rows(cpu: Cpu, layer: Conv, traversal: Traversal) -> Iterator[KernelVariant]:
    low, high = layer.sum_range()
    packing = packing_for(layer.weights, low - layer.folded_bias, high - layer.folded_bias)
    for band in even_bands(traversal.height):
        im2col = Im2col(Axis(), Axis(), layer.weights[0, 0].size * band)
        tile = Tile(cpu, 1, _DENSE_TILE_CHANNELS, packing, pitch=1 if im2col.run_rest else 0)
        nest = OverChannels(tile, im2col.steps, layer.target.channels, None, UNROLLED_BYTES)
        yield from rows_variants(layer, traversal, band, im2col, nest)


def rows_variants(
    layer: Conv,
    traversal: Traversal,
    band: int,
    im2col: Im2col,
    nest: OverChannels,
) -> Iterator[KernelVariant]:
    tile = nest.tile
    calls = traversal.height // band
    weight_bytes = calls * nest.weight_bytes

    def code(resident: bool) -> Code:
        function = nest.function()
        parts = np.split(layer.weights, calls, axis=1)
        words = [pack(tile, im2col.arrange(part, traversal), layer.bias, None) for part in parts]
        epilogue = Epilogue.general(layer)
        params = dense_rows_params(layer, epilogue)
        params |= {"im2col": im2col, "tile": tile, "function": function, "band": band}
        layout = f"A part for each band of {band} rows. {describe_weights(tile, None)}"
        return AssemblyCode(
            "dense_bands",
            params | {"band_words": len(words[0])},
            {"weights": np.concatenate(words), **epilogue.args},
            functions=(function,),
            takes=("count", "row", "accumulators")
            if tile.direct
            else ("count", "row", "scratch", "accumulators"),
            stack_slots=40,
            layouts={"weights": layout},
            resident_args=("weights",) if resident else (),
        )

    cycles = GENERAL_EPILOGUE.on(tile.cpu) * nest.outputs
    cycles += calls * (nest.call_cycles + nest.tile_cycles)
    if not tile.direct:
        cycles += calls * im2col.run_cycles(1, im2col.run) * tile.cpu.c_pace
    cycles += call_cycles(tile.cpu, traversal.height, band, traversal.reads)
    stalls = tile.cpu.prices.read_cycles(weight_bytes)
    constant_bytes = weight_bytes + GENERAL_CHANNEL_BYTES * nest.outputs
    method = f"SMLAD tile of {tile.pixels}x{tile.channels}"
    in_flash = KernelVariant(
        method=f"{method}, unpacked in registers" if tile.has_nibbles else method,
        band=band,
        cycles=round(cycles + stalls),
        scratch=0 if tile.direct else 4 * im2col.steps,
        flash=constant_bytes + nest.code_bytes + TYPICAL_CODE_BYTES,
        priced_bytes=weight_bytes,
        code=lambda: code(resident=False),
    )
    yield in_flash
    if stalls:
        yield replace(
            in_flash,
            method=f"{in_flash.method}, weights resident",
            cycles=round(cycles),
            resident=weight_bytes,
            code=lambda: code(resident=True),
        )
