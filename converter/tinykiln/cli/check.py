"""`check`."""

import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tinykiln
from tinykiln.api.options import (
    MODEL,
    BaselinePath,
    Boards,
    BuildOptions,
    DataPath,
    MaxGrowth,
    Stack,
)
from tinykiln.cli import reports
from tinykiln.cli.command import Command
from tinykiln.cli.console import Console
from tinykiln.cli.options import CpuName, Html, ModelSource
from tinykiln.cli.project import Defaults
from tinykiln.cli.unused import Unused, Values, names_under
from tinykiln.conversion.options import ConvertOptions
from tinykiln.errors import InputError
from tinykiln.options import FilePath, Heading, Option, declared_by

if TYPE_CHECKING:
    from tinykiln.reports import Change, Form

_STANDARD_OUTPUT = Path("-")
_LAYERS_SHOWN = 10


def _document(text: str) -> Option:
    return Option(Heading.OUTPUT, FilePath("FILE"), text)


@dataclass(frozen=True)
class Documents:
    """The files to write, whatever the verdict. One of them may be `-`, for standard output."""

    save: Annotated[Path | None, _document("Write the JSON, as a later baseline.")] = None
    junit: Annotated[Path | None, _document("Write JUnit XML.")] = None
    markdown: Annotated[Path | None, _document("Write Markdown, for a pull request.")] = None
    html: Html = None

    @property
    def paths(self) -> dict["Form", Path]:
        every: dict[Form, Path | None] = {"json": self.save, "junit": self.junit}
        every |= {"markdown": self.markdown, "html": self.html}
        return {form: path for form, path in every.items() if path is not None}

    def saves_to(self, path: Path) -> bool:
        return self.save is not None and os.path.realpath(self.save) == os.path.realpath(path)

    def claim(self, out: Console) -> None:
        """Refuses what cannot be written, ahead of the slow part."""
        from tinykiln.reports import claim

        places = [path if path == _STANDARD_OUTPUT else claim(path) for path in self.paths.values()]
        out.silent = _STANDARD_OUTPUT in places
        if len(set(places)) < len(places) or (out.silent and out.as_json):
            raise InputError("two reports cannot go to the same place")

    def write(self, report: "tinykiln.Report", out: Console) -> None:
        for form, path in self.paths.items():
            if path == _STANDARD_OUTPUT:
                sys.stdout.buffer.write(tinykiln.render_report(report, form).encode())
            else:
                tinykiln.write_report(report, form, path)
                out.report([f"wrote {path}"], {})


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
) -> None:
    """Gate on the flash, RAM and cycles of the linked firmware."""
    documents.claim(out)
    boards = _boards(board, cpu, options)
    rolling = baseline if baseline and documents.saves_to(baseline) else None
    if rolling and not rolling.exists():
        baseline = max_growth = None
    loaded = None
    if model is not None and boards:
        loaded = ModelSource(model, data, conversion).load(out)
    report = tinykiln.report(
        loaded,
        boards,
        options=options,
        elf=elf,
        stack=stack,
        baseline=baseline,
        max_growth=max_growth,
    )
    out.report(_lines(report), report.as_dict())
    if rolling and not all(gate.passed for each in report.results for gate in each.growth):
        # Otherwise the same check would pass when it is run again.
        documents = replace(documents, save=None)
        out.report([f"kept {rolling}: remove it to accept the growth"], {})
    documents.write(report, out)
    report.require()


def _no_verdict() -> dict[str, object]:
    from tinykiln.reports import STAMP

    return {**STAMP, "passed": False}


def _boards(
    names: tuple[str, ...], cpu: str | None, options: BuildOptions
) -> list["tinykiln.Board"]:
    from tinykiln.targets import bare_chip

    if cpu is None:
        return [tinykiln.load_board(name) for name in names]
    if names or options.max_flash is None or options.max_ram is None:
        raise InputError("--cpu goes with both --max-flash and --max-ram, in place of --board")
    return [bare_chip(cpu, options.max_flash, options.max_ram)]


def _lines(report: "tinykiln.Report") -> list[str]:
    lines = []
    for result in report.results:
        lines += reports.budget(result.budget)[0]
        lines += [f"  {note}" for note in result.notes]
        lines += _growth(result.change) if result.change else []
    if len(report.results) > 1:
        failed = [result.budget.target for result in report.results if not result.passed]
        count = len(report.results)
        lines.append(f"Passed on {count - len(failed)} of {count} boards")
        lines[-1] += f", and failed on {', '.join(failed)}" if failed else ""
    return lines


def _growth(change: "Change") -> list[str]:
    from tinykiln.conversion.accuracy.report import table

    def cells(*amounts: int) -> list[str]:
        return [f"{amount:+,}" if amount else "0" for amount in amounts]

    rows: list[tuple[str, ...]] = [("", "flash", "RAM", "est. cycles")]
    rows.append(("in all", *cells(*(total.amount for total in change.totals.values()))))
    for layer in change.layers[:_LAYERS_SHOWN]:
        name = layer.name if layer.status == "changed" else f"{layer.name} ({layer.status})"
        rows.append((name, *cells(layer.flash_bytes, layer.ram_bytes, layer.cycles)))
    lines = table([row[: 1 + len(change.totals)] for row in rows])
    if rest := change.layers[_LAYERS_SHOWN:]:
        lines.append(f"  and {len(rest)} more, which --json and --html list")
    return ["Growth since the baseline", *lines, *(f"  {each}" for each in change.causes.values())]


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


CHECK = Command(check, unused=_unused, narrow_defaults=_narrow_defaults, first_fields=_no_verdict)
