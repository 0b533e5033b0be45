"""Operators that only change how a value is seen, and those that give constants."""

import math
from dataclasses import replace

import numpy as np
from onnx import helper

from tinykiln.conversion.onnx.operation import Operation, UnmappableError, maps
from tinykiln.conversion.onnx.values import (
    KnownValue,
    Value,
    known,
    reshaped,
    transposed,
)
from tinykiln.model.graph import FLOAT

#: The NumPy type of each attribute that a Constant node may have in place of a tensor.
_CONSTANT_TYPES = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


@maps("Constant", constants=True)
def _constant(op: Operation) -> Value:
    [(name, value)] = op.attributes.items()
    return KnownValue(np.asarray(value, _CONSTANT_TYPES.get(name)))


@maps("Shape", constants=True, integers=True)
def _shape(op: Operation) -> Value:
    return known(op.value(0).shape[op.attribute("start") : op.attribute("end")], np.int64)


@maps("Size", constants=True, integers=True)
def _size(op: Operation) -> Value:
    return known(op.value(0).size, np.int64)


@maps("Identity", constants=True, integers=True)
def _identity(op: Operation) -> Value:
    return op.value(0)


@maps("Dropout")
def _dropout(op: Operation) -> Value:
    if op.setting("training_mode", 2, False):
        raise UnmappableError("drops values at random; call model.eval() before exporting")
    return op.x


@maps("IsNaN", "IsInf")
def _is_not_finite(op: Operation) -> Value:
    """No int8 is. PyTorch's attention asks, in case a mask hides a whole row."""
    return KnownValue(np.broadcast_to(False, op.x.shape))


@maps("Cast", integers=True)
def _cast(op: Operation) -> Value:
    x = op.x
    target = helper.tensor_dtype_to_np_dtype(op.attribute("to"))
    is_float = x.tensor.dtype == FLOAT
    if target.kind in "iu" and (x.integers or not is_float):
        return x
    if target.kind in "iub":
        raise UnmappableError(f"rounds real values to {target}; do that outside the model")
    if x.integers:
        raise UnmappableError("reads quantized integers as numbers; use DequantizeLinear")
    return x if is_float else op.builder.unary("CAST", x)


@maps("CastLike", constants=True)
def _cast_like(op: Operation) -> Value:
    x, like = op.value(0), op.value(1)
    dtype = like.data.dtype if isinstance(like, KnownValue) else like.tensor.dtype
    if isinstance(x, KnownValue):
        return KnownValue(x.data.astype(dtype))
    return _cast(replace(op, attributes={"to": helper.np_dtype_to_tensor_dtype(dtype)}))


@maps("Transpose", constants=True, integers=True)
def _transpose(op: Operation) -> Value:
    x = op.value(0)
    return transposed(x, op.attribute("perm", range(len(x.shape))[::-1]))


@maps("Reshape", constants=True, integers=True)
def _reshape(op: Operation) -> Value:
    x = op.value(0)
    shape = list(op.setting("shape", 1))
    if not op.attribute("allowzero"):
        shape = [size or x.shape[axis] for axis, size in enumerate(shape)]
    return reshaped(x, shape)


@maps("Flatten", constants=True, integers=True)
def _flatten(op: Operation) -> Value:
    x = op.value(0)
    axis = op.attribute("axis", 1)
    return reshaped(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@maps("Squeeze", constants=True, integers=True)
def _squeeze(op: Operation) -> Value:
    axes = op.setting("axes", 1)
    chosen = None if axes is None else tuple(np.ravel(axes))
    return op.value(0).rearranged(lambda array: array.squeeze(chosen))


@maps("Unsqueeze", constants=True, integers=True)
def _unsqueeze(op: Operation) -> Value:
    axes = tuple(np.ravel(op.setting("axes", 1)))
    return op.value(0).rearranged(lambda array: np.expand_dims(array, axes))
