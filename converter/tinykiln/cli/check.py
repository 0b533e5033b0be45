"""`check`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tinykiln
from tinykiln.api.options import (
    MODEL,
    BaselinePath,
    Boards,
    BuildOptions,
    DataPath,
    MaxAccuracyFall,
    MaxGrowth,
    Stack,
)
from tinykiln.cli import reports
from tinykiln.cli.command import Subcommand
from tinykiln.cli.console import Console
from tinykiln.cli.documents import Documents
from tinykiln.cli.options import CpuName, ModelSource, boards_named
from tinykiln.cli.project import Defaults
from tinykiln.cli.unused import Unused, Values, names_under
from tinykiln.conversion.options import ConvertOptions
from tinykiln.options import FilePath, Heading, Option, declared_by

if TYPE_CHECKING:
    from tinykiln.reports import Change

_LAYERS_SHOWN = 10


def check(
    out: Console,
    options: BuildOptions,
    conversion: ConvertOptions,
    documents: Documents,
    model: Annotated[Path | None, MODEL] = None,
    data: DataPath = None,
    board: Boards = (),
    cpu: CpuName = None,
    elf: Annotated[
        Path | None, Option(Heading.TARGET, FilePath("FILE"), "Gate your own firmware instead.")
    ] = None,
    stack: Stack = None,
    baseline: BaselinePath = None,
    max_growth: MaxGrowth = None,
    max_accuracy_fall: MaxAccuracyFall = None,
) -> None:
    """Gate on the flash, RAM and cycles of the linked firmware."""
    documents.claim(out)
    boards = boards_named(board, cpu, options)
    updates_baseline = baseline is not None and documents.saves_to(baseline)
    loaded = None
    if model is not None and boards:
        # The report applies the floor, so that its files are written whatever the verdict.
        source = ModelSource(model, data, replace(conversion, min_accuracy=None))
        with documents.explaining_inaccuracy(model, out):
            loaded = source.load(out, boards, options)
    report = tinykiln.report(
        loaded,
        boards,
        options=options,
        elf=elf,
        stack=stack,
        baseline=baseline,
        max_growth=max_growth,
        min_accuracy=conversion.min_accuracy,
        max_accuracy_fall=max_accuracy_fall,
        update_baseline=updates_baseline,
    )
    out.report(_lines(report), report.as_dict())
    if updates_baseline:
        documents = replace(documents, save=None)
        if report.passed:
            out.report([f"wrote {baseline}"], {})
        else:
            out.report([f"did not write {baseline}: a check that fails is no baseline"], {})
    documents.write(report, out)
    report.require()
    out.report([f"{report.subject} {report.verdict}"], {})


def _no_verdict() -> dict[str, object]:
    from tinykiln.reports import STAMP

    return {**STAMP, "passed": False}


def _lines(report: "tinykiln.Report") -> list[str]:
    lines = []
    for result in report.results:
        budget_lines, _ = reports.budget(result.budget)
        lines += budget_lines
        if result.accuracy:
            lines.append(f"  {result.accuracy}")
        lines += [f"  {note}" for note in result.notes]
        if result.change:
            lines += _growth(result.change)
    count = len(report.results)
    if count > 1:
        failed = [result.budget.target for result in report.results if not result.passed]
        summary = f"Passed on {count - len(failed)} of {count} boards"
        if failed:
            summary += f", and failed on {', '.join(failed)}"
        lines.append(summary)
    return lines


def _growth(change: "Change") -> list[str]:
    from tinykiln.conversion.accuracy.report import table

    def cells(*amounts: int) -> list[str]:
        return [f"{amount:+,}" if amount else "0" for amount in amounts]

    titles = ["est. cycles" if name == "time" else name for name in change.totals]
    rows: list[tuple[str, ...]] = [("", *titles)]
    rows.append(("in all", *cells(*(total.amount for total in change.totals.values()))))
    for layer in change.layers[:_LAYERS_SHOWN]:
        name = layer.name if layer.status == "changed" else f"{layer.name} ({layer.status})"
        amounts = {
            "flash": layer.flash_bytes,
            "RAM": layer.ram_bytes,
            "external flash": layer.external_flash_bytes,
            "time": layer.cycles,
        }
        rows.append((name, *cells(*(amounts[total] for total in change.totals))))
    lines = ["Growth since the baseline", *table(rows)]
    if rest := change.layers[_LAYERS_SHOWN:]:
        lines.append(f"  and {len(rest)} more, which --json and --html list")
    return lines + [f"  {cause}" for cause in change.causes.values()]


def _unused(values: Values) -> Unused:
    if "elf" not in values:
        return {"stack": "goes with --elf, since a model's own stack is worked out"}
    if "model" in values:
        return {}
    of_the_model = ["data", *declared_by(ConvertOptions), *names_under(Heading.CODE, BuildOptions)]
    return dict.fromkeys(of_the_model, "describes a MODEL, and there is only --elf")


def _narrow_defaults(defaults: Defaults) -> None:
    flags = defaults.flags
    if "cpu" in flags:
        defaults.leave_out("board")
    if "elf" in flags:
        # The file's baseline is of tinykiln's own firmware, and its model only gives the cycles.
        defaults.leave_out("baseline")
        if "baseline" not in flags:
            defaults.leave_out(*names_under(Heading.BASELINE, check))
        if "max_cycles" not in defaults.values:
            defaults.leave_out("model")
    if "save" in flags and "baseline" not in defaults.values:
        defaults.leave_out(
            *names_under(Heading.BASELINE, check),
            warning="this run saves a baseline, and has none to compare with",
        )


CHECK = Subcommand(
    check, unused=_unused, narrow_defaults=_narrow_defaults, first_fields=_no_verdict
)
