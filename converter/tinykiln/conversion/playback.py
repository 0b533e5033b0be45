"""Runs a model over samples as a device would meet them.

A model with no state takes each sample on its own. A model with state takes whole recordings, in
order, and is reset before each. State that it passes out is given back to it at the next step.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from tinykiln.conversion.samples import (
    Dataset,
    DataSource,
    Record,
    Sample,
    Shapes,
    WindowRequest,
    quantized,
)
from tinykiln.conversion.samples.frames import CameraSamples
from tinykiln.conversion.samples.source import NO_WINDOWS
from tinykiln.model.graph import Array, Graph, Tensor
from tinykiln.model.reference import Reference

#: For each input that takes state, by name, the output that it is copied from.
States = Mapping[str, str]
_Result = TypeVar("_Result")

#: Rows with state that does not start from zero may be unrelated snapshots. The loop then runs
#: over only this many, so that the state stays near to one that the model really reaches.
_STEPS_FROM_SNAPSHOT = 25


class Invocation(NamedTuple):
    """One invoke of the model."""

    #: The position of the sample in its data set.
    row: int
    #: Whether it starts a recording.
    first: bool
    #: Whether its outputs count. If not, it is run only for the state that it leaves.
    measured: bool


@dataclass(frozen=True)
class Selection:
    """Some of a data set's samples."""

    dataset: Dataset
    #: The samples that are measured, in ascending order.
    indices: Sequence[int]
    #: For a model with state, the recordings that hold them, in ascending order.
    recordings: Sequence[range] = ()

    @classmethod
    def of_recordings(cls, dataset: Dataset, recordings: Iterable[range], most_steps: int) -> Self:
        """As many of the recordings as `most_steps` allows. The last may lose its end."""
        taken: list[range] = []
        indices: list[int] = []
        for recording in recordings:
            part = recording[:most_steps]
            if not part:
                break
            most_steps -= len(part)
            if not dataset.labelled_at_end:
                indices += part
            elif part == recording or not taken:
                indices.append(part[-1])
            else:
                # Its label says nothing of the steps before its end.
                break
            taken.append(part)
        return cls(dataset, sorted(indices), sorted(taken, key=lambda each: each.start))

    def __len__(self) -> int:
        return len(self.indices)

    def recording_numbers(self) -> Array | None:
        """For each sample that is measured, which of the recordings it is in, if there are any."""
        if not self.recordings:
            return None
        return np.searchsorted([each.stop for each in self.recordings], self.indices, side="right")

    def invocations(self) -> Iterator[Invocation]:
        if not self.recordings:
            yield from (Invocation(row, first=False, measured=True) for row in self.indices)
        measured = set(self.indices)
        for recording in self.recordings:
            for row in recording:
                yield Invocation(row, first=row == recording.start, measured=row in measured)


def read_for(
    data: DataSource,
    shapes: Shapes,
    graph: Graph,
    states: States,
    headings: Sequence[str] = (),
    window: WindowRequest = NO_WINDOWS,
) -> Dataset:
    """A model with state may be given whole recordings, and needs no arrays for its state."""
    stateful = graph.has_state or bool(states)
    layouts = Record.of(graph).layouts
    return data.read(
        shapes, headings, stateful=stateful, optional=states, layouts=layouts, window=window
    )


def recordings_of(dataset: Dataset, graph: Graph, states: States) -> list[range]:
    """The runs of samples that the model is to take in order. One with no state has none."""
    if not graph.has_state and not states:
        return []
    labels = dataset.labels
    most_classes = max(2, *(tensor.size for tensor in graph.outputs.values()))
    if labels is not None and (labels.min() < 0 or labels.max() >= most_classes):
        # These are a regression's whole numbers, which change within a recording.
        dataset = replace(dataset, labels=None)
    given = [dataset.columns[name] for name in states if name in dataset.columns]
    is_fresh = [not any(np.any(rows[row]) for rows in given) for row in range(len(dataset))]
    if all(is_fresh) or dataset.windowed:
        return list(dataset.recordings)
    # Where the data has real state, a state of zeros shows where a recording starts.
    starts = {recording.start for recording in dataset.recordings}
    starts.update(np.flatnonzero(is_fresh).tolist())
    recordings = [range(*ends) for ends in itertools.pairwise([*sorted(starts), len(dataset)])]
    if all(is_fresh[start] for start in starts):
        return recordings
    return [piece for recording in recordings for piece in cut(recording, _STEPS_FROM_SNAPSHOT)]


def cut(recording: range, length: int) -> list[range]:
    return [recording[start : start + length] for start in range(0, len(recording), length)]


def shuffled_by_label(
    dataset: Dataset, recordings: Sequence[range], seed: int = 0
) -> list[list[range]]:
    """The recordings that end in each label, in a random order."""
    groups: dict[int | None, list[range]] = {}
    for position in np.random.default_rng(seed).permutation(len(recordings)).tolist():
        recording = recordings[position]
        groups.setdefault(dataset.label(recording[-1]), []).append(recording)
    return list(groups.values())


