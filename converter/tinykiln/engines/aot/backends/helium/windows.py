"""Functions that take the sum or the maximum of many pixels, with a lane for each channel."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from tinykiln.engines.aot.backends.armv7em.assembler import (
    REGISTERS,
    Address,
    Instruction,
    Register,
    add_constant,
)
from tinykiln.engines.aot.backends.helium import loops
from tinykiln.engines.aot.backends.helium.listing import (
    LOOP_COUNTER,
    Listing,
    TimedFunction,
    argument,
    function_of,
    set_constant,
)
from tinykiln.engines.aot.backends.helium.opcodes import (
    MOST_ELEMENTS,
    VECTOR_BYTES,
    VECTORS,
    HeliumInstruction,
    access,
    vector,
)

#: A block of channels fills this many vectors, which stay in registers while the pixels pass.
_BLOCK_VECTORS = 4
_TOTALS = VECTORS[:_BLOCK_VECTORS]
#: An unrolled window has a pointer for each row, and widening loads can use only r0 to r7.
MOST_UNROLLED_ROWS = 7
_NO_WEIGHTS = "none."


class LaneType(NamedTuple):
    """What the lanes hold, and the instructions that work on them."""

    bits: int
    #: They load and store one byte for each lane.
    load: str
    store: str
    #: It takes a pixel into the totals.
    combine: str
    #: They load and store the lanes whole.
    load_totals: str
    store_totals: str

    @property
    def per_vector(self) -> int:
        return 8 * VECTOR_BYTES // self.bits


MAXIMA = LaneType(8, "vldrb.8", "vstrb.8", "vmax.s8", "vldrb.8", "vstrb.8")
SHORT_SUMS = LaneType(16, "vldrb.s16", "vstrb.16", "vadd.i16", "vldrh.16", "vstrh.16")
LONG_SUMS = LaneType(32, "vldrb.s32", "vstrb.32", "vadd.i32", "vldrw.32", "vstrw.32")


class PoolingForm(NamedTuple):
    """What the code of a pooling layer depends on, apart from its window."""

    lanes: LaneType
    channels: int
    #: How many pixels of the input lie from one window to the next.
    stride: int
    low: int
    high: int


class _Part(NamedTuple):
    """One vector of a block of channels."""

    first: int
    is_partial: bool


def _parts(lanes: LaneType, channels: int) -> list[_Part]:
    starts = range(0, channels, lanes.per_vector)
    return [_Part(first, first + lanes.per_vector > channels) for first in starts]


def _by_blocks(
    lanes: LaneType, channels: int, block: Callable[[int], Listing], counter: Register
) -> Listing:
    """`block` gives the code for so many channels, which leaves its pointers at the next ones."""
    size = _BLOCK_VECTORS * lanes.per_vector
    blocks, rest = divmod(channels, size)
    whole = block(size).repeated(blocks, counter) if blocks else Listing()
    return whole + block(rest) if rest else whole


def _set_predicate(lanes: LaneType, channels: int) -> list[Instruction]:
    if channels % lanes.per_vector == 0:
        return []
    count = Register()
    return [
        HeliumInstruction("movw", count, channels % lanes.per_vector),
        HeliumInstruction(f"vctp.{lanes.bits}", count),
    ]


def _take_pixels(lanes: LaneType, channels: int, block: int, at: Register, passes: int) -> Listing:
    """A loop that takes a block of the channels of `LOOP_COUNTER` pixels into `_TOTALS`."""
    parts = _parts(lanes, block)
    instructions: list[Instruction] = []
    # The first vector is loaded last, so that its load can move the pointer to the next pixel.
    for total, part in reversed(list(zip(_TOTALS, parts, strict=False))):
        address = Address(at, part.first)
        if part.first == 0 and channels <= MOST_ELEMENTS:
            address = Address(at, channels, "after")
        pixel = vector()
        instructions.append(access(lanes.load, part.is_partial, pixel, address))
        instructions.append(HeliumInstruction(lanes.combine, total, total, pixel))
    if channels > MOST_ELEMENTS:
        instructions += add_constant(at, at, channels)
    body = Listing.of("one pixel", instructions, (REGISTERS[12], *VECTORS[len(parts) :][:2]))
    return loops.counted_down(body, LOOP_COUNTER, passes)


class _Results:
    """Turns totals into a pooling layer's bytes."""

    def __init__(self, pooling: PoolingForm, out: Register, reciprocal: Register) -> None:
        self._lanes = pooling.lanes
        self._out = out
        self._reciprocal = reciprocal
        self._bounds: list[tuple[str, int, Register]] = []
        if pooling.low > -128:
            self._bounds.append(("vmax", pooling.low, VECTORS[6]))
        if pooling.high < 127:
            self._bounds.append(("vmin", pooling.high, VECTORS[7]))

    def set_bounds(self) -> Iterator[Instruction]:
        for _, bound, register in self._bounds:
            word = Register()
            yield from set_constant(word, bound)
            yield HeliumInstruction(f"vdup.{self._lanes.bits}", register, word)

    def store(self, total: Register, part: _Part, block: int) -> Iterator[Instruction]:
        bits = self._lanes.bits
        if self._lanes is not MAXIMA:
            yield HeliumInstruction(f"vqrdmulh.s{bits} scalar", total, total, self._reciprocal)
        for mnemonic, _, register in self._bounds:
            yield HeliumInstruction(f"{mnemonic}.s{bits}", total, total, register)
        address = Address(
            self._out, min(block - part.first, self._lanes.per_vector), "after", "output"
        )
        yield access(self._lanes.store, part.is_partial, total, address)


