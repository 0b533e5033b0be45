"""Finds and runs the programs that tinykiln depends on, such as compilers and emulators."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import platformdirs

from tinykiln import computer
from tinykiln.errors import ToolError
from tinykiln.tools import apt


@dataclass(frozen=True)
class Tool:
    """A program, with the packages that provide it."""

    #: What messages call it.
    name: str
    #: The name of its executable.
    program: str
    #: What provides it on Debian and Ubuntu, with Homebrew, and on conda-forge.
    apt: tuple[str, ...] = ()
    brew: str = ""
    conda: str = ""
    #: What to do on a system for which its conda package is not published.
    elsewhere: str = ""
    #: PlatformIO's package of it.
    platformio: str = ""
    #: For a compiler, source that it must accept with `probe_flags`. This proves that its
    #: libraries are installed too, since they come in packages of their own.
    probe: str = ""
    probe_flags: tuple[str, ...] = ()
    language: str = "c"

    @property
    def prefix(self) -> Path:
        """Where its conda package is installed."""
        root = os.environ.get("TINYKILN_TOOLS") or platformdirs.user_data_dir("tinykiln")
        return Path(root, self.program).absolute()

    @property
    def unfinished(self) -> Path:
        """A file that exists while its conda package is installed, and after that was cut short."""
        return self.prefix.with_suffix(".unfinished")

    def is_published(self) -> bool:
        """Whether the package that we would install exists for this computer."""
        return not self.conda or computer.system() == computer.MAIN_SYSTEM

    def find(self) -> Path | None:
        """Looks in our own installation, on PATH, and then among PlatformIO's packages."""
        folders = [self.prefix / "bin"] if self._is_in_prefix() else []
        folders += map(Path, os.get_exec_path())
        if self.platformio:
            core = Path(os.environ.get("PLATFORMIO_CORE_DIR") or Path.home() / ".platformio")
            for package in sorted(core.glob(f"packages/{self.platformio}*")):
                folders += [package / "bin", package]
        found = shutil.which(self.program, path=os.pathsep.join(map(str, folders)))
        return Path(found).absolute() if found else None

    def works(self) -> bool:
        path = self.find()
        return path is not None and (not self.probe or _compiles(path, self))

    def require(self) -> Path:
        path = self.find()
        if path is None or not self.works():
            raise self.not_installed()
        return path

    def not_installed(self) -> ToolError:
        if self.is_published():
            return ToolError(f"{self.name} is not installed", hint=how_to_install([self]))
        return ToolError(
            f"{self.name} is not installed, and its conda package is published only for "
            f"{computer.MAIN_SYSTEM}",
            evidence=[f"this computer is {computer.system()}"],
            hint=self.elsewhere,
        )

    def _is_in_prefix(self) -> bool:
        """Whether our own installation is whole, and of the version that we ask for."""
        if not self.conda or self.unfinished.exists():
            return False
        # conda records each package as conda-meta/NAME-VERSION-BUILD.json.
        name_and_version = self.conda.replace("=", "-")
        return any(self.prefix.glob(f"conda-meta/{name_and_version}[.-]*.json"))


def apt_packages(tools: Sequence[Tool]) -> list[str]:
    """Lists each package once, in the order of the tools."""
    return list(dict.fromkeys(package for tool in tools for package in tool.apt))


def how_to_install(tools: Sequence[Tool]) -> str:
    if all(tool.conda for tool in tools):
        return "Run: tinykiln setup"
    if apt.available():
        return f"Run `tinykiln setup`, or: {apt.command_for_users(apt_packages(tools))}"
    if sys.platform == "darwin" and all(tool.brew for tool in tools):
        return f"Run: brew install {' '.join(tool.brew for tool in tools)}"
    if all(tool.platformio for tool in tools):
        packages = [f"--tool platformio/{tool.platformio}" for tool in tools]
        return f"Run: pio pkg install --global {' '.join(packages)}"
    return f"Install {', '.join(tool.name for tool in tools)}, on PATH."


def run(
    command: Sequence[str | Path],
    *,
    failure: str,
    cwd: Path | None = None,
    stdin: str = "",
    timeout: float | None = None,
) -> str:
    """Returns a command's output. If it fails, a ToolError says `failure` and shows the end."""
    try:
        result = subprocess.run(
            command,
            cwd=cwd,
            input=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            env=os.environ | {"LC_ALL": "C"},
            timeout=timeout,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        raise ToolError(f"{failure}: it did not finish in {timeout:.0f} s") from error
    except OSError as error:
        raise ToolError(f"{failure}: cannot run {command[0]}: {error.strerror}") from error
    if result.returncode:
        lines = [line[:200] for line in result.stdout.splitlines() if line.strip()]
        raise ToolError(failure, evidence=lines[-15:])
    return result.stdout


@cache
def version(program: Path) -> str:
    return run([program, "--version"], failure=f"{program} does not run")


_proven: set[Tool] = set()


def _compiles(compiler: Path, tool: Tool) -> bool:
    # Only success is remembered, since set-up may yet install what is missing.
    if tool not in _proven:
        try:
            command = [str(compiler), f"-x{tool.language}", "-", *tool.probe_flags]
            run(command, stdin=tool.probe, failure="")
        except ToolError:
            return False
        _proven.add(tool)
    return True
