"""Operators that pick, repeat, join or pad values, and compute none."""

import itertools
import math
from dataclasses import replace

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tinykiln.conversion.onnx.builder import INDEX, integers
from tinykiln.conversion.onnx.elementwise import binary
from tinykiln.conversion.onnx.operation import Operation, UnmappableError, maps
from tinykiln.conversion.onnx.parts import cropped, gathered, joined, padded, sliced
from tinykiln.conversion.onnx.values import (
    ComputedValue,
    KnownValue,
    Value,
    channels_last,
    known,
    reshaped,
    with_rank,
)

#: The quantizer softens a mask of this size, as it does those of Keras's attention.
_MASKED = -1e9


@maps("Concat", integers=True)
def _concat(op: Operation) -> Value:
    parts = [op.value(position) for position in range(len(op.inputs))]
    return joined(op.builder, parts, op.axis(max(len(part.shape) for part in parts), 1))


@maps("Slice", integers=True)
def _slice(op: Operation) -> Value:
    x = op.x
    starts = op.setting("starts", 1)
    axes = op.setting("axes", 3, range(len(starts)))
    steps = op.setting("steps", 4, [1] * len(starts))
    ranges = {}
    for given, start, end, step in zip(axes, starts, op.setting("ends", 2), steps, strict=True):
        axis = normalize_axis_index(given, len(x.shape))
        ranges[axis] = range(x.shape[axis])[start:end:step]
    return sliced(op.builder, x, ranges)


@maps("Split", integers=True)
def _split(op: Operation) -> list[Value]:
    x = op.x
    axis = op.axis(len(x.shape), 0)
    indices = range(x.shape[axis])
    sizes = op.setting("split", 1) or [math.ceil(len(indices) / op.output_count)] * op.output_count
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [sliced(op.builder, x, {axis: indices[start:end]}) for start, end in bounds]


@maps("Gather", integers=True)
def _gather(op: Operation) -> Value:
    source, indices = op.value(0), op.value(1)
    return _picked(op, source, indices, op.axis(len(source.shape), 0))


@maps("GatherND", integers=True)
def _gather_nd(op: Operation) -> Value:
    """PyTorch's newer exporter collects the windows of an adaptive pool with this."""
    x = op.x
    indices = op.constant(1, "indices").data
    if op.attribute("batch_dims"):
        raise UnmappableError("has batch_dims; use slices")
    indexed = x.shape[: indices.shape[-1]]
    flat = np.ravel_multi_index(tuple(np.moveaxis(indices, -1, 0)), indexed, "wrap")
    return _picked(op, reshaped(x, (-1, *x.shape[len(indexed) :])), known(flat, np.int64), 0)


@maps("ScatterND")
def _scatter_nd(op: Operation) -> Value:
    """An assignment to a slice, such as `y[..., :2] = z`, joins `z` to the rest of `y`."""
    target, updates = op.value(0), op.value(2)
    indices = op.constant(1, "indices").data
    # For each element of the target, the update that it takes, or else -1.
    sources = np.full(target.shape, -1)
    sources[tuple(np.moveaxis(indices, -1, 0))] = np.arange(updates.size).reshape(updates.shape)
    box = [np.unique(each) for each in np.nonzero(sources >= 0)]
    partial = [axis for axis, size in enumerate(target.shape) if len(box[axis]) < size] or [0]
    axis = partial[0]
    start, stop = int(box[axis][0]), int(box[axis][-1]) + 1
    picks = sources.take(range(start, stop), axis)
    is_one_slice = picks.size == updates.size and picks.min() >= 0
    if not is_one_slice or op.attribute("reduction", "none") != "none":
        raise UnmappableError("assigns to more than one slice of one axis; use torch.cat")
    before = sliced(op.builder, target, {axis: range(start)})
    after = sliced(op.builder, target, {axis: range(stop, target.shape[axis])})
    placed = updates.rearranged(lambda array: array.ravel()[picks])
    return joined(op.builder, [before, placed, after], axis)


@maps("ArrayFeatureExtractor")
def _extract_features(op: Operation) -> Value:
    """Picks along the last axis. scikit-learn's classifiers look their labels up with it."""
    source = with_rank(op.value(0), 2)
    indices = reshaped(op.value(1), (-1,))
    if isinstance(source, KnownValue) and np.array_equal(source.data, [range(source.size)]):
        return with_rank(indices, 2)
    if isinstance(source, KnownValue):
        return with_rank(_picked(op, reshaped(source, (-1,)), indices, 0), 2)
    return _picked(op, source, indices, len(source.shape) - 1)


