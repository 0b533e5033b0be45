"""Removes nodes that a float graph does not need, by letting one tensor stand for another."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import tflite

from tinykiln.model.graph import FLOAT, Graph, Node, Tensor

#: The operators that change only a tensor's shape.
RESHAPING = ("EXPAND_DIMS", "RESHAPE", "SQUEEZE")
#: For each tensor that is to go, the one that takes its place, which may itself be replaced.
_Aliases = Mapping[Tensor, Tensor]


def resolved(tensor: Tensor, aliases: _Aliases) -> Tensor:
    """The tensor that stands for this one in the end."""
    while tensor in aliases:
        tensor = aliases[tensor]
    return tensor


def with_aliases(graph: Graph, kept: Iterable[Node], aliases: _Aliases) -> Graph:
    """The graph with only the `kept` nodes, and with every tensor resolved."""
    nodes = []
    for node in kept:
        inputs = tuple(None if each is None else resolved(each, aliases) for each in node.inputs)
        outputs = tuple(resolved(each, aliases) for each in node.outputs)
        nodes.append(replace(node, inputs=inputs, outputs=outputs))
    return replace(
        graph,
        nodes=tuple(nodes),
        inputs={name: resolved(tensor, aliases) for name, tensor in graph.inputs.items()},
        outputs={name: resolved(tensor, aliases) for name, tensor in graph.outputs.items()},
    )


def without_unused_nodes(graph: Graph) -> Graph:
    """Drops the nodes on which neither an output nor a variable depends."""
    needed: set[Tensor | None] = set(graph.outputs.values())
    kept = []
    for node in reversed(graph.nodes):
        if any(tensor in needed or tensor.initial is not None for tensor in node.outputs):
            kept.append(node)
            needed.update(node.inputs)
    return replace(graph, nodes=tuple(reversed(kept)))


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
            source = resolved(source, aliases)
            aliases[source] = _with_range_of(source, target)
            aliases[target] = aliases[source]
        elif source.data is not None:
            steps = source.data.astype(np.float64) - source.along_quantized_axis(source.zero_points)
            values = steps * source.along_quantized_axis(source.scales)
            aliases[target] = replace(source, dtype=FLOAT, data=values.astype(FLOAT))
        else:
            aliases[target] = source
    return with_aliases(graph, kept, aliases)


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
    return with_aliases(graph, (node for node in graph.nodes if node not in dropped), aliases)


def with_narrow_indices(graph: Graph) -> Graph:
    """The results of ARG_MAX and ARG_MIN become int32, which is all that TFLite Micro gives."""
    aliases: dict[Tensor, Tensor] = {}
    kept = []
    for node in graph.nodes:
        source = node.inputs[0] if node.inputs else None
        result = node.outputs[0]
        if source in aliases and node.kind == "CAST" and result.dtype == np.int32:
            aliases[result] = aliases[source]
            continue
        if node.kind in ("ARG_MAX", "ARG_MIN") and result.dtype == np.int64:
            aliases[result] = replace(result, dtype=np.dtype(np.int32))
            node = replace(node, options={"output_type": tflite.TensorType.INT32})
        elif source in aliases and node.kind in RESHAPING:
            aliases[result] = replace(result, dtype=np.dtype(np.int32))
        kept.append(node)
    return with_aliases(graph, kept, aliases)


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
            return without_input_casts(with_aliases(graph, kept, aliases))
    return graph
