"""A tile of a depthwise convolution: a few pixels of one channel, looped over all the channels.

Each input byte is loaded once for all the pixels that need it. Bytes are paired for SMLAD down two
rows of the window, or along the row that is left over. Padding at the sides is left out, and the
pixels there have biases of their own.
"""

import itertools
from dataclasses import dataclass
from functools import cache

import numpy as np

from tinykiln.cpus import Cpu
from tinykiln.engines.aot.backends.armv7em import epilogue
from tinykiln.engines.aot.backends.armv7em.assembler import (
    REGISTERS,
    Address,
    BasicBlock,
    Frame,
    Function,
    Instruction,
    Register,
    Shift,
    add_constant,
    schedule,
)
from tinykiln.engines.aot.kernels.requantize import RequantizeForm, Requantizer
from tinykiln.model.graph import Array
from tinykiln.model.layers import Depthwise

_WEIGHTS = REGISTERS[0]
_FRAME = Frame()
_WEIGHTS_END = _FRAME.argument(0)
_OUT = _FRAME.argument(1)
#: The pointers to the lines of the input follow those two arguments.
_FIRST_LINE = 2

#: For one pixel, the input column at each tap of a row, or None where that is padding.
TapColumns = tuple[int | None, ...]


def columns_of(pixels: tuple[TapColumns, ...]) -> list[int]:
    return sorted({column for pixel in pixels for column in pixel if column is not None})


@dataclass(frozen=True)
class DepthwiseLayout:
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
        last_row = self.rows - 1
        taps = self.taps
        pairs = [
            ((row, tap), (row + 1, tap)) for row in range(0, last_row, 2) for tap in range(taps)
        ]
        if self.rows % 2:
            for tap in range(max(taps - 1, 1)):
                pairs.append(((last_row, tap), (last_row, min(tap + 1, taps - 1))))
        return pairs

    @property
    def words(self) -> int:
        return len(self.biases) + len(self.pairs) + self.form.words

    @property
    def description(self) -> str:
        return (
            f"For each channel, {self.words} words: {len(self.biases)} for biases, one for each "
            f"way that a window meets the padding; {len(self.pairs)} for pairs of int16 weights, "
            "down each two rows and then along any last row; and then its "
            f"{epilogue.describe_scales(self.form)}. Biases and weights are shifted left by "
            f"{self.form.fraction}."
        )

    def lines(self, pixels: tuple[TapColumns, ...]) -> int:
        """How many pointers to its inputs a tile takes."""
        return len(columns_of(pixels)) if self.down else self.rows

    def pack(self, layer: Depthwise, requantizer: Requantizer) -> Array:
        """With a depth multiplier, each copy of the channels has a block of its own."""
        fraction = requantizer.form.fraction
        weights = layer.weights.reshape(-1, self.rows, self.taps).astype(np.int64)
        zero_point_by_tap = layer.zero_point * weights.sum(axis=1)
        biases = (layer.bias - requantizer.centre)[:, None]
        biases = biases - zero_point_by_tap @ np.array(self.biases).T
        rows, taps = np.array(self.pairs).transpose(2, 0, 1)
        halves = np.ascontiguousarray((weights[:, rows, taps] << fraction).astype("<i2"))
        words = np.hstack([biases << fraction, halves.view("<i4")[..., 0], requantizer.words])
        by_copy = words.reshape(layer.source.channels, -1, self.words).transpose(1, 0, 2)
        return by_copy.ravel().astype(np.int32)


