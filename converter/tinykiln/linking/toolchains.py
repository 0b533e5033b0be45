"""How each architecture is compiled and linked, and how its code is read back."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tinykiln.cpus import RV32IMAC, Architecture
from tinykiln.linking.stack import InstructionSet, avr, riscv, thumb
from tinykiln.targets import Board
from tinykiln.tools import catalog
from tinykiln.tools.tool import Tool


@dataclass(frozen=True)
class Toolchain:
    compiler: Tool
    #: The flags that every object and the link share.
    machine_flags: Callable[[Board], tuple[str, ...]]
    #: What the header of an ELF file calls the architecture. It is None for this computer's.
    elf_machine: str | None = None
    #: Both are None where an operating system loads the program.
    linker_script: str | None = None
    instruction_set: Callable[[Board], InstructionSet] | None = None
    link_flags: tuple[str, ...] = ()
    #: Where RAM has an address space of its own: the addresses that stand for it in an ELF file.
    ram_window: range | None = None

    @property
    def hosted(self) -> bool:
        """Whether its programs are processes on this computer, rather than images for a chip."""
        return self.linker_script is None

    def program(self, name: str) -> Path:
        """Returns one of the binary utilities that come with the compiler, such as objdump."""
        return utility_beside(self.compiler.require(), name)


def utility_beside(compiler: Path, name: str) -> Path:
    sibling = compiler.with_name(compiler.name.replace("gcc", name))
    # A compiler cache puts links to compilers, and to nothing else, first on PATH.
    return sibling if sibling.exists() else Path(sibling.name)


def _cortex_m_flags(board: Board) -> tuple[str, ...]:
    core = [flag for flag in board.cpu.flags if not flag.startswith("-mfloat-abi=")]
    if board.fpu:
        return (*core, "-mfloat-abi=hard", f"-mfpu={board.fpu}")
    if board.cpu.has_helium:
        # Floats are passed as if they were soft, but `soft` itself would turn Helium off.
        return (*core, "-mfloat-abi=softfp")
    return (*core, "-mfloat-abi=soft")


def _cortex_m_instructions(board: Board) -> InstructionSet:
    return thumb.instruction_set(has_fpu=board.fpu is not None, has_helium=board.cpu.has_helium)


_TOOLCHAINS = {
    Architecture.CORTEX_M: Toolchain(
        catalog.ARM_GCC,
        _cortex_m_flags,
        elf_machine="EM_ARM",
        linker_script="firmware/32_bit.ld.j2",
        instruction_set=_cortex_m_instructions,
        link_flags=("--specs=nano.specs",),
    ),
    Architecture.RV32: Toolchain(
        catalog.RISCV_GCC,
        lambda _: (*RV32IMAC.flags, "--specs=picolibc.specs"),
        elf_machine="EM_RISCV",
        linker_script="firmware/32_bit.ld.j2",
        instruction_set=lambda _: riscv.RV32,
    ),
    Architecture.AVR: Toolchain(
        catalog.AVR_GCC,
        lambda board: board.port.flags,
        elf_machine="EM_AVR",
        linker_script="firmware/avr.ld.j2",
        instruction_set=lambda board: avr.instruction_set(board.flash.size),
        # EEPROM, fuses and lock bits come after it.
        ram_window=range(0x80_0000, 0x81_0000),
    ),
    Architecture.NATIVE: Toolchain(catalog.HOST_GCC, lambda _: ()),
}


def toolchain_for(board: Board) -> Toolchain:
    return _TOOLCHAINS[board.port.architecture or board.cpu.architecture]
