"""`convert`."""

from pathlib import Path
from typing import Annotated

import tinykiln
from tinykiln.api.options import Boards, BuildOptions
from tinykiln.cli import reports
from tinykiln.cli.command import Subcommand
from tinykiln.cli.console import Console
from tinykiln.cli.options import (
    CpuName,
    ModelSource,
    boards_named,
    output_option,
    reporting_inaccuracy,
)
from tinykiln.cli.project import Defaults
from tinykiln.cli.unused import Unused, Values
from tinykiln.errors import InputError
from tinykiln.options import declared_by


def convert(
    out: Console,
    source: ModelSource,
    output: Annotated[Path, output_option("FILE", "The .tflite file to write.")],
    options: BuildOptions,
    board: Boards = (),
    cpu: CpuName = None,
) -> None:
    """Quantize a float model to fully-int8 TFLite, and report what that cost."""
    boards = boards_named(board, cpu, options)
    if options.max_flash is not None and not boards:
        raise InputError(
            "--max-flash needs a target, to link the code and measure it",
            hint="Give --board, or --cpu and --max-ram.",
        )
    with reporting_inaccuracy(out):
        if boards:
            loaded = tinykiln.load_model(source.model, source.data, source.conversion)
            fitting = tinykiln.choose_weight_bits(loaded, boards, options=options)
            model = tinykiln.convert(fitting, None, output)
        else:
            model = tinykiln.convert(source.model, source.data, output, source.conversion)
    out.report(*reports.accuracy(model))
    if model.report:
        out.report(model.report.details(), {})
    size = len(model.graph.source)
    out.report([f"wrote {output}: {size:,} B"], {"output": str(output), "bytes": size})


def _unused(values: Values) -> Unused:
    if values.get("weight_bits") == "auto":
        return {}
    of_the_target = ["board", "cpu", *declared_by(BuildOptions)]
    return dict.fromkeys(of_the_target, "goes with --weight-bits auto")


def _narrow_defaults(defaults: Defaults) -> None:
    if "cpu" in defaults.flags:
        defaults.leave_out("board")


CONVERT = Subcommand(convert, unused=_unused, narrow_defaults=_narrow_defaults)
