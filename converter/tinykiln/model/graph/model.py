"""A model as its `.tflite` file describes it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array = NDArray[Any]
FLOAT = np.dtype(np.float32)
#: An option of a float node: whether its variable tensors are cleared before each invoke. In an
#: int8 graph, nodes of their own clear them.
STARTS_FROM_ZERO = "starts_from_zero"


@dataclass(frozen=True, eq=False)
class Tensor:
    """Tensors are compared by identity. Constants have `data`, and quantized ones `scales`."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    scales: NDArray[np.float32] = field(default_factory=lambda: np.zeros(0, np.float32))
    zero_points: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    quantized_axis: int = 0
    data: Array | None = None
    #: Its position in the file, or None for a tensor that the compiler made up.
    index: int | None = None
    #: For a tensor that keeps its value between invokes, its value after `init`.
    initial: Array | None = None
    #: Whether a file stores its values in four bits each. Here they are int8, from -8 to 7.
    is_int4: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def bits(self) -> int:
        """How many bits each value takes in a file."""
        return 4 if self.is_int4 else 8 * self.dtype.itemsize

    @property
    def scale(self) -> float:
        return float(self.scales[0])

    @property
    def zero_point(self) -> int:
        return int(self.zero_points[0])

    def along_quantized_axis(self, values: Array) -> Array:
        """Shapes one value for each scale, so that the values broadcast against the tensor's."""
        axes = range(len(self.shape))
        return values.reshape([-1 if axis == self.quantized_axis else 1 for axis in axes])


def constant(values: ArrayLike, dtype: DTypeLike = FLOAT) -> Tensor:
    """A new constant, which is not quantized."""
    data = np.asarray(values, dtype)
    return Tensor("", data.shape, data.dtype, data=data)


@dataclass(frozen=True, eq=False)
class Node:
    """One operator. `kind` is its TFLite name; `name` is the layer that a user would know."""

    kind: str
    name: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    #: By their names in the schema, such as `stride_w`.
    options: Mapping[str, Any]
    #: Tensors that only tell desktop TFLite the scales to use inside the operator.
    intermediates: tuple[Tensor, ...] = ()


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in the order that they run, and inputs and outputs by name, in the file's order."""

    nodes: tuple[Node, ...]
    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]
    #: The bytes of the `.tflite` file.
    source: bytes = field(repr=False)
    #: The file's metadata entries, by name.
    metadata: Mapping[str, bytes] = field(default_factory=dict, repr=False)

    @property
    def has_state(self) -> bool:
        """Whether an invoke depends on those before it. State that it first clears is none."""
        written: set[Tensor] = set()
        for node in self.nodes:
            variables = {each for each in node.inputs if each and each.initial is not None}
            if variables - written and not node.options.get(STARTS_FROM_ZERO):
                return True
            written.update(node.outputs)
        return False
