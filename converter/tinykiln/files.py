"""Writing outputs without losing anything: atomically, and only over what we wrote."""

import hashlib
import os
import secrets
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from tinykiln.errors import InputError

#: File names, each with the digests of the contents that we may have left there.
_Manifest = dict[str, list[str]]


def write_file(path: Path, content: str | bytes, *, executable: bool = False) -> None:
    """Leaves either the old file or the whole new one, and makes missing folders."""
    with _reporting_failure(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.parent / f".tinykiln-{secrets.token_hex(6)}.tmp"
        try:
            # The user's umask takes permissions off these, as it does for a linker's output.
            draft.touch(0o777 if executable else 0o666)
            draft.write_bytes(_encoded(content))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def claim_marked(path: Path, mark: str, kind: str, option: str) -> None:
    """Refuses a path that holds anything but a file of ours, which starts with `mark`."""
    with suppress(OSError), path.open("rb") as file:
        if file.read(len(mark)) == mark.encode():
            return
    if os.path.lexists(path):
        raise InputError(
            f"{path} exists, and is not {kind}",
            hint=f"Move it away, or choose another name for {option}.",
        )


def write_directory(
    directory: Path,
    files: Mapping[str, str | bytes],
    *,
    owner: str,
    executables: Collection[str] = (),
) -> tuple[Path, ...]:
    """Makes `files` the outputs of `owner` in a folder that may hold other things too.

    A manifest records what each owner wrote. Its stale files go; a file that is someone else's,
    or was edited since, is never replaced or removed. Unchanged files keep their timestamps.
    Runs that write to one folder take turns, so it ends up with all the files of the last.
    """
    contents = {name: _encoded(content) for name, content in files.items()}
    with taking_turns(directory):
        _update(directory, directory / f".tinykiln-{owner}.json", contents, executables)
    return tuple(directory / name for name in contents)


@contextmanager
def taking_turns(directory: Path) -> Iterator[None]:
    """Makes a folder, and keeps other runs out of it while the block reads and replaces files."""
    with _reporting_failure(directory):
        directory.mkdir(parents=True, exist_ok=True)
        with _locked(directory):
            yield


def _update(
    directory: Path, record: Path, contents: Mapping[str, bytes], executables: Collection[str]
) -> None:
    wanted = {name: _digest(content) for name, content in contents.items()}
    recorded = _read_manifest(record)
    found = _digests_of_existing(directory, [*contents, *recorded])
    ours = {name for name, digest in found.items() if digest in recorded.get(name, ())}
    changed = {name for name in contents if found.get(name) != wanted[name]}
    obstacles = sorted(name for name in changed if name in found and name not in ours)
    if obstacles:
        raise _would_destroy(directory, obstacles, recorded)

    # Both generations are on record while files change, so a run cut short can be repeated.
    both = dict(recorded)
    for name, digest in wanted.items():
        both[name] = [*recorded.get(name, ()), digest]
    _write_manifest(record, both)
    for name, content in contents.items():
        path = directory / name
        executable = name in executables
        if name in changed or (executable and not os.access(path, os.X_OK)):
            write_file(path, content, executable=executable)
    for name in ours - contents.keys():
        (directory / name).unlink()
    _write_manifest(record, {name: [digest] for name, digest in wanted.items()})


def _digests_of_existing(directory: Path, names: Iterable[str]) -> dict[str, str | None]:
    """What exists but is no file, such as a folder or a broken link, has None for a digest."""
    found: dict[str, str | None] = {}
    for name in names:
        path = directory / name
        if path.is_file():
            found[name] = _digest(path.read_bytes())
        elif os.path.lexists(path):
            found[name] = None
    return found


def _would_destroy(directory: Path, obstacles: Iterable[str], recorded: _Manifest) -> InputError:
    evidence = []
    for name in obstacles:
        reason = "edited since it was written by it" if name in recorded else "not written by it"
        evidence.append(f"{name}: {reason}")
    return InputError(
        f"writing to {directory} would destroy files that are not tinykiln's",
        evidence=evidence,
        hint="Move them away, or choose another folder or --name.",
    )


@contextmanager
def _locked(directory: Path) -> Iterator[None]:
    """Waits until no other run is writing to a folder. The lock leaves no file behind in it."""
    if sys.platform == "win32":
        import filelock

        # Windows cannot lock a folder, but there this library removes its file again.
        with filelock.FileLock(directory / ".tinykiln.lock"):
            yield
    else:
        import fcntl

        descriptor = os.open(directory, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)


@contextmanager
def _reporting_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        in_the_way = isinstance(error, FileExistsError | NotADirectoryError)
        reason = "a file stands where a folder should be" if in_the_way else error.strerror
        raise InputError(f"cannot write {path}: {reason}") from error


def _encoded(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else content


def _digest(content: bytes) -> str:
    # Git on Windows changes the line ends of files that nobody has edited.
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def _read_manifest(record: Path) -> _Manifest:
    try:
        manifest = msgspec.json.decode(record.read_bytes(), type=_Manifest)
    except (FileNotFoundError, msgspec.DecodeError):
        return {}
    return {
        name: digests
        for name, digests in manifest.items()
        if not Path(name).is_absolute() and ".." not in Path(name).parts
    }


def _write_manifest(record: Path, manifest: _Manifest) -> None:
    write_file(record, msgspec.json.format(msgspec.json.encode(manifest, order="sorted")) + b"\n")
