"""Folds into one TFLite operator what ONNX writes as several, as TensorFlow's converter does.

A batch normalization, a bias or a constant factor goes into the weights ahead of it, and a ReLU
becomes the activation of the operator ahead of it. Each saves a pass and a rounding. A transpose
goes too, if the layer ahead of it can give its channels in the other order.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from tinykiln.conversion.onnx.builder import REORDERS
from tinykiln.conversion.quantize.links import ACTIVATION, Links, reshaping, with_replacements
from tinykiln.model.graph import Array, Graph, Node, Tensor, constant
from tinykiln.model.operators import traits_of

_CLIPS = ("RELU", "RELU6", "RELU_N1_TO_1")
_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")
_TAKE_AN_ACTIVATION = (*_WEIGHTED, "ADD", "SUB", "MUL", "AVERAGE_POOL_2D", "MAX_POOL_2D")
#: These treat every value alike, so the order of the values makes no difference to them.
_IN_ANY_ORDER = (
    *_CLIPS,
    "DEQUANTIZE",
    "ELU",
    "GELU",
    "HARD_SWISH",
    "LEAKY_RELU",
    "LOGISTIC",
    "QUANTIZE",
    "RESHAPE",
    "TANH",
)


def fused(graph: Graph) -> Graph:
    graph = _with_merged_neighbours(graph)
    links = Links(graph)
    replacements: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        replacements |= _giving_transposed(node, links)
    return with_replacements(graph, replacements)


def _giving_transposed(layer: Node, links: Links) -> dict[Node, list[Node]]:
    """So a Linear layer ahead of Unflatten, as in a decoder, makes a channels-last image."""
    if not _reads_every_channel(layer):
        return {}
    node = links.only_reader(layer.outputs[0])
    while node and node.kind in _IN_ANY_ORDER:
        node = links.only_reader(node.outputs[0])
    if node is None or node.kind != "TRANSPOSE" or REORDERS not in node.options:
        return {}
    source, order = node.inputs
    assert source is not None and order is not None and order.data is not None
    channels = layer.outputs[0].shape[-1]
    positions = np.arange(source.size).reshape(source.shape).transpose(order.data)
    picks = positions.reshape(-1, channels) - np.arange(0, source.size, channels)[:, None]
    if (picks != picks[0]).any():
        return {}
    return {
        layer: [_picked(layer, picks[0])],
        node: [reshaping(node.name, source, node.outputs[0])],
    }


def _with_merged_neighbours(graph: Graph) -> Graph:
    readers = Counter(tensor for node in graph.nodes for tensor in node.inputs)
    readers.update(graph.outputs.values())
    nodes: list[Node] = []
    # For each tensor that has one reader, the position in `nodes` of the node that makes it.
    makers: dict[Tensor | None, int] = {}
    for node in graph.nodes:
        position = makers.get(node.inputs[0]) if node.inputs else None
        if position is None or not _absorb(nodes, makers, position, node):
            position = len(nodes)
            nodes.append(node)
        if readers[node.outputs[0]] == 1:
            makers[node.outputs[0]] = position
    return replace(graph, nodes=tuple(nodes))


def _absorb(nodes: list[Node], makers: dict[Tensor | None, int], position: int, node: Node) -> bool:
    """Changes the node at `position` to do the work of `node` too, if it can."""
    first = nodes[position]
    if merged := _merged(first, node):
        nodes[position] = replace(merged, outputs=node.outputs)
        return True
    # A transposed convolution is cropped to its padding, which need not keep the two apart.
    earlier = makers.get(first.inputs[0]) if first.kind == "SLICE" else None
    if earlier is None or nodes[earlier].kind != "TRANSPOSE_CONV" or node.kind == "GATHER":
        return False
    keeps_channels = nodes[earlier].outputs[0].shape[-1] == first.outputs[0].shape[-1]
    merged = _merged(nodes[earlier], node) if keeps_channels else None
    if merged:
        nodes[earlier] = merged
        nodes[position] = replace(first, outputs=node.outputs)
    return merged is not None


def _merged(first: Node, second: Node) -> Node | None:
    """`first` as it would be if it did the work of `second`, which alone reads its output."""
    has_activation = ACTIVATION in first.options
    if second.kind in _CLIPS and first.kind in _TAKE_AN_ACTIVATION and not has_activation:
        return replace(first, options={**first.options, ACTIVATION: second.kind})
    operand = second.inputs[1] if len(second.inputs) == 2 else None
    if first.kind not in _WEIGHTED or operand is None or operand.data is None:
        return None
    shape = first.outputs[0].shape
    if second.kind == "GATHER" and second.options.get("axis") == len(shape) - 1:
        return _picked(first, operand.data) if _reads_every_channel(first) else None
    if second.kind not in ("ADD", "MUL") or has_activation:
        return None
    source = second.inputs[0]
    keeps_size = source is not None and source.size == second.outputs[0].size
    is_by_channel = operand.shape in ((1,), shape[-1:])
    if not (keeps_size and is_by_channel):
        return None
    values = np.broadcast_to(operand.data, shape[-1])
    weights, bias, axis = _parameters(first)
    if second.kind == "ADD":
        return _with_parameters(first, weights, bias + values)
    assert weights.data is not None
    factors = values.reshape([-1 if each == axis else 1 for each in range(len(weights.shape))])
    scales = weights.scales * np.abs(values) if len(weights.scales) else weights.scales
    scaled = replace(weights, data=weights.data * factors, scales=scales)
    return _with_parameters(first, scaled, bias * values)


def _reads_every_channel(node: Node) -> bool:
    """Whether it is a dense layer or a convolution without groups, whose filters can be moved."""
    if node.kind not in ("CONV_2D", "FULLY_CONNECTED"):
        return False
    source, weights = node.inputs[:2]
    assert source is not None and weights is not None
    return source.shape[-1] == weights.shape[-1]


def _picked(node: Node, channels: Array) -> Node:
    """The node with only these of its output channels, in their sequence."""
    weights, bias, axis = _parameters(node)
    assert weights.data is not None
    data = weights.data.take(channels, axis)
    weights = replace(weights, shape=data.shape, data=data)
    if len(weights.scales):
        zero_points = weights.zero_points[channels]
        weights = replace(weights, scales=weights.scales[channels], zero_points=zero_points)
    return _with_parameters(node, weights, bias[channels])


def _parameters(node: Node) -> tuple[Tensor, Array, int]:
    """A node's weights, its bias, and the axis of the weights that counts its output channels."""
    [operands] = traits_of(node.kind).weighted
    assert operands.bias is not None and operands.channel_axis is not None
    weights = node.inputs[operands.weights]
    bias = node.inputs[operands.bias]
    assert weights is not None and bias is not None and bias.data is not None
    return weights, bias.data, operands.channel_axis


def _with_parameters(node: Node, weights: Tensor, bias: Array) -> Node:
    [operands] = traits_of(node.kind).weighted
    assert operands.bias is not None
    inputs = list(node.inputs)
    inputs[operands.weights] = weights
    inputs[operands.bias] = constant(bias)
    return replace(node, inputs=tuple(inputs))
