"""A model's tables, just as a `.tflite` file stores them.

A `Graph` unpacks 4-bit weights, turns resource variables into state, and drops unused tensors.
These records keep all of that, because TFLite Micro's interpreter spends memory on it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tinykiln.model.graph import schema
from tinykiln.model.graph.model import Array

#: A signature's inputs or its outputs: for each, its name and the index of its tensor.
SignaturePorts = Sequence[tuple[str, int]]


@dataclass(frozen=True, eq=False)
class StoredTensor:
    #: Its position in its subgraph.
    index: int
    name: str
    #: The schema's name for its type, such as "INT8".
    type: str
    shape: tuple[int, ...]
    #: The bytes of a constant. Any other tensor has none.
    data: Array
    scales: Array
    #: One for each scale.
    zero_points: Array
    quantized_axis: int
    variable: bool

    @property
    def dtype(self) -> np.dtype[Any]:
        return schema.dtype_of(self.type)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass(frozen=True, eq=False)
class StoredOperator:
    kind: str
    inputs: tuple[StoredTensor | None, ...]
    outputs: tuple[StoredTensor, ...]
    #: The name of the schema's table that holds the options, if there are any.
    table: str | None
    options: Mapping[str, Any]
    #: Only desktop TFLite looks at these two, so they are written but not read.
    intermediates: tuple[StoredTensor, ...] = ()
    version: int = 1

    @property
    def operands(self) -> tuple[StoredTensor, ...]:
        present = [tensor for tensor in self.inputs if tensor is not None]
        return (*present, *self.outputs)


@dataclass(frozen=True)
class StoredSubgraph:
    tensors: tuple[StoredTensor, ...]
    inputs: tuple[StoredTensor, ...]
    outputs: tuple[StoredTensor, ...]
    operations: tuple[StoredOperator, ...]


@dataclass(frozen=True)
class StoredModel:
    #: The main subgraph, and then those that it calls to initialize variables.
    subgraphs: tuple[StoredSubgraph, ...]
    metadata: Mapping[str, bytes] = field(default_factory=dict)
    #: The main subgraph's signature, if it has one.
    input_names: SignaturePorts = ()
    output_names: SignaturePorts = ()
    #: Whether the file that it was read from has sparse weights, which are dense here.
    was_sparse: bool = False
