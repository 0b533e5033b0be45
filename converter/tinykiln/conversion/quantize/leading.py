"""Finds the nodes of a float graph that only scale and shift its inputs, as normalization does."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tinykiln.conversion.quantize import cleanups
from tinykiln.conversion.quantize.original import Leading
from tinykiln.conversion.samples import Preprocessing
from tinykiln.model.graph import FLOAT, Graph, Node, Tensor


def split_off(graph: Graph) -> tuple[list[Leading], Graph]:
    """Those nodes as layers, and the graph without them. An input with a fixed range has none."""
    readers: dict[Tensor | None, list[Node]] = {}
    for node in graph.nodes:
        for tensor in node.inputs:
            readers.setdefault(tensor, []).append(node)
    layers = []
    aliases: dict[Tensor, Tensor] = {}
    for name, start in graph.inputs.items():
        for source, node in _chain(graph, start, readers):
            if step := _step(node, source):
                is_rescaling = node.kind in ("MUL", "DIV") and step.period == 1
                layers.append(Leading(node.name, "Rescaling" if is_rescaling else "", name, step))
                aliases[node.outputs[0]] = source
            elif node.kind not in cleanups.RESHAPING:
                break
    kept = [node for node in graph.nodes if aliases.keys().isdisjoint(node.outputs)]
    return layers, cleanups.with_aliases(graph, kept, aliases)


def _chain(
    graph: Graph, tensor: Tensor, readers: Mapping[Tensor | None, Sequence[Node]]
) -> Iterator[tuple[Tensor, Node]]:
    """Each tensor from this one on and the one node that reads it, while there is only one."""
    while tensor.dtype == FLOAT and not len(tensor.scales) and len(readers.get(tensor, ())) == 1:
        [node] = readers[tensor]
        if len(node.outputs) != 1 or {tensor, *node.outputs} & set(graph.outputs.values()):
            return
        yield tensor, node
        tensor = node.outputs[0]


def _step(node: Node, source: Tensor) -> Preprocessing | None:
    """What the node does to `source`, if it only scales or shifts it."""
    if node.kind not in ("ADD", "SUB", "MUL", "DIV") or len(node.inputs) != 2:
        return None
    is_first = node.inputs[0] is source
    other = node.inputs[1 if is_first else 0]
    result = node.outputs[0]
    is_plain = node.options.get("fused_activation_function", "NONE") == "NONE"
    if other is None or other.data is None or not is_plain:
        return None
    if result.shape != source.shape or len(result.scales) or other.size > source.size:
        return None
    if not np.isfinite(other.data).all():
        return None
    # The values of a step repeat along the flat sample, so leading axes of size 1 can go.
    first_axis = next((at for at, size in enumerate(other.shape) if size > 1), len(other.shape))
    trailing = source.shape[len(source.shape) - len(other.shape) + first_axis :]
    values = np.broadcast_to(other.data.reshape(other.shape[first_axis:]), trailing)
    values = values.astype(np.float64).ravel()
    if node.kind == "ADD":
        return Preprocessing(offset=tuple(values.tolist()))
    if node.kind == "SUB" and is_first:
        return Preprocessing(offset=tuple((-values).tolist()))
    if node.kind == "SUB":
        return Preprocessing((-1.0,), tuple(values.tolist()))
    if node.kind == "MUL":
        return Preprocessing(tuple(values.tolist()))
    return Preprocessing(tuple((1 / values).tolist())) if is_first and values.all() else None