def _unrolled_block(
    pooling: PoolingForm, lines: Sequence[Register], columns: int, results: _Results, block: int
) -> tuple[list[Instruction], int]:
    """The instructions for a block of one window's channels, and how far they move each line."""
    lanes = pooling.lanes
    parts = _parts(lanes, block)
    # If one base reaches all of a line's taps, each vector can be finished while the next loads.
    is_near = (columns - 1) * pooling.channels + parts[-1].first <= MOST_ELEMENTS
    batches = [[part] for part in parts] if is_near else [parts]
    instructions: list[Instruction] = []
    moved = 0
    for batch in batches:
        totals: dict[_Part, Register] = {}
        for column in range(columns):
            step = 0 if is_near or column == 0 else pooling.channels
            moved += step
            for line in lines:
                instructions += add_constant(line, line, step)
                for part in batch:
                    offset = column * pooling.channels + part.first - moved
                    pixel = vector()
                    address = Address(line, offset, region="input")
                    instructions.append(access(lanes.load, part.is_partial, pixel, address))
                    total = totals.setdefault(part, pixel)
                    if total is not pixel:
                        instructions.append(HeliumInstruction(lanes.combine, total, total, pixel))
        for part, total in totals.items():
            instructions += results.store(total, part, block)
    return instructions, moved


@lru_cache(maxsize=64)
def whole_windows(
    pooling: PoolingForm, size: tuple[int, int], row_stride: int, start: int, pixels: int
) -> tuple[TimedFunction, int]:
    """Unrolled windows of `size` that have no padding: `pixels` in each row, from column `start`.

    It gives the function, timed for no rows, and the cycles of each row.
    """
    rows, columns = size
    lanes = pooling.lanes
    channels = pooling.channels
    out = REGISTERS[0]
    lines = REGISTERS[1 : 1 + rows]
    pointers, reciprocal, row_counter, pixel_counter, spare = REGISTERS[8:13]
    results = _Results(pooling, out, reciprocal)
    free = (spare, *VECTORS[:6])
    is_one_block = channels <= _BLOCK_VECTORS * lanes.per_vector

    def to_next(distance: int) -> list[Instruction]:
        return [each for line in lines for each in add_constant(line, line, distance)]

    def block(count: int) -> Listing:
        instructions, moved = _unrolled_block(pooling, lines, columns, results, count)
        distance = pooling.stride * channels if is_one_block else count
        return Listing.of(f"{count} channels", instructions + to_next(distance - moved), free)

    pixel = _by_blocks(lanes, channels, block, LOOP_COUNTER)
    if not is_one_block:
        pixel += Listing.of("the next window", to_next((pooling.stride - 1) * channels), free)
    fetch: list[Instruction] = []
    for index, line in enumerate(lines):
        fetch.append(HeliumInstruction("ldr", line, Address(pointers, 4 * index)))
    fetch += to_next(start * channels) + add_constant(pointers, pointers, 4 * row_stride)
    row = Listing.of("the window's lines", fetch, free)
    row += pixel.looped(pixels, (LOOP_COUNTER, pixel_counter))

    setting_up = [
        HeliumInstruction("ldr", pointers, argument(1)),
        HeliumInstruction("ldr", row_counter, argument(2)),
        HeliumInstruction("ldr", reciprocal, argument(3)),
        *results.set_bounds(),
        *_set_predicate(lanes, channels),
    ]
    function = function_of(
        "pool",
        f"Makes `count` rows of {pixels} pixels of {channels} channels, from {rows}x{columns} "
        "windows. An average is the sum times the `reciprocal`.",
        ("int8_t *out", "const int8_t *const *lines", "int count", "int32_t reciprocal"),
        Listing.of("take the arguments", setting_up, free)
        + loops.counted_down(row, row_counter, 0),
        ((out.name, "out"), (f"r1 to {lines[-1].name}", "the window's lines")),
        _NO_WEIGHTS,
    )
    return function, loops.counted_down(row, row_counter, 1).cycles


