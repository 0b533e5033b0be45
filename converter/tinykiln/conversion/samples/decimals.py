"""Numbers as text, with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tinykiln.errors import InputError
from tinykiln.model.graph import Array

_MINUS_SIGN = "\u2212"
_NUMBER = re.compile(r"[-+\u2212]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
#: Either a thousands mark, or a decimal comma that happens to have three places.
_UNCLEAR_COMMA = re.compile(r"[-+\u2212]?[1-9]\d{0,2},\d{3}")


def count_numbers(cells: Iterable[str]) -> int:
    """How many of the cells look like numbers, whether or not they prove to be usable ones."""
    return sum(1 for cell in cells if _NUMBER.fullmatch(cell))


def number_or_nan(cell: str) -> float:
    try:
        return float(_in_python_form(cell))
    except ValueError:
        return math.nan


def _in_python_form(text: str) -> str:
    return text.replace(",", ".").replace(_MINUS_SIGN, "-")


def _with_lines(cells: list[str], lines: Sequence[int]) -> Iterator[tuple[int, str]]:
    width = len(cells) // len(lines)
    return ((lines[index // width], cell) for index, cell in enumerate(cells))


class NumberReader:
    """Reads the numbers of one file, and refuses it if it leaves its commas in doubt."""

    def __init__(self, name: str) -> None:
        self._name = name
        #: Where each kind of mark was first seen.
        self._point = ""
        self._decimal_comma = ""
        self._unclear_comma = ""

    def parse(self, cells: list[str], lines: Sequence[int]) -> Array:
        """The numbers in some cells, of which each of `lines` in turn has an equal share."""
        # One pass over the joined text is many times faster than a pass over each cell.
        text = "\n".join(cells)
        if "." in text and not self._point:
            line, cell = next(each for each in _with_lines(cells, lines) if "." in each[1])
            self._point = f"line {line} has {cell}"
        if "," in text and not self._decimal_comma:
            self._note_commas(cells, lines)
        try:
            values = np.array(_in_python_form(text).split("\n"), np.float64)
        except ValueError:
            raise self._not_numbers(cells, lines) from None
        if len(values) != len(cells) or not np.isfinite(values).all():
            raise self._not_numbers(cells, lines)
        return values

    def check_marks(self) -> None:
        """Commas are decimal only if one of them must be, and the file has no decimal points."""
        comma = self._decimal_comma or self._unclear_comma
        if comma and (self._point or not self._decimal_comma):
            raise InputError(
                f"cannot tell whether commas in {self._name} mark decimals or thousands",
                evidence=filter(None, (comma, self._point)),
                hint="Save it with decimal points and no thousands marks.",
            )

    def _note_commas(self, cells: list[str], lines: Sequence[int]) -> None:
        for line, cell in _with_lines(cells, lines):
            if _UNCLEAR_COMMA.fullmatch(cell):
                self._unclear_comma = self._unclear_comma or f"line {line} has {cell}"
            elif "," in cell:
                self._decimal_comma = f"line {line} has {cell}"
                return

    def _not_numbers(self, cells: list[str], lines: Sequence[int]) -> InputError:
        line, cell = next(
            (line, cell)
            for line, cell in _with_lines(cells, lines)
            if not math.isfinite(number_or_nan(cell)) or "\n" in cell
        )
        return InputError(
            f"{self._name}: line {line} has '{cell[:40]}' where a number should be",
            hint="Remove the line, or give plain numbers with no units or thousands marks.",
        )
