"""Running build commands once: results are kept by their sources, commands and tools."""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from tinykiln.cache import cache_directory
from tinykiln.errors import ToolError
from tinykiln.tools.tool import run, version

Command = Sequence[str | Path]

_KEEP_SECONDS = 14 * 24 * 3600


def firmware_source(path: str) -> str:
    """A file of `firmware/`, by its path there."""
    return files("tinykiln.firmware").joinpath(path).read_text(encoding="utf-8")


@dataclass(frozen=True)
class Recipe:
    #: What is being made, for errors.
    title: str
    sources: Mapping[str, str]
    #: Stages run in turn, and the commands of each side by side, in a folder with the sources.
    stages: Sequence[Sequence[Command]]
    outputs: Sequence[str]

    def make(self) -> Path:
        """The folder that holds the outputs. It is shared, and must not be changed."""
        cache = cache_directory("builds")
        folder = cache / self._key()
        try:
            if not self._is_in(folder):
                with tempfile.TemporaryDirectory(dir=cache) as work:
                    self._publish(self._run(Path(work)), folder)
                _prune(cache)
            os.utime(folder)
        except OSError as error:
            raise ToolError(
                f"cannot build in {cache}: {error.strerror}",
                hint="Set TINYKILN_CACHE to a folder with room, that you can write to.",
            ) from error
        return folder

    def _key(self) -> str:
        commands = [[str(word) for word in command] for stage in self.stages for command in stage]
        versions = [version(Path(tool)) for tool in sorted({command[0] for command in commands})]
        content = repr((sorted(self.sources.items()), commands, versions, self.outputs))
        return hashlib.sha256(content.encode()).hexdigest()[:32]

    def _is_in(self, folder: Path) -> bool:
        return all((folder / name).is_file() for name in self.outputs)

    def _run(self, work: Path) -> Path:
        for name, text in self.sources.items():
            (work / name).parent.mkdir(parents=True, exist_ok=True)
            (work / name).write_text(text, encoding="utf-8")
        failure = f"cannot build {self.title}"
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for stage in self.stages:
                list(pool.map(lambda command: run(command, cwd=work, failure=failure), stage))
        result = Path(tempfile.mkdtemp(dir=work))
        for name in self.outputs:
            (work / name).rename(result / name)
        return result

    def _publish(self, result: Path, folder: Path) -> None:
        """Outputs appear whole. Runs that race make the same bytes, so either may win."""
        folder.mkdir(exist_ok=True)
        for name in self.outputs:
            (result / name).replace(folder / name)


def _prune(cache: Path) -> None:
    for folder in cache.iterdir():
        with suppress(OSError):
            if folder.stat().st_mtime < time.time() - _KEEP_SECONDS:
                shutil.rmtree(folder)
