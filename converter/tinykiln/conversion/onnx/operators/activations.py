"""Functions of each element, and softmax."""

import math

import numpy as np

from tinykiln.conversion.onnx.builder import GraphBuilder
from tinykiln.conversion.onnx.elementwise import affine, binary, unary
from tinykiln.conversion.onnx.operation import Operation, maps
from tinykiln.conversion.onnx.values import ComputedValue, Value, known, reshaped

#: The operators that TFLite has too.
_SAME = {
    "Abs": "ABS",
    "Ceil": "CEIL",
    "Cos": "COS",
    "Exp": "EXP",
    "Floor": "FLOOR",
    "HardSwish": "HARD_SWISH",
    "Relu": "RELU",
    "Round": "ROUND",
    "Sigmoid": "LOGISTIC",
    "Sin": "SIN",
    "Sqrt": "SQRT",
    "Tanh": "TANH",
}
_CLIPS = {(0.0, math.inf): "RELU", (0.0, 6.0): "RELU6", (-1.0, 1.0): "RELU_N1_TO_1"}
#: Older exporters write the largest float32 for the open end of a clip.
_OPEN_END = 1e38
#: `tanh(1.2 * x)` is within 0.02 of `erf(x)`.
_ERF_SLOPE = 1.2
#: For `u` from 0 to 0.5, `u * (1 + 0.75 * u)` is within 0.011 of `-log(1 - u)`.
_SOFTPLUS_CURVE = 0.75
#: The constants that define SELU.
_SELU_ALPHA = 1.6732632
_SELU_GAMMA = 1.050701


@maps(*_SAME)
def _same(op: Operation) -> Value:
    return op.builder.unary(_SAME[op.kind], op.x)


@maps("Clip")
def _clip(op: Operation) -> Value:
    low = float(np.ravel(op.setting("min", 1, -math.inf))[0])
    high = float(np.ravel(op.setting("max", 2, math.inf))[0])
    low = -math.inf if low < -_OPEN_END else low
    high = math.inf if high > _OPEN_END else high
    if (low, high) in _CLIPS:
        return op.builder.unary(_CLIPS[low, high], op.x)
    raised = binary(op.builder, "MAXIMUM", op.x, known(low))
    return binary(op.builder, "MINIMUM", raised, known(high))


@maps("LeakyRelu")
def _leaky_relu(op: Operation) -> Value:
    return op.builder.unary("LEAKY_RELU", op.x, alpha=op.attribute("alpha", 0.01))


@maps("PRelu")
def _prelu(op: Operation) -> Value:
    slopes = op.constant(1, "slopes")
    if np.ptp(slopes.data) == 0:
        return op.builder.unary("LEAKY_RELU", op.x, alpha=float(slopes.data.flat[0]))
    return binary(op.builder, "PRELU", op.x, slopes)


def hard_sigmoid(builder: GraphBuilder, x: Value, alpha: float, beta: float) -> Value:
    """A convolution ahead of it takes over all but the last product."""
    return affine(builder, unary(builder, "RELU6", affine(builder, x, 6 * alpha, 6 * beta)), 1 / 6)


@maps("HardSigmoid")
def _hard_sigmoid(op: Operation) -> Value:
    return hard_sigmoid(op.builder, op.x, op.attribute("alpha", 0.2), op.attribute("beta", 0.5))


def is_hard_swish_gate(op: Operation) -> bool:
    """Whether a HardSigmoid is the one that a hard swish multiplies its input by."""
    line = (op.attribute("alpha", 0.2), op.attribute("beta", 0.5))
    return bool(np.allclose(line, (1 / 6, 0.5)))


def _elu(builder: GraphBuilder, x: Value, alpha: float) -> Value:
    """TFLite's ELU has an alpha of 1. A leaky ReLU scales its negative side."""
    curve = unary(builder, "ELU", x)
    return curve if alpha == 1 else builder.unary("LEAKY_RELU", curve, alpha=alpha)


@maps("Elu")
def _plain_elu(op: Operation) -> Value:
    return _elu(op.builder, op.x, op.attribute("alpha", 1.0))


@maps("Selu")
def _selu(op: Operation) -> Value:
    curve = _elu(op.builder, op.x, op.attribute("alpha", _SELU_ALPHA))
    return affine(op.builder, curve, op.attribute("gamma", _SELU_GAMMA))


@maps("Celu")
def _celu(op: Operation) -> Value:
    alpha = op.attribute("alpha", 1.0)
    return affine(op.builder, _elu(op.builder, affine(op.builder, op.x, 1 / alpha), 1), alpha)


@maps("Gelu")
def _gelu(op: Operation) -> Value:
    return op.builder.unary("GELU", op.x, approximate=op.attribute("approximate") == "tanh")


@maps("Erf")
def _erf(op: Operation) -> Value:
    """Before it had an operator, GELU was written with this."""
    return unary(op.builder, "TANH", affine(op.builder, op.x, _ERF_SLOPE))


@maps("Swish")
def _swish(op: Operation) -> Value:
    gate = unary(op.builder, "LOGISTIC", affine(op.builder, op.x, op.attribute("alpha", 1.0)))
    return binary(op.builder, "MUL", op.x, gate)


@maps("Softplus")
def _softplus(op: Operation) -> Value:
    """It equals `relu(x) - log(1 - u)`, where `u` is `sigmoid(-abs(x))`."""
    builder = op.builder
    u = unary(builder, "LOGISTIC", affine(builder, builder.unary("ABS", op.x), -1))
    bump = binary(builder, "MUL", u, affine(builder, u, _SOFTPLUS_CURVE, 1))
    return binary(builder, "ADD", builder.unary("RELU", op.x), bump)


@maps("Mish")
def _mish(op: Operation) -> Value:
    return binary(op.builder, "MUL", op.x, unary(op.builder, "TANH", _softplus(op)))


@maps("Softsign")
def _softsign(op: Operation) -> Value:
    divisor = affine(op.builder, op.builder.unary("ABS", op.x), 1, 1)
    return binary(op.builder, "DIV", op.x, divisor)


@maps("Log")
def _log(op: Operation) -> Value:
    if probabilities := op.maker(op.x, "Softmax"):
        return _over_axis(probabilities, "LOG_SOFTMAX")
    return op.builder.unary("LOG", op.x)


@maps("Softmax")
def _softmax(op: Operation) -> Value:
    return _over_axis(op, "SOFTMAX")


@maps("LogSoftmax")
def _log_softmax(op: Operation) -> Value:
    return _over_axis(op, "LOG_SOFTMAX")


def softmax(builder: GraphBuilder, x: ComputedValue, axis: int, kind: str = "SOFTMAX") -> Value:
    """`kind` is the name of the TFLite operator, which works along its last axis."""
    order = x.order_ending_in(axis)
    source = builder.laid_out(x, order)
    return builder.view(builder.add(kind, source, shape=source.shape, beta=1.0), order)


def _over_axis(op: Operation, kind: str) -> Value:
    x = op.x
    rank = len(x.shape)
    if op.opset >= 13:
        return softmax(op.builder, x, op.axis(rank, -1), kind)
    # The older operator works over all the axes from the given one on.
    axis = op.axis(rank, min(1, rank - 1))
    rows = reshaped(x, (*x.shape[:axis], -1))
    return reshaped(softmax(op.builder, rows, axis, kind), x.shape)
