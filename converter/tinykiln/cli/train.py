"""`train`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import tinykiln
from tinykiln.apps.options import TrainOptions
from tinykiln.cli import reports
from tinykiln.cli.command import Subcommand
from tinykiln.cli.console import Console
from tinykiln.cli.options import KERAS_OUTPUT, ModelSource
from tinykiln.cli.project import Defaults
from tinykiln.errors import InputError


def train(
    out: Console, source: ModelSource, training: TrainOptions, output: Annotated[Path, KERAS_OUTPUT]
) -> None:
    """Train a Keras model on labelled data, and quantize it."""
    if source.data is None:
        raise InputError("train needs labelled samples", hint="Give them with --data.")
    result = tinykiln.train(
        source.model, source.data, output, options=training, conversion=source.conversion
    )
    out.report(*trained(result, verbose=out.verbose))
    out.report(*reports.files(result.files))


def trained(result: "tinykiln.Trained", *, verbose: bool) -> reports.Section:
    split = {part: len(indices) for part, indices in result.split._asdict().items()}
    summary, fields = reports.accuracy(result.model, verbose=verbose)
    lines = [
        f"Kept epoch {result.best_epoch} of {len(result.epochs)}",
        f"  samples        {', '.join(f'{count:,} {part}' for part, count in split.items())}",
        f"  int8 accuracy  {result.validation_accuracy:.1%} validation, "
        f"{result.test_accuracy:.1%} test",
        *summary,
    ]
    if result.model.report and not verbose:
        lines += result.model.report.confusion_tables()
    return lines, {
        "split": split,
        "epochs": [asdict(epoch) for epoch in result.epochs],
        "best_epoch": result.best_epoch,
        "validation_accuracy": result.validation_accuracy,
        "test_accuracy": result.test_accuracy,
        **fields,
    }


def _narrow_defaults(defaults: Defaults) -> None:
    # Training sets aside its own samples to measure on, and refuses any others.
    defaults.leave_out("eval_data")


TRAIN = Subcommand(train, narrow_defaults=_narrow_defaults)
