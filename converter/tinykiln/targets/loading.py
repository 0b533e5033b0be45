"""Finding and reading board files."""

import os
from contextlib import suppress
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec

from tinykiln.cpus import CORTEX_M4, Cpu, cpu_named
from tinykiln.errors import InputError
from tinykiln.targets.arduino import is_platformio, platformio_tables
from tinykiln.targets.bare import assumed_tables
from tinykiln.targets.board import Board
from tinykiln.targets.manifests import installed_manifest
from tinykiln.targets.ports import AnyPort
from tinykiln.targets.ports.atmega import atmega_of_part
from tinykiln.targets.programmers import AvrdudeSettings, locate_scripts
from tinykiln.targets.regions import convert_regions, first_of_kind, take_regions
from tinykiln.targets.sizes import parse_size
from tinykiln.targets.suggestions import suggest_board, suggest_parent
from tinykiln.targets.tables import Tables, explain, merged, read_toml, unknown_key

#: The name of a built-in board, `pio:ID`, the path of a board file, or a board.
BoardLike = Board | str | os.PathLike[str]

_HINT = "docs/boards.md lists every key."
# Data sheets and tools spell the values of these keys in either case.
_LOWER_CASE_KEYS = ("core", "fpu", "family", "chip", "tool", "part", "protocol", "kind")
_UPPER_CASE_KEYS = ("uart", "tx", "rx", "clk", "ncs", "io0", "io1", "io2", "io3")


def list_boards() -> tuple[Board, ...]:
    """The built-in boards."""
    return tuple(_read(path) for path in _built_in().values())


def load_board(board: BoardLike) -> Board:
    """A built-in board by its name, one of PlatformIO's, or the user's own by its file's path."""
    if isinstance(board, Board):
        return board
    text = os.fspath(board)
    built_in = _built_in()
    if text.lower() in built_in:
        return _read(built_in[text.lower()])
    if text.lower().endswith(".toml") or os.path.isfile(text):  # noqa: PTH113 (never raises)
        return _read(Path(text), users_own=True)
    if is_platformio(text):
        return _of_platformio(text)
    manifest = installed_manifest(text)
    raise InputError(
        f"unknown board {text!r}",
        evidence=[f"built-in boards: {', '.join(built_in)}"],
        hint=suggest_board(text, list_boards(), manifest.id if manifest else None),
    )


def bare_chip(core: str, flash: int | str, ram: int | str) -> Board:
    """Any chip, for `check` and `export`."""
    try:
        return _board({"name": core.lower(), "core": core.lower(), "flash": flash, "ram": ram})
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(f"cannot describe the chip: {explain(error, Board)}") from error


def _of_platformio(name: str) -> Board:
    try:
        return _board(platformio_tables(name))
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(
            f"the manifest of {name} cannot be used", evidence=[explain(error, Board)]
        ) from error


def _built_in() -> dict[str, Path]:
    folder = Path(str(files("tinykiln.boards")))
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def _read(path: Path, users_own: bool = False) -> Board:
    try:
        tables = {"name": path.stem} | _tables(path)
        if users_own:
            locate_scripts(tables.get("programmer"))
        board = _board(tables)
        if users_own and not board.bare and board.emulator is None:
            board = _with_usual_emulator(board)
        return board
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(
            f"the board file {path} is not valid", evidence=[explain(error, Board)], hint=_HINT
        ) from error


def _tables(path: Path) -> Tables:
    tables = read_toml(path, "board", _HINT)
    return {key: _respelled(key, value) for key, value in tables.items()}


