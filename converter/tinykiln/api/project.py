"""The project file, `tinykiln.toml`, whose keys are the defaults of the options of their names."""

from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

import msgspec

from tinykiln.api.convert import Model, load_model
from tinykiln.api.options import (
    MODEL,
    BaselinePath,
    Boards,
    BuildOptions,
    DataPath,
    MaxAccuracyFall,
    MaxGrowth,
    Stack,
)
from tinykiln.api.report import report
from tinykiln.conversion.options import ConvertOptions
from tinykiln.cpus import Architecture
from tinykiln.errors import InputError
from tinykiln.options import call_with, declared_by
from tinykiln.reports import Report
from tinykiln.targets import Board, load_board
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
    max_accuracy_fall: MaxAccuracyFall = None
    options: BuildOptions = field(default_factory=BuildOptions)
    conversion: ConvertOptions = field(default_factory=ConvertOptions)

    def load_model(self) -> Model:
        """Reads or quantizes the project's model, with its data and its conversion options."""
        return self._load(self.conversion)

    def report(self, *, update_baseline: bool = False) -> Report:
        """Checks the project as a bare `tinykiln check` does."""
        return report(
            self._load(replace(self.conversion, min_accuracy=None)),
            self.board,
            options=self.options,
            baseline=self.baseline,
            max_growth=self.max_growth,
            min_accuracy=self.conversion.min_accuracy,
            max_accuracy_fall=self.max_accuracy_fall,
            update_baseline=update_baseline,
        )

    def _load(self, conversion: ConvertOptions) -> Model:
        if self.model is None:
            raise InputError("the project file names no model", hint='Add model = "FILE" to it.')
        return load_model(self.model, self.data, conversion)


_OPTIONS = declared_by(Project)
#: The file is read unasked, in any folder that someone has cloned, so no key may run code.
KEYS = {name: each.option.kind for name, each in _OPTIONS.items() if not each.option.runs_code}
_Schema = msgspec.defstruct(
    "Schema",
    [(key, kind.toml_type | None, None) for key, kind in KEYS.items()],
    forbid_unknown_fields=True,
)


def load_project(
    path: str | PathLike[str] = "tinykiln.toml", *, trust_code: bool = False
) -> Project:
    """Reads a project file. The paths in it are relative to the file.

    Without `trust_code` it refuses a file that names a board on which `flash` would run the
    project's own code on this computer.
    """
    project = call_with(Project, read_keys(Path(path)))
    if trust_code:
        return replace(project, conversion=replace(project.conversion, trust_code=True))
    for board in map(load_board, project.board):
        refuse_board_scripts(Path(path), board)
        if project.options.interpreted and project.options.tflm is not None:
            refuse_native_runtime(Path(path), board, Path(project.options.tflm))
    return project


def refuse_board_scripts(project_file: Path, board: Board) -> None:
    """Refuses a board that the project file chose, if programming it would run its own scripts."""
    if board.user_scripts:
        raise InputError(
            f"{project_file} names the board {board.name}, whose own scripts can run any command",
            evidence=board.user_scripts,
            hint="If you trust them, add --trust-code, or name the board's file with --board.",
        )


def refuse_native_runtime(project_file: Path, board: Board, tflm: Path) -> None:
    """Refuses the project file's build of TFLite Micro for firmware that is a program here."""
    if board.cpu.architecture is Architecture.NATIVE and not board.bare:
        raise InputError(
            f"{project_file} names a build of TFLite Micro, which on the board {board.name} "
            "would run as a program on this computer",
            evidence=[str(tflm)],
            hint="If you trust it, add --trust-code, or name it with --tflm.",
        )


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
        raise ValueError(f"`{key}` cannot be {value!r}. {kind.advice}".rstrip()) from None
