"""A tile of a convolution: a few pixels by a few channels, whose accumulators fill the registers.

A pixel's inputs are a *column* of int16, which im2col has widened. One *step* multiplies the next
pair of each column by the next pair of each channel's weights, with one SMLAD for each accumulator.

A word of weights holds a step of two channels. If each halfword is `256 * w1 + w0`, SMLAD on the
word as it is gives `256 * sum1 + sum0`, and on its SXTB16 gives `sum0`. That *mixed* packing saves
unpacking the second channel, and is exact while `sum1` fits 24 bits.

Weights of four bits go four channels to a word, as *nibbles*. The three lower ones are stored plus
8, so that an AND gives each of them, times 1, 16 or 256. The epilogue takes away what the 8 added,
which is 8 times the sum of the inputs. The top nibble is signed, and is mixed with the others as
above. That needs its sum to fit 20 bits, so the *wide* packing mixes it with only one of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tinykiln.arithmetic import Int8Array, Ints, divide_up
from tinykiln.cpus import Cpu
from tinykiln.engines.aot.backends.armv7em import epilogue
from tinykiln.engines.aot.backends.armv7em.assembler import (
    REGISTERS,
    Address,
    Frame,
    Instruction,
    Register,
    Shift,
    add_constant,
)
from tinykiln.engines.aot.backends.armv7em.assembler.instructions import MOST_MOVE
from tinykiln.engines.aot.kernels.requantize import RequantizeForm, Requantizer
from tinykiln.model.graph import Array
from tinykiln.model.layers import Axis

#: Between blocks, each of these points just before what it reads next. A load can then move it on
#: at no cost.
WEIGHTS, INPUTS = REGISTERS[:2]
#: The greatest offset of a 16-bit load of a word.
_SHORT_REACH = 124
_ONE_TAP = Axis()
_ODD_BYTES = Shift("ror", 8)

#: Where a tile of nibbles finds 8 times the sum of its pixel's inputs.
INPUTS_SUM = Frame().word(0)
_NIBBLES_IN_HALF = 4

#: How weights lie in a word: two channels mixed, two channels' bytes apart, one channel's int16, or
#: four channels' nibbles.
WordPacking = Literal["mixed", "bytes", "halves", "nibbles", "wide nibbles"]
Accumulators = Sequence[Sequence[Register]]
#: What a tile's first products are added to.
Start = Literal["biases", "zero", "accumulators"]


@dataclass(frozen=True)
class Tile:
    cpu: Cpu
    pixels: int
    channels: int
    packing: WordPacking
    #: Neighbouring pixels share columns through these taps, so that each column is loaded once.
    taps: Axis = _ONE_TAP
    #: Columns are interleaved: this many words hold a step of each, and the next step follows.
    #: With 0 there is no im2col, and the one pixel's own bytes are widened as they are read.
    pitch: int = 0

    @property
    def direct(self) -> bool:
        return self.pitch == 0

    @property
    def has_nibbles(self) -> bool:
        return self.packing in ("nibbles", "wide nibbles")

    @property
    def channels_in_word(self) -> int:
        if self.has_nibbles:
            return _NIBBLES_IN_HALF
        return 1 if self.packing == "halves" else 2

    @property
    def step_unit(self) -> int:
        """A block has a multiple of this many steps, since a word of raw bytes serves two."""
        return 2 if self.direct else 1

    @property
    def unit_bytes(self) -> int:
        """How far the pointer to the inputs moves in that many steps."""
        return 4 * max(self.pitch, 1)

    @property
    def tap_order(self) -> list[int]:
        """Taps that share columns come together, so that a column is held for a short time."""
        taps = self.taps
        return sorted(range(taps.size), key=lambda tap: tap * taps.dilation % taps.stride)

    def column(self, pixel: int, tap: int) -> int:
        return pixel * self.taps.stride + tap * self.taps.dilation

    def input_bytes(self, steps: int) -> int:
        return steps // self.step_unit * self.unit_bytes

    def weight_bytes(self, steps: int) -> int:
        """The bytes of the weights alone, for one group of channels."""
        words = divide_up(self.channels, self.channels_in_word)
        return 4 * steps * self.taps.size * words

    def block_bytes(self, steps: int, form: RequantizeForm | None) -> int:
        """The bytes of a group's weights, with its biases and scales if the tile requantizes."""
        if form is None:
            return self.weight_bytes(steps)
        scales = form.words * (1 if form.uniform else self.channels)
        return self.weight_bytes(steps) + 4 * (self.channels + scales)

    @property
    def accumulators(self) -> Accumulators:
        """By channel and pixel. They take the high registers, and leave the low ones for loads."""
        registers = iter(reversed(REGISTERS))
        return [[next(registers) for _ in range(self.pixels)] for _ in range(self.channels)]

    @property
    def free_registers(self) -> Sequence[Register]:
        return REGISTERS[2 : len(REGISTERS) - self.pixels * self.channels]


