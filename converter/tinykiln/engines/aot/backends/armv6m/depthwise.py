"""Depthwise convolution on the Cortex-M0+, a tile of pixels at a time."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar, NamedTuple

import numpy as np

from tinykiln.arithmetic import Ints, round_up
from tinykiln.cpus import Cpu
from tinykiln.engines.aot.backends.portable.likelihood import positive_share
from tinykiln.engines.aot.backends.portable.naming import function_name
from tinykiln.engines.aot.backends.portable.tiles import (
    DepthwiseTile,
    Tiling,
    tilings,
    worth_offering,
)
from tinykiln.engines.aot.kernels import AssemblyCode, KernelVariant, timed_variants
from tinykiln.engines.aot.kernels.geometry import WindowGeometry
from tinykiln.engines.aot.kernels.traversal import Traversal
from tinykiln.model.graph import Array
from tinykiln.model.layers import Filter

_ACCUMULATORS = ("r8", "r9", "r10", "r11")
_WEIGHTS = ("r6", "r7", "r12", "lr")
#: Only these of the registers for weights can be loaded or multiplied.
_LOW_WEIGHTS = _WEIGHTS[:2]
#: The largest number that ADDS or SUBS can hold, and the largest that the macro TK_ADD takes.
_MOST_IMMEDIATE = 255
_MOST_ADDED = 65535
#: A channel's constants, besides its weights: a bias, a byte each for its input step and its
#: shift, and four words of scales.
_BIAS_BYTES = 4
_SINGLE_BYTES = 2
_SCALE_BYTES = 16
#: LDRB reaches this many weights.
_MOST_TAPS = 32
#: A conditional branch goes back over at most this many instructions, itself included.
_BRANCH_REACH = 127
#: The bytes of one pixel's epilogue, and of the rest of a function without its line.
_EPILOGUE_BYTES = 54
_FUNCTION_BYTES = 100
#: The bytes of the C around the functions, and of each run of tiles there.
_KERNEL_BYTES = 150
_RUN_BYTES = 30
#: The cycles of a call with the C around it, and of a channel without its lines and results.
_CALL_CYCLES = 62
_CHANNEL_CYCLES = 28
#: The cycles of storing a result, of estimating it, and of taking its sign and putting that back.
_RESULT_CYCLES = 9
_ESTIMATE_CYCLES = 12
_SIGN_CYCLES = 3
#: The cycles of testing, before each pixel but the first, whether a short tile has ended.
_SHORT_CYCLES = 4
#: The cycles of starting a line that is all padding, and of each of its taps.
_PADDED_LINE_CYCLES = 12
_PADDED_TAP_CYCLES = 4
#: The cycles of the C that finds a line, that checks one row of a sequence, and that copies one.
_LINE_CYCLES = 8
_ROW_CYCLES = 7
_COPY_CYCLES = 25
_COPIED_BYTE_CYCLES = 8


class _Multiply(NamedTuple):
    accumulator: str
    #: The register of the weight, and its index in the line if it must be loaded first.
    weight: str
    tap: int | None
    #: MULS overwrites an operand. This is "input" or "weight" if that one is not needed again.
    #: If neither can be spared, it is "copy".
    overwrites: str

    @property
    def weight_is_low(self) -> bool:
        return self.weight in _LOW_WEIGHTS


class _ColumnLoad(NamedTuple):
    """One input of a line, and its products."""

    #: How many bytes the line's pointer moves first, or None if the input is padding.
    move: int | None
    multiplies: list[_Multiply]


def _add_instructions(number: int) -> int:
    """How many instructions the macro TK_ADD makes."""
    if abs(number) <= _MOST_IMMEDIATE:
        return 1 if number else 0
    return 4 if number % 256 else 3


@dataclass(frozen=True)
class ThumbTileFunction:
    tile: DepthwiseTile
    #: The positions of the columns that are padding.
    outside: tuple[int, ...]
    #: Whether some call stores fewer pixels than the tile has.
    may_be_short: bool

    parameters: ClassVar = ("int8_t *", "const int8_t *const *", "const int8_t *", "int", "int")

    @property
    def name(self) -> str:
        return function_name("tile", self)

    @property
    def accumulators(self) -> tuple[str, ...]:
        return _ACCUMULATORS[: self.tile.pixels]

    @property
    def gap_bytes(self) -> int:
        """The zeros after a channel's weights, which with two more bytes complete a word."""
        used = self.tile.lines * self.tile.taps + _SINGLE_BYTES
        return round_up(used, 4) - used

    @property
    def channel_bytes(self) -> int:
        weights = self.tile.lines * self.tile.taps
        return _BIAS_BYTES + weights + self.gap_bytes + _SINGLE_BYTES + _SCALE_BYTES

    @property
    def layout(self) -> str:
        return (
            f"{self.channel_bytes} bytes for each output channel: an int32 bias; the weights, by "
            f"line and then by tap; {self.gap_bytes} of zeros; a byte that is 1 if the next "
            "channel reads the next input channel; the shift to the right; the three words of "
            "the quick scale; and an int32 multiplier."
        )

    @cached_property
    def loads(self) -> list[_ColumnLoad]:
        loads = []
        pointer = 0
        for position, products in self.tile.columns:
            multiplies = []
            for product in products:
                weight = _WEIGHTS[product.slot]
                overwrites = "copy"
                if weight in _LOW_WEIGHTS and product.is_last:
                    overwrites = "weight"
                elif weight in _LOW_WEIGHTS and product == products[-1]:
                    overwrites = "input"
                tap = product.tap if product.is_first else None
                multiplies.append(_Multiply(_ACCUMULATORS[product.pixel], weight, tap, overwrites))
            if position in self.outside:
                loads.append(_ColumnLoad(None, multiplies))
            else:
                loads.append(_ColumnLoad((position - pointer) * self.tile.channels, multiplies))
                pointer = position
        return loads

    @cached_property
    def move_in_lr(self) -> int | None:
        """The commonest move that is too large for ADDS, if no weight needs LR."""
        if any(each.weight == "lr" for load in self.loads for each in load.multiplies):
            return None
        moves = Counter(load.move for load in self.loads if (load.move or 0) > _MOST_IMMEDIATE)
        return max(moves, key=moves.__getitem__, default=None)

    @cached_property
    def line_instructions(self) -> int:
        """The instructions of the loop over lines, with its branch. Each has two bytes."""
        count = 4
        for move, multiplies in self.loads:
            if move is None:
                count += 2 if self.tile.fill < 0 else 1
            else:
                count += 2 if move == self.move_in_lr else 1 + _add_instructions(move)
            for each in multiplies:
                count += 3 if each.overwrites == "copy" else 2
                if each.tap is not None:
                    count += 2 if each.weight_is_low else 3
        return count

    @property
    def line_is_near(self) -> bool:
        return self.line_instructions <= _BRANCH_REACH

    @property
    def code_bytes(self) -> int:
        return _FUNCTION_BYTES + 2 * self.line_instructions + _EPILOGUE_BYTES * self.tile.pixels

    def cycles(self, padded_share: float) -> float:
        """What one call takes, without the epilogue of each pixel."""
        tile = self.tile
        # A load, and a branch that is taken, have a second cycle.
        line = self.line_instructions + len(self.loads) - len(self.outside) + tile.taps + 2
        padded_line = _PADDED_LINE_CYCLES + _PADDED_TAP_CYCLES * tile.taps + tile.pixels
        lines = tile.lines * (line + padded_share * (padded_line - line))
        channel = _CHANNEL_CYCLES + tile.pixels + lines
        if self.may_be_short:
            channel += _SHORT_CYCLES * (tile.pixels - 1)
        return _CALL_CYCLES + tile.outputs * channel


