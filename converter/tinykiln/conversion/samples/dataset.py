"""Samples that fit a model's inputs. They stay on disk, and are read one at a time."""

import itertools
import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from tinykiln.conversion.samples.labels import as_classes
from tinykiln.conversion.samples.origins import Origin
from tinykiln.conversion.samples.windowing import Windowing
from tinykiln.errors import InputError
from tinykiln.model.graph import Array

#: The shape of one sample of each input, by name, in the model's order.
Shapes = Mapping[str, tuple[int, ...]]

#: How many values are held in memory at once while an array is checked.
_CHUNK_VALUES = 2**22

#: The words by which a note says that the classes are a guess.
GUESSED_FROM_FILE_NAMES = "are taken from how the names of its files start"


class InputSamples(Protocol):
    """Every sample of one input: an array, or images that are decoded on demand."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


class Sound(Protocol):
    """The PCM that a front end made the samples from."""

    def pcm(self, index: int, delay: int = 0) -> Array: ...


@dataclass(frozen=True, eq=False)
class Dataset:
    """Raw values, before any preprocessing. `name` is what messages call it."""

    name: str
    columns: Mapping[str, InputSamples]
    labels: NDArray[np.int64] | None = None
    #: The names that the labels stand for, where the data has names.
    classes: tuple[str, ...] = ()
    #: Numbers that the model should give, a row for each sample, whether or not they are classes.
    targets: Array | None = None
    #: What a table calls the values of a sample, in their order.
    headings: tuple[str, ...] = ()
    #: Whether only their values showed which column holds the labels.
    guessed: bool = False
    #: The indices of the samples that follow a gap in the data, such as a blank line in a table.
    breaks: tuple[int, ...] = ()
    #: Whether the data has an axis of recordings, so that only its breaks divide them.
    windowed: bool = False
    #: Whether each recording came with one label or target, which describes only its last sample.
    labelled_at_end: bool = False
    #: Sentences for the user on how the data was read, such as which parts of it are not used.
    notes: tuple[str, ...] = ()
    #: How a device would make the samples from a stream, if they are windows of one.
    window: Windowing | None = None
    #: How many of the windows that follow one in its recording may share values with it.
    overlap: int = 0
    #: For sound, whose one column holds features.
    sound: Sound | None = None
    #: For sound and logs, where each of the `recordings` came from.
    origins: tuple[Origin, ...] = ()

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __getitem__(self, index: int) -> tuple[Array, ...]:
        return tuple(np.asarray(rows[index]) for rows in self.columns.values())

    def recorded(self, index: int) -> Array:
        """A sample of the first input as it was recorded, which for sound is its PCM."""
        return self.sound.pcm(index) if self.sound else self[index][0]

    def label(self, index: int) -> int | None:
        return None if self.labels is None else int(self.labels[index])

    @property
    def recordings(self) -> tuple[range, ...]:
        """The runs of consecutive samples that were recorded together, in file order.

        A recording ends at a break in the data and, unless the data is `windowed`, wherever the
        label changes. Every sample is in exactly one. A model's state is reset before each.
        """
        bounds = {0, *self.breaks, len(self)}
        if self.labels is not None and not self.windowed:
            changes = np.flatnonzero(self.labels[1:] != self.labels[:-1]) + 1
            bounds.update(changes.tolist())
        return tuple(range(start, stop) for start, stop in itertools.pairwise(sorted(bounds)))

    def numbered_as(self, classes: tuple[str, ...]) -> Self:
        """The same samples with labels that index `classes`, if those include all of its own."""
        if not self.classes or not classes:
            return self
        places = {name.casefold(): index for index, name in enumerate(classes)}
        places |= {name: index for index, name in enumerate(classes)}
        numbers = [places.get(name, places.get(name.casefold())) for name in self.classes]
        if None in numbers:
            return self.with_note(
                f"the model has no class '{self.classes[numbers.index(None)]}', so the classes of "
                f"{self.name} are numbered in sorted order, and not matched by name"
            )
        labels = self.labels
        if classes != self.classes:
            labels = np.array(numbers, np.int64)[self.labels]
        # Names that the model knows as its own classes were rightly guessed.
        notes = tuple(note for note in self.notes if GUESSED_FROM_FILE_NAMES not in note)
        return replace(self, labels=labels, classes=classes, notes=notes)

    def with_note(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes))

    def shuffled(self, seed: int = 0) -> list[int]:
        """Every index. Files are often sorted by class, so their first samples are not typical."""
        return list(map(int, np.random.default_rng(seed).permutation(len(self))))


class Spool:
    """An array that grows on disk."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._dtype = dtype

    def append(self, values: Array) -> None:
        self._file.write(values.astype(self._dtype).tobytes())

    def finish(self, shape: tuple[int, ...]) -> Array:
        with self._file:
            self._file.flush()
            if not math.prod(shape):
                return np.zeros(shape, self._dtype)
            return np.memmap(self._file, self._dtype, "r", shape=shape)


