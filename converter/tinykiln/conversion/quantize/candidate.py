"""One way to quantize a model, and how to measure it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tinykiln.conversion.accuracy.layers import Pairs
from tinykiln.conversion.quantize import calibrate, flatbuffer
from tinykiln.conversion.quantize.feed import Feed
from tinykiln.conversion.quantize.int8 import to_int8
from tinykiln.conversion.samples import Record, clipped_share, dequantize, quantized
from tinykiln.model.graph import Array, Graph, Tensor, parse
from tinykiln.model.reference import Reference

_SAMPLES_BY_LAYER = 16


@dataclass(frozen=True)
class Candidate:
    floats: Graph
    extents: calibrate.Extents
    record: Record
    repairs: tuple[str, ...] = ()

    @cached_property
    def _built(self) -> tuple[Graph, Mapping[Tensor, Tensor]]:
        """The file is read back, so that what is measured is what ships."""
        int8, twins = to_int8(self.floats, self.extents)
        content, indices = flatbuffer.write(
            replace(int8, metadata={Record.KEY: self.record.encode()})
        )
        graph = parse(content)
        computed = (*graph.inputs.values(), *(t for node in graph.nodes for t in node.outputs))
        by_index = {tensor.index: tensor for tensor in computed}
        return graph, {old: by_index[indices[new]] for old, new in twins.items() if new in indices}

    @property
    def graph(self) -> Graph:
        return self._built[0]

    def _runs(self, feed: Feed) -> Iterator[Mapping[Tensor, Array]]:
        reference = Reference(self.graph)
        return (reference.run(quantized(raw, self.graph, self.record)) for raw in feed.raw())

    def outputs(self, feed: Feed) -> list[Array]:
        """The real values of each output, with the samples along the first axis."""
        tensors = self.graph.outputs.values()
        rows = [[dequantize(run[tensor], tensor) for tensor in tensors] for run in self._runs(feed)]
        return [np.stack(column) for column in zip(*rows, strict=True)]

    def layer_pairs(self, feed: Feed) -> Iterator[Pairs]:
        feed, twins = feed.thinned(_SAMPLES_BY_LAYER), self._built[1]
        floats = calibrate.run(self.floats, feed.real(self.record.preprocessing))
        return (
            {new: (expected[old], actual[new]) for old, new in twins.items() if new in actual}
            for expected, actual in zip(floats, self._runs(feed), strict=True)
        )

    def clipped(self, feed: Feed) -> dict[str, float]:
        ports = self.graph.inputs
        shares = [
            list(map(clipped_share, sample, ports.values()))
            for sample in feed.real(self.record.preprocessing)
        ]
        return dict(zip(ports, np.mean(shares, axis=0).tolist(), strict=True))
