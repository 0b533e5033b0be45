"""Writes each number that differs between the passes of a loop as a C expression.

The general form is `pass * stride + table[entry]`, and each part is left out where it can be. Most
offsets are constant or evenly spaced, and need no table. Others are so except in a few passes, such
as the last. The passes then fall into a few kinds, and one byte a pass gives the `entry` of each.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tinykiln.engines.aot.symbols import Symbols
from tinykiln.model.graph import Array

#: The types that a table may have, from the narrowest, and the C helper that reads each from flash.
_READERS = {"uint8": "read_u8", "int8": "read_i8", "int16": "read_i16", "int32": "read_i32"}
#: An `int` holds this much on every CPU.
_INT_MAX = 2**15 - 1
#: About the code that it takes to look up a pass's entry.
_ENTRY_CODE_BYTES = 12


class Expression(NamedTuple):
    """A whole number in C: a constant plus any terms that vary."""

    constant: int
    terms: tuple[str, ...] = ()

    def __str__(self) -> str:
        parts = [str(self.constant)] if self.constant or not self.terms else []
        return " + ".join([*parts, *self.terms]).replace("+ -", "- ")

    def added_to(self, pointer: str) -> str:
        """The terms are summed first, since one alone could take the pointer out of its array."""
        if self == Expression(0):
            return pointer
        if self.terms and (self.constant or len(self.terms) > 1):
            return f"{pointer} + ({self})"
        return f"{pointer} + {self}"


class _Progression(NamedTuple):
    """Value number i is `i * stride + residuals[i]`."""

    stride: int
    residuals: tuple[int, ...]

    @property
    def is_even(self) -> bool:
        return len(set(self.residuals)) == 1


def _progression(values: Sequence[int]) -> _Progression:
    """Takes out the commonest difference, if that leaves at most half as many different values."""
    differences = Counter(after - before for before, after in itertools.pairwise(values))
    stride = max(differences, key=differences.__getitem__, default=0)
    residuals = tuple(value - index * stride for index, value in enumerate(values))
    largest = max(abs(stride) * len(values), *map(abs, residuals))
    if 2 * len(set(residuals)) <= len(set(values)) and largest <= np.iinfo(np.int32).max:
        return _Progression(stride, residuals)
    return _Progression(0, tuple(values))


def _narrowest(values: Sequence[int]) -> Array:
    low = min(values)
    high = max(values)
    fitting = (
        name for name in _READERS if np.iinfo(name).min <= low and high <= np.iinfo(name).max
    )
    return np.array(values, next(fitting))


class Tables:
    """The tables that one C variable indexes, such as the `pass` of a loop."""

    def __init__(
        self, symbols: Symbols, name: str, index: str, columns: Iterable[Sequence[int]] = ()
    ) -> None:
        """Given every column that will be asked for, it stores the rows that repeat only once."""
        self._symbols = symbols
        self._name = name
        self._index = index
        #: For each value of the index, its entry in the tables, unless that is the index itself.
        self._entries = _shared_entries(columns)
        #: How many reads of a table it has written, and how many of those use the variable `entry`.
        self.reads = 0
        self.entry_reads = 0

    def value(self, label: str, values: Sequence[int]) -> Expression:
        """An expression that is `values[i]` where the index is i. `label` names its table."""
        progression = _progression(values)
        terms = self._strided(progression.stride, values)
        if progression.is_even:
            return Expression(progression.residuals[0], terms)
        if self._entries is None:
            return Expression(0, (*terms, self._read(label, progression.residuals, self._index)))
        self.entry_reads += 1
        by_entry = dict(zip(self._entries, progression.residuals, strict=True))
        return Expression(0, (*terms, self._read(label, list(by_entry.values()), "entry")))

    def entry(self) -> str:
        """The expression for the variable `entry`."""
        assert self._entries is not None
        return self._read("entries", self._entries, self._index)

    def _strided(self, stride: int, values: Sequence[int]) -> tuple[str, ...]:
        if stride == 0:
            return ()
        largest = max(abs(stride) * len(values), *map(abs, values))
        index = self._index if largest <= _INT_MAX else f"(int32_t){self._index}"
        sign = "-" if stride < 0 else ""
        return (f"{sign}{index}" if abs(stride) == 1 else f"{sign}{index} * {abs(stride)}",)

    def _read(self, label: str, values: Sequence[int], index: str) -> str:
        self.reads += 1
        table = _narrowest(values)
        layout = f"a number for each value of `{index}` in {self._name}"
        constant = self._symbols.constant(f"{self._name}_{label}", table, layout=layout)
        return f"{_READERS[table.dtype.name]}({constant.name} + {index})"


def _shared_entries(columns: Iterable[Sequence[int]]) -> list[int] | None:
    """Numbers the different rows of the tables in order, if storing each once saves flash."""
    progressions = map(_progression, columns)
    tables = list(dict.fromkeys(each.residuals for each in progressions if not each.is_even))
    if not tables:
        return None
    numbers: dict[tuple[int, ...], int] = {}
    entries = [numbers.setdefault(row, len(numbers)) for row in zip(*tables, strict=True)]
    row_bytes = sum(_narrowest(table).itemsize for table in tables)
    saved = (len(entries) - len(numbers)) * row_bytes
    return entries if saved > _narrowest(entries).nbytes + _ENTRY_CODE_BYTES else None
