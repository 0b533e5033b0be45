"""The lines of a CSV file: which is its header, and which hold samples."""

import csv
import itertools
import re
import statistics
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tinykiln.conversion.samples.decimals import count_numbers, number_or_nan
from tinykiln.errors import InputError
from tinykiln.model.graph import Array

_SEPARATORS = "\t;|, "
#: How many lines show the separator, and how many rows show what each column holds.
_LINES_SEARCHED = 50
#: How many numbers a line is expected to hold beside its sample, such as a time and a label.
_USUAL_EXTRAS = 2
#: No class is likely to be called these, so a line that has one is a header.
_HEADER_WORDS = {"label", "labels", "class", "category"}
#: pandas heads unnamed columns 0, 1, 2 and so on. A shorter count is too likely to be a sample.
_FEWEST_COUNTED_HEADINGS = 3
_DATE_OR_TIME = re.compile(r"\d+[-/:.]\d+[-/:.]\d")


class Row(NamedTuple):
    """A line that is not blank."""

    line: int
    #: Without the empty cells at the end.
    cells: list[str]
    #: The number of cells, with those empty ones.
    width: int

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def is_comment(self) -> bool:
        """A sample can start with "#" too, as in the label "#1" and the error "#N/A"."""
        first = self.cells[0]
        if not first.startswith("#"):
            return False
        return first == "#" or first.startswith("# ") or not count_numbers(self.cells[1:])