def variants(cpu: Cpu, layer: Filter, traversal: Traversal) -> Iterator[KernelVariant]:
    """There are none unless the output is int8, and every channel's factor is under a half."""
    rescale = layer.rescale
    shifts_right = (rescale.shift < 0) | (rescale.multiplier == 0)
    if not (
        shifts_right.all() and -128 <= rescale.low <= rescale.zero_point <= rescale.high <= 127
    ):
        return
    offers: list[KernelVariant] = []
    for tiling in tilings(layer, traversal):
        tile = tiling.tile
        span = (tile.pixels * tile.stride + tile.taps * tile.dilation) * tile.channels
        if tile.taps > _MOST_TAPS or max(span, tile.outputs) > _MOST_ADDED:
            continue
        functions = _functions(tiling)
        code_bytes = _KERNEL_BYTES + _RUN_BYTES * len(tiling.runs)
        code_bytes += sum(function.code_bytes for function in set(functions))
        offers += timed_variants(
            cpu,
            partial(_code, tiling, functions),
            traversal.height,
            traversal.reads,
            method=tiling.method,
            cycles=partial(_cycles, tiling, functions, _result_cycles(tiling)),
            flash=tile.outputs * functions[0].channel_bytes + code_bytes,
            scratch=tiling.scratch,
        )
    yield from worth_offering(offers)