class _Reader:
    """Loads words at rising offsets from a pointer, and moves the pointer when it is told to."""

    def __init__(self, pointer: Register, region: str, instructions: list[Instruction]) -> None:
        self._pointer = pointer
        self._region = region
        self._instructions = instructions
        #: How far the pointer has moved, and where the last word was read from.
        self._moved = 0
        self.offset = 0
        self._last_load = 0

    def load(self, offset: int, into: Register | None = None) -> Register:
        value = into or Register()
        self.offset = offset
        self._last_load = len(self._instructions)
        address = Address(self._pointer, offset - self._moved, region=self._region)
        self._instructions.append(Instruction("ldr", value, address))
        return value

    def next(self, into: Register | None = None) -> Register:
        """Loads the word after the last, and keeps the next one within reach of a short load."""
        value = self.load(self.offset + 4, into)
        if self.offset - self._moved == _SHORT_REACH:
            self.catch_up()
        return value

    def is_short_load(self, offset: int) -> bool:
        return offset - self._moved <= _SHORT_REACH

    def catch_up(self) -> None:
        """Moves the pointer to the last word that was read, as part of that load if it can."""
        distance = self.offset - self._moved
        if distance == 0:
            return
        value = self._instructions[self._last_load].operands[0]
        if distance <= MOST_MOVE:
            address = Address(self._pointer, distance, "before", self._region)
            replacement = [Instruction("ldr", value, address)]
        else:
            load = Instruction("ldr", value, Address(self._pointer, region=self._region))
            replacement = [*add_constant(self._pointer, self._pointer, distance), load]
        self._instructions[self._last_load : self._last_load + 1] = replacement
        self._moved = self.offset