@lru_cache(maxsize=256)
def any_windows(pooling: PoolingForm, rows: int, columns: int, pixels: int) -> TimedFunction:
    """Windows whose size is an argument. The cycles are those for these arguments."""
    lanes = pooling.lanes
    channels = pooling.channels
    out, at, offset, pointers, number = REGISTERS[:5]
    line_counter, block_counter, pixel_counter = REGISTERS[5:8]
    results = _Results(pooling, out, number)
    free = REGISTERS[8:13]

    def block(count: int) -> Listing:
        parts = list(zip(_TOTALS, _parts(lanes, count), strict=False))
        initial = number if lanes is MAXIMA else Register()
        clear = [] if lanes is MAXIMA else set_constant(initial, 0)
        clear.append(HeliumInstruction("ldr", pointers, argument(1)))
        clear.append(HeliumInstruction("ldr", line_counter, argument(4)))
        clear += [HeliumInstruction(f"vdup.{lanes.bits}", total, initial) for total, _ in parts]
        fetch = [
            HeliumInstruction("ldr", at, Address(pointers, 4, "after")),
            HeliumInstruction("ldr", LOOP_COUNTER, argument(5)),
            HeliumInstruction("add", at, at, offset),
        ]
        line = Listing.of("one line", fetch, free) + _take_pixels(
            lanes, channels, count, at, columns
        )
        store = [each for total, part in parts for each in results.store(total, part, count)]
        return (
            Listing.of(f"{count} channels", clear, free)
            + loops.counted_down(line, line_counter, rows)
            + Listing.of("their results", store + add_constant(offset, offset, count), free)
        )

    pixel = _by_blocks(lanes, channels, block, block_counter)
    to_next = add_constant(offset, offset, (pooling.stride - 1) * channels)
    pixel += Listing.of("the next window", to_next, free)
    setting_up = [
        HeliumInstruction("ldr", pixel_counter, argument(3)),
        HeliumInstruction("ldr", number, argument(6)),
        *results.set_bounds(),
        *_set_predicate(lanes, channels),
    ]
    parameters = ("int8_t *out", "const int8_t *const *lines", "int offset", "int pixels")
    return function_of(
        "pool",
        f"Makes `pixels` pixels of {channels} channels, from windows of `rows` by `columns`. The "
        "first starts `offset` bytes into the lines. A maximum is at least the `number`, and an "
        "average is the sum times it.",
        (*parameters, "int rows", "int columns", "int32_t number"),
        Listing.of("take the arguments", setting_up, free)
        + loops.counted_down(pixel, pixel_counter, pixels),
        ((out.name, "out"), (at.name, "the next tap"), (offset.name, "offset")),
        _NO_WEIGHTS,
    )


@lru_cache(maxsize=256)
def running_totals(lanes: LaneType, channels: int, pixels: int) -> TimedFunction:
    """Takes adjoining pixels into totals in memory. The cycles are those for so many `pixels`."""
    totals, source, count, at, block_counter = REGISTERS[:5]
    lane_bytes = lanes.bits // 8
    free = REGISTERS[8:13]

    def block(size: int) -> Listing:
        fetch: list[Instruction] = [
            HeliumInstruction("mov", at, source),
            HeliumInstruction("mov", LOOP_COUNTER, count),
        ]
        store: list[Instruction] = []
        for total, part in zip(_TOTALS, _parts(lanes, size), strict=False):
            address = Address(totals, lane_bytes * part.first)
            fetch.append(access(lanes.load_totals, part.is_partial, total, address))
            store.append(access(lanes.store_totals, part.is_partial, total, address))
        store += add_constant(totals, totals, lane_bytes * size)
        store += add_constant(source, source, size)
        return (
            Listing.of(f"{size} channels", fetch, free)
            + _take_pixels(lanes, channels, size, at, pixels)
            + Listing.of("keep their totals", store, free)
        )

    return function_of(
        "totals",
        f"Takes `count` pixels of {channels} channels into totals of {lanes.bits} bits.",
        ("void *totals", "const int8_t *in", "int count"),
        Listing.of("the lanes of the last vector", _set_predicate(lanes, channels), free)
        + _by_blocks(lanes, channels, block, block_counter),
        ((totals.name, "totals"), (source.name, "in"), (at.name, "the next pixel")),
        _NO_WEIGHTS,
    )
