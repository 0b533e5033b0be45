"""Bench files, which say what boards are attached and how each is reached."""

import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec

from tinykiln.device.failures import MissingBoardError
from tinykiln.device.ports import PROBE, Unit, locate, same_port
from tinykiln.errors import InputError
from tinykiln.targets import Board, load_board
from tinykiln.targets.tables import explain, read_toml

_log = logging.getLogger(__name__)

_HINT = (
    'Give each board a table such as [left], with board = "stm32f7" and probe = "..." or '
    'port = "...", all in quotes.'
)
_Word = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00]+\Z")]


class _Entry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    board: _Word
    probe: Annotated[str, msgspec.Meta(pattern=PROBE)] | None = None
    port: _Word | None = None
    program: tuple[_Word, ...] = ()


@dataclass(frozen=True)
class Bench:
    path: Path
    #: By the names of their tables.
    entries: dict[str, tuple[Board, _Entry]]

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        file, entries = Path(path), {}
        for name, table in read_toml(file, "bench", _HINT).items():
            try:
                entry = msgspec.convert(_tidied(table), _Entry)
            except msgspec.ValidationError as error:
                raise _invalid(file, f"[{name}]: {explain(error, _Entry)}") from error
            own_file = file.parent / entry.board
            is_file = entry.board.lower().endswith(".toml")
            entries[name] = load_board(own_file if is_file else entry.board), entry
        if not entries:
            raise _invalid(file, "it lists no board")
        seen: dict[tuple[str, str], str] = {}
        for name, (_, entry) in entries.items():
            for key, value in ("probe", (entry.probe or "").lower()), ("port", entry.port):
                if value and (other := seen.setdefault((key, value), name)) != name:
                    raise _invalid(file, f"[{other}] and [{name}] have the same {key}")
        return cls(file, entries)

    @property
    def boards(self) -> list[Board]:
        """One of each kind."""
        return list({board.name: board for board, _ in self.entries.values()}.values())

    @property
    def user_scripts(self) -> tuple[str, ...]:
        """The commands and scripts that programming its boards may run, as the user gave them."""
        scripts: list[str] = []
        for board, entry in self.entries.values():
            scripts += entry.program[:1] or board.user_scripts
        return tuple(scripts)

    def board(self, name: str) -> Board:
        """A board of the bench's own goes by its name too."""
        own = (board for board in self.boards if board.name.lower() == name.lower())
        return next(own, None) or load_board(name)

    def units(self, board: Board, port: str | None, probe: str | None) -> list[Unit]:
        """Those of this kind that are attached, and have the port and the probe if given."""
        units, missing = [], []
        for name, (kind, entry) in self.entries.items():
            if kind.name != board.name:
                continue
            try:
                unit = locate(board, entry.port, entry.probe)
            except MissingBoardError as error:
                missing.append(error)
                continue
            has_probe = probe is None or probe.lower() in unit.serial_numbers
            if has_probe and same_port(port or unit.port, unit.port):
                units.append(
                    replace(unit, name=name, program=entry.program, folder=self.path.parent)
                )
        if not units:
            if missing:
                raise missing[0]
            wanted = filter(None, [board.name, port and f"on {port}", probe and f"with {probe}"])
            raise InputError(
                f"the bench {self.path} has no {' '.join(wanted)}",
                evidence=[f"[{name}] is {kind.name}" for name, (kind, _) in self.entries.items()],
            )
        for absent in missing:
            _log.warning("%s", absent.message)
        return units


def _tidied(table: Any) -> Any:
    """Keys in any case, and values without the spaces that pasting brings."""
    if not isinstance(table, dict):
        return table
    tidy = {
        key.lower(): value.strip() if isinstance(value, str) else value
        for key, value in table.items()
    }
    if len(tidy) < len(table):
        raise msgspec.ValidationError("a key is given twice")
    return tidy


def _invalid(path: Path, cause: str) -> InputError:
    return InputError(f"the bench file {path} is not valid", evidence=[cause], hint=_HINT)
