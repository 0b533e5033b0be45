"""Normalizations, whether they are one operator or are written out as arithmetic."""

import math
from collections.abc import Sequence

import numpy as np

from tinykiln.conversion.onnx.builder import GraphBuilder
from tinykiln.conversion.onnx.elementwise import affine, binary, by_channel, unary
from tinykiln.conversion.onnx.operation import Operation, UnmappableError, maps
from tinykiln.conversion.onnx.operators.reductions import reduced, reduced_axes
from tinykiln.conversion.onnx.parts import joined, sliced
from tinykiln.conversion.onnx.values import ComputedValue, KnownValue, Value, known, reshaped

#: L2_NORMALIZATION has steps of 1/128, which are too coarse for the elements of a longer vector.
_LONGEST_UNIT_VECTOR = 256
_EPSILON = 1e-5


def unit_length(builder: GraphBuilder, x: Value, axis: int) -> ComputedValue:
    """Divides each vector along an axis by its length."""
    if isinstance(x, KnownValue):
        raise ValueError("it works on a value that is always zero")
    order = x.order_ending_in(axis)
    source = builder.laid_out(x, order)
    return builder.view(builder.add("L2_NORMALIZATION", source, shape=source.shape), order)


def unit_power(builder: GraphBuilder, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    """`x / sqrt(mean(x * x) + epsilon)`, with the mean over these axes."""
    axis = max(axes, key=lambda each: x.shape[each])
    depth = math.prod(x.shape[each] for each in axes)
    is_innermost = isinstance(x, ComputedValue) and x.lies_in(x.order_ending_in(axis))
    if not (is_innermost and x.shape[axis] == depth <= _LONGEST_UNIT_VECTOR):
        power = reduced(builder, "MEAN", binary(builder, "MUL", x, x), axes)
        return binary(
            builder, "MUL", x, unary(builder, "RSQRT", affine(builder, power, 1, epsilon))
        )
    # A mean square has too wide a range for int8, and L2_NORMALIZATION keeps it in 32 bits. One
    # more element adds epsilon to it.
    extra = np.full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), math.sqrt(depth * epsilon))
    unit = unit_length(builder, joined(builder, [x, known(extra)], axis), axis)
    return affine(builder, sliced(builder, unit, {axis: range(depth)}), math.sqrt(depth))


def _standardized(op: Operation, x: Value, axes: Sequence[int]) -> Value:
    centred = binary(op.builder, "SUB", x, reduced(op.builder, "MEAN", x, axes))
    return unit_power(op.builder, centred, axes, op.attribute("epsilon", _EPSILON))


@maps("BatchNormalization")
def _batch_normalization(op: Operation) -> Value:
    if op.attribute("training_mode") or op.output_count > 1:
        raise UnmappableError("uses the statistics of a batch; call model.eval() before exporting")
    gain, bias, mean, variance = (
        by_channel(op.constant(position, "statistics").data.astype(np.float64), len(op.x.shape))
        for position in range(1, 5)
    )
    scale = gain / np.sqrt(variance + op.attribute("epsilon", _EPSILON))
    return affine(op.builder, op.x, scale, bias - mean * scale)


@maps("LayerNormalization", "RMSNormalization")
def _layer_normalization(op: Operation) -> Value:
    x = op.x
    axes = range(op.axis(len(x.shape), -1), len(x.shape))
    if op.kind == "LayerNormalization":
        normalized = _standardized(op, x, axes)
    else:
        normalized = unit_power(op.builder, x, axes, op.attribute("epsilon", _EPSILON))
    scaled = binary(op.builder, "MUL", normalized, op.value(1))
    return binary(op.builder, "ADD", scaled, op.optional(2) or known(0))


