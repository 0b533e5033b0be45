"""Max and average pooling, in one and two dimensions."""

import numpy as np

from tinykiln.conversion.onnx.elementwise import affine
from tinykiln.conversion.onnx.operation import Operation, UnmappableError, maps
from tinykiln.conversion.onnx.operators.windows import (
    IMAGE,
    SlidingWindow,
    WindowAxis,
    as_image,
    either_way_round,
    like_input,
    spatial,
)
from tinykiln.conversion.onnx.values import ComputedValue, Value
from tinykiln.model.graph import Array

#: Padding that never wins a maximum. In int8 it becomes the least value of the tensor's range.
_BELOW_EVERYTHING = -1e15


def _window(op: Operation) -> SlidingWindow:
    window = SlidingWindow.of(op, spatial(op, "kernel_shape", 1))
    if any(axis.span != axis.size for axis in (window.rows, window.columns)):
        raise UnmappableError("is dilated, which no int8 pool is; use a dilation of 1")
    return window


def _pool(
    op: Operation, kind: str, window: SlidingWindow, padding: str | None, fill: float
) -> ComputedValue:
    """With no `padding` of TFLite's, the image is padded with `fill` beforehand."""
    builder = op.builder
    image = as_image(op.x)
    source = builder.laid_out(image, IMAGE) if padding else window.padded(builder, image, fill)
    result = builder.add(
        kind,
        source,
        shape=window.result_shape(source, image.shape[1]),
        filter_height=window.rows.size,
        filter_width=window.columns.size,
        **window.options(padding),
    )
    return like_input(op, builder.view(result, IMAGE))


@maps("MaxPool", integers=True)
@either_way_round
def _max_pool(op: Operation) -> Value:
    if 1 in op.wanted:
        raise UnmappableError("gives the indices of its maxima; use Upsample, not MaxUnpool")
    window = _window(op)
    maker = op.builder.maker(op.x.tensor)
    learnt = op.builder.range_of(op.x)
    is_rectified = maker is not None and maker.kind in ("RELU", "RELU6")
    fill = 0 if is_rectified or (learnt and learnt.zero_point == -128) else _BELOW_EVERYTHING
    result = _pool(op, "MAX_POOL_2D", window, window.padding, fill)
    # The quantizer does not carry a range past padding that lies outside it.
    return op.builder.with_range(result, learnt) if learnt and not window.padding else result


@maps("AveragePool")
@either_way_round
def _average_pool(op: Operation) -> Value:
    window = _window(op)
    counts_padding = bool(op.attribute("count_include_pad"))
    # TFLite's own padding is left out of the count.
    has_own_padding = any(axis.before or axis.after for axis in (window.rows, window.columns))
    if window.padding and not (counts_padding and has_own_padding):
        return _pool(op, "AVERAGE_POOL_2D", window, window.padding, 0)
    result = _pool(op, "AVERAGE_POOL_2D", window, None, 0)
    shares = np.outer(*(_counted(axis, counts_padding) for axis in (window.rows, window.columns)))
    return affine(op.builder, result, 1 / shares.reshape(result.shape[2:]))


def _counted(axis: WindowAxis, counts_padding: bool) -> Array:
    """For each of a window's positions, the share of it that the average is taken over."""
    starts = np.arange(axis.places) * axis.stride - axis.before
    low, high = (-axis.before, axis.length + axis.after) if counts_padding else (0, axis.length)
    counts = np.minimum(starts + axis.size, high) - np.maximum(starts, low)
    return np.asarray(np.maximum(counts, 1) / axis.size)
