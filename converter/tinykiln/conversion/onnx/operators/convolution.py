"""Convolutions and transposed convolutions, in one and two dimensions."""

import math

import numpy as np

from tinykiln.conversion.onnx.builder import integers
from tinykiln.conversion.onnx.operation import Operation, maps
from tinykiln.conversion.onnx.operators.dense import weights_tensor
from tinykiln.conversion.onnx.operators.windows import (
    IMAGE,
    SlidingWindow,
    as_image,
    either_way_round,
    like_input,
    margins,
    spatial,
    split_evenly,
)
from tinykiln.conversion.onnx.parts import cropped
from tinykiln.conversion.onnx.values import KnownValue, Value, reshaped, transposed
from tinykiln.model.graph import Array, constant
from tinykiln.model.operators.window import slide


def _filters(op: Operation) -> KnownValue:
    """The weights, with a height and a width."""
    weights = op.constant(1, "weights")
    if len(weights.shape) != len(op.x.shape):
        raise ValueError(f"its weights have the shape {weights.shape}")
    return reshaped(weights, (*weights.shape[:2], -1, weights.shape[-1]))


def _bias(op: Operation, channels: int) -> Array:
    bias = op.array(2, "biases")
    return np.zeros(channels) if bias is None else bias.reshape(channels)


@maps("Conv")
@either_way_round
def _convolution(op: Operation) -> Value:
    builder = op.builder
    weights = _filters(op)
    window = SlidingWindow.of(op, weights.shape[2:])
    image = as_image(op.x)
    channels, depth = weights.shape[:2]
    groups = op.attribute("group", 1)
    if depth * groups != image.shape[1] or channels % groups:
        raise ValueError(f"its weights are {weights.shape}, for {image.shape[1]} channels")
    bias = _bias(op, channels)
    # Channels that were shuffled are read as they lie. A depthwise layer then leaves them so.
    made = np.arange(channels)
    if groups == 1:
        image, picks = image.sorted_along(1)
        weights = weights.rearranged(lambda array: array[:, picks])
    elif groups == channels and depth == 1:
        image, made = image.sorted_along(1)
        weights = weights.rearranged(lambda array: array[made])

    source = builder.laid_out(image, IMAGE) if window.padding else window.padded(builder, image)
    options = window.options(window.padding)
    options |= {
        "dilation_h_factor": window.rows.dilation,
        "dilation_w_factor": window.columns.dilation,
    }
    if groups > 1 and depth == 1:
        kind = "DEPTHWISE_CONV_2D"
        filters = weights_tensor(transposed(weights, (1, 2, 3, 0)), 3)
        options["depth_multiplier"] = channels // groups
    else:
        kind = "CONV_2D"
        filters = weights_tensor(transposed(weights, IMAGE), 0)
    shape = window.result_shape(source, channels)
    result = builder.add(kind, source, filters, constant(bias[made]), shape=shape, **options)
    stored = builder.view(result, IMAGE)
    if (np.diff(made) < 0).any():
        stored = stored.rearranged(lambda positions: positions[:, np.argsort(made)])
    return like_input(op, stored)


@maps("ConvTranspose")
@either_way_round
def _transposed_convolution(op: Operation) -> Value:
    builder = op.builder
    strides = spatial(op, "strides", 1)
    image = as_image(op.x)
    filters = weights_tensor(_plain_filters(op), 0)
    if filters.shape[3] != image.shape[1]:
        raise ValueError(f"its weights are for {filters.shape[3]} channels, not {image.shape[1]}")
    axes = list(zip(image.shape[2:], filters.shape[1:3], strides, strict=True))
    whole = [(length - 1) * stride + size for length, size, stride in axes]
    kept = _kept_outputs(op, whole)

    is_same = True
    for (length, size, stride), outputs in zip(axes, kept, strict=True):
        axis, places = slide(len(outputs), size, stride, 1, "SAME")
        is_same &= (axis.pad, places) == (outputs.start, length)
    if is_same:
        kept = [range(len(outputs)) for outputs in kept]
        sizes = [len(outputs) for outputs in kept]
    else:
        # TFLite has no such padding, so it makes the whole result, which is then cropped.
        sizes = [max(size, outputs.stop) for size, outputs in zip(whole, kept, strict=True)]
    shape = (image.shape[0], *sizes, filters.shape[0])
    builder.require_room(math.prod(shape))
    result = builder.add(
        "TRANSPOSE_CONV",
        integers(shape),
        filters,
        builder.laid_out(image, IMAGE),
        constant(_bias(op, filters.shape[0])),
        shape=shape,
        padding="SAME" if is_same else "VALID",
        stride_h=strides[0],
        stride_w=strides[1],
    )
    everything = [range(shape[0]), range(shape[3])]
    return like_input(op, cropped(builder, builder.view(result, IMAGE), [*everything, *kept]))


def _plain_filters(op: Operation) -> KnownValue:
    """TFLite's transposed convolution has no groups or dilations, so zeros stand in for those."""
    weights = _filters(op)
    groups = op.attribute("group", 1)
    down, across = spatial(op, "dilations", 1)
    if (groups, down, across) == (1, 1, 1):
        return transposed(weights, (1, 2, 3, 0))
    inputs, outputs, height, width = weights.shape
    shape = (outputs * groups, (height - 1) * down + 1, (width - 1) * across + 1, inputs)
    op.builder.require_room(math.prod(shape))
    plain: Array = np.zeros(shape, np.float32)
    depth = inputs // groups
    for group, part in enumerate(np.split(weights.data, groups)):
        made = slice(group * outputs, (group + 1) * outputs)
        read = slice(group * depth, (group + 1) * depth)
        plain[made, ::down, ::across, read] = part.transpose(1, 2, 3, 0)
    return KnownValue(plain)


def _kept_outputs(op: Operation, whole: list[int]) -> list[range]:
    """Which rows and columns the node keeps, where its windows cover `whole` of each."""
    auto_pad = op.attribute("auto_pad", "NOTSET")
    lengths = as_image(op.x).shape[2:]
    wanted = None
    if given := op.attribute("output_shape"):
        wanted = [1, *given[2 - len(op.x.shape) :]][-2:]
    elif auto_pad.startswith("SAME"):
        wanted = [a * b for a, b in zip(lengths, spatial(op, "strides", 1), strict=True)]
    kept = []
    extras = spatial(op, "output_padding", 0)
    for axis, (before, after) in enumerate(margins(op)):
        size = whole[axis] + extras[axis]
        if wanted:
            before, after = split_evenly(max(size - wanted[axis], 0), auto_pad)
            size = max(size, wanted[axis])
        kept.append(range(before, size - after))
    return kept
