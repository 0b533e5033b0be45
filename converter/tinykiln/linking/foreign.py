"""The budget of firmware that someone else linked, from the sections of its ELF file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from tinykiln.cpus import Architecture
from tinykiln.errors import InputError
from tinykiln.linking.budget import Budget, LayerCost, Limits, Usage
from tinykiln.targets import Board, Memory, describe_span

_MACHINES = {
    Architecture.CORTEX_M: "EM_ARM",
    Architecture.AVR: "EM_AVR",
    Architecture.RV32: "EM_RISCV",
}
#: AVR tools put RAM at these addresses, and EEPROM, fuses and lock bits after them.
_AVR_RAM = range(0x80_0000, 0x81_0000)
#: What starts this near the end of a memory has overflowed it, and is not in another one.
_REACH = 1 << 22
_MOST_SECTIONS, _MOST_SEGMENTS = 20_000, 500


@dataclass(frozen=True)
class Foreign:
    budget: Budget
    compiler: str | None
    #: Sentences on what the figures leave out.
    notes: tuple[str, ...]


class _Section(NamedTuple):
    name: str
    size: int
    alignment: int
    flags: int
    #: Where it is while the program runs, and where the image holds it, if it does.
    address: int
    stored: int | None


class _Piece(NamedTuple):
    span: range
    section: _Section


def measure_elf(path: Path, board: Board, limits: Limits, stack: int | None) -> Foreign:
    """Nothing bounds the stack of an RTOS or of indirect calls, so only a given one counts."""
    sections, compiler = _read(path, board)
    flash, ram = _in_flash(sections, board), _in_ram(sections, board)
    # Variables that all lie elsewhere would count as no RAM, and so pass any limit.
    if not flash or (not ram and any(each.stored is None for each in sections)):
        name, memory = ("RAM", board.ram) if flash else ("flash", board.flash)
        raise InputError(
            f"{path} has nothing in the {name} of {board.name}",
            evidence=[f"that is at {describe_span(memory.span)}"],
            hint="Give the board that it was linked for.",
        )
    code = sum(len(span) for span, each in flash if each.flags & SH_FLAGS.SHF_EXECINSTR)
    variables = sum(map(_bytes, ram.values()))
    used = {
        "flash": {"constants": _bytes(flash) - code, "code": code},
        "RAM": {"variables": variables} | ({} if stack is None else {"stack": stack}),
    }
    overruns = dict(_overruns(flash, ram, board, stack or 0)) if _has_map(board) else {}

    def usage(memory: str, limit: int | None, reserved: int) -> Usage:
        # Firmware that lies past the end of a memory does not fit, whatever its size.
        over = overruns.get(memory, 0)
        room = max(sum(used[memory].values()) - over, 0)
        if over and (limit is None or room < limit):
            reason = f"it reaches {over:,} bytes outside the {memory} that it may use"
            return Usage(room, used[memory], reserved, reason=reason)
        return Usage(limit, used[memory], reserved)

    in_flash = {piece.section for piece in flash}
    in_ram = {piece.section for pieces in ram.values() for piece in pieces}
    layers, notes = [], []
    for each in sections:
        if each in in_flash or each in in_ram:
            sizes = each.size * (each in in_flash), each.size * (each in in_ram)
            layers.append(LayerCost(each.name, *sizes))
        else:
            notes.append(
                f"The section {each.name} ({each.size:,} bytes at {each.address:#x}) is in "
                f"neither the flash nor the RAM of {board.name}, and is not counted."
            )
    if stack is None:
        notes.append("The stack is unknown, and is not counted. Declare it with --stack.")
    budget = Budget(
        board.name,
        usage("flash", limits.flash, limits.reserved_flash),
        usage("RAM", limits.ram, limits.reserved_ram),
        tuple(layers),
        linked=True,
        least_ram=sum(used["RAM"].values()),
        slowdown=0.0,
        banks={
            bank.name: Usage(None, {"variables": _bytes(ram[bank])})
            for bank in board.ram.all_banks
            if bank in ram and board.ram.banks
        },
    )
    return Foreign(budget, compiler, tuple(notes))


def _has_map(board: Board) -> bool:
    return not board.bare and board.port.architecture is not Architecture.NATIVE


def _holds(memory: Memory, address: int) -> bool:
    return memory.origin <= address < memory.span.stop + _REACH


def _in_flash(sections: Sequence[_Section], board: Board) -> list[_Piece]:
    avr, pieces = board.port.architecture is Architecture.AVR, []
    for each in sections:
        start = each.address if each.stored is None else each.stored
        if _holds(board.flash, start) if avr or _has_map(board) else each.stored is not None:
            pieces.append(_Piece(range(start, start + each.size), each))
    return pieces


def _in_ram(sections: Sequence[_Section], board: Board) -> dict[Memory, list[_Piece]]:
    banks = sorted(board.ram.all_banks, key=lambda bank: -bank.origin)
    found: dict[Memory, list[_Piece]] = {}
    for each in sections:
        start = each.address
        if board.port.architecture is Architecture.AVR:
            homes, start = banks * (start in _AVR_RAM), start - _AVR_RAM.start
        elif board.port.architecture is Architecture.NATIVE:
            homes = banks * bool(each.flags & SH_FLAGS.SHF_WRITE)
        elif board.bare:
            homes = banks * (each.stored != start)
        else:
            homes = [bank for bank in banks if _holds(bank, start)]
        if homes:
            found.setdefault(homes[0], []).append(_Piece(range(start, start + each.size), each))
    return found


def _bytes(pieces: Sequence[_Piece]) -> int:
    """Those of the sections, and those between them that alignment wastes."""
    ordered = sorted(pieces, key=lambda piece: piece.span.start)
    return sum(piece.section.size for piece in pieces) + sum(
        gap
        for one, following in pairwise(ordered)
        if 0 < (gap := following.span.start - one.span.stop) < following.section.alignment
    )


def _overruns(
    flash: Sequence[_Piece], ram: dict[Memory, list[_Piece]], board: Board, stack: int
) -> Iterator[tuple[str, int]]:
    def outside(pieces: Sequence[_Piece], start: int, end: int) -> int:
        return max(0, *(max(span.stop - end, start - span.start) for span, _ in pieces))

    if over := outside(flash, board.flash.start, board.flash.end):
        yield "flash", over
    # A linker script may take banks that adjoin for one.
    ends: dict[int, int] = {}
    for each in sorted(board.ram.all_banks, key=lambda each: -each.origin):
        ends[each.origin] = ends.get(each.end, each.end)
    over = sum(outside(pieces, bank.start, ends[bank.origin]) for bank, pieces in ram.items())
    # Nothing says which bank holds the stack, but it is in one piece.
    free = max(
        end - origin - sum(_bytes(p) for bank, p in ram.items() if origin <= bank.origin < end)
        for origin, end in ends.items()
    )
    if over := over + max(stack - max(free, 0), 0):
        yield "RAM", over


def _read(path: Path, board: Board) -> tuple[list[_Section], str | None]:
    try:
        with path.open("rb") as file:
            elf = ELFFile(file)
            _check_header(elf, path, board)
            loads = [segment.header for segment in elf.iter_segments("PT_LOAD")]
            sections = [
                _section(each.name, each.header, loads)
                for each in elf.iter_sections()
                if each["sh_flags"] & SH_FLAGS.SHF_ALLOC and each["sh_size"]
            ]
            comment = b""
            if note := elf.get_section_by_name(".comment"):
                file.seek(note["sh_offset"])
                comment = file.read(min(note["sh_size"], 1024))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ELFError, ValueError, OverflowError, AssertionError, RecursionError) as error:
        raise InputError(
            f"{path} is not an ELF file, or is damaged",
            evidence=[str(error)],
            hint="Give the linker's own output. A .hex or .bin says nothing about RAM.",
        ) from error
    compilers = filter(None, comment.decode(errors="replace").split("\0"))
    return sections, ", ".join(compilers) or None


def _check_header(elf: ELFFile, path: Path, board: Board) -> None:
    if elf["e_machine"] != _MACHINES.get(board.port.architecture, elf["e_machine"]):
        raise InputError(f"{path} is for {elf.get_machine_arch()}, which {board.name} is not")
    if elf["e_type"] not in ("ET_EXEC", "ET_DYN"):
        raise InputError(f"{path} is not a linked program", hint="Give the linker's output.")
    if elf.num_sections() > _MOST_SECTIONS or elf.num_segments() > _MOST_SEGMENTS:
        raise ValueError(f"it has over {_MOST_SECTIONS:,} sections or {_MOST_SEGMENTS} segments")


def _section(name: str, header: Any, loads: Sequence[Any]) -> _Section:
    if header.sh_size >> 32:
        raise ValueError(f"its section {name} is larger than 4 GiB")
    stored = None
    if header.sh_type != "SHT_NOBITS":
        places = (
            load.p_paddr + offset
            for load in loads
            if 0 <= (offset := header.sh_offset - load.p_offset) < load.p_filesz
        )
        stored = next(places, header.sh_addr)
    return _Section(
        name, header.sh_size, header.sh_addralign, header.sh_flags, header.sh_addr, stored
    )
