"""Arithmetic on shapes, which a model converted with a free batch size does at run time.

Shapes are fixed here, so it is done once, ahead. Slicing and packing fold as any operator does
whose inputs are all constant; these are the steps that have no int8 operator to do that.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tinykiln.model.graph import Array, Node, Tensor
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
    if node.options.get("fused_activation_function", "NONE") != "NONE":
        return None
    if a.shape != b.shape and a.size != 1 and b.size != 1:
        return None
    with np.errstate(all="ignore"):
        return np.asarray(_ELEMENTWISE[node.kind](a, b))


def _product(node: Node, x: Array, axes: Array) -> Array | None:
    if x.ndim != 1 or axes.size != 1:
        return None
    return np.asarray(x.prod())


#: For each kind, how many integer constants it takes, and what it makes of them.
_ON_INTEGERS: Mapping[str, tuple[int, Callable[..., Array | None]]] = {
    **dict.fromkeys(_ELEMENTWISE, (2, _elementwise)),
    "CAST": (1, lambda _, x: x),
    "REDUCE_PROD": (2, _product),
}
KINDS = ("SHAPE", "FILL", "ZEROS_LIKE", *_ON_INTEGERS)


def _is_integer(tensor: Tensor) -> bool:
    return tensor.dtype.name in ("int32", "int64")


def _on_integers(node: Node, inputs: Sequence[Tensor]) -> Array | None:
    """Computes one of `_ON_INTEGERS`, if all its inputs are short constants of integers."""
    count, compute = _ON_INTEGERS[node.kind]
    if len(inputs) != count:
        return None
    values = []
    for tensor in inputs:
        if tensor.data is None or not _is_integer(tensor) or tensor.size > _MOST_VALUES:
            return None
        values.append(tensor.data)
    return compute(node, *values)


def fold(node: Node) -> Array | None:
    """Computes the node's one output, or returns None if it is not a node that folds here."""
    inputs = [tensor for tensor in node.inputs if tensor]
    if node.kind not in KINDS or len(node.outputs) != 1 or not inputs:
        return None
    output = node.outputs[0]

    if node.kind == "ZEROS_LIKE":
        if output.zero_points.any():
            return None
        return np.zeros(output.shape, output.dtype)

    if node.kind == "FILL":
        fill = inputs[-1]
        if fill.data is None or fill.size != 1 or fill.dtype != output.dtype:
            return None
        return np.full(output.shape, fill.data.reshape(()))

    if not _is_integer(output):
        return None
    value = np.array(inputs[0].shape) if node.kind == "SHAPE" else _on_integers(node, inputs)
    if value is None or squeezed(value.shape) != squeezed(output.shape):
        return None
    return np.asarray(value).astype(output.dtype).reshape(output.shape)
