"""Products of matrices."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tinykiln.conversion.onnx.builder import GraphBuilder
from tinykiln.conversion.onnx.elementwise import affine, binary, unary
from tinykiln.conversion.onnx.operation import Operation, UnmappableError, maps
from tinykiln.conversion.onnx.operators.activations import softmax
from tinykiln.conversion.onnx.operators.reductions import index_of_extreme
from tinykiln.conversion.onnx.values import (
    ComputedValue,
    KnownValue,
    Value,
    known,
    reshaped,
    transposed,
    with_rank,
)
from tinykiln.model.graph import Array, Tensor, constant

#: The most that a weight may be, in steps, for the file's own scale to be kept.
_INT8 = np.iinfo(np.int8)


def weights_tensor(weights: KnownValue, channel_axis: int) -> Tensor:
    """Weights that came as integers keep their scales, if those are as TFLite's can be."""
    tensor = constant(np.ascontiguousarray(weights.data))
    if weights.steps is None:
        return tensor
    steps = np.moveaxis(weights.steps, channel_axis, 0).reshape(tensor.shape[channel_axis], -1)
    if np.ptp(steps, axis=1).any() or steps.min() <= 0:
        return tensor
    counts = np.round(weights.data / weights.steps)
    if counts.min() < _INT8.min or counts.max() > _INT8.max:
        return tensor
    scales = steps[:, 0].astype(np.float32)
    zero_points = np.zeros(len(scales), np.int64)
    return replace(tensor, scales=scales, zero_points=zero_points, quantized_axis=channel_axis)


def dense_layer(
    builder: GraphBuilder, weights: KnownValue, bias: Array | None = None
) -> Callable[[Value], Value]:
    """A layer that works on the last axis. `weights` has a row for each of its outputs.

    Calls on values that lie alike share their constants, as the steps of a recurrent layer do.
    """
    units, depth = weights.shape
    offsets = np.zeros(units) if bias is None else bias.reshape(units)
    bias_tensor = constant(offsets)
    arranged: dict[bytes, Tensor] = {}

    def apply(x: Value) -> Value:
        if x.shape[-1] != depth:
            raise ValueError(f"its weights are for {depth} values, and it gets {x.shape[-1]}")
        if isinstance(x, KnownValue):
            return known(x.data @ weights.data.T + offsets)
        last = len(x.shape) - 1
        x, picks = x.sorted_along(last)
        if picks.tobytes() not in arranged:
            picked = weights.rearranged(lambda array: array[:, picks])
            arranged[picks.tobytes()] = weights_tensor(picked, 0)
        order = x.order_ending_in(last)
        source = builder.laid_out(x, order)
        result = builder.add(
            "FULLY_CONNECTED",
            source,
            arranged[picks.tobytes()],
            bias_tensor,
            shape=(*source.shape[:-1], units),
            keep_num_dims=len(source.shape) != 2,
        )
        return builder.view(result, order)

    return apply


def _swapped(value: Value) -> Value:
    """Transposes each matrix of a batch."""
    return value.rearranged(lambda array: array.swapaxes(-1, -2))


def product(builder: GraphBuilder, a: Value, b: Value) -> Value:
    """As NumPy's `matmul`."""
    if len(a.shape) == 1:
        rows = product(builder, with_rank(a, 2), b)
        return rows.rearranged(lambda array: array.squeeze(-2 if len(b.shape) > 1 else -1))
    if len(b.shape) == 1:
        return product(builder, a, reshaped(b, (-1, 1))).rearranged(lambda array: array[..., 0])
    rank = max(len(a.shape), len(b.shape))
    if isinstance(b, KnownValue) and math.prod(b.shape[:-2]) == 1:
        weights = transposed(reshaped(b, b.shape[-2:]), (1, 0))
        layer = builder.dense_layers.setdefault(b, dense_layer(builder, weights))
        return layer(with_rank(a, rank))
    if isinstance(a, KnownValue) and math.prod(a.shape[:-2]) == 1:
        return _swapped(product(builder, _swapped(b), _swapped(a)))

    if a.shape[-1] != b.shape[-2]:
        raise ValueError(f"it multiplies the shapes {a.shape} and {b.shape}")
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    plain = tuple(range(rank))
    right = with_rank(b, rank)
    # Attention's keys lie with their depth last, which is how the kernel reads them best.
    is_adjoint = isinstance(right, ComputedValue) and right.stored_order()[-1] == rank - 2
    tensors = [
        builder.laid_out(with_rank(a, rank), plain),
        builder.laid_out(_swapped(right) if is_adjoint else right, plain),
    ]
    return builder.view(builder.add("BATCH_MATMUL", *tensors, shape=shape, adj_y=is_adjoint))