@maps("InstanceNormalization", "GroupNormalization")
def _group_normalization(op: Operation) -> Value:
    x = op.x
    source = x
    # PyTorch writes GroupNorm as a reshape that puts a group's channels into the last axis.
    if (reshape := op.maker(x, "Reshape")) and reshape.x.shape[1] % x.shape[1] == 0:
        source = reshape.x if reshape.x.shape[0] == x.shape[0] else x
    groups = op.attribute("num_groups", x.shape[1])
    grouped = reshaped(source, (x.shape[0], groups, source.shape[1] // groups, -1))
    normalized = reshaped(_standardized(op, grouped, (2, 3)), x.shape)
    scale, bias = (op.constant(position, "scales").data for position in (1, 2))
    # In operator set 18, they have a value for each group and not for each channel.
    repeats = x.shape[1] // scale.size
    scale, bias = (by_channel(each.repeat(repeats), len(x.shape)) for each in (scale, bias))
    return affine(op.builder, normalized, scale, bias)


@maps("LpNormalization")
def _lp_normalization(op: Operation) -> Value:
    if op.attribute("p", 2) != 2:
        raise UnmappableError("has no int8 kernel for p=1; use p=2")
    return unit_length(op.builder, op.x, op.axis(len(op.x.shape), -1))


@maps("Normalizer")
def _normalizer(op: Operation) -> Value:
    """scikit-learn's classifiers end in this, even where the probabilities add up to 1 already."""
    if op.attribute("norm") == "L2":
        return unit_length(op.builder, op.x, len(op.x.shape) - 1)
    maker = op.builder.maker(op.x.tensor)
    if op.attribute("norm") == "L1" and maker and maker.kind == "SOFTMAX":
        return op.x
    kind = "SUM" if op.attribute("norm") == "L1" else "REDUCE_MAX"
    source = op.builder.unary("ABS", op.x) if kind == "SUM" else op.x
    return binary(op.builder, "DIV", op.x, reduced(op.builder, kind, source, [len(op.x.shape) - 1]))


def as_normalization(op: Operation, x: Value, divisor: Value) -> Value | None:
    """The quotient, if the divisor is the length or the root mean square of `x` itself."""
    # F.normalize keeps the length above a tiny floor, which int8 cannot tell from zero.
    while wrapper := op.maker(divisor, "Expand", "Clip", "Max"):
        if wrapper.kind != "Expand" and not _is_tiny_floor(wrapper):
            return None
        divisor = wrapper.value(0)
    if len(divisor.shape) != len(x.shape):
        return None
    if (length := op.maker(divisor, "ReduceL2")) and length.value(0) is x:
        axes = reduced_axes(length)
        return unit_length(op.builder, x, axes[0]) if len(axes) == 1 else None

    root = op.maker(divisor, "Sqrt")
    if root is None:
        return None
    power = root.value(0)
    epsilon = 0.0
    if total := op.maker(power, "Add", "Max"):
        addend = total.value(1)
        if not isinstance(addend, KnownValue) or addend.size != 1 or addend.data.item() < 0:
            return None
        if total.kind == "Max" and not _is_tiny_floor(total):
            return None
        power = total.value(0)
        epsilon = addend.data.item()
    reduction = op.maker(power, "ReduceMean", "ReduceSum")
    if reduction is None or not _is_square(op, reduction.value(0), x):
        return None
    axes = reduced_axes(reduction)
    count = 1 if reduction.kind == "ReduceMean" else math.prod(x.shape[axis] for axis in axes)
    return affine(op.builder, unit_power(op.builder, x, axes, epsilon / count), count**-0.5)


def _is_tiny_floor(op: Operation) -> bool:
    floor = op.optional(1) or known(op.attribute("min", 0))
    has_ceiling = op.optional(2) is not None or op.attribute("max", math.inf) < 1e38
    return isinstance(floor, KnownValue) and bool(floor.data.max() <= _EPSILON) and not has_ceiling


def _is_square(op: Operation, value: Value, x: Value) -> bool:
    if product := op.maker(value, "Mul"):
        return product.value(0) is x and product.value(1) is x
    power = op.maker(value, "Pow")
    return bool(power and power.value(0) is x and np.all(power.array(1, "exponents") == 2))
