"""Runs a model on the host, for what its monitor reads after each invoke."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from tinykiln.conversion.playback import CarriedState
from tinykiln.conversion.samples import Record, Sample
from tinykiln.model.graph import Array
from tinykiln.model.reference import Reference


class HostFrame(NamedTuple):
    #: With the state that the last invoke passed out, if the model takes any back.
    sample: Sample
    #: The outputs, and after them the inputs if those were asked for.
    tensors: list[Array]


def host_frames(
    reference: Reference, samples: Iterable[Sample], *, with_inputs: bool
) -> Iterator[HostFrame]:
    """Resets the model, and then runs the samples in order."""
    graph = reference.graph
    carried = CarriedState(Record.of(graph).states)
    reference.reset()
    for sample in samples:
        inputs = carried.given_to(dict(zip(graph.inputs, sample.inputs, strict=True)))
        values = reference.run(list(inputs.values()))
        outputs = {name: values[tensor] for name, tensor in graph.outputs.items()}
        carried.take_from(outputs.__getitem__)
        tensors = [*outputs.values(), *(inputs.values() if with_inputs else ())]
        yield HostFrame(replace(sample, inputs=tuple(inputs.values())), tensors)
