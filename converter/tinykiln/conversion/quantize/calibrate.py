"""Runs the float graph, to see what values its tensors take."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from tinykiln.conversion.quantize import flatbuffer
from tinykiln.conversion.quantize.flatbuffer import FLOAT
from tinykiln.errors import InputError
from tinykiln.model.graph import Array, Graph, Tensor

#: For each computed tensor, a row of its least and greatest value for each sample.
Extents = Mapping[Tensor, Array]

#: An outlier reaches this many times as far from zero as nine samples in ten do.
_FENCE = 4


def run(graph: Graph, samples: Iterable[Sequence[Array]]) -> Iterator[Mapping[Tensor, Array]]:
    """Every float tensor that is not a constant, for each sample in turn."""
    content, indices = flatbuffer.write(graph)
    # A delegate would keep the inner tensors to itself.
    plain = tf.lite.experimental.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = tf.lite.Interpreter(
        model_content=content,
        experimental_op_resolver_type=plain,
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()
    watched = {t: index for t, index in indices.items() if t.data is None and t.dtype == FLOAT}
    cleared = [
        tensor
        for node in graph.nodes
        for tensor in node.inputs
        if tensor and tensor.initial is not None and not node.options["stateful"]
    ]
    for sample in samples:
        for tensor, values in zip(graph.inputs.values(), sample, strict=True):
            interpreter.set_tensor(
                indices[tensor], values.astype(tensor.dtype).reshape(tensor.shape)
            )
        for tensor in cleared:
            interpreter.set_tensor(indices[tensor], tensor.initial)
        interpreter.invoke()
        yield {tensor: interpreter.get_tensor(index) for tensor, index in watched.items()}


def extents(graph: Graph, samples: Iterable[Sequence[Array]]) -> Extents:
    others = {t for node in graph.nodes if node.kind != "SOFTMAX" for t in node.inputs}
    logits = {node.inputs[0] for node in graph.nodes} - others - set(graph.outputs.values())
    rows: dict[Tensor, list[tuple[float, float]]] = {}
    for values in run(graph, samples):
        for tensor, array in values.items():
            low, high = array.min(), array.max()
            if tensor in logits:
                # Logits this far below the greatest add up to a fraction of one output step.
                low = max(low, array.max(axis=-1).min() - 7 - math.log(array.shape[-1]))
            rows.setdefault(tensor, []).append((low, high))
    found = {tensor: np.array(each, np.float64) for tensor, each in rows.items()}
    for node in graph.nodes:
        if not all(np.isfinite(found.get(tensor, 0)).all() for tensor in node.outputs):
            raise InputError(
                f"layer '{node.name}' gives NaN or infinity on the samples",
                hint="Its training may have diverged, or the samples may be on the wrong scale.",
            )
    return found


def outliers(rows: Array) -> Array:
    """Which samples lie far beyond the rest."""
    reach = np.abs(rows).max(axis=1)
    usual = np.percentile(reach, 90, method="lower")
    return np.asarray((reach > _FENCE * usual) & (usual > 0))


def without_outliers(found: Extents) -> Extents:
    return {tensor: rows[~outliers(rows)] for tensor, rows in found.items()}
