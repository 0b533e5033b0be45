"""The inputs that led to a mismatch, kept as the very tensors that the device was sent.

Raw values stand in place of the input that they fill. The first invoke and the later ones take
different numbers of them, so the fewer are padded.
"""

import hashlib
import io
import math
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tinykiln.cache import cache_directory
from tinykiln.conversion.samples import DataSource, Record, Sample
from tinykiln.errors import InputError
from tinykiln.files import write_file
from tinykiln.model.graph import Array, Graph, Tensor


class _RawColumn(NamedTuple):
    """The input that is pushed, and the raw values before the first invoke and each later one."""

    name: str
    dtype: np.dtype[Any]
    first: int
    later: int

    @property
    def tensor(self) -> Tensor:
        return Tensor(self.name, (max(self.first, self.later),), self.dtype)


def _raw_column(graph: Graph) -> _RawColumn | None:
    record = Record.of(graph)
    name, tensor = record.first_sampled(graph)
    if record.camera:
        size = math.prod(record.camera.frame_shape)
        return _RawColumn(name, np.dtype(np.uint8), size, size)
    window = record.window
    if window is None:
        return None
    first = window.raw_values_for(tensor.size // window.width)
    return _RawColumn(name, window.raw_type, first, window.raw_values_in_stride)


def _stored(sample: Sample, graph: Graph, raw: _RawColumn | None) -> list[Array]:
    arrays = dict(zip(graph.inputs, sample.inputs, strict=True))
    if raw and sample.raw is not None:
        arrays[raw.name] = np.pad(sample.raw, (0, raw.tensor.size - len(sample.raw)))
    return list(arrays.values())


def save_replay(
    samples: Sequence[Sample], graph: Graph, folder: str | PathLike[str] | None
) -> Path:
    """The file is named by its content, so it replaces nothing but itself."""
    raw = _raw_column(graph)
    rows = [_stored(sample, graph, raw) for sample in samples]
    columns = [np.stack(column) for column in zip(*rows, strict=True)]
    content = io.BytesIO()
    np.savez(content, *columns)
    digest = hashlib.sha256(content.getvalue()).hexdigest()[:12]
    path = Path(folder or cache_directory("failures"), f"failure-{digest}.npz")
    write_file(path, content.getvalue())
    return path


def read_replay(path: str | PathLike[str], graph: Graph) -> list[Sample]:
    raw = _raw_column(graph)
    tensors = {**graph.inputs, raw.name: raw.tensor} if raw else graph.inputs
    dataset = DataSource.of(path).read({name: tensor.shape for name, tensor in tensors.items()})
    for array, (name, tensor) in zip(dataset[0], tensors.items(), strict=True):
        if array.dtype != tensor.dtype:
            raise InputError(
                f"{path} holds {array.dtype} values, and input '{name}' takes {tensor.dtype}",
                hint="--replay takes a file that a failure saved. Give other samples with --data.",
            )
    if raw is None:
        return [Sample(dataset[index]) for index in range(len(dataset))]

    place = list(tensors).index(raw.name)
    samples = []
    for index in range(len(dataset)):
        # The host and the device both make the pushed input from the raw values.
        inputs = dataset[index]
        count = raw.later if index else raw.first
        samples.append(Sample(inputs, first=index == 0, raw=inputs[place][:count]))
    return samples