def interleaved(groups: Iterable[Sequence[range]]) -> list[range]:
    """One order, in any first part of which each group has about its own share."""
    placed = [
        (position / len(group), recording)
        for group in groups
        for position, recording in enumerate(group)
    ]
    return [recording for _, recording in sorted(placed, key=lambda pair: pair[0])]


def select(graph: Graph, dataset: Dataset, count: int, seed: int = 0) -> Selection:
    """Samples, or recordings, picked at random, that take an int8 model up to `count` invokes."""
    recordings = recordings_of(dataset, graph, Record.of(graph).states)
    if not recordings:
        return Selection(dataset, sorted(dataset.shuffled(seed)[:count]))
    order = interleaved(shuffled_by_label(dataset, recordings, seed))
    return Selection.of_recordings(dataset, order, count)


def raw_inputs(dataset: Dataset, row: int, graph: Graph) -> dict[str, Array]:
    """A sample's raw values for each of the model's inputs. State that it lacks is zero."""
    given = dict(zip(dataset.columns, dataset[row], strict=True))
    return {
        name: given[name] if name in given else np.zeros(tensor.shape[1:], np.float32)
        for name, tensor in graph.inputs.items()
    }


class Player(Protocol[_Result]):
    """One form of a model, float or int8, as `play` drives it."""

    def reset(self) -> None:
        """Clears the state that the model keeps inside."""

    def inputs(self, dataset: Dataset, row: int) -> dict[str, Array]:
        """A sample as this form of the model takes it."""

    def invoke(self, inputs: Mapping[str, Array]) -> _Result: ...

    def output(self, result: _Result, name: str) -> Array: ...


@dataclass(frozen=True)
class Played(Generic[_Result]):
    invocation: Invocation
    inputs: Mapping[str, Array]
    result: _Result


class CarriedState:
    """The state that a model passes out, on its way from one invoke to the next."""

    def __init__(self, states: States) -> None:
        self._states = states
        self._held: dict[str, Array] = {}

    def clear(self) -> None:
        self._held = {}

    def given_to(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """The inputs, with any state from the last invoke in place of their own."""
        held = {name: state.reshape(inputs[name].shape) for name, state in self._held.items()}
        return {**inputs, **held}

    def take_from(self, output_named: Callable[[str], Array]) -> None:
        self._held = {name: output_named(output) for name, output in self._states.items()}


def play(
    player: Player[_Result], selection: Selection, states: States
) -> Iterator[Played[_Result]]:
    """The closed loop. A recording starts from its first sample's state, if the data has any."""
    carried = CarriedState(states)
    for invocation in selection.invocations():
        if invocation.first:
            player.reset()
            carried.clear()
        inputs = carried.given_to(player.inputs(selection.dataset, invocation.row))
        result = player.invoke(inputs)
        carried.take_from(partial(player.output, result))
        yield Played(invocation, inputs, result)


class Int8Player:
    """Plays an int8 graph on the host reference. Its state goes round as bytes, as in firmware."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._record = Record.of(graph)
        self._reference = Reference(graph)

    def reset(self) -> None:
        self._reference.reset()

    def inputs(self, dataset: Dataset, row: int) -> dict[str, Array]:
        raw = raw_inputs(dataset, row, self._graph)
        tensors = quantized(tuple(raw.values()), self._graph, self._record)
        return dict(zip(raw, tensors, strict=True))

    def invoke(self, inputs: Mapping[str, Array]) -> Mapping[Tensor, Array]:
        return self._reference.run(list(inputs.values()))

    def output(self, result: Mapping[Tensor, Array], name: str) -> Array:
        return result[self._graph.outputs[name]]


def run_int8(graph: Graph, selection: Selection) -> Iterator[Mapping[Tensor, Array]]:
    """Every tensor's values, for each of the samples that are measured."""
    for played in play(Int8Player(graph), selection, Record.of(graph).states):
        if played.invocation.measured:
            yield played.result


def device_samples(graph: Graph, selection: Selection) -> Iterator[Sample]:
    """The inputs of every invoke, for a device to run in order."""
    dataset = selection.dataset
    player = Int8Player(graph)
    record = Record.of(graph)
    states = record.states
    if states:
        # A device that is right gives the reference's bytes, so the reference can close its loop.
        invokes = ((each.invocation, each.inputs) for each in play(player, selection, states))
    else:
        invokes = (
            (invocation, player.inputs(dataset, invocation.row))
            for invocation in selection.invocations()
        )
    ends = {each[-1] for each in dataset.recordings} if dataset.labelled_at_end else None
    for invocation, inputs in invokes:
        has_label = ends is None or invocation.row in ends
        label = dataset.label(invocation.row) if has_label else None
        sample = Sample(tuple(inputs.values()), label, invocation.first)
        if record.window:
            raw = dataset.recorded(invocation.row).astype(record.window.raw_type).reshape(-1)
            # Without state each window stands alone, and is pushed whole.
            sample = replace(sample, raw=raw, first=invocation.first or not selection.recordings)
        elif isinstance(column := next(iter(dataset.columns.values())), CameraSamples):
            sample = replace(sample, raw=column.frame(invocation.row).reshape(-1))
        yield sample
