"""Makes the Makefile's `.venv`, with the standard library alone.

python -m tinykiln.tools.bootstrap VENV [EXTRA | --model=MODEL] [--board=BOARD] [--base-first]
"""

import argparse
import hashlib
import importlib.util
import logging
import re
import subprocess
import sys
import venv
from pathlib import Path

from tinykiln import computer
from tinykiln.errors import ToolError
from tinykiln.tools import apt

_log = logging.getLogger(__name__)

#: The extras of pyproject.toml, each with the others that it includes. "" is the package alone.
_INCLUDED = {
    "": (),
    "litert": (),
    "keras": ("litert",),
    "onnx": ("litert",),
    "platformio": (),
    "dev": ("litert", "keras", "onnx", "platformio"),
}
#: For each extra that converts models, the package in it that only some computers can have.
_RUNTIMES = {"litert": "LiteRT", "keras": "TensorFlow", "onnx": "LiteRT"}
_CONSTRAINTS = "constraints.txt"
#: Prints the version of an environment's Python, and fails if the environment has no pip.
_PROBE = "import pip; from tinykiln import computer; print(computer.python_version())"


def bootstrap(directory: Path, extra: str, *, base_first: bool = False) -> None:
    """Installs the project in the current folder, unless that was done for this very set-up.

    With `base_first`, it makes sure that the extra can be installed, but leaves it for later.
    """
    python = _python_in(directory)
    stamp = directory / "installed.txt"
    existing_version = _version_of(python)
    version = existing_version or computer.python_version()
    _check_computer(extra, version)
    if base_first:
        extra = ""

    # The stamp holds the digest of the set-up, and then the extras that were installed for it.
    setup = _setup_digest(version)
    stamped = stamp.read_text(encoding="utf-8").split() if stamp.exists() else []
    installed = {"", *stamped[1:]} if existing_version and stamped[:1] == [setup] else set()
    if extra in installed:
        return
    # An installation that fails halfway must not pass for the one before it.
    stamp.unlink(missing_ok=True)
    if existing_version is None:
        _create(directory, python)
    _install(python, extra, constrained=version in computer.TESTED_PYTHONS)
    extras = sorted({*installed, extra, *_INCLUDED[extra]})
    stamp.write_text(" ".join([setup, *extras]), encoding="utf-8")


def extra_for(model: str, directory: Path) -> str:
    """The extra that a model needs. Only its content tells, so the package is installed first."""
    bootstrap(directory, "")
    command = [str(_python_in(directory)), "-m", "tinykiln.conversion.needed_extra", model]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout.strip()


def needs_platformio(board: str) -> bool:
    """Whether a board is one of PlatformIO's, or has a file that extends one."""
    try:
        text = Path(board).read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return board.lower().startswith("pio:")
    return re.search(r"^\s*extends\s*=\s*['\"]pio:", text, re.IGNORECASE | re.MULTILINE) is not None


def _python_in(directory: Path) -> Path:
    return directory / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def _version_of(python: Path) -> str | None:
    """None if there is no environment, or one that does not work."""
    try:
        probe = subprocess.run([python, "-c", _PROBE], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return probe.stdout.strip()


def _check_computer(extra: str, version: str) -> None:
    reason = computer.why_unpublished(_RUNTIMES.get(extra, "TensorFlow"), version)
    if extra in _RUNTIMES and reason:
        raise ToolError(
            f"this model cannot be converted here: {reason}", hint=computer.without_runtimes()
        )
    if extra == "dev" and computer.system() != computer.MAIN_SYSTEM:
        _log.warning(
            "TFLite Micro's wheel and Renode's conda package are published only for %s. "
            "The tests that need them will be skipped.",
            computer.MAIN_SYSTEM,
        )
    if extra == "dev" and reason:
        _log.warning("%s. The tests that need it will be skipped.", reason)


def _setup_digest(version: str) -> str:
    # A virtual environment holds absolute paths, so a checkout that has moved is installed again.
    digest = hashlib.sha256(bytes(Path.cwd()) + version.encode())
    for name in ("pyproject.toml", _CONSTRAINTS):
        digest.update(Path(name).read_bytes())
    return digest.hexdigest()


def _create(directory: Path, python: Path) -> None:
    # Debian and Ubuntu split this module off from Python.
    if importlib.util.find_spec("ensurepip") is None:
        apt.install([f"python3.{sys.version_info.minor}-venv"])
    _log.info("Creating %s with Python %s", directory, computer.python_version())
    # venv would keep the links that an earlier attempt made, which may be to another Python.
    for link in python.parent.glob("python*"):
        link.unlink()
    venv.create(directory, with_pip=True, symlinks=sys.platform != "win32")


def _install(python: Path, extra: str, *, constrained: bool) -> None:
    requirement = f".[{extra}]" if extra else "."
    size = ". With TensorFlow, that takes a few minutes." if extra in ("keras", "dev") else ""
    _log.info("Installing %s into %s%s", f"tinykiln{requirement[1:]}", python.parents[1], size)
    # Without --use-pep517, Debian 12's pip warns about hexdump, which has no wheel.
    command = [str(python), "-m", "pip", "install", "--disable-pip-version-check", "--use-pep517"]
    if constrained:
        command += ["--constraint", _CONSTRAINTS]
    if not sys.stderr.isatty():
        command.append("--quiet")
    if subprocess.call([*command, "--editable", requirement], stdout=sys.stderr):
        raise ToolError(f"pip could not install {requirement}")
    # pip compiles all that it copies, but not an editable package. Where Python is told to write no
    # bytecode, as in many containers, every command would otherwise compile ours again.
    subprocess.call(
        [python, "-m", "compileall", "-q", Path(__file__).parents[1]], stdout=sys.stderr
    )


def _main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("directory", type=Path)
    parser.add_argument("extra", nargs="?", default="", choices=_INCLUDED)
    parser.add_argument("--model")
    parser.add_argument("--board", default="")
    parser.add_argument("--base-first", action="store_true")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        extra = arguments.extra
        if arguments.model is not None:
            extra = extra_for(arguments.model, arguments.directory)
        bootstrap(arguments.directory, extra, base_first=arguments.base_first)
        if needs_platformio(arguments.board):
            bootstrap(arguments.directory, "platformio")
    except ToolError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.status)


if __name__ == "__main__":
    _main()
