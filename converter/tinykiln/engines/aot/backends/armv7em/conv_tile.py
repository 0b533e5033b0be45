"""The inner loops of convolution: a few pixels against all the weights, a few channels at a time.

    void tile(const int32_t *weights, const void *columns, void *out)

`columns` holds the pixels' inputs as pairs of int16. Both it and `weights` are laid out in the
order in which they are read, so that each needs one pointer.

A word of weights holds two steps of two channels. If each halfword is `256 * w1 + w0`, SMLAD on
the word as it is gives `A = 256 * sum1 + sum0`, and on its SXTB16 gives `sum0`. That mixed packing
saves unpacking the second channel, and is exact while `sum1` fits 24 bits.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np

from tinykiln.arithmetic import Int8Array, Ints
from tinykiln.cpus import Cpu
from tinykiln.engines.aot.backends.armv7em.finish import finish, word_count
from tinykiln.engines.aot.backends.armv7em.machine import (
    REGISTERS,
    Address,
    Block,
    Function,
    Op,
    Register,
    add_constant,
    argument,
)
from tinykiln.engines.aot.backends.armv7em.schedule import BRANCH_CYCLES, schedule
from tinykiln.engines.aot.kernels.requantize import RequantizeForm, Requantizer
from tinykiln.model.graph import Array
from tinykiln.model.layers import Axis

#: The most multiplying and loading instructions that leave a tile within a 1 KiB cache.
_UNROLLED = 205
_FRAME_CYCLES = 32
_WEIGHTS, _INPUTS = REGISTERS[:2]
_WEIGHTS_END, _COLUMNS, _OUT, _COLUMNS_END = (argument(index) for index in range(4))


@dataclass(frozen=True)
class Tile:
    cpu: Cpu
    pixels: int
    channels: int
    #: Neighbouring pixels share columns through these taps, so each column is loaded once.
    taps: Axis
    mixed: bool
    #: Whether `columns` is the one pixel's own bytes, widened as they are read.
    direct: bool = False

    @property
    def tap_order(self) -> list[int]:
        """Taps that share columns come together, so that a column is held for a short time."""
        return sorted(
            range(self.taps.size), key=lambda t: t * self.taps.dilation % self.taps.stride
        )

    def column(self, pixel: int, tap: int) -> int:
        return pixel * self.taps.stride + tap * self.taps.dilation

    @property
    def columns(self) -> tuple[int, ...]:
        uses = (self.column(pixel, tap) for tap in self.tap_order for pixel in range(self.pixels))
        return tuple(dict.fromkeys(uses))


class _Stream:
    """Loads consecutive words. Between blocks, the pointer is at the last word that was read."""

    def __init__(self, pointer: Register, ops: list[Op]) -> None:
        self._pointer, self._ops, self._offset, self._last = pointer, ops, 0, 0

    def next(self) -> Register:
        self._offset += 4
        self._last = len(self._ops)
        self._ops.append(Op("ldr", value := Register(), Address(self._pointer, self._offset)))
        if self._offset == 124:  # The reach of the short encoding.
            self.settle()
        return value

    def next_into(self, register: Register) -> None:
        self.next()
        self._ops[-1] = Op("ldr", register, self._ops[-1].operands[1])

    def settle(self) -> None:
        if self._offset:
            address = Address(self._pointer, self._offset, "before")
            self._ops[self._last] = Op("ldr", self._ops[self._last].operands[0], address)
            self._offset = 0


_Sums = Sequence[Sequence[Register]]


def _multiply(
    tile: Tile, sums: _Sums, steps: int, start: Literal["biases", "zero", "sums"]
) -> list[Op]:
    """`steps` pairs of every column, into `sums[channel][pixel]`."""
    ops: list[Op] = []
    weights, inputs = _Stream(_WEIGHTS, ops), _Stream(_INPUTS, ops)
    so_far: dict[Register, Register | None] = {s: s for channel in sums for s in channel}
    if start != "sums":
        ops.append(Op("ldr", _INPUTS, _COLUMNS))
        for channel in sums:
            if start == "biases":
                weights.next_into(channel[-1])
            so_far |= dict.fromkeys(channel, channel[-1] if start == "biases" else None)

    def accumulate(channel: Sequence[Register], word: Register, tap: int) -> None:
        for pixel, total in enumerate(channel):
            if (column := tile.column(pixel, tap)) not in loaded:
                loaded[column] = inputs.next()
            before, so_far[total] = so_far[total], total
            operands = (total, loaded[column], word)
            ops.append(Op("smlad", *operands, before) if before else Op("smuad", *operands))

    def unpack(word: Register, *rotation: str) -> Register:
        ops.append(Op("sxtb16", pair := Register(), word, *rotation))
        return pair

    for step in range(steps):
        loaded: dict[int, Register] = {}
        if tile.direct and step % 2 == 0:
            loaded[0] = unpack(four := inputs.next())
        elif tile.direct:
            loaded[0] = unpack(four, "ror #8")
        for tap in tile.tap_order:
            for low in range(0, len(sums), 2):
                word = weights.next()
                if low + 1 < len(sums):
                    accumulate(sums[low + 1], word if tile.mixed else unpack(word, "ror #8"), tap)
                    word = unpack(word)
                accumulate(sums[low], word, tap)
    ops += [Op("mov", s, before or 0) for s, before in so_far.items() if before is not s]
    weights.settle()
    inputs.settle()
    return ops


def _store(tile: Tile, sums: _Sums, form: RequantizeForm | None, outputs: int) -> list[Op]:
    ops = [Op("ldr", out := Register(), _OUT)]
    weights = _Stream(_WEIGHTS, ops)
    high_channels = range(1, len(sums), 2) if tile.mixed else ()
    for index in high_channels:
        pairs = zip(sums[index], sums[index - 1], strict=True)
        ops += [Op("sub", high, high, low) for high, low in pairs]
    words: list[Register] = []
    for index, channel in enumerate(sums):
        if form and not (form.uniform and words):
            words = [weights.next() for _ in range(word_count(form))]
        shift = (form.fraction if form else 0) - 8 * (index in high_channels)
        for pixel, total in enumerate(channel):
            if shift:
                ops.append(Op("lsl" if shift > 0 else "asr", total, total, abs(shift)))
            if form:
                ops += finish(form, total, words, Address(out, pixel * outputs + index))
            else:
                address, before = Address(out, 4 * (pixel * outputs + index)), Register()
                ops += [Op("ldr", before, address), Op("add", total, total, before)]
                ops.append(Op("str", total, address))
    weights.settle()
    return [*ops, Op("add", out, out, len(sums) * (1 if form else 4)), Op("str", out, _OUT)]


def _until(pointer: Register, end: Address) -> list[Op]:
    return [Op("ldr", limit := Register(), end), Op("cmp", pointer, limit)]


def _registers(tile: Tile, channels: int) -> tuple[_Sums, Sequence[Register]]:
    """The sums by channel and pixel, and the registers that are left."""
    registers = iter(reversed(REGISTERS))
    sums = [[next(registers) for _ in range(tile.pixels)] for _ in range(channels)]
    return sums, REGISTERS[2 : -tile.pixels * channels]


@cache
def _head(tile: Tile, channels: int, steps: int, biased: bool) -> Block:
    sums, free = _registers(tile, channels)
    ops = _multiply(tile, sums, steps, "biases" if biased else "zero")
    return schedule(tile.cpu, f"Start {channels} channels", ops, free)


@cache
def _loop(tile: Tile, channels: int, steps: int) -> Block:
    sums, free = _registers(tile, channels)
    ops = _multiply(tile, sums, steps, "sums") + _until(_INPUTS, _COLUMNS_END)
    return schedule(tile.cpu, f"{steps} pairs a turn", ops, free)


@cache
def _tail(
    tile: Tile, channels: int, form: RequantizeForm | None, outputs: int, looped: bool
) -> Block:
    sums, free = _registers(tile, channels)
    ops = _store(tile, sums, form, outputs) + _until(_WEIGHTS, _WEIGHTS_END) * looped
    note = "Requantize and store" if form else "Add to the sums"
    return schedule(tile.cpu, note, ops, (_INPUTS, *free))


def _unrolling(tile: Tile, steps: int, channels: int, room: int) -> tuple[int, int]:
    """How many steps come before the loop, and how many are in it."""
    size = len(tile.columns) + tile.taps.size * channels * (tile.pixels + 1) + tile.direct
    unit = 1 + tile.direct
    most = max(room // size // unit, 1) * unit
    if steps <= most:
        return steps, 0
    body = next(body for body in range(most, 0, -unit) if body + steps % body <= most)
    return steps % body, body


def _groups(tile: Tile, steps: int, outputs: int) -> list[tuple[int, int, int, int]]:
    """For the full groups and then any odd one: channels, how many, steps ahead, steps a turn."""
    full, rest = divmod(outputs, tile.channels)
    groups = [(tile.channels, full, _UNROLLED), (rest, 1, _UNROLLED // (3 if full else 1))]
    return [(c, n, *_unrolling(tile, steps, c, room)) for c, n, room in groups if c and n]


def cycles(tile: Tile, form: RequantizeForm | None, steps: int, outputs: int) -> int:
    """An estimate from short samples of the code, which are quicker to make than all of it."""
    form = form and form.typical
    total, branch = _FRAME_CYCLES, BRANCH_CYCLES[tile.cpu]
    for channels, count, _, body in _groups(tile, steps, outputs):
        unit = 1 + tile.direct
        short, long = (_head(tile, channels, n * unit, form is not None).cycles for n in (1, 4))
        turns = steps // body * (branch + 2) if body else 0
        tail = _tail(tile, channels, form, 1, True).cycles + branch
        total += count * (short + (long - short) * (steps - unit) // (3 * unit) + turns + tail)
    return total


def function(tile: Tile, form: RequantizeForm | None, steps: int, outputs: int) -> Function:
    """Without a form, it adds its sums, which start with no bias, to int32 outputs."""
    words = steps * tile.taps.size * -(-tile.channels // 2)
    if form:
        words += tile.channels + word_count(form) * (1 if form.uniform else tile.channels)
    end, groups = Register(), _groups(tile, steps, outputs)
    ops = [Op("sub", _WEIGHTS, _WEIGHTS, 4), Op("sub", _INPUTS, _INPUTS, 4)]
    ops.append(Op("str", _INPUTS, _COLUMNS))
    if groups[0][1] > 1:
        ops += [
            *add_constant(end, _WEIGHTS, 4 * words * groups[0][1]),
            Op("str", end, _WEIGHTS_END),
        ]
    if any(body for *_, body in groups):
        size = 2 * steps if tile.direct else 4 * steps * len(tile.columns)
        ops += [*add_constant(end := Register(), _INPUTS, size), Op("str", end, _COLUMNS_END)]
    blocks = [schedule(tile.cpu, "Find where the loops end", ops, REGISTERS[2:])]
    for channels, count, ahead, body in groups:
        head = _head(tile, channels, ahead, form is not None)._replace(label=1)
        tail = _tail(tile, channels, form, outputs, count > 1)
        if not body:
            blocks += [head, tail._replace(branch=("bne", "1b") * (count > 1))]
            continue
        # The loop is entered by a jump, so that it can start a cache line at no cost.
        blocks += [
            Block("Go to the first channels", branch=("b", "1f")),
            _loop(tile, channels, body)._replace(
                label=2, branch=("bne", "2b"), starts_cache_line=True
            ),
            tail._replace(branch=("beq" if count > 1 else "b", "3f")),
            head._replace(branch=("b", "2b")),
            Block("Those channels are done", label=3),
        ]
    summary = (
        f"{tile.pixels} pixels by {tile.channels} channels: "
        f"{2 * steps} inputs at {tile.taps.size} taps, to {outputs} outputs"
    )
    parameters = ("const int32_t *weights", "const void *columns", "void *out")
    return Function(f"conv_{tile.pixels}x{tile.channels}", summary, parameters, tuple(blocks))


def can_mix(weights: Int8Array, low: Ints, high: Ints) -> bool:
    """Whether every odd channel's sums fit 24 bits, and every mixed halfword fits 16."""
    odd, even = weights[1::2], weights[:-1:2]
    fits = (low[1::2] >= -(2**23)).all() and (high[1::2] < 2**23).all()
    return bool(fits and not ((odd == -128) & (even < 0)).any())


def pack(tile: Tile, weights: Int8Array, bias: Ints, requantizer: Requantizer | None) -> Array:
    """The words that `function` reads, from weights by channel, tap and input."""
    outputs, taps, _ = weights.shape
    pairs = weights[:, tile.tap_order].reshape(outputs, taps, -1, 2).transpose(0, 2, 1, 3)
    halves = pairs[::2].astype(np.int32)
    mates, bias = pairs[1::2].astype(np.int32), bias.copy()
    halves[: len(mates)] = 256 * mates + (halves[: len(mates)] & (-1 if tile.mixed else 255))
    words = np.ascontiguousarray(halves.astype("<i2")).view("<i4").reshape(len(halves), -1)
    if tile.mixed:
        bias[1::2] = 256 * bias[1::2] + bias[:-1:2]
    parts: list[Array] = []
    for first in range(0, outputs, tile.channels):
        group = slice(first, first + tile.channels)
        body = words[first // 2 : (group.stop + 1) // 2].T.ravel()
        if requantizer:
            scales = requantizer.words[:1] if requantizer.form.uniform else requantizer.words[group]
            parts += [bias[group], body, scales.ravel()]
        else:
            parts.append(body)
    return np.concatenate(parts).astype(np.int32)
