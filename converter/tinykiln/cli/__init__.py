"""The command line: arguments in, calls of the public API, reports out.

Commands import the API when they run, so that `--help` is instant.
"""

import atexit
import gc
import io
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from tinykiln.cli.boards import BOARDS, SETUP
from tinykiln.cli.build import BUILD, EXPORT
from tinykiln.cli.check import CHECK
from tinykiln.cli.console import console
from tinykiln.cli.convert import CONVERT
from tinykiln.cli.fit import FIT
from tinykiln.cli.hook import HOOK
from tinykiln.cli.monitor import MONITOR
from tinykiln.cli.run import FLASH, PROFILE, VALIDATE
from tinykiln.cli.train import TRAIN
from tinykiln.errors import InputError

#: In the order that `--help` lists them.
COMMANDS = (
    CONVERT,
    EXPORT,
    CHECK,
    BUILD,
    FLASH,
    VALIDATE,
    PROFILE,
    BOARDS,
    SETUP,
    HOOK,
    FIT,
    TRAIN,
    MONITOR,
)


class _Commands(TyperGroup):
    """With --json, even a command line that cannot be parsed is reported as a JSON object."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["as_json"] = "--json" in args
        with _usage_errors(ctx.meta["as_json"]):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with _usage_errors(ctx.meta["as_json"]):
            return super().invoke(ctx)


@contextmanager
def _usage_errors(as_json: bool) -> Iterator[None]:
    try:
        yield
    except typer.TyperException as error:
        if not as_json:
            raise
        with console(as_json):
            raise InputError(error.format_message(), hint="See --help.") from error


app = typer.Typer(
    cls=_Commands,
    help="Takes a trained model to a microcontroller, and proves that it arrived.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        print(f"tinykiln {metadata.version('tinykiln')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Typer calls this with the options that come ahead of a command's name."""


for command in COMMANDS:
    command.add_to(app)


def main() -> None:
    # Imports and planning make many objects and few cycles, so frequent collection only costs time.
    gc.set_threshold(500_000)
    # Nor is there any need to collect them as the process ends.
    atexit.register(gc.freeze)
    # A job that CI cancels unwinds as it does for Ctrl-C, and so stops its emulator.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # A layer's name may not be in the terminal's encoding.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="tinykiln")