class _Products:
    """Builds the instructions of some steps, with each load just before its first use."""

    def __init__(self, tile: Tile, start: Start) -> None:
        self._tile = tile
        self.instructions: list[Instruction] = []
        self._weights = _Reader(WEIGHTS, "weights", self.instructions)
        self._inputs = _Reader(INPUTS, "inputs", self.instructions)
        self._accumulators = tile.accumulators
        #: The columns' words that this step has loaded.
        self._loaded: dict[int, Register] = {}
        #: The register that has each accumulator's value so far, or None for zero.
        self._so_far: dict[Register, Register | None] = {}
        for channel in self._accumulators:
            # The last pixel's accumulator is the last to be written, so it can hold the bias.
            bias = self._weights.next(channel[-1]) if start == "biases" else None
            for total in channel:
                self._so_far[total] = total if start == "accumulators" else bias

    def build(self, steps: int) -> list[Instruction]:
        tile = self._tile
        units = steps // tile.step_unit
        last_column = tile.column(tile.pixels - 1, tile.taps.size - 1)
        for unit in range(1, units + 1):
            # The first word of the weights comes first where it is the one that is kept longest.
            first_weights = self._weights.next() if self._is_pixel_major else None
            first = self._inputs.load(unit * tile.unit_bytes)
            furthest_next = (unit + 1) * tile.unit_bytes + 4 * last_column
            if unit == units or not self._inputs.is_short_load(furthest_next):
                self._inputs.catch_up()
            if tile.direct:
                self._step(unit, self._unpack(first), first_weights)
                self._step(unit, self._unpack(first, _ODD_BYTES), None)
            else:
                self._step(unit, first, first_weights)
        self._weights.catch_up()
        for total, value in self._so_far.items():
            if value is not total:
                self.instructions.append(Instruction("mov", total, value or 0))
        return self.instructions

    @property
    def _is_pixel_major(self) -> bool:
        """With four pixels there are too few registers to hold a word of each column at once."""
        return self._tile.pixels > 3 and self._tile.channels == 2

    def _step(self, unit: int, first_column: Register, first_weights: Register | None) -> None:
        self._loaded = {0: first_column}
        if self._tile.has_nibbles:
            self._nibbles_step(unit)
            return
        for position, tap in enumerate(self._tile.tap_order):
            if position and self._is_pixel_major:
                self._loaded = {}
            for low in range(0, self._tile.channels, 2):
                word = first_weights or self._weights.next()
                first_weights = None
                if low + 1 == self._tile.channels:
                    self._multiply(unit, tap, {low: word})
                elif self._is_pixel_major:
                    self._multiply(unit, tap, {low + 1: self._high(word), low: self._low(word)})
                else:
                    self._multiply(unit, tap, {low + 1: self._high(word)})
                    self._multiply(unit, tap, {low: self._low(word)})

    def _nibbles_step(self, unit: int) -> None:
        for first in range(0, self._tile.channels, _NIBBLES_IN_HALF):
            word = self._weights.next()
            for place in reversed(range(min(self._tile.channels - first, _NIBBLES_IN_HALF))):
                self._multiply(unit, 0, {first + place: self._nibble(word, place)})

    def _nibble(self, word: Register, place: int) -> Register:
        if place == _NIBBLES_IN_HALF - 1:
            return word if self._tile.packing == "nibbles" else self._unpack(word, _ODD_BYTES)
        pair = Register()
        self.instructions.append(Instruction("and", pair, word, 0x000F000F << 4 * place))
        return pair

    def _high(self, word: Register) -> Register:
        """The weights of the second channel of a pair."""
        if self._tile.packing == "halves":
            return self._weights.next()
        return word if self._tile.packing == "mixed" else self._unpack(word, _ODD_BYTES)

    def _low(self, word: Register) -> Register:
        return word if self._tile.packing == "halves" else self._unpack(word)

    def _unpack(self, word: Register, *rotation: Shift) -> Register:
        pair = Register()
        self.instructions.append(Instruction("sxtb16", pair, word, *rotation))
        return pair

    def _multiply(self, unit: int, tap: int, weights: dict[int, Register]) -> None:
        """Multiplies each pixel's column by the weights of these channels, and accumulates."""
        for pixel in range(self._tile.pixels):
            column = self._tile.column(pixel, tap)
            if column not in self._loaded:
                self._loaded[column] = self._inputs.load(unit * self._tile.unit_bytes + 4 * column)
            for channel, pair in weights.items():
                total = self._accumulators[channel][pixel]
                before = self._so_far[total]
                self._so_far[total] = total
                operands = (total, self._loaded[column], pair)
                if before is None:
                    self.instructions.append(Instruction("smuad", *operands))
                else:
                    self.instructions.append(Instruction("smlad", *operands, before))


def products(tile: Tile, steps: int, start: Start) -> list[Instruction]:
    """Some steps, which add to the biases, to nothing, or to what the accumulators hold."""
    return _Products(tile, start).build(steps)


