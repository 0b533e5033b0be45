"""`export` and `build`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Literal

import tinykiln
from tinykiln.api.options import BuildOptions
from tinykiln.cli import reports
from tinykiln.cli.command import Command
from tinykiln.cli.console import Console
from tinykiln.cli.options import BOARD, CpuName, ModelSource, OutputFolder
from tinykiln.options import Heading, OneOf, Option, Switch

FormatName = Literal["c", "cmake", "platformio", "zephyr", "arduino"]


def export(
    out: Console,
    source: ModelSource,
    options: BuildOptions,
    output: OutputFolder,
    board: Annotated[str | None, BOARD] = None,
    cpu: CpuName = None,
    format: Annotated[
        FormatName, Option(Heading.OUTPUT, OneOf(FormatName), "The build system to lay it out for.")
    ] = "c",
    with_runner: Annotated[
        bool, Option(Heading.OUTPUT, Switch(), "Add the serial runner, for `validate --port`.")
    ] = False,
) -> None:
    """Write the model as a C library."""
    target = None if board is None else tinykiln.load_board(board)
    model = source.load(out)
    with _reporting_excess(out):
        written = tinykiln.export(
            model,
            output,
            board=target,
            cpu=cpu,
            options=options,
            format=format,
            with_runner=with_runner,
        )
    _report(out, written)


def build(
    out: Console,
    source: ModelSource,
    options: BuildOptions,
    board: Annotated[str, BOARD],
    output: OutputFolder,
) -> None:
    """Write the firmware as ELF, HEX, BIN and map, if it fits."""
    target = tinykiln.load_board(board)
    model = source.load(out)
    with _reporting_excess(out):
        written = tinykiln.build(model, target, output, options=options)
    _report(out, written)


@contextmanager
def _reporting_excess(out: Console) -> Iterator[None]:
    """Shows the figures of a model that is over budget, ahead of the error."""
    try:
        yield
    except tinykiln.OverBudgetError as error:
        out.report(*reports.budget(error.budget))
        raise


def _report(out: Console, written: "tinykiln.Written") -> None:
    if written.budget:
        out.report(*reports.budget(written.budget))
    out.report(*reports.files(written.files))


EXPORT = Command(export)
BUILD = Command(build)
