"""Compiled libraries on an emulated Cortex-M55: many in one image, for one start of QEMU."""

import io
import re
import struct
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from elftools.elf.elffile import ELFFile

from benchmarks.machine import write_files
from tinykiln.cpus import CORTEX_M55
from tinykiln.engines import Library
from tinykiln.model.graph import Array
from tinykiln.tools.catalog import QEMU

_GCC = "arm-none-eabi-gcc"
_HARNESS = Path(__file__).with_name("helium_harness.c")
#: The areas lie in the board's DDR memory, with gaps between them in which an access faults.
_AREA_BYTES = 0x0400_0000
CODE = 0x6000_0000
_AREAS = {
    "CODE": CODE,
    "HARNESS_RAM": 0x6800_0000,
    "STACK": 0x7000_0000,
    "ARENA": 0x7800_0000,
    "SAMPLES": 0x8000_0000,
}
_LINKER_SCRIPT = f"""
SECTIONS {{
    .vectors 0 : {{ KEEP(*(.vectors)) }}
    .harness_ram {_AREAS["HARNESS_RAM"]:#x} : {{ helium_harness.o(.bss*) }}
    .harness {CODE:#x} : {{ helium_harness.o(.text* .rodata*) helium_libraries.o(.rodata*) }}
    .text : {{ *(.text*) }}
    .rodata : {{ *(.rodata* .data* .bss*) }}
    /DISCARD/ : {{ *(.ARM.ex*) }}
}}
"""
#: With this, time is counted in instructions, about one for each tick of SysTick. Interrupts then
#: come between any two instructions, and at the same ones in every run.
_EXACT_TIME = ("-icount", "shift=5,sleep=off")
#: The depth of the stack and the number of interrupts, which follow a library's outputs.
_COUNTS = struct.Struct("<II")


class Case(NamedTuple):
    library: Library
    #: Each has the arrays of the graph's inputs, in order.
    samples: Sequence[Sequence[Array]]


class Outcome(NamedTuple):
    #: For each edge at which the arena lay and each sample, the arrays of the graph's outputs.
    outputs: list[list[list[Array]]]
    #: The most stack that an invoke used. It includes what the core pushes for an interrupt.
    stack_bytes: int
    interrupts: int


class BrokenPromiseError(Exception):
    """A library faulted, hung, or touched memory or a register that is not its own."""


@cache
def newlib_headers() -> Path:
    library = subprocess.check_output([_GCC, "-print-file-name=libc.a"], text=True).strip()
    return Path(library).resolve().parents[1] / "include"


def compiler_command(compiler: str, flags: Sequence[str]) -> list[str]:
    """`compiler` is "gcc" or "clang". The `flags` may name another core or calling convention."""
    core_flags = list(CORTEX_M55.flags)
    # GCC links the wrong C library if it is given two cores or two calling conventions.
    for given, replaced in ((("-march=", "-mcpu="), "-mcpu="), ("-mfloat-abi=", "-mfloat-abi=")):
        if any(flag.startswith(given) for flag in flags):
            core_flags = [flag for flag in core_flags if not flag.startswith(replaced)]
    if compiler == "gcc":
        return [_GCC, *core_flags, *flags]
    target = ("--target=arm-none-eabi", "-fshort-enums", "-isystem", str(newlib_headers()))
    return [compiler, *target, *core_flags, *flags]


def _table(cases: Sequence[Case]) -> str:
    """The C that describes each library to the harness."""
    lines = ['#include "helium_harness.h"']
    lines += [f'#include "{library.name}.h"' for library, _ in cases]
    lines.append("const Library libraries[] = {")
    for library, samples in cases:
        name = library.name
        fields = [f'"{name}"']
        fields += [f"{name}_{function}" for function in ("init", "input", "output", "invoke")]
        for macro in ("ARENA_BYTES", "ARENA_ALIGNMENT", "STACK_BYTES"):
            fields.append(f"{name.upper()}_{macro}")
        fields.append(str(len(samples)))
        for tensors in (library.graph.inputs, library.graph.outputs):
            sizes = "".join(f"{tensor.nbytes}, " for tensor in tensors.values())
            fields.append(f"(const uint32_t[]){{{sizes}0}}")
        lines.append(f"{{{', '.join(fields)}}},")
    lines += ["};", f"const uint32_t library_count = {len(cases)};", ""]
    return "\n".join(lines)


