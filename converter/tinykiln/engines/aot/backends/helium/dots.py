"""The function that multiplies a line of pixels by a layer's weights, 16 inputs at a time.

Each pixel's inputs are one run of bytes. VMLAVA adds 16 products to a core register in two cycles,
and a load takes as long, so a tile of three pixels by two channels keeps the multiplier busy. The
sums of four channels go to scratch, and are then requantized as vectors.

Weights of four bits go two channels to a byte. One shift gives each channel's, and the shifts have
a pipe of their own, so they take little time.
"""

import itertools
from dataclasses import dataclass
from functools import cache

import numpy as np

from tinykiln.arithmetic import divide_up, round_up
from tinykiln.engines.aot.backends.armv7em.assembler import (
    REGISTERS,
    Address,
    Instruction,
    Register,
)
from tinykiln.engines.aot.backends.helium.listing import (
    LOOP_COUNTER,
    VARIABLES,
    Listing,
    TimedFunction,
    argument,
    function_of,
    joined,
    set_constant,
)
from tinykiln.engines.aot.backends.helium.opcodes import (
    LANES,
    VECTOR_BYTES,
    VECTORS,
    HeliumInstruction,
    vector,
)
from tinykiln.engines.aot.backends.helium.pointers import access_and_move, advance
from tinykiln.engines.aot.backends.helium.requantize import SCALE_VECTORS, VectorForm
from tinykiln.model.graph import Array

#: Dot products need even registers, so the pointers have odd ones.
_ACCUMULATORS = (*REGISTERS[0:13:2], LOOP_COUNTER)
_PIXELS = REGISTERS[1:6:2]
_WEIGHTS = REGISTERS[7]
_SUMS = REGISTERS[9]
_COUNTERS = (LOOP_COUNTER, REGISTERS[12], REGISTERS[11], VARIABLES[0])
#: Eight accumulators take lr and r12, but then there is only one pixel.
_COUNTERS_BESIDE_EIGHT = (REGISTERS[11], VARIABLES[0])
#: While sums are requantized, the pixels' registers hold these.
_OUT, _SCALES, _ZERO_POINT = _PIXELS
_SPARE = REGISTERS[0]
_HELD_SCALES = VECTORS[-SCALE_VECTORS:]
_CHANNELS_LEFT = VARIABLES[1]

_PARAMETERS = ("const int32_t *weights", "const int8_t *in", "void *sums")
_REQUANTIZING_PARAMETERS = ("int8_t *out", "const int32_t *scales", "int32_t zero_point")
_WEIGHTS_ARGUMENT, _IN_ARGUMENT, _SUMS_ARGUMENT = map(argument, range(3))
_OUT_ARGUMENT, _SCALES_ARGUMENT, _ZERO_POINT_ARGUMENT = map(argument, range(3, 6))

#: The pixels that are requantized in one pass of a loop.
_PIXELS_TO_A_PASS = 4
#: A load from an address that is not a multiple of 4 takes this much longer.
_UNALIGNED_CYCLES = 2


def unaligned_cycles(stride: int) -> float:
    """What is added, on average, to accesses that are `stride` bytes apart."""
    aligned_share = float(np.gcd(stride, 4)) / 4
    return _UNALIGNED_CYCLES * (1 - aligned_share)


