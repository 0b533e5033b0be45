"""A compiled library on an emulated AVR, Cortex-M0+ or RV32 core, inside this process."""

import bisect
import ctypes
import io
import subprocess
import tempfile
import weakref
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import ClassVar

import capstone
import numpy as np
import unicorn
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from unicorn import arm_const as arm
from unicorn import riscv_const as riscv

from benchmarks.machine import API, PAINT, write_files
from tinykiln.engines import Library
from tinykiln.linking.recipe import Recipe
from tinykiln.model.graph import Array
from tinykiln.tools import catalog

#: The words of the largest AVR's flash, and the cycles after which a run is taken to have hung.
_AVR_FLASH_WORDS = 1 << 17
_MOST_AVR_CYCLES = 2 * 10**9
#: The flash of the chips that Unicorn emulates.
_FLASH_BYTES = 0x0100_0000


class SmallMachine(ABC):
    """The arena starts RAM, and the stack ends it, so an overrun shows as a deep stack."""

    arena: int
    ram_end: int

    def __init__(self, library: Library, command: Sequence[str | Path], start_up: str = "") -> None:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            sources = write_files(library, folder)
            if start_up:
                (folder / "start.S").write_text(start_up)
                sources.insert(0, folder / "start.S")
            roots = [f"-Wl,--require-defined={library.name}_{function}" for function in API]
            sections = ["-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"]
            subprocess.run([*command, *sections, *roots, *sources, "-o", folder / "a"], check=True)
            elf = ELFFile(io.BytesIO((folder / "a").read_bytes()))
        self.library = library
        loaded = [
            s for s in elf.iter_sections() if s["sh_flags"] & SH_FLAGS.SHF_ALLOC and s["sh_size"]
        ]
        self.sections = [s for s in loaded if not s["sh_flags"] & SH_FLAGS.SHF_WRITE]
        if any(section.name in (".data", ".bss") for section in loaded):
            raise RuntimeError("the library takes RAM of its own")
        self.flash_bytes = sum(section["sh_size"] for section in self.sections)
        symbols = list(elf.get_section_by_name(".symtab").iter_symbols())
        self.addresses = {symbol.name: symbol["st_value"] for symbol in symbols}
        sized = (s for s in symbols if s["st_size"] and s["st_info"].type != "STT_OBJECT")
        self.functions = sorted((s["st_value"] & ~1, s.name) for s in sized)

    @abstractmethod
    def read(self, address: int, size: int) -> bytes: ...

    @abstractmethod
    def write(self, address: int, data: bytes) -> None: ...

    @abstractmethod
    def call(self, function: str, index: int = 0) -> int: ...

    @abstractmethod
    def costs(self) -> Counter[int]:
        """What the last invoke spent at each address."""

    def start(self) -> None:
        self.write(self.arena, PAINT * (self.ram_end - self.arena))
        if self.call("init"):
            raise RuntimeError("init failed")

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        for index, value in enumerate(inputs):
            self.write(self.call("input", index), value.tobytes())
        self.call("invoke")
        self.profile = Counter[str]()
        for address, cost in self.costs().items():
            self.profile[self.function_at(address)] += cost
        return [
            np.frombuffer(self.read(self.call("output", index), tensor.nbytes), tensor.dtype)
            for index, tensor in enumerate(self.library.graph.outputs.values())
        ]

    def function_at(self, address: int) -> str:
        return self.functions[bisect.bisect(self.functions, address, key=lambda f: f[0]) - 1][1]

    @property
    def stack_bytes(self) -> int:
        """The most that any call so far has used."""
        start = self.arena + self.library.arena_bytes
        return len(self.read(start, self.ram_end - start).lstrip(PAINT))


@cache
def _simavr() -> ctypes.CDLL:
    source = Path(__file__).with_name("avr_machine.c").read_text()
    build = [catalog.SIMAVR.require(), "-O2", "-shared", "-fPIC", "a.c", "-lsimavr", "-o", "a.so"]
    engine = ctypes.CDLL(
        str(Recipe("simavr", {"a.c": source}, [[build]], ["a.so"]).make() / "a.so")
    )
    engine.power_on.restype = engine.data_space.restype = ctypes.c_void_p
    return engine


