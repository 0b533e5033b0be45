"""Runs a model on the host, for what its monitor reads after each invoke."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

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
    states = Record.of(graph).states
    wanted = [*graph.outputs.values(), *(graph.inputs.values() if with_inputs else ())]
    reference.reset()
    carried: dict[str, Array] = {}
    for sample in samples:
        inputs = dict(zip(graph.inputs, sample.inputs, strict=True))
        inputs |= {name: state.reshape(inputs[name].shape) for name, state in carried.items()}
        values = reference.run(list(inputs.values()))
        carried = {name: values[graph.outputs[output]] for name, output in states.items()}
        run = replace(sample, inputs=tuple(inputs.values()))
        yield HostFrame(run, [values[tensor] for tensor in wanted])
