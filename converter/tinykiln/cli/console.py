"""Everything that reaches the terminal: reports, notices, progress and errors."""

import json
import logging
import os
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from tinykiln import progress
from tinykiln.errors import TinykilnError, ToolError

if TYPE_CHECKING:
    from rich.progress import Progress

_FRAMES_SHOWN = 3


class Console:
    """A command's report, as lines for people or as one JSON object."""

    def __init__(self, as_json: bool, verbose: bool = False) -> None:
        self.as_json = as_json
        self.verbose = verbose
        #: Set when standard output is taken by another kind of report.
        self.silent = False
        self.fields: dict[str, object] = {}
        self._inputs: set[str] = set()

    def add_inputs(self, paths: Iterable[Path]) -> None:
        """Lists more files or folders on which the command's result depends."""
        self._inputs.update(path.absolute().as_posix() for path in paths)
        self.fields["inputs"] = sorted(self._inputs)

    def report(self, lines: Iterable[str], fields: Mapping[str, object]) -> None:
        """Adds a part, which is kept even if the command goes on to fail."""
        self.fields.update(fields)
        if not (self.as_json or self.silent):
            for line in lines:
                _print(_printable(line))


@contextmanager
def console(as_json: bool, verbose: bool = False) -> Iterator[Console]:
    """Wraps the body of every command. The one place where an error is rendered."""
    out = Console(as_json, verbose)
    notices = _Notices()
    logger = logging.getLogger("tinykiln")
    logger.setLevel(logging.DEBUG if verbose else logging.INFO)
    logger.addHandler(notices)
    status = 0
    try:
        with _named_errors(), progress.shown_on(_ProgressBars().show):
            yield out
    except TinykilnError as error:
        status = error.status
        print(_printable(f"error: {error}"), file=sys.stderr)
        out.fields["error"] = {
            "message": error.message,
            "evidence": error.evidence,
            "hint": error.hint,
            "status": status,
        }
    finally:
        logger.removeHandler(notices)
        if as_json:
            _print(json.dumps(out.fields, indent=2))
    if status:
        raise typer.Exit(status)


@contextmanager
def _named_errors() -> Iterator[None]:
    """Turns an unforeseen exception into status 3. Python's own 1 would read as a verdict."""
    try:
        yield
    except (TinykilnError, typer.Exit):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)[-_FRAMES_SHOWN:]
        raise ToolError(
            f"unexpected {type(error).__name__}: {error}",
            evidence=(f"in {each.name}, at {each.filename}:{each.lineno}" for each in frames),
            hint="Unless the system is out of memory or disk, this is a fault in tinykiln.",
        ) from error


def _print(text: str) -> None:
    try:
        print(text, flush=True)
    except BrokenPipeError:
        # A reader such as `head` has left, which must not stop a flash or change a verdict.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(_printable(prefix + record.getMessage()), file=sys.stderr, flush=True)


class _ProgressBars:
    """Gives each task that is under way a line, since two displays would draw over each other."""

    def __init__(self) -> None:
        self._bars: Progress | None = None

    @contextmanager
    def show(self, title: str, total: float | None) -> Iterator[progress.Advance]:
        if not sys.stderr.isatty():
            yield lambda _: None
            return
        bars = self._bars = self._bars or _new_bars()
        bar = bars.add_task(_printable(title), total=total)
        bars.start()
        try:
            yield lambda amount: bars.advance(bar, amount)
        finally:
            bars.remove_task(bar)
            if not bars.tasks:
                bars.stop()
                self._bars = None


def _new_bars() -> "Progress":
    from rich.console import Console as Terminal
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    text = TextColumn("{task.description}", markup=False)
    columns = [SpinnerColumn(), text, BarColumn(), TimeElapsedColumn()]
    return Progress(*columns, console=Terminal(stderr=True), transient=True, redirect_stdout=False)


def _printable(text: str) -> str:
    """Keeps the names in a model file from sending control codes to the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in text)
