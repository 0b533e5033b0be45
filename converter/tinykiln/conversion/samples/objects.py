"""Python's arrays, mappings and iterables, written to an `.npz` that another process can read."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tinykiln.conversion.samples.dataset import Spool, describe
from tinykiln.errors import InputError
from tinykiln.model.graph import Array

#: An iterable may never end, so it is read only as far as the first of these.
MOST_ITEMS = 100_000
MOST_BYTES = 2**32

_FORMS = (
    "Give an array, (x, y), a dict or tuple with an array for each input, "
    "or an iterable of such samples or batches."
)


def save(data: Any, path: Path) -> bool:
    """Returns whether the arrays may hold batches, as those made from an iterable may."""
    if callable(data) and not isinstance(data, Iterable):
        data = data()
    whole = hasattr(data, "__array__") or isinstance(data, Mapping | tuple)
    if not whole and not isinstance(data, Iterable):
        raise InputError(f"cannot read samples from {type(data).__name__}", hint=_FORMS)
    arrays: dict[str, Any] = _named(data) if whole else _gathered(data)
    np.savez(path, **arrays)
    return not whole


def _named(item: Any) -> dict[str, Array]:
    """Takes Keras's forms apart. Positional arrays get the names that `np.savez` would give."""
    if isinstance(item, Mapping):
        return {str(key): _array(value) for key, value in item.items()}
    if not _is_group(item):
        return {"arr_0": _array(item)}
    # The targets of a model with several outputs are a group too, and have no one class.
    if len(item) == 2 and (item[1] is None or isinstance(item[1], Mapping) or _is_group(item[1])):
        return _named(item[0])
    if isinstance(item[0], Mapping) or _is_group(item[0]):
        return _named(item[0]) | ({"y": _array(item[1])} if len(item) > 1 else {})
    return {f"arr_{position}": _array(value) for position, value in enumerate(item)}


def _is_group(item: Any) -> bool:
    """Several arrays side by side, rather than the values of one."""
    if not isinstance(item, tuple | list) or not item or np.isscalar(item[0]):
        return False
    return isinstance(item, tuple) or not isinstance(item[0], list)


def _array(value: Any) -> Array:
    try:
        array = np.asarray(value)
        if array.dtype.hasobject:
            array = np.array(array.tolist())
    except ValueError as error:
        raise InputError("the samples differ in shape", hint=_FORMS) from error
    if array.dtype.hasobject:
        raise InputError(f"cannot read samples from {type(value).__name__}", hint=_FORMS)
    return array


@dataclass
class _Column:
    """Items are stacked, or joined end to end if they prove to be batches of unequal size."""

    first: Array
    lengths: list[int] = field(default_factory=list)
    names: list[Array] = field(default_factory=list)

    def __post_init__(self) -> None:
        # Later items may not fit the first one's type, as when [0, 1] comes before [0.5, 1].
        self.spool = Spool(np.dtype(np.float32))

    def append(self, array: Array) -> None:
        if (array.ndim, array.shape[1:]) != (self.first.ndim, self.first.shape[1:]):
            raise InputError(
                f"item {len(self.lengths)} of the samples is {describe(array.shape)}, "
                f"and item 0 is {describe(self.first.shape)}",
                hint=_FORMS,
            )
        self.lengths.append(len(array) if array.ndim else 1)
        (self.names if self.first.dtype.kind in "SU" else self.spool).append(array)

    def finish(self) -> Array:
        if len(set(self.lengths)) == 1:
            shape = (len(self.lengths), *self.first.shape)
        else:
            shape = (sum(self.lengths), *self.first.shape[1:])
        if self.names:
            return np.concatenate(self.names, axis=None).reshape(shape)
        return self.spool.finish(shape)


def _gathered(items: Iterable[Any]) -> dict[str, Array]:
    columns: dict[str, _Column] = {}
    size = 0
    for position, item in enumerate(itertools.islice(items, MOST_ITEMS)):
        arrays = _named(item)
        columns = columns or {key: _Column(array) for key, array in arrays.items()}
        if arrays.keys() != columns.keys():
            raise InputError(f"item {position} of the samples has other parts than item 0")
        for key, array in arrays.items():
            columns[key].append(array)
            size += 4 * array.size
        if size >= MOST_BYTES:
            break
    if not columns:
        raise InputError("the iterable has no samples", hint="A generator can be read only once.")
    return {key: column.finish() for key, column in columns.items()}
