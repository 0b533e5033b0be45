"""Turns a function that declares its options into a command: its flags, help and defaults."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import typer
from typer.core import TyperCommand

from tinykiln.cli.console import console
from tinykiln.cli.options import JsonSwitch
from tinykiln.cli.project import ProjectChoice, project_defaults
from tinykiln.cli.unused import Unused, Values, nothing_unused
from tinykiln.errors import InputError
from tinykiln.options import Declared, Heading, Switch, call_with, declared_by


@dataclass(frozen=True)
class _EveryCommand:
    json: JsonSwitch = False


@dataclass(frozen=True)
class Command:
    #: Takes the `Console` as `out`, and options or dataclasses of options. Its name and its
    #: docstring are those of the command.
    function: Callable[..., None]
    #: Names the options that would have no effect beside the others that were given.
    unused: Callable[[Values], Unused] = nothing_unused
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
        return options | declared_by(_EveryCommand)

    def add_to(self, app: typer.Typer) -> None:
        def callback(**words: Any) -> None:
            self._run(words)

        parameters = [_parameter(each) for each in self.options.values()]
        callback.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        app.command(self.name, cls=_GroupedHelp, help=self.function.__doc__)(callback)

    def _run(self, words: Mapping[str, Any]) -> None:
        with console(as_json=bool(words["json"])) as out:
            out.report([], self.first_fields())
            values = self._values(words)
            call_with(self.function, values, out=out)

    def _values(self, words: Mapping[str, Any]) -> Values:
        """What the flags say, over what the project file says."""
        options = self.options
        typed = {name: _parsed(options[name], given) for name, given in words.items() if given}
        values = typed
        if "model" in options:
            values = project_defaults(self.name, options, typed, self.unused) | typed
        for name, reason in self.unused(values).items():
            if name in typed:
                raise InputError(f"{options[name].label} {reason}")
        for name, declared in options.items():
            if declared.is_required and name not in values:
                raise InputError(f"{self.name} needs {declared.label}", hint="See --help.")
        return values


def _parsed(declared: Declared, given: bool | str | list[str]) -> object:
    if isinstance(given, bool):
        return given
    texts = [given] if isinstance(given, str) else given
    kind = declared.option.kind
    try:
        return kind.from_flags(texts)
    except ValueError:
        raise InputError(
            f"cannot read {declared.label} {' '.join(texts)}", hint=f"Write it like {kind.example}."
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
    if isinstance(default, tuple):
        default = ",".join(map(str, default))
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
