"""Samples that fit a model's inputs. They stay on disk, and are read one at a time."""

import itertools
import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from tinykiln.errors import InputError
from tinykiln.model.graph import Array

#: The shape of one sample of each input, by name, in the model's order.
Shapes = Mapping[str, tuple[int, ...]]

_CHUNK_VALUES = 2**22


class Rows(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


@dataclass(frozen=True, eq=False)
class Dataset:
    """Raw values, before any preprocessing. `name` is what messages call it."""

    name: str
    columns: Mapping[str, Rows]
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

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __getitem__(self, index: int) -> tuple[Array, ...]:
        return tuple(np.asarray(rows[index]) for rows in self.columns.values())

    def label(self, index: int) -> int | None:
        return None if self.labels is None else int(self.labels[index])

    @property
    def recordings(self) -> tuple[range, ...]:
        """The runs of consecutive samples that were recorded together, in file order.

        A recording ends at a break in the data and wherever the label changes. Every sample is in
        exactly one. A model that has state is reset at the start of each.
        """
        bounds = {0, *self.breaks, len(self)}
        if self.labels is not None:
            changes = np.flatnonzero(self.labels[1:] != self.labels[:-1]) + 1
            bounds.update(changes.tolist())
        return tuple(range(start, stop) for start, stop in itertools.pairwise(sorted(bounds)))

    def numbered_as(self, classes: tuple[str, ...]) -> Self:
        """With labels that index `classes`, if those hold all of its own."""
        places = {name: index for index, name in enumerate(classes)}
        if not self.classes or not places.keys() >= set(self.classes):
            return self
        numbers = np.array([places[name] for name in self.classes], np.int64)
        return replace(self, labels=numbers[self.labels], classes=classes)

    def shuffled(self, seed: int = 0) -> list[int]:
        """Every index. Files are often sorted by class, so their first samples are not typical."""
        return list(map(int, np.random.default_rng(seed).permutation(len(self))))


class Spool:
    """An array that grows on disk."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self._file, self._dtype = tempfile.TemporaryFile(), dtype  # noqa: SIM115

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


def fitted(array: Array, shape: tuple[int, ...], subject: str, *, batched: bool = False) -> Array:
    """`array` as finite samples of `shape`. Only flat samples and axes of size 1 are reshaped."""
    if array.dtype.kind not in "biuf":
        raise InputError(f"{subject} holds {array.dtype} values, not real numbers")
    if not array.ndim or not array.size:
        raise InputError(f"{subject} has no samples")
    accepted = [_squeezed(shape), _squeezed([math.prod(shape)])]
    if not any(_squeezed(array.shape[start:]) in accepted for start in range(1, 2 + batched)):
        raise InputError(
            f"{subject} has the wrong shape: sample 0 is {describe(array.shape[1:])}, "
            f"and the model takes {describe(shape)}",
            hint=_shape_hint(array.shape, shape),
        )
    array = array.reshape(-1, *shape)
    for start, chunk in _chunks(array) if array.dtype.kind == "f" else ():
        with np.errstate(over="ignore"):
            faults = np.argwhere(~np.isfinite(chunk.astype(np.float32)))
        if len(faults):
            sample, *position = faults[0].tolist()
            raise InputError(
                f"{subject}: sample {start + sample} has {chunk[sample][*position]} at {position}",
                hint="Remove the sample, or fill in the value as training did.",
            )
    return array


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


def _shape_hint(found: tuple[int, ...], wanted: tuple[int, ...]) -> str:
    if _squeezed(found) == _squeezed(wanted):
        return "It looks like one sample. The first axis must count the samples."
    if sorted(_squeezed(found[1:])) == sorted(_squeezed(wanted)):
        return "The axes are in another order. Transpose the samples as training did."
    return f"Give an array of N x {describe(wanted)}."


def _chunks(array: Array) -> Iterator[tuple[int, Array]]:
    step = max(_CHUNK_VALUES // array[0].size, 1)
    return ((start, array[start : start + step]) for start in range(0, len(array), step))


def assemble(name: str, columns: Mapping[str, Rows], targets: Array | None) -> Dataset:
    """Checks that everything has one length, and reads the targets as classes if they are."""
    counts = {f"input '{key}'": len(rows) for key, rows in columns.items()}
    if targets is not None:
        counts["the labels"] = len(np.atleast_1d(targets))
    if len(set(counts.values())) > 1:
        raise InputError(
            f"the arrays of {name} differ in length",
            evidence=[f"{what}: {count} samples" for what, count in counts.items()],
        )
    if targets is None or not targets.size:
        return Dataset(name, columns)
    labels, classes = _classes(targets := np.atleast_1d(targets), name)
    return Dataset(name, columns, labels, classes, None if classes else targets)


def is_one_hot(rows: Array) -> bool:
    return bool(np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all())


def _classes(targets: Array, name: str) -> tuple[NDArray[np.int64] | None, tuple[str, ...]]:
    """Names, indices and one-hot rows are classes. Other targets, as of a regression, are not."""
    rows = targets.reshape(len(targets), -1)
    if rows.dtype.kind in "SU" and rows.shape[1] == 1:
        texts = np.strings.decode(rows, errors="replace") if rows.dtype.kind == "S" else rows
        names, labels = np.unique(texts[:, 0], return_inverse=True)
        return labels.astype(np.int64), tuple(names.tolist())
    if rows.dtype.kind not in "biuf":
        raise InputError(f"the labels of {name} are {rows.dtype} of shape {targets.shape}")
    if rows.shape[1] > 1:
        return (rows.argmax(axis=1) if targets.ndim == 2 and is_one_hot(rows) else None), ()
    if len(missing := np.flatnonzero(~np.isfinite(rows))):
        raise InputError(f"{name}: sample {missing[0]} has the label {rows[missing[0], 0]}")
    whole = (rows % 1 == 0).all() and np.abs(rows.astype(np.float64)).max() < 2**31
    return (rows[:, 0].astype(np.int64) if whole else None), ()
