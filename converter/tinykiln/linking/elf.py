"""Facts about a linked program."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection


def footprint(path: Path, *, placed: bool) -> tuple[int, int]:
    """Its bytes of flash and of RAM. If our script `placed` it, gaps for alignment count too."""
    with path.open("rb") as file:
        elf = ELFFile(file)
        sections = [
            section
            for section in elf.iter_sections()
            if section["sh_flags"] & SH_FLAGS.SHF_ALLOC and section["sh_size"]
        ]
        stored = [section for section in sections if section["sh_type"] != "SHT_NOBITS"]
        in_ram = [section for section in sections if section["sh_flags"] & SH_FLAGS.SHF_WRITE]
        if not placed:
            return sum(s["sh_size"] for s in stored), sum(s["sh_size"] for s in in_ram)
        loaded = [segment for segment in elf.iter_segments("PT_LOAD") if segment["p_filesz"]]
        in_ram.sort(key=lambda section: section["sh_addr"])
        # A gap that is wider than alignment needs lies between two banks.
        padding = sum(
            gap
            for one, following in pairwise(in_ram)
            if (gap := following["sh_addr"] - one["sh_addr"] - one["sh_size"])
            < following["sh_addralign"]
        )
        return (
            _span([(segment["p_paddr"], segment["p_filesz"]) for segment in loaded]),
            sum(section["sh_size"] for section in in_ram) + padding,
        )


def symbols(path: Path) -> Iterator[tuple[str, range]]:
    """The name and addresses of each function and object."""
    with path.open("rb") as file:
        table = ELFFile(file).get_section_by_name(".symtab")
        if isinstance(table, SymbolTableSection):
            for symbol in table.iter_symbols():
                # The lowest bit of a Thumb function's address only says that it is Thumb.
                is_code = symbol["st_info"]["type"] == "STT_FUNC"
                start = symbol["st_value"] & ~1 if is_code else symbol["st_value"]
                yield symbol.name, range(start, start + symbol["st_size"])


def _span(parts: list[tuple[int, int]]) -> int:
    return max(start + size for start, size in parts) - min(start for start, _ in parts)
