"""The parts of a `.tflite` file that TFLite Micro reads."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from tinykiln.model.graph import Array, Graph, limits, reader, writer
from tinykiln.model.graph.stored import StoredModel, StoredOperator, StoredSubgraph, StoredTensor

#: The one metadata entry that the runtime reads: arena offsets that another tool chose.
OFFLINE_PLAN = "OfflineMemoryAllocation"
_PLAN_HEADER_WORDS = 3


@dataclass(frozen=True)
class TflmProgram:
    #: The main one, and then those that it calls to initialize variables.
    subgraphs: tuple[StoredSubgraph, ...]
    offline_plan: Array | None

    @property
    def operations(self) -> Iterator[StoredOperator]:
        return (each for subgraph in self.subgraphs for each in subgraph.operations)

    @property
    def offline_offsets(self) -> Mapping[StoredTensor, int]:
        if self.offline_plan is None:
            return {}
        offsets = self.offline_plan[_PLAN_HEADER_WORDS:].tolist()
        pairs = zip(self.subgraphs[0].tensors, offsets, strict=True)
        return {tensor: offset for tensor, offset in pairs if offset >= 0}

    def packed(self) -> bytes:
        """The smallest file that TFLite Micro runs alike: no names, signature or other metadata."""
        subgraphs = []
        for subgraph in self.subgraphs:
            nameless = tuple(replace(tensor, name="") for tensor in subgraph.tensors)
            subgraphs.append(replace(subgraph, tensors=nameless))
        metadata = {} if self.offline_plan is None else {OFFLINE_PLAN: self.offline_plan.tobytes()}
        return writer.pack(StoredModel(tuple(subgraphs), metadata))


def program_of(graph: Graph) -> TflmProgram:
    main, *called = reader.unpack(graph.source, limits.Tally()).subgraphs
    return TflmProgram((main, *called), None if called else _offline_plan(graph, len(main.tensors)))


def _offline_plan(graph: Graph, tensors: int) -> Array | None:
    """A plan that is for other tensors than these is dropped: the interpreter makes its own."""
    content = graph.metadata.get(OFFLINE_PLAN, b"")
    if len(content) != 4 * (_PLAN_HEADER_WORDS + tensors):
        return None
    words = np.frombuffer(content, "<i4")
    return words if words[_PLAN_HEADER_WORDS - 1] == tensors and words.min() >= -1 else None
