"""`convert`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import tinykiln
from tinykiln.api.options import Boards, BuildOptions
from tinykiln.cli import reports
from tinykiln.cli.command import Subcommand
from tinykiln.cli.console import Console
from tinykiln.cli.documents import Documents
from tinykiln.cli.options import (
    CpuName,
    Html,
    ModelSource,
    boards_named,
    output_option,
    reporting_inaccuracy,
)
from tinykiln.cli.project import Defaults
from tinykiln.cli.unused import Unused, Values
from tinykiln.conversion.options import ConvertOptions
from tinykiln.errors import InputError
from tinykiln.options import declared_by


def convert(
    out: Console,
    source: ModelSource,
    options: BuildOptions,
    output: Annotated[
        Path | None,
        output_option("FILE", "The .tflite file to write. By default it has the model's name."),
    ] = None,
    html: Html = None,
    board: Boards = (),
    cpu: CpuName = None,
) -> None:
    """Quantize a model to int8 TFLite, and check its accuracy."""
    documents = Documents(html=html)
    documents.claim(out)
    boards = boards_named(board, cpu, options)
    if options.max_flash is not None and not boards:
        raise InputError(
            "--max-flash needs a target, to link the code and measure it",
            hint="Give --board, or --cpu and --max-ram.",
        )
    output = output or _usual_output(source.model)
    with documents.explaining_inaccuracy(source.model, out):
        if boards:
            report = _convert_to_fit(out, source, output, boards, options, documents)
        else:
            with reporting_inaccuracy(out):
                model = tinykiln.convert(source.model, source.data, output, source.conversion)
            out.report(*reports.accuracy(model, verbose=out.verbose))
            report = tinykiln.conversion_report(model)
            documents.write(report, out)
    size = output.stat().st_size
    out.report([f"wrote {output}: {size:,} B"], {"output": str(output), "bytes": size})
    out.report([_verdict(report, source.conversion)], {})


def _usual_output(model: Path) -> Path:
    """A file in the working folder, whose name is never that of the model itself."""
    whole = model.absolute()
    mark = "_int8" if whole.suffix.lower() == ".tflite" else ""
    return Path(f"{whole.stem}{mark}.tflite")


def _convert_to_fit(
    out: Console,
    source: ModelSource,
    output: Path,
    boards: Sequence["tinykiln.Board"],
    options: BuildOptions,
    documents: Documents,
) -> "tinykiln.Report":
    """Writes the model only if it passes the gate on every board."""
    model = source.load(out, boards, options)
    report = tinykiln.report(model, boards, options=options)
    for result in report.results:
        lines, _ = reports.budget(result.budget)
        out.report(lines, {})
    out.report([], report.as_dict())
    documents.write(report, out)
    report.require()
    tinykiln.convert(model, None, output)
    return report


def _verdict(report: "tinykiln.Report", conversion: ConvertOptions) -> str:
    from tinykiln.conversion.accuracy import AccuracyLimits

    limits = AccuracyLimits(
        max_accuracy_drop=conversion.max_accuracy_drop, min_agreement=conversion.min_agreement
    )
    if report.accuracy is None:
        verdict = "was int8 already, so it has lost nothing"
    elif faults := limits.faults(report.accuracy):
        rules = dict.fromkeys(f"'{fault.rule}'" for fault in faults)
        verdict = f"passes only because --accept lets it break {', '.join(rules)}"
    else:
        verdict = "passes the accuracy check"
    if report.results:
        verdict += f", and fits {', '.join(result.budget.target for result in report.results)}"
    return f"{report.subject} {verdict}"


def _unused(values: Values) -> Unused:
    if values.get("weight_bits") == "auto" or values.keys() & {"board", "cpu"}:
        return {}
    return dict.fromkeys(declared_by(BuildOptions), "goes with --board or --cpu")


def _narrow_defaults(defaults: Defaults) -> None:
    # Converting needs no compiler, so the file's boards count only where they choose the bits.
    if "cpu" in defaults.flags or defaults.values.get("weight_bits") != "auto":
        defaults.leave_out("board")


CONVERT = Subcommand(convert, unused=_unused, narrow_defaults=_narrow_defaults)
