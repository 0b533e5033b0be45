"""Sensor logs: CSV files with a line for each reading, and the windows that are cut from them."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tinykiln import progress
from tinykiln.conversion.samples.columns import ColumnChooser
from tinykiln.conversion.samples.dataset import Dataset, Spool, chunks
from tinykiln.conversion.samples.folders import FileClasses, file_name_classes, top_folder_classes
from tinykiln.conversion.samples.gaps import Seams, seams_of
from tinykiln.conversion.samples.labels import NO_LABELS, may_be_class_numbers, spelled_alike
from tinykiln.conversion.samples.origins import Origin, source_in_name
from tinykiln.conversion.samples.recording import Recording, Recordings, throughout
from tinykiln.conversion.samples.sheet import Sheet
from tinykiln.conversion.samples.table import read_sheet
from tinykiln.conversion.samples.windowing import Windowing, WindowRequest, are_counts, row_width
from tinykiln.errors import InputError
from tinykiln.features.settings import FrontEnd
from tinykiln.model.graph import Array

_PORT = "reading"
#: Unless it is asked for, a flat input is not taken to be a window of fewer readings than this.
#: A table that lacks some of its columns is more likely.
_FEWEST_READINGS = 8


@dataclass(frozen=True)
class LogFiles:
    """One log, or those in a folder, with the options that say what their columns are."""

    #: The file or the folder that was given, and what messages call it.
    root: Path
    name: str
    paths: Sequence[Path]
    label_column: str | None
    ignore_column: str | None

    def numbers_in_line(self) -> int:
        """How many numbers a line of the first file has in all."""
        return self._first_sheet().size

    def values_in_line(self) -> int:
        """How many numbers a line of the first file has, besides its label and its clock."""
        return len(self._chooser().value_columns(self.label_column, self.ignore_column))

    def channels(self) -> int:
        """As `values_in_line`, where the model does not say how many there should be."""
        chooser = self._chooser()
        columns = chooser.value_columns(self.label_column, self.ignore_column)
        if not columns:
            raise InputError(f"{self._name_of(self.paths[0])} has no column of readings")
        if self.ignore_column is None:
            chooser.refuse_doubtful_channels(columns, self.label_column)
        return len(columns)

    def read(self, channels: int, headings: Sequence[str] = ()) -> Recordings:
        """Columns that have these `headings`, or else those of the first file, are put in order."""
        spool = Spool(np.dtype(np.float64))
        tables = []
        seams = []
        with progress.task(f"Reading {self.name}", len(self.paths)) as advance:
            for path in self.paths:
                table, own_seams = self._table(path, channels, headings)
                seams.append(own_seams)
                headings = headings or table.headings
                # Thousands of files cannot each keep a spool open, so they share one.
                spool.append(np.asarray(table.columns[_PORT]))
                tables.append(replace(table, columns={_PORT: range(len(table))}))
                advance(1)
        values = spool.finish((sum(map(len, tables)), channels))
        tables = self._labelled(tables)

        items: list[Recording] = []
        for path, table, own_seams in zip(self.paths, tables, seams, strict=True):
            own, values = values[: len(table)], values[len(table) :]
            items += _recordings(path, table, own, own_seams)
        # The other files are laid out as the first is, and would only repeat its notes.
        return Recordings(self.name, items, tuple(headings), tables[0].notes)

    def _first_sheet(self) -> Sheet:
        return Sheet(self.paths[0], self._name_of(self.paths[0]), None)

    def _chooser(self) -> ColumnChooser:
        sheet = self._first_sheet()
        return ColumnChooser(sheet, sheet.size, is_log=True)

    def _name_of(self, path: Path) -> str:
        return str(Path(self.name, path.relative_to(self.root)))

    def _table(self, path: Path, channels: int, headings: Sequence[str]) -> tuple[Dataset, Seams]:
        # Any number of columns may be ignored, and then the channels do not show a line's length.
        sheet = Sheet(path, self._name_of(path), None if self.ignore_column else channels)
        chooser = ColumnChooser(sheet, channels, is_log=True)
        roles = chooser.choose(self.label_column, self.ignore_column, headings)
        table = read_sheet(sheet, roles, {_PORT: (channels,)}, {})
        clock = chooser.clock(self.ignore_column)
        subject = chooser.subject(self.label_column, self.ignore_column)
        return table, seams_of(sheet, None if clock in roles.sample else clock, subject)

    def _labelled(self, tables: list[Dataset]) -> list[Dataset]:
        """A column of labels comes first, then the subfolders, and then the names of the files."""
        has_column = [table.labels is not None or table.targets is not None for table in tables]
        # A column that says the same on every line of every file is a remark.
        names = {name for table in tables for name in table.classes}
        is_remark = len(tables) > 1 and len(names) == 1 and self.label_column is None
        if is_remark or not any(has_column):
            labels, classes, notes = self._file_classes()
            return [
                replace(
                    table,
                    notes=notes if is_remark else (*table.notes, *notes),
                    targets=None,
                    labels=throughout(labels, index, len(table)),
                    classes=classes,
                )
                for index, table in enumerate(tables)
            ]
        for table in tables:
            if _kind_of_labels(table) != _kind_of_labels(tables[0]):
                raise InputError(
                    f"{tables[0].name} has {_kind_of_labels(tables[0])}, "
                    f"and {table.name} has {_kind_of_labels(table)}",
                    hint="Label every file in one way.",
                )
        if not all(table.labels is not None for table in tables):
            # In some files the targets of a regression may happen to be whole numbers.
            return [replace(table, labels=None) for table in tables]
        spellings = spelled_alike([name for table in tables for name in table.classes])
        classes = tuple(sorted(set(spellings)))
        return [table.numbered_as(classes) for table in tables]

    def _file_classes(self) -> FileClasses:
        if (self.label_column or "").casefold() == NO_LABELS:
            return FileClasses()
        if all(path.parent == self.root or path == self.root for path in self.paths):
            return file_name_classes(self.name, self.paths)
        remedy = f"Or add --label-column {NO_LABELS}."
        return top_folder_classes(self.root, self.name, self.paths, remedy)


def _recordings(path: Path, table: Dataset, readings: Array, seams: Seams) -> Iterator[Recording]:
    """The unbroken runs of one file."""
    starts = sorted({0, *table.breaks, *seams.after_gaps, *seams.subjects})
    source = source_in_name(path)
    for start, stop in itertools.pairwise([*starts, len(table)]):
        source = seams.subjects.get(start, source)
        labels = None if table.labels is None else table.labels[start:stop]
        targets = None if table.targets is None else table.targets[start:stop]
        values = readings[start:stop]
        yield Recording(path, table.name, values, labels, table.classes, targets, Origin(source))


def _kind_of_labels(table: Dataset) -> str:
    if table.classes:
        return "names for labels"
    return "no labels" if table.targets is None else "numbers for labels"


def by_label(found: Recordings) -> list[Recording]:
    """The recordings, each divided wherever its label changes."""
    return [piece for recording in found.items for piece in _pieces(recording)]


def _pieces(recording: Recording) -> Iterator[Recording]:
    labels = recording.labels
    targets = recording.targets
    if labels is None:
        yield recording
        return
    changes = (np.flatnonzero(labels[1:] != labels[:-1]) + 1).tolist()
    for start, stop in itertools.pairwise([0, *changes, len(labels)]):
        yield replace(
            recording,
            values=recording.values[start:stop],
            labels=labels[start:stop],
            targets=None if targets is None else targets[start:stop],
        )


def read_log(
    files: LogFiles,
    port: str,
    shape: tuple[int, ...],
    headings: Sequence[str],
    request: WindowRequest,
    *,
    stateful: bool,
) -> Dataset | None:
    """The windows of a log, or None for a table that has a whole sample on each line."""
    size = math.prod(shape)
    is_folder = files.root.is_dir()
    if not is_folder and not _is_log(files, shape, request):
        return None
    width = request.known_width(shape)
    if files.values_in_line() >= size:
        width = size
    elif width is None:
        width = files.channels()
        if size % width:
            raise InputError(
                f"{files.name} has {width} channels, and the {size} values that the model takes "
                "are not a whole number of such readings",
                hint="Name the label with --label-column, and others with --ignore-column.",
            )
    found = files.read(width, headings)
    if width == size and (request.known_width(shape) not in (None, size) or not request.is_made):
        # These are tables, with a file for each class.
        dataset = _cut(found, port, shape, Windowing(size, 1))
        dataset = replace(dataset, window=None, windowed=False)
        return as_windows(dataset, shape, request, stateful=stateful)

    decimals = _has_decimals(files.name, (each.values for each in found.items), request)
    window = request.for_readings(shape, width, decimals=decimals, stateful=stateful)
    dataset = _cut(found, port, shape, window)
    if request.is_made or is_folder or row_width(shape):
        return dataset
    return dataset.with_note(
        f"{files.name} is read as a log, in windows of {size // width} readings of {width} "
        "values; --stride confirms that"
    )


def _is_log(files: LogFiles, shape: tuple[int, ...], request: WindowRequest) -> bool:
    """Whether the lines of one file are readings, and not whole samples."""
    try:
        count = files.values_in_line()
    except InputError:
        # Reading it as a table will say what is wrong with it.
        return False
    size = math.prod(shape)
    if not request.is_made and files.numbers_in_line() >= size:
        # A whole sample may have values that are called `id` or `user`.
        return False
    width = request.known_width(shape)
    if width is not None and width < size:
        # Beside its channels, a line may have a clock and a label that nothing names.
        return count < size and (request.is_made or width <= count <= width + 2)
    if request.is_made:
        return count < size or request.channels in (1, size)
    return 0 < count * _FEWEST_READINGS <= size


def as_windows(
    dataset: Dataset, shape: tuple[int, ...], request: WindowRequest, *, stateful: bool
) -> Dataset:
    """Samples that were cut from a log already, for a model that may be given one."""
    if not request.is_made:
        return dataset
    [column] = dataset.columns.values()
    arrays = (
        [column] if isinstance(column, np.ndarray) else map(column.__getitem__, range(len(column)))
    )
    decimals = _has_decimals(dataset.name, arrays, request)
    window = request.for_readings(shape, None, decimals=decimals, stateful=stateful)
    return replace(dataset, window=window)


def as_pcm(found: Recordings, front_end: FrontEnd) -> Recordings:
    """A log of counts, such as an accelerometer's, for a front end."""
    if not _are_all_counts(each.values for each in found.items):
        raise InputError(
            f"a front end takes whole numbers of 16 bits, and {found.name} has others",
            hint="Log the sensor's own counts, which are what the device will push, or multiply "
            "the log by the sensor's counts for each unit.",
        )
    items = [
        replace(each, values=each.values.reshape(-1, *front_end.sample_shape).astype(np.int16))
        for each in found.items
    ]
    return replace(found, items=items)


