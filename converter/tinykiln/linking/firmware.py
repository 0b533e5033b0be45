"""A model's library, the serial runner and a board's port, linked and measured."""

import sys
from dataclasses import dataclass
from pathlib import Path

from tinykiln import progress
from tinykiln.engines import Library, TflmLibrary
from tinykiln.errors import ToolError
from tinykiln.linking import elf
from tinykiln.linking.identity import Identity
from tinykiln.linking.recipe import Command, Recipe, firmware_source
from tinykiln.linking.stack import worst_case_stack
from tinykiln.linking.tflm import runtime_for
from tinykiln.linking.toolchains import Toolchain, toolchain_for
from tinykiln.rendering import render
from tinykiln.targets import Bank, Board

_COMMON = ("main.c", "runner/runner.c", "runner/frames.c")
_HEADERS = ("port.h", "runner/runner.h", "runner/frames.h")
# Without jump tables, the code itself says where every branch goes, as the stack bound needs.
_FLAGS = ("-std=gnu99", "-ffunction-sections", "-fdata-sections", "-fno-jump-tables")
_PAINT = 0xA5


@dataclass(frozen=True)
class Firmware:
    board: Board
    library: Library
    #: Holds firmware.elf and firmware.map and, for a chip, firmware.hex and firmware.bin.
    folder: Path
    flash_bytes: int
    #: RAM for variables, arena included.
    static_bytes: int
    stack_bytes: int
    arena_bank: Bank

    @property
    def other_ram_bytes(self) -> int:
        """All but the arena. It is always in the first bank."""
        return self.static_bytes + self.stack_bytes - self.library.arena_bytes

    @property
    def elf(self) -> Path:
        return self.folder / "firmware.elf"

    @property
    def identity(self) -> Identity:
        return Identity.of(self.library, self.board)


def link(library: Library, board: Board, *, trace: bool = True, roomy: bool = False) -> Firmware:
    """Without `trace`, the hooks compile to nothing, as in an exported library.

    `roomy` links for far larger memories than the board's, to measure what does not fit them.
    """
    # How much room the first bank has left is known only after linking.
    bank = board.ram.arena_bank(library.arena_bytes, 0)
    firmware = _link(library, board, trace, roomy or bool(board.ram.banks), bank)
    better = board.ram.arena_bank(library.arena_bytes, firmware.other_ram_bytes)
    return firmware if better == bank else _link(library, board, trace, True, better)


def _link(library: Library, board: Board, trace: bool, roomy: bool, bank: Bank) -> Firmware:
    toolchain = toolchain_for(board)
    if toolchain.linker_script is None and sys.platform != "linux":
        raise ToolError(f"the board {board.name} is measured as an ELF program, which needs Linux")
    with progress.task(f"Compiling for {board.name}"):
        folder = _recipe(library, board, toolchain, trace, roomy, bank).make()
        program = folder / "firmware.elf"
        flash_bytes, static_bytes = elf.footprint(program, placed=bool(toolchain.linker_script))
        if toolchain.instruction_set and not isinstance(library, TflmLibrary):
            objdump = toolchain.program("objdump")
            stack_bytes = worst_case_stack(program, objdump, toolchain.instruction_set(board))
        else:
            # A process's stack is mostly the C library's, which is not in the ELF, and an
            # interpreter's calls go through pointers.
            stack_bytes = library.stack_bytes
    return Firmware(board, library, folder, flash_bytes, static_bytes, stack_bytes, bank)


def firmware_sources(library: Library, board: Board) -> dict[str, str]:
    """All the C and assembly, by path."""
    graph = library.graph
    settings = board.settings() | {"ARENA_BYTES": max(library.arena_bytes, 1), "PAINT": _PAINT}
    settings["ARENA_ALIGNMENT"] = library.arena_alignment
    return {
        **{f"library/{name}": text for name, text in library.files.items()},
        **{path: firmware_source(path) for path in (*_COMMON, *_HEADERS, *board.port.sources)},
        "board_settings.h": render("firmware/board_settings.h.j2", board=board, settings=settings),
        "runner/runner_model.h": render(
            "firmware/runner_model.h.j2",
            name=library.name,
            steps=max(len(library.steps), 1),
            input_bytes=[tensor.nbytes for tensor in graph.inputs.values()],
            output_bytes=[tensor.nbytes for tensor in graph.outputs.values()],
            identity=list(Identity.of(library, board).encode()),
        ),
    }


def _recipe(
    library: Library, board: Board, toolchain: Toolchain, trace: bool, roomy: bool, arena_bank: Bank
) -> Recipe:
    runtime = runtime_for(library, toolchain)
    sources = firmware_sources(library, board) | dict(runtime.sources)
    compiler, machine = toolchain.compiler.require(), toolchain.machine_flags(board)
    model_flags = [*machine, toolchain.optimization, *_FLAGS]
    if trace:
        model_flags.append(f"-D{library.name.upper()}_TRACE")
    own_flags = [*machine, "-Os", *_FLAGS, "-I."]
    if board.port.measures:
        own_flags.append("-DTINYKILN_MEASURES")

    units = [path for path in sources if path.endswith((".c", ".cpp", ".S"))]
    compiles: list[Command] = [
        [compiler, *flags, *runtime.flags_for(unit), "-c", unit, "-o", f"{unit}.o"]
        for unit in units
        for flags in [model_flags if unit.startswith("library/") else own_flags]
    ]
    linking: list[str | Path] = [
        compiler,
        *machine,
        *toolchain.link_flags,
        *(f"{unit}.o" for unit in units),
        *runtime.libraries,
    ]
    linking += ["-lm", "-Wl,--gc-sections,-Map=firmware.map", "-o", "firmware.elf"]
    stages: list[list[Command]] = [compiles, [linking]]
    outputs = ["firmware.elf", "firmware.map"]

    if toolchain.linker_script:
        bank = board.ram.all_banks.index(arena_bank)
        sources["board.ld"] = render(
            toolchain.linker_script, board=board, arena_bank=bank, spare=(1 << 22) * roomy
        )
        linking += ["-nostartfiles", "-Tboard.ld"]
        images = {"firmware.hex": "ihex", "firmware.bin": "binary"}
        objcopy = toolchain.program("objcopy")
        stages.append([[objcopy, "-O", form, "firmware.elf", to] for to, form in images.items()])
        outputs += images
    return Recipe(f"the firmware for {board.name}", sources, stages, outputs)