def describe(shape: Sequence[int | None]) -> str:
    return "x".join("?" if size is None else str(size) for size in shape) or "1"


def squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


def is_sample_shape(found: Sequence[int], wanted: Sequence[int]) -> bool:
    """A sample may be flat, and axes of size 1 make no difference."""
    return squeezed(found) in (squeezed(wanted), squeezed([math.prod(wanted)]))


def fitted(array: Array, shape: tuple[int, ...], subject: str) -> Array:
    """`array` as finite samples of `shape`, along its first axis."""
    if array.dtype.kind not in "biuf":
        raise InputError(f"{subject} holds {array.dtype} values, not real numbers")
    if not array.ndim or not array.size:
        raise InputError(f"{subject} has no samples")
    if not is_sample_shape(array.shape[1:], shape):
        raise InputError(
            f"{subject} has the wrong shape: sample 0 is {describe(array.shape[1:])}, "
            f"and the model takes {describe(shape)}",
            hint=_shape_hint(array.shape, shape),
        )
    array = array.reshape(-1, *shape)
    if array.dtype.kind == "f":
        _require_finite(array, subject)
    return array


def _shape_hint(found: tuple[int, ...], wanted: tuple[int, ...]) -> str:
    if squeezed(found) == squeezed(wanted):
        return "It looks like one sample. The first axis must count the samples."
    if sorted(squeezed(found[1:])) == sorted(squeezed(wanted)):
        return "The axes are in another order. Transpose the samples as training did."
    return f"Give an array of N x {describe(wanted)}."


def _require_finite(array: Array, subject: str) -> None:
    for start, chunk in chunks(array):
        with np.errstate(over="ignore"):
            faults = np.argwhere(~np.isfinite(chunk.astype(np.float32)))
        if len(faults):
            sample, *position = faults[0].tolist()
            raise InputError(
                f"{subject}: sample {start + sample} has {chunk[sample][*position]} at {position}",
                hint="Remove the sample, or fill in the value as training did.",
            )


def chunks(array: Array) -> Iterator[tuple[int, Array]]:
    """Pieces of an array that are small enough for memory, each with the index of its start."""
    step = max(_CHUNK_VALUES // max(math.prod(array.shape[1:]), 1), 1)
    for start in range(0, len(array), step):
        yield start, array[start : start + step]


def assemble(name: str, columns: Mapping[str, InputSamples], targets: Array | None) -> Dataset:
    """Checks that everything has one length, and reads the targets as classes if they are."""
    counts = {f"input '{key}'": len(rows) for key, rows in columns.items()}
    if targets is not None:
        targets = np.atleast_1d(targets)
        counts["the labels"] = len(targets)
    if len(set(counts.values())) > 1:
        raise InputError(
            f"the arrays of {name} differ in length",
            evidence=[f"{what}: {count} samples" for what, count in counts.items()],
        )
    if targets is None or not targets.size:
        return Dataset(name, columns)
    labels, classes = as_classes(targets, name)
    return Dataset(name, columns, labels, classes, None if classes else targets)
