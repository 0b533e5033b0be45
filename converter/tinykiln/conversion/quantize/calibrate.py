"""Runs the float graph, to see what values its tensors take."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from tinykiln import progress
from tinykiln.conversion.playback import Played, play
from tinykiln.conversion.quantize.feed import Feed, real_inputs
from tinykiln.conversion.quantize.original import Original
from tinykiln.conversion.runtimes import explained
from tinykiln.conversion.samples import Dataset, Record
from tinykiln.errors import InputError
from tinykiln.model.graph import FLOAT, Array, Graph, Tensor
from tinykiln.model.graph.model import STARTS_FROM_ZERO
from tinykiln.model.graph.variables import ASSIGN, READ
from tinykiln.model.operators import tflite_of, traits_of

#: For each computed tensor, a row of its least and greatest value for each sample.
Extents = Mapping[Tensor, Array]
Values = Mapping[Tensor, Array]

#: An outlier reaches this many times as far from zero as nine samples in ten do.
_FENCE = 4


class _GraphPlayer:
    """Plays a float graph. Its results hold every float tensor that is not a constant."""

    def __init__(self, original: Original, graph: Graph, record: Record) -> None:
        self._graph = graph
        self._record = record
        # The interpreter cannot clear a resource variable, so those are kept here. What is read
        # from one is a further input, and what is assigned to one is a further output.
        self._reads = {n.outputs[0]: n.inputs[0] for n in graph.nodes if n.kind == READ}
        self._assigned = {n.outputs[0]: n.inputs[0] for n in graph.nodes if n.kind == ASSIGN}
        self._variables: dict[Tensor | None, Array | None] = {}
        inputs = (*graph.inputs.values(), *self._reads)
        outputs = (*graph.outputs.values(), *filter(None, self._assigned.values()))
        opened = replace(
            graph,
            nodes=tuple(node for node in graph.nodes if node.kind not in (READ, ASSIGN)),
            inputs={f"input{position}": tensor for position, tensor in enumerate(inputs)},
            outputs={f"output{position}": tensor for position, tensor in enumerate(outputs)},
        )
        content, self._indices = tflite_of(opened)
        self._interpreter = original.interpreter(content)
        self._watched = {
            tensor: index
            for tensor, index in self._indices.items()
            if tensor.data is None and tensor.dtype == FLOAT
        }
        self._cleared_each_invoke = [
            tensor
            for node in graph.nodes
            if node.options.get(STARTS_FROM_ZERO)
            for tensor in node.inputs
            if tensor is not None and tensor.initial is not None
        ]
        self.reset()

    def _set(self, tensor: Tensor, values: Array | None) -> None:
        array = np.asarray(values, tensor.dtype).reshape(tensor.shape)
        self._interpreter.set_tensor(self._indices[tensor], array)

    def reset(self) -> None:
        self._variables = {state: state.initial for state in self._reads.values() if state}
        for tensor in self._indices:
            if tensor.initial is not None:
                self._set(tensor, tensor.initial)

    def inputs(self, dataset: Dataset, row: int) -> dict[str, Array]:
        return real_inputs(dataset, row, self._graph, self._record)

    def invoke(self, inputs: Mapping[str, Array]) -> Values:
        for name, tensor in self._graph.inputs.items():
            self._set(tensor, inputs[name])
        for tensor, state in self._reads.items():
            self._set(tensor, self._variables[state])
        for tensor in self._cleared_each_invoke:
            self._set(tensor, tensor.initial)
        self._interpreter.invoke()
        get = self._interpreter.get_tensor
        values = {tensor: get(index) for tensor, index in self._watched.items()}
        for variable, source in self._assigned.items():
            assert source is not None
            values[variable] = get(self._indices[source])
            self._variables[variable] = values[variable]
        return values

    def output(self, result: Values, name: str) -> Array:
        return result[self._graph.outputs[name]]


def _play(original: Original, graph: Graph, feed: Feed, record: Record) -> Iterator[Played[Values]]:
    with explained(f"{original.name} fails on the samples of {feed.dataset.name}"):
        yield from play(_GraphPlayer(original, graph, record), feed, record.states)


def run(original: Original, graph: Graph, feed: Feed, record: Record) -> Iterator[Values]:
    """The values of the graph's computed tensors, for each sample that is measured."""
    return (
        each.result for each in _play(original, graph, feed, record) if each.invocation.measured
    )