def _has_decimals(name: str, arrays: Iterable[Array], request: WindowRequest) -> bool:
    decimals = not _are_all_counts(arrays)
    if decimals and request.recorded and not request.recorded.decimals:
        raise InputError(
            f"the model takes readings that are whole numbers of 16 bits, and {name} has others",
            hint="Give raw readings, in the units of those that the model was made with.",
        )
    return decimals


def _are_all_counts(arrays: Iterable[Array]) -> bool:
    return all(are_counts(chunk) for array in arrays for _, chunk in chunks(array))


def _cut(found: Recordings, port: str, shape: tuple[int, ...], window: Windowing) -> Dataset:
    """Each window has the label or the target of its last reading."""
    length = math.prod(shape) // window.width
    recordings = by_label(found)
    if _has_whole_targets(recordings, length):
        recordings = [replace(each, labels=None) for each in found.items]
    kept = [each for each in recordings if len(each.values) >= length]
    if not kept:
        longest = max(len(each.values) for each in recordings)
        raise InputError(
            f"{found.name} has no window of {length} readings, which is what the model takes",
            evidence=[f"its longest recording has {longest}"],
            hint="A recording ends with its file, at a blank line, where the label changes, and "
            "where the clock jumps, unless --ignore-column names the clock.",
        )
    notes = found.notes
    if len(kept) < len(recordings):
        short = next(each for each in recordings if len(each.values) < length)
        notes += (
            f"{len(recordings) - len(kept)} of the {len(recordings)} recordings of {found.name} "
            f"are left out, since they are shorter than a window of {length} readings; "
            f"the first is in {short.name}",
        )

    at_ends = slice(length - 1, None, window.stride)
    labels = [each.labels[at_ends] for each in kept if each.labels is not None]
    targets = [each.targets[at_ends] for each in kept if each.targets is not None]
    firsts = np.cumsum([0, *(len(each.values[at_ends]) for each in kept)])
    return Dataset(
        found.name,
        {port: _Windows(kept, firsts, shape, length, window.stride)},
        labels=np.concatenate(labels) if labels else None,
        classes=found.classes,
        targets=np.concatenate(targets) if targets else None,
        headings=found.headings,
        breaks=tuple(firsts[1:-1].tolist()),
        windowed=True,
        notes=notes,
        window=window,
        overlap=(length - 1) // window.stride,
        origins=tuple(each.origin for each in kept),
    )


def _has_whole_targets(pieces: Sequence[Recording], length: int) -> bool:
    """Whether what seem to be labels are a measurement, such as a pulse, that keeps changing."""
    labels = [each.labels[0] for each in pieces if each.labels is not None and not each.classes]
    if len(set(labels)) < 2 or may_be_class_numbers(np.array(labels)):
        return False
    return bool(np.median([len(each.values) for each in pieces]) < length)


@dataclass(frozen=True, eq=False)
class _Windows:
    """Windows that overlap are not stored, since that would multiply the size of a log."""

    recordings: Sequence[Recording]
    #: The index of each recording's first window, and then the number of windows.
    firsts: Array
    shape: tuple[int, ...]
    length: int
    stride: int

    def __len__(self) -> int:
        return int(self.firsts[-1])

    def __getitem__(self, index: int) -> Array:
        number = int(np.searchsorted(self.firsts, index, side="right")) - 1
        start = (index - int(self.firsts[number])) * self.stride
        return self.recordings[number].values[start : start + self.length].reshape(self.shape)
