"""Which node makes each tensor of a graph and which nodes read it, for finding patterns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tinykiln.conversion.quantize import cleanups
from tinykiln.model.graph import Graph, Node, Tensor, constant

ACTIVATION = "fused_activation_function"


class Links:
    def __init__(self, graph: Graph) -> None:
        self._makers: dict[Tensor | None, Node] = {}
        self._readers: dict[Tensor | None, list[Node]] = {}
        self._outputs = set(graph.outputs.values())
        for node in graph.nodes:
            self._makers.update(dict.fromkeys(node.outputs, node))
            for tensor in node.inputs:
                self._readers.setdefault(tensor, []).append(node)

    def maker(self, tensor: Tensor | None, *kinds: str) -> Node | None:
        """The node that makes the tensor, if it is of one of these kinds and has no activation."""
        node = self._makers.get(tensor)
        return node if node and node.kind in kinds and is_plain(node) else None

    def only_reader(self, tensor: Tensor) -> Node | None:
        """The one node that reads the tensor, if nothing else needs the tensor."""
        readers = self._readers.get(tensor, [])
        return readers[0] if len(readers) == 1 and tensor not in self._outputs else None

    def after_reshapes(self, tensor: Tensor) -> tuple[Tensor, Node | None]:
        """Follows `only_reader` through any reshapes, to the last tensor and to its reader."""
        node = self.only_reader(tensor)
        while node and node.kind in cleanups.RESHAPING:
            tensor = node.outputs[0]
            node = self.only_reader(tensor)
        return tensor, node


def is_plain(node: Node) -> bool:
    """Whether the node has no fused activation."""
    return bool(node.options.get(ACTIVATION, "NONE") == "NONE")


def reshaping(name: str, source: Tensor, result: Tensor) -> Node:
    return Node("RESHAPE", name, (source, constant(result.shape, np.int32)), (result,), {})


def with_replacements(graph: Graph, replacements: Mapping[Node, Sequence[Node]]) -> Graph:
    """Puts some nodes in the place of each of those given, and drops what is then unused."""
    nodes = tuple(new for node in graph.nodes for new in replacements.get(node, [node]))
    return cleanups.without_unused_nodes(replace(graph, nodes=nodes))
