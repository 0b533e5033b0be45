"""Finds where in a model the error comes from."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from tinykiln.conversion.accuracy.report import LayerError
from tinykiln.conversion.accuracy.structure import REARRANGING
from tinykiln.conversion.samples import dequantize
from tinykiln.model.graph import Array, Graph, Tensor

#: For one sample: int8 tensors, each with its float values and its int8 values.
Pairs = Mapping[Tensor, tuple[Array, Array]]


class _Moments:
    """What is kept of one tensor from sample to sample."""

    def __init__(self) -> None:
        self._square_errors: list[float] = []
        self._squares: list[float] = []
        self._channel_means: list[Array] = []

    def add(self, tensor: Tensor, expected: Array, actual: Array) -> None:
        # A range may leave out values that no reader needs. If one did, that reader shows it.
        low, high = dequantize(np.array([-128, 127]), tensor)
        values = np.atleast_1d(np.clip(expected.astype(np.float64), low, high))
        errors = dequantize(actual, tensor).ravel() - values.ravel()
        self._square_errors.append(float(np.mean(errors**2)))
        self._squares.append(float(np.mean(values**2)))
        self._channel_means.append(values.reshape(-1, values.shape[-1]).mean(axis=0))

    def error_by_size(self) -> float:
        return self._error_beside(float(np.mean(self._squares)))

    def error_by_variation(self) -> float:
        """The variation is that of each channel about its own mean."""
        means = np.mean(self._channel_means, axis=0)
        return self._error_beside(float(np.mean(self._squares) - np.mean(means**2)))

    def _error_beside(self, mean_square: float) -> float:
        square_error = float(np.mean(self._square_errors))
        if square_error == 0:
            return 0.0
        return float(np.sqrt(square_error / max(mean_square, square_error)))


def layer_errors(
    graph: Graph, runs: Iterable[Pairs], output_losses: Mapping[str, float]
) -> tuple[LayerError, ...]:
    """`output_losses` are the verdict's own figures, so that the layers' losses lead up to them."""
    moments: dict[Tensor, _Moments] = defaultdict(_Moments)
    for pairs in runs:
        for tensor, (expected, actual) in pairs.items():
            moments[tensor].add(tensor, expected, actual)
    errors = {tensor: each.error_by_size() for tensor, each in moments.items()}
    own_losses = {tensor: each.error_by_variation() for tensor, each in moments.items()}
    surviving = _surviving(graph, own_losses, output_losses)
    losses = _by_layer(graph, {tensor: surviving.get(tensor, 0.0) for tensor in errors})
    return tuple(
        LayerError(name, error, added, *losses[name])
        for name, (error, added) in _by_layer(graph, errors).items()
    )


def _surviving(
    graph: Graph, own_losses: Mapping[Tensor, float], output_losses: Mapping[str, float]
) -> dict[Tensor, float]:
    """Each tensor's loss, less any part of it that later layers show to be harmless."""
    losses = {graph.outputs[name]: loss for name, loss in output_losses.items()}
    for node in reversed(graph.nodes):
        after = max(losses.get(tensor, 0.0) for tensor in node.outputs)
        only_moves = node.kind in REARRANGING and node.kind != "QUANTIZE"
        for tensor in node.inputs:
            if tensor is not None:
                loss = after if only_moves else min(own_losses.get(tensor, after), after)
                losses[tensor] = max(losses.get(tensor, 0.0), loss)
    return losses


def _by_layer(graph: Graph, figures: Mapping[Tensor, float]) -> dict[str, tuple[float, float]]:
    """For each input and layer, the figure of its last tensor, and how much of that is new."""
    owners = {tensor: name for name, tensor in graph.inputs.items()}
    last = {name: figures[tensor] for tensor, name in owners.items() if tensor in figures}
    inherited: dict[str, float] = defaultdict(float)
    for node in graph.nodes:
        for tensor in node.inputs:
            if tensor and tensor in figures and owners.get(tensor) != node.name:
                inherited[node.name] = max(inherited[node.name], figures[tensor])
        for tensor in node.outputs:
            owners[tensor] = node.name
        if node.outputs[0] in figures:
            last[node.name] = figures[node.outputs[0]]
    return {name: (figure, figure - inherited[name]) for name, figure in last.items()}
