"""Depthwise convolution on AVR, a tile of pixels at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar, NamedTuple

import numpy as np

from tinykiln.arithmetic import divide_up
from tinykiln.engines.aot.backends.avr import costs
from tinykiln.engines.aot.backends.avr.assembly import LDD_REACH, SAVE_CYCLES, CountedLoop
from tinykiln.engines.aot.backends.avr.filters import STREAM, bias_bytes
from tinykiln.engines.aot.backends.portable.naming import function_name
from tinykiln.engines.aot.backends.portable.tiles import (
    DepthwiseTile,
    Product,
    Tiling,
    tilings,
    worth_offering,
)
from tinykiln.engines.aot.kernels import AssemblyCode, KernelVariant
from tinykiln.engines.aot.kernels.requantize import bytewise
from tinykiln.engines.aot.kernels.traversal import Traversal
from tinykiln.model.graph import Array
from tinykiln.model.layers import Filter

#: The registers of each pixel's accumulator, from the lowest byte up, and those for weights.
_ACCUMULATORS = ((22, 23, 24), (2, 3, 8), (4, 5, 9), (6, 7, 10))
_WEIGHTS = (16, 17, 18, 19)
#: The registers whose bits say which columns are outside the input.
_MASKS = (25, 11)
#: The other registers that C expects to be kept.
_ALSO_SAVED = (11, 12, 13, 14, 15, 16, 17, 28, 29)
#: The bytes of a channel's bias and scales.
_CHANNEL_BYTES = 13
#: The bytes of a function without its line, and what a pixel, padded lines and signs each add.
_FUNCTION_BYTES = 230
_PIXEL_BYTES = 22
_PADDING_BYTES = 42
_SIGN_BYTES = 38
#: The bytes of the C around the functions, and of each run of tiles there.
_KERNEL_BYTES = 200
_RUN_BYTES = 50
#: The words and the cycles of one product, which is MULS, SBC and three additions.
_PRODUCT_WORDS = 5
_PRODUCT_CYCLES = 6
#: The cycles of reading one weight from flash.
_WEIGHT_CYCLES = 3
#: The cycles of a line that is all padding: to start it, for each tap, and for each product.
_PADDED_LINE_CYCLES = 11
_PADDED_TAP_CYCLES = 9
_PADDED_PRODUCT_CYCLES = 3
#: The cycles of a function's start and end, and of a channel without its lines and its pixels.
_FRAME_CYCLES = 16
_CHANNEL_CYCLES = 47


class _MaskedLoad(NamedTuple):
    """How one input of a line is loaded, and what it is then multiplied by."""

    #: How far Y moves first, and how far from there the input is.
    move: int
    displacement: int
    #: The register and the bit that are set if the input is padding. None if it never is.
    mask_bit: tuple[int, int] | None
    products: tuple[Product, ...]


@dataclass(frozen=True)
class AvrTileFunction:
    tile: DepthwiseTile
    #: The positions of the columns that are outside the input for some tile of the row.
    masked: tuple[int, ...]
    #: How many bytes the mask has in the structure that describes a tile.
    mask_bytes: int

    template: ClassVar = "library/avr_tile.j2"
    parameters: ClassVar = ("void *", "const void *", "flash_address")
    weights: ClassVar = _WEIGHTS

    @property
    def name(self) -> str:
        return function_name("tile", self)

    @property
    def accumulators(self) -> tuple[tuple[int, int, int], ...]:
        return _ACCUMULATORS[: self.tile.pixels]

    @property
    def masks(self) -> tuple[int, ...]:
        return _MASKS[: self.mask_bytes]

    @property
    def saved(self) -> list[int]:
        others = [register for accumulator in self.accumulators[1:] for register in accumulator]
        return [*sorted(others), *_ALSO_SAVED]

    @property
    def rewind(self) -> int:
        """What moves X from the end of the tile's structure back to its mask."""
        return -(self.mask_bytes + 2 * self.tile.lines + 3)

    @property
    def layout(self) -> str:
        taps = ", ".join(map(str, self.tile.tap_order))
        layout = (
            f"By output channel: a 24-bit bias; the weights, by line and then for taps {taps}; "
            "a 4-byte quick scale; and a 6-byte exact scale."
        )
        if self.tile.multiplier > 1:
            layout += " A last byte is 1 if the next channel reads the next input channel."
        return layout

    @cached_property
    def loads(self) -> list[_MaskedLoad]:
        loads = []
        pointer = 0
        for position, products in self.tile.columns:
            address = position * self.tile.channels
            move = 0 if 0 <= address - pointer <= LDD_REACH else address - pointer
            pointer += move
            mask_bit = None
            if position in self.masked:
                byte, bit = divmod(self.masked.index(position), 8)
                mask_bit = (_MASKS[byte], bit)
            loads.append(_MaskedLoad(move, address - pointer, mask_bit, products))
        return loads

    @property
    def line_words(self) -> int:
        """The words from the load of a line's pointer to its last product."""
        tile = self.tile
        pointer = 6 if tile.has_padded_lines else 4
        tap = 1 + _PRODUCT_WORDS * tile.pixels
        return pointer + len(self.loads) + self._extra_words + tile.taps * tap

    @property
    def line_loop(self) -> CountedLoop:
        return CountedLoop(self.tile.lines, self.line_words)

    @property
    def code_bytes(self) -> int:
        tile = self.tile
        code_bytes = _FUNCTION_BYTES + 2 * self.line_words + _PIXEL_BYTES * tile.pixels
        if tile.has_padded_lines:
            code_bytes += _PADDING_BYTES
        if tile.clamp.down:
            code_bytes += _SIGN_BYTES
        return code_bytes

    def cycles(self, padded_share: float) -> float:
        """What one call takes, without the epilogue of each pixel."""
        tile = self.tile
        pointer = 9 if tile.has_padded_lines else 6
        tap = _WEIGHT_CYCLES + _PRODUCT_CYCLES * tile.pixels
        line = pointer + 2 * len(self.loads) + self._extra_words + tile.taps * tap
        padded_tap = _PADDED_TAP_CYCLES + _PADDED_PRODUCT_CYCLES * tile.pixels
        padded_line = _PADDED_LINE_CYCLES + tile.taps * padded_tap
        lines = tile.lines * (line + padded_share * (padded_line - line)) + self.line_loop.cycles
        channel = _CHANNEL_CYCLES + 2 * (tile.pixels + self.mask_bytes) + lines
        return _FRAME_CYCLES + SAVE_CYCLES * len(self.saved) + tile.outputs * channel

    @property
    def _extra_words(self) -> int:
        """Moving Y takes two words, as does testing the mask. Each word takes one cycle."""
        moves = sum(load.move != 0 for load in self.loads)
        return 2 * (moves + len(self.masked))


