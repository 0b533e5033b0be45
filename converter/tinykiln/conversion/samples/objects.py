"""Python's arrays, mappings and iterables, written to an `.npz` that another process can read."""

import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tinykiln.conversion.samples.dataset import Spool, chunks, describe
from tinykiln.errors import InputError
from tinykiln.model.graph import Array

#: An iterable may never end, so it is read only as far as the first of these.
MOST_ITEMS = 100_000
MOST_BYTES = 2**32

#: A longer list of arrays is a list of samples, even where its shape would suit a list of inputs.
_MOST_INPUTS = 8
_SPOOLED = np.dtype(np.float32)
_FORMS = (
    "Give an array, (x, y), a dict or tuple with an array for each input, "
    "or an iterable of such samples or batches."
)


class ObjectWriter:
    """Takes the forms that Keras's `fit` accepts apart, into named arrays."""

    def __init__(self) -> None:
        #: Whether the arrays may hold batches, as those made from an iterable may.
        self.batched = False
        #: Sentences for the user on what was left out.
        self.notes: set[str] = set()

    def save(self, data: Any, path: Path) -> None:
        if callable(data) and not isinstance(data, Iterable):
            data = data()
        if hasattr(data, "__array__") or isinstance(data, Mapping | tuple):
            arrays = self._named(data)
        elif isinstance(data, Iterable):
            self.batched = True
            arrays = self._gathered(data)
        else:
            raise InputError(f"cannot read samples from {type(data).__name__}", hint=_FORMS)
        np.savez(path, allow_pickle=False, **arrays)

    def _named(self, item: Any) -> dict[str, Array]:
        """Positional arrays get the names that `np.savez` would give them."""
        if isinstance(item, Mapping):
            return {str(key): _array(value) for key, value in item.items()}
        if not _is_group(item):
            return {"arr_0": _array(item)}
        if len(item) == 1:
            return self._named(item[0])
        inputs, targets, *others = item
        if _is_list_of_samples(inputs, targets):
            inputs = _array(inputs)
        if _is_list_of_samples(targets, inputs):
            targets = _array(targets)
        if _is_group(inputs) or (not others and (targets is None or _is_group(targets))):
            return self._named(inputs) | self._targets(targets)
        arrays = [inputs, targets, *others]
        return {f"arr_{position}": _array(value) for position, value in enumerate(arrays)}

    def _targets(self, targets: Any) -> dict[str, Array]:
        if targets is None:
            return {}
        if not _is_group(targets):
            return {"y": _array(targets)}
        members = list(targets.values() if isinstance(targets, Mapping) else targets)
        if len(members) == 1:
            return self._targets(members[0])
        self.notes.add(
            "the data has targets for several outputs, which are not used; "
            "give those of one output to measure it against them"
        )
        return {}

    def _gathered(self, items: Iterable[Any]) -> dict[str, Array]:
        stacks: dict[str, _Stack] = {}
        size = 0
        for position, item in enumerate(itertools.islice(items, MOST_ITEMS)):
            arrays = self._named(item)
            if position == 0:
                stacks = {key: _Stack(array) for key, array in arrays.items()}
            if arrays.keys() != stacks.keys():
                raise InputError(f"item {position} of the samples has other parts than item 0")
            for key, array in arrays.items():
                stacks[key].append(array)
                size += array.size * _SPOOLED.itemsize
            if size >= MOST_BYTES:
                break
        if not stacks:
            raise InputError(
                "the iterable has no samples", hint="A generator can be read only once."
            )
        return {key: stack.finish() for key, stack in stacks.items()}


def _is_group(item: Any) -> bool:
    """Whether an item is several arrays side by side, rather than the values of one."""
    if isinstance(item, Mapping):
        return True
    if not isinstance(item, tuple | list) or not item or np.isscalar(item[0]):
        return False
    return isinstance(item, tuple) or not isinstance(item[0], list)


def _is_list_of_samples(item: Any, partner: Any) -> bool:
    """Whether a list has an array for each sample of `partner`, and not for each input."""
    if not isinstance(item, list) or not _is_group(item) or len(item) != _length(partner):
        return False
    suits_inputs = all(_length(member) == len(item) for member in item)
    return len(item) > _MOST_INPUTS or not suits_inputs


def _length(item: Any) -> int | None:
    if isinstance(item, tuple | list):
        return len(item)
    shape: Any = getattr(item, "shape", ())
    return int(shape[0]) if len(shape) else None


def _array(value: Any) -> Array:
    try:
        array = np.asarray(value)
        if array.dtype.hasobject:
            _refuse_missing_names(array)
            array = np.array(array.tolist())
    except ValueError as error:
        raise InputError("the samples differ in shape", hint=_FORMS) from error
    if array.dtype.hasobject:
        raise InputError(f"cannot read samples from {type(value).__name__}", hint=_FORMS)
    return array


def _refuse_missing_names(objects: Array) -> None:
    """pandas marks a missing name with NaN, which NumPy would turn into a class called "nan"."""
    values = objects.ravel().tolist()
    is_text = [isinstance(value, str) for value in values]
    if any(is_text) and not all(is_text):
        position = is_text.index(False)
        raise InputError(
            f"the data mixes text with other values: value {position} is {values[position]!r}",
            hint="Give the samples as numbers, and the labels apart from them with none missing.",
        )


class _Stack:
    """Items are stacked, or joined end to end if they prove to be batches of unequal size."""

    def __init__(self, first: Array) -> None:
        self._first = first
        self._lengths: list[int] = []
        self._types: set[np.dtype[Any]] = set()
        self._names: list[Array] = []
        # Later items may not fit the first one's type, as when [0, 1] comes before [0.5, 1].
        self._numbers = Spool(_SPOOLED)

    def append(self, array: Array) -> None:
        first = self._first
        if array.ndim != first.ndim or array.shape[1:] != first.shape[1:]:
            raise InputError(
                f"item {len(self._lengths)} of the samples is {describe(array.shape)}, "
                f"and item 0 is {describe(first.shape)}",
                hint=_FORMS,
            )
        self._lengths.append(len(array) if array.ndim else 1)
        self._types.add(array.dtype)
        if first.dtype.kind in "SU":
            self._names.append(array)
        else:
            self._numbers.append(array)

    def finish(self) -> Array:
        if len(set(self._lengths)) == 1:
            shape = (len(self._lengths), *self._first.shape)
        else:
            shape = (sum(self._lengths), *self._first.shape[1:])
        if self._names:
            return np.concatenate(self._names, axis=None).reshape(shape)
        numbers = self._numbers.finish(shape)
        if len(self._types) > 1 or self._first.dtype.kind not in "iu":
            return numbers
        # The type matters: a model from elsewhere takes samples of its own type as quantized.
        integers = Spool(self._first.dtype)
        for _, chunk in chunks(numbers):
            integers.append(chunk)
        return integers.finish(shape)
