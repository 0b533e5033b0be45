"""Compiles and links a model's library with the serial runner and a board's port."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tinykiln import progress
from tinykiln.engines import Library, TflmLibrary
from tinykiln.engines.library import STALE_WEIGHTS
from tinykiln.errors import InputError, ToolError
from tinykiln.linking import elf
from tinykiln.linking.identity import Identity
from tinykiln.linking.recipe import Command, Recipe, firmware_source
from tinykiln.linking.sketch import Sketch
from tinykiln.linking.sketch_memory import measure_sketch
from tinykiln.linking.stack import worst_case_stack
from tinykiln.linking.tflm import runtime_for
from tinykiln.linking.toolchains import toolchain_for
from tinykiln.rendering import render
from tinykiln.targets import Bank, Board, ExternalFlash
from tinykiln.targets.ports.arduino import Arduino

_COMMON_SOURCES = ("main.c", "runner/runner.c", "runner/frames.c")
_COMMON_HEADERS = ("port.h", "runner/runner.h", "runner/frames.h")
# Without jump tables, the code itself says where every branch goes, as the stack bound needs.
_FLAGS = ("-std=gnu99", "-pipe", "-ffunction-sections", "-fdata-sections", "-fno-jump-tables")
#: Start-up code fills the stack with this byte, so that its deepest use can be found later.
_STACK_PAINT = 0xA5
#: What is added to each memory, to link firmware that overflows the real ones.
_OVERFLOW_ROOM = 4 * 1024 * 1024
#: The bytes of raw values that a runner may hold to push at once. The gate counts the least, and
#: more make validation quicker.
BLOCK_SIZES = (4096, 256, 32)
#: The images that are made for a chip, with objcopy's options for each. A binary has no addresses,
#: so each memory has one of its own.
_IMAGES = {"firmware.hex": ("-Oihex",), "firmware.bin": ("-Obinary", "-R.external_flash")}
EXTERNAL_IMAGE = "firmware_external.bin"
_EXTERNAL_IMAGES = {EXTERNAL_IMAGE: ("-Obinary", "-j.external_flash")}


@dataclass(frozen=True)
class Firmware:
    board: Board
    library: Library
    #: Holds firmware.elf and firmware.map and, for a chip, firmware.hex and firmware.bin. Any
    #: weights in external flash are in the first three, and alone in firmware_external.bin.
    folder: Path
    flash_bytes: int
    #: The RAM for variables, arena included.
    static_bytes: int
    stack_bytes: int
    arena_bank: Bank
    #: How many layer checksums its runner has room for. With 0, it has no validation hooks.
    checksums: int
    #: One of `BLOCK_SIZES`. It makes no difference to a library that has no `model_push`.
    block_bytes: int = BLOCK_SIZES[-1]
    #: What is allowed for the heap of a framework. Our own ports have none.
    heap_bytes: int = 0
    #: If PlatformIO built it, the compiler that it used.
    compiler: Path | None = None

    @property
    def ram_bytes(self) -> int:
        return self.static_bytes + self.stack_bytes + self.heap_bytes

    @property
    def other_ram_bytes(self) -> int:
        """The RAM for the stack and the other variables, which are always in the first bank."""
        return self.ram_bytes - self.library.arena_bytes

    @property
    def elf(self) -> Path:
        return self.folder / "firmware.elf"

    @property
    def files(self) -> list[Path]:
        return sorted(self.folder.glob("firmware*"))

    @property
    def sketch(self) -> Sketch:
        """What it was built from, if its board is one of PlatformIO's."""
        return _sketch(self.library, self.board, self.checksums, self.block_bytes)

    @property
    def external_flash(self) -> ExternalFlash | None:
        """The board's external flash, if this firmware has weights there."""
        return _external_flash(self.library, self.board)

    @property
    def identity(self) -> Identity:
        return Identity.of(self.library, self.board)

    def require_runnable(self) -> None:
        """Raises if it was linked only to be measured, or needs a memory that it cannot start."""
        self.board.require_port()
        self.board.require_on_chip(self.arena_bank)
        if self.external_flash:
            self.board.external_flash_settings()


