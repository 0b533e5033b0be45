"""The options that several commands share, and that are no part of the API's dataclasses."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import tinykiln
from tinykiln.api.options import MODEL, BuildOptions, DataPath
from tinykiln.cli import reports
from tinykiln.cli.console import Console
from tinykiln.conversion.options import ConvertOptions
from tinykiln.cpus import CPUS
from tinykiln.errors import InputError
from tinykiln.options import FilePath, Heading, Option, Switch, Text

BOARD = Option(Heading.TARGET, Text("BOARD"), "A built-in board, pio:ID, or a .toml file.")
CpuName = Annotated[
    str | None,
    Option(Heading.TARGET, Text("CORE"), f"In place of a board: {', '.join(map(str, CPUS))}."),
]
Port = Annotated[
    str | None,
    Option(Heading.DEVICE, Text("PORT"), "The serial port. By default it is found by USB id."),
]
Emulate = Annotated[bool, Option(Heading.DEVICE, Switch(), "Run the firmware in an emulator.")]
Html = Annotated[Path | None, Option(Heading.OUTPUT, FilePath("FILE"), "Write a page of charts.")]
Verbose = Annotated[
    bool,
    Option(
        Heading.GENERAL,
        Switch(),
        "Show the detail too: what int8 costs each layer and class, and every epoch of training.",
        flags=("-v", "--verbose"),
    ),
]
JsonSwitch = Annotated[
    bool, Option(Heading.GENERAL, Switch(), "Print one JSON object on standard output, no more.")
]


def output_option(metavar: str, text: str) -> Option:
    return Option(Heading.OUTPUT, FilePath(metavar), text, flags=("-o", "--output"))


OutputFolder = Annotated[Path, output_option("DIR", "The folder to write.")]
KERAS_OUTPUT = output_option("M.keras", "The model to write. M.tflite goes beside it.")


@contextmanager
def reporting_inaccuracy(out: Console) -> Iterator[None]:
    """Shows the figures of a model that fails the accuracy check, ahead of the error."""
    from tinykiln.conversion.accuracy import AccuracyError

    try:
        yield
    except AccuracyError as error:
        if error.report:
            out.report(*reports.quantization(error.report, verbose=out.verbose))
        if error.accuracy:
            out.report([], {"int8_accuracy": error.accuracy.as_dict()})
        raise


def boards_named(
    names: tuple[str, ...], cpu: str | None, options: BuildOptions
) -> list["tinykiln.Board"]:
    """The boards of `--board`, or the bare chip that `--cpu` and the limits describe."""
    from tinykiln.targets import bare_chip

    if cpu is None:
        return [tinykiln.load_board(name) for name in names]
    if names or options.max_flash is None or options.max_ram is None:
        raise InputError("--cpu goes with both --max-flash and --max-ram, in place of --board")
    return [bare_chip(cpu, options.max_flash, options.max_ram)]


def board_and_bench(
    name: str, bench_file: Path | None
) -> tuple["tinykiln.Board", "tinykiln.Bench | None"]:
    """Finds a board, which may be one that only the bench file defines."""
    path = bench_file or os.environ.get("TINYKILN_BENCH")
    if not path:
        return tinykiln.load_board(name), None
    bench = tinykiln.Bench.read(path)
    return bench.board(name), bench


@dataclass(frozen=True)
class ModelSource:
    """A model, its samples, and how to read and convert them."""

    model: Annotated[Path, MODEL]
    data: DataPath = None
    conversion: ConvertOptions = field(default_factory=ConvertOptions)

    def load(
        self,
        out: Console,
        boards: Sequence["tinykiln.Board"] = (),
        options: BuildOptions | None = None,
    ) -> "tinykiln.Model":
        """Loads or converts the model for any boards that it must fit, and reports its accuracy."""
        with reporting_inaccuracy(out):
            model = tinykiln.load_model(self.model, self.data, self.conversion)
            if boards and options:
                model = tinykiln.choose_weight_bits(model, boards, options=options)
        out.report(*reports.accuracy(model, verbose=out.verbose))
        return model
