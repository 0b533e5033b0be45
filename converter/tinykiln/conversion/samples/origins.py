"""What a folder of recordings says of where each came from, which a split must respect."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tinykiln.errors import InputError

#: Speech Commands lists the files of these parts of its split. All others are for training.
_LISTS = {"validation_list.txt": 1, "testing_list.txt": 2}
#: Speech Commands starts a name with its speaker, as in `0a7c2a8d_nohash_1.wav`.
_SPEAKER = re.compile(r"([^.]+)_nohash_")
#: Edge Impulse numbers the pieces that it has cut from one recording, as in `yes.1c0v.s2.wav`.
_PIECE = re.compile(r"([^.]+\.[^.]+)(\..+)?\.s\d+")


class Origin(NamedTuple):
    #: Who was recorded, or the longer recording that it was cut from. It is empty if unknown.
    source: str = ""
    #: Where the data has a split of its own: 0 for training, 1 for validation and 2 for test.
    part: int | None = None


def split_lists(root: Path) -> list[Path]:
    """The files in which a folder lists a split of its own, if it has them."""
    lists = [root / name for name in _LISTS]
    return lists if all(path.is_file() for path in lists) else []


def origins_of(root: Path, paths: Sequence[Path]) -> list[Origin]:
    """`root` is the folder that was given, or the only file."""
    if not split_lists(root):
        return [Origin(source_in_name(path)) for path in paths]
    parts = {root / line: part for name, part in _LISTS.items() for line in _lines(root / name)}
    return [Origin(source_in_name(path), parts.get(path, 0)) for path in paths]


def source_in_name(path: Path) -> str:
    found = _SPEAKER.search(path.stem) or _PIECE.fullmatch(path.stem)
    return found[1] if found else ""


def _lines(path: Path) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"cannot read {path} as UTF-8 text", evidence=[str(error)]) from error
    return [line.strip().replace("\\", "/") for line in text.splitlines()]
