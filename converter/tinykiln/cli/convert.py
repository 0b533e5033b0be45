"""`convert`."""

from pathlib import Path
from typing import Annotated

import tinykiln
from tinykiln.cli import reports
from tinykiln.cli.command import Subcommand
from tinykiln.cli.console import Console
from tinykiln.cli.options import ModelSource, output_option, reporting_inaccuracy


def convert(
    out: Console,
    source: ModelSource,
    output: Annotated[Path, output_option("FILE", "The .tflite file to write.")],
) -> None:
    """Quantize a Keras model to fully-int8 TFLite, and report what that cost."""
    with reporting_inaccuracy(out):
        model = tinykiln.convert(source.model, source.data, output, source.conversion)
    out.report(*reports.accuracy(model))
    if model.report:
        out.report(model.report.details(), {})
    size = len(model.graph.source)
    out.report([f"wrote {output}: {size:,} B"], {"output": str(output), "bytes": size})


CONVERT = Subcommand(convert)
