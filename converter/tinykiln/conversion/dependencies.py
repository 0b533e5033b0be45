"""Finds the files that a conversion read without being given them, as a compiler's `-MD` does.

Nobody can tell beforehand what a custom layer will import or open. So the worker notes each file as
it is opened, and the cache returns the result only while all of those files are unchanged.
"""

import hashlib
import os
import pickle
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import util
from pathlib import Path
from typing import Any

#: The digest of each file by its absolute path. It is None for a file that could not be read.
Dependencies = dict[bytes, str | None]

_RECORD = "dependencies.pickle"
#: What is read here describes the moment, and is never the same twice.
_SYSTEM_FOLDERS = (Path("/dev"), Path("/proc"), Path("/sys"))


def _fingerprint(path: Path) -> str | None:
    try:
        # Reading a pipe would take away what was meant for someone else.
        if not path.is_file():
            return None
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def of(paths: Iterable[bytes]) -> Dependencies:
    """The files as they are now."""
    return {path: _fingerprint(Path(os.fsdecode(path))) for path in paths}


def unchanged(dependencies: Dependencies) -> bool:
    return of(dependencies) == dependencies


def written_since(moment: float, paths: Iterable[bytes]) -> bool:
    """Whether any of the files was written or removed after a moment of `time.time`."""
    files = [Path(os.fsdecode(path)) for path in paths]
    return any(not file.exists() or file.stat().st_ctime > moment for file in files)


def collect(scratch: Path) -> Dependencies:
    """What the workers that used this scratch folder have recorded."""
    record = scratch / _RECORD
    found: Dependencies = pickle.loads(record.read_bytes()) if record.exists() else {}
    return found


@contextmanager
def recorded(scratch: Path, *, runs_user_code: bool) -> Iterator[None]:
    """Records what the enclosed code reads. It is for a worker, as its effects are permanent."""
    found = collect(scratch)
    ignored = (scratch, *_SYSTEM_FOLDERS)

    def note(name: str) -> None:
        path = Path(name).absolute()
        if bytes(path) in found or any(path.is_relative_to(folder) for folder in ignored):
            return
        # Taking the digest opens the file, and so comes here again.
        found[bytes(path)] = None
        found[bytes(path)] = _fingerprint(path)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if name := _file_read_by(event, arguments):
            note(name)

    # Keras took its defaults from this file when it was imported.
    note(str(Path(os.environ.get("KERAS_HOME") or Path.home() / ".keras", "keras.json")))
    if runs_user_code:
        # Python takes a compiled file for fresh if its source has the same size and second.
        sys.dont_write_bytecode = True
        sys.addaudithook(audit)
    yield
    (scratch / _RECORD).write_bytes(pickle.dumps(found))


def _file_read_by(event: str, arguments: tuple[Any, ...]) -> str | None:
    """The events and their arguments are those of the audit events table in Python's manual."""
    if event == "import":
        # Only a compiled extension has a file name here. Other modules are opened as files.
        extension: str | None = arguments[1]
        return extension
    if event != "open":
        return None
    file, _, flags = arguments
    if isinstance(file, int) or flags & (os.O_WRONLY | os.O_CREAT):
        return None
    name = os.fsdecode(file)
    if name.endswith(f".{sys.implementation.cache_tag}.pyc"):
        return util.source_from_cache(name)
    return name