def _respelled(key: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {inner_key: _respelled(inner_key, inner) for inner_key, inner in value.items()}
    if isinstance(value, list):
        return [_respelled(key, item) for item in value]
    if isinstance(value, str) and key in _LOWER_CASE_KEYS:
        return value.lower()
    if isinstance(value, str) and key in _UPPER_CASE_KEYS:
        return value.upper()
    return value


def _board(own: Tables) -> Board:
    _check_spelling(own)
    defaults = _defaults(own)
    regions = take_regions(own, inherited=take_regions(defaults, inherited=[]))
    tables = merged(defaults, own)
    tables.pop("extends", None)
    tables["memories"] = convert_regions(regions)
    if isinstance(tables.get("core"), str):
        tables["core"] = _core_of(tables).name
    if tables.get("fpu") == "none":
        del tables["fpu"]
    if isinstance(tables.get("prices"), dict):
        tables["prices"] = _with_usual_prices(tables["prices"], cpu_named(str(tables["core"])))
    board = msgspec.convert(tables, Board)
    if not board.bare:
        board.port.check_chip_has(board.flash, board.ram)
    if isinstance(own.get("programmer"), dict) and "part" in own["programmer"]:
        _check_part(board)
    return board


def _core_of(tables: Tables) -> Cpu:
    """A Cortex-M55 runs the M4's code too, and gets that with the port of a Cortex-M4 chip."""
    cpu = cpu_named(tables["core"])
    if cpu.has_helium:
        # A fault in the table is reported later, with those of the whole file.
        with suppress(ValueError, msgspec.ValidationError):
            if msgspec.convert(tables.get("port"), AnyPort).cores == (CORTEX_M4,):
                return CORTEX_M4
    return cpu


def _check_part(board: Board) -> None:
    """A file may name its chip to avrdude alone, and the memories must then suit that chip too."""
    if isinstance(board.programmer, AvrdudeSettings):
        chip = atmega_of_part(board.programmer.part)
        if chip is not None:
            chip.check_chip_has(board.flash, board.ram)


def _check_spelling(own: Tables) -> None:
    """A misspelt key is named before whatever is missing because of it."""
    known = [key for key in Board.__struct_fields__ if key != "memories"]
    known += ["extends", "memory", "flash", "external_flash", "ram"]
    for key in own:
        if key not in known:
            raise ValueError(unknown_key(key, known))


def _defaults(own: Tables) -> Tables:
    """The values of the keys that a file leaves out."""
    if "extends" in own:
        return _parent(own)
    regions = take_regions(dict(own), inherited=[])
    flash = first_of_kind(regions, "flash")
    ram = first_of_kind(regions, "ram")
    if "core" not in own or flash is None or ram is None:
        needed = {"core": own.get("core"), "flash": flash, "ram": ram}
        missing = [key for key, found in needed.items() if found is None]
        raise ValueError(f"it has neither `extends` nor `{'`, `'.join(missing)}`")
    if "port" in own or "programmer" in own:
        return {}
    flash_bytes = parse_size(regions[flash].get("size", 0))
    assumed = assumed_tables(cpu_named(str(own["core"])), flash_bytes)
    assumed["clock_is_assumed"] = "clock_hz" not in own
    if "ram" not in own:
        # The first bank is one of a `[[memory]]` list, which `[ram]` would add to.
        regions[ram].setdefault("origin", assumed.pop("ram")["origin"])
    return assumed


def _parent(own: Tables) -> Tables:
    name = str(own["extends"])
    if is_platformio(name):
        return platformio_tables(name)
    built_in = _built_in()
    if name.lower() not in built_in:
        raise ValueError(
            f"it extends {name!r}, which is none of {', '.join(built_in)}. "
            + suggest_parent(name, list_boards())
        )
    parent = _tables(built_in[name.lower()])
    port = merged(parent, own)["port"]
    if isinstance(port, dict) and port.get("family") != parent["port"]["family"]:
        # The parent's emulator was chosen for the parent's chip.
        parent.pop("emulator", None)
    return parent


def _with_usual_emulator(board: Board) -> Board:
    """A file that names no emulator gets that of a built-in board of the same family."""
    for built_in in list_boards():
        if built_in.port.family == board.port.family:
            return msgspec.structs.replace(board, emulator=built_in.emulator)
    return board


def _with_usual_prices(prices: Tables, cpu: Cpu) -> Tables:
    usual = asdict(cpu.prices)
    if unknown := sorted(prices.keys() - usual.keys()):
        raise ValueError(f"[prices] has no key `{unknown[0]}`; its keys are {', '.join(usual)}")
    return usual | prices