class Image:
    """The libraries and `helium_harness.c`, built in an empty `folder`.

    Each library runs its samples with its arena against an edge past which any access faults:
    first its end and then, if there are two `edges`, its start.
    """

    def __init__(
        self,
        cases: Sequence[Case],
        folder: Path,
        compiler: str = "gcc",
        flags: Sequence[str] = ("-O2",),
        *,
        edges: int = 2,
        interrupts: bool = False,
    ) -> None:
        if len({case.library.name for case in cases}) < len(cases):
            raise ValueError("each library in an image needs a name of its own")
        self.cases = cases
        self.folder = folder
        self.path = folder / "image.elf"
        self._edges = edges
        self._interrupts = interrupts
        self._build(compiler, flags)
        self.elf = ELFFile(io.BytesIO(self.path.read_bytes()))
        #: The address at which each function starts, and its name.
        self.functions = {
            symbol["st_value"] & ~1: symbol.name
            for symbol in self.elf.get_section_by_name(".symtab").iter_symbols()
            if symbol["st_info"].type == "STT_FUNC"
        }

    def _build(self, compiler: str, flags: Sequence[str]) -> None:
        folder = self.folder
        sources = [path.name for case in self.cases for path in write_files(case.library, folder)]
        sections = ("-ffunction-sections", "-fdata-sections")
        command = [*compiler_command(compiler, flags), *sections, "-c", *sources]
        subprocess.run(command, cwd=folder, check=True)

        (folder / "helium_libraries.c").write_text(_table(self.cases))
        (folder / "image.ld").write_text(_LINKER_SCRIPT)
        gcc = compiler_command("gcc", [flag for flag in flags if flag.startswith("-mfloat-abi=")])
        settings = _AREAS | {"AREA_BYTES": _AREA_BYTES, "EDGES": self._edges}
        settings["INTERRUPTS"] = int(self._interrupts)
        defines = [f"-D{name}={value:#x}" for name, value in settings.items()]
        harness = [str(_HARNESS), "helium_libraries.c"]
        command = [*gcc, "-O1", *defines, f"-I{_HARNESS.parent}", "-c", *harness]
        subprocess.run(command, cwd=folder, check=True)

        objects = [f"{Path(source).stem}.o" for source in (*harness, *sources)]
        options = "-Wl,--gc-sections,-e,reset,-z,noexecstack,--no-warn-rwx-segments"
        command = [*gcc, "-nostartfiles", "-T", "image.ld", options, *objects, "-o", self.path.name]
        subprocess.run(command, cwd=folder, check=True)

    @property
    def flash_bytes(self) -> int:
        """The code and constants of the libraries, without the harness."""
        sections = [each for each in self.elf.iter_sections() if each.name in (".text", ".rodata")]
        return sum(section["sh_size"] for section in sections)

    def function_at(self, address: int) -> str:
        starts = [start for start in self.functions if start <= address]
        return self.functions[max(starts)] if starts else "no function"

    def run(self, options: Sequence[str] = (), timeout: float = 120) -> list[Outcome]:
        """Starts QEMU once, with any more `options`. Raises `BrokenPromiseError`."""
        arrays = [array for case in self.cases for sample in case.samples for array in sample]
        (self.folder / "samples.bin").write_bytes(b"".join(array.tobytes() for array in arrays))
        command = [
            *(str(QEMU.require()), "-M", "mps3-an547", "-nodefaults", "-display", "none"),
            *("-nic", "none", "-semihosting-config", "enable=on,target=native"),
            *("-device", f"loader,file=samples.bin,addr={_AREAS['SAMPLES']:#x},force-raw=on"),
            *("-kernel", self.path.name, *options),
        ]
        if self._interrupts:
            command += _EXACT_TIME
        try:
            result = subprocess.run(
                command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=timeout,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise self._failure(f"it had not finished after {timeout:g} s") from None
        if result.returncode:
            raise self._failure(result.stderr)
        return [self._outcome(case) for case in self.cases]

    def _failure(self, message: str) -> BrokenPromiseError:
        """Blames the last library for which the harness opened a file."""
        names = [case.library.name for case in self.cases]
        started = [name for name in names if (self.folder / name).exists()]
        # QEMU warns that the board's network chip is connected to nothing.
        message = "\n".join(line for line in message.splitlines() if "has no peer" not in line)
        if instruction := re.search(r"instruction (0x\w+)", message):
            message += f" in {self.function_at(int(instruction[1], 16))}"
        return BrokenPromiseError(f"{started[-1] if started else 'QEMU'}: {message}")

    def _outcome(self, case: Case) -> Outcome:
        tensors = case.library.graph.outputs.values()
        stream = io.BytesIO((self.folder / case.library.name).read_bytes())

        def read_outputs() -> list[Array]:
            return [np.frombuffer(stream.read(tensor.nbytes), tensor.dtype) for tensor in tensors]

        outputs = [[read_outputs() for _ in case.samples] for _ in range(self._edges)]
        return Outcome(outputs, *_COUNTS.unpack(stream.read()))
