"""Joins the layers that TensorFlow's converter leaves in pieces, in forms that suit int8."""

from dataclasses import replace

import numpy as np

from tinykiln.conversion.quantize.links import (
    ACTIVATION,
    Links,
    is_plain,
    reshaping,
    with_replacements,
)
from tinykiln.conversion.quantize.rewrites import Replacement
from tinykiln.conversion.quantize.tables import LOOKED_UP, TABLE
from tinykiln.model.graph import FLOAT, Array, Graph, Node, Tensor, constant

_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
#: A curve is known by its values at these points, on either side of zero.
_PROBES = np.array([0.25, 1.0, 3.0])
_LONGEST_CURVE = 8
_ARITHMETIC = {"ADD": np.add, "MUL": np.multiply, "SUB": np.subtract}


def fused(graph: Graph) -> Graph:
    for fuse in (_dilated_convolution, _with_bias, _exponential_unit, _softplus, _looked_up):
        links = Links(graph)
        replacements: dict[Node, list[Node]] = {}
        for node in graph.nodes:
            replacements |= fuse(node, links)
        graph = with_replacements(graph, replacements)
    return graph


def _dilated_convolution(node: Node, links: Links) -> dict[Node, list[Node]]:
    """SPACE_TO_BATCH_ND, a convolution and BATCH_TO_SPACE_ND are one dilated convolution."""
    if node.kind != "SPACE_TO_BATCH_ND":
        return {}
    image, conv = links.after_reshapes(node.outputs[0])
    if conv is None or conv.kind not in _CONVOLUTIONS or conv.inputs[0] is not image:
        return {}
    _, last = links.after_reshapes(conv.outputs[0])
    if last is None or last.kind != "BATCH_TO_SPACE_ND" or not _is_dense_and_valid(conv):
        return {}
    x = node.inputs[0]
    settings = [_values(tensor) for tensor in (*node.inputs[1:], *last.inputs[1:])]
    block, paddings, last_block, crops = settings
    if x is None or block is None or paddings is None or crops is None:
        return {}
    if block.tolist() != np.asarray(last_block).tolist() or (crops > paddings).any():
        return {}

    # What is cropped from the result need not be padded.
    spatial = [*zip(x.shape[1:-1], block.tolist(), (paddings - crops).tolist(), strict=True)]
    lengths = list(last.outputs[0].shape[1:-1])
    if len(spatial) == 1:
        # A sequence goes through the convolution as an image of one row, or else of one column.
        place = 0 if image.shape[1] == 1 else 1
        spatial.insert(place, (1, 1, [0, 0]))
        lengths.insert(place, 1)
    sizes, dilations, margins = zip(*spatial, strict=True)
    padded_sizes = [size + sum(margin) for size, margin in zip(sizes, margins, strict=True)]
    whole = Tensor("", (x.shape[0], *sizes, x.shape[-1]), FLOAT)
    padded = Tensor("", (x.shape[0], *padded_sizes, x.shape[-1]), FLOAT)
    result = replace(conv.outputs[0], shape=(x.shape[0], *lengths, conv.outputs[0].shape[-1]))
    nodes = [reshaping(conv.name, x, whole)]
    if padded.shape != whole.shape:
        table = constant([[0, 0], *margins, [0, 0]], np.int32)
        nodes.append(Node("PAD", conv.name, (whole, table), (padded,), {}))
    options = {**conv.options, "dilation_h_factor": dilations[0], "dilation_w_factor": dilations[1]}
    inputs = (nodes[-1].outputs[0], *conv.inputs[1:])
    nodes.append(Node(conv.kind, conv.name, inputs, (result,), options))
    return {last: [*nodes, reshaping(conv.name, result, last.outputs[0])]}


def _is_dense_and_valid(conv: Node) -> bool:
    names = ("stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor")
    is_dense = all(conv.options.get(name) == 1 for name in names)
    return is_dense and conv.options.get("padding") == "VALID"


def _values(tensor: Tensor | None) -> Array | None:
    return None if tensor is None else tensor.data


