"""Inputs as a quantized model takes them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tinykiln.conversion.samples.preprocessing import input_tensor
from tinykiln.conversion.samples.record import Record
from tinykiln.model.graph import Array, Graph, Tensor


@dataclass(frozen=True, eq=False)
class Sample:
    """`inputs` have the order, shapes and types of the graph's."""

    inputs: tuple[Array, ...]
    label: int | None = None
    #: Whether it starts a recording, so that a model's state is to be reset ahead of it.
    first: bool = False
    #: What to push in place of the first input, so that just one invoke falls due.
    raw: Array | None = None


def quantized(raw: tuple[Array, ...], graph: Graph, record: Record) -> tuple[Array, ...]:
    """A file from elsewhere takes integers of an input's own type as they are."""
    foreign = Record.KEY not in graph.metadata
    return tuple(
        array.reshape(tensor.shape)
        if foreign and array.dtype == tensor.dtype
        else input_tensor(array, record.step(name), tensor)
        for array, (name, tensor) in zip(raw, graph.inputs.items(), strict=True)
    )


def random_samples(graph: Graph, count: int, seed: int) -> Iterator[Sample]:
    generator = np.random.default_rng(seed)
    for _ in range(count):
        yield Sample(tuple(_random(graph, tensor, generator) for tensor in graph.inputs.values()))


def _random(graph: Graph, tensor: Tensor, generator: np.random.Generator) -> Array:
    if tensor.dtype.kind in "iu" and len(tensor.scales):
        bounds = np.iinfo(tensor.dtype)
        values = generator.integers(bounds.min, bounds.max + 1, tensor.shape)
        return values.astype(tensor.dtype)
    # A float input is quantized at once, and should cover the range that it is quantized to.
    for node in graph.nodes:
        if node.kind == "QUANTIZE" and tensor in node.inputs:
            steps = _random(graph, node.outputs[0], generator)
            target = node.outputs[0]
            real = (steps.astype(np.float64) - target.zero_point) * target.scale
            return real.astype(tensor.dtype).reshape(tensor.shape)
    return generator.integers(0, 2, tensor.shape).astype(tensor.dtype)
