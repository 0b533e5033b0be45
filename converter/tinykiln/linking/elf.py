"""Reads sizes and symbols from a linked program."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection


class ElfPlacement(NamedTuple):
    """Where a section lies in one memory."""

    start: int
    size: int
    alignment: int

    @property
    def end(self) -> int:
        return self.start + self.size


def occupied_bytes(placements: Iterable[ElfPlacement]) -> int:
    """Adds up some sections, and the gaps that alignment leaves between them."""
    ordered = sorted(placements)
    total = sum(placement.size for placement in ordered)
    for earlier, later in pairwise(ordered):
        gap = later.start - earlier.end
        # A wider gap than alignment needs is free memory, or lies between two banks.
        if 0 < gap < later.alignment:
            total += gap
    return total


def footprint(path: Path, *, placed: bool, external: range = range(0)) -> tuple[int, int]:
    """Returns a program's bytes of flash and of RAM.

    If our linker script `placed` its sections, the gaps that alignment leaves count too. What
    lies at the `external` addresses does not count.
    """
    with path.open("rb") as file:
        elf = ELFFile(file)
        headers = [section.header for section in elf.iter_sections()]
        segments = [segment.header for segment in elf.iter_segments("PT_LOAD")]
    allocated = [each for each in headers if each.sh_flags & SH_FLAGS.SHF_ALLOC and each.sh_size]
    in_ram = [each for each in allocated if each.sh_flags & SH_FLAGS.SHF_WRITE]
    if not placed:
        stored = [each for each in allocated if each.sh_type != "SHT_NOBITS"]
        return sum(each.sh_size for each in stored), sum(each.sh_size for each in in_ram)

    in_image = [
        segment for segment in segments if segment.p_filesz and segment.p_paddr not in external
    ]
    image_start = min(segment.p_paddr for segment in in_image)
    image_end = max(segment.p_paddr + segment.p_filesz for segment in in_image)
    variables = [ElfPlacement(each.sh_addr, each.sh_size, each.sh_addralign) for each in in_ram]
    return image_end - image_start, occupied_bytes(variables)


def symbols(path: Path) -> Iterator[tuple[str, range]]:
    """Yields the name and the addresses of each function and object."""
    with path.open("rb") as file:
        table = ELFFile(file).get_section_by_name(".symtab")
        if not isinstance(table, SymbolTableSection):
            return
        for symbol in table.iter_symbols():
            start = symbol["st_value"]
            if symbol["st_info"]["type"] == "STT_FUNC":
                # The lowest bit of a Thumb function's address only says that it is Thumb.
                start &= ~1
            yield symbol.name, range(start, start + symbol["st_size"])
