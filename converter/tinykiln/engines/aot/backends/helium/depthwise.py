"""The variants of depthwise convolution."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from tinykiln.arithmetic import divide_up, round_up
from tinykiln.cpus import Cpu
from tinykiln.engines.aot.backends.armv7em.assembler import OutOfRegistersError
from tinykiln.engines.aot.backends.armv7em.assembler.instructions import MOST_OFFSET
from tinykiln.engines.aot.backends.helium.depthwise_tile import DepthwiseShape, depthwise_function
from tinykiln.engines.aot.backends.helium.dots import unaligned_cycles
from tinykiln.engines.aot.backends.helium.listing import FUNCTION_STACK_SLOTS, TimedFunction
from tinykiln.engines.aot.backends.helium.opcodes import LANES
from tinykiln.engines.aot.backends.helium.requantize import VectorRequantizer
from tinykiln.engines.aot.kernels import AssemblyCode, KernelVariant, bands, call_cycles
from tinykiln.engines.aot.kernels.geometry import WindowGeometry
from tinykiln.engines.aot.kernels.traversal import Traversal
from tinykiln.model.graph import Array
from tinykiln.model.layers import MOST_DILATION, Code, Depthwise

#: The pixels of a tile, and whether they share their inputs. The last is for its small code.
_TILES = ((4, False), (3, True), (1, False))
#: Every product is written out, so a tile may have only so many.
_MOST_PRODUCTS = 160
#: A tile loads each row's pointer, of 4 bytes, at an offset from the first. A band's pointers are
#: those of one window, and fewer than `MOST_DILATION` more.
_TALLEST_WINDOW = MOST_OFFSET // 4 - MOST_DILATION
#: What C takes to make a call, and about the flash of a kernel's C.
_CALL_CYCLES = 12
_C_BYTES = 80
_C_STACK_SLOTS = 16


def variants(cpu: Cpu, layer: Depthwise, traversal: Traversal) -> Iterator[KernelVariant]:
    """Yields nothing for a layer that has no vector requantization, or a very large window."""
    requantizer = VectorRequantizer.of(layer)
    if requantizer is None or layer.y.span > _TALLEST_WINDOW:
        return
    shape = DepthwiseShape(
        y=layer.y,
        x=layer.x,
        width=layer.source.width,
        channels=layer.source.channels,
        multiplier=layer.target.channels // layer.source.channels,
        goes_down=traversal.kind == "down",
        padded_rows=_padded_rows(layer, traversal),
        fill=layer.zero_point,
        form=requantizer.form,
        shares_inputs=False,
    )
    for pixels, shares_inputs in _TILES:
        if pixels * layer.weights[0].size <= _MOST_PRODUCTS:
            tiled = replace(shape, shares_inputs=shares_inputs)
            with suppress(OutOfRegistersError):
                yield from _by_band(cpu, layer, traversal, requantizer, tiled, pixels)


def _padded_rows(layer: Depthwise, traversal: Traversal) -> frozenset[int] | None:
    y = layer.y
    if not WindowGeometry.of(layer).rows_overhang:
        return frozenset()
    if traversal.kind == "down" or y.dilation > 1:
        return None
    last_top = (layer.target.height - 1) * y.stride - y.pad
    rows = range(y.size)
    return frozenset(row for row in rows if row < y.pad or last_top + row >= layer.source.height)


def _by_band(
    cpu: Cpu,
    layer: Depthwise,
    traversal: Traversal,
    requantizer: VectorRequantizer,
    shape: DepthwiseShape,
    tile_pixels: int,
) -> Iterator[KernelVariant]:
    groups = shape.multiplier * divide_up(shape.channels, LANES)
    loads = groups * traversal.pixels * layer.weights[0].size
    padding_bytes = _padding_bytes(shape, tile_pixels)
    for band in bands(traversal.height, traversal.reads):
        counts = traversal.tiling(traversal.line_pixels(band), band)
        functions = {
            pixels: depthwise_function(shape, pixels, tile_pixels)
            for pixels in sorted(counts, reverse=True)
        }
        cycles = sum(
            count * (functions[each].cycles + _CALL_CYCLES) for each, count in counts.items()
        )
        stalls = loads * unaligned_cycles(shape.channels) / (2 if shape.shares_inputs else 1)
        calls = call_cycles(cpu, traversal.height, band, traversal.reads)
        code_bytes = _C_BYTES + sum(function.size for function in functions.values())
        yield KernelVariant(
            method=f"vector tile of {tile_pixels}x{LANES}",
            band=band,
            cycles=shape.multiplier * cycles + round(stalls) + calls,
            scratch=0,
            flash=groups * shape.group_bytes + padding_bytes + code_bytes,
            code=partial(_code, layer, requantizer, shape, functions, padding_bytes),
        )


def _padding_bytes(shape: DepthwiseShape, tile_pixels: int) -> int:
    """What a tile reads of a row that is padding."""
    if shape.padded_rows == frozenset():
        return 0
    last_column = 0 if shape.goes_down else (tile_pixels - 1) * shape.x.stride + shape.x.span - 1
    return last_column * shape.channels + LANES


def _pack(layer: Depthwise, requantizer: VectorRequantizer, multiplier: int, copy: int) -> Array:
    """The constants of every `multiplier`th channel from `copy` on."""
    channels = slice(copy, None, multiplier)
    taps = layer.weights[channels].reshape(layer.source.channels, -1)
    whole = np.pad(taps, [(0, round_up(len(taps), LANES) - len(taps)), (0, 0)])
    by_group = whole.reshape(-1, LANES, taps.shape[1]).swapaxes(1, 2)
    words = np.ascontiguousarray(by_group, np.int8).view("<i4")[..., 0]
    parts = [requantizer.vectors(channels)]
    if multiplier > 1:
        parts.append(np.tile(np.arange(LANES) * multiplier, (len(words), 1)))
    return np.hstack([*parts, words]).ravel().astype(np.int32)


def _code(
    layer: Depthwise,
    requantizer: VectorRequantizer,
    shape: DepthwiseShape,
    functions: dict[int, TimedFunction],
    padding_bytes: int,
) -> Code:
    copies = [_pack(layer, requantizer, shape.multiplier, each) for each in range(shape.multiplier)]
    args: dict[str, int | Array] = {
        "weights": np.concatenate(copies),
        "zero_point": layer.rescale.zero_point,
    }
    if padding_bytes:
        args["padding"] = np.full(padding_bytes, shape.fill, np.int8)
    params = {
        "shape": shape,
        "functions": {pixels: each.function for pixels, each in functions.items()},
        "outputs": layer.target.channels,
        "copy_words": len(copies[0]),
        "padding": "padding" if padding_bytes else "NULL",
    }
    return AssemblyCode(
        "depthwise_vectors",
        params,
        args,
        functions=tuple(each.function for each in functions.values()),
        stack_slots=_C_STACK_SLOTS + FUNCTION_STACK_SLOTS,
        layouts={"weights": shape.layout},
    )
