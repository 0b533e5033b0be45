"""Writing outputs without losing anything: atomically, and only over what we wrote."""

import hashlib
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import msgspec

from tinykiln.errors import InputError

#: File names, each with the digests of the contents that we may have left there.
_Manifest = dict[str, list[str]]


def write_file(path: Path, content: str | bytes) -> None:
    """Leaves either the old file or the whole new one, and makes missing folders."""
    with _writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.parent / f".tinykiln-{secrets.token_hex(6)}.tmp"
        try:
            draft.write_bytes(_encoded(content))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def write_directory(
    directory: Path, files: Mapping[str, str | bytes], *, owner: str
) -> tuple[Path, ...]:
    """Makes `files` the outputs of `owner` in a folder that may hold other things too.

    A manifest records what each owner wrote. Its stale files go; a file that is someone else's,
    or was edited since, is never replaced or removed. Unchanged files keep their timestamps.
    """
    contents = {name: _encoded(content) for name, content in files.items()}
    digests = {name: _digest(content) for name, content in contents.items()}
    record = directory / f".tinykiln-{owner}.json"
    with _writing(directory):
        before = _read_manifest(record)
        found = {
            name: _digest(path.read_bytes()) if path.is_file() else ""
            for name in (*contents, *before)
            if os.path.lexists(path := directory / name)
        }
        ours = {name for name, digest in found.items() if digest in before.get(name, ())}
        changed = [name for name in contents if found.get(name) != digests[name]]
        if obstacles := [name for name in changed if name in found and name not in ours]:
            raise InputError(
                f"writing to {directory} would destroy files that are not tinykiln's",
                evidence=(
                    f"{name}: {'edited since it was' if name in before else 'not'} written by it"
                    for name in obstacles
                ),
                hint="Move them away, or choose another folder or --name.",
            )

        # Both generations are on record while files change, so a run cut short can be repeated.
        after = {name: [digest] for name, digest in digests.items()}
        both = {name: before.get(name, []) + after.get(name, []) for name in before | after}
        _write_manifest(record, both)
        for name in changed:
            write_file(directory / name, contents[name])
        for name in ours - contents.keys():
            (directory / name).unlink()
        _write_manifest(record, after)
    return tuple(directory / name for name in contents)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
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
