"""Bench files, which say what boards are attached and how each is reached."""

import logging
import os
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import msgspec

from tinykiln.device.failures import MissingBoardError
from tinykiln.device.ports import PROBE, Unit, locate, same_port
from tinykiln.errors import InputError
from tinykiln.targets import Board, load_board
from tinykiln.targets.tables import Table, explain, read_toml

_log = logging.getLogger(__name__)

_HINT = (
    'Give each board a table such as [left], with board = "stm32f7" and probe = "..." or '
    'port = "...", all in quotes.'
)
_Text = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00]+\Z")]


class _BenchTable(Table, frozen=True):
    """One table of a bench file."""

    board: _Text
    probe: Annotated[str, msgspec.Meta(pattern=PROBE)] | None = None
    port: _Text | None = None
    program: tuple[_Text, ...] = ()


class _Place(NamedTuple):
    """A place on the bench, and the kind of board that is there."""

    name: str
    board: Board
    table: _BenchTable


@dataclass(frozen=True)
class Bench:
    """The boards that a bench file lists."""

    path: Path
    places: tuple[_Place, ...]

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        file = Path(path)
        tables = read_toml(file, "bench", _HINT)
        places = tuple(_read_place(file, name, table) for name, table in tables.items())
        if not places:
            raise _invalid(file, "it lists no board")
        for one, other in combinations(places, 2):
            if key := _shared_key(one.table, other.table):
                raise _invalid(file, f"[{one.name}] and [{other.name}] have the same {key}")
        return cls(file, places)

    @property
    def boards(self) -> list[Board]:
        """One board of each kind."""
        by_name = {place.board.name: place.board for place in self.places}
        return list(by_name.values())

    @property
    def user_scripts(self) -> tuple[str, ...]:
        """The commands and scripts that programming its boards may run, as the user gave them."""
        scripts: list[str] = []
        for place in self.places:
            if place.table.program:
                scripts.append(place.table.program[0])
            else:
                scripts += place.board.user_scripts
        return tuple(scripts)

    def board(self, name: str) -> Board:
        """Loads a board. One whose file the bench lists can also be given by its name alone."""
        for board in self.boards:
            if board.name.lower() == name.lower():
                return board
        return load_board(name)

    def units(self, board: Board, port: str | None, probe: str | None) -> list[Unit]:
        """The boards of this kind that are attached, and that have the port and probe if given."""
        units = []
        missing = []
        for place in self.places:
            if place.board.name != board.name:
                continue
            try:
                unit = locate(board, place.table.port, place.table.probe)
            except MissingBoardError as error:
                missing.append(error)
                continue
            has_probe = probe is None or probe.lower() in unit.serial_numbers
            has_port = port is None or same_port(port, unit.port)
            if has_probe and has_port:
                program = place.table.program
                units.append(
                    replace(unit, name=place.name, program=program, folder=self.path.parent)
                )
        if not units:
            raise missing[0] if missing else self._lacks(board, port, probe)
        for absent in missing:
            _log.warning("%s", absent.message)
        return units

    def _lacks(self, board: Board, port: str | None, probe: str | None) -> InputError:
        message = f"the bench {self.path} has no {board.name}"
        if port:
            message += f" on {port}"
        if probe:
            message += f" with {probe}"
        evidence = [f"[{place.name}] is {place.board.name}" for place in self.places]
        return InputError(message, evidence=evidence)


def _read_place(file: Path, name: str, raw: Any) -> _Place:
    try:
        table = msgspec.convert(_tidied(raw), _BenchTable)
    except msgspec.ValidationError as error:
        raise _invalid(file, f"[{name}]: {explain(error, _BenchTable)}") from error
    is_file = table.board.lower().endswith(".toml")
    return _Place(name, load_board(file.parent / table.board if is_file else table.board), table)


def _shared_key(one: _BenchTable, other: _BenchTable) -> str | None:
    """The key by which two tables would name the same board, if there is one."""
    if one.probe and other.probe and one.probe.lower() == other.probe.lower():
        return "probe"
    if one.port and one.port == other.port:
        return "port"
    return None


def _tidied(table: Any) -> Any:
    """Puts keys in lower case, and strips the spaces that pasting leaves around values."""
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
