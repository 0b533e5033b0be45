"""Exact Winograd convolution, F(4x4, 3x3): 36 products for 16 outputs, in place of 144.

Each 6x6 patch of the input, and each 3x3 filter, is transformed to 36 *positions*. There a
convolution is one small matrix product for each position, and a last transform of the 36 sums gives
a 4x4 block of outputs (Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks").

It is exact because everything is in integers.

- The filter's transform is scaled by 24 along each axis, which clears its fractions. Its results
  and those of the input's transform then fit the int16 halves that SMLAD takes.
- The sums and the last transform may wrap, so they give 576 times each output, modulo 2^32.
- 576 is 64 * 9, and 9 has an inverse modulo 2^32. One multiplication therefore gives 256 times the
  output, and the layer is taken only if its outputs are proved to fit 24 bits.

The weights take eight times their usual flash.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from tinykiln.arithmetic import divide_up
from tinykiln.cpus import Cpu
from tinykiln.engines.aot.backends.armv7em.im2col import widened_order
from tinykiln.engines.aot.backends.armv7em.loop_nest import UNROLLED_BYTES, OverPositions
from tinykiln.engines.aot.backends.armv7em.tile import Tile
from tinykiln.engines.aot.kernels import AssemblyCode, KernelVariant, bands, call_cycles
from tinykiln.engines.aot.kernels.geometry import WindowGeometry
from tinykiln.engines.aot.kernels.prices import Price
from tinykiln.engines.aot.kernels.requantize import Requantizer, cheapest_requantizer
from tinykiln.engines.aot.kernels.traversal import Traversal
from tinykiln.model.graph import Array
from tinykiln.model.layers import Code, Conv

#: The outputs and the inputs along each side of a block, and the positions that it transforms to.
_BLOCK = 4
_PATCH = 6
_POSITIONS = _PATCH * _PATCH
#: The blocks and the channels in a tile.
_TILE_BLOCKS = 4
_TILE_CHANNELS = 2

#: 24 times the usual matrix, but for the last row. That lacks a factor of 8, which would take the
#: corners past 16 bits, and which the output's transform makes up.
_FILTER_TRANSFORM = np.array(
    [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 3]], np.int64
)
#: Takes 576 times a number to 256 times it, modulo 2^32.
_UNSCALE = 4 * pow(9, -1, 2**32) % 2**32
#: The input's transform sees each byte plus this, so that it can treat two of them as one number.
_LIFT = 128

#: What it takes to transform a block of one input channel, and of one output channel.
_INPUT = Price(m4=315, m7=215)
_OUTPUT = Price(m4=385, m7=260)
#: What C takes on a Cortex-M4 to find a block's rows, and to pad a channel of one at an edge.
_BLOCK_CYCLES = 120
_EDGE_CYCLES = 40
#: About what the C takes in flash, and the most that a channel's bias and scales take.
_C_BYTES = 2200
_CHANNEL_BYTES = 16


def variants(cpu: Cpu, layer: Conv, traversal: Traversal) -> Iterator[KernelVariant]:
    """Yields nothing for a layer that does not suit it."""
    inputs = layer.source.channels
    outputs = layer.target.channels
    is_3x3 = all(
        (axis.size, axis.stride, axis.dilation) == (3, 1, 1) for axis in (layer.y, layer.x)
    )
    if not is_3x3 or traversal.kind != "across" or inputs % 4 or outputs % _TILE_CHANNELS:
        return
    low, high = layer.sum_range()
    requantizer = cheapest_requantizer(layer.rescale, low, high)
    if requantizer is None:
        return
    if (low - requantizer.centre).min() < -(2**23) or (high - requantizer.centre).max() >= 2**23:
        return
    prices = cpu.prices
    tile = Tile(cpu, _TILE_BLOCKS, _TILE_CHANNELS, "halves", pitch=_TILE_BLOCKS)
    nest = OverPositions(tile, inputs // 2, _TILE_CHANNELS, None, UNROLLED_BYTES, _POSITIONS)
    weight_bytes = 2 * _POSITIONS * inputs * outputs
    row_blocks = divide_up(traversal.width, _BLOCK)
    for band in bands(traversal.height, traversal.reads):
        if band % _BLOCK and band < traversal.height:
            continue
        heights = [min(band, traversal.height - row) for row in range(0, traversal.height, band)]
        band_blocks = [divide_up(height, _BLOCK) * row_blocks for height in heights]
        passes = sum(divide_up(blocks, _TILE_BLOCKS) for blocks in band_blocks)
        edge_share = min(2 / row_blocks, 1) if layer.padded else 0
        block = (_BLOCK_CYCLES + inputs * edge_share * _EDGE_CYCLES) * cpu.c_pace
        block += inputs * _INPUT.on(cpu) + outputs * _OUTPUT.on(cpu)
        group = nest.call_cycles + _POSITIONS * nest.tile_cycles
        if nest.code_bytes + _C_BYTES > prices.code_cache_bytes:
            group += prices.fetch_cycles(nest.code_bytes + _C_BYTES / 2)
        cycles = sum(band_blocks) * block + passes * outputs / _TILE_CHANNELS * group
        cycles += call_cycles(cpu, traversal.height, band, traversal.reads)
        stalls = prices.read_cycles(weight_bytes, passes)
        residences = (False, True) if stalls else (False,)
        for resident in residences:
            yield KernelVariant(
                method="Winograd, weights resident" if resident else "Winograd",
                band=band,
                cycles=round(cycles if resident else cycles + stalls),
                scratch=4 * _scratch(inputs)["end"],
                flash=weight_bytes + _CHANNEL_BYTES * outputs + nest.code_bytes + _C_BYTES,
                resident=weight_bytes if resident else 0,
                priced_bytes=weight_bytes,
                code=partial(_code, layer, traversal, requantizer, nest, resident),
            )


def _scratch(inputs: int) -> dict[str, int]:
    """Where each part of the scratch starts, in words, and where it ends.

    The transformed inputs come first. The rest holds a padded patch and its half-done transform
    while they are made, and then a tile's sums.
    """
    transformed = _POSITIONS * inputs // 2 * _TILE_BLOCKS
    patch = _POSITIONS * inputs // 4
    sums = _POSITIONS * _TILE_BLOCKS * _TILE_CHANNELS
    return {
        "work": transformed,
        "patch": transformed + 2 * _POSITIONS,
        "end": transformed + max(2 * _POSITIONS + patch, sums),
    }


def _pack(layer: Conv) -> Array:
    """By pair of output channels, position, pair of inputs, and output channel."""
    outputs, _, _, inputs = layer.weights.shape
    matrix = _FILTER_TRANSFORM
    # Positions are by column and then by row, as the input's second pass makes them.
    transformed = np.einsum("ry,cx,oyxi->ocri", matrix, matrix, layer.weights.astype(np.int64))
    order = widened_order(inputs)
    pairs = transformed[..., order].reshape(-1, _TILE_CHANNELS, _POSITIONS, inputs // 2, 2)
    halves = np.ascontiguousarray(pairs.transpose(0, 2, 3, 1, 4).astype("<i2"))
    assert halves.size == _POSITIONS * inputs * outputs
    return halves.view("<i4").ravel()


def _code(
    layer: Conv, traversal: Traversal, requantizer: Requantizer, nest: OverPositions, resident: bool
) -> Code:
    window = WindowGeometry.of(layer)
    outputs = layer.target.channels
    totals = layer.weights.sum(axis=(1, 2, 3), dtype=np.int64)
    biases = layer.folded_bias - _LIFT * totals - requantizer.centre
    scales = np.hstack([(biases << 8)[:, None], requantizer.words])
    function = nest.function()
    params = {
        "window": window,
        "function": function,
        "form": requantizer.form,
        "width": traversal.width,
        "outputs": outputs,
        "row_blocks": divide_up(traversal.width, _BLOCK),
        "has_partial_blocks": bool(traversal.width % _BLOCK or traversal.height % _BLOCK),
        "scratch_at": _scratch(window.channels),
        "scale_words": scales.shape[1],
        "unscale": _UNSCALE,
    }
    layouts = {
        "weights": "Transformed for Winograd: for each two output channels, each of 36 positions "
        "and each pair of inputs, a word of two int16 for each of the two channels.",
        "scales": "For each channel: 256 times its bias, and then its multiplier, its addend, and "
        "its shift if it has its own.",
    }
    return AssemblyCode(
        "winograd",
        params,
        {"weights": _pack(layer), "scales": scales.ravel().astype(np.int32)},
        functions=(function,),
        takes=("count", "scratch"),
        stack_slots=160,
        layouts=layouts,
        resident_args=("weights",) if resident else (),
    )