class _Channel:
    """Builds the instructions that sum one channel of a tile."""

    def __init__(
        self, layout: DepthwiseLayout, pixels: tuple[TapColumns, ...], channels: int
    ) -> None:
        self._layout = layout
        self._pixels = pixels
        self._channels = channels
        self._columns = columns_of(pixels)
        self.instructions: list[Instruction] = []
        #: The channel's words that have been loaded, the lines' pointers, and the pixels' sums.
        self.words: dict[int, Register] = {}
        self._lines: dict[int, Register] = {}
        self._sums: dict[int, Register] = {}
        for row in range(0, layout.rows - 1, 2):
            self._two_rows(row)
        if layout.rows % 2:
            self._one_row(layout.rows - 1)

    def after_biases(self, index: int) -> Register:
        """One of the words of weights, or of the scales that follow them."""
        return self._word(len(self._layout.biases) + index)

    def sum_of(self, pixel: int) -> Register:
        """It starts as the bias that suits the pixel's taps."""
        taps = tuple(column is not None for column in self._pixels[pixel])
        return self._sums.get(pixel) or self._word(self._layout.biases.index(taps))

    def _emit(self, mnemonic: str, *operands: Register | Address | Shift) -> Register:
        result = Register()
        self.instructions.append(Instruction(mnemonic, result, *operands))
        return result

    def _word(self, index: int) -> Register:
        if index not in self.words:
            self.words[index] = self._emit("ldr", Address(_WEIGHTS, 4 * index, region="weights"))
        return self.words[index]

    def _byte(self, row: int, column: int) -> Register:
        """The first load from a line also moves its pointer on to the next channel."""
        line = self._columns.index(column) if self._layout.down else row
        if line in self._lines:
            offset = column * self._channels - 1
            return self._emit("ldrsb", Address(self._lines[line], offset, region="inputs"))
        place = _FRAME.argument(_FIRST_LINE + line)
        pointer = self._lines[line] = self._emit("ldr", place)
        value = self._emit("ldrsb", Address(pointer, 1, "after", "inputs"))
        self.instructions.append(Instruction("str", pointer, place))
        return value

    def _pair(self, low: Register, high: Register) -> Register:
        return self._emit("pkhbt", low, high, Shift("lsl", 16))

    def _accumulate(self, mnemonic: str, pixel: int, values: Register, weights: Register) -> None:
        self._sums[pixel] = self._emit(mnemonic, values, weights, self.sum_of(pixel))

    def _two_rows(self, row: int) -> None:
        first_word = row // 2 * self._layout.taps
        for column in self._columns:
            both = self._pair(self._byte(row, column), self._byte(row + 1, column))
            for pixel, taps in enumerate(self._pixels):
                if column in taps:
                    weights = self.after_biases(first_word + taps.index(column))
                    self._accumulate("smlad", pixel, both, weights)

    def _one_row(self, row: int) -> None:
        first_word = row // 2 * self._layout.taps
        last_word = len(self._layout.pairs) - 1
        neighbours = [set(itertools.pairwise(taps)) for taps in self._pixels]
        left = list(self._columns)
        while left:
            group = [left.pop(0)]
            # Pairing costs an instruction, and saves one for each pixel that has both columns.
            if left and any((group[0], left[0]) in pairs for pairs in neighbours):
                group.append(left.pop(0))
            loaded = [self._byte(row, column) for column in group]
            values = self._pair(*loaded) if len(group) == 2 else loaded[0]
            for pixel, taps in enumerate(self._pixels):
                if (group[0], group[-1]) in neighbours[pixel]:
                    weights = self.after_biases(first_word + taps.index(group[0]))
                    self._accumulate("smlad", pixel, values, weights)
                    continue
                for half, column in zip("bt", group, strict=False):
                    if column in taps:
                        # The last tap's weight is only in the top half of the last word.
                        word = first_word + taps.index(column)
                        mnemonic = f"smla{half}{'t' if word > last_word else 'b'}"
                        weights = self.after_biases(min(word, last_word))
                        self._accumulate(mnemonic, pixel, values, weights)


@cache
def channel_loop(
    layout: DepthwiseLayout, pixels: tuple[TapColumns, ...], channels: int, copies: int
) -> tuple[BasicBlock, int]:
    """The loop over a layer's input channels, and how many words of weights each turn reads."""
    channel = _Channel(layout, pixels, channels)
    form = layout.form
    scales = [channel.after_biases(len(layout.pairs) + index) for index in range(form.words)]
    shift = scales[2] if form.shift is None else None
    out = Register()
    end = Register()
    instructions = channel.instructions
    instructions += [Instruction("ldr", out, _OUT), Instruction("ldr", end, _WEIGHTS_END)]
    instructions += add_constant(_WEIGHTS, _WEIGHTS, 4 * layout.words)
    instructions.append(Instruction("cmp", _WEIGHTS, end))
    for pixel in range(len(pixels)):
        total = channel.sum_of(pixel)
        to = Address(out, pixel * channels * copies, region="out")
        instructions += epilogue.scale(form, total, scales[0], scales[1])
        instructions += epilogue.store(form, total, shift, to)
    instructions += [*add_constant(out, out, copies), Instruction("str", out, _OUT)]
    block = schedule(layout.cpu, "One channel", instructions, REGISTERS[1:])
    return block._replace(label=1, repeats_from=1), len(channel.words)


def function(
    layout: DepthwiseLayout, pixels: tuple[TapColumns, ...], layer: Depthwise, count: int
) -> Function:
    """A call makes `count` of the layer's input channels."""
    channels = layer.source.channels
    copies = layer.target.channels // channels
    end = Register()
    instructions = add_constant(end, _WEIGHTS, 4 * layout.words * count)
    instructions.append(Instruction("str", end, _WEIGHTS_END))
    start = schedule(layout.cpu, "Find where the loop ends", instructions, REGISTERS[1:])
    lines = range(layout.lines(pixels))
    stack = {_WEIGHTS_END: "where the weights end", _OUT: "the first pixel's next output"}
    stack |= {
        _FRAME.argument(_FIRST_LINE + line): f"line{line}, at the next channel" for line in lines
    }
    return Function(
        kind=f"depthwise_{len(pixels)}",
        summary=(
            f"Makes {len(pixels)} pixels of a {layer.y.size}x{layer.x.size} depthwise convolution, "
            f"for each of {count} channels in turn."
        ),
        parameters=(
            "const int32_t *weights",
            "int8_t *out",
            *(f"const int8_t *line{line}" for line in lines),
        ),
        frame=_FRAME,
        blocks=(start, channel_loop(layout, pixels, channels, copies)[0]),
        register_map=(
            (_WEIGHTS.name, "this channel's weights"),
            ("r1-r12, lr", "pointers, loaded values and accumulators, as each is needed"),
            *((f"[sp, #{place.offset}]", holds) for place, holds in stack.items()),
        ),
        weight_layout=layout.description,
    )