class Avr(SmallMachine):
    """Costs are simavr's cycles. `ballast` is bytes of PROGMEM that are linked first."""

    #: Where RAM starts and ends, and the bytes of a return address.
    CHIPS: ClassVar = {
        "atmega328p": (0x100, 0x900, 2),
        "atmega644": (0x100, 0x1100, 2),
        "atmega1284p": (0x100, 0x4100, 2),
        "atmega2560": (0x200, 0x2200, 3),
    }
    #: The registers that a function must keep, and the address of the stack pointer.
    _PRESERVED = (*range(2, 18), 28, 29)
    _STACK_POINTER = 0x5D

    def __init__(self, library: Library, chip: str, flags: Sequence[str], ballast: int = 0) -> None:
        main = f".section .progmem.data\nballast: .fill {ballast}, 1, 0x55\n"
        main += ".text\n.global main\nmain: ldi r24, lo8(ballast)\nrjmp main\n"
        super().__init__(library, [catalog.AVR_GCC.require(), f"-mmcu={chip}", *flags], main)
        self.arena, self.ram_end, self._return_bytes = self.CHIPS[chip]
        if self.arena + library.arena_bytes >= self.ram_end:
            raise MemoryError(f"an arena of {library.arena_bytes} bytes does not fit {chip}")
        flash = b"".join(section.data() for section in self.sections)
        self._avr = ctypes.c_void_p(_simavr().power_on(chip.encode(), flash, len(flash)))
        weakref.finalize(self, _simavr().power_off, self._avr)
        self._data = _simavr().data_space(self._avr)
        self._run_from(0)
        self.start()

    def read(self, address: int, size: int) -> bytes:
        return ctypes.string_at(self._data + address, size)

    def write(self, address: int, data: bytes) -> None:
        ctypes.memmove(self._data + address, data, len(data))

    def _run_from(self, address: int) -> None:
        self._cycles = np.zeros(_AVR_FLASH_WORDS, np.uint64)
        table = ctypes.c_void_p(self._cycles.ctypes.data)
        most = ctypes.c_uint64(_MOST_AVR_CYCLES)
        if _simavr().run(self._avr, address, self.addresses["main"], table, most):
            raise RuntimeError("the library crashed or hung")

    def call(self, function: str, index: int = 0) -> int:
        top = self.ram_end - self._return_bytes
        self.write(top, (self.addresses["main"] // 2).to_bytes(self._return_bytes, "big"))
        self.write(self._STACK_POINTER, (top - 1).to_bytes(2, "little"))
        # Registers are the first 32 bytes of memory. Each is marked with its own number, and then
        # r22 to r25 are given the arguments.
        self.write(2, bytes(range(2, 32)))
        self.write(22, index.to_bytes(2, "little") + self.arena.to_bytes(2, "little"))
        self._run_from(self.addresses[f"{self.library.name}_{function}"])
        registers = self.read(0, 32)
        if registers[1] or any(registers[number] != number for number in self._PRESERVED):
            raise RuntimeError(f"{function} changed a register that it must preserve")
        return int.from_bytes(registers[24:26], "little")

    def costs(self) -> Counter[int]:
        return Counter({2 * at: int(self._cycles[at]) for at in np.flatnonzero(self._cycles)})


class _InUnicorn(SmallMachine):
    FLASH = 0x0800_0000
    arena = 0x2000_0000
    ram_end = 0x2040_0000
    #: The registers of the two arguments, the stack pointer and the return address.
    REGISTERS: tuple[int, int, int, int]
    PRESERVED: Sequence[int]
    #: The bit that is set in the addresses of code.
    THUMB = 0
    #: What taking a branch adds to its cost.
    REFILL = 0

    def __init__(self, library: Library, command: Sequence[str | Path], cpu: unicorn.Uc) -> None:
        place = f"-Wl,-Ttext={self.FLASH:#x},-e,{library.name}_invoke"
        super().__init__(library, [*command, "-nostartfiles", place])
        self.cpu = cpu
        self._return = self.FLASH + _FLASH_BYTES - 16
        cpu.mem_map(self.FLASH, _FLASH_BYTES, unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC)
        cpu.mem_map(self.arena, self.ram_end - self.arena)
        for section in self.sections:
            cpu.mem_write(section["sh_addr"], section.data())
        #: How often each basic block, as its address and size, was followed by each other.
        self.edges = Counter[tuple[tuple[int, int], tuple[int, int]]]()
        self._block = (0, 0)
        self.start()

    def count_blocks(self) -> None:
        def on_block(_cpu: object, address: int, size: int, _data: object) -> None:
            self.edges[self._block, (address, size)] += 1
            self._block = address, size

        self.cpu.hook_add(unicorn.UC_HOOK_BLOCK, on_block)
        self.cpu.ctl_flush_tb()

    def watch_alignment(self) -> list[int]:
        """A list to which the address of each unaligned access is added from now on."""
        found: list[int] = []

        def on_access(_cpu: object, _kind: int, address: int, size: int, *_: object) -> None:
            if address % size:
                found.append(address)

        self.cpu.hook_add(unicorn.UC_HOOK_MEM_READ | unicorn.UC_HOOK_MEM_WRITE, on_access)
        self.cpu.ctl_flush_tb()
        return found

    def read(self, address: int, size: int) -> bytes:
        return bytes(self.cpu.mem_read(address, size))

    def write(self, address: int, data: bytes) -> None:
        self.cpu.mem_write(address, data)

    def call(self, function: str, index: int = 0) -> int:
        values = (self.arena, index, self.ram_end, self._return | self.THUMB)
        marks = {register: 0x5A00 + register for register in self.PRESERVED}
        for register, value in (*zip(self.REGISTERS, values, strict=True), *marks.items()):
            self.cpu.reg_write(register, value)
        if function == "invoke":
            self.edges.clear()
        self.cpu.emu_start(self.addresses[f"{self.library.name}_{function}"], self._return)
        if any(self.cpu.reg_read(register) != mark for register, mark in marks.items()):
            raise RuntimeError(f"{function} changed a register that it must preserve")
        return int(self.cpu.reg_read(self.REGISTERS[0]))

    @abstractmethod
    def price(self, code: bytes) -> int:
        """What a basic block costs if it does not end by branching."""

    def costs(self) -> Counter[int]:
        costs = Counter[int]()
        for ((last_address, last_size), (address, size)), count in self.edges.items():
            price = self.price(self.read(address, size))
            if address != last_address + last_size:
                price += self.REFILL
            costs[address] += count * price
        return costs


class CortexM0Plus(_InUnicorn):
    """Costs are cycles by the processor's manual, with the fast multiplier and no wait states."""

    REGISTERS = (arm.UC_ARM_REG_R0, arm.UC_ARM_REG_R1, arm.UC_ARM_REG_SP, arm.UC_ARM_REG_LR)
    PRESERVED = tuple(getattr(arm, f"UC_ARM_REG_R{number}") for number in range(4, 12))
    THUMB = 1
    REFILL = 1

    def __init__(self, library: Library, flags: Sequence[str]) -> None:
        cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
        cpu.ctl_set_cpu_model(arm.UC_CPU_ARM_CORTEX_M0)
        machine = ["-mthumb", "-mcpu=cortex-m0plus", "--specs=nano.specs"]
        super().__init__(library, [catalog.ARM_GCC.require(), *machine, *flags], cpu)

    def price(self, code: bytes) -> int:
        decoder = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB)
        cycles = 0
        for _, _, name, operands in decoder.disasm_lite(code, 0):
            if "{" in operands:
                registers = operands.partition("{")[2].split(",")
                cycles += 1 + len(registers)
                if "pc" in operands:
                    cycles += 1
            else:
                cycles += 2 if name.startswith(("ldr", "str")) or name == "bl" else 1
        return cycles


class Rv32imac(_InUnicorn):
    """Costs are instructions of RV32IMAC."""

    REGISTERS = tuple(getattr(riscv, f"UC_RISCV_REG_{name}") for name in ("A0", "A1", "SP", "RA"))
    PRESERVED = tuple(getattr(riscv, f"UC_RISCV_REG_S{number}") for number in range(12))

    def __init__(self, library: Library, flags: Sequence[str]) -> None:
        cpu = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32)
        machine = ["-march=rv32imac", "-mabi=ilp32", "--specs=picolibc.specs"]
        memory = [f"-Wl,--defsym=__flash={self.FLASH:#x},--defsym=__flash_size={_FLASH_BYTES:#x}"]
        super().__init__(library, [catalog.RISCV_GCC.require(), *machine, *memory, *flags], cpu)

    def price(self, code: bytes) -> int:
        instructions = 0
        at = 0
        while at < len(code):
            # An instruction has 32 bits if its lowest two are set, and otherwise it has 16.
            at += 4 if code[at] & 0b11 == 0b11 else 2
            instructions += 1
        return instructions
