"""Reading a report that was stored as JSON, to compare with."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec

from tinykiln.errors import InputError

#: Goes up only when a key is removed or changes its meaning. Users keep these files.
FORMAT_VERSION = 1
#: The key for the figures that a report took over from the file that it replaced.
EARLIER_BOARDS = "earlier_boards"

#: The JSON object of one board.
BoardEntry = dict[str, Any]

#: A report on one board has that board's keys at the top level, beside these.
_KEYS_OF_THE_WHOLE = ("generator", "format_version", "subject", "accuracy", "error", EARLIER_BOARDS)
_MAX_FILE_BYTES = 1 << 25
_HINT = "Write one with: tinykiln check --save FILE"
_Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]


@dataclass(frozen=True)
class Build:
    """What the figures came from. `model` and `plan` are digests, and None for a user's ELF."""

    model: str | None
    plan: str | None
    compiler: str | None
    tinykiln: str
    #: Whether the figures include validation hooks, as those of a file without this key do.
    counts_hooks: bool = True


class _StoredUsage(msgspec.Struct, frozen=True):
    used: _Count
    stack: _Count | None = None


class _StoredTime(msgspec.Struct, frozen=True):
    cycles: _Count | None


class StoredLayer(msgspec.Struct, frozen=True):
    name: str
    flash_bytes: _Count
    ram_bytes: _Count
    cycles: _Count
    external_flash_bytes: _Count = 0


class StoredAccuracy(msgspec.Struct, frozen=True):
    correct: _Count
    total: Annotated[int, msgspec.Meta(ge=1, le=1 << 62)]
    #: A digest of the samples and labels that it was measured on.
    data: str
    #: A digest of the files that those were read from. Older baselines have none.
    files: str | None = None

    @property
    def share(self) -> float:
        return self.correct / self.total


class StoredBoard(msgspec.Struct, frozen=True):
    """One board of a baseline. It may have more keys, which a later release added."""

    target: str
    flash: _StoredUsage
    ram: _StoredUsage
    time: _StoredTime
    linked: bool
    layers: tuple[StoredLayer, ...]
    build: Build
    passed: bool = True
    int8_accuracy: StoredAccuracy | None = None
    external_flash: _StoredUsage = _StoredUsage(used=0)


def read_baseline(path: Path) -> dict[str, StoredBoard]:
    """The boards of a baseline, by their names in lower case."""
    return {name: _stored(entry) for name, entry in read_entries(path).items()}


def read_entries(path: Path) -> dict[str, BoardEntry]:
    """As `read_baseline`, with each board's JSON object whole, to be written again."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
        if len(content) > _MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {_MAX_FILE_BYTES:,} bytes")
        if not content.strip():
            raise ValueError("it is empty, as it is when a shell redirects output to it")
        return {_stored(entry).target.lower(): entry for entry in _entries(json.loads(content))}
    except OSError as error:
        raise InputError(
            f"cannot read the baseline {path}: {error.strerror}",
            hint=f"To write it, run the same check with --save {path}",
        ) from error
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(
            f"the baseline {path} cannot be used", evidence=[str(error)], hint=_HINT
        ) from error


def _stored(entry: BoardEntry) -> StoredBoard:
    return msgspec.convert(entry, StoredBoard, strict=False)


def _entries(document: Any) -> list[BoardEntry]:
    """Where a board is there twice, the later entry is the one to compare with."""
    if not isinstance(document, dict) or "format_version" not in document:
        raise ValueError("it has no format_version, so it is not a report of `tinykiln check`")
    if (version := document["format_version"]) != FORMAT_VERSION:
        raise ValueError(
            f"it has format version {version!r}, and this release reads {FORMAT_VERSION}"
        )
    if "error" in document and "boards" not in document and "flash" not in document:
        raise ValueError("it records a check that stopped before it had any figures")
    only_board = {key: value for key, value in document.items() if key not in _KEYS_OF_THE_WHOLE}
    boards = msgspec.convert(document.get("boards", [only_board]), list[BoardEntry])
    return boards + msgspec.convert(document.get(EARLIER_BOARDS, []), list[BoardEntry])
