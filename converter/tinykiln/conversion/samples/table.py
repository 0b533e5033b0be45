"""CSV files, with a sample on each line, as spreadsheets and loggers write them."""

import csv
import itertools
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from tinykiln.conversion.samples.dataset import Dataset, Shapes, Spool, assemble, fitted, is_one_hot
from tinykiln.errors import InputError
from tinykiln.model.graph import Array

#: A line's number, and its cells without the empty ones at its end.
_Row = tuple[int, list[str]]

_SEPARATORS = "\t;|, "
_LINES_SEARCHED = 50
_CLASSES_UNSEEN = 8
#: No class is likely to be called these, so they show a line to be a header.
_HEADER_WORDS = {"label", "labels", "class", "category"}
_LABEL_NAMES = _HEADER_WORDS | {"target", "y"}
_OTHER_NAME = re.compile(r"id|index|date|datetime|unnamed: 0|time(stamp)?([ _(\[]+[mnu]?s[)\]]?)?")
_DATE = re.compile(r"\d+[-/:.]\d+[-/:.]\d")
_NUMBER = re.compile(r"[-+\u2212]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+\u2212]?[1-9]\d{0,2},\d{3}")


def read_table(
    path: Path, name: str, shapes: Shapes, label_column: str | None, headings: Sequence[str]
) -> Dataset:
    """A line holds the values of each input in turn, and may hold a label among them."""
    sizes = [math.prod(shape) for shape in shapes.values()]
    if not headings and len(sizes) == sum(sizes) > 1:
        headings = [port.casefold() for port in shapes]
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            table = _Table(file, name, sum(sizes))
            values, targets = table.read(label_column, headings)
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(
            f"{name} is not CSV text in UTF-8", evidence=[str(error)], hint="Save it as CSV UTF-8."
        ) from error
    parts = np.split(values, np.cumsum(sizes)[:-1], axis=1)
    columns = {
        port: fitted(part, shape, name)
        for (port, shape), part in zip(shapes.items(), parts, strict=True)
    }
    dataset = assemble(name, columns, targets)
    return replace(dataset, headings=table.headings, guessed=table.guessed, breaks=table.breaks)


