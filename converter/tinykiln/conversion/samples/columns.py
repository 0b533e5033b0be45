"""Which columns of a table are the sample, and which are its label.

1. The options decide first, and then the headings: those of the model's inputs, and a label's.
2. Dates and unnamed margins are never read. Bookkeeping columns, such as `id` and `time`, are left
   out if the table has too many numbers with them.
3. If nothing names the label, it is the one spare column at either end, or one-hot columns at the
   right, provided that the values look like labels.
4. A table that these rules leave open to a second reading is refused.

docs/data.md sums these rules up for users.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinykiln.conversion.samples.labels import (
    LABEL_NAMES,
    NO_LABELS,
    are_class_numbers,
    is_one_hot,
    may_be_class_numbers,
)
from tinykiln.conversion.samples.sheet import Sheet
from tinykiln.errors import InputError
from tinykiln.model.graph import Array

_CLOCK = re.compile(r"datetime|millis|micros|time(stamp)?([ _(\[]+[mnu]?s[)\]]?)?")
_BOOKKEEPING = re.compile(f"id|index|date|{_CLOCK.pattern}")
_SUBJECT = re.compile(r"(subject|user|participant|person|volunteer)([ _-]?id)?")
#: With this, `--ignore-column` confirms that the model takes a column that looks like a clock.
_NO_COLUMNS = "none"
#: What pandas calls an index that it has written, read back and written again.
_UNNAMED_INDEX = "unnamed: 0"
#: A clock falls when a new recording starts, but it rises at least this many times as often.
_RISES_FOR_EACH_FALL = 4
#: A sensor's signal may rise slowly and fall fast too, so a log's clock must do so more plainly.
_RISES_BEYOND_A_SIGNAL = 9
#: With fewer steps than this, a measurement may well rise at each of them by chance.
_STEPS_TO_SHOW_A_CLOCK = 10
#: How much of a table is searched for a clock, or for one-hot rows.
_CELLS_SURVEYED = 2**18

_HOW_TO_CHOOSE = (
    "Name the label with --label-column, or a column to leave out with --ignore-column. "
    "Each takes a heading, a number from 1, first or last."
)


@dataclass(frozen=True)
class ColumnRoles:
    """Columns are numbered from 0."""

    sample: Sequence[int]
    labels: Sequence[int] = ()
    #: Whether only their values showed which columns hold the labels.
    guessed: bool = False
    notes: Sequence[str] = ()


def unclear_label(name: str) -> InputError:
    return InputError(
        f"{name} has one column more than the model takes, and it is not clear which is the label",
        hint=_HOW_TO_CHOOSE,
    )


class ColumnChooser:
    """Applies the rules to one table, for a model that takes `size` values."""

    def __init__(self, sheet: Sheet, size: int, *, is_log: bool = False) -> None:
        self._sheet = sheet
        self._size = size
        self._headings = sheet.headings or [""] * sheet.width
        self._columns = self._without_margins()
        self._is_log = is_log

    def choose(
        self, label_column: str | None, ignore_column: str | None, inputs: Sequence[str]
    ) -> ColumnRoles:
        """`inputs` are the headings of the sample's values, in order, where those are known."""
        self._refuse_short_header(inputs)
        columns = self._usable(label_column, ignore_column)
        sample = self._headed(inputs, columns)
        others = _without(columns, sample)

        labels = self._named_labels(label_column, others, has_spare=len(columns) > self._size)
        others = [each for each in _without(others, labels) if not self._sheet.holds_dates(each)]

        if sample:
            return self._beside_headed_sample(sample, labels, others)
        roles = self._by_position(labels, others)
        self._refuse_misplaced(roles.sample, inputs)
        if ignore_column is None:
            self._refuse_clock(roles.sample)
        return roles

    def value_columns(self, label_column: str | None, ignore_column: str | None) -> list[int]:
        """The columns of numbers that nothing names as a label or as bookkeeping."""
        columns = self._usable(label_column, ignore_column)
        labels = self._named_labels(label_column, columns, has_spare=True)
        return [
            column
            for column in _without(columns, labels)
            if self._sheet.holds_numbers(column)
            and not self._sheet.holds_dates(column)
            and not self._is_bookkeeping(column)
        ]

    def clock(self, ignore_column: str | None) -> int | None:
        """The column that gives the time of each line, unless it is to be ignored."""
        for column in self._not_ignored(ignore_column):
            if _CLOCK.fullmatch(self._headings[column]) or self._sheet.holds_dates(column):
                return column
        return None

    def subject(self, label_column: str | None, ignore_column: str | None) -> int | None:
        """The column that says whose readings a log's are, unless the model takes or learns it."""
        if not self._is_log or ignore_column == _NO_COLUMNS:
            return None
        labels = self._named_labels(label_column, self._columns, has_spare=True)
        others = _without(self._columns, labels)
        return next((each for each in others if _SUBJECT.fullmatch(self._headings[each])), None)

    def _usable(self, label_column: str | None, ignore_column: str | None) -> list[int]:
        subject = self.subject(label_column, ignore_column)
        return [column for column in self._not_ignored(ignore_column) if column != subject]

    def refuse_doubtful_channels(self, channels: list[int], label_column: str | None) -> None:
        """With no count to go by, a clock or a label at either end would pass for a channel."""
        others = [each for each in _without(self._columns, channels) if self._may_be_label(each)]
        lacks_label = label_column is None and not others and len(channels) > 1
        ends = sorted({channels[0], channels[-1]})
        for end, values in zip(ends, self._sheet.survey(ends).T, strict=True):
            if _counts_up(values[:, None], _RISES_BEYOND_A_SIGNAL)[0]:
                raise self._doubtful_channel(end, "a clock", "--ignore-column")
            if lacks_label and may_be_class_numbers(values):
                raise self._doubtful_channel(end, "the label", "--label-column")

    def _may_be_label(self, column: int) -> bool:
        if self._is_bookkeeping(column) or _SUBJECT.fullmatch(self._headings[column]):
            return False
        return not self._sheet.holds_dates(column)

    def _doubtful_channel(self, column: int, other_role: str, option: str) -> InputError:
        return InputError(
            f"{self._titles([column])} of {self._sheet.name} may be a channel, or {other_role}",
            evidence=self._header_evidence(),
            hint=f"Add --ignore-column {_NO_COLUMNS} if the model takes it, "
            f"or else {option} {column + 1}.",
        )

    def _not_ignored(self, ignore_column: str | None) -> list[int]:
        if ignore_column == _NO_COLUMNS and _NO_COLUMNS not in self._headings:
            return self._columns
        return _without(self._columns, self._named_by_option(ignore_column, "--ignore-column"))

    def _named_labels(
        self, label_column: str | None, columns: list[int], *, has_spare: bool
    ) -> list[int] | None:
        """None means that the label is not known yet, and an empty list that there is none."""
        if label_column is None:
            return self._headed_as_label(columns, has_spare=has_spare)
        if label_column.casefold() == NO_LABELS and NO_LABELS not in self._headings:
            return []
        return self._named_by_option(label_column, "--label-column")

    def _refuse_misplaced(self, sample: Sequence[int], inputs: Sequence[str]) -> None:
        """Headings that the model does not know may be new names, but known ones cannot move."""
        known = set(inputs) - {""}
        for column, wanted in zip(sample, inputs, strict=False):
            heading = self._headings[column]
            if heading in known and heading != wanted:
                raise InputError(
                    f"{self._sheet.name} has '{heading}' where the model takes '{wanted}'",
                    evidence=[
                        *self._header_evidence(),
                        f"the model takes: {', '.join(inputs)[:200]}",
                    ],
                    hint="Give the table a column with each of the model's headings.",
                )

    def _refuse_clock(self, sample: Sequence[int]) -> None:
        """If the sample is whole only with a clock in it, the table probably lacks a column."""
        suspects = [column for column in sample if self._is_bookkeeping(column)]
        for column in suspects:
            if _counts_up(self._sheet.survey([column]))[0]:
                raise InputError(
                    f"{self._sheet.name} has enough columns for the model only with "
                    f"{self._titles([column])}, which runs like a clock",
                    evidence=self._header_evidence(),
                    hint="Add the column that is missing. If the model does take this one, add "
                    f"--ignore-column {_NO_COLUMNS}.",
                )

    def _without_margins(self) -> list[int]:
        """Leaves out empty columns, and the unnamed index that pandas and R write at the left."""
        columns = [
            column
            for column in range(self._sheet.width)
            if self._headings[column] or not self._sheet.is_empty(column)
        ]
        if not any(self._headings):
            return columns
        start = next(column for column in columns if self._headings[column])
        return [
            each for each in columns if each >= start and self._headings[each] != _UNNAMED_INDEX
        ]

    def _refuse_short_header(self, inputs: Sequence[str]) -> None:
        """It may lack the first column's heading, as R's does, or the last one's."""
        row = self._sheet.short_header
        if row is None or row.is_comment or len(row.cells) < self._size:
            return
        if {cell.casefold() for cell in row.cells} & {*LABEL_NAMES, *inputs}:
            raise InputError(
                f"{self._sheet.name}: line {row.line} has {len(row.cells)} headings, "
                f"and the lines below it have {self._sheet.width} values",
                hint="Give every column a heading.",
            )

    def _named_by_option(self, value: str | None, option: str) -> list[int]:
        if value is None:
            return []
        places = {"first": self._columns[0], "last": self._columns[-1]}
        places |= {str(column + 1): column for column in range(self._sheet.width)}
        for column in self._columns:
            heading = self._headings[column]
            if heading and not heading.isdigit():
                places[heading] = column
        text = value.strip().casefold()
        names = [text] if text in places else [name.strip() for name in text.split(",")]
        for name in names:
            if name not in places:
                raise InputError(
                    f"{self._sheet.name} has no column '{name}'",
                    evidence=self._header_evidence(),
                    hint=f"{option} takes a heading, a number from 1, first or last.",
                )
            if not name.isdigit() and self._headings.count(name) > 1:
                raise InputError(
                    f"{self._sheet.name} has several columns headed '{name}'",
                    hint=f"Give {option} the number of one, from 1.",
                )
        return [places[name] for name in names]

    def _headed(self, wanted: Sequence[str], columns: list[int]) -> list[int]:
        """The columns that have the `wanted` headings, if they make a whole sample."""
        places = {self._headings[column]: column for column in columns if self._headings[column]}
        if len(places.keys() & set(wanted)) != self._size:
            return []
        return [places[heading] for heading in wanted if heading in places]

    def _headed_as_label(self, columns: list[int], *, has_spare: bool) -> list[int] | None:
        found = [column for column in columns if self._headings[column] in LABEL_NAMES]
        if len(found) > 1 or not has_spare or self._y_is_an_axis():
            found = [column for column in found if self._headings[column] != "y"]
        if len(found) > 1:
            raise self._unclear(f"{self._titles(found)} are each headed as a label")
        return found or None

    def _y_is_an_axis(self) -> bool:
        """As in "x, y, z" and "x, y, kind". In "x, y" and "a, b, y" it is the label."""
        return "x" in self._headings and ("z" in self._headings or self._headings[-1] != "y")

    def _beside_headed_sample(
        self, sample: list[int], labels: list[int] | None, others: list[int]
    ) -> ColumnRoles:
        """The sample is certain, so only the label can be in doubt."""
        spare = [column for column in others if not self._is_bookkeeping(column)]
        if labels is not None or not spare:
            return ColumnRoles(sample, labels or ())
        if len(spare) > 1:
            if self._are_one_hot(spare):
                return self._guess(sample, spare)
            raise self._unclear(f"any of {self._titles(spare)} could be the label")
        return ColumnRoles(sample, spare, notes=[self._label_note(spare)])

    def _by_position(self, labels: list[int] | None, others: list[int]) -> ColumnRoles:
        numeric = [column for column in others if self._sheet.holds_numbers(column)]
        if len(others) == self._size:
            # Any text among them is a faulty value, which reading the rows will report.
            numeric = others
        texts = [each for each in _without(others, numeric) if not self._is_bookkeeping(each)]
        bookkeeping = [column for column in numeric if self._is_bookkeeping(column)]
        sample = _without(numeric, bookkeeping) if len(numeric) > self._size else numeric

        if labels is None and not texts and len(sample) > self._size:
            return self._with_numeric_labels(sample)
        if len(sample) != self._size:
            raise self._wrong_width(len(sample))

        notes = []
        if bookkeeping and sample == numeric:
            notes.append(
                f"{self._sheet.name} has just enough columns for the model with "
                f"{self._titles(bookkeeping)}, which is therefore read as part of the sample"
            )
        if labels is None and texts:
            if len(texts) > 1 or sample[0] < texts[0] < sample[-1]:
                raise self._unclear(f"the text in {self._titles(texts)} may be a label or a note")
            labels = texts
            notes.append(self._label_note(labels))
        if labels is None and sample != numeric:
            self._refuse_if_measured(bookkeeping, numeric)
        return ColumnRoles(sample, labels or (), notes=notes)

    def _refuse_if_measured(self, bookkeeping: list[int], numeric: list[int]) -> None:
        """If a column called `time` is a measurement, then a column at one end is the label."""
        ends = _without([numeric[0], numeric[-1]], bookkeeping)
        values = self._sheet.survey([*bookkeeping, *ends])
        skipped, end_values = np.hsplit(values, [len(bookkeeping)])
        for end, column in zip(ends, end_values.T, strict=True):
            if may_be_class_numbers(column):
                raise self._two_readings(bookkeeping[-1], end)
        for skip, column, counts in zip(bookkeeping, skipped.T, _counts_up(skipped), strict=True):
            is_identifier = "time" not in self._headings[skip] and _all_differ(column)
            if not counts and not is_identifier:
                raise self._two_readings(skip, ends[-1] if ends else numeric[-1])

    def _with_numeric_labels(self, columns: list[int]) -> ColumnRoles:
        """For a table of numbers that has more columns than the sample, and names no label."""
        if len(columns) > self._size + 1:
            spare = columns[self._size :]
            if not self._are_one_hot(spare):
                raise self._wrong_width(len(columns))
            return self._guess(columns[: self._size], spare)

        first, last = self._sheet.survey([columns[0], columns[-1]]).T
        # A feature that is 0 or 1 must not pass for the label, if the other end could be it.
        if are_class_numbers(last) and not may_be_class_numbers(first):
            label = columns[-1]
            far_end = columns[0]
            far_values = first
        elif are_class_numbers(first) and not may_be_class_numbers(last):
            label = columns[0]
            far_end = columns[-1]
            far_values = last
        else:
            raise unclear_label(self._sheet.name)

        # Nor must it if the spare column could be a clock or a counter.
        sample = _without(columns, [label])
        if _counts_up(far_values[:, None])[0]:
            raise self._two_readings(far_end, label)
        top = self._survey_top(sample)
        if len(top) > _STEPS_TO_SHOW_A_CLOCK and len(clocks := np.flatnonzero(_counts_up(top))):
            raise self._two_readings(sample[clocks[0]], label)
        return self._guess(sample, [label])

    def _guess(self, sample: list[int], labels: list[int]) -> ColumnRoles:
        return ColumnRoles(sample, labels, guessed=True, notes=[self._label_note(labels)])

    def _label_note(self, labels: list[int]) -> str:
        return (
            f"the labels of {self._sheet.name} are taken from {self._titles(labels)}; "
            "--label-column confirms or changes that"
        )

    def _are_one_hot(self, columns: list[int]) -> bool:
        # The top rows rule out a wide table of other numbers quickly.
        return is_one_hot(self._survey_top(columns)) and is_one_hot(self._sheet.survey(columns))

    def _survey_top(self, columns: list[int]) -> Array:
        return self._sheet.survey(columns, max(_CELLS_SURVEYED // len(columns), 1))

    def _is_bookkeeping(self, column: int) -> bool:
        return bool(_BOOKKEEPING.fullmatch(self._headings[column]))

    def _titles(self, columns: Sequence[int]) -> str:
        """Columns as messages name them."""
        titles = [
            f"'{self._headings[column]}'" if self._headings[column] else f"column {column + 1}"
            for column in columns
        ]
        return ", ".join(titles)[:200]

    def _header_evidence(self) -> list[str]:
        if not self._sheet.headings:
            return []
        return [f"its header is: {', '.join(self._sheet.headings)[:200]}"]

    def _unclear(self, doubt: str) -> InputError:
        return InputError(
            f"cannot tell which column of {self._sheet.name} is the label: {doubt}",
            evidence=self._header_evidence(),
            hint=_HOW_TO_CHOOSE,
        )

    def _two_readings(self, clock: int, label: int) -> InputError:
        second = f"--label-column {label + 1}"
        if self._is_bookkeeping(clock):
            second += f" --ignore-column {_NO_COLUMNS}"
        clock_title = self._titles([clock])
        label_title = self._titles([label])
        return InputError(
            f"{self._sheet.name} can be read in two ways",
            evidence=[
                f"{clock_title} is left out, and {label_title} is part of the sample",
                f"{clock_title} is part of the sample, and {label_title} is the label",
            ],
            hint=f"Add --ignore-column {clock + 1} for the first, or {second} for the second.",
        )

    def _wrong_width(self, count: int) -> InputError:
        return InputError(
            f"{self._sheet.name} has {count} columns of values, and the model takes {self._size}",
            evidence=self._header_evidence(),
            hint="Put one whole sample on each line, or one reading if it is a log for --stride. "
            "Name labels or targets with --label-column A,B, and columns to leave out with "
            "--ignore-column.",
        )


def _without(columns: Sequence[int], unwanted: Sequence[int] | None) -> list[int]:
    excluded = set(unwanted or ())
    return [column for column in columns if column not in excluded]


def _counts_up(values: Array, rises_for_each_fall: int = _RISES_FOR_EACH_FALL) -> Array:
    """For each column, whether it runs like a clock or a row number."""
    with np.errstate(invalid="ignore"):
        steps = np.diff(values, axis=0)
    rises = (steps > 0).sum(axis=0)
    falls = (steps < 0).sum(axis=0)
    often_enough = rises >= min(len(steps), _STEPS_TO_SHOW_A_CLOCK)
    return np.asarray(often_enough & (rises >= rises_for_each_fall * falls))


def _all_differ(values: Array) -> bool:
    """Whether the values are whole numbers of which no two are equal."""
    return bool((values == values.round()).all() and len(np.unique(values)) == len(values))
