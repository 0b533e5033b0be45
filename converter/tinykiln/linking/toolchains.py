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
    #: For the model. The rest of the firmware is always compiled for size.
    optimization: str
    #: Both are None where an operating system loads the program.
    linker_script: str | None = None
    instruction_set: Callable[[Board], InstructionSet] | None = None
    link_flags: tuple[str, ...] = ()

    def program(self, name: str) -> Path:
        """One of the binary utilities that come with the compiler."""
        compiler = self.compiler.require()
        sibling = compiler.name.replace("gcc", name)
        # A compiler cache puts links to compilers, and to nothing else, first on PATH.
        return (
            compiler.with_name(sibling) if compiler.with_name(sibling).exists() else Path(sibling)
        )


def _cortex_m_flags(board: Board) -> tuple[str, ...]:
    floats = ("-mfloat-abi=hard", f"-mfpu={board.fpu}") if board.fpu else ("-mfloat-abi=soft",)
    return (*board.cpu.flags, *floats)


_TOOLCHAINS = {
    Architecture.CORTEX_M: Toolchain(
        catalog.ARM_GCC,
        _cortex_m_flags,
        optimization="-O2",
        linker_script="firmware/32_bit.ld.j2",
        instruction_set=lambda board: thumb.instruction_set(has_fpu=board.fpu is not None),
        link_flags=("--specs=nano.specs",),
    ),
    Architecture.RV32: Toolchain(
        catalog.RISCV_GCC,
        lambda _: (*RV32IMAC.flags, "--specs=picolibc.specs"),
        optimization="-O2",
        linker_script="firmware/32_bit.ld.j2",
        instruction_set=lambda _: riscv.RV32,
    ),
    Architecture.AVR: Toolchain(
        catalog.AVR_GCC,
        lambda board: board.port.flags,
        optimization="-Os",
        linker_script="firmware/avr.ld.j2",
        instruction_set=lambda board: avr.instruction_set(board.flash.size),
    ),
    Architecture.NATIVE: Toolchain(catalog.HOST_GCC, lambda _: (), optimization="-O2"),
}


def toolchain_for(board: Board) -> Toolchain:
    return _TOOLCHAINS[board.port.architecture]
