"""Decides whether the fused LSTMs of a file start each invoke from zero, which it does not say.

The operator always keeps its state. A program that runs a Keras layer of that kind resets the
interpreter before each sequence, and one that feeds it a step at a time does not.
"""

from dataclasses import replace

from tinykiln.model.graph import Graph, Node
from tinykiln.model.graph.model import STARTS_FROM_ZERO

_LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"


def takes_whole_sequences(graph: Graph) -> bool:
    """Whether all the graph's state is that of LSTMs which take several steps in an invoke."""
    return graph.has_state and not starting_from_zero(graph).has_state


def starting_from_zero(graph: Graph) -> Graph:
    """The graph in which those LSTMs clear their state before each invoke."""
    nodes = tuple(
        replace(node, options={**node.options, STARTS_FROM_ZERO: True})
        if _steps(node) > 1
        else node
        for node in graph.nodes
    )
    return replace(graph, nodes=nodes)


def _steps(node: Node) -> int:
    """How many time steps a fused LSTM takes in an invoke. Any other node takes none."""
    sequences = node.inputs[0] if node.kind == _LSTM and node.inputs else None
    if sequences is None or len(sequences.shape) != 3:
        return 0
    return sequences.shape[0 if node.options.get("time_major") else 1]