@dataclass(frozen=True)
class DotProducts:
    pixels: int
    #: The bytes of each pixel's inputs, and those from one pixel's first to the next's.
    inputs: int
    stride: int
    outputs: int
    #: Without a form, there is one pixel, and the function only gives its sums.
    form: VectorForm | None
    #: The most steps of 16 inputs that are written out without a loop.
    unrolled_steps: int
    #: The channels in a tile. They decide the order of the weights.
    tile_channels: int
    #: Whether a call makes only one group of channels, whose weights have been staged.
    one_group: bool = False
    #: Whether each byte has a weight of an even channel, and above it one of the next channel.
    nibbles: bool = False

    @property
    def tile_rows(self) -> int:
        """How many vectors of weights a tile loads in each step."""
        return self.tile_channels // 2 if self.nibbles else self.tile_channels

    @property
    def has_partial_group(self) -> bool:
        return self.outputs % LANES != 0 and not self.one_group

    @property
    def group(self) -> int:
        """The channels whose sums are requantized together."""
        return max(self.tile_channels, LANES)

    @property
    def sum_bytes(self) -> int:
        if self.form is None:
            return 4 * round_up(self.outputs, self.group)
        return 4 * self.pixels * self.group

    @property
    def weight_bytes(self) -> int:
        tiles = round_up(self.outputs, self.group) // self.tile_channels
        return tiles * self.tile_rows * round_up(self.inputs, 4) + VECTOR_BYTES

    @property
    def layout(self) -> str:
        rows = "pair of channels, the first in the low nibbles" if self.nibbles else "channel"
        return (
            f"By tile of {self.tile_channels} output channels, then by step of 16 inputs, then by "
            f"{rows}. The last step is cut short at a word. Zeros stand for missing channels."
        )

    def pack(self, weights: Array) -> Array:
        """`weights` has a row for each channel."""
        rows = round_up(self.outputs, self.group)
        columns = round_up(self.inputs, 4)
        stream = self.by_tile(
            np.pad(weights, [(0, rows - self.outputs), (0, columns - self.inputs)])
        )
        # The last load takes a whole vector, though the inputs that it meets are zero.
        return np.pad(stream.ravel(), (0, VECTOR_BYTES)).astype(np.int8).view("<i4")

    def by_tile(self, weights: Array) -> Array:
        """A row for each tile, from weights that fill whole tiles and whole words."""
        columns = weights.shape[1]
        if self.nibbles:
            weights = weights[1::2] << 4 | weights[::2] & 15
        tiles = weights.reshape(-1, self.tile_rows, columns)
        steps = np.split(tiles, range(VECTOR_BYTES, columns, VECTOR_BYTES), axis=2)
        return np.hstack([step.reshape(len(tiles), -1) for step in steps])


def channels_for_one_pixel(outputs: int) -> int:
    """A pixel by itself takes a load for each weight, and fewer for its inputs in a wider tile."""
    return 2 * LANES if divide_up(outputs, LANES) % 2 == 0 else LANES


