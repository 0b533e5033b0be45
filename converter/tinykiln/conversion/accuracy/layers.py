"""Finds where in a model the error comes from."""

from collections.abc import Iterable, Mapping

import numpy as np

from tinykiln.conversion.accuracy.report import LayerError
from tinykiln.conversion.samples import dequantize
from tinykiln.model.graph import Array, Graph, Tensor

#: For one sample: int8 tensors, each with its float values and its int8 values.
Pairs = Mapping[Tensor, tuple[Array, Array]]


def layer_errors(graph: Graph, runs: Iterable[Pairs]) -> tuple[LayerError, ...]:
    """A layer's error is that of its last tensor, in the median sample."""
    shares: dict[Tensor, list[float]] = {}
    for pairs in runs:
        for tensor, (expected, actual) in pairs.items():
            shares.setdefault(tensor, []).append(_error(expected, actual, tensor))
    errors = {tensor: float(np.median(each)) for tensor, each in shares.items()}
    owners = {tensor: name for name, tensor in graph.inputs.items()}
    made = {name: errors[tensor] for tensor, name in owners.items() if tensor in errors}
    inherited: dict[str, float] = {}
    for node in graph.nodes:
        foreign = [errors[t] for t in node.inputs if t in errors and owners.get(t) != node.name]
        inherited[node.name] = max([inherited.get(node.name, 0.0), *foreign])
        owners.update(dict.fromkeys(node.outputs, node.name))
        if node.outputs[0] in errors:
            made[node.name] = errors[node.outputs[0]]
    return tuple(
        LayerError(name, error, error - inherited.get(name, 0.0)) for name, error in made.items()
    )


def _error(expected: Array, actual: Array, tensor: Tensor) -> float:
    # A range may leave out values that no reader needs. If one did, that reader shows it.
    expected = np.clip(expected.astype(np.float64), *dequantize(np.array([-128, 127]), tensor))
    noise = float(np.linalg.norm(dequantize(actual, tensor).ravel() - expected.ravel()))
    return noise / max(float(np.linalg.norm(expected)), noise, 1e-30)