def variants(layer: Filter, traversal: Traversal) -> Iterator[KernelVariant]:
    """There are none unless the layer's sums fit 24 bits and can be scaled in assembly."""
    scales = bytewise(layer.rescale, *layer.sum_range())
    if scales is None:
        return
    offers: list[KernelVariant] = []
    for tiling in tilings(layer, traversal):
        functions = _functions(tiling)
        if functions[0].mask_bytes > len(_MASKS):
            continue
        code_bytes = _KERNEL_BYTES + _RUN_BYTES * len(tiling.runs)
        code_bytes += sum(function.code_bytes for function in set(functions))
        offers += costs.variants(
            partial(_code, tiling, functions, scales),
            traversal.height,
            traversal.reads,
            method=tiling.method,
            work=costs.tiles(tiling, functions),
            flash=layer.weights.size + _CHANNEL_BYTES * layer.target.channels + code_bytes,
            scratch=tiling.scratch,
        )
    yield from worth_offering(offers)


def _functions(tiling: Tiling) -> list[AvrTileFunction]:
    """The function of each run. Runs of one width share a function, and differ in their masks."""
    masked: dict[DepthwiseTile, set[int]] = {}
    for run in tiling.runs:
        masked.setdefault(run.tile, set()).update(run.outside)
    mask_bytes = divide_up(max(map(len, masked.values())), 8)
    return [
        AvrTileFunction(run.tile, tuple(sorted(masked[run.tile])), mask_bytes)
        for run in tiling.runs
    ]


def _quick_scales(layer: Filter) -> Array:
    """For each channel, its factor in 24 fractional bits and an addend in 8, both rounded up.

    The addend is the halves of TFLite's two roundings, and 3 for the parts of the product that the
    epilogue drops. `library/avr_tile.j2` relies on the estimate never being too low.
    """
    rescale = layer.rescale
    multiplier, shift, _ = np.broadcast_arrays(rescale.multiplier, -rescale.shift, layer.bias)
    shift = np.where(multiplier == 0, 1, shift)
    factor = (multiplier + (1 << (shift + 7)) - 1) >> (shift + 7)
    addend = 128 + np.maximum(128 >> shift, 1) + 3
    return np.stack([factor, factor >> 8, factor >> 16, addend], axis=1).astype(np.uint8)


def _code(tiling: Tiling, functions: list[AvrTileFunction], scales: Array) -> AssemblyCode:
    layer = tiling.layer
    tile = tiling.tile
    weights = layer.weights.reshape(tile.outputs, tile.lines, tile.taps)[:, :, tile.tap_order]
    parts = [
        bias_bytes(layer),
        weights.reshape(tile.outputs, -1).astype(np.uint8),
        _quick_scales(layer),
        scales,
    ]
    if tile.multiplier > 1:
        parts.append(tile.input_steps)
    masks = [
        sum(1 << function.masked.index(position) for position in run.outside)
        for run, function in zip(tiling.runs, functions, strict=True)
    ]
    return AssemblyCode(
        "depthwise_avr",
        {"tiling": tiling, "functions": functions, "masks": masks},
        {STREAM: np.hstack(parts)},
        functions=tuple(dict.fromkeys(functions)),
        takes=("count", "scratch") if tiling.scratch else ("count",),
        far_args=(STREAM,),
        stack_slots=24 + tile.lines + 2 * len(tiling.runs),
        layouts={STREAM: functions[0].layout},
    )
