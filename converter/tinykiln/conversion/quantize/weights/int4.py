"""Where TFLite Micro takes int4 weights, and in what form."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from tinykiln.conversion.quantize.weights.sharing import with_equal_weights_shared
from tinykiln.model.graph import Graph, Node, Tensor, constant
from tinykiln.model.layers import Filter, Net, height_of
from tinykiln.model.layers.prune import prune_channels
from tinykiln.model.operators import lower, traits_of
from tinykiln.model.operators.conv import int4_hazard

#: The share of the weights that may keep 8 bits, when 4 are asked for. A first layer, a last one or
#: a bottleneck often loses more than all the rest, and saves hardly anything.
SPARED_SHARE = 0.05
#: The quickest kernels store an 8-bit depthwise layer in several bytes for each of its weights.
_DEPTHWISE_WIDENING = 4


def narrowable(graph: Graph) -> list[Tensor]:
    """The 8-bit weights that could have 4 bits, in the order that they are first used."""
    verdicts: dict[Tensor, bool] = {}
    for node in graph.nodes:
        for position, tensor in enumerate(node.inputs):
            if tensor is not None and tensor.data is not None and tensor.bits == 8:
                is_taken = position == 1 and _takes_int4(node)
                verdicts[tensor] = verdicts.get(tensor, True) and is_taken
    return [tensor for tensor, verdict in verdicts.items() if verdict]


def _takes_int4(node: Node) -> bool:
    """Whether every build of TFLite Micro runs the node rightly with int4 weights."""
    source = node.inputs[0]
    if traits_of(node.kind).int4_version is None or source is None:
        return False
    return source.data is None and source.dtype == np.int8 and int4_hazard(node) is None


def most_saving(graph: Graph) -> int:
    """The bytes of the file that 4 bits would save if every layer that can have them did."""
    return sum(weights.size // 2 for weights in narrowable(graph))


def savings(graph: Graph) -> dict[Tensor, int]:
    """The bytes that 4 bits would save of each of the `narrowable` weights, once it is compiled.

    The compiler stores equal weights once, and removes dead channels, which can be most of all.
    """
    graph = with_equal_weights_shared(graph)
    whole = Net.of(lower(graph), graph.inputs.values(), graph.outputs.values())
    pruned = prune_channels(whole, multiple=1)
    alive = {
        old.name: new.weights.size / old.weights.size
        for old, new in zip(whole.layers, pruned.layers, strict=True)
        if isinstance(old, Filter) and isinstance(new, Filter)
    }
    names = {tensor: node.name for node in graph.nodes for tensor in node.inputs}
    return {
        weights: math.ceil(weights.size / 2 * alive.get(names[weights], 1))
        for weights in narrowable(graph)
    }


def shares(graph: Graph) -> dict[Tensor, float]:
    """For each of the `narrowable` weights, its share of them all: in the file, or once compiled.

    It is the greater of the two, so that sparing a small share keeps both small.
    """
    depthwise = {node.inputs[1] for node in graph.nodes if node.kind == "DEPTHWISE_CONV_2D"}
    compiled = {
        weights: saving * (_DEPTHWISE_WIDENING if weights in depthwise else 1)
        for weights, saving in savings(graph).items()
    }
    all_in_file = sum(weights.size for weights in compiled)
    all_compiled = sum(compiled.values())
    return {
        weights: max(weights.size / all_in_file, saving / all_compiled)
        for weights, saving in compiled.items()
    }


def is_narrow_enough(graph: Graph) -> bool:
    """Whether no more of its weights have 8 bits than may, when 4 are asked for."""
    tensors = {tensor for node in graph.nodes for tensor in node.inputs if tensor is not None}
    saved = sum(tensor.size // 2 for tensor in tensors if tensor.is_int4)
    left = most_saving(graph)
    return left <= SPARED_SHARE * (saved + left)


def share_with_8_bits(graph: Graph) -> float:
    """Of the weights of all layers, whether or not they could have 4 bits."""
    operands = {
        tensor
        for node in graph.nodes
        for weighted in traits_of(node.kind).weighted
        for tensor in node.inputs[weighted.weights : weighted.weights + 1]
    }
    weights = [each for each in operands if each is not None and each.data is not None]
    narrow = sum(each.size for each in weights if each.is_int4)
    return 1 - narrow / max(sum(each.size for each in weights), 1)


def for_tflite_micro(graph: Graph) -> tuple[Graph, Mapping[Tensor, Tensor]]:
    """Rewrites each dense layer whose int4 weights have several scales as a 1x1 convolution.

    TFLite Micro refuses those in FULLY_CONNECTED. Both compile to the same code. The result also
    gives, for each such layer's output, the convolution's, since only that one may be left.
    """
    rewriter = _DenseRewriter()
    nodes = [new for node in graph.nodes for new in rewriter.nodes(node)]
    read = {tensor for node in nodes for tensor in node.inputs} | set(graph.outputs.values())
    unread = set(rewriter.images) - read
    kept = tuple(node for node in nodes if unread.isdisjoint(node.outputs))
    return replace(graph, nodes=kept), rewriter.images


class _DenseRewriter:
    def __init__(self) -> None:
        #: For the output of each layer that was rewritten, the same values as an image.
        self.images: dict[Tensor, Tensor] = {}
        self._filters: dict[Tensor, Tensor] = {}

    def nodes(self, node: Node) -> Iterator[Node]:
        if traits_of(node.kind).int4_by_channel:
            yield node
            return
        source, weights, *bias = node.inputs
        assert source is not None and weights is not None
        if not weights.is_int4 or weights.data is None or len(weights.scales) == 1:
            yield node
            return

        (output,) = node.outputs
        units, depth = weights.shape
        height = height_of(output.shape)
        pixels = (1, height, math.prod(output.shape[:-1]) // height)
        image = self.images.get(source, source)
        if image.shape != (*pixels, depth):
            flat, image = image, replace(image, shape=(*pixels, depth))
            yield _reshape(node.name, flat, image)

        shape = (units, 1, 1, depth)
        reshaped = replace(weights, shape=shape, data=weights.data.reshape(shape))
        inputs = (image, self._filters.setdefault(weights, reshaped), *bias)
        self.images[output] = replace(output, shape=(*pixels, units))
        options = {
            "padding": "VALID",
            "stride_h": 1,
            "stride_w": 1,
            "fused_activation_function": node.options.get("fused_activation_function", "NONE"),
        }
        yield Node("CONV_2D", node.name, inputs, (self.images[output],), options)
        yield _reshape(node.name, self.images[output], output)


def _reshape(name: str, source: Tensor, output: Tensor) -> Node:
    return Node("RESHAPE", name, (source, constant(output.shape, np.int32)), (output,), {})
