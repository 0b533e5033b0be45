"""CSV files, with a sample on each line, as spreadsheets and loggers write them."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tinykiln.arithmetic import divide_up
from tinykiln.conversion.samples.columns import ColumnChooser, ColumnRoles
from tinykiln.conversion.samples.dataset import Dataset, Shapes, Spool, assemble, fitted
from tinykiln.conversion.samples.decimals import NumberReader, count_numbers
from tinykiln.conversion.samples.labels import spelled_alike
from tinykiln.conversion.samples.layout import Layouts, arranged
from tinykiln.conversion.samples.sheet import Row, Sheet
from tinykiln.errors import InputError
from tinykiln.model.graph import Array

_CELLS_AT_ONCE = 1024


def read_table(
    path: Path,
    name: str,
    shapes: Shapes,
    label_column: str | None,
    ignore_column: str | None,
    headings: Sequence[str],
    layouts: Layouts,
) -> Dataset:
    """A line holds the values of each input in turn, and may hold a label among them."""
    sizes = [math.prod(shape) for shape in shapes.values()]
    if not headings and len(sizes) > 1 and set(sizes) == {1}:
        headings = [port.casefold() for port in shapes]
    sheet = Sheet(path, name, sum(sizes))
    roles = ColumnChooser(sheet, sum(sizes)).choose(label_column, ignore_column, headings)
    return read_sheet(sheet, roles, shapes, layouts)


def read_sheet(sheet: Sheet, roles: ColumnRoles, shapes: Shapes, layouts: Layouts) -> Dataset:
    """As `read_table`, once it is settled what each column is."""
    name = sheet.name
    values, targets, lines = _read_rows(sheet, roles)

    sizes = [math.prod(shape) for shape in shapes.values()]
    parts = np.split(values, np.cumsum(sizes)[:-1], axis=1)
    columns = {
        port: fitted(arranged(part, port, layouts), shape, name)
        for (port, shape), part in zip(shapes.items(), parts, strict=True)
    }
    return replace(
        assemble(name, columns, targets),
        headings=tuple(sheet.headings[column] for column in roles.sample) if sheet.headings else (),
        guessed=roles.guessed,
        breaks=_breaks(lines),
        notes=tuple(roles.notes),
    )


def _read_rows(sheet: Sheet, roles: ColumnRoles) -> tuple[Array, Array | None, list[int]]:
    """The samples, their labels or targets, and the number of each one's line."""
    spool = Spool(np.dtype(np.float64))
    numbers = NumberReader(sheet.name)
    label_texts: dict[int, list[str]] = {column: [] for column in roles.labels}
    lines = []
    for rows in _blocks(sheet, last_needed=max(roles.sample)):
        cells = [row.cells[column] for row in rows for column in roles.sample]
        own_lines = [row.line for row in rows]
        spool.append(numbers.parse(cells, own_lines))
        for column, texts in label_texts.items():
            texts += [row.cell(column) for row in rows]
        lines += own_lines
    for column, texts in label_texts.items():
        if "" in texts:
            line = lines[texts.index("")]
            raise InputError(
                f"{sheet.name}: line {line} has no label in column {column + 1}",
                hint=f"Fill it in or remove the line, or add --ignore-column {column + 1}.",
            )
    labels = [_labels(texts, lines, numbers) for texts in label_texts.values()]
    numbers.check_marks()
    values = spool.finish((len(lines), len(roles.sample)))
    return values, np.column_stack(labels) if labels else None, lines


def _blocks(sheet: Sheet, last_needed: int) -> Iterator[list[Row]]:
    """The rows that hold samples, several at a time, since NumPy is slow to start on short ones."""
    rows = sheet.rows()
    count = divide_up(_CELLS_AT_ONCE, sheet.width)
    while block := list(itertools.islice(rows, count)):
        for row in block:
            if len(row.cells) <= last_needed:
                raise sheet.ragged(row)
        yield block


def _labels(texts: list[str], lines: list[int], numbers: NumberReader) -> Array:
    # Among numbers, a word is a fault in the file and not a class.
    if 2 * count_numbers(texts) > len(texts):
        return numbers.parse(texts, lines)
    return np.array(spelled_alike(texts))


def _breaks(lines: list[int]) -> tuple[int, ...]:
    """The samples that follow a blank line, a comment or a repeated header."""
    gaps = np.diff(lines)
    if not len(gaps):
        return ()
    # Some programs write a blank line after every row, which marks nothing.
    return tuple((np.flatnonzero(gaps > gaps.min()) + 1).tolist())
