"""`fit`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

import tinykiln
from tinykiln.cli import reports
from tinykiln.cli.console import Json, console
from tinykiln.cli.options import BuildFlags, OptionalBoard, numbers, takes, takes_build_flags
from tinykiln.cli.train import KERAS_OUTPUT, TrainFlags, trained

_FAMILIES = "xception, mobilenet, densenet, posture, posture-pooled or yolov4-tiny."


@takes_build_flags
@takes("training", TrainFlags)
def fit(
    families: Annotated[list[str], typer.Argument(metavar="FAMILY...", help=_FAMILIES)],
    shape: Annotated[str, typer.Option("--input", metavar="HxWxC", help="One image's shape.")],
    classes: Annotated[int, typer.Option(metavar="N", help="How many there are.")],
    flags: BuildFlags,
    training: TrainFlags,
    board: OptionalBoard = None,
    output: Annotated[Path | None, KERAS_OUTPUT] = None,
    size: Annotated[
        float | None, typer.Option(metavar="S", help="Try only this width, alpha or growth.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Train the finalists, and pick the best.")
    ] = None,
    finalists: Annotated[
        int, typer.Option(metavar="N", help="Sizes of each family to train, each half the last.")
    ] = 1,
    resize: Annotated[bool, typer.Option("--resize", help="Stretch images to --input.")] = False,
    as_json: Json = False,
) -> None:
    """Find the largest variant of a network family that fits."""
    with console(as_json) as out:
        out.report([], {"fits": False})
        names = [name for each in families for name in each.split(",") if name.strip()]
        try:
            choice = tinykiln.fit(
                names,
                numbers(shape, "--input", "96x96x3", int),
                classes,
                board,
                output or f"{'+'.join(names)}.keras",
                size=size,
                data=data,
                finalists=finalists,
                options=flags.options(),
                training=training.options(),
                conversion=tinykiln.ConvertOptions(resize=resize),
            )
        except tinykiln.NothingFitsError as error:
            out.report(*_table(error.candidates))
            raise
        out.report(*_table(choice.candidates))
        out.report([f"Chose {choice.chosen.variant}"], {"chosen": choice.chosen.as_dict()})
        out.report(*reports.budget(choice.chosen.budget))
        if choice.chosen.trained:
            out.report(*trained(choice.chosen.trained))
        out.report(*reports.files(choice.files))


def _table(candidates: Sequence["tinykiln.Candidate"]) -> reports.Report:
    from tinykiln.conversion.accuracy.report import table

    scored = any(each.trained for each in candidates)
    rows = [("", "parameters", "flash", "RAM", "MACs", "measured", "fits", *["accuracy"] * scored)]
    for each in candidates:
        memories = {"flash": each.budget.flash, "RAM": each.budget.ram}
        excesses = {name: usage.excess for name, usage in memories.items()}
        excesses["cycles"] = each.budget.time.excess
        over = "+".join(name for name, excess in excesses.items() if excess)
        figures = [each.variant.parameters, *(u.used for u in memories.values()), each.variant.macs]
        score = f"{each.trained.validation_accuracy:.1%}" if each.trained else ""
        rows.append(
            (
                str(each.variant),
                *(f"{figure:,}" for figure in figures),
                each.stage,
                f"no: {over}" if over else "yes",
                *[score] * scored,
            )
        )
    return [line.rstrip() for line in table(rows)], {
        "candidates": [each.as_dict() for each in candidates]
    }
