"""What labels look like, and what they are usually called."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tinykiln.errors import InputError
from tinykiln.model.graph import Array

#: The headings of columns, and the names of arrays, that hold labels.
LABEL_NAMES = (
    "y",
    "y_true",
    "label",
    "labels",
    "class",
    "classes",
    "category",
    "target",
    "targets",
)
#: The value of `--label-column` for data that has no labels.
NO_LABELS = "none"

#: How many classes a file may leave out, and still be suspected of holding class numbers.
_MOST_ABSENT_CLASSES = 8
_LARGEST_CLASS = 2**31 - 1


def is_one_hot(rows: Array) -> bool:
    return bool(np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all())


def may_be_class_numbers(values: Array) -> bool:
    """Whether the values are a few small whole numbers. This is enough to raise a doubt."""
    distinct = np.unique(values)
    if len(distinct) < 2 or not _are_whole(distinct):
        return False
    return bool(distinct[0] >= -1 and distinct[-1] <= len(distinct) + _MOST_ABSENT_CLASSES)


def are_class_numbers(values: Array) -> bool:
    """Whether the values count from 0 or 1 with at most one gap, and some of them repeat."""
    count = len(np.unique(values))
    return may_be_class_numbers(values) and 0 <= values.min() <= values.max() <= count < len(values)


def may_be_labels(array: Array) -> bool:
    """Whether an array holds a name, a class number or a one-hot row for each sample."""
    rows = array.reshape(len(array), -1)
    if rows.dtype.kind in "SU":
        return rows.shape[1] == 1 and len(np.unique(rows)) < len(rows)
    if rows.dtype.kind not in "biuf":
        return False
    if rows.shape[1] == 1:
        return may_be_class_numbers(rows) and len(np.unique(rows)) < len(rows)
    return array.ndim == 2 and is_one_hot(rows)


def as_classes(targets: Array, name: str) -> tuple[NDArray[np.int64] | None, tuple[str, ...]]:
    """The class of each sample, and the names of the classes if the data has names.

    Names, whole numbers and one-hot rows are classes. Other targets, as of a regression, are not.
    """
    rows = targets.reshape(len(targets), -1)
    if rows.dtype.kind in "SU" and rows.shape[1] == 1:
        texts = np.strings.decode(rows, errors="replace") if rows.dtype.kind == "S" else rows
        names, labels = np.unique(texts[:, 0], return_inverse=True)
        return labels.astype(np.int64), tuple(names.tolist())
    if rows.dtype.kind not in "biuf":
        raise InputError(f"the labels of {name} are {rows.dtype} of shape {targets.shape}")
    if rows.shape[1] > 1:
        if targets.ndim == 2 and is_one_hot(rows):
            return rows.argmax(axis=1), ()
        return None, ()
    values = rows[:, 0]
    missing = np.flatnonzero(~np.isfinite(values))
    if len(missing):
        raise InputError(f"{name}: sample {missing[0]} has the label {values[missing[0]]}")
    if _are_whole(values) and np.abs(values.astype(np.float64)).max() <= _LARGEST_CLASS:
        return values.astype(np.int64), ()
    return None, ()


def spelled_alike(names: Sequence[str]) -> list[str]:
    """Classes are numbered in sorted order, so a name's commonest spelling stands for the rest."""
    counts = Counter(names)
    rarest_first = sorted(counts, key=lambda name: (counts[name], name))
    commonest = {_folded(name): name for name in rarest_first}
    spellings = {name: commonest[_folded(name)] for name in counts}
    return [spellings[name] for name in names]


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _are_whole(values: Array) -> bool:
    return bool(np.isfinite(values).all() and (values % 1 == 0).all())