def link(
    library: Library,
    board: Board,
    *,
    checksums: int | None = None,
    arena_bank: Bank | None = None,
    block_bytes: int = BLOCK_SIZES[-1],
) -> Firmware:
    """Builds and measures firmware, even if it overflows the board's memories.

    By default it has a checksum for every step. With none, the library is compiled as it ships,
    without its trace calls. By default the arena goes to the fastest bank that has room for it.
    """
    if checksums is None:
        checksums = len(library.steps)
    if isinstance(board.port, Arduino):
        return _link_sketch(library, board, checksums, block_bytes)
    if toolchain_for(board).hosted and sys.platform != "linux":
        raise ToolError(f"the board {board.name} is measured as an ELF program, which needs Linux")
    with progress.task(f"Compiling for {board.name}"):
        objects = _compile(library, board, checksums, block_bytes)
        # How much room the first bank has left is known only after linking.
        bank = arena_bank or board.ram.arena_bank(library.arena_bytes, other_bytes=0)
        firmware = _link_and_measure(library, board, checksums, objects, bank)
        best_bank = board.ram.arena_bank(library.arena_bytes, firmware.other_ram_bytes)
        if arena_bank is None and best_bank != bank:
            firmware = _link_and_measure(library, board, checksums, objects, best_bank)
    return replace(firmware, block_bytes=block_bytes)


def firmware_sources(
    library: Library, board: Board, checksums: int | None = None, block_bytes: int = BLOCK_SIZES[-1]
) -> dict[str, str]:
    """Returns all the C and assembly, by path. `checksums` is as for `link`."""
    sources = {f"library/{name}": text for name, text in library.files.items()}
    paths = [*_COMMON_SOURCES, *_COMMON_HEADERS, *board.port.sources]
    settings = board.settings()
    if library.external_bytes:
        # If our port cannot start that flash, the firmware is still of use for being measured.
        with suppress(InputError):
            settings |= board.external_flash_settings() | {"STARTS_EXTERNAL_FLASH": 1}
            paths += board.port.external_flash_sources
    for path in paths:
        sources[path] = firmware_source(path)
    settings |= {
        # C has no empty arrays.
        "ARENA_BYTES": max(library.arena_bytes, 1),
        "PAINT": _STACK_PAINT,
        "ARENA_ALIGNMENT": library.arena_alignment,
    }
    sources["board_settings.h"] = render(
        "firmware/board_settings.h.j2", board=board, settings=settings
    )
    sources["runner/runner_model.h"] = render(
        "firmware/runner_model.h.j2",
        name=library.name,
        checksums=len(library.steps) if checksums is None else checksums,
        input_bytes=[tensor.nbytes for tensor in library.graph.inputs.values()],
        output_bytes=[tensor.nbytes for tensor in library.graph.outputs.values()],
        pushing=library.pushing,
        stale_weights=STALE_WEIGHTS if library.external_bytes else None,
        block_bytes=block_bytes,
        identity=list(Identity.of(library, board).encode()),
    )
    return sources


def _sketch(library: Library, board: Board, checksums: int, block_bytes: int) -> Sketch:
    assert isinstance(board.port, Arduino)
    sources = firmware_sources(library, board, checksums, block_bytes)
    portable = {path: sources[path] for path in sources if path.startswith(("library/", "runner/"))}
    return Sketch(board, board.port, library, portable, has_hooks=checksums > 0)


def _link_sketch(library: Library, board: Board, checksums: int, block_bytes: int) -> Firmware:
    sketch = _sketch(library, board, checksums, block_bytes)
    with progress.task(f"Building for {board.name} with PlatformIO"):
        folder, facts = sketch.build()
    memory = measure_sketch(sketch, folder, facts)
    return Firmware(
        memory.board,
        library,
        folder,
        memory.flash_bytes,
        memory.static_bytes,
        memory.stack_bytes,
        memory.board.ram.all_banks[0],
        checksums,
        block_bytes,
        heap_bytes=sketch.port.runtime.heap,
        compiler=Path(facts.compiler) if facts.compiler else None,
    )


