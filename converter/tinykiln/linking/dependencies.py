"""What a build takes from this computer: programs, headers, libraries and the environment."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import msgspec

from tinykiln.tools.tool import run

#: The variables that name folders in which GCC looks for its programs, headers and libraries.
_SEARCH_VARIABLES = (
    "COMPILER_PATH",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "C_INCLUDE_PATH",
    "LIBRARY_PATH",
)
#: The others that GCC and GNU ld read, and those by which macOS and Nix choose their toolchains.
_OTHER_VARIABLES = (
    "DEVELOPER_DIR",
    "GCC_COMPARE_DEBUG",
    "GCC_EXEC_PREFIX",
    "GNUTARGET",
    "LDEMULATION",
    "LD_LIBRARY_PATH",
    "LD_RUN_PATH",
    "NIX_CFLAGS_COMPILE",
    "NIX_LDFLAGS",
    "PATH",
    "SDKROOT",
    "SOURCE_DATE_EPOCH",
)
#: The programs that GCC's driver runs to do the work.
_SUBPROGRAMS = ("cc1", "cc1plus", "as", "collect2", "ld")

_COMPILER_NAME = re.compile(r"(.+-)?gcc(\.exe)?", re.IGNORECASE)
#: In a rule for `make`, file names are parted by spaces that have no backslash before them.
_NAME_IN_RULE = re.compile(r"(?:\\ |\S)+")
_ESCAPE_IN_RULE = re.compile(r"\\([ #])|\$(\$)")
_LOADED_IN_MAP = re.compile(r"^LOAD (.+)$", re.MULTILINE)
_SPECS_READ = re.compile(r"^Reading specs from (.+)$", re.MULTILINE)


class FileStamp(msgspec.Struct, frozen=True, array_like=True):
    """Tells whether a file has changed, without reading the tens of megabytes of a toolchain."""

    path: bytes
    size: int
    modified_ns: int
    #: The system sets this at every change, even if a program puts the modification time back.
    changed_ns: int

    @classmethod
    def of(cls, path: str | bytes) -> Self:
        try:
            status = Path(os.fsdecode(path)).stat()
        except OSError:
            # That a file is missing is a fact that can change, too.
            return cls(os.fsencode(path), size=-1, modified_ns=0, changed_ns=0)
        return cls(os.fsencode(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def is_current(self) -> bool:
        return self == self.of(self.path)


def environment() -> dict[str, str | None]:
    """Returns the environment variables that can change what a toolchain makes."""
    return {name: os.environ.get(name) for name in (*_SEARCH_VARIABLES, *_OTHER_VARIABLES)}


def with_header_listing(command: Sequence[str | Path]) -> Sequence[str | Path]:
    """Makes a compiler's command also write the headers that it reads to a `.d` file."""
    return [*command, "-MD"] if _is_compiler(command[0]) else command


def of_build(commands: Sequence[Sequence[str]], work: Path) -> list[FileStamp]:
    """Returns the files that some commands read from outside `work`, the folder they ran in.

    Headers are known from the `.d` files there, and libraries from any linker's `.map` file.
    """
    paths = {*_headers(work), *_libraries(work), *_searched_folders()}
    # One command of each program is enough to ask it about.
    for program, command in {command[0]: command for command in commands}.items():
        paths.add(_located(program))
        if _is_compiler(program):
            paths.update(_parts_of_compiler(command, work))
    return [FileStamp.of(path) for path in sorted(paths) if Path(path).is_absolute()]


def _is_compiler(program: str | Path) -> bool:
    return _COMPILER_NAME.fullmatch(Path(program).name) is not None


def _located(program: str) -> str:
    return shutil.which(program) or program


def _headers(work: Path) -> Iterator[str]:
    for rule in work.rglob("*.d"):
        for name in _NAME_IN_RULE.findall(os.fsdecode(rule.read_bytes())):
            yield _ESCAPE_IN_RULE.sub(r"\1\2", name)


def _libraries(work: Path) -> Iterator[str]:
    for link_map in work.glob("*.map"):
        for name in _LOADED_IN_MAP.findall(os.fsdecode(link_map.read_bytes())):
            yield name.rstrip("\r")


def _searched_folders() -> Iterator[str]:
    """A new file in one of these may hide the one that the build found further on."""
    for name in _SEARCH_VARIABLES:
        yield from os.environ.get(name, "").split(os.pathsep)


def _parts_of_compiler(command: Sequence[str], work: Path) -> Iterator[str]:
    compiler = command[0]
    failure = f"{compiler} does not run"
    for name in _SUBPROGRAMS:
        yield _located(run([compiler, f"-print-prog-name={name}"], failure=failure).strip())
    # With this option the driver says what it would do, and does none of it.
    yield from _SPECS_READ.findall(run([*command, "-###"], cwd=work, failure=failure))
