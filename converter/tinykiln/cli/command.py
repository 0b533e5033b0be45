"""Turns a function that declares its options into a command: its flags, help and defaults."""

import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand

from tinykiln.cli.console import console
from tinykiln.cli.options import JsonSwitch, Verbose
from tinykiln.cli.project import Defaults, ProjectChoice
from tinykiln.cli.unused import Unused, Values, nothing_unused, unused_by_any_command
from tinykiln.errors import InputError
from tinykiln.options import Declared, Heading, Switch, call_with, declared_by


@dataclass(frozen=True)
class _EveryCommand:
    json: JsonSwitch = False


@dataclass(frozen=True)
class _WithDetail:
    verbose: Verbose = False


@dataclass(frozen=True)
class Subcommand:
    #: Takes the `Console` as `out`, and options or dataclasses of options. Its name and its
    #: docstring are those of the command.
    function: Callable[..., None]
    #: Names the options that would have no effect beside the others that were given.
    unused: Callable[[Values], Unused] = nothing_unused
    #: Leaves out the keys of the project file that one of this command's flags stands in for.
    narrow_defaults: Callable[[Defaults], None] | None = None
    #: Whether it runs the firmware, and whether it first writes that to the board.
    runs_firmware: bool = False
    programs_board: bool = False
    #: Whether `--json` lists the files and folders that its options name, for a build system.
    lists_inputs: bool = False
    #: Gives the fields that `--json` prints even if the command fails before it starts.
    first_fields: Callable[[], Mapping[str, object]] = dict

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def options(self) -> dict[str, Declared]:
        options = declared_by(self.function)
        if "model" in options:
            options |= declared_by(ProjectChoice)
        if "data" in options:
            options |= declared_by(_WithDetail)
        return options | declared_by(_EveryCommand)

    def add_to(self, app: typer.Typer) -> None:
        def callback(**words: Any) -> None:
            self._run(words)

        parameters = [_parameter(each) for each in self.options.values()]
        callback.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        app.command(self.name, cls=_GroupedHelp, help=self.function.__doc__)(callback)

    def _run(self, words: Mapping[str, Any]) -> None:
        with console(as_json=bool(words["json"]), verbose=bool(words.get("verbose"))) as out:
            out.report([], self.first_fields())
            values = self._values(words)
            if self.lists_inputs:
                out.add_inputs(self._inputs(values))
            call_with(self.function, values, out=out)

    def _values(self, words: Mapping[str, Any]) -> Values:
        """What the flags say, over what the project file says."""
        options = self.options
        flags = {name: _parsed(options[name], given) for name, given in words.items() if given}
        values = self._over_project(flags) if "model" in options else flags
        for name, reason in self._unused(values).items():
            if name in flags:
                raise InputError(f"{options[name].label} {reason}")
        for name, declared in options.items():
            if declared.is_required and name not in values:
                raise InputError(f"{self.name} needs {declared.label}", hint="See --help.")
        return values

    def _unused(self, values: Values) -> Unused:
        return unused_by_any_command(values) | self.unused(values)

    def _over_project(self, flags: Values) -> Values:
        path = call_with(ProjectChoice, flags).path
        if path is None:
            return flags
        from tinykiln.api.project import read_keys

        options = self.options
        keys = {key: value for key, value in read_keys(path).items() if key in options}
        defaults = Defaults(path, keys, dict(flags))
        if self.narrow_defaults:
            self.narrow_defaults(defaults)
        defaults.leave_out(*self._unused(defaults.values))
        defaults.leave_out_those_of_another_model()
        if "cpu" in options and "board" not in defaults.values:
            defaults.leave_out_limits_that_need_a_board()
        defaults.keep_reserves_off_smaller_limits()
        if "board" in options and not options["board"].option.kind.repeats:
            defaults.choose_the_only_board(self.name)
        if self.runs_firmware:
            defaults.refuse_code(programs_board=self.programs_board)
        defaults.announce()
        return defaults.values

    def _inputs(self, values: Values) -> list[Path]:
        """The project file, a board's file, and every path that is not an output."""
        options = self.options
        paths = call_with(ProjectChoice, values).watched
        for name, value in values.items():
            if isinstance(value, Path) and options[name].option.heading is not Heading.OUTPUT:
                paths.append(value)
        if os.path.isfile(values.get("board", "")):  # noqa: PTH113 (never raises)
            paths.append(Path(values["board"]))
        return paths


def _parsed(declared: Declared, given: bool | str | list[str]) -> object:
    if isinstance(given, bool):
        return given
    texts = [given] if isinstance(given, str) else given
    kind = declared.option.kind
    try:
        return kind.from_flags(texts)
    except ValueError:
        raise InputError(
            f"cannot read {declared.label} {' '.join(texts)}", hint=kind.advice
        ) from None


def _parameter(declared: Declared) -> inspect.Parameter:
    """The option as Typer takes it. Typer only splits up the words, and the kind reads them."""
    kind = declared.option.kind
    settings: dict[str, Any] = {
        "metavar": kind.metavar,
        "help": _help(declared),
        "show_default": False,
        "rich_help_panel": declared.option.heading.value,
    }
    words: Any
    if declared.is_positional:
        words = list[str] if kind.repeats else str
        default = typer.Argument(None, **settings)
    else:
        words = bool if isinstance(kind, Switch) else list[str]
        default = typer.Option(None, *declared.flags, **settings)
    return inspect.Parameter(
        declared.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=words | None
    )


def _help(declared: Declared) -> str:
    text = declared.option.help
    default = declared.default
    if declared.is_required:
        return f"{text}  [required]"
    return f"{text}  [default: {default}]" if default else text


class _GroupedHelp(TyperCommand):
    """Shows the options under their headings."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        rows: dict[str, list[tuple[str, str]]] = {heading.value: [] for heading in Heading}
        for parameter in self.get_params(ctx):
            heading = getattr(parameter, "rich_help_panel", None) or Heading.GENERAL.value
            spelling, text = parameter.get_help_record(ctx) or ("", "")
            if heading == Heading.ARGUMENTS.value:
                # Typer would add the Python type to the name.
                spelling = str(parameter.metavar)
            rows[heading].append((spelling, text))
        for heading, section in rows.items():
            if section:
                with formatter.section(heading):
                    formatter.write_dl(section)
