"""Arrays whose leading axes count batches or recordings, as one run of samples."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tinykiln.conversion.samples.dataset import (
    Dataset,
    Shapes,
    assemble,
    fitted,
    is_sample_shape,
)
from tinykiln.conversion.samples.labels import is_one_hot
from tinykiln.conversion.samples.layout import Layouts, arranged
from tinykiln.model.graph import Array


def arrange(
    name: str,
    shapes: Shapes,
    inputs: Mapping[str, tuple[str, Array]],
    targets: Array | None,
    *,
    batched: bool,
    stateful: bool,
    layouts: Layouts,
) -> Dataset:
    """`inputs` has, for each input of the model, what messages call its array, and the array.

    If they are `batched`, the arrays may have an axis of batches ahead of their samples. For a
    `stateful` model, each item along the first axis may be a whole recording.
    """
    arrays = {port: arranged(array, port, layouts) for port, (_, array) in inputs.items()}
    targets = None if targets is None else _arranged_targets(targets, shapes, layouts)
    first = next(iter(shapes))

    def samples_in_item(item: tuple[int, ...]) -> int:
        return _samples_in_item(item, shapes[first], stateful)

    batches = arrays[first].shape
    has_batches = batched and len(batches) > 1 and not samples_in_item(batches[1:])
    if has_batches and samples_in_item(batches[2:]):
        arrays = {port: _without_batches(array) for port, array in arrays.items()}
        targets = None if targets is None else _without_batches(targets)

    windows = arrays[first].shape
    length = samples_in_item(windows[1:])
    labelled_at_end = False
    if length > 1:
        for port, array in arrays.items():
            if _samples_in_item(array.shape[1:], shapes[port], stateful) == length:
                arrays[port] = array.reshape(-1, *shapes[port])
        if targets is not None:
            labelled_at_end = not _has_one_for_each_step(targets, windows)
            targets = _for_each_sample(targets, length, labelled_at_end)

    columns = {port: fitted(arrays[port], shapes[port], inputs[port][0]) for port in shapes}
    dataset = assemble(name, columns, targets)
    if length <= 1:
        return dataset
    breaks = tuple(range(length, len(dataset), length))
    return replace(dataset, breaks=breaks, windowed=True, labelled_at_end=labelled_at_end)


def _arranged_targets(targets: Array, inputs: Shapes, layouts: Layouts) -> Array:
    """Targets that have the shape of one of the original model's outputs move as that does."""
    for port, layout in layouts.items():
        if port not in inputs and targets.shape[1:] == layout.own:
            return layout.to_device(targets)
    return targets


def _samples_in_item(item: tuple[int, ...], sample: tuple[int, ...], stateful: bool) -> int:
    """1 for an item that is a sample, more for a recording, and 0 for one that is neither."""
    if is_sample_shape(item, sample):
        return 1
    if not stateful or not item:
        return 0
    if is_sample_shape(item[1:], sample):
        return item[0]
    # A model that takes several steps at once gets a recording in pieces of that many.
    if len(sample) > 1 and item[1:] == sample[1:] and item[0] % sample[0] == 0:
        return item[0] // sample[0]
    return 0


def _without_batches(array: Array) -> Array:
    if array.ndim < 2:
        return array
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])


def _has_one_for_each_step(targets: Array, windows: tuple[int, ...]) -> bool:
    if targets.shape[:2] != windows[:2]:
        return False
    # There may happen to be as many classes as steps.
    return not (targets.ndim == 2 and targets.dtype.kind in "biuf" and is_one_hot(targets))


def _for_each_sample(targets: Array, length: int, labelled_at_end: bool) -> Array:
    if labelled_at_end:
        return np.repeat(np.atleast_1d(targets), length, axis=0)
    steps = targets.shape[1] // length
    if steps == 1:
        return _without_batches(targets)
    return targets.reshape(-1, steps, *targets.shape[2:])
