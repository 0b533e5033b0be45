"""The runner as an Arduino sketch, in a PlatformIO project that is kept from build to build."""

import json
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path

import filelock
import msgspec

from tinykiln.cache import Cache, cache_key, mark_used
from tinykiln.engines import Library
from tinykiln.linking import dependencies
from tinykiln.linking.recipe import BuildResult, cannot_build_in, firmware_source, reuse_or_build
from tinykiln.rendering import render
from tinykiln.targets import Board
from tinykiln.targets.arduino import clock_hz
from tinykiln.targets.manifests import Manifest, find_manifest
from tinykiln.targets.ports.arduino import Arduino
from tinykiln.targets.programmers import PlatformIoSettings
from tinykiln.tools import platformio

_TEMPLATES = "firmware/platformio"
_SCRIPT = "tinykiln_sketch.py"
_SOURCE_FOLDERS = ("library", "runner", "src")
#: What a platform may make of the ELF file, for its uploader.
_IMAGE_SUFFIXES = (".hex", ".bin", ".uf2", ".zip")
#: How GNU ld, and the assertions in cores' linker scripts, say that a memory is too small.
_OVERFLOW = re.compile(
    r"overflowed|will not fit|does not fit|is not within region|location counter backwards"
    r"|relocation truncated to fit"
)
#: The arena of firmware that is too large to link, and so is only measured.
TOKEN_ARENA_BYTES = 16


class SketchFacts(msgspec.Struct):
    """What the project's script noted during a build."""

    elf: str
    compiler: str | None
    #: The most flash, once the platform has allowed for a bootloader or a partition table.
    flash_bytes: int
    #: If it did not link, what the linker said. The ELF file then has a token arena.
    overflow: list[str] = []


def with_weights_in_flash(library: Library, board: Board) -> Library:
    """Marks the constants, if the board's core would otherwise copy them all to RAM."""
    if not isinstance(board.port, Arduino) or not board.port.runtime.weights_section:
        return library
    header = f"{library.name}.h"
    marked = render(
        "firmware/weights_section.h.j2",
        board=board,
        name=library.name,
        section=board.port.runtime.weights_section,
        text=library.files[header],
    )
    return replace(library, files={**library.files, header: marked})


def _stack_allowance(library: Library, port: Arduino) -> int:
    """The stack that the sketch should need: the model's bound, and a share for all else."""
    return library.stack_bytes + port.runtime.core_stack


def thread_stack(library: Library, port: Arduino) -> int:
    """The size of the stack of the sketch's thread, or 0 if the core has no threads."""
    runtime = port.runtime
    if runtime.stack_can_grow:
        return max(runtime.thread_stack, _stack_allowance(library, port) + runtime.thread_entry)
    return runtime.thread_stack


