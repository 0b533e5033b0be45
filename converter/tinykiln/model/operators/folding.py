"""Arithmetic on shapes, which a model converted with a free batch size does at run time.

Shapes are fixed here, so it is done once, ahead. Slicing and packing fold as any operator does
whose inputs are all constant; these are the steps that have no int8 operator to do that.
"""

from collections.abc import Callable, Mapping

import numpy as np

from tinykiln.model.graph import Array, Node
from tinykiln.model.operators.base import squeezed

_ELEMENTWISE: Mapping[str, np.ufunc] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "FLOOR_DIV": np.floor_divide,
    "FLOOR_MOD": np.mod,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
}
#: No shape has more dimensions, and no table of paddings more entries.
_MOST_VALUES = 16


def _elementwise(node: Node, a: Array, b: Array) -> Array | None:
    plain = node.options.get("fused_activation_function", "NONE") == "NONE"
    if not plain or not (a.shape == b.shape or 1 in (a.size, b.size)):
        return None
    with np.errstate(all="ignore"):
        return np.asarray(_ELEMENTWISE[node.kind](a, b))


#: For each kind, how many integer constants it takes, and what it makes of them.
_ON_INTEGERS: Mapping[str, tuple[int, Callable[..., Array | None]]] = {
    **dict.fromkeys(_ELEMENTWISE, (2, _elementwise)),
    "CAST": (1, lambda _, x: x),
    "REDUCE_PROD": (2, lambda _, x, axes: x.prod() if x.ndim == axes.size == 1 else None),
}
KINDS = ("SHAPE", "FILL", "ZEROS_LIKE", *_ON_INTEGERS)


def fold(node: Node) -> Array | None:
    """The value of the node's one output, if it is such a step."""
    inputs = [tensor for tensor in node.inputs if tensor]
    if node.kind not in KINDS or len(node.outputs) != 1 or not inputs:
        return None
    (output,), fill = node.outputs, inputs[-1]
    if node.kind == "ZEROS_LIKE" and not output.zero_points.any():
        return np.zeros(output.shape, output.dtype)
    if (
        node.kind == "FILL"
        and fill.data is not None
        and (fill.size, fill.dtype) == (1, output.dtype)
    ):
        return np.full(output.shape, fill.data.reshape(()))
    if output.dtype.name not in ("int32", "int64"):
        return None
    value: Array | None = None
    if node.kind == "SHAPE":
        value = np.array(inputs[0].shape)
    elif node.kind in _ON_INTEGERS:
        count, compute = _ON_INTEGERS[node.kind]
        values = [
            tensor.data
            for tensor in inputs
            if tensor.data is not None
            and tensor.dtype.name in ("int32", "int64")
            and tensor.size <= _MOST_VALUES
        ]
        value = compute(node, *values) if len(values) == len(inputs) == count else None
    if value is None or squeezed(value.shape) != squeezed(output.shape):
        return None
    return np.asarray(value).astype(output.dtype).reshape(output.shape)
