"""The inputs that led to a mismatch, kept as the very tensors that the device was sent."""

import hashlib
import io
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from tinykiln.cache import cache_directory
from tinykiln.conversion.samples import DataSource, Sample
from tinykiln.errors import InputError
from tinykiln.files import write_file
from tinykiln.model.graph import Graph


def save_replay(samples: Sequence[Sample], folder: str | PathLike[str] | None) -> Path:
    """The file is named by its content, so it replaces nothing but itself."""
    columns = [np.stack(column) for column in zip(*(each.inputs for each in samples), strict=True)]
    content = io.BytesIO()
    np.savez(content, *columns)
    digest = hashlib.sha256(content.getvalue()).hexdigest()[:12]
    path = Path(folder or cache_directory("failures"), f"failure-{digest}.npz")
    write_file(path, content.getvalue())
    return path


def read_replay(path: str | PathLike[str], graph: Graph) -> list[Sample]:
    tensors = graph.inputs
    dataset = DataSource.of(path).read({name: tensor.shape for name, tensor in tensors.items()})
    for array, (name, tensor) in zip(dataset[0], tensors.items(), strict=True):
        if array.dtype != tensor.dtype:
            raise InputError(
                f"{path} holds {array.dtype} values, and input '{name}' takes {tensor.dtype}",
                hint="--replay takes a file that a failure saved. Give other samples with --data.",
            )
    return [Sample(dataset[index]) for index in range(len(dataset))]