def _unmix(tile: Tile, fraction: int) -> list[Instruction]:
    """Makes each accumulator its own channel's sum, shifted left by `fraction`."""
    if tile.has_nibbles:
        return _unmix_nibbles(tile, fraction)
    instructions = []
    accumulators = tile.accumulators
    for index in reversed(range(tile.channels)):
        is_mixed = tile.packing == "mixed" and index % 2 == 1
        shift = fraction - 8 if is_mixed else fraction
        for pixel, total in enumerate(accumulators[index]):
            if is_mixed:
                instructions.append(
                    Instruction("sub", total, total, accumulators[index - 1][pixel])
                )
            instructions += _shift_left(total, shift)
    return instructions


def _shift_left(total: Register, bits: int) -> list[Instruction]:
    return [Instruction("lsl" if bits > 0 else "asr", total, total, abs(bits))] if bits else []


def _nibble_shifts(packing: WordPacking) -> tuple[int, ...]:
    """How far to the left each of a word's four channels has its sum."""
    return (0, 4, 8, 12 if packing == "nibbles" else 4)


def _unmix_nibbles(tile: Tile, fraction: int) -> list[Instruction]:
    excess = Register()
    instructions = [Instruction("ldr", excess, INPUTS_SUM)]
    totals = [total for (total,) in tile.accumulators]
    shifts = _nibble_shifts(tile.packing)
    for first in range(0, tile.channels, _NIBBLES_IN_HALF):
        word = totals[first : first + _NIBBLES_IN_HALF]
        lower, top = word[:3], word[3:]
        if top and tile.packing == "nibbles":
            instructions += [Instruction("sub", *top, *top, total) for total in lower]
        for total, shift in zip(lower, shifts, strict=False):
            scaled = (excess, Shift("lsl", shift)) if shift else (excess,)
            instructions.append(Instruction("sub", total, total, *scaled))
        if top and tile.packing == "wide nibbles":
            instructions.append(Instruction("sub", *top, *top, lower[2], Shift("asr", 8)))
            instructions.append(Instruction("sub", *top, *top, excess))
        for total, shift in zip(word, shifts, strict=False):
            instructions += _shift_left(total, fraction - shift)
    return instructions


def requantize(
    tile: Tile, form: RequantizeForm, out: Register, pixel_bytes: int
) -> list[Instruction]:
    """Stores the tile's int8 results at `out`, and moves the weights past their scales."""
    instructions = _unmix(tile, form.fraction)
    weights = _Reader(WEIGHTS, "weights", instructions)
    scales: list[Register] = []
    for index, channel in enumerate(tile.accumulators):
        if not (form.uniform and scales):
            scales = [weights.next(), weights.next()]
        for total in channel:
            instructions += epilogue.scale(form, total, *scales)
        shift = weights.next() if form.shift is None else None
        for pixel, total in enumerate(channel):
            address = Address(out, pixel * pixel_bytes + index, region="out")
            instructions += epilogue.store(form, total, shift, address)
    weights.catch_up()
    return instructions


def store_sums(tile: Tile, out: Register, pixel_bytes: int, adding: bool) -> list[Instruction]:
    """Stores the tile's int32 sums at `out`, or adds them to those that are there."""
    instructions = _unmix(tile, fraction=0)
    for index, channel in enumerate(tile.accumulators):
        for pixel, total in enumerate(channel):
            address = Address(out, pixel * pixel_bytes + 4 * index, region="out")
            if adding:
                before = Register()
                instructions.append(Instruction("ldr", before, address))
                instructions.append(Instruction("add", total, total, before))
            instructions.append(Instruction("str", total, address))
    return instructions


def packing_for(weights: Int8Array, low: Ints, high: Ints) -> Literal["mixed", "bytes"]:
    """Mixed, if every odd channel's sums fit 24 bits and every mixed halfword fits 16."""
    odd = weights[1::2]
    even = weights[:-1:2]
    sums_fit = (low[1::2] >= -(2**23)).all() and (high[1::2] < 2**23).all()
    halves_fit = not ((odd == -128) & (even < 0)).any()
    return "mixed" if sums_fit and halves_fit else "bytes"