@dataclass(frozen=True)
class Sketch:
    """One firmware for a board whose port is an Arduino core."""

    board: Board
    port: Arduino
    library: Library
    #: The C of the library and the runner, by path.
    sources: Mapping[str, str]
    has_hooks: bool

    def build(self) -> tuple[Path, SketchFacts]:
        """Returns the folder of the outputs, which are reused without starting PlatformIO."""
        manifest = find_manifest(self.port.id)
        invocation = repr((platformio.settings(), dependencies.environment()))
        key = cache_key(self._files(manifest), invocation, manifest.path, platformio.location())
        folder = reuse_or_build(key, lambda work: self._build(manifest, work))
        return folder, msgspec.json.decode((folder / "facts.json").read_bytes(), type=SketchFacts)

    def upload(self, port: str, variables: Mapping[str, str], timeout: float) -> str:
        """Has PlatformIO write this firmware to the board at a port. Returns all that it said."""
        manifest = find_manifest(self.port.id)
        with self._project(manifest) as project:
            _lay_out(project, self._files(manifest))
            return platformio.run(
                *("run", "--project-dir", project, "--target", "upload", "--upload-port", port),
                failure=f"cannot program {self.board.name}",
                variables=variables,
                timeout=timeout,
            )

    def _build(self, manifest: Manifest, work: Path) -> BuildResult:
        failure = f"cannot build the firmware for {self.board.name}"
        with self._project(manifest) as project:
            command = ("run", "--silent", "--project-dir", project)
            overflow = []
            try:
                _lay_out(project, self._files(manifest))
                platformio.run(*command, failure=failure)
            except platformio.PlatformIoError as error:
                overflow = list(filter(_OVERFLOW.search, error.output.splitlines()))
                if not overflow:
                    raise
                _lay_out(project, self._files(manifest, only_to_measure=True))
                platformio.run(*command, "--target", "checkprogsize", failure=failure)

            facts = msgspec.json.decode((project / "facts.json").read_bytes(), type=SketchFacts)
            facts.overflow = overflow
            made = {"firmware.elf": Path(facts.elf), "firmware.map": project / "firmware.map"}
            for suffix in () if overflow else _IMAGE_SUFFIXES:
                made[f"firmware{suffix}"] = Path(facts.elf).with_suffix(suffix)
            outputs = [name for name, path in made.items() if path.exists()]
            for name in outputs:
                shutil.copy(made[name], work / name)
            (work / "facts.json").write_bytes(msgspec.json.encode(facts))
            return BuildResult([*outputs, "facts.json"], _stamps(project, manifest, facts))

    @contextmanager
    def _project(self, manifest: Manifest) -> Iterator[Path]:
        """All models share one project for a board, so that its core is compiled only once."""
        key = cache_key(self._configuration(manifest), manifest.path)
        folder = Cache("builds").directory / f"platformio-{key[:12]}"
        try:
            folder.mkdir(exist_ok=True)
            mark_used(folder)
            with filelock.FileLock(folder / "lock"):
                yield folder
        except OSError as error:
            raise cannot_build_in(folder, error) from error

    def _configuration(self, manifest: Manifest) -> str:
        """Every value in it is a number, or has matched a pattern that leaves it plain text."""
        uploader = self.board.programmer
        is_usual_clock = self.board.clock_hz == clock_hz(manifest.read())
        return render(
            f"{_TEMPLATES}/platformio.ini.j2",
            manifest=manifest,
            script=_SCRIPT,
            defines=self.port.defines,
            clock_hz=None if is_usual_clock else self.board.clock_hz,
            uploader=uploader if isinstance(uploader, PlatformIoSettings) else None,
        )

    def _files(self, manifest: Manifest, *, only_to_measure: bool = False) -> dict[str, str]:
        library = self.library
        # Each C file is named for the library that it holds, and a monitor wraps one in another.
        prefixes = [Path(name).stem.upper() for name in library.files if name.endswith(".c")]
        library_defines = [f"{prefix}_YIELD=tinykiln_yield" for prefix in sorted(prefixes)]
        if self.has_hooks:
            library_defines.append(f"{library.name.upper()}_TRACE")
        # With this in every command, no object can outlast a change to a header that it read.
        digest = f"TINYKILN_SOURCES=0x{cache_key(dict(self.sources))[:16]}"
        flags = {
            "library": {
                # With jump tables, the stack could not be followed through the code.
                "options": [self.board.cpu.optimization, "-fno-jump-tables"],
                "defines": [*library_defines, digest],
            },
            "runner": {"options": ["-Os"], "defines": ["TINYKILN_MEASURES", digest]},
        }

        thread = thread_stack(library, self.port)
        painted = _stack_allowance(library, self.port)
        # The size of a stack that is a variable differs by board, and the sketch looks it up.
        if thread and not self.port.runtime.stack_symbol:
            painted = thread - self.port.runtime.thread_entry
        settings = self.board.settings() | {
            "ARENA_BYTES": TOKEN_ARENA_BYTES if only_to_measure else max(library.arena_bytes, 1),
            "ARENA_ALIGNMENT": library.arena_alignment,
            "THREAD_STACK_BYTES": thread,
            "THREAD_ENTRY_BYTES": self.port.runtime.thread_entry,
            "PAINTED_BYTES": painted,
        }
        sketch = render(
            f"{_TEMPLATES}/main.cpp.j2",
            settings=settings,
            has_tinyusb=self.port.runtime_name == "nrf52" and self.port.chip != "nrf52832",
            text=firmware_source("ports/arduino.cpp"),
        )
        script = files("tinykiln.templates").joinpath(f"{_TEMPLATES}/{_SCRIPT}")
        return {
            **self.sources,
            "src/main.cpp": sketch,
            "platformio.ini": self._configuration(manifest),
            _SCRIPT: script.read_text(encoding="utf-8"),
            "sketch.json": json.dumps({"folders": flags, "only_to_measure": only_to_measure}),
        }


def _lay_out(project: Path, contents: Mapping[str, str]) -> None:
    """SCons goes by the contents of files, so writing one again does not rebuild it."""
    for folder in _SOURCE_FOLDERS:
        shutil.rmtree(project / folder, ignore_errors=True)
    (project / "facts.json").unlink(missing_ok=True)
    for name, text in contents.items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_bytes(text.encode())


def _stamps(project: Path, manifest: Manifest, facts: SketchFacts) -> list[dependencies.FileStamp]:
    """What the build read: the core, the compiler, the platform and PlatformIO itself."""
    commands = [[facts.compiler]] if facts.compiler else []
    own = bytes(project.resolve()), bytes(project)
    stamps = dependencies.of_build(commands, project)
    stamps = [stamp for stamp in stamps if not stamp.path.startswith(own)]

    platform = manifest.platform.folder
    packages = platformio.folder_of("packages")
    paths = [platformio.location(), manifest.path, packages, *packages.glob("*/package.json")]
    for pattern in ("platform.*", "builder/**/*.py", "**/*.ld"):
        paths += platform.glob(pattern)
    return stamps + [dependencies.FileStamp.of(str(path)) for path in paths]
