"""The budget of firmware that someone else linked, from the sections of its ELF file."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tinykiln.errors import InputError
from tinykiln.linking.budget import Budget, LayerCost, Limits, Usage
from tinykiln.linking.elf import ElfPlacement, occupied_bytes
from tinykiln.linking.sections import ElfSection, read_sections
from tinykiln.linking.sketch_memory import is_stored, is_variable
from tinykiln.linking.toolchains import toolchain_for
from tinykiln.targets import Bank, Board, Memory, describe_span
from tinykiln.targets.ports.arduino import Arduino

#: A section that starts this near the end of a memory has overflowed it, and is in no other one.
_OVERFLOW_REACH = 4 * 1024 * 1024

#: The sections of one memory, and where each lies in it.
_Contents = dict[ElfSection, ElfPlacement]


@dataclass(frozen=True)
class ForeignFirmware:
    budget: Budget
    compiler: str | None
    #: Sentences on what the figures leave out.
    notes: tuple[str, ...]


def measure_elf(path: Path, board: Board, limits: Limits, stack: int | None) -> ForeignFirmware:
    """Measures a user's own firmware against a board.

    Nothing bounds the stack of an RTOS or of indirect calls, so only a given `stack` counts.
    """
    sections, compiler = read_sections(path, board)
    region = board.external_flash if limits.external_flash else None
    external = _stored_in(region, sections) if region else {}
    flash = _flash_contents([each for each in sections if each not in external], board)
    banks = _ram_contents(sections, board)
    if not flash:
        raise _wrong_board(path, board, "flash", board.flash)
    # Variables that all lie elsewhere would count as no RAM, and so pass any limit.
    if not banks and any(section.load_address is None for section in sections):
        raise _wrong_board(path, board, "RAM", board.ram)

    code = sum(section.size for section in flash if section.is_code)
    flash_parts = {"constants": occupied_bytes(flash.values()) - code, "code": code}
    bank_bytes = {bank: occupied_bytes(contents.values()) for bank, contents in banks.items()}
    ram_parts = {"variables": sum(bank_bytes.values())}
    if stack is not None:
        ram_parts["stack"] = stack
    flash_usage = Usage(limits.flash, flash_parts, limits.reserved_flash)
    ram_usage = Usage(limits.ram, ram_parts, limits.reserved_ram)
    if _has_memory_map(board):
        flash_overrun = _bytes_outside(flash.values(), board.flash.start, board.flash.end)
        flash_usage = _failing_by(flash_overrun, flash_usage, "flash")
        ram_usage = _failing_by(_ram_overrun(banks, board, stack or 0), ram_usage, "RAM")
    external_bytes = occupied_bytes(external.values())
    external_usage = Usage(limits.external_flash, {"sections": external_bytes} if external else {})
    if region:
        overrun = _bytes_outside(external.values(), region.start, region.end)
        external_usage = _failing_by(overrun, external_usage, "external flash")

    in_ram = {section for contents in banks.values() for section in contents}
    layers = []
    notes = []
    for section in sections:
        flash_bytes = section.size if section in flash else 0
        ram_bytes = section.size if section in in_ram else 0
        if section in external:
            layers.append(LayerCost(section.name, 0, ram_bytes, external_flash_bytes=section.size))
        elif flash_bytes or ram_bytes:
            layers.append(LayerCost(section.name, flash_bytes, ram_bytes))
        elif board.external_flash and _stored_in(board.external_flash, [section]):
            notes.append(
                f"The section {section.name} ({section.size:,} bytes at {section.address:#x}) "
                "is in external flash, and is not counted without --external-flash."
            )
        else:
            notes.append(
                f"The section {section.name} ({section.size:,} bytes at {section.address:#x}) "
                f"is in neither the flash nor the RAM of {board.name}, and is not counted."
            )
    if isinstance(board.port, Arduino):
        notes.append(
            "The limits are those of PlatformIO's manifest, and the core's heap is not counted."
        )
    if stack is None:
        notes.append("The stack is unknown, and is not counted. Declare it with --stack.")

    budget = Budget(
        board.name,
        flash_usage,
        ram_usage,
        tuple(layers),
        linked=True,
        least_ram=ram_usage.used,
        slowdown=0.0,
        banks=_usage_by_bank(bank_bytes, board),
        external_flash=external_usage,
    )
    return ForeignFirmware(budget, compiler, tuple(notes))


def _wrong_board(path: Path, board: Board, name: str, memory: Memory) -> InputError:
    return InputError(
        f"{path} has nothing in the {name} of {board.name}",
        evidence=[f"that is at {describe_span(memory.span)}"],
        hint="Give the board that it was linked for.",
    )


def _usage_by_bank(bank_bytes: Mapping[Bank, int], board: Board) -> dict[str, Usage]:
    if not board.ram.banks:
        return {}
    used_banks = [bank for bank in board.ram.all_banks if bank in bank_bytes]
    return {bank.name: Usage(None, {"variables": bank_bytes[bank]}) for bank in used_banks}


def _has_memory_map(board: Board) -> bool:
    """Whether the addresses in the board's file are the real ones."""
    return not (board.bare or isinstance(board.port, Arduino) or toolchain_for(board).hosted)


