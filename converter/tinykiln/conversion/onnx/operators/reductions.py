"""Operators that reduce whole axes to one value."""

from collections.abc import Sequence

import tflite
from numpy.lib.array_utils import normalize_axis_tuple

from tinykiln.conversion.onnx.builder import INDEX, GraphBuilder, integers
from tinykiln.conversion.onnx.elementwise import binary, unary
from tinykiln.conversion.onnx.operation import Operation, maps
from tinykiln.conversion.onnx.values import ComputedValue, KnownValue, Value, reshaped

_REDUCTIONS = {
    "ReduceMax": "REDUCE_MAX",
    "ReduceMean": "MEAN",
    "ReduceMin": "REDUCE_MIN",
    "ReduceSum": "SUM",
}


def reduced(builder: GraphBuilder, kind: str, x: Value, axes: Sequence[int]) -> ComputedValue:
    """`kind` is the name of the TFLite operator. The axes stay, with a size of 1."""
    if isinstance(x, KnownValue):
        raise ValueError("it works on a value that is always zero")
    if all(x.shape[axis] == 1 for axis in axes):
        return x
    order = x.stored_order()
    # TFLite Micro reduces at most five dimensions, so those of size 1 may have to go.
    kept = [axis for axis in order if x.shape[axis] > 1 or len(order) <= 4]
    source = builder.reshape(builder.laid_out(x, order), [x.shape[axis] for axis in kept])
    stored_axes = integers([at for at, axis in enumerate(kept) if axis in axes])
    sizes = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    shape = [sizes[axis] for axis in kept]
    result = builder.add(kind, source, stored_axes, shape=shape, keep_dims=True)
    return builder.view(result, order, sizes)


def reduced_axes(op: Operation) -> tuple[int, ...]:
    """The axes that one of ONNX's Reduce operators works over."""
    rank = len(op.x.shape)
    axes = op.setting("axes", 1)
    if axes in (None, []):
        return () if op.attribute("noop_with_empty_axes") else tuple(range(rank))
    return normalize_axis_tuple(axes, rank)


def _as_asked(op: Operation, result: Value, axes: Sequence[int]) -> Value:
    if op.attribute("keepdims", 1):
        return result
    return reshaped(result, [size for axis, size in enumerate(result.shape) if axis not in axes])


@maps(*_REDUCTIONS)
def _reduce(op: Operation) -> Value:
    axes = reduced_axes(op)
    return _as_asked(op, reduced(op.builder, _REDUCTIONS[op.kind], op.x, axes), axes)


@maps("ReduceSumSquare", "ReduceL2")
def _sum_of_squares(op: Operation) -> Value:
    axes = reduced_axes(op)
    total = reduced(op.builder, "SUM", binary(op.builder, "MUL", op.x, op.x), axes)
    if op.kind == "ReduceL2":
        total = unary(op.builder, "SQRT", total)
    return _as_asked(op, total, axes)


@maps("ReduceL1")
def _sum_of_magnitudes(op: Operation) -> Value:
    axes = reduced_axes(op)
    return _as_asked(op, reduced(op.builder, "SUM", op.builder.unary("ABS", op.x), axes), axes)


@maps("GlobalAveragePool")
def _global_average(op: Operation) -> Value:
    return reduced(op.builder, "MEAN", op.x, range(2, len(op.x.shape)))


@maps("GlobalMaxPool")
def _global_maximum(op: Operation) -> Value:
    return reduced(op.builder, "REDUCE_MAX", op.x, range(2, len(op.x.shape)))


def index_of_extreme(builder: GraphBuilder, kind: str, x: ComputedValue, axis: int) -> Value:
    """`kind` is ARG_MAX or ARG_MIN. The axis stays, with a size of 1."""
    order = x.stored_order()
    result = builder.add(
        kind,
        builder.laid_out(x, order),
        integers(order.index(axis)),
        shape=[x.shape[each] for each in order if each != axis],
        dtype=INDEX,
        output_type=tflite.TensorType.INT32,
    )
    sizes = [1 if each == axis else size for each, size in enumerate(x.shape)]
    return builder.view(result, order, sizes)


@maps("ArgMax", "ArgMin")
def _arg_extreme(op: Operation) -> Value:
    """A tie goes to the first index, whatever the node asks. In int8, ties fall differently."""
    axis = op.axis(len(op.x.shape), 0)
    kind = "ARG_MAX" if op.kind == "ArgMax" else "ARG_MIN"
    return _as_asked(op, index_of_extreme(op.builder, kind, op.x, axis), [axis])
