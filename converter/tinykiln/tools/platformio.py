"""Finds and runs PlatformIO, with its telemetry and its checks for upgrades turned off."""

import importlib.util
import logging
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from tinykiln.errors import ToolError

_log = logging.getLogger(__name__)

_QUIET = {
    "PLATFORMIO_SETTING_ENABLE_TELEMETRY": "no",
    "PLATFORMIO_DISABLE_UPGRADE_CHECK": "true",
    "PLATFORMIO_NO_ANSI": "true",
    # The linker's map and its errors are read, so they must be in English.
    "LC_ALL": "C",
}
#: These describe a project of the user's, and would move the parts of ours or pick its port.
_OF_ANOTHER_PROJECT = frozenset(
    f"PLATFORMIO_{name}"
    for name in (
        *("BOARDS_DIR", "BUILD_CACHE_DIR", "BUILD_DIR", "BUILD_SRC_FILTER", "DEFAULT_ENVS"),
        *("INCLUDE_DIR", "LIBDEPS_DIR", "LIB_DIR", "SRC_DIR", "UPLOAD_PORT", "WORKSPACE_DIR"),
    )
)
#: What PlatformIO prints when it cannot get a platform or a package.
_DOWNLOAD_FAILURES = (
    "HTTPClientError",
    "InternetConnectionError",
    "PackageException",
    "UnknownPackageError",
)
DOWNLOAD_HINT = (
    "Check the network and any proxy, and run this again. What PlatformIO has installed once "
    "works offline from then on."
)
#: It tries each of two servers six times, with pauses that no setting shortens.
OFFLINE_NOTE = "With no network, it gives up after about a minute."
#: How it announces a package, after the name of its owner.
_DOWNLOAD = re.compile(r"Manager: Installing (?:[\w-]+/)?([\w.-]+)\s")
_POLL_SECONDS = 0.5
_LINES_OF_EVIDENCE = 15
_LONGEST_LINE = 300


class PlatformIoError(ToolError):
    """A command of PlatformIO's failed. `output` is all that it printed."""

    def __init__(self, message: str, output: str, hint: str = "") -> None:
        self.output = output
        lines = [line[:_LONGEST_LINE] for line in output.splitlines() if line.strip()]
        self.is_download = any(sign in output for sign in _DOWNLOAD_FAILURES)
        if self.is_download:
            message += ": PlatformIO could not download what it needs"
            hint = DOWNLOAD_HINT
        super().__init__(message, evidence=lines[-_LINES_OF_EVIDENCE:], hint=hint)


def core_folder() -> Path:
    """Where PlatformIO keeps all that it installs."""
    folder = os.environ.get("PLATFORMIO_CORE_DIR") or Path.home() / ".platformio"
    return Path(folder).expanduser().absolute()


def folder_of(kind: str) -> Path:
    """Where it keeps its `platforms` or its `packages`."""
    folder = os.environ.get(f"PLATFORMIO_{kind.upper()}_DIR") or core_folder() / kind
    return Path(folder).expanduser().absolute()


def location() -> Path:
    """Returns its package in our own Python, or else its command. Raises if there is neither."""
    spec = importlib.util.find_spec("platformio")
    if spec and spec.origin:
        return Path(spec.origin)
    # PlatformIO's installer and its editor plug-ins make an environment of their own.
    own = [core_folder() / "penv" / scripts for scripts in ("bin", "Scripts")]
    found = shutil.which("pio", path=os.pathsep.join(map(str, [*os.get_exec_path(), *own])))
    if found is None:
        raise ToolError(
            "PlatformIO is not installed, and a pio: board needs it",
            hint="Run `pip install platformio`, or use make, which installs it.",
        )
    return Path(found).absolute()


def udev_rules() -> Path | None:
    """Its file of rules that let any user of Linux open the USB devices of boards and probes."""
    rules = location().parent / "assets/system/99-platformio-udev.rules"
    return rules if rules.is_file() else None


def settings() -> dict[str, str]:
    """The environment variables that PlatformIO is given and that it reads."""
    return {name: value for name, value in _environment().items() if name.startswith("PLATFORMIO_")}


def run(
    *arguments: str | Path,
    failure: str,
    variables: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> str:
    """Returns all that a command printed, or raises a `PlatformIoError` that says `failure`."""
    program = location()
    # -P keeps a folder named platformio, where the user is, from being taken for the package.
    start = [sys.executable, "-P", "-m", "platformio"] if program.suffix == ".py" else [program]
    try:
        child = subprocess.Popen(
            [*map(str, start), *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            env=_environment() | dict(variables or {}),
            start_new_session=True,
        )
    except OSError as error:
        raise ToolError(f"{failure}: cannot run {start[0]}: {error.strerror}") from error
    with child:
        try:
            output = _wait(child, timeout)
        except subprocess.TimeoutExpired as error:
            printed = (error.output or b"").decode(errors="replace")
            message = f"{failure}: it did not finish in {timeout:.0f} s"
            raise PlatformIoError(message, printed) from error
        finally:
            _stop(child)
    if child.returncode:
        raise PlatformIoError(failure, output)
    return output


def _wait(child: "subprocess.Popen[str]", timeout: float | None) -> str:
    """Returns its output, and meanwhile names what it downloads, which may take minutes."""
    started = time.monotonic()
    named = 0
    while True:
        try:
            return child.communicate(timeout=_POLL_SECONDS)[0]
        except subprocess.TimeoutExpired as error:
            if timeout is not None and time.monotonic() - started >= timeout:
                raise
            packages = _DOWNLOAD.findall((error.output or b"").decode(errors="replace"))
        for package in packages[named:]:
            note = "" if named else f" {OFFLINE_NOTE}"
            _log.info("PlatformIO is downloading %s.%s", package, note)
            named += 1


def _stop(child: "subprocess.Popen[str]") -> None:
    """An uploader that was left waiting would write to whichever board is plugged in next."""
    if child.poll() is not None:
        return
    with suppress(ProcessLookupError):
        if sys.platform == "win32":
            child.kill()
        else:
            os.killpg(child.pid, signal.SIGKILL)


def _environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name not in _OF_ANOTHER_PROJECT}
    # PlatformIO changes folder before it reads these, so they must not be relative.
    if kept.get("PLATFORMIO_CORE_DIR"):
        kept["PLATFORMIO_CORE_DIR"] = str(core_folder())
    for kind in ("platforms", "packages"):
        if kept.get(f"PLATFORMIO_{kind.upper()}_DIR"):
            kept[f"PLATFORMIO_{kind.upper()}_DIR"] = str(folder_of(kind))
    return kept | _QUIET
