"""Evens out the channels of a tensor that lies between two layers with weights.

All the channels of a tensor share one int8 scale, so a narrow channel gets few steps. Multiplying
its weights in the layer that makes it, and dividing those in the layers that read it, widens it and
changes no result. This is cross-layer equalization (Nagel and others, 2019), done by the ranges
that the samples show.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tinykiln.conversion.quantize.calibrate import Values
from tinykiln.conversion.quantize.weights import grids
from tinykiln.conversion.quantize.weights.calibrated import PLAIN_KINDS
from tinykiln.model.graph import Array, Graph, Node, Tensor
from tinykiln.model.operators import traits_of

#: Operators whose output channel is scaled if the same channel of their first input is.
_CHANNELWISE = (
    "AVERAGE_POOL_2D",
    "EXPAND_DIMS",
    "LEAKY_RELU",
    "MAX_POOL_2D",
    "MEAN",
    "PAD",
    "RELU",
    "RELU6",
    "RESHAPE",
    "SQUEEZE",
)
#: A channel is widened to this share of the widest, since other samples may take it further. So no
#: channel is taken to a ReLU6's bound either.
_WIDENED_REACH = 0.5
#: A tensor is left alone unless some channel would be widened by this much.
_LEAST_GAIN = 2.0
_MOST_GAIN = 2.0**16


class _Conduit(NamedTuple):
    """A layer, the tensors that carry its channels, and all the layers that read those."""

    maker: Node
    tensors: Sequence[Tensor]
    readers: Sequence[Node]


def equalized(graph: Graph, runs: Iterable[Values]) -> tuple[Graph, list[Tensor]]:
    """The new graph, and the tensors whose channels it scales. `runs` has values of the old."""
    conduits = _conduits(graph)
    if not conduits:
        return graph, []
    reaches = {conduit.maker: np.zeros(conduit.maker.outputs[0].shape[-1]) for conduit in conduits}
    for values in runs:
        for node, reach in reaches.items():
            by_channel = np.abs(values[node.outputs[0]]).reshape(-1, len(reach))
            np.maximum(reach, by_channel.max(axis=0), out=reach)

    nodes = {node: node for node in graph.nodes}
    scaled: list[Tensor] = []
    for conduit in conduits:
        gains = _gains(reaches[conduit.maker])
        if gains.max() >= _LEAST_GAIN:
            nodes[conduit.maker] = _scaling_outputs(nodes[conduit.maker], gains)
            for reader in conduit.readers:
                nodes[reader] = _scaling_inputs(nodes[reader], 1 / gains)
            scaled += conduit.tensors
    return replace(graph, nodes=tuple(nodes.values())), scaled


def _gains(reach: Array) -> Array:
    """A channel that the samples left at zero is taken to be as narrow as the narrowest other."""
    if not reach.any():
        return np.ones(len(reach))
    reach = np.maximum(reach, reach[reach > 0].min())
    return np.asarray(np.clip(_WIDENED_REACH * reach.max() / reach, 1, _MOST_GAIN))


def _conduits(graph: Graph) -> list[_Conduit]:
    readers: dict[Tensor | None, list[Node]] = {}
    for node in graph.nodes:
        for tensor in node.inputs:
            readers.setdefault(tensor, []).append(node)
    uses = Counter(tensor for node in graph.nodes for tensor in node.inputs)
    free = {node for node in graph.nodes if _has_free_weights(node, uses)}
    outputs = set(graph.outputs.values())

    conduits = []
    for node in graph.nodes:
        conduit = _follow(node, readers) if node in free else None
        if conduit is None or not free.issuperset(conduit.readers):
            continue
        # An output must keep its values, and so must a tensor whose range training learnt.
        if not any(tensor in outputs or len(tensor.scales) for tensor in conduit.tensors):
            conduits.append(conduit)
    return conduits


def _has_free_weights(node: Node, uses: Mapping[Tensor | None, int]) -> bool:
    """Whether the layer has weights of its own, in no pattern that scaling them would spoil."""
    if node.kind not in PLAIN_KINDS or not _commutes(node):
        return False
    source, weights, *bias = node.inputs
    if source is None or weights is None or weights.data is None or len(weights.scales):
        return False
    if uses[weights] > 1 or any(each is not None and each.data is None for each in bias):
        return False
    if node.kind != "DEPTHWISE_CONV_2D" and source.shape[-1] != weights.shape[-1]:
        return False
    rows = grids.channel_rows(weights.data, _channel_axis(node))
    return grids.trained_scales(rows) is None and not grids.is_on_int8_grid(rows)


def _commutes(node: Node) -> bool:
    """Whether its fused activation lets a factor through, as long as no bound is reached."""
    return node.options.get("fused_activation_function", "NONE") in ("NONE", "RELU", "RELU6")


def _follow(maker: Node, readers: Mapping[Tensor | None, Sequence[Node]]) -> _Conduit | None:
    """None if the layer's channels reach anything that cannot take a factor for each."""
    channels = maker.outputs[0].shape[-1]
    tensors = [maker.outputs[0]]
    found = []
    for tensor in tensors:
        for node in readers.get(tensor, ()):
            if node.inputs[0] is not tensor:
                return None
            if node.kind in PLAIN_KINDS:
                found.append(node)
            elif _keeps_channels(node, channels):
                tensors.append(node.outputs[0])
            else:
                return None
    return _Conduit(maker, tensors, found)


def _keeps_channels(node: Node, channels: int) -> bool:
    """Whether the channels stay apart, and stay innermost. A flattened image's are in turns."""
    source = node.inputs[0]
    if node.kind not in _CHANNELWISE or not _commutes(node) or source is None:
        return False
    last_size = node.outputs[0].shape[-1] if node.outputs[0].shape else 1
    if node.kind == "MEAN":
        axes = node.inputs[1].data if node.inputs[1] else None
        rank = len(source.shape)
        return axes is not None and rank - 1 not in axes % rank
    if node.kind == "PAD":
        return last_size == source.shape[-1]
    return last_size % channels == 0


def _channel_axis(node: Node) -> int:
    return traits_of(node.kind).weighted[0].channel_axis or 0


def _times(tensor: Tensor | None, factors: Array, axis: int) -> Tensor | None:
    if tensor is None or tensor.data is None:
        return tensor
    scaled = np.moveaxis(np.moveaxis(tensor.data, axis, -1) * factors, -1, axis)
    return replace(tensor, data=np.ascontiguousarray(scaled, tensor.dtype))


def _scaling_outputs(node: Node, factors: Array) -> Node:
    source, weights, *bias = node.inputs
    weights = _times(weights, factors, _channel_axis(node))
    return replace(node, inputs=(source, weights, *(_times(each, factors, -1) for each in bias)))


def _scaling_inputs(node: Node, factors: Array) -> Node:
    source, weights, *bias = node.inputs
    assert source is not None and weights is not None
    # A depthwise layer may have several weights for each input channel, side by side.
    by_input = np.resize(factors, source.shape[-1])
    by_weight = np.repeat(by_input, weights.shape[-1] // source.shape[-1])
    return replace(node, inputs=(source, _times(weights, by_weight, -1), *bias))