@maps("MatMul")
def _matmul(op: Operation) -> Value:
    return product(op.builder, op.value(0), op.value(1))


@maps("Gemm")
def _gemm(op: Operation) -> Value:
    a = _swapped(op.value(0)) if op.attribute("transA") else op.value(0)
    b = _swapped(op.value(1)) if op.attribute("transB") else op.value(1)
    result = affine(op.builder, product(op.builder, a, b), op.attribute("alpha", 1.0))
    addend = affine(op.builder, op.optional(2) or known(0), op.attribute("beta", 1.0))
    return binary(op.builder, "ADD", result, addend)


@maps("Einsum")
def _einsum(op: Operation) -> Value:
    """A product of two operands is a batch of matrix products, once their axes are sorted."""
    operands, arrow, result = op.attribute("equation").replace(" ", "").partition("->")
    names = operands.split(",")
    if len(names) != 2 or not arrow or not "".join(names).isalpha():
        raise UnmappableError("is not a product of two operands with named axes; use matmul")
    left, right = names
    a, b = op.value(0), op.value(1)
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    batch = [axis for axis in left if axis in right and axis in result]
    summed = [axis for axis in left if axis in right and axis not in result]
    rows = [axis for axis in left if axis not in right]
    columns = [axis for axis in right if axis not in left]

    def matrices(value: Value, axes: str, *groups: list[str]) -> Value:
        moved = transposed(value, [axes.index(axis) for group in groups for axis in group])
        return reshaped(moved, [math.prod(sizes[axis] for axis in group) for group in groups])

    products = product(
        op.builder,
        matrices(a, left, batch, rows, summed),
        matrices(b, right, batch, summed, columns),
    )
    axes = [*batch, *rows, *columns]
    whole = reshaped(products, [sizes[axis] for axis in axes])
    return transposed(whole, [axes.index(axis) for axis in result])


def _linear_model(op: Operation) -> Value:
    """The scores of scikit-learn's linear models."""
    x = with_rank(op.x, 2)
    weights = reshaped(known(op.attribute("coefficients")), (-1, x.shape[-1]))
    intercepts = op.attribute("intercepts")
    return dense_layer(op.builder, weights, np.array(intercepts) if intercepts else None)(x)


def _transformed(op: Operation, scores: Value) -> Value:
    transform = op.attribute("post_transform", "NONE")
    if transform == "LOGISTIC":
        return unary(op.builder, "LOGISTIC", scores)
    if transform == "SOFTMAX" and isinstance(scores, ComputedValue):
        return softmax(op.builder, scores, 1)
    if transform != "NONE":
        raise UnmappableError(f"ends in {transform}, which has no int8 kernel")
    return scores


@maps("LinearRegressor")
def _linear_regressor(op: Operation) -> Value:
    return _transformed(op, _linear_model(op))


@maps("LinearClassifier")
def _linear_classifier(op: Operation) -> list[Value]:
    scores = _linear_model(op)
    assert isinstance(scores, ComputedValue)
    labels = op.attribute("classlabels_ints") or op.attribute("classlabels_strings")
    if len(labels) != scores.shape[1]:
        raise UnmappableError("has one score for two classes; export it again with skl2onnx")
    index = reshaped(index_of_extreme(op.builder, "ARG_MAX", scores, 1), (-1,))
    if op.attribute("classlabels_ints") and labels != list(range(len(labels))):
        table = op.builder.laid_out(known(labels, np.int32))
        rows = op.builder.laid_out(index)
        looked_up = op.builder.add("GATHER", table, rows, shape=rows.shape, dtype=table.dtype)
        index = op.builder.view(looked_up)
    return [index, _transformed(op, scores)]
