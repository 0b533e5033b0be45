"""Keeping results between runs, so that a damaged entry is never taken for a result."""

import hashlib
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

import msgspec
import platformdirs

from tinykiln.errors import InputError, ToolError
from tinykiln.files import write_file

#: An entry that nobody has read for this long is removed.
_KEEP_SECONDS = 14 * 24 * 3600
_SEAL_BYTES = hashlib.sha256().digest_size


def cache_directory(kind: str) -> Path:
    """Makes and returns a folder of the user's cache, which `TINYKILN_CACHE` moves."""
    root = os.environ.get("TINYKILN_CACHE") or platformdirs.user_cache_dir("tinykiln")
    directory = Path(root, kind).absolute()
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ToolError(
            f"cannot make the cache folder {directory}: {error.strerror}",
            hint="Set TINYKILN_CACHE to a folder that you can write to.",
        ) from error
    return directory


def cache_key(*facts: object) -> str:
    """Makes a key from everything that can change a result.

    The facts may be numbers, text, bytes, paths, and containers or dataclasses of those.
    """
    encoded = msgspec.msgpack.encode(facts, order="sorted", enc_hook=_encode_path)
    return hashlib.sha256(encoded).hexdigest()[:32]


def _encode_path(path: Path) -> bytes:
    return os.fsencode(path)


class Cache:
    """One kind of result, as bytes under keys from `cache_key`. Parallel runs can share it.

    Each entry is a file that starts with a seal, which is a digest of its key and its content. An
    entry that was cut short, changed or renamed does not match its seal, and counts as missing.
    """

    def __init__(self, kind: str) -> None:
        self.directory = cache_directory(kind)

    def read(self, key: str) -> bytes | None:
        """Returns exactly what was written under this key, or else None."""
        entry = self.directory / key
        try:
            stored = entry.read_bytes()
        except OSError:
            return None
        content = stored[_SEAL_BYTES:]
        if stored[:_SEAL_BYTES] != _seal(key, content):
            return None
        mark_used(entry)
        return content

    def write(self, key: str, content: bytes) -> None:
        """Stores an entry if it can. A full or read-only cache costs time, but fails no run."""
        with suppress(InputError, OSError):
            write_file(self.directory / key, _seal(key, content) + content)
            self._remove_unused()

    def _remove_unused(self) -> None:
        oldest_to_keep = time.time() - _KEEP_SECONDS
        for path in self.directory.iterdir():
            # Another run may be removing it too.
            with suppress(OSError):
                if path.stat().st_mtime >= oldest_to_keep:
                    continue
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()


def mark_used(path: Path) -> None:
    """Puts off the removal of a file or folder in the directory of a `Cache`."""
    with suppress(OSError):
        os.utime(path)


def _seal(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()
