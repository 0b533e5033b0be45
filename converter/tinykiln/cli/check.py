"""`check`."""

import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import tinykiln
from tinykiln.cli import reports
from tinykiln.cli.build import load
from tinykiln.cli.console import Console, Json, console
from tinykiln.cli.convert import ModelSource, takes_model
from tinykiln.cli.options import BuildFlags, takes, takes_build_flags
from tinykiln.errors import InputError

if TYPE_CHECKING:
    from tinykiln.reports import Change, Form

_STANDARD_OUTPUT = Path("-")
_LAYERS_SHOWN = 10


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


Html = Annotated[Path | None, _option("FILE", "Write a page of charts.")]


@dataclass(frozen=True)
class Documents:
    """The files to write, whatever the verdict. One of them may be `-`, for standard output."""

    save: Annotated[Path | None, _option("FILE", "Write the JSON, as a later baseline.")] = None
    junit: Annotated[Path | None, _option("FILE", "Write JUnit XML.")] = None
    markdown: Annotated[Path | None, _option("FILE", "Write Markdown, for a pull request.")] = None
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


def _takes_optional_model(command: Any) -> Any:
    return takes_model(command, required=False)


@_takes_optional_model
@takes_build_flags
@takes("documents", Documents)
def check(
    source: ModelSource,
    flags: BuildFlags,
    documents: Documents,
    board: Annotated[
        list[str] | None, _option("BOARD,...", "Built-in boards or .toml files. May be repeated.")
    ] = None,
    cpu: Annotated[
        str | None, _option("CORE", "Any chip, whose memories are --max-flash and --max-ram.")
    ] = None,
    elf: Annotated[Path | None, _option("FILE", "Gate your own firmware instead.")] = None,
    stack: Annotated[str | None, _option("SIZE", "What the stack of --elf needs.")] = None,
    baseline: Annotated[Path | None, _option("FILE", "Compare with an earlier JSON.")] = None,
    max_growth: Annotated[
        str | None, _option("SIZE", "Fail if flash or RAM grew by more: bytes, KiB or %.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Gate on the flash, RAM and cycles of the linked firmware."""
    from tinykiln.reports import STAMP

    with console(as_json) as out:
        out.report([], {**STAMP, "passed": False})
        documents.claim(out)
        options, boards = flags.options(), _boards(board or [], cpu, flags)
        rolling = baseline if baseline and documents.saves_to(baseline) else None
        if rolling and not rolling.exists():
            baseline = max_growth = None
        needs_model = source.model is not None and (elf is None or flags.max_cycles is not None)
        report = tinykiln.report(
            load(source, out) if needs_model and boards else None,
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


def _boards(words: list[str], cpu: str | None, flags: BuildFlags) -> list["tinykiln.Board"]:
    from tinykiln.targets import bare_chip

    if cpu is None:
        # A comma in the path of a board file separates nothing.
        lists = ([word] if Path(word).is_file() else word.split(",") for word in words)
        return [
            tinykiln.load_board(name.strip()) for each in lists for name in each if name.strip()
        ]
    if words or flags.max_flash is None or flags.max_ram is None:
        raise InputError("--cpu goes with both --max-flash and --max-ram, in place of --board")
    return [bare_chip(cpu, flags.max_flash, flags.max_ram)]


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
