"""The options that write a report to a file."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tinykiln
from tinykiln.cli.console import Console
from tinykiln.cli.options import Html
from tinykiln.errors import InputError
from tinykiln.options import FilePath, Heading, Option

if TYPE_CHECKING:
    from tinykiln.reports import Form

_STANDARD_OUTPUT = Path("-")


def _document(text: str) -> Option:
    return Option(Heading.OUTPUT, FilePath("FILE"), text)


@dataclass(frozen=True)
class Documents:
    """The files to write, whatever the verdict. One of them may be `-`, for standard output."""

    save: Annotated[Path | None, _document("Write the JSON, which can be a later baseline.")] = None
    junit: Annotated[Path | None, _document("Write JUnit XML.")] = None
    markdown: Annotated[Path | None, _document("Write Markdown, for a pull request.")] = None
    html: Html = None

    @property
    def paths(self) -> dict["Form", Path]:
        every: dict[Form, Path | None] = {
            "json": self.save,
            "junit": self.junit,
            "markdown": self.markdown,
            "html": self.html,
        }
        return {form: path for form, path in every.items() if path is not None}

    def saves_to(self, path: Path) -> bool:
        return self.save is not None and os.path.realpath(self.save) == os.path.realpath(path)

    def claim(self, out: Console) -> None:
        """Refuses what cannot be written, ahead of the slow part."""
        from tinykiln.reports import claim

        places = []
        for form, path in self.paths.items():
            places.append(path if path == _STANDARD_OUTPUT else claim(path, form))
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

    @contextmanager
    def explaining_inaccuracy(self, model: Path, out: Console) -> Iterator[None]:
        """Writes the reports that people read for a model that fails the accuracy check."""
        from tinykiln.conversion.accuracy import AccuracyError

        try:
            yield
        except AccuracyError as error:
            report = tinykiln.Report(model.absolute().stem, (), error.report, failure=error)
            replace(self, save=None, junit=None).write(report, out)
            raise
