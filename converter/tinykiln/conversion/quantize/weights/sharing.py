"""Finds layers whose weights are equal, which must be rounded alike to be stored only once."""

from collections.abc import Hashable
from dataclasses import replace

from tinykiln.conversion.quantize.weights.calibrated import PLAIN_KINDS
from tinykiln.model.graph import Graph, Tensor


def with_equal_weights_shared(graph: Graph) -> Graph:
    """A graph has copies of weights that go with several biases or scales of input.

    The first step of an unrolled recurrent layer is like that, and so is a layer that is reused.
    """
    firsts: dict[Hashable, Tensor] = {}
    nodes = []
    for node in graph.nodes:
        weights = node.inputs[1] if node.kind in PLAIN_KINDS else None
        if weights is None or weights.data is None:
            nodes.append(node)
            continue
        values = (weights.data.tobytes(), weights.scales.tobytes())
        first = firsts.setdefault((node.kind, weights.shape, weights.bits, values), weights)
        nodes.append(replace(node, inputs=(node.inputs[0], first, *node.inputs[2:])))
    return replace(graph, nodes=tuple(nodes))
