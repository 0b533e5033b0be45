"""A compiled library on an emulated Cortex-M4 or M7, inside this process."""

import io
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import unicorn
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from unicorn import arm_const as arm

from tinykiln.arithmetic import round_up
from tinykiln.cpus import Cpu
from tinykiln.engines import Library
from tinykiln.model.graph import Array

FLASH = 0x0800_0000
STACK = 0x2000_0000
ARENA = 0x3000_0000
_PAGE = 4096
_STACK_BYTES = 64 * 1024
#: RAM is filled with this, so that what was written shows afterwards.
PAINT = b"\xc9"
API = ("init", "input", "output", "invoke")
_PRESERVED = [getattr(arm, f"UC_ARM_REG_R{number}") for number in range(4, 12)]


def write_files(library: Library, folder: Path) -> list[Path]:
    """Gives the files that are to be compiled."""
    for name, text in library.files.items():
        (folder / name).write_text(text)
    return [folder / name for name in library.files if not name.endswith(".h")]


def link(library: Library, core: Cpu, flags: Sequence[str] = ("-O2",)) -> bytes:
    """The library alone as an ELF file, with nothing that its API does not need."""
    with tempfile.TemporaryDirectory() as temporary:
        elf = Path(temporary, "library.elf")
        roots = [f"-Wl,--require-defined={library.name}_{function}" for function in API]
        subprocess.run(
            [
                *("arm-none-eabi-gcc", *core.flags, *flags, "-ffunction-sections"),
                *("-fdata-sections", "-nostartfiles", *roots, *write_files(library, elf.parent)),
                *(f"-Wl,--gc-sections,-Ttext={FLASH:#x},-e,{library.name}_invoke", "-o", elf),
            ],
            check=True,
        )
        return elf.read_bytes()


def _unicorn_model(core: Cpu) -> int:
    """Unicorn's number for the core that GCC is told to generate code for."""
    (name,) = [flag.removeprefix("-mcpu=") for flag in core.flags if flag.startswith("-mcpu=")]
    return getattr(arm, f"UC_CPU_ARM_{name.upper().replace('-', '_')}")


def _pages(size: int) -> int:
    return (size // _PAGE + 1) * _PAGE


class Machine:
    """Only the arena and the stack can be written, so a library with globals faults."""

    def __init__(self, library: Library, core: Cpu, elf_bytes: bytes) -> None:
        self.library = library
        elf = ELFFile(io.BytesIO(elf_bytes))
        sections = [
            s for s in elf.iter_sections() if s["sh_flags"] & SH_FLAGS.SHF_ALLOC and s["sh_size"]
        ]
        self.flash_bytes = sum(section["sh_size"] for section in sections)
        symbols = list(elf.get_section_by_name(".symtab").iter_symbols())
        self.functions = {s.name: s["st_value"] for s in symbols if s["st_info"].type == "STT_FUNC"}
        self.flash_end = max(s["sh_addr"] + s["sh_size"] for s in sections)
        self._return = round_up(self.flash_end, 4) + 4

        self.cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
        self.cpu.ctl_set_cpu_model(_unicorn_model(core))
        readable = unicorn.UC_PROT_READ
        self.cpu.mem_map(FLASH, _pages(self._return - FLASH), readable | unicorn.UC_PROT_EXEC)
        for section in sections:
            self.cpu.mem_write(section["sh_addr"], section.data())
        for start, size in ((STACK, _STACK_BYTES), (ARENA, _pages(library.arena_bytes))):
            self.cpu.mem_map(start, size, readable | unicorn.UC_PROT_WRITE)
            self.cpu.mem_write(start, PAINT * size)
        if self.call("init"):
            raise RuntimeError("init failed")

    def call(self, function: str, index: int = 0) -> int:
        before = {register: 0x5A00 + register for register in _PRESERVED}
        before[arm.UC_ARM_REG_SP] = STACK + _STACK_BYTES
        arguments = {arm.UC_ARM_REG_R0: ARENA, arm.UC_ARM_REG_R1: index}
        for register, value in (before | arguments | {arm.UC_ARM_REG_LR: self._return | 1}).items():
            self.cpu.reg_write(register, value)
        self.cpu.emu_start(self.functions[f"{self.library.name}_{function}"], self._return)
        if any(self.cpu.reg_read(register) != value for register, value in before.items()):
            raise RuntimeError(f"{function} changed a register that it must preserve")
        return int(self.cpu.reg_read(arm.UC_ARM_REG_R0))

    def write_inputs(self, inputs: Sequence[Array]) -> None:
        for index, value in enumerate(inputs):
            self.cpu.mem_write(self.call("input", index), value.tobytes())

    def read_outputs(self) -> list[Array]:
        size = self.library.arena_bytes
        if self.cpu.mem_read(ARENA + size, _pages(size) - size).strip(PAINT):
            raise RuntimeError("the library wrote past its arena")
        return [
            np.frombuffer(self.cpu.mem_read(self.call("output", index), t.nbytes), t.dtype)
            for index, t in enumerate(self.library.graph.outputs.values())
        ]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        self.write_inputs(inputs)
        self.call("invoke")
        return self.read_outputs()

    @property
    def stack_bytes(self) -> int:
        """The most that any call so far has used."""
        return len(self.cpu.mem_read(STACK, _STACK_BYTES).lstrip(PAINT))
