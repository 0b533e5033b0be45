"""The memory of firmware that an Arduino core's own linker script has laid out.

A manifest rounds a chip's memories up: it may count a bootloader's flash, or RAM that only the
heap can use. The regions in the linker's map say how much room there really is.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tinykiln.cpus import AVR, GENERIC
from tinykiln.errors import GateError, ToolError
from tinykiln.linking import elf
from tinykiln.linking.budget import Budget, Usage
from tinykiln.linking.elf import ElfPlacement, occupied_bytes
from tinykiln.linking.sections import ElfSection, read_sections
from tinykiln.linking.sketch import (
    TOKEN_ARENA_BYTES,
    Sketch,
    SketchFacts,
    thread_stack,
)
from tinykiln.linking.stack import avr, deepest_call
from tinykiln.linking.toolchains import utility_beside
from tinykiln.targets import Board
from tinykiln.targets.ports.arduino import ArduinoRuntime

#: Sections that stand for whatever RAM is free, which the allowances account for.
_FREE_RAM = re.compile(r"\.(_user_|dram0\.)?(heap|stack)\w*")
#: Sections of an AVR that are in neither its flash nor its RAM.
_OTHER_MEMORY = re.compile(r"\.(eeprom|fuse|lock|signature|user_signatures)")
_REGIONS_IN_MAP = re.compile(r"^Memory Configuration$(.*?)^Linker script", re.DOTALL | re.MULTILINE)
_REGION = re.compile(r"^\w+\s+0x([0-9a-f]+)\s+0x([0-9a-f]+)", re.MULTILINE)
_ARENA_SYMBOL = "tinykiln_arena"
#: Where the stack starts. A Teensy 4's comes down as its code takes more of the same RAM.
_STACK_TOP_SYMBOL = "_estack"


def is_stored(section: ElfSection) -> bool:
    """Whether a section takes flash."""
    return section.load_address is not None and not _OTHER_MEMORY.fullmatch(section.name)


def is_variable(section: ElfSection, runtime: ArduinoRuntime) -> bool:
    """Whether a section takes RAM, as far as that can be told without the linker's map."""
    if _FREE_RAM.fullmatch(section.name) or _OTHER_MEMORY.fullmatch(section.name):
        return False
    if runtime.ram_sections:
        return bool(re.fullmatch(runtime.ram_sections, section.name))
    if section.load_address != section.address:
        return True
    # Tables of constructors make a section of code writable, though it stays in flash.
    return section.is_writable and not section.is_code


@dataclass(frozen=True)
class SketchMemory:
    #: The sketch's board, with its memories cut down to the room that the linker script has.
    board: Board
    flash_bytes: int
    #: The RAM of the variables, with the arena and without the stack.
    static_bytes: int
    stack_bytes: int


def measure_sketch(sketch: Sketch, folder: Path, facts: SketchFacts) -> SketchMemory:
    runtime = sketch.port.runtime
    sections, _ = read_sections(folder / "firmware.elf")
    symbols = dict(elf.symbols(folder / "firmware.elf"))
    regions = _regions(folder / "firmware.map")

    flash_bytes, flash_room = _flash(sections, regions)
    if runtime.pads_image and (folder / "firmware.bin").exists():
        flash_bytes = max(flash_bytes, (folder / "firmware.bin").stat().st_size)
    static_bytes, ram_room = _ram(sections, regions, symbols, runtime)
    if facts.overflow:
        static_bytes += sketch.library.arena_bytes - TOKEN_ARENA_BYTES
    static_stack = len(symbols.get(runtime.stack_symbol, ())) if runtime.stack_symbol else 0
    static_bytes -= static_stack
    stack_bytes = _stack_bytes(sketch, _model_stack(sketch, folder, facts), static_stack)
    if ram_room and runtime.stack_is_elsewhere:
        ram_room += runtime.thread_stack

    board = sketch.board
    flash_room = min(filter(None, [board.flash.usable, flash_room, facts.flash_bytes]))
    ram_room = min(filter(None, [board.ram.usable, ram_room]))
    ram_bytes = static_bytes + stack_bytes + runtime.heap
    if facts.overflow and flash_bytes <= flash_room and ram_bytes <= ram_room:
        # A memory that we do not gate is full, and this must not pass for firmware that fits.
        raise ToolError(f"cannot link the firmware for {board.name}", evidence=facts.overflow)
    narrowed = board.with_memories_of(flash_room, ram_room)
    return SketchMemory(narrowed, flash_bytes, static_bytes, stack_bytes)