def _holds(memory: Memory, address: int) -> bool:
    return memory.origin <= address < memory.span.stop + _OVERFLOW_REACH


def _flash_contents(sections: Sequence[ElfSection], board: Board) -> _Contents:
    addresses_tell = _has_memory_map(board) or toolchain_for(board).ram_window is not None
    if addresses_tell:
        return _stored_in(board.flash, sections)
    return {
        section: ElfPlacement(section.load_address, section.size, section.alignment)
        for section in sections
        if section.load_address is not None and is_stored(section)
    }


def _stored_in(region: Memory, sections: Sequence[ElfSection]) -> _Contents:
    contents = {}
    for section in sections:
        start = section.address if section.load_address is None else section.load_address
        if _holds(region, start):
            contents[section] = ElfPlacement(start, section.size, section.alignment)
    return contents


def _ram_contents(sections: Sequence[ElfSection], board: Board) -> dict[Bank, _Contents]:
    window = toolchain_for(board).ram_window
    contents: dict[Bank, _Contents] = {}
    for section in sections:
        bank = _bank_of(section, board)
        if bank is not None:
            start = section.address if window is None else section.address - window.start
            placement = ElfPlacement(start, section.size, section.alignment)
            contents.setdefault(bank, {})[section] = placement
    return contents


def _bank_of(section: ElfSection, board: Board) -> Bank | None:
    """Returns the bank of RAM that a section is in while the program runs, if it is in one."""
    toolchain = toolchain_for(board)
    banks = _highest_first(board)
    if toolchain.ram_window is not None:
        is_in_ram = section.address in toolchain.ram_window
    elif isinstance(board.port, Arduino):
        is_in_ram = is_variable(section, board.port.runtime)
    elif toolchain.hosted:
        is_in_ram = section.is_writable
    elif board.bare:
        # With no addresses to go by, RAM has whatever does not run where it is stored.
        is_in_ram = section.load_address != section.address
    else:
        return next((bank for bank in banks if _holds(bank, section.address)), None)
    return banks[0] if is_in_ram else None


def _highest_first(board: Board) -> list[Bank]:
    return sorted(board.ram.all_banks, key=lambda bank: bank.origin, reverse=True)


def _bytes_outside(placements: Iterable[ElfPlacement], start: int, end: int) -> int:
    """Returns how far some sections reach before `start` or past `end`."""
    furthest = 0
    for placement in placements:
        furthest = max(furthest, placement.end - end, start - placement.start)
    return furthest


def _ram_overrun(banks: Mapping[Bank, _Contents], board: Board, stack: int) -> int:
    # A linker script may take banks that adjoin for one, so each reaches to the end of its run.
    end_by_origin: dict[int, int] = {}
    for bank in _highest_first(board):
        end_by_origin[bank.origin] = end_by_origin.get(bank.end, bank.end)

    overrun = 0
    for bank, contents in banks.items():
        overrun += _bytes_outside(contents.values(), bank.start, end_by_origin[bank.origin])

    # Nothing says which bank holds the stack, but it is in one piece.
    most_free = 0
    for origin, end in end_by_origin.items():
        within = [contents for bank, contents in banks.items() if origin <= bank.origin < end]
        used = sum(occupied_bytes(contents.values()) for contents in within)
        most_free = max(most_free, end - origin - used)
    return overrun + max(stack - most_free, 0)


def _failing_by(overrun: int, usage: Usage, memory: str) -> Usage:
    """Lowers the limit, since firmware that lies past the end of a memory fits at no size."""
    limit = max(usage.used - overrun, 0)
    if not overrun or (usage.limit is not None and usage.limit <= limit):
        return usage
    reason = f"it reaches {overrun:,} bytes outside the {memory} that it may use"
    return replace(usage, limit=limit, reason=reason)
