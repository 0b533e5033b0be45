"""The label file beside a WAV file, as Audacity or a spreadsheet saves it."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tinykiln.conversion.samples.decimals import number_or_nan
from tinykiln.conversion.samples.sheet import Sheet
from tinykiln.errors import InputError

_SUFFIXES = (".txt", ".csv", ".tsv")
#: The words by which a heading is known. Without headings, the columns are in this order.
_START = ("start", "begin", "onset", "from")
_END = ("end", "stop", "offset", "to", "duration")
_LABEL = ("label", "class", "event", "word", "name", "category")
#: Audacity starts a line with this to give the frequencies of the label above it.
_FREQUENCIES = "\\"
#: Times are rounded when they are typed, so an event may end this long after its recording.
_SLACK_SECONDS = 0.5


class Annotation(NamedTuple):
    label: str
    #: In seconds.
    start: float
    end: float


def label_file(sound: Path) -> Path | None:
    """The file that has the sound's name, with or without its `.wav`, and a table's suffix."""
    stems = (sound.stem, sound.name)
    suffixes = [*_SUFFIXES, *map(str.upper, _SUFFIXES)]
    found: list[Path] = []
    for path in (sound.with_name(stem + suffix) for stem in stems for suffix in suffixes):
        # Where letter case means nothing to the file system, two of these are one file.
        if path.is_file() and not any(map(path.samefile, found)):
            found.append(path)
    if len(found) > 1:
        raise InputError(
            f"{sound} has two label files, {found[0].name} and {found[1].name}", hint="Keep one."
        )
    return found[0] if found else None


def read_annotations(path: Path, seconds: float) -> list[Annotation]:
    """The events in a recording that lasts this many seconds."""
    try:
        return list(_annotations(path, seconds)) if path.stat().st_size else []
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def _annotations(path: Path, seconds: float) -> Iterator[Annotation]:
    hint = "Give each event a line: its start and end in seconds, and then its class."
    try:
        sheet = Sheet(path, str(path), size=2)
    except InputError as error:
        raise InputError(error.message, evidence=error.evidence, hint=hint) from error
    columns = [_column(sheet, words) for words in (_START, _END, _LABEL)]
    start_column, end_column, label_column = columns
    if start_column is None or end_column is None:
        start_column, end_column, label_column = 0, 1, 2
    elif label_column is None:
        label_column = min({0, 1, 2} - {start_column, end_column})
    gives_duration = bool(sheet.headings) and "duration" in sheet.headings[end_column]

    for row in sheet.rows():
        if row.cells[0] == _FREQUENCIES:
            continue
        start = number_or_nan(row.cell(start_column))
        end = number_or_nan(row.cell(end_column)) + (start if gives_duration else 0)
        if not 0 <= start <= end:
            raise InputError(f"{path}: line {row.line} has no start and later end", hint=hint)
        if end > seconds + _SLACK_SECONDS:
            raise InputError(
                f"{path}: line {row.line} ends at {end:g}, and the sound lasts {seconds:.1f} s",
                hint=hint,
            )
        yield Annotation(row.cell(label_column), start, end)


def _column(sheet: Sheet, words: tuple[str, ...]) -> int | None:
    for word in words:
        for column, heading in enumerate(sheet.headings):
            if heading.startswith(word):
                return column
    return None
