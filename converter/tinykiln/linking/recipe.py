"""Running build commands, unless the cache holds exactly what they would make."""

import os
import stat
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import msgspec

from tinykiln.cache import Cache, cache_key, mark_used
from tinykiln.errors import ToolError
from tinykiln.linking import dependencies
from tinykiln.tools.tool import run, version

Command = Sequence[str | Path]


def firmware_source(path: str) -> str:
    """Returns the text of a file of `firmware/`, given its path there."""
    return files("tinykiln.firmware").joinpath(path).read_text(encoding="utf-8")


class BuildResult(NamedTuple):
    """What a build has left in its folder, and the files of this computer that it read."""

    outputs: Sequence[str]
    stamps: list[dependencies.FileStamp]


class _BuildRecord(msgspec.Struct):
    """What the cache knows of a finished build."""

    #: A digest of the outputs, which is also the name of the folder that holds them.
    digest: str
    outputs: list[str]
    #: The files of this computer that the build read, as they were then.
    dependencies: list[dependencies.FileStamp]


def reuse_or_build(key: str, build: Callable[[Path], BuildResult]) -> Path:
    """Returns the folder that holds a build's outputs. It is shared, and must not be changed.

    `build` is given an empty folder. It is not called if a build with this key is in the cache,
    with its outputs intact, and none of the files that it read has changed.
    """
    cache = Cache("builds")
    entry = cache_key(_BuildRecord.__struct_fields__, key)
    try:
        return _recall(cache, entry) or _build(cache, entry, build)
    except OSError as error:
        raise cannot_build_in(cache.directory, error) from error


def cannot_build_in(folder: Path, error: OSError) -> ToolError:
    return ToolError(
        f"cannot build in {folder}: {error.strerror}",
        hint="Set TINYKILN_CACHE to a folder with room, that you can write to.",
    )


def _recall(cache: Cache, key: str) -> Path | None:
    stored = cache.read(key)
    if stored is None:
        return None
    record = msgspec.msgpack.decode(stored, type=_BuildRecord)
    if not all(stamp.is_current() for stamp in record.dependencies):
        return None
    folder = cache.directory / record.digest
    try:
        intact = _digest(folder, record.outputs) == record.digest
    except OSError:
        return None
    mark_used(folder)
    return folder if intact else None


def _build(cache: Cache, key: str, build: Callable[[Path], BuildResult]) -> Path:
    with tempfile.TemporaryDirectory(dir=cache.directory) as scratch:
        work = Path(scratch)
        started_ns = work.stat().st_ctime_ns
        outputs, stamps = build(work)
        digest = _digest(work, outputs)
        folder = cache.directory / digest
        # Each output appears whole. Runs that race for one folder bring the same bytes.
        for name in outputs:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (work / name).replace(folder / name)
    mark_used(folder)
    # If a file changed during the build, nothing says which of its versions was read.
    if all(stamp.changed_ns <= started_ns for stamp in stamps):
        cache.write(key, msgspec.msgpack.encode(_BuildRecord(digest, list(outputs), stamps)))
    return folder


def _digest(folder: Path, outputs: Sequence[str]) -> str:
    found = {}
    for name in outputs:
        path = folder / name
        is_executable = bool(path.stat().st_mode & stat.S_IXUSR)
        found[name] = (path.read_bytes(), is_executable)
    return cache_key(found)


@dataclass(frozen=True)
class Recipe:
    """Commands that turn some sources into some outputs.

    A build is reused only if its sources, commands and environment are the same, none of the
    programs, headers and libraries that it read has changed, and its outputs are intact.
    """

    #: What is being made, for errors.
    title: str
    sources: Mapping[str, str | bytes]
    #: Stages run in turn, and the commands of each side by side, in a folder with the sources.
    stages: Sequence[Sequence[Command]]
    outputs: Sequence[str]

    def make(self) -> Path:
        """Returns the folder that holds the outputs. It is shared, and must not be changed."""
        return reuse_or_build(self._key(), self._run)

    @property
    def _commands(self) -> list[list[str]]:
        return [[str(word) for word in command] for stage in self.stages for command in stage]

    def _key(self) -> str:
        programs = {command[0] for command in self._commands}
        versions = {program: version(Path(program)) for program in programs}
        # As a `repr`, text that is not valid Unicode is safe to encode.
        invocation = repr((self._commands, dependencies.environment()))
        return cache_key(dict(self.sources), invocation, versions, self.outputs)

    def _run(self, work: Path) -> BuildResult:
        for name, content in self.sources.items():
            (work / name).parent.mkdir(parents=True, exist_ok=True)
            (work / name).write_bytes(content.encode() if isinstance(content, str) else content)

        def run_one(command: Command) -> None:
            run(
                dependencies.with_header_listing(command),
                cwd=work,
                failure=f"cannot build {self.title}",
            )

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for stage in self.stages:
                # Taking the results waits for the stage, and raises its first failure.
                list(pool.map(run_one, stage))
        return BuildResult(self.outputs, dependencies.of_build(self._commands, work))
