"""Arithmetic on values, with NumPy's broadcasting, in whatever order their tensors hold them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tinykiln.conversion.onnx.builder import GraphBuilder
from tinykiln.conversion.onnx.values import (
    ComputedValue,
    KnownValue,
    Value,
    known,
    reshaped,
    with_rank,
)
from tinykiln.model.graph import FLOAT, Array, Tensor, constant

_ON_CONSTANTS: Mapping[str, np.ufunc] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": np.divide,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
}
#: The constant that leaves the other operand as it is.
_NEUTRAL = {"ADD": 0, "MUL": 1, "MAXIMUM": -np.inf, "MINIMUM": np.inf}


def binary(builder: GraphBuilder, kind: str, a: Value, b: Value) -> Value:
    """`kind` is the name of the TFLite operator."""
    if isinstance(a, KnownValue) and isinstance(b, KnownValue):
        return known(_ON_CONSTANTS[kind](a.data, b.data))
    if isinstance(a, KnownValue) and kind in _NEUTRAL:
        return binary(builder, kind, b, a)
    shape = np.broadcast_shapes(a.shape, b.shape)
    a = with_rank(a, len(shape))
    b = with_rank(b, len(shape))
    if isinstance(a, ComputedValue) and isinstance(b, KnownValue):
        if kind == "SUB":
            return binary(builder, "ADD", a, known(-b.data.astype(FLOAT)))
        if kind == "DIV" and b.data.all():
            return binary(builder, "MUL", a, known(1 / b.data.astype(FLOAT)))
        if kind == "MUL" and not b.data.any():
            return KnownValue(np.broadcast_to(np.float32(0), shape))
        if a.shape == shape and kind in _NEUTRAL and (b.data == _NEUTRAL[kind]).all():
            return a

    computed = [each for each in (a, b) if isinstance(each, ComputedValue)]
    main = max(computed, key=lambda each: each.size)
    dtype = main.tensor.dtype
    if main.shape == shape and all(np.array_equal(main.positions, x.positions) for x in computed):
        operands = [_beside(builder, main, each) for each in (a, b)]
        result = builder.add(kind, *operands, shape=main.tensor.shape, dtype=dtype)
        return replace(main, tensor=result)
    order = main.stored_order()
    operands = [builder.laid_out(each, order) for each in (a, b)]
    result = builder.add(kind, *operands, shape=[shape[axis] for axis in order], dtype=dtype)
    return builder.view(result, order)


def affine(builder: GraphBuilder, x: Value, scale: object, offset: object = 0) -> Value:
    """`x * scale + offset`, for constants that broadcast against it."""
    scaled = binary(builder, "MUL", x, known(scale))
    return binary(builder, "ADD", scaled, known(offset))


def unary(builder: GraphBuilder, kind: str, x: Value) -> ComputedValue:
    """A function of each element, for a value that arithmetic has made from a computed one."""
    if isinstance(x, KnownValue):
        raise ValueError("it works on a value that is always zero")
    return builder.unary(kind, x)


def by_channel(values: Array, rank: int) -> Array:
    """One value for each channel, shaped to broadcast against a channels-first value."""
    return values.reshape(-1, *(1,) * (rank - 2))


def _beside(builder: GraphBuilder, main: ComputedValue, operand: Value) -> Tensor:
    """The operand as a tensor whose elements line up with those of `main`'s."""
    if isinstance(operand, ComputedValue):
        return builder.reshape(operand.tensor, main.tensor.shape)
    if operand.size == 1:
        return constant(reshaped(operand, (1,)).data, main.tensor.dtype)
    stored = np.empty(main.size, main.tensor.dtype)
    stored[main.positions] = operand.data
    stored = stored.reshape(main.tensor.shape)
    for axis in range(stored.ndim):
        first = stored.take([0], axis)
        if (stored == first).all():
            stored = first
    while stored.ndim > 1 and len(stored) == 1:
        stored = stored[0]
    return constant(stored, main.tensor.dtype)