def _with_bias(node: Node, links: Links) -> dict[Node, list[Node]]:
    """A bias that is added after a layer's reshapes joins the layer, and saves a rounding."""
    if node.kind not in (*_CONVOLUTIONS, "FULLY_CONNECTED") or not is_plain(node):
        return {}
    output = node.outputs[0]
    reshaped, add = links.after_reshapes(output)
    # Where the file has a range for the sum without its bias, it was trained or calibrated so.
    if add is None or add.kind != "ADD" or len(output.scales) or len(reshaped.scales):
        return {}
    added = _values(add.inputs[1] if add.inputs[0] is reshaped else add.inputs[0])
    channels = output.shape[-1:]
    if added is None or added.shape[-1:] != channels or (added.size,) != channels:
        return {}
    x, weights, bias, *_ = (*node.inputs, None)
    if reshaped.shape[-1:] != channels or (bias is not None and bias.data is None):
        return {}
    total = constant(added.ravel() + (0 if bias is None or bias.data is None else bias.data))
    options = {**node.options, ACTIVATION: add.options.get(ACTIVATION, "NONE")}
    result = add.outputs[0]
    if result.shape == output.shape:
        return {add: [Node(node.kind, node.name, (x, weights, total), (result,), options)]}
    biased = replace(output)
    layer = Node(node.kind, node.name, (x, weights, total), (biased,), options)
    return {add: [layer, reshaping(node.name, biased, result)]}


def _exponential_unit(node: Node, links: Links) -> dict[Node, list[Node]]:
    """SELU, and ELU with an alpha, choose by the sign between a line and an exponential."""
    test = links.maker(node.inputs[0], "GREATER") if node.kind.startswith("SELECT") else None
    if test is None:
        return {}
    x = test.inputs[0]
    threshold = _values(test.inputs[1])
    result = node.outputs[0]
    if x is None or x.shape != result.shape or threshold is None or threshold.any():
        return {}
    slope = _factor(_curve(node.inputs[1], x, _PROBES, links), _PROBES)
    alpha = _factor(_curve(node.inputs[2], x, -_PROBES, links), np.expm1(-_PROBES))
    if slope is None or alpha is None:
        return {}
    new = Replacement(node)
    above = new.add("MUL", new.add("RELU", x), constant(slope))
    below = new.add("MUL", new.add("ELU", new.add("MINIMUM", x, constant(0))), constant(alpha))
    new.add("ADD", above, below)
    return {node: new.nodes()}


def _softplus(node: Node, links: Links) -> dict[Node, list[Node]]:
    """`log(exp(x) + 1)` is `relu(x) - log(sigmoid(abs(x)))`, whose parts all fit int8 well."""
    total = links.maker(node.inputs[0], "ADD") if node.kind == "LOG" else None
    power = links.maker(total.inputs[0], "EXP") if total else None
    if total is None or power is None:
        return {}
    x = power.inputs[0]
    added = _values(total.inputs[1])
    if x is None or x.shape != node.outputs[0].shape or added is None or (added != 1).any():
        return {}
    new = Replacement(node)
    bend = new.add("LOG", new.add("LOGISTIC", new.add("ABS", x)))
    new.add("SUB", new.add("RELU", x), bend)
    return {node: new.nodes()}


def _looked_up(node: Node, _links: Links) -> dict[Node, list[Node]]:
    """A function that has no int8 kernel becomes a table of its results."""
    if node.kind not in LOOKED_UP:
        return {}
    return {node: [replace(node, options={TABLE: LOOKED_UP[node.kind]})]}


def _curve(tensor: Tensor | None, x: Tensor, points: Array, links: Links) -> Array | None:
    """The values of `tensor` where `x` has these, if it is a short chain of functions of `x`."""
    chain: list[Node] = []
    while tensor is not x and len(chain) < _LONGEST_CURVE:
        node = links.maker(tensor, "ELU", "EXP", *_ARITHMETIC)
        if node is None:
            return None
        chain.append(node)
        tensor = node.inputs[0]
    for node in reversed(chain):
        if node.kind == "EXP":
            points = np.exp(points)
        elif node.kind == "ELU":
            points = np.where(points > 0, points, np.expm1(points))
        elif (other := _values(node.inputs[1])) is not None and other.size == 1:
            points = _ARITHMETIC[node.kind](points, other.item())
        else:
            return None
    return points if tensor is x else None


def _factor(values: Array | None, pattern: Array) -> float | None:
    """The number that `pattern` is multiplied by to give `values`, if there is one."""
    if values is None:
        return None
    ratios = values / pattern
    return float(ratios[0]) if np.allclose(ratios, ratios[0], rtol=1e-5, atol=0) else None