@cache
def dot_function(dots: DotProducts) -> TimedFunction:
    counters = _COUNTERS_BESIDE_EIGHT if dots.tile_channels > LANES else _COUNTERS
    setup: list[Instruction] = [HeliumInstruction("ldr", _WEIGHTS, _WEIGHTS_ARGUMENT)]
    start: list[Instruction] = []
    # Sums that are requantized leave their scratch to the next group's.
    find_sums = HeliumInstruction("ldr", _SUMS, _SUMS_ARGUMENT)
    if dots.form:
        start.append(find_sums)
    else:
        setup.append(find_sums)
    if tail := dots.inputs % VECTOR_BYTES:
        start += [*set_constant(_SPARE, tail), HeliumInstruction("vctp.8", _SPARE)]
    if dots.form and dots.has_partial_group:
        setup += set_constant(_SPARE, dots.outputs)
        setup.append(HeliumInstruction("str", _SPARE, _CHANNELS_LEFT))

    group = Listing.of(f"a group of {dots.group} channels", start, ())
    group += _line(dots, counters).looped(dots.group // dots.tile_channels, counters)
    if dots.form:
        group += _requantizing(dots, dots.form)
    groups = 1 if dots.one_group else divide_up(dots.outputs, dots.group)
    body = Listing.of("set up", setup, ()) + group.looped(groups, counters)

    pixel_loads = dots.pixels * divide_up(dots.inputs, VECTOR_BYTES)
    passes = groups * dots.group // dots.tile_channels
    stalls = passes * pixel_loads * unaligned_cycles(dots.stride)
    stalls += groups * dots.pixels * unaligned_cycles(dots.outputs if dots.pixels > 1 else 0)
    channels = dots.group if dots.one_group else dots.outputs
    return function_of(
        f"dots_{dots.pixels}x{channels}",
        f"Multiplies {dots.pixels} pixels of {dots.inputs} inputs, which start {dots.stride} bytes "
        f"apart, by the weights of {channels} channels.",
        _PARAMETERS + (_REQUANTIZING_PARAMETERS if dots.form else ()),
        body + Listing(cycles=round(stalls)),
        (
            ("r0, r2, r4, ...", "the sums of a tile, by pixel and then by channel"),
            ("r1, r3, r5", "the next inputs of its pixels; then out, scales and the zero point"),
            ("r7", "the next weights"),
            ("r9", "the next sums in scratch"),
            ("lr, r12, r11", "the counters of loops, from the innermost out"),
        ),
        dots.layout,
    )


def _tile_pixels(pixels: int) -> list[int]:
    """Tiles of three, and of two where a last pixel would otherwise be alone."""
    twos = -pixels % 3
    if pixels == 1:
        return [1]
    return [3] * ((pixels - 2 * twos) // 3) + [2] * twos


def _line(dots: DotProducts, counters: tuple[Register | Address, ...]) -> Listing:
    """All the pixels, for the channels of one tile."""
    sizes = _tile_pixels(dots.pixels)
    start: list[Instruction] = []
    for index, pointer in enumerate(_PIXELS[: sizes[0]]):
        start.append(HeliumInstruction("ldr", pointer, _IN_ARGUMENT))
        start += advance(pointer, index * dots.stride)
    line = Listing.of("the first pixels", start, ())
    shape = (dots.tile_channels, dots.inputs, dots.stride, dots.unrolled_steps, counters[0])
    for size, run in itertools.groupby(sizes):
        line += _tile(size, *shape, dots.nibbles).looped(len(list(run)), counters)
    if dots.tile_channels >= LANES:
        return line
    # Each tile has put the weights back, and moved the sums on by a vector for each pixel.
    end = advance(_WEIGHTS, dots.tile_rows * round_up(dots.inputs, 4))
    end += advance(_SUMS, 4 * dots.tile_channels - VECTOR_BYTES * dots.pixels)
    return line + Listing.of("the next channels", end, ())


@cache
def _tile(
    pixels: int,
    channels: int,
    inputs: int,
    stride: int,
    unrolled_steps: int,
    counter: Register,
    nibbles: bool,
) -> Listing:
    steps = divide_up(inputs, VECTOR_BYTES)
    last_bytes = inputs - (steps - 1) * VECTOR_BYTES
    shares_weights = channels < LANES
    channels_in_row = 2 if nibbles else 1

    def step(is_first: bool, is_last: bool) -> list[Instruction]:
        is_partial = is_last and last_bytes < VECTOR_BYTES
        weight_move = round_up(last_bytes, 4) if is_last else VECTOR_BYTES
        # After its last step, a pixel's pointer goes to the same pixel of the next tile.
        pixel_move = VECTOR_BYTES
        if is_last:
            pixel_move = pixels * stride - (steps - 1) * VECTOR_BYTES if shares_weights else 0
        weights = [vector() for _ in range(channels)]
        code: list[Instruction] = []
        for pixel in range(pixels):
            values = vector()
            code += access_and_move("vldrb.8", is_partial, values, _PIXELS[pixel], pixel_move, "in")
            for channel, weight in enumerate(weights):
                if pixel == 0 and channel % channels_in_row == 0:
                    move = weight_move
                    if shares_weights and is_last and channel == channels - channels_in_row:
                        move -= channels // channels_in_row * round_up(inputs, 4)
                    code += _load_weights(weights[channel : channel + channels_in_row], move)
                total = _ACCUMULATORS[pixel * channels + channel]
                mnemonic = "vmlav.s8" if is_first else "vmlava.s8"
                code.append(HeliumInstruction(mnemonic, total, values, weight))
        return code

    def run(first: int, count: int) -> list[Instruction]:
        numbers = range(first, first + count)
        return [each for number in numbers for each in step(number == 0, number == steps - 1)]

    to = Address(_SUMS, VECTOR_BYTES if shares_weights else 8, "after", "sums")
    totals = _ACCUMULATORS[: pixels * channels]
    pairs = zip(totals[::2], totals[1::2], strict=True)
    stores = [HeliumInstruction("strd", *pair, to) for pair in pairs]
    if nibbles:
        stores[:0] = [HeliumInstruction("asr", total, total, 4) for total in totals[::2]]
    note = f"a tile of {pixels} pixels by {channels} channels"
    if steps <= unrolled_steps + 2:
        return Listing.of(note, [*run(0, steps), *stores], VECTORS)
    # The first and last steps differ from the others, so they stand outside the loop.
    passes = max(divide_up(steps - 2, unrolled_steps), 2)
    pass_steps = (steps - 2) // passes
    passes = (steps - 2) // pass_steps
    looped = passes * pass_steps
    return joined(
        [
            Listing.of(note, run(0, 1), VECTORS),
            Listing.of("its middle steps", run(1, pass_steps), VECTORS).repeated(passes, counter),
            Listing.of("its last steps", [*run(1 + looped, steps - 1 - looped), *stores], VECTORS),
        ]
    )


def _load_weights(channels: list[Register], move: int) -> list[Instruction]:
    """Loads a step of one channel, or of two as nibbles. The first of two is then times 16."""
    if len(channels) == 1:
        return access_and_move("vldrw.32", False, channels[0], _WEIGHTS, move, "weights")
    both = vector()
    return [
        *access_and_move("vldrw.32", False, both, _WEIGHTS, move, "weights"),
        HeliumInstruction("vshl.i8", channels[0], both, 4),
        HeliumInstruction("vshr.s8", channels[1], both, 4),
    ]


def _requantizing(dots: DotProducts, form: VectorForm) -> Listing:
    """Turns the sums of a group of channels into bytes of the output."""
    is_partial = dots.has_partial_group
    start: list[Instruction] = [
        HeliumInstruction("ldr", _SUMS, _SUMS_ARGUMENT),
        HeliumInstruction("ldr", _SCALES, _SCALES_ARGUMENT),
        HeliumInstruction("ldr", _OUT, _OUT_ARGUMENT),
        HeliumInstruction("ldr", _ZERO_POINT, _ZERO_POINT_ARGUMENT),
    ]
    keep_scales = HeliumInstruction("str", _SCALES, _SCALES_ARGUMENT)
    next_out = [
        HeliumInstruction("addw", _SPARE, _OUT, dots.group),
        HeliumInstruction("str", _SPARE, _OUT_ARGUMENT),
    ]
    start += next_out
    if dots.pixels == 1:
        for _ in range(dots.group // LANES):
            start += _predicate_for_channels() if is_partial else []
            start += _requantized(form, 1, LANES, is_partial, are_scales_held=False)
        return Listing.of("requantize", [*start, keep_scales], VECTORS)

    start += _predicate_for_channels() if is_partial else []
    for held in _HELD_SCALES:
        start += access_and_move("vldrw.32", False, held, _SCALES, VECTOR_BYTES, "scales")
    passes, rest = divmod(dots.pixels, _PIXELS_TO_A_PASS)
    if rest == 1 and passes and not form.needs_spare_vector:
        # A pixel by itself would wait for each of its results, so it joins the last pass.
        passes -= 1
        rest += _PIXELS_TO_A_PASS
    shape = (form, dots.outputs, is_partial)
    return joined(
        [
            Listing.of("the group's scales", [*start, keep_scales], ()),
            _requantized_pixels(_PIXELS_TO_A_PASS, *shape).repeated(passes, LOOP_COUNTER),
            _requantized_pixels(rest, *shape) if rest else Listing(),
        ]
    )


def _predicate_for_channels() -> list[Instruction]:
    """Leaves out the lanes that are past the layer's last channel."""
    return [
        HeliumInstruction("ldr", _SPARE, _CHANNELS_LEFT),
        HeliumInstruction("vctp.32", _SPARE),
        HeliumInstruction("subw", _SPARE, _SPARE, LANES),
        HeliumInstruction("str", _SPARE, _CHANNELS_LEFT),
    ]


@cache
def _requantized_pixels(count: int, form: VectorForm, outputs: int, is_partial: bool) -> Listing:
    code = _requantized(form, count, outputs, is_partial, are_scales_held=True)
    return Listing.of(f"requantize {count} pixels", code, VECTORS[:-SCALE_VECTORS])


def _requantized(
    form: VectorForm, count: int, out_move: int, is_partial: bool, are_scales_held: bool
) -> list[Instruction]:
    """The next `count` vectors of sums, which all have the same scales."""

    def scales(index: int) -> tuple[Register, list[Instruction]]:
        if are_scales_held:
            return _HELD_SCALES[index], []
        value = vector()
        return value, access_and_move("vldrw.32", False, value, _SCALES, VECTOR_BYTES, "scales")

    sums = [vector() for _ in range(count)]
    code: list[Instruction] = []
    for each in sums:
        code += access_and_move("vldrw.32", False, each, _SUMS, VECTOR_BYTES, "sums")
    code += form.instructions(sums, scales, _ZERO_POINT)
    for each in sums:
        code += access_and_move("vstrb.32", is_partial, each, _OUT, out_move, "out")
    return code