def _rows(lines: Iterable[str], separator: str) -> Iterator[_Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for raw in reader:
        cells = [cell.strip() for cell in raw]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield reader.line_num, cells


def _cell(cells: list[str], column: int) -> str:
    return "".join(cells[column : column + 1])


def _numbers_in(cells: Iterable[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


class _Table:
    def __init__(self, lines: Iterator[str], name: str, size: int) -> None:
        self._name, self._size = name, size
        top = list(itertools.islice(lines, _LINES_SEARCHED))
        separator = min(_SEPARATORS, key=lambda each: self._misfit(top, each))
        self._header: list[str] = []
        self.headings: tuple[str, ...] = ()
        self.guessed = False
        self.breaks: tuple[int, ...] = ()
        rows = _rows(itertools.chain(top, lines), separator)
        for line, cells in rows:
            if self._is_sample(cells):
                self._rows = itertools.chain([(line, cells)], rows)
                self._first = cells
                return
            if len(cells) >= max(len(self._header), size):
                self._header = cells
        raise InputError(
            f"{name} has no line of {size} numbers, which is what the model takes",
            hint="Put one whole sample on each line.",
        )

    def _misfit(self, lines: list[str], separator: str) -> tuple[int, int]:
        """Least for the separator that gives most lines about the right count of numbers."""
        counts = [_numbers_in(cells) for _, cells in _rows(lines, separator)]
        return -sum(self._size <= count <= self._size + 2 for count in counts), -sum(counts)

    def _is_sample(self, cells: list[str]) -> bool:
        filled = [cell for cell in cells if cell]
        numbers = _numbers_in(filled)
        # pandas heads unnamed columns with their positions.
        counting = numbers > 2 and filled[:numbers] == list(map(str, range(numbers)))
        # A spectrum's columns are headed by wavelengths, and only its label by a word.
        heading = counting or any(cell.casefold() in _HEADER_WORDS for cell in filled)
        return 2 * numbers >= max(len(filled), self._size) and not (heading and not self._header)

    def read(self, label_column: str | None, order: Sequence[str]) -> tuple[Array, Array | None]:
        width = max(len(self._first), len(self._header))
        # Empty columns at the left, and the unnamed index that pandas and R write there.
        margin = next(column for column, cell in enumerate(self._header or self._first) if cell)
        names = dict(list(enumerate(cell.casefold() for cell in self._header))[margin:])
        columns, label = self._layout(list(range(margin, width)), names, label_column, order)
        spool, numbers = Spool(np.dtype(np.float64)), _Numbers(self._name)
        lines: list[int] = []
        labels: dict[int, list[str]] = {column: [] for column in label}
        for line, cells in self._rows:
            if cells == self._header or (cells[0].startswith("#") and not _numbers_in(cells[1:])):
                continue
            if not max(columns) < len(cells) <= width:
                raise InputError(
                    f"{self._name}: line {line} has {len(cells)} values, and others have {width}"
                )
            if not self._header and any(cells[:margin]):
                raise InputError(f"{self._name}: line {lines[0]} starts with an empty cell")
            for column, texts in labels.items():
                texts.append(_cell(cells, column))
            spool.append(numbers.parse([cells[column] for column in columns], line))
            lines.append(line)
        numbers.check()
        gaps = np.diff(lines)
        # Some programs write a blank line after every row, which marks nothing.
        if len(gaps):
            self.breaks = tuple((np.flatnonzero(gaps > gaps.min()) + 1).tolist())
        values = spool.finish((len(lines), len(columns)))
        found = [self._targets(texts, lines) for texts in labels.values()]
        targets = np.column_stack(found) if found else None
        kept = slice(None)
        if len(columns) > self._size:
            (kept, targets), self.guessed = self._label_by_values(values), True
        self.headings = tuple(names.get(column, "") for column in columns[kept] if names)
        return values[:, kept], targets

    def _layout(
        self, columns: list[int], names: dict[int, str], wanted: str | None, order: Sequence[str]
    ) -> tuple[list[int], list[int]]:
        """The columns of numbers, and the label's, unless only their values can tell it."""
        places = {name: column for column, name in names.items()}
        if len(set(order) & places.keys()) == self._size:
            values = [places[name] for name in order]
            spare = {c: name for c, name in names.items() if c not in values}
            label = self._named_label(columns, spare, wanted)
            rest = [c for c, name in spare.items() if not _OTHER_NAME.fullmatch(name)]
            if label or len(rest) <= 1:
                return values, label or rest
            columns = values + rest
        label = self._named_label(columns, names, wanted)
        values = [column for column in columns if column not in label]
        texts = [column for column in values if _is_faulty(_cell(self._first, column))]
        if len(values) > self._size:
            notes = texts if label else [c for c in texts if _DATE.match(_cell(self._first, c))]
            notes = notes + [c for c, name in names.items() if _OTHER_NAME.fullmatch(name)]
            values = [column for column in values if column not in notes]
        if not label and len(values) == self._size + 1:
            label = [end for end in (values[0], values[-1]) if end in texts][-1:]
            return [column for column in values if label != [column]], label
        one_hot = len(values) > self._size and not label and not {*texts} & {*values}
        if len(values) != self._size and not one_hot:
            raise self._wrong_width(len(values))
        return values, label

    def _wrong_width(self, count: int) -> InputError:
        return InputError(
            f"{self._name} has {count} columns of values, and the model takes {self._size}",
            evidence=[f"its header is: {', '.join(self._header)[:200]}"] * bool(self._header),
            hint="Put one whole sample on each line, and name other columns: --label-column A,B.",
        )

    def _named_label(
        self, columns: list[int], names: dict[int, str], wanted: str | None
    ) -> list[int]:
        if wanted is None:
            # In "x, y" and "x, y, z, activity", y is a sensor's axis.
            axis = len(columns) <= self._size or {"x", "z"} <= set(names.values())
            known = _LABEL_NAMES - ({"y"} if axis else set())
            named = [column for column, name in names.items() if name in known]
            return named if len(named) == 1 else []
        places = {"first": columns[0], "last": columns[-1]} | {str(c + 1): c for c in columns}
        places |= {name: column for column, name in names.items() if not name.isdigit()}
        text = wanted.casefold()
        parts = [text] if text in places else [part.strip() for part in text.split(",")]
        if unknown := [part for part in parts if part not in places]:
            raise InputError(
                f"{self._name} has no column '{unknown[0]}'",
                hint="--label-column takes a name from the header, a number, first or last.",
            )
        return [places[part] for part in parts]

    def _label_by_values(self, values: Array) -> tuple[slice, Array]:
        """The columns that are the sample, and the labels that the others hold."""
        spare, first, last = values[:, self._size :], values[:, 0], values[:, -1]
        if spare.shape[1] > 1:
            if not is_one_hot(spare):
                raise self._wrong_width(values.shape[1])
            return slice(self._size), spare
        # A feature that is 0 or 1 must not pass for the label, if the other end could be it.
        if _are_classes(last) and not _could_be_classes(first):
            return slice(-1), last
        if _are_classes(first) and not _could_be_classes(last):
            return slice(1, None), first
        raise unclear_label(self._name)

    def _targets(self, texts: list[str], lines: list[int]) -> Array:
        if "" in texts:
            raise InputError(f"{self._name}: line {lines[texts.index('')]} has no label")
        # Among numbers, a word is a fault in the file and not a class.
        if 2 * _numbers_in(texts) > len(texts):
            parse = _Numbers(self._name).parse
            return np.concatenate([parse([t], line) for t, line in zip(texts, lines, strict=True)])
        # Classes are numbered in sorted order, so a stray capital must not be the one that counts.
        counts = Counter(texts)
        usual = {_folded(text): text for text in sorted(counts, key=lambda t: (counts[t], t))}
        return np.array([usual[_folded(text)] for text in texts])


@dataclass
class _Numbers:
    """Reads decimal points or decimal commas, and refuses a file that leaves it in doubt."""

    name: str
    #: The first cell, and its line, that has a point, a sure decimal comma, or an unsure one.
    seen: dict[str, tuple[int, str]] = field(default_factory=dict)

    def parse(self, cells: list[str], line: int) -> Array:
        text = "\n".join(cells)
        if "." in text and "point" not in self.seen:
            self.seen["point"] = line, next(cell for cell in cells if "." in cell)
        for cell in cells if "," in text and "comma" not in self.seen else ():
            if "," in cell:
                self.seen.setdefault(
                    "unsure" if _THOUSANDS.fullmatch(cell) else "comma", (line, cell)
                )
        try:
            values = np.array(text.replace(",", ".").replace("\u2212", "-").split("\n"), np.float64)
        except ValueError:
            values = np.full(len(cells), np.nan)
        if len(values) != len(cells) or not np.isfinite(values).all():
            raise InputError(
                f"{self.name}: line {line} has '{next(filter(_is_faulty, cells), text)[:40]}' "
                "where a number should be",
                hint="Remove the line, or give plain numbers with no units or thousands marks.",
            )
        return values

    def check(self) -> None:
        if self.seen.keys() == {"unsure"} or ("point" in self.seen and len(self.seen) > 1):
            raise InputError(
                f"cannot tell whether commas in {self.name} mark decimals or thousands",
                evidence=[f"line {line} has {cell}" for line, cell in self.seen.values()],
                hint="Save it with decimal points and no thousands marks.",
            )


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _is_faulty(cell: str) -> bool:
    try:
        return not math.isfinite(float(cell.replace(",", ".").replace("\u2212", "-")))
    except ValueError:
        return True


def _could_be_classes(column: Array) -> bool:
    distinct = np.unique(column)
    whole = (distinct % 1 == 0).all() and distinct[0] >= -1
    return bool(whole and len(distinct) > 1 and distinct[-1] <= len(distinct) + _CLASSES_UNSEEN)


def _are_classes(column: Array) -> bool:
    count = len(np.unique(column))
    return _could_be_classes(column) and column.min() >= 0 and column.max() <= count < len(column)


def unclear_label(name: str) -> InputError:
    return InputError(
        f"{name} has one column more than the model takes, and it is not clear which is the label",
        hint="Name it with --label-column: first, last, a number, or its heading.",
    )