class Sheet:
    """A CSV file that should have a sample of `size` numbers on each line.

    If `size` is None, it is taken to be as many as most lines have.
    """

    def __init__(self, path: Path, name: str, size: int | None) -> None:
        self.name = name
        self._path = path
        with closing(self._lines()) as lines:
            top = list(itertools.islice(filter(str.strip, lines), _LINES_SEARCHED))
        self.size = _usual_count(top) if size is None else size
        self._separator = max(_SEPARATORS, key=lambda separator: self._suitability(top, separator))

        preamble, first = self._find_first_sample()
        self._first_line = first.line
        self._header = self._find_header(preamble, first)
        #: One for each column, in lower case. There are none if the file has no header.
        self.headings = [cell.casefold() for cell in self._header]
        self._top_rows = list(itertools.islice(self._samples(), _LINES_SEARCHED))
        widths = [len(row.cells) for row in self._top_rows]
        self.width = max(len(self._header), max(widths, key=widths.count))
        if self.headings:
            self.headings += [""] * (self.width - len(self.headings))
        #: The nearest line above the samples that could be a header, but for being too short.
        self.short_header = None if self._header or not preamble else preamble[-1]

    def rows(self) -> Iterator[Row]:
        """The lines that hold samples. Each call reads the file again."""
        for row in self._samples():
            if len(row.cells) > self.width:
                raise self.ragged(row)
            yield row

    def ragged(self, row: Row) -> InputError:
        return InputError(
            f"{self.name}: line {row.line} has {len(row.cells)} values, "
            f"and others have {self.width}"
        )

    def survey(self, columns: Sequence[int], most_rows: int | None = None) -> Array:
        """The numbers in some columns, with NaN for any cell that holds something else."""
        rows = itertools.islice(self.rows(), most_rows)
        return np.array([[number_or_nan(row.cell(column)) for column in columns] for row in rows])

    def is_empty(self, column: int) -> bool:
        return not any(self._top_cells(column))

    def holds_dates(self, column: int) -> bool:
        return all(_DATE_OR_TIME.match(cell) for cell in self._top_cells(column))

    def holds_numbers(self, column: int) -> bool:
        """Goes by most of the cells, so that one faulty cell is reported as that."""
        filled = [cell for cell in self._top_cells(column) if cell]
        return bool(filled) and 2 * count_numbers(filled) >= len(filled)

    def _top_cells(self, column: int) -> Iterator[str]:
        return (row.cell(column) for row in self._top_rows)

    def _lines(self) -> Generator[str, None, None]:
        try:
            with self._path.open(encoding="utf-8-sig", newline="") as file:
                yield from file
        except UnicodeDecodeError as error:
            raise InputError(
                f"{self.name} is not CSV text in UTF-8",
                evidence=[str(error)],
                hint="Save it as CSV UTF-8.",
            ) from error

    def _all_rows(self) -> Iterator[Row]:
        try:
            yield from _split(self._lines(), self._separator)
        except csv.Error as error:
            raise InputError(
                f"{self.name} is not valid CSV",
                evidence=[str(error)],
                hint="Look for a quotation mark that is never closed.",
            ) from error

    def _samples(self) -> Iterator[Row]:
        for row in self._all_rows():
            # Files that were joined end to end repeat their header.
            if row.line >= self._first_line and not row.is_comment and row.cells != self._header:
                yield row

    def _suitability(self, lines: list[str], separator: str) -> tuple[int, int]:
        """Greatest for the separator that gives most lines about the right count of numbers."""
        counts = _counts_of_numbers(lines, separator)
        if counts is None:
            return -1, -1
        fitting = [count for count in counts if 0 <= count - self.size <= _USUAL_EXTRAS]
        return len(fitting), sum(counts)

    def _find_first_sample(self) -> tuple[list[Row], Row]:
        """The rows above the first sample, and that sample."""
        preamble: list[Row] = []
        width_above = 0
        for row in self._all_rows():
            filled = [cell for cell in row.cells if cell]
            numbers = count_numbers(filled)
            has_header = width_above >= len(row.cells)
            dates = sum(1 for cell in filled if _DATE_OR_TIME.match(cell))
            # A faulty sample must count as one too, or it would be passed over as a title.
            mostly_values = 2 * (numbers + dates) >= len(filled)
            is_sample = 2 * numbers >= self.size and (has_header or mostly_values)
            if is_sample and not row.is_comment and (has_header or not _is_numeric_header(filled)):
                return preamble, row
            preamble = [*preamble[-_LINES_SEARCHED:], row]
            if not row.is_comment:
                width_above = max(width_above, len(row.cells))
        raise InputError(
            f"{self.name} has no line of {self.size} numbers, which is what the model takes",
            hint="Put one whole sample on each line.",
        )

    def _find_header(self, preamble: list[Row], first: Row) -> list[str]:
        """The fullest line above the samples that has a cell for each of their columns."""
        width = len(first.cells)
        candidates = [
            row.cells
            for row in preamble
            if not row.is_comment and row.width >= width and len(row.cells) >= self.size
        ]
        if candidates:
            # Of two that are as full, the second is likely to give the units of the first.
            return max(candidates, key=len)
        # `np.savetxt` writes its header as a comment, often with another separator than its rows.
        for row in reversed(preamble):
            if row.is_comment:
                text = self._separator.join(row.cells).removeprefix("#").lstrip(" ")
                for separator in (",", self._separator, " "):
                    headings = [heading.strip() for heading in text.split(separator)]
                    if len(headings) == width:
                        return headings
        return []


def _split(lines: Iterable[str], separator: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for written in reader:
        cells = list(map(str.strip, written))
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(reader.line_num, cells, len(written))


def _counts_of_numbers(lines: list[str], separator: str) -> list[int] | None:
    try:
        return [count_numbers(row.cells) for row in _split(lines, separator)]
    except csv.Error:
        # With the wrong separator, a long line is one cell that is too large for the reader.
        return None


def _usual_count(lines: list[str]) -> int:
    """How many numbers most lines have, with the separator that finds most of them."""
    counts = max((_counts_of_numbers(lines, separator) or [] for separator in _SEPARATORS), key=sum)
    return statistics.median_high([count for count in counts if count] or [1])


def _is_numeric_header(cells: list[str]) -> bool:
    """Whether a line of numbers names columns, as positions or a spectrum's wavelengths do."""
    if any(cell.casefold() in _HEADER_WORDS for cell in cells):
        return True
    count = count_numbers(cells)
    return count >= _FEWEST_COUNTED_HEADINGS and cells[:count] == list(map(str, range(count)))
