"""Models that are quantized already: as QDQ pairs, as QLinear operators, or dynamically.

The graph stays float. Each QuantizeLinear leaves its range on a tensor, and each DequantizeLinear
of a constant leaves its scales on the weights, where the quantizer finds them and keeps to them.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from onnx import helper

from tinykiln.conversion.onnx.elementwise import affine
from tinykiln.conversion.onnx.operation import MAPPERS, Operation, UnmappableError, maps
from tinykiln.conversion.onnx.values import (
    ComputedValue,
    KnownValue,
    Value,
    channels_last,
    known,
    transposed,
)
from tinykiln.model.graph import FLOAT, Array
from tinykiln.model.operators.traits import Scaling

#: The operators whose ReLU a quantizer leaves out, if the range of their output does its work.
_MAY_HIDE_A_RELU = ("ADD", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")
#: ONNX Runtime's operators whose inputs are a value with its scale and zero point, any number of
#: times, and then the scale and zero point of the result. Each is this float operator in between.
_QLINEAR = {
    "QLinearAdd": "Add",
    "QLinearAveragePool": "AveragePool",
    "QLinearGlobalAveragePool": "GlobalAveragePool",
    "QLinearLeakyRelu": "LeakyRelu",
    "QLinearMul": "Mul",
    "QLinearSigmoid": "Sigmoid",
    "QLinearSoftmax": "Softmax",
}


def _quantized(op: Operation, x: Value, position: int) -> Value:
    """Gives `x` the scale that is the input at `position`, and the zero point that follows it."""
    scale = op.constant(position, "scales").data
    zero_point = op.array(position + 1, "zero points")
    if zero_point is None:
        code = op.attribute("output_dtype")
        zero_point = np.zeros(1, helper.tensor_dtype_to_np_dtype(code) if code else np.uint8)
    if zero_point.dtype not in (np.int8, np.uint8):
        raise UnmappableError(f"has {zero_point.dtype} activations; quantize them to 8 bits")
    if np.ptp(scale) or np.ptp(zero_point):
        raise UnmappableError("has activations with a scale for each channel; give each one scale")
    scaling = Scaling(float(scale.flat[0]), int(zero_point.flat[0]))
    if isinstance(x, KnownValue) or not 0 < scaling.scale < np.inf:
        raise ValueError(f"it quantizes a constant, or with the scale {scaling.scale}")

    builder = op.builder
    signed_zero = scaling.zero_point - (128 if zero_point.dtype == np.uint8 else 0)
    maker = builder.maker(x.tensor)
    if signed_zero == -128 and maker and maker.kind in _MAY_HIDE_A_RELU:
        x = builder.unary("RELU", x)
    return replace(builder.with_range(x, Scaling(scaling.scale, signed_zero)), integers=scaling)


def _dequantized(
    op: Operation, x: Value, scale: Array, zero_point: Array | None, axis: int
) -> Value:
    """If there are several scales, they lie along `axis`."""
    offset = np.zeros(1) if zero_point is None else zero_point.astype(np.float64)
    if isinstance(x, ComputedValue) and x.integers:
        return replace(x, integers=None)

    def spread(values: Array) -> Array:
        if values.size == 1:
            return values.reshape(())
        if block := op.attribute("block_size"):
            return np.asarray(values.take(np.arange(x.shape[axis]) // block, axis))
        return values.reshape(-1, *(1,) * (len(x.shape) - axis % len(x.shape) - 1))

    steps = spread(scale.astype(FLOAT))
    if isinstance(x, ComputedValue):
        # The model's own input is integers, which its samples then are too.
        return affine(op.builder, x, steps, -spread(offset) * steps)
    data = (x.data.astype(np.float64) - spread(offset)) * steps
    return KnownValue(np.asarray(data, FLOAT), np.broadcast_to(steps, x.shape))


def _operand(op: Operation, position: int, axis: int = 0) -> Value:
    """The real value of the input at `position`, whose scale and zero point follow it."""
    scale = op.constant(position + 1, "scales").data
    return _dequantized(op, op.value(position), scale, op.array(position + 2, "zero points"), axis)


def _in_float(op: Operation, kind: str, inputs: Sequence[Value | None]) -> Value:
    result = MAPPERS[kind](replace(op, kind=kind, inputs=inputs))
    assert not isinstance(result, Sequence)
    return result


@maps("QuantizeLinear")
def _quantize(op: Operation) -> Value:
    return _quantized(op, op.x, 1)


@maps("DequantizeLinear", constants=True, integers=True)
def _dequantize(op: Operation) -> Value:
    return _operand(op, 0, op.attribute("axis", 1))


@maps(*_QLINEAR, integers=True)
def _qlinear(op: Operation) -> Value:
    count = 2 if op.kind in ("QLinearAdd", "QLinearMul") else 1
    operands = [_operand(op, 3 * number) for number in range(count)]
    order = channels_last(len(operands[0].shape))
    if op.attribute("channels_last"):
        operands = [transposed(operands[0], np.argsort(order).tolist())]
    op = replace(op, opset=op.attribute("opset", op.opset))
    result = _quantized(op, _in_float(op, _QLINEAR[op.kind], operands), 3 * count)
    return transposed(result, order) if op.attribute("channels_last") else result


@maps("QLinearConcat", integers=True)
def _qlinear_concat(op: Operation) -> Value:
    parts = [_operand(op, position) for position in range(2, len(op.inputs), 3)]
    return _quantized(op, _in_float(op, "Concat", parts), 0)


def _bias(op: Operation, position: int) -> Value | None:
    """An int32 bias counts in steps of the input's scale times the weights'."""
    bias = op.array(position, "biases")
    if bias is None:
        return None
    return known(bias * op.constant(1, "scales").data * op.constant(4, "scales").data)


@maps("QLinearConv", integers=True)
def _qlinear_conv(op: Operation) -> Value:
    inputs = [_operand(op, 0), _operand(op, 3), _bias(op, 8)]
    return _quantized(op, _in_float(op, "Conv", inputs), 6)


@maps("QLinearMatMul", integers=True)
def _qlinear_matmul(op: Operation) -> Value:
    return _quantized(op, _in_float(op, "MatMul", [_operand(op, 0), _operand(op, 3, -1)]), 6)


@maps("QGemm", integers=True)
def _qgemm(op: Operation) -> Value:
    weights = _operand(op, 3, 0 if op.attribute("transB") else 1)
    op = replace(op, attributes={**op.attributes, "beta": op.attribute("alpha", 1.0)})
    result = _in_float(op, "Gemm", [_operand(op, 0), weights, _bias(op, 6)])
    return result if op.optional(7) is None else _quantized(op, result, 7)


@maps("DynamicQuantizeLinear")
def _quantize_dynamically(op: Operation) -> list[Value]:
    """Real values are their own integers at a scale of 1. Calibration then finds their range."""
    return [op.x, known(1), known(0, np.uint8)]


@maps("DynamicQuantizeLSTM")
def _dynamic_lstm(op: Operation) -> Value | Sequence[Value | None]:
    """After an LSTM's inputs come the scales and zero points of its two transposed weights."""
    inputs = list(op.inputs[:8])
    for position, scales_at in ((1, 8), (2, 10)):
        weights = op.constant(position, "weights").data.swapaxes(1, 2).astype(FLOAT)
        scales, zero_points = (
            op.constant(each, "scales").data.reshape(len(weights), -1, 1)
            for each in (scales_at, scales_at + 1)
        )
        inputs[position] = known((weights - zero_points) * scales)
    return MAPPERS["LSTM"](replace(op, kind="LSTM", inputs=inputs))


@maps("MatMulInteger", "ConvInteger")
def _integer_product(op: Operation) -> Value:
    one = np.ones(1)
    x = _dequantized(op, op.value(0), one, op.array(2, "zero points"), 0)
    axis = -1 if op.kind == "MatMulInteger" else 0
    weights = _dequantized(op, op.value(1), one, op.array(3, "zero points"), axis)
    return _in_float(op, op.kind.removesuffix("Integer"), [x, weights])
