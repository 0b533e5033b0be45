"""Makes dense the weights that a `.tflite` file stores as sparse, which TFLite Micro cannot read.

The format is that of `SparsityParameters` in TFLite's schema. Some axes are cut into blocks, which
adds an axis for each. The axes are then traversed in a given order, and each one either has all of
its indices, or lists those that it has for every index of the axes ahead of it.

A fault in the parameters is a `ValueError`.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import tflite

from tinykiln.model.graph.model import Array
from tinykiln.model.graph.stored import StoredSubgraph, StoredTensor

_INDEX_VECTORS = {
    tflite.SparseIndexVector.Int32Vector: tflite.Int32Vector,
    tflite.SparseIndexVector.Uint16Vector: tflite.Uint16Vector,
    tflite.SparseIndexVector.Uint8Vector: tflite.Uint8Vector,
}


def dense(tensor: StoredTensor, parameters: Any) -> StoredTensor:
    """The `tensor` holds only the values that its `SparsityParameters` list."""
    rank = len(tensor.shape)
    block_count = parameters.BlockMapLength()
    count = rank + block_count
    lengths = (parameters.TraversalOrderLength(), parameters.DimMetadataLength())
    if block_count > rank or lengths != (count, count):
        raise ValueError("its axes are not those of its shape")
    order = [parameters.TraversalOrder(level) for level in range(count)]
    blocked = [parameters.BlockMap(number) for number in range(block_count)]
    if sorted(order) != list(range(count)) or len(set(blocked) & set(range(rank))) != block_count:
        raise ValueError("its axes are not those of its shape")
    levels = [parameters.DimMetadata(level) for level in range(count)]

    sizes = list(tensor.shape)
    # For each axis of the tensor: itself, and then the axis within its blocks if it has one.
    parts = [[axis] for axis in range(rank)]
    for inner, axis in enumerate(blocked, start=rank):
        block = levels[order.index(inner)].DenseSize()
        if block < 1 or sizes[axis] % block:
            raise ValueError(f"it has blocks of {block} on an axis of {sizes[axis]}")
        sizes[axis] //= block
        sizes.append(block)
        parts[axis].append(inner)

    positions = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        positions = _within(positions, level, sizes[axis])
    width = tensor.dtype.itemsize
    if len(tensor.data) < len(positions) * width:
        raise ValueError(f"it has {len(tensor.data)} bytes for {len(positions)} values")
    values = np.zeros((math.prod(sizes), width), np.uint8)
    values[positions] = tensor.data[: len(positions) * width].reshape(-1, width)
    traversed = values.reshape(*(sizes[axis] for axis in order), width)
    axes = [order.index(part) for each in parts for part in each]
    return replace(tensor, data=traversed.transpose(*axes, count).ravel())


def _within(outer: Array, level: Any, size: int) -> Array:
    """From the flat positions that the axes so far have, to those with one more axis."""
    if level.Format() == tflite.DimensionType.DENSE:
        return np.ravel(outer[:, None] * size + np.arange(size))
    segments = _indices(level.ArraySegments(), level.ArraySegmentsType(), len(outer) + 1)
    indices = _indices(level.ArrayIndices(), level.ArrayIndicesType(), len(outer) * size)
    counts = np.diff(segments)
    is_whole = len(counts) == len(outer) and counts.sum() == len(indices)
    if not is_whole or (counts < 0).any() or ((indices < 0) | (indices >= size)).any():
        raise ValueError("its indices do not fit its shape")
    return np.asarray(np.repeat(outer * size, counts) + indices)


def _indices(table: Any, kind: int, most: int) -> Array:
    if table is None or kind not in _INDEX_VECTORS:
        raise ValueError("it lacks its indices")
    vector = _INDEX_VECTORS[kind]()
    vector.Init(table.Bytes, table.Pos)
    if vector.ValuesLength() > most:
        raise ValueError("its indices do not fit its shape")
    return np.array(vector.ValuesAsNumpy() if vector.ValuesLength() else [], np.int64)


def without_densify(subgraph: StoredSubgraph) -> StoredSubgraph:
    """Makes a constant of the result of each DENSIFY, whose input is dense by now."""
    tensors = list(subgraph.tensors)
    kept = []
    for operation in subgraph.operations:
        if operation.kind == "DENSIFY" and len(operation.outputs) == 1:
            source, result = operation.operands[0], operation.outputs[0]
            tensors[result.index] = replace(source, index=result.index)
        else:
            inputs = tuple(each and tensors[each.index] for each in operation.inputs)
            kept.append(replace(operation, inputs=inputs))
    return replace(subgraph, tensors=tuple(tensors), operations=tuple(kept))