def extents(original: Original, graph: Graph, feed: Feed, record: Record) -> Extents:
    """A sample's row also covers the steps that were run since the sample before it."""
    depths = _useful_depths(graph)
    given_states = [name for name in record.states if name in feed.dataset.columns]
    seen: dict[Tensor, list[tuple[float, float]]] = {}
    row_starts = [0]
    with progress.task("Calibrating", len(feed)) as advance:
        for count, played in enumerate(_play(original, graph, feed, record), start=1):
            values = dict(played.result)
            # State in the data is state that the model has reached, whether or not the loop does.
            for name in given_states:
                tensor = graph.inputs[name]
                values[tensor] = np.append(
                    values[tensor], feed.dataset.columns[name][played.invocation.row]
                )
            for tensor, array in values.items():
                seen.setdefault(tensor, []).append(_extent(array, depths.get(tensor)))
            if played.invocation.measured:
                row_starts.append(count)
                advance(1)
    found = {tensor: _merged(np.array(each), row_starts[:-1]) for tensor, each in seen.items()}
    _require_finite(graph, found)
    return found


def _useful_depths(graph: Graph) -> dict[Tensor, float]:
    """The `useful_depth` of each tensor that nothing but softmaxes read."""
    depths: dict[Tensor, float] = {}
    needed_whole = set(graph.outputs.values())
    for node in graph.nodes:
        depth = traits_of(node.kind).useful_depth
        for tensor in filter(None, node.inputs):
            if depth is None:
                needed_whole.add(tensor)
            else:
                depths[tensor] = depth
    return {tensor: depth for tensor, depth in depths.items() if tensor not in needed_whole}


def _extent(array: Array, useful_depth: float | None) -> tuple[float, float]:
    low = array.min()
    if useful_depth is not None:
        # Logits this far below the greatest add up to a fraction of one output step.
        lowest_peak = array.max(axis=-1).min()
        low = max(low, lowest_peak - useful_depth - math.log(array.shape[-1]))
    return float(low), float(array.max())


def _merged(steps: Array, row_starts: list[int]) -> Array:
    lows = np.minimum.reduceat(steps[:, 0], row_starts)
    highs = np.maximum.reduceat(steps[:, 1], row_starts)
    return np.stack([lows, highs], axis=1)


def _require_finite(graph: Graph, found: Extents) -> None:
    for node in graph.nodes:
        if not all(np.isfinite(found[tensor]).all() for tensor in node.outputs if tensor in found):
            raise InputError(
                f"layer '{node.name}' gives NaN or infinity on the samples",
                hint="Its training may have diverged, or the samples may be on the wrong scale.",
            )


def outliers(rows: Array) -> Array:
    """Which samples lie far beyond the rest."""
    reach = np.abs(rows).max(axis=1)
    usual = np.percentile(reach, 90, method="lower")
    return np.asarray((reach > _FENCE * usual) & (usual > 0))


def without_rare_peaks(found: Extents, tensors: Iterable[Tensor], percent: float) -> Extents:
    """Clips each of `tensors` at what all but `percent` of the samples reach, on either side."""
    clipped = dict(found)
    for tensor in tensors:
        rows = found[tensor]
        low = np.percentile(rows[:, 0], percent)
        high = np.percentile(rows[:, 1], 100 - percent)
        clipped[tensor] = np.clip(rows, low, high)
    return clipped


def without_outliers(found: Extents) -> Extents:
    return {tensor: rows[~outliers(rows)] for tensor, rows in found.items()}
