"""Runs many samples through an int8 graph, one operator at a time.

A layer can then be rounded when all its inputs are known, without running the model up to it again.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tinykiln.conversion.playback import Int8Player, play
from tinykiln.conversion.quantize.feed import Feed
from tinykiln.conversion.samples import Record
from tinykiln.model.graph import Array, Graph, Tensor
from tinykiln.model.operators import Program
from tinykiln.model.operators.base import Operator

#: The most bytes that the samples' values may take at once, unless that leaves too few samples.
_MOST_BYTES = 2**26
#: The most multiplications in one pass over the samples, likewise.
_MOST_PRODUCTS = 2**35
_FEWEST_SAMPLES = 8

_Values = dict[Tensor, Array]


@dataclass(frozen=True)
class Lockstep:
    """Some samples, all of which have come to the same operator."""

    #: For each sample, the values that later operators will read.
    _samples: Sequence[_Values]
    #: For each position in the program, the tensors that nothing reads after it.
    _finished: Mapping[int, Sequence[Tensor]]

    @classmethod
    def start(cls, graph: Graph, program: Program, feed: Feed, kept: Iterable[Tensor] = ()) -> Self:
        """Takes as many of the samples as time and memory allow. `kept` last to the end."""
        finished = _finished(program.operators, set(kept))
        products = sum(op.products() for op in program.operators)
        peak = _peak_bytes(program.operators, finished)
        most = max(min(_MOST_BYTES // peak, _MOST_PRODUCTS // products), _FEWEST_SAMPLES)
        samples = _starts(graph, program, feed.measuring(most))
        return cls([{**program.folded, **values} for values in samples], finished).fork()

    def __len__(self) -> int:
        return len(self._samples)

    def fork(self, which: slice = slice(None)) -> Self:
        """Some or all of the samples, to go on from here on their own."""
        # Operators change state in place, and nothing else.
        samples = [
            {t: array if t.initial is None else array.copy() for t, array in values.items()}
            for values in self._samples[which]
        ]
        return type(self)(samples, self._finished)

    def values(self, tensor: Tensor) -> Array:
        """The tensor's values, with the samples along a new first axis."""
        return np.stack([values[tensor] for values in self._samples])

    def run(self, position: int, op: Operator) -> None:
        """Runs the program's operator at this position, or another that stands in for it."""
        for values in self._samples:
            sources = [values[each] if each.data is None else each.data for each in op.sources]
            values.update(zip(op.node.outputs, op.run(sources), strict=True))
            for tensor in self._finished.get(position, ()):
                values.pop(tensor, None)


def _finished(operators: Sequence[Operator], kept: set[Tensor]) -> dict[int, list[Tensor]]:
    last_uses = {
        tensor: position
        for position, op in enumerate(operators)
        for tensor in (*op.sources, *op.node.outputs)
        if tensor not in kept
    }
    finished: dict[int, list[Tensor]] = {}
    for tensor, position in last_uses.items():
        finished.setdefault(position, []).append(tensor)
    return finished


def _peak_bytes(operators: Sequence[Operator], finished: Mapping[int, Sequence[Tensor]]) -> int:
    live: set[Tensor] = set()
    peak = 1
    for position, op in enumerate(operators):
        live.update(op.sources, op.node.outputs)
        peak = max(peak, sum(tensor.nbytes for tensor in live))
        live.difference_update(finished.get(position, ()))
    return peak


def _starts(graph: Graph, program: Program, feed: Feed) -> list[_Values]:
    """Each sample's inputs, and the state that the graph has when the sample comes.

    With its state, a step of a recording is a sample like any other.
    """
    player = Int8Player(graph)

    def by_tensor(inputs: Mapping[str, Array]) -> _Values:
        return {tensor: inputs[name].reshape(tensor.shape) for name, tensor in graph.inputs.items()}

    initial = {
        tensor: tensor.initial
        for op in program.operators
        for tensor in (*op.sources, *op.node.outputs)
        if tensor.initial is not None
    }
    if not feed.recordings:
        return [by_tensor(player.inputs(feed.dataset, row)) | initial for row in feed.indices]
    starts = []
    state = initial
    for played in play(player, feed, Record.of(graph).states):
        if played.invocation.measured:
            starts.append(
                by_tensor(played.inputs) | (initial if played.invocation.first else state)
            )
        state = {tensor: played.result[tensor] for tensor in initial}
    return starts
