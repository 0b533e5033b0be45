"""One way to quantize a model, and how to run it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tinykiln import progress
from tinykiln.conversion.accuracy import Form
from tinykiln.conversion.accuracy.layers import Pairs
from tinykiln.conversion.peaks import measured_outputs
from tinykiln.conversion.playback import Int8Player, run_int8
from tinykiln.conversion.quantize import calibrate
from tinykiln.conversion.quantize.feed import Feed
from tinykiln.conversion.quantize.int8 import to_int8
from tinykiln.conversion.quantize.original import Original
from tinykiln.conversion.quantize.weights import reround
from tinykiln.conversion.quantize.weights.calibrated import PLAIN_KINDS, Originals
from tinykiln.conversion.samples import Record, clipped_share, dequantize
from tinykiln.model.graph import Array, Graph, Tensor, parse
from tinykiln.model.operators import tflite_of

#: The layers' errors are found from this many samples.
_SAMPLES_BY_LAYER = 16


class _Built(NamedTuple):
    graph: Graph
    #: The tensor of `graph` that stands for each computed tensor of the float graph.
    counterparts: Mapping[Tensor, Tensor]


@dataclass(frozen=True)
class Int8Candidate:
    original: Original
    floats: Graph
    extents: calibrate.Extents
    record: Record
    repairs: tuple[str, ...] = ()
    #: The samples on which weights are rounded, if either of the next two asks for that.
    samples: Feed | None = None
    #: Whether 8-bit weights make up for each other's errors, or each goes to its nearest step.
    with_care: bool = False
    #: The bytes that 4-bit weights are to save, as in a `Job`.
    saving: int | None = 0
    #: Whether each input of a concatenation has a scale of its own, at the cost of a pass over it.
    rescales_joins: bool = False

    @cached_property
    def _built(self) -> _Built:
        """The file is written and read back, so that what is measured is what ships."""
        int8, counterparts = to_int8(
            self.floats, self.extents, self.record.states, rescales_joins=self.rescales_joins
        )
        int8 = replace(int8, metadata={Record.KEY: self.record.encode()})
        originals = _original_weights(self.floats, int8, counterparts)
        if self.samples and self.with_care:
            int8 = reround.rounded_with_care(int8, self.samples, originals)
        if self.samples and self.saving != 0:
            int8, stand_ins = reround.with_int4_weights(int8, self.samples, originals, self.saving)
            counterparts = {old: stand_ins.get(new, new) for old, new in counterparts.items()}
        content, indices = tflite_of(int8)
        graph = parse(content)
        computed = list(graph.inputs.values())
        for node in graph.nodes:
            computed += node.outputs
        by_index = {tensor.index: tensor for tensor in computed}
        in_file = {
            old: by_index[indices[new]] for old, new in counterparts.items() if new in indices
        }
        return _Built(graph, in_file)

    @property
    def graph(self) -> Graph:
        return self._built.graph

    @property
    def logits(self) -> Form | None:
        return self.original.logits

    def layer_pairs(self, feed: Feed) -> Iterator[Pairs]:
        """For a few of the samples, the float and int8 values of every computed tensor."""
        feed = feed.thinned(_SAMPLES_BY_LAYER)
        floats = calibrate.run(self.original, self.floats, feed, self.record)
        for expected, actual in zip(floats, run_int8(self.graph, feed), strict=True):
            yield {
                new: (expected[old], actual[new])
                for old, new in self._built.counterparts.items()
                if new in actual
            }

    def clipped(self, feed: Feed) -> dict[str, float]:
        """For each input that the data has, the share of its values that int8 cannot hold."""
        shares: dict[str, list[float]] = {name: [] for name in feed.dataset.columns}
        for sample in feed.real(self.record.preprocessing):
            for name, values in zip(shares, sample, strict=True):
                shares[name].append(clipped_share(values, self.graph.inputs[name]))
        return {name: float(np.mean(each)) for name, each in shares.items()}


def real_outputs(graph: Graph, feed: Feed) -> list[Array]:
    """The real values of each output of an int8 graph, with the samples along the first axis."""
    rows = []
    with progress.task("Running the int8 model", len(feed)) as advance:
        for outputs in measured_outputs(Int8Player(graph), feed, graph, Record.of(graph).states):
            rows.append([dequantize(outputs[name], port) for name, port in graph.outputs.items()])
            advance(1)
    return [np.stack(column) for column in zip(*rows, strict=True)]


def _original_weights(
    floats: Graph, int8: Graph, counterparts: Mapping[Tensor, Tensor]
) -> Originals:
    makers = {node.outputs[0]: node for node in int8.nodes if node.kind in PLAIN_KINDS}
    found = {}
    for node in floats.nodes:
        if node.kind in PLAIN_KINDS:
            real = node.inputs[1]
            rounded = makers[counterparts[node.outputs[0]]].inputs[1]
            if real is not None and real.data is not None and rounded is not None:
                found[rounded] = real.data
    return found
