"""The project file, `tinykiln.toml`, whose keys are the defaults of the options of their names."""

from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

import msgspec

from tinykiln.api.options import (
    MODEL,
    BaselinePath,
    Boards,
    BuildOptions,
    DataPath,
    MaxGrowth,
    Stack,
)
from tinykiln.conversion.options import ConvertOptions
from tinykiln.errors import InputError
from tinykiln.options import call_with, declared_by
from tinykiln.targets.tables import explain, read_toml

_HINT = 'Write options such as max_ram = "64 KiB" at the top level. docs/gate.md lists every key.'


@dataclass(frozen=True)
class Project:
    """What a project file says. Every option that is declared here is a key of that file."""

    model: Annotated[Path | None, MODEL] = None
    data: DataPath = None
    board: Boards = ()
    stack: Stack = None
    baseline: BaselinePath = None
    max_growth: MaxGrowth = None
    options: BuildOptions = field(default_factory=BuildOptions)
    conversion: ConvertOptions = field(default_factory=ConvertOptions)


_OPTIONS = declared_by(Project)
#: The file is read unasked, in any folder that someone has cloned, so no key may run code.
KEYS = {name: each.option.kind for name, each in _OPTIONS.items() if not each.option.runs_code}
_Schema = msgspec.defstruct(
    "Schema",
    [(key, kind.toml_type | None, None) for key, kind in KEYS.items()],
    forbid_unknown_fields=True,
)


def load_project(path: str | PathLike[str] = "tinykiln.toml") -> Project:
    """Reads a project file. The paths in it are relative to the file."""
    return call_with(Project, read_keys(Path(path)))


def read_keys(path: Path) -> dict[str, object]:
    """The value of each key that the file has, in the form that the API takes it."""
    tables = read_toml(path, "project", _HINT)
    try:
        written = _respelled(tables)
        msgspec.convert(written, _Schema)
        return {key: _value(key, value, path.parent) for key, value in written.items()}
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(
            f"the project file {path} is not valid", evidence=[explain(error, _Schema)], hint=_HINT
        ) from error


def _respelled(tables: dict[str, Any]) -> dict[str, Any]:
    """Keys may be written in either case, and with dashes as the flags are."""
    keys = {}
    for written, value in tables.items():
        key = written.lower().replace("-", "_")
        if key in keys:
            raise ValueError(f"`{key}` is given twice")
        if key in _OPTIONS and key not in KEYS:
            raise ValueError(f"`{key}` runs code, so it is taken only from the command line")
        keys[key] = value
    return keys


def _value(key: str, value: object, folder: Path) -> object:
    kind = KEYS[key]
    try:
        return kind.from_toml(value, folder)
    except ValueError:
        example = f": write it like {kind.example}" if kind.example else ""
        raise ValueError(f"`{key}` cannot be {value!r}{example}") from None