def nibble_packing_for(low: Ints, high: Ints) -> WordPacking | None:
    """The quicker packing in which every channel's sums, from `low` to `high`, fit a register."""
    packings: tuple[WordPacking, ...] = ("nibbles", "wide nibbles")
    for packing in packings:
        limits = 2**31 >> np.resize(_nibble_shifts(packing), len(low)).astype(np.int64)
        if (low >= -limits).all() and (high < limits).all():
            return packing
    return None


def _by_nibbles(by_channel: Array) -> Array:
    """By word and then by place in it, with zeros for the places that have no channel."""
    margins = [(0, -len(by_channel) % _NIBBLES_IN_HALF)] + [(0, 0)] * (by_channel.ndim - 1)
    return np.pad(by_channel, margins).reshape(-1, _NIBBLES_IN_HALF, *by_channel.shape[1:])


def _nibble_halves(weights: Array) -> Array:
    first, second, third, top = _by_nibbles(weights).swapaxes(0, 1)
    return np.asarray(first + 8 + 16 * (second + 8) + 256 * (third + 8) + 4096 * top)


def _nibble_biases(bias: Ints, packing: WordPacking) -> Ints:
    """What the accumulators start with, so that the biases are mixed as the products are."""
    plain = _by_nibbles(bias)
    starts = plain << np.array(_nibble_shifts(packing))
    starts[:, 3] += starts[:, :3].sum(axis=1) if packing == "nibbles" else plain[:, 2]
    return np.asarray(starts.ravel()[: len(bias)])


def pack(tile: Tile, weights: Array, bias: Ints, requantizer: Requantizer | None) -> Array:
    """The words that the tile reads, from weights by channel, tap and input."""
    outputs, taps, inputs = weights.shape
    # By channel, step, tap, and the two inputs of the step.
    pairs = weights[:, tile.tap_order].reshape(outputs, taps, inputs // 2, 2).transpose(0, 2, 1, 3)
    halves = pairs.astype(np.int32)
    channels_in_word = tile.channels_in_word
    if tile.has_nibbles:
        halves = _nibble_halves(halves)
        bias = _nibble_biases(bias, tile.packing)
    elif tile.packing != "halves":
        odd = halves[1::2]
        halves = halves[::2]
        even = halves[: len(odd)]
        halves[: len(odd)] = 256 * odd + (even if tile.packing == "mixed" else even & 255)
    words = (
        np.ascontiguousarray(halves.astype("<i2")).reshape(len(halves), taps * inputs).view("<i4")
    )
    bias = bias.copy()
    if tile.packing == "mixed":
        bias[1::2] = 256 * bias[1::2] + bias[:-1:2]
    parts: list[Array] = []
    for first in range(0, outputs, tile.channels):
        group = slice(first, first + tile.channels)
        rows = slice(first // channels_in_word, divide_up(group.stop, channels_in_word))
        if requantizer:
            scales = requantizer.words[:1] if requantizer.form.uniform else requantizer.words[group]
            parts += [bias[group], words[rows].T.ravel(), scales.ravel()]
        else:
            parts.append(words[rows].T.ravel())
    return np.concatenate(parts).astype(np.int32)


def describe_weights(tile: Tile, form: RequantizeForm | None) -> str:
    """What `pack` makes, for a comment."""
    nibbles = "a word for each four channels, whose halves have the nibbles w0+8, w1+8, w2+8 and w3"
    word = {
        "mixed": "a word for each two channels, whose halves are 256 * w1 + w0",
        "bytes": "a word for each two channels, whose halves are the bytes w0 and w1",
        "halves": "a word of two int16 for each channel",
        "nibbles": nibbles,
        "wide nibbles": nibbles,
    }[tile.packing]
    weights = f"for each pair of inputs{' and tap' if tile.taps.size > 1 else ''}, {word}"
    if form is None:
        return f"For each group of {tile.channels} channels: {weights}."
    whose = "their" if form.uniform else "each one's"
    return (
        f"For each group of {tile.channels} channels: their biases; then {weights}; "
        f"then {whose} {epilogue.describe_scales(form)}."
    )
