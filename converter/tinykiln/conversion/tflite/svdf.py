"""Writes an SVDF as the layers that it consists of, which the quantizer knows."""

import numpy as np

from tinykiln.conversion.quantize.links import ACTIVATION, reshaping, with_replacements
from tinykiln.model.graph import FLOAT, Graph, Node, Tensor, constant
from tinykiln.model.graph.variables import ASSIGN, READ


def without_svdfs(graph: Graph) -> Graph:
    svdfs = [node for node in graph.nodes if node.kind == "SVDF"]
    return with_replacements(graph, {node: _parts(node) for node in svdfs})


def _parts(node: Node) -> list[Node]:
    """A dense layer makes features, a variable remembers them, and a convolution filters them."""
    x, feature_weights, time_weights, bias, _ = node.inputs
    if x is None or time_weights is None or time_weights.data is None or x.shape[0] != 1:
        return [node]
    filters, memory = time_weights.shape
    rank = node.options["rank"]
    units = filters // rank
    nodes: list[Node] = []

    def add(kind: str, *inputs: Tensor | None, shape: tuple[int, ...], **options: object) -> Tensor:
        output = Tensor("", shape, FLOAT)
        nodes.append(Node(kind, node.name, inputs, (output,), options))
        return output

    def history(steps: int) -> tuple[int, ...]:
        return (1, steps, 1, filters)

    features = add("FULLY_CONNECTED", x, feature_weights, None, shape=(1, filters))
    recent = add("RESHAPE", features, constant(history(1), np.int32), shape=history(1))
    if memory > 1:
        kept = history(memory - 1)
        state = Tensor("", kept, FLOAT, initial=np.zeros(kept, FLOAT))
        earlier = add(READ, state, shape=kept)
        recent = add("CONCATENATION", earlier, recent, shape=history(memory), axis=1)
        box = (constant([0, 1, 0, 0], np.int32), constant(kept, np.int32))
        newest = add("SLICE", recent, *box, shape=kept)
        nodes.append(Node(ASSIGN, node.name, (newest,), (state,), {}))

    # Each unit adds up `rank` neighbouring filters, which makes it one group of a convolution.
    weights = time_weights.data.reshape(units, 1, rank, memory).transpose(0, 3, 1, 2)
    window = dict.fromkeys(("stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor"), 1)
    options = {**window, "padding": "VALID", ACTIVATION: node.options.get(ACTIVATION, "NONE")}
    offsets = bias or constant(np.zeros(units))
    sums = add("CONV_2D", recent, constant(weights), offsets, shape=(1, 1, 1, units), **options)
    return [*nodes, reshaping(node.name, sums, node.outputs[0])]
