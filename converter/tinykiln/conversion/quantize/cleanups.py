"""Removes nodes that a float graph does not need, by letting one tensor stand for another."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from tinykiln.model.graph import FLOAT, Graph, Node, Tensor

#: For each tensor that is to go, the one that takes its place, which may itself be replaced.
_Aliases = Mapping[Tensor, Tensor]


def _resolved(tensor: Tensor, aliases: _Aliases) -> Tensor:
    while tensor in aliases:
        tensor = aliases[tensor]
    return tensor


def _with_aliases(graph: Graph, kept: Iterable[Node], aliases: _Aliases) -> Graph:
    nodes = []
    for node in kept:
        inputs = tuple(None if each is None else _resolved(each, aliases) for each in node.inputs)
        outputs = tuple(_resolved(each, aliases) for each in node.outputs)
        nodes.append(replace(node, inputs=inputs, outputs=outputs))
    return replace(
        graph,
        nodes=tuple(nodes),
        inputs={name: _resolved(tensor, aliases) for name, tensor in graph.inputs.items()},
        outputs={name: _resolved(tensor, aliases) for name, tensor in graph.outputs.items()},
    )


def without_fake_quantization(graph: Graph) -> Graph:
    """Quantization-aware training leaves its ranges as pairs of QUANTIZE and DEQUANTIZE.

    They become the scales of float tensors, which later steps keep to.
    """
    aliases: dict[Tensor, Tensor] = {}
    kept = []
    for node in graph.nodes:
        if node.kind not in ("QUANTIZE", "DEQUANTIZE"):
            kept.append(node)
            continue
        source = node.inputs[0]
        target = node.outputs[0]
        assert source is not None
        if node.kind == "QUANTIZE":
            source = _resolved(source, aliases)
            aliases[source] = _with_range_of(source, target)
            aliases[target] = aliases[source]
        elif source.data is not None:
            steps = source.data.astype(np.float64) - source.along_quantized_axis(source.zero_points)
            values = steps * source.along_quantized_axis(source.scales)
            aliases[target] = replace(source, dtype=FLOAT, data=values.astype(FLOAT))
        else:
            aliases[target] = source
    return _with_aliases(graph, kept, aliases)


def _with_range_of(tensor: Tensor, quantized: Tensor) -> Tensor:
    zero_points = quantized.zero_points
    if quantized.dtype == np.uint8:
        # An unsigned range is the same range, 128 steps along.
        zero_points = zero_points - 128
    return replace(
        tensor,
        scales=quantized.scales,
        zero_points=zero_points,
        quantized_axis=quantized.quantized_axis,
    )


def without_wrapped_indices(graph: Graph) -> Graph:
    """An exported Keras 3 `Embedding` looks up `where(i < 0, i + rows, i)`, which is just `i`."""
    makers: dict[Tensor | None, Node] = {node.outputs[0]: node for node in graph.nodes}
    aliases = {}
    dropped = set()
    for node in graph.nodes:
        where = makers.get(node.inputs[1]) if node.kind == "GATHER" else None
        if where is None or not where.kind.startswith("SELECT"):
            continue
        indices = where.inputs[2]
        parts = [makers[tensor] for tensor in where.inputs[:2] if tensor in makers]
        pattern = [(part.kind, part.inputs[0]) for part in parts]
        if indices is not None and pattern == [("LESS", indices), ("ADD", indices)]:
            aliases[where.outputs[0]] = indices
            dropped.update([where, *parts])
    return _with_aliases(graph, (node for node in graph.nodes if node not in dropped), aliases)


def without_input_casts(graph: Graph) -> Graph:
    """An input takes the type that it is used as: float for pixels, int32 for word indices."""
    for tensor in graph.inputs.values():
        readers = [node for node in graph.nodes if tensor in node.inputs]
        if not readers or any(node.kind != "CAST" for node in readers):
            continue
        first, *others = (node.outputs[0] for node in readers)
        if all(other.dtype == first.dtype for other in others):
            kept = (node for node in graph.nodes if node not in readers)
            aliases = dict.fromkeys((tensor, *others), first)
            return without_input_casts(_with_aliases(graph, kept, aliases))
    return graph