def _functions(tiling: Tiling) -> list[ThumbTileFunction]:
    """The function of each run. Runs share one if they have the same width and padding."""
    short = {(run.tile, run.outside) for run in tiling.runs if run.stored < run.tile.pixels}
    return [
        ThumbTileFunction(
            run.tile, run.outside, tiling.is_sequence or (run.tile, run.outside) in short
        )
        for run in tiling.runs
    ]


def _result_cycles(tiling: Tiling) -> float:
    """After a ReLU, negative sums are not scaled."""
    if tiling.tile.clamp.down == 0:
        return _RESULT_CYCLES + _ESTIMATE_CYCLES * positive_share(tiling.layer)
    return _RESULT_CYCLES + _ESTIMATE_CYCLES + _SIGN_CYCLES


def _cycles(tiling: Tiling, functions: list[ThumbTileFunction], result: float, band: int) -> float:
    tile = tiling.tile
    cycles = tiling.layer.output.size * result
    for run, function in zip(tiling.runs, functions, strict=True):
        cycles += tiling.calls(run, band).total() * function.cycles(tiling.padded_line_share)
    if not tiling.is_sequence:
        return cycles + tiling.traversal.height * tile.lines * _LINE_CYCLES
    lines = tiling.calls(tiling.runs[0], band).total() * tile.lines
    cycles += lines * (_LINE_CYCLES + tiling.line_rows * _ROW_CYCLES)
    row_copy = _COPY_CYCLES + _COPIED_BYTE_CYCLES * tile.channels
    return cycles + tiling.copied_lines(band) * tiling.line_rows * row_copy


def _quick_scales(multiplier: Ints, shift: Ints) -> Array:
    """For each channel: a factor and an addend with 23 fractional bits, and a limit.

    The factor is rounded up. The addend is the halves of TFLite's two roundings, less one in its
    last place. The limit is the least magnitude of a sum for which the estimate would overflow.
    """
    factor = (multiplier >> (shift + 8)) + 1
    addend = 2**22 + (2**22 >> shift) - 1
    limit = (2**32 - 1 - addend) // factor + 1
    return np.stack([factor, addend, limit], axis=1).astype("<u4")


def _code(tiling: Tiling, functions: list[ThumbTileFunction]) -> AssemblyCode:
    layer = tiling.layer
    tile = tiling.tile
    multiplier, shift, bias = np.broadcast_arrays(
        layer.rescale.multiplier, -layer.rescale.shift, layer.folded_bias
    )
    shift = np.where(multiplier == 0, 1, shift)
    parts = [
        bias.astype("<i4").reshape(-1, 1),
        layer.weights.reshape(tile.outputs, -1),
        np.zeros((tile.outputs, functions[0].gap_bytes), np.int8),
        tile.input_steps,
        shift.astype(np.int8).reshape(-1, 1),
        _quick_scales(multiplier, shift),
        multiplier.astype("<i4").reshape(-1, 1),
    ]
    stream = np.hstack([np.ascontiguousarray(part).view(np.int8) for part in parts])
    return AssemblyCode(
        "depthwise_m0",
        {"tiling": tiling, "functions": functions, "window": WindowGeometry.of(layer)},
        {"stream": stream},
        functions=tuple(dict.fromkeys(functions)),
        takes=("count", "scratch") if tiling.scratch else ("count",),
        stack_slots=40 + tile.lines + 2 * len(tiling.runs),
        layouts={"stream": functions[0].layout},
    )
