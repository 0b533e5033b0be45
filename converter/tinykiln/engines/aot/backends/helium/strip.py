"""The function that copies the rows under a window into a strip, column by column.

A strip has each column's pixels one after another. So the inputs of any window are one run of its
bytes, and neighbouring windows share their columns.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from tinykiln.arithmetic import divide_up
from tinykiln.engines.aot.backends.armv7em.assembler import REGISTERS, Address, Instruction
from tinykiln.engines.aot.backends.helium.dots import unaligned_cycles
from tinykiln.engines.aot.backends.helium.listing import (
    LOOP_COUNTER,
    Listing,
    TimedFunction,
    function_of,
    set_constant,
)
from tinykiln.engines.aot.backends.helium.opcodes import (
    VECTOR_BYTES,
    VECTORS,
    HeliumInstruction,
    access,
    vector,
)
from tinykiln.engines.aot.backends.helium.pointers import access_and_move, advance
from tinykiln.model.graph import Array

#: The first four are its arguments.
_ROWS, _ROW_START, _PADDING, _PATTERN, _FROM, _TO, _STEP, _ROW_STEP = REGISTERS[:8]
_PADDING_STEP, _SPARE, _ROW_COUNTER = REGISTERS[8:11]
_OFFSETS = VECTORS[3]
_FREE = VECTORS[:3]
#: The offsets of a scatter of bytes are bytes themselves.
_MOST_OFFSET = 255


@dataclass(frozen=True)
class Strip:
    #: How many rows it takes, and how far apart their pointers are.
    rows: int
    dilation: int
    #: The pixels that it takes from each row, and the bytes of one.
    width: int
    channels: int
    #: The bytes from one of its columns to the next.
    pitch: int
    #: Whether a row's pointer may be NULL, for padding.
    may_pad: bool
    #: How many pixels are loaded at once. Several are then scattered to their columns.
    pixels_to_a_load: int = 1
    #: The pixels at the start of each row that it leaves out.
    skipped: int = 0

    def quickest(self) -> "Strip":
        within_reach = (_MOST_OFFSET - self.channels) // self.pitch + 1
        most = min(VECTOR_BYTES // self.channels, within_reach, self.width)
        options = [replace(self, pixels_to_a_load=count) for count in range(1, max(most, 1) + 1)]
        return min(options, key=lambda option: strip_function(option).cycles)

    @property
    def pattern(self) -> Array:
        """Where each byte of a load goes, from the first of its columns."""
        pixel, channel = np.divmod(np.arange(VECTOR_BYTES), self.channels)
        offsets = np.where(pixel < self.pixels_to_a_load, pixel * self.pitch + channel, 0)
        return offsets.astype(np.uint8)

    @property
    def load_bytes(self) -> int:
        """What it takes from a row in each pass, and so what must be there of padding."""
        return self.pixels_to_a_load * self.channels


@cache
def strip_function(strip: Strip) -> TimedFunction:
    passes, rest = divmod(strip.width, strip.pixels_to_a_load)
    # All the loads of a pass but its last move the pointer by themselves.
    moved = (divide_up(strip.load_bytes, VECTOR_BYTES) - 1) * VECTOR_BYTES
    setup = set_constant(_ROW_STEP, strip.load_bytes - moved)
    start: list[Instruction] = [
        HeliumInstruction("ldr", _FROM, Address(_ROWS, region="rows")),
        *advance(_ROWS, 4 * strip.dilation),
        HeliumInstruction("mov", _TO, _ROW_START),
        *advance(_ROW_START, strip.channels),
    ]
    if strip.may_pad:
        start.append(HeliumInstruction("cmp.w number", _FROM, 0))
    start += advance(_FROM, strip.skipped * strip.channels)
    if strip.may_pad:
        # Every pass reads the same bytes of padding.
        setup += set_constant(_PADDING_STEP, -moved)
        start.append(HeliumInstruction("csel", _FROM, _FROM, _PADDING))
        start.append(HeliumInstruction("csel", _STEP, _ROW_STEP, _PADDING_STEP))
    if strip.pixels_to_a_load > 1:
        setup.append(HeliumInstruction("vldrb.8", _OFFSETS, Address(_PATTERN, region="pattern")))
    (start if rest else setup).extend(_predicate(strip.load_bytes))

    row = Listing.of("a row", start, ())
    row += Listing.of("copy", _pass(strip, strip.pixels_to_a_load), _FREE).repeated(
        passes, LOOP_COUNTER
    )
    if rest:
        last = [*_predicate(rest * strip.channels), *_pass(strip, rest)]
        row += Listing.of("its last pixels", last, _FREE)
    body = Listing.of("set up", setup, ()) + row.looped(strip.rows, (LOOP_COUNTER, _ROW_COUNTER))

    stall = unaligned_cycles(np.gcd(strip.load_bytes, strip.width * strip.channels))
    if strip.pixels_to_a_load == 1:
        stall += unaligned_cycles(np.gcd(strip.channels, strip.pitch))
    accesses = strip.rows * passes * divide_up(strip.load_bytes, VECTOR_BYTES)
    return function_of(
        "strip",
        f"Copies {strip.rows} rows of {strip.width} pixels of {strip.channels} bytes into columns "
        f"that start {strip.pitch} bytes apart.",
        (
            "const int8_t *const *rows",
            "void *to",
            "const int8_t *padding",
            "const uint8_t *pattern",
        ),
        body + Listing(cycles=round(accesses * stall)),
        (
            ("r0, r1", "the next row's pointer, and its place in the first column"),
            ("r2", "padding, which stands for a row whose pointer is NULL"),
            ("r4, r5", "the next pixel, and its place in the strip"),
            ("r6", "what r4 moves by: r7 in a row, and r8 in padding"),
            ("q3", "the pattern by which several pixels are scattered"),
        ),
        "None.",
    )


def _predicate(size: int) -> list[Instruction]:
    """For the last vector of `size` bytes, if that is not whole."""
    if size % VECTOR_BYTES == 0:
        return []
    return [*set_constant(_SPARE, size % VECTOR_BYTES), HeliumInstruction("vctp.8", _SPARE)]


def _pass(strip: Strip, pixels: int) -> list[Instruction]:
    size = pixels * strip.channels
    code: list[Instruction] = []
    for at in range(0, size, VECTOR_BYTES):
        is_last = at + VECTOR_BYTES >= size
        is_partial = at + VECTOR_BYTES > size
        value = vector()
        if is_last and strip.may_pad:
            code.append(access("vldrb.8", is_partial, value, Address(_FROM, region="in")))
            code.append(HeliumInstruction("add", _FROM, _FROM, _STEP))
        else:
            move = min(size - at, VECTOR_BYTES)
            code += access_and_move("vldrb.8", is_partial, value, _FROM, move, "in")
        if strip.pixels_to_a_load > 1:
            to = Address(_TO, region="strip")
            code.append(access("vstrb.8 scatter", is_partial, value, to, _OFFSETS))
            code += advance(_TO, pixels * strip.pitch)
        else:
            move = strip.pitch - at if is_last else VECTOR_BYTES
            code += access_and_move("vstrb.8", is_partial, value, _TO, move, "strip")
    return code
