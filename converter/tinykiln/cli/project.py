"""Takes the defaults of a command from the project file."""

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from tinykiln.cli.unused import Unused, Values
from tinykiln.errors import InputError
from tinykiln.options import Declared, FilePath, Heading, Option, Switch, call_with

_log = logging.getLogger(__name__)

_USUAL_FILE = Path("tinykiln.toml")


@dataclass(frozen=True)
class ProjectChoice:
    """Which project file to read. Every command that takes a model has these options."""

    project: Annotated[
        Path | None,
        Option(Heading.GENERAL, FilePath("FILE"), "Take defaults from this, not ./tinykiln.toml."),
    ] = None
    no_project: Annotated[bool, Option(Heading.GENERAL, Switch(), "Read no project file.")] = False

    @property
    def path(self) -> Path | None:
        if self.no_project:
            return None
        if self.project is None and os.path.lexists(_USUAL_FILE):
            return _USUAL_FILE
        return self.project


def project_defaults(
    command: str,
    options: Mapping[str, Declared],
    typed: Values,
    unused: Callable[[Values], Unused],
) -> dict[str, Any]:
    """The keys of the project file that this command uses, and that no flag overrides."""
    path = call_with(ProjectChoice, typed).path
    if path is None:
        return {}
    from tinykiln.api.project import read_keys

    keys: dict[str, Any] = read_keys(path)
    keys = {key: value for key, value in keys.items() if key in options and key not in typed}
    left_out = set(unused({**keys, **typed}))
    if "cpu" in typed or (command == "monitor" and "output" in typed):
        left_out |= {"board"}
    if "elf" in typed:
        left_out |= {"baseline"}
    else:
        left_out |= {"stack"}
    if "baseline" not in typed and ("baseline" not in keys or "elf" in typed):
        left_out |= {"max_growth"}
    keys = {key: value for key, value in keys.items() if key not in left_out}
    if "board" in keys and not options["board"].option.kind.repeats:
        keys["board"] = _only_board(command, path, keys["board"])
    if keys:
        _log.info("From %s: %s", path, ", ".join(keys))
    return keys


def _only_board(command: str, path: Path, boards: tuple[str, ...]) -> str:
    if len(boards) > 1:
        raise InputError(
            f"{command} takes one board, and {path} names {', '.join(boards)}",
            hint="Choose one with --board.",
        )
    return boards[0]
