"""`export` and `build`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated, Literal

import tinykiln
from tinykiln.api.options import BuildOptions, size_of
from tinykiln.cli import reports
from tinykiln.cli.command import Subcommand
from tinykiln.cli.console import Console
from tinykiln.cli.options import BOARD, CpuName, ModelSource, OutputFolder
from tinykiln.cli.project import Defaults
from tinykiln.cli.unused import Unused, Values
from tinykiln.cpus import GENERIC, cpu_named, cpu_of_chip
from tinykiln.options import Heading, OneOf, Option, SizeText, Switch, Text

FormatName = Literal["c", "cmake", "platformio", "zephyr", "espidf", "arduino"]


def export(
    out: Console,
    source: ModelSource,
    options: BuildOptions,
    output: OutputFolder,
    board: Annotated[str | None, BOARD] = None,
    cpu: CpuName = None,
    chip: Annotated[
        str | None,
        Option(
            Heading.TARGET,
            Text("NAME"),
            "What a build system calls the chip or its core, for want of --board and --cpu. "
            "One that is not known gets portable C.",
        ),
    ] = None,
    chip_ram: Annotated[
        str | None,
        Option(
            Heading.TARGET,
            SizeText(),
            "That chip's RAM: the default of --max-ram, and what a % of RAM is a share of.",
        ),
    ] = None,
    format: Annotated[
        FormatName, Option(Heading.OUTPUT, OneOf(FormatName), "The build system to lay it out for.")
    ] = "c",
    with_runner: Annotated[
        bool, Option(Heading.OUTPUT, Switch(), "Add the serial runner, for `validate --port`.")
    ] = False,
    explain: Annotated[
        bool,
        Option(Heading.OUTPUT, Switch(), "Show the layers, their variants and the arena's map."),
    ] = False,
) -> None:
    """Write the model as a C library."""
    from tinykiln.api.build import export_target

    target = None if board is None else tinykiln.load_board(board)
    if target is None and cpu is None and chip is not None:
        cpu = cpu_of_chip(chip).name
    if target is None and chip_ram is not None:
        options = _within_ram(options, size_of("--chip-ram", chip_ram, None))
    linked_for, _ = export_target(target, cpu, options, format)
    model = source.load(out, [linked_for] if linked_for else [], options)
    out.add_inputs(model.other_files)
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
    if explain and written.explanation:
        out.report(*reports.explanation(written.explanation))
    _report(out, written)
    core = target.cpu if target else cpu_named(cpu or GENERIC.name)
    out.report([], {"optimization": core.optimization})


def build(
    out: Console,
    source: ModelSource,
    options: BuildOptions,
    board: Annotated[str, BOARD],
    output: OutputFolder,
) -> None:
    """Write the firmware as ELF, HEX, BIN and map, if it fits."""
    target = tinykiln.load_board(board)
    model = source.load(out, [target], options)
    out.add_inputs(model.other_files)
    with _reporting_excess(out):
        written = tinykiln.build(model, target, output, options=options)
    _report(out, written)


def _within_ram(options: BuildOptions, whole: int) -> BuildOptions:
    most = whole if options.max_ram is None else size_of("--max-ram", options.max_ram, whole)
    reserve = size_of("--reserve-ram", options.reserve_ram, whole)
    return replace(options, max_ram=most, reserve_ram=reserve)


def _narrow_defaults(defaults: Defaults) -> None:
    if "cpu" in defaults.flags or "chip" in defaults.flags:
        defaults.leave_out("board")


def _unused(values: Values) -> Unused:
    return {} if "chip" in values else {"chip_ram": "goes with --chip"}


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


EXPORT = Subcommand(export, unused=_unused, narrow_defaults=_narrow_defaults, lists_inputs=True)
BUILD = Subcommand(build, lists_inputs=True)
