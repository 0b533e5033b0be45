"""`export` and `build`."""

from collections.abc import Callable
from enum import StrEnum
from typing import Annotated

import typer

import tinykiln
from tinykiln.cli import reports
from tinykiln.cli.console import Console, Json, console
from tinykiln.cli.convert import ModelSource, accuracy, takes_model
from tinykiln.cli.options import BoardName, BuildFlags, OptionalBoard, Output, takes_build_flags
from tinykiln.cpus import CPUS


class Format(StrEnum):
    C = "c"
    CMAKE = "cmake"
    PLATFORMIO = "platformio"
    ZEPHYR = "zephyr"
    ARDUINO = "arduino"


@takes_model
@takes_build_flags
def export(
    source: ModelSource,
    flags: BuildFlags,
    output: Output,
    board: OptionalBoard = None,
    cpu: Annotated[
        str | None,
        typer.Option(metavar="CORE", help=f"In place of a board: {', '.join(map(str, CPUS))}."),
    ] = None,
    layout: Annotated[
        Format, typer.Option("--format", case_sensitive=False, help="The build to lay it out for.")
    ] = Format.C,
    with_runner: Annotated[
        bool, typer.Option("--with-runner", help="Add the serial runner, for `validate --port`.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write the model as a C library."""
    with console(as_json) as out:
        target = None if board is None else tinykiln.load_board(board)
        options, model = flags.options(), load(source, out)
        _write(
            out,
            lambda: tinykiln.export(
                model,
                output,
                board=target,
                cpu=cpu,
                options=options,
                format=layout.value,
                with_runner=with_runner,
            ),
        )


@takes_model
@takes_build_flags
def build(
    source: ModelSource, flags: BuildFlags, board: BoardName, output: Output, as_json: Json = False
) -> None:
    """Write the firmware as ELF, HEX, BIN and map, if it fits."""
    with console(as_json) as out:
        target, options, model = tinykiln.load_board(board), flags.options(), load(source, out)
        _write(out, lambda: tinykiln.build(model, target, output, options=options))


def load(source: ModelSource, out: Console) -> "tinykiln.Model":
    model = source.load()
    out.report(*accuracy(model))
    return model


def _write(out: Console, write: Callable[[], "tinykiln.Written"]) -> None:
    try:
        written = write()
    except tinykiln.OverBudgetError as error:
        out.report(*reports.budget(error.budget))
        raise
    if written.budget:
        out.report(*reports.budget(written.budget))
    out.report(*reports.written(written))
