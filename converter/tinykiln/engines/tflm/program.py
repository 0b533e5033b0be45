"""The parts of a `.tflite` file that TFLite Micro reads."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from tinykiln.model.graph import Array, Graph, limits, reader, writer
from tinykiln.model.graph.stored import StoredModel, StoredOperator, StoredSubgraph, StoredTensor

#: The one metadata entry that the runtime reads: arena offsets that another tool chose.
OFFLINE_PLAN = "OfflineMemoryAllocation"
#: It is 32-bit words: a version, a subgraph, a count, and then each tensor's offset or -1.
_PLAN_HEADER_WORDS = 3
_WORD_BYTES = 4


@dataclass(frozen=True)
class TflmProgram:
    #: The main one, and then those that it calls to initialize variables.
    subgraphs: tuple[StoredSubgraph, ...]
    offline_plan: Array | None

    @property
    def operations(self) -> Iterator[StoredOperator]:
        for subgraph in self.subgraphs:
            yield from subgraph.operations

    @property
    def tensors(self) -> list[StoredTensor]:
        return [tensor for subgraph in self.subgraphs for tensor in subgraph.tensors]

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
    # An offline plan is kept only if it is for the main subgraph alone.
    offline_plan = None if called else _offline_plan(graph, len(main.tensors))
    return TflmProgram((main, *called), offline_plan)


def _offline_plan(graph: Graph, tensors: int) -> Array | None:
    """A plan that is for other tensors than these is dropped: the interpreter makes its own."""
    content = graph.metadata.get(OFFLINE_PLAN, b"")
    if len(content) != _WORD_BYTES * (_PLAN_HEADER_WORDS + tensors):
        return None
    words = np.frombuffer(content, "<i4")
    _version, _subgraph, count = words[:_PLAN_HEADER_WORDS]
    if count != tensors or words.min() < -1:
        return None
    return words
