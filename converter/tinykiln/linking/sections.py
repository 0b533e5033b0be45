"""Reads the sections of an ELF file that someone else linked, and which may be damaged."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from tinykiln.errors import InputError
from tinykiln.linking.toolchains import toolchain_for
from tinykiln.targets import Board

_MOST_SECTIONS = 20_000
_MOST_SEGMENTS = 500
_MOST_SECTION_BYTES = 2**32 - 1
_MOST_COMMENT_BYTES = 1024


class ElfSection(NamedTuple):
    name: str
    size: int
    alignment: int
    flags: int
    #: Where it is while the program runs.
    address: int
    #: Where the image holds its contents, or None if it has none, as `.bss` has not.
    load_address: int | None

    @property
    def is_code(self) -> bool:
        return bool(self.flags & SH_FLAGS.SHF_EXECINSTR)

    @property
    def is_writable(self) -> bool:
        return bool(self.flags & SH_FLAGS.SHF_WRITE)


def read_sections(path: Path, board: Board | None = None) -> tuple[list[ElfSection], str | None]:
    """Returns the sections that take memory, and the compilers that the file names, if any."""
    try:
        with path.open("rb") as file:
            elf = ELFFile(file)
            _check_header(elf, path, board)
            segments = [segment.header for segment in elf.iter_segments("PT_LOAD")]
            sections = [
                _section(each.name, each.header, segments)
                for each in elf.iter_sections()
                if each["sh_flags"] & SH_FLAGS.SHF_ALLOC and each["sh_size"]
            ]
            comment = b""
            if note := elf.get_section_by_name(".comment"):
                file.seek(note["sh_offset"])
                comment = file.read(min(note["sh_size"], _MOST_COMMENT_BYTES))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ELFError, ValueError, OverflowError, AssertionError, RecursionError) as error:
        raise InputError(
            f"{path} is not an ELF file, or is damaged",
            evidence=[str(error)],
            hint="Give the linker's own output. A .hex or .bin says nothing about RAM.",
        ) from error
    compilers = [name for name in comment.decode(errors="replace").split("\0") if name]
    return sections, ", ".join(compilers) if compilers else None


def _check_header(elf: ELFFile, path: Path, board: Board | None) -> None:
    machine = toolchain_for(board).elf_machine if board else None
    if board and machine is not None and elf["e_machine"] != machine:
        raise InputError(f"{path} is for {elf.get_machine_arch()}, which {board.name} is not")
    if elf["e_type"] not in ("ET_EXEC", "ET_DYN"):
        raise InputError(f"{path} is not a linked program", hint="Give the linker's output.")
    if elf.num_sections() > _MOST_SECTIONS or elf.num_segments() > _MOST_SEGMENTS:
        raise ValueError(f"it has over {_MOST_SECTIONS:,} sections or {_MOST_SEGMENTS} segments")


def _section(name: str, header: Any, segments: Sequence[Any]) -> ElfSection:
    if header.sh_size > _MOST_SECTION_BYTES:
        raise ValueError(f"its section {name} is larger than 4 GiB")
    return ElfSection(
        name,
        header.sh_size,
        header.sh_addralign,
        header.sh_flags,
        header.sh_addr,
        _load_address(header, segments),
    )


def _load_address(header: Any, segments: Sequence[Any]) -> int | None:
    if header.sh_type == "SHT_NOBITS":
        return None
    for segment in segments:
        offset = header.sh_offset - segment.p_offset
        if 0 <= offset < segment.p_filesz:
            return int(segment.p_paddr + offset)
    return int(header.sh_addr)