def counting_the_core(budget: Budget, board: Board, runtime: ArduinoRuntime) -> Budget:
    """Adds the core's heap, and lowers the limits to the memories of the board as it was linked."""
    allowed = "The stack is an allowance"
    ram = budget.ram
    if runtime.heap:
        allowed = "The stack and the heap are allowances"
        ram = replace(ram, parts={**ram.parts, "heap": runtime.heap})
    remark = (
        f"The figures include the Arduino core. {allowed}, since the core's calls and interrupts "
        "cannot be followed."
    )
    remarks = [remark, runtime.remark]
    if board.cpu is GENERIC:
        remarks.append("Estimated cycles are only those of plain C on a Cortex-M4.")
    return replace(
        budget,
        flash=_within(budget.flash, board.flash.usable),
        ram=_within(ram, board.ram.usable),
        least_ram=budget.least_ram + runtime.heap,
        estimates=tuple(filter(None, remarks)),
    )


def _within(usage: Usage, room: int) -> Usage:
    limit = max(room - usage.reserved, 0)
    if usage.limit is not None and usage.limit <= limit:
        return usage
    return replace(usage, limit=limit, reason=f"the board's core has room for {room:,} bytes")


def _model_stack(sketch: Sketch, folder: Path, facts: SketchFacts) -> int:
    """The library's own bound holds at any optimization, and would waste too much of an AVR."""
    library = sketch.library
    if sketch.board.cpu is not AVR or facts.compiler is None or facts.overflow:
        return library.stack_bytes
    try:
        return deepest_call(
            folder / "firmware.elf",
            utility_beside(Path(facts.compiler), "objdump"),
            avr.instruction_set(sketch.board.flash.size),
            functions=[f"{library.name}_{name}" for name in ("init", "invoke", "push")],
            left_out=[f"{library.name}_trace", "tinykiln_yield"],
        )
    except ToolError:
        # Another release of the compiler may make code that cannot be followed.
        return library.stack_bytes


def _stack_bytes(sketch: Sketch, model_stack: int, static_stack: int) -> int:
    """A thread's stack counts in full, since nothing else can use the rest of it."""
    needed = model_stack + sketch.port.runtime.core_stack
    thread = static_stack or thread_stack(sketch.library, sketch.port)
    in_thread = needed + sketch.port.runtime.thread_entry
    if thread and in_thread > thread:
        raise GateError(
            f"the model does not fit {sketch.board.name}: with allowances it needs "
            f"{in_thread:,} bytes of stack, and a sketch has {thread:,}",
            hint="Use `export`, and run the model in a thread of your own with a larger stack.",
        )
    return thread or needed


def _ram(
    sections: Sequence[ElfSection],
    regions: Sequence[range],
    symbols: Mapping[str, range],
    runtime: ArduinoRuntime,
) -> tuple[int, int | None]:
    """Returns the bytes of the variables that share a region with the arena, and its size."""
    home = _region_of(symbols[_ARENA_SYMBOL].start, regions)
    variables = [
        ElfPlacement(section.address, section.size, section.alignment)
        for section in sections
        if is_variable(section, runtime) and _region_of(section.address, regions) == home
    ]
    if home is None:
        return occupied_bytes(variables), None
    stack_top = symbols.get(_STACK_TOP_SYMBOL, range(0)).start
    end = stack_top if stack_top in home else home.stop
    return occupied_bytes(variables), end - home.start


def _flash(sections: Sequence[ElfSection], regions: Sequence[range]) -> tuple[int, int | None]:
    """Returns the bytes of the image, and the room for it if it lies in one region."""
    stored = [
        ElfPlacement(section.load_address or 0, section.size, section.alignment)
        for section in sections
        if is_stored(section)
    ]
    homes = {_region_of(placement.start, regions) for placement in stored}
    home = homes.pop() if len(homes) == 1 else None
    if home is None:
        return occupied_bytes(stored), None
    return max(placement.end for placement in stored) - home.start, len(home)


def _regions(link_map: Path) -> list[range]:
    text = link_map.read_text(encoding="utf-8", errors="replace") if link_map.exists() else ""
    table = _REGIONS_IN_MAP.search(text)
    rows = _REGION.findall(table[1]) if table else []
    return [range(int(origin, 16), int(origin, 16) + int(size, 16)) for origin, size in rows]


def _region_of(address: int, regions: Sequence[range]) -> range | None:
    """What lies past the end of a region has overflowed it, and so still counts as its own."""
    below = [region for region in regions if region and region.start <= address]
    return max(below, key=lambda region: (address in region, region.start), default=None)
