"""`fit`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import tinykiln
from tinykiln.api.options import BuildOptions
from tinykiln.apps.options import TrainOptions
from tinykiln.cli import reports
from tinykiln.cli.command import Subcommand
from tinykiln.cli.console import Console
from tinykiln.cli.options import BOARD, KERAS_OUTPUT
from tinykiln.cli.train import trained
from tinykiln.cli.unused import Unused, Values, names_under
from tinykiln.conversion.options import (
    ConvertOptions,
    Features,
    Frame,
    Hop,
    IgnoreColumn,
    LabelColumn,
    MinAccuracy,
    Resize,
    SampleRate,
    Stride,
)
from tinykiln.options import FilePath, Heading, Integer, Number, NumberList, Option, Words

_FAMILIES = "xception, mobilenet, densenet, posture, posture-pooled, yolov4-tiny, ds-cnn or tcn."


def fit(
    out: Console,
    families: Annotated[tuple[str, ...], Option(Heading.ARGUMENTS, Words("FAMILY..."), _FAMILIES)],
    options: BuildOptions,
    training: TrainOptions,
    input: Annotated[
        tuple[int, ...] | None,
        Option(
            Heading.NETWORK,
            NumberList("HxWxC", "96x96x3", int),
            "The shape of one image, or the rows of a window and their length, such as 49x40. "
            "By default it suits --data.",
        ),
    ] = None,
    classes: Annotated[
        int | None,
        Option(Heading.NETWORK, Integer(), "The number of classes. By default, those of --data."),
    ] = None,
    board: Annotated[str | None, BOARD] = None,
    output: Annotated[Path | None, KERAS_OUTPUT] = None,
    size: Annotated[
        float | None,
        Option(Heading.NETWORK, Number("S", "0.25"), "Try only this width, alpha or growth."),
    ] = None,
    data: Annotated[
        Path | None,
        Option(Heading.DATA, FilePath("PATH"), "Train the finalists on this, and pick the best."),
    ] = None,
    finalists: Annotated[
        int,
        Option(
            Heading.TRAINING,
            Integer(),
            "How many sizes of each family to train, each half the last.",
        ),
    ] = 1,
    resize: Resize = False,
    label_column: LabelColumn = None,
    ignore_column: IgnoreColumn = None,
    features: Features = None,
    sample_rate: SampleRate = None,
    frame: Frame = None,
    hop: Hop = None,
    stride: Stride = None,
    min_accuracy: MinAccuracy = None,
) -> None:
    """Find the largest variant of a network family that fits."""
    try:
        choice = tinykiln.fit(
            families,
            input,
            classes,
            board,
            output or f"{'+'.join(families)}.keras",
            size=size,
            data=data,
            finalists=finalists,
            options=options,
            training=training,
            conversion=ConvertOptions(
                resize=resize,
                label_column=label_column,
                ignore_column=ignore_column,
                features=features,
                sample_rate=sample_rate,
                frame=frame,
                hop=hop,
                stride=stride,
                min_accuracy=min_accuracy,
            ),
        )
    except tinykiln.NothingFitsError as error:
        out.report(*_table(error.candidates))
        raise
    out.report(*_table(choice.candidates))
    out.report([f"Chose {choice.chosen.variant}"], {"chosen": choice.chosen.as_dict()})
    out.report(*reports.budget(choice.chosen.budget))
    if choice.chosen.trained:
        out.report(*trained(choice.chosen.trained, verbose=out.verbose))
    out.report(*reports.files(choice.files))


def _table(candidates: Sequence["tinykiln.Candidate"]) -> reports.Section:
    from tinykiln.conversion.accuracy.report import table

    heading = ["", "parameters", "flash", "RAM", "MACs", "measured", "fits"]
    any_trained = any(each.trained for each in candidates)
    if any_trained:
        heading.append("accuracy")
    rows = [tuple(heading)]
    for each in candidates:
        budget = each.budget
        flash = budget.flash.used + budget.external_flash.used
        figures = [each.variant.parameters, flash, budget.ram.used, each.variant.macs]
        row = [str(each.variant), *(f"{figure:,}" for figure in figures), each.stage, _fits(budget)]
        if any_trained:
            row.append(f"{each.trained.validation_accuracy:.1%}" if each.trained else "")
        rows.append(tuple(row))
    lines = [line.rstrip() for line in table(rows)]
    return lines, {"candidates": [each.as_dict() for each in candidates]}


def _fits(budget: "tinykiln.Budget") -> str:
    excesses = {
        "flash": budget.flash_excess,
        "RAM": budget.ram.excess,
        "cycles": budget.time.excess,
    }
    over = [name for name, excess in excesses.items() if excess]
    return f"no: {'+'.join(over)}" if over else "yes"


def _unused(values: Values) -> Unused:
    unused = {}
    if "data" not in values:
        for_training = [
            *names_under(Heading.TRAINING, fit),
            *names_under(Heading.DATA, fit),
            "min_accuracy",
        ]
        # The seed also gives an untrained model its weights.
        for_training.remove("seed")
        unused = dict.fromkeys(for_training, "is for training, so it goes with --data")
    if "size" in values:
        unused["finalists"] = "chooses among sizes, so it cannot go with --size"
    return unused


FIT = Subcommand(fit, unused=_unused, first_fields=lambda: {"fits": False})