def _picked(op: Operation, source: Value, indices: Value, axis: int) -> Value:
    builder = op.builder
    shape = source.shape[:axis] + indices.shape + source.shape[axis + 1 :]
    if isinstance(source, ComputedValue) and isinstance(indices, KnownValue):
        flat = indices.data.ravel()
        flat = np.where(flat < 0, flat + source.shape[axis], flat)
        return reshaped(gathered(builder, source, axis, flat), shape)
    if isinstance(source, ComputedValue) or axis != 0:
        raise UnmappableError("computes its indices at run time; only an Embedding may do that")
    table = builder.laid_out(source)
    rows = builder.laid_out(indices)
    stored = rows.shape + table.shape[1:]
    result = builder.add("GATHER", table, rows, shape=stored, dtype=table.dtype, axis=0)
    return reshaped(builder.view(result), shape)


@maps("Pad")
def _pad(op: Operation) -> Value:
    x = op.x
    rank = len(x.shape)
    pads = op.setting("pads", 1)
    axes = op.setting("axes", 3, range(rank))
    padding = [(0, 0)] * rank
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        padding[axis] = (before, after)
    # A negative padding crops.
    kept = [
        range(max(-before, 0), size + min(after, 0))
        for size, (before, after) in zip(x.shape, padding, strict=True)
    ]
    x = cropped(op.builder, x, kept)
    padding = [(max(before, 0), max(after, 0)) for before, after in padding]

    mode = op.attribute("mode", "constant")
    if mode == "constant":
        return padded(op.builder, x, padding, float(np.ravel(op.setting("value", 2, 0.0))[0]))
    if mode == "reflect":
        return padded(op.builder, x, padding, mode="REFLECT")
    if mode == "edge" and np.max(padding) <= 1:
        return padded(op.builder, x, padding, mode="SYMMETRIC")
    for axis, margins in enumerate(padding):
        op.builder.require_room(sum(margins))
        x = gathered(op.builder, x, axis, np.pad(np.arange(x.shape[axis]), margins, mode))
    return x


@maps("Expand", integers=True)
def _expand(op: Operation) -> Value:
    shape = np.broadcast_shapes(op.x.shape, tuple(op.setting("shape", 1)))
    x = with_rank(op.x, len(shape))
    if x.shape == shape:
        return x
    order = x.stored_order()
    source = op.builder.laid_out(x, order)
    stored = [shape[axis] for axis in order]
    result = op.builder.add(
        "BROADCAST_TO", source, integers(stored), shape=stored, dtype=source.dtype
    )
    return op.builder.view(result, order)


@maps("Tile", integers=True)
def _tile(op: Operation) -> Value:
    x = op.x
    repeats = op.setting("repeats", 1)
    if all(count == 1 for count in repeats):
        return x
    order = x.stored_order()
    counts = [repeats[axis] for axis in order]
    source = op.builder.laid_out(x, order)
    shape = [size * count for size, count in zip(source.shape, counts, strict=True)]
    result = op.builder.add("TILE", source, integers(counts), shape=shape, dtype=source.dtype)
    return op.builder.view(result, order)


@maps("Where")
def _where(op: Operation) -> Value:
    """A choice by a constant mask, as in causal attention, is two products and a sum."""
    mask = op.constant(0, "conditions").data
    chosen: list[Value] = []
    for position, keep in ((1, mask), (2, ~mask)):
        value = op.value(position)
        if isinstance(value, KnownValue):
            chosen.append(known(np.where(keep, np.maximum(value.data, _MASKED), 0)))
        else:
            chosen.append(binary(op.builder, "MUL", value, known(keep)))
    return binary(op.builder, "ADD", *chosen)


@maps("DepthToSpace", integers=True)
def _depth_to_space(op: Operation) -> Value:
    x = op.x
    block = op.attribute("blocksize")
    batch, channels, height, width = x.shape
    if op.attribute("mode") == "CRD":
        # PyTorch's PixelShuffle. If a convolution made the channels, it will make them so.
        picks = np.arange(channels, dtype=INDEX).reshape(-1, block * block).T.ravel()
        x = gathered(op.builder, x, 1, picks)
    shape = (batch, height * block, width * block, channels // block**2)
    return _in_blocks(replace(op, inputs=[x]), "DEPTH_TO_SPACE", shape)


@maps("SpaceToDepth", integers=True)
def _space_to_depth(op: Operation) -> Value:
    block = op.attribute("blocksize")
    batch, channels, height, width = op.x.shape
    shape = (batch, height // block, width // block, channels * block**2)
    return _in_blocks(op, "SPACE_TO_DEPTH", shape)


def _in_blocks(op: Operation, kind: str, shape: tuple[int, ...]) -> Value:
    order = channels_last(4)
    source = op.builder.laid_out(op.x, order)
    result = op.builder.add(kind, source, shape=shape, block_size=op.attribute("blocksize"))
    return op.builder.view(result, order)
