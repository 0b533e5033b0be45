"""Sums, products and powers. Exporters write some layers as these, which are recognized here."""

import math
from functools import reduce

import numpy as np

from tinykiln.conversion.onnx.elementwise import affine, binary, unary
from tinykiln.conversion.onnx.operation import Operation, UnmappableError, maps
from tinykiln.conversion.onnx.operators.activations import is_hard_swish_gate
from tinykiln.conversion.onnx.operators.normalization import as_normalization
from tinykiln.conversion.onnx.values import KnownValue, Value, known

_KINDS = {"Add": "ADD", "Sum": "ADD", "Sub": "SUB", "Max": "MAXIMUM", "Min": "MINIMUM"}
#: A power is made by multiplying, and int8 has little precision left for a higher one.
_HIGHEST_POWER = 4


@maps(*_KINDS)
def _combine(op: Operation) -> Value:
    operands = [op.value(position) for position in range(len(op.inputs))]
    return reduce(lambda a, b: binary(op.builder, _KINDS.get(op.kind, "ADD"), a, b), operands)


@maps("Mean")
def _mean(op: Operation) -> Value:
    return affine(op.builder, _combine(op), 1 / len(op.inputs))


@maps("Mul")
def _multiply(op: Operation) -> Value:
    a, b = op.value(0), op.value(1)
    for x, other in ((a, b), (b, a)):
        gate = op.maker(other, "HardSigmoid")
        if gate and gate.value(0) is x and is_hard_swish_gate(gate):
            return unary(op.builder, "HARD_SWISH", x)
        inverse = op.maker(other, "Reciprocal")
        if inverse and (normalized := as_normalization(op, x, inverse.value(0))):
            return normalized
    return binary(op.builder, "MUL", a, b)


@maps("Div")
def _divide(op: Operation) -> Value:
    x, divisor = op.value(0), op.value(1)
    if normalized := as_normalization(op, x, divisor):
        return normalized
    if root := op.maker(divisor, "Sqrt"):
        return binary(op.builder, "MUL", x, op.builder.unary("RSQRT", root.x))
    return binary(op.builder, "DIV", x, divisor)


@maps("Reciprocal")
def _reciprocal(op: Operation) -> Value:
    if root := op.maker(op.x, "Sqrt"):
        return op.builder.unary("RSQRT", root.x)
    return binary(op.builder, "DIV", known(1), op.x)


@maps("Neg")
def _negate(op: Operation) -> Value:
    return affine(op.builder, op.x, -1)


@maps("Pow")
def _power(op: Operation) -> Value:
    exponent = op.value(1)
    is_one_number = isinstance(exponent, KnownValue) and np.ptp(exponent.data) == 0
    power = op.constant(1, "exponents").data.flat[0] if is_one_number else math.nan
    if power in (0.5, -0.5):
        return op.builder.unary("SQRT" if power > 0 else "RSQRT", op.x)
    if power not in range(1, _HIGHEST_POWER + 1):
        raise UnmappableError(f"has no int8 kernel; use a whole exponent up to {_HIGHEST_POWER}")
    result: Value = op.x
    for _ in range(int(power) - 1):
        result = binary(op.builder, "MUL", result, op.x)
    return result


@maps("Scaler")
def _scaler(op: Operation) -> Value:
    """scikit-learn's StandardScaler and its like."""
    scale = np.array(op.attribute("scale", [1.0]))
    return affine(op.builder, op.x, scale, -np.array(op.attribute("offset", [0.0])) * scale)
