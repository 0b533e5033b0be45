"""Finding and reading board files."""

import difflib
import os
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec

from tinykiln.cpus import cpu_named
from tinykiln.errors import InputError
from tinykiln.targets import bare
from tinykiln.targets.board import Board
from tinykiln.targets.memory import Size
from tinykiln.targets.programmers import locate_scripts
from tinykiln.targets.sizes import parse_size
from tinykiln.targets.tables import explain, read_toml

#: The name of a built-in board, the path of a board file, or a board.
BoardLike = Board | str | os.PathLike[str]

_HINT = "docs/boards.md lists every key."
#: Data sheets and tools spell these names in either case.
_SPELLING = dict.fromkeys(("core", "fpu", "family", "chip", "tool", "part", "protocol"), str.lower)
_SPELLING |= dict.fromkeys(("uart", "tx", "rx"), str.upper)

_Tables = dict[str, Any]


def list_boards() -> tuple[Board, ...]:
    """The built-in boards."""
    return tuple(_read(path) for path in _built_in().values())


def load_board(board: BoardLike) -> Board:
    """A built-in board by its name, or the user's own by the path of its TOML file."""
    if isinstance(board, Board):
        return board
    text, known = os.fspath(board), _built_in()
    if text.lower() in known:
        return _read(known[text.lower()])
    if text.lower().endswith(".toml") or os.path.isfile(text):  # noqa: PTH113 (never raises)
        return _read(Path(text), users_own=True)
    guess = difflib.get_close_matches(text.lower(), known, n=1)
    raise InputError(
        f"unknown board {text!r}",
        evidence=[f"built-in boards: {', '.join(known)}"],
        hint=f"Did you mean {guess[0]}?"
        if guess
        else "Name one, or give the path of a .toml file.",
    )


def bare_chip(core: str, flash: int | str, ram: int | str) -> Board:
    """Any chip, for `check` and `export`."""
    try:
        return _board({"name": core.lower(), "core": core.lower(), "flash": flash, "ram": ram})
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(f"cannot describe the chip: {explain(error, Board)}") from error


def _built_in() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(str(files("tinykiln.boards"))).glob("*.toml"))}


def _respelled(key: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _respelled(name, inner) for name, inner in value.items()}
    return _SPELLING[key](value) if key in _SPELLING and isinstance(value, str) else value


def _read(path: Path, users_own: bool = False) -> Board:
    try:
        tables = _tables(path)
        if users_own:
            locate_scripts(tables.get("programmer"))
        return _board({"name": path.stem} | tables)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(
            f"the board file {path} is not valid", evidence=[explain(error, Board)], hint=_HINT
        ) from error


def _tables(path: Path) -> _Tables:
    return dict(_respelled("", read_toml(path, "board", _HINT)))


def _board(tables: _Tables) -> Board:
    for memory in ("flash", "ram"):
        if isinstance(tables.get(memory), int | str):
            tables[memory] = {"size": tables[memory]}
    if "extends" in tables:
        parent, known = str(tables.pop("extends")), _built_in()
        if parent.lower() not in known:
            raise ValueError(f"it extends {parent!r}, which is none of {', '.join(known)}")
        tables = _merged(_tables(known[parent.lower()]), tables)
    elif missing := [key for key in ("core", "flash", "ram") if key not in tables]:
        raise ValueError(f"it has neither `extends` nor `{'`, `'.join(missing)}`")
    elif "port" not in tables and "programmer" not in tables:
        flash = tables.get("flash")
        size = flash.get("size", 0) if isinstance(flash, dict) else 0
        tables = _merged(bare.assumed(cpu_named(str(tables["core"])), size), tables)
    if isinstance(core := tables.get("core"), str):
        tables["core"] = cpu_named(core).name
    if tables.get("fpu") == "none":
        del tables["fpu"]
    return msgspec.convert(tables, Board, dec_hook=lambda _, size: Size(parse_size(size)))


def _merged(parent: _Tables, own: _Tables) -> _Tables:
    # Another family or tool has other keys, so none of the parent's carry over.
    if any(own.get(tag, parent.get(tag)) != parent.get(tag) for tag in ("family", "tool")):
        return own
    merged = parent | own
    for key in parent.keys() & own.keys():
        if isinstance(parent[key], dict) and isinstance(own[key], dict):
            merged[key] = _merged(parent[key], own[key])
        elif key == "protected" and isinstance(own[key], list):
            # Protecting one more range must not expose the parent's bootloader.
            merged[key] = parent[key] + own[key]
    return merged