def _compile(library: Library, board: Board, checksums: int, block_bytes: int) -> dict[str, bytes]:
    """Returns the object files, by path. Linking them again costs little beside this."""
    toolchain = toolchain_for(board)
    runtime = runtime_for(library, toolchain)
    sources = firmware_sources(library, board, checksums, block_bytes) | dict(runtime.sources)
    compiler = toolchain.compiler.require()
    machine_flags = toolchain.machine_flags(board)

    model_flags = [*machine_flags, board.cpu.optimization, *_FLAGS]
    if checksums:
        model_flags.append(f"-D{library.name.upper()}_TRACE")
    own_flags = [*machine_flags, "-Os", *_FLAGS, "-I."]
    if board.port.measures:
        own_flags.append("-DTINYKILN_MEASURES")

    units = [path for path in sources if path.endswith((".c", ".cpp", ".S"))]
    commands: list[Command] = []
    for unit in units:
        flags = model_flags if unit.startswith("library/") else own_flags
        commands.append([compiler, *flags, *runtime.flags_for(unit), "-c", unit, "-o", f"{unit}.o"])
    objects = [f"{unit}.o" for unit in units]
    folder = Recipe(f"the firmware for {board.name}", sources, [commands], objects).make()
    return {name: (folder / name).read_bytes() for name in objects}


def _link_and_measure(
    library: Library, board: Board, checksums: int, objects: Mapping[str, bytes], bank: Bank
) -> Firmware:
    try:
        folder = _link_recipe(library, board, objects, bank, extra_room=0).make()
    except ToolError:
        # If the cause was not an overflow, this fails in the same way.
        folder = _link_recipe(library, board, objects, bank, _OVERFLOW_ROOM).make()

    toolchain = toolchain_for(board)
    program = folder / "firmware.elf"
    external = _external_flash(library, board)
    flash_bytes, static_bytes = elf.footprint(
        program, placed=not toolchain.hosted, external=external.span if external else range(0)
    )
    if toolchain.instruction_set and not isinstance(library, TflmLibrary):
        objdump = toolchain.program("objdump")
        stack_bytes = worst_case_stack(program, objdump, toolchain.instruction_set(board))
    else:
        # A process's stack is mostly the C library's, which is not in the ELF, and an
        # interpreter's calls go through pointers.
        stack_bytes = library.stack_bytes
    return Firmware(board, library, folder, flash_bytes, static_bytes, stack_bytes, bank, checksums)


def _link_recipe(
    library: Library, board: Board, objects: Mapping[str, bytes], bank: Bank, extra_room: int
) -> Recipe:
    toolchain = toolchain_for(board)
    sources: dict[str, str | bytes] = dict(objects)
    command: list[str | Path] = [
        toolchain.compiler.require(),
        *toolchain.machine_flags(board),
        *toolchain.link_flags,
        *objects,
        *runtime_for(library, toolchain).libraries,
        "-lm",
        "-Wl,--gc-sections,-Map=firmware.map",
        "-o",
        "firmware.elf",
    ]
    conversions: list[Command] = []
    if toolchain.linker_script:
        sources["board.ld"] = render(
            toolchain.linker_script,
            board=board,
            arena_bank=board.ram.all_banks.index(bank),
            external=_external_flash(library, board),
            spare=extra_room,
        )
        command += ["-nostartfiles", "-Tboard.ld"]
        for image, options in _images(library).items():
            objcopy = toolchain.program("objcopy")
            conversions.append([objcopy, *options, "firmware.elf", image])
    title = f"the firmware for {board.name}"
    return Recipe(title, sources, [[command], conversions], _outputs(library, board))


def _external_flash(library: Library, board: Board) -> ExternalFlash | None:
    return board.require_external_flash() if library.external_bytes else None


def _images(library: Library) -> Mapping[str, tuple[str, ...]]:
    return _IMAGES | _EXTERNAL_IMAGES if library.external_bytes else _IMAGES


def _outputs(library: Library, board: Board) -> list[str]:
    names = ["firmware.elf", "firmware.map"]
    if not toolchain_for(board).hosted:
        names += _images(library)
    return sorted(names)
