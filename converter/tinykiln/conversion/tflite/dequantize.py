"""Makes a float graph of one that is partly or wholly quantized, or that has float16 weights.

A tensor that was int8 or uint8 keeps its range, as the scale and zero point of a float tensor. The
quantizer keeps to those, so the layers that were int8 come out as they went in.
"""

from dataclasses import replace

import numpy as np

from tinykiln.conversion.quantize import cleanups, ranges
from tinykiln.conversion.quantize.links import ACTIVATION
from tinykiln.conversion.unquantized import CONVERSIONS
from tinykiln.model.graph import FLOAT, Array, Graph, Node, Tensor
from tinykiln.model.operators import traits_of
from tinykiln.model.operators.traits import Scaling, WeightedOperands

#: An unsigned range is the same range as a signed one, this many steps along.
_UNSIGNED_SHIFT = 128
#: The operators that apply their fused activation last. An LSTM's is a part of its cell.
_CLAMPING = ("ADD", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "MUL", "SUB")
#: The operands of an SVDF's second product. The quantizer never sees that operator.
_SVDF_OPERANDS = (
    WeightedOperands(weights=1, source=0, bias=None, channel_axis=None),
    WeightedOperands(weights=2, source=4, bias=3, channel_axis=None),
)


def dequantized(graph: Graph) -> Graph:
    floats = _Floats()
    inputs = {name: floats.of(tensor) for name, tensor in graph.inputs.items()}
    nodes = tuple(floats.node(node) for node in graph.nodes)
    outputs = {name: floats.of(tensor) for name, tensor in graph.outputs.items()}
    return _without_conversions(replace(graph, nodes=nodes, inputs=inputs, outputs=outputs))


def is_quantized(tensor: Tensor) -> bool:
    """Whether its integers stand for real values. Indices and raw pixels have no scale."""
    is_narrow = tensor.dtype.kind in "iu" and tensor.dtype.itemsize <= 2
    usable = np.isfinite(tensor.scales) & (tensor.scales >= 0)
    return bool(is_narrow and usable.all() and tensor.scales.any() and _scales_fit(tensor))


def _scales_fit(tensor: Tensor) -> bool:
    if len(tensor.scales) == 1:
        return True
    axis = tensor.quantized_axis
    is_axis = tensor.data is not None and 0 <= axis < len(tensor.shape)
    return is_axis and tensor.shape[axis] == len(tensor.scales)


class _Floats:
    """Makes the float form of each tensor, once."""

    def __init__(self) -> None:
        self._made: dict[Tensor, Tensor] = {}

    def of(self, tensor: Tensor) -> Tensor:
        if tensor not in self._made:
            self._made[tensor] = _float_tensor(tensor)
        return self._made[tensor]

    def node(self, node: Node) -> Node:
        inputs = [None if tensor is None else self.of(tensor) for tensor in node.inputs]
        stored = dict(enumerate(node.inputs))
        for operands in _SVDF_OPERANDS if node.kind == "SVDF" else traits_of(node.kind).weighted:
            source = stored.get(operands.source)
            weights = stored.get(operands.weights)
            if source is None or weights is None or not is_quantized(weights):
                continue
            if weights.dtype == np.uint8 and weights.data is not None:
                inputs[operands.weights] = _from_unsigned(weights, source, operands.channel_axis)
            if operands.bias is not None and (bias := stored.get(operands.bias)):
                inputs[operands.bias] = _float_bias(bias, source, weights) or self.of(bias)
        outputs = tuple(self.of(tensor) for tensor in node.outputs)
        return _with_implied_activation(replace(node, inputs=tuple(inputs), outputs=outputs))


def _float_tensor(tensor: Tensor) -> Tensor:
    """The tensor itself, if it holds plain integers."""
    if tensor.dtype.kind != "f" and not is_quantized(tensor):
        return tensor

    def real(values: Array | None) -> Array | None:
        if values is None:
            return None
        if tensor.dtype.kind != "f":
            zero_points = _broadcastable(tensor, tensor.zero_points)
            values = (values - zero_points) * _broadcastable(tensor, tensor.scales)
        with np.errstate(over="ignore"):
            return np.asarray(values, FLOAT)

    with np.errstate(over="ignore"):
        plain = Tensor(
            tensor.name, tensor.shape, FLOAT, data=real(tensor.data), initial=real(tensor.initial)
        )
    if tensor.dtype.itemsize > 1:
        return plain
    zero_points = tensor.zero_points - (_UNSIGNED_SHIFT if tensor.dtype == np.uint8 else 0)
    if zero_points.min() < -128 or zero_points.max() > 127:
        return plain
    axis = tensor.quantized_axis
    return replace(plain, scales=tensor.scales, zero_points=zero_points, quantized_axis=axis)


def _broadcastable(tensor: Tensor, values: Array) -> Array:
    """One value for each of the tensor's scales, shaped to go with the tensor's own values."""
    return values.reshape(()) if len(values) == 1 else tensor.along_quantized_axis(values)


def _from_unsigned(weights: Tensor, source: Tensor, channel_axis: int | None) -> Tensor:
    """Float weights for uint8 ones, with the symmetric scales that lose least of them.

    A channel whose values all lie within 127 steps of zero keeps its scale, and so stays exact.
    """
    assert weights.data is not None
    if source.dtype == FLOAT:
        # TensorFlow 1 wrote the signed weights of a hybrid layer with the type uint8.
        signed = weights.data.view(np.int8)
        return _float_tensor(replace(weights, dtype=signed.dtype, data=signed))
    if len(weights.scales) > 1:
        return _float_tensor(weights)
    steps = np.abs(weights.data.astype(np.int64) - weights.zero_point)
    other_axes = tuple(axis for axis in range(steps.ndim) if axis != channel_axis)
    reach = np.atleast_1d(steps.max(axis=other_axes, initial=127))
    return replace(
        _float_tensor(weights),
        scales=(reach / 127 * weights.scale).astype(np.float32),
        zero_points=np.zeros(len(reach), np.int64),
        quantized_axis=channel_axis or 0,
    )


def _float_bias(bias: Tensor, source: Tensor, weights: Tensor) -> Tensor | None:
    """A kernel adds an integer bias to its products, whatever scale the file gives the bias."""
    if bias.data is None or bias.dtype.kind != "i" or not is_quantized(source):
        return None
    if len(weights.scales) not in (1, bias.size):
        return None
    with np.errstate(over="ignore"):
        values = (bias.data.ravel() * source.scale * weights.scales).astype(FLOAT)
    return Tensor(bias.name, values.shape, FLOAT, data=values)


def _with_implied_activation(node: Node) -> Node:
    """A converter drops a ReLU whose work the output's range does. Floats need it again."""
    if node.kind not in _CLAMPING or node.options.get(ACTIVATION) != "NONE" or not node.outputs:
        return node
    scaling = ranges.scaling_of(node.outputs[0])
    if scaling is None or scaling.zero_point != -128:
        return node
    ends_at_six = round(6 / scaling.scale) == 255
    return replace(node, options={**node.options, ACTIVATION: "RELU6" if ends_at_six else "RELU"})


def _without_conversions(graph: Graph) -> Graph:
    """Both ends of a conversion become one tensor, with the first range that either of them has."""
    aliases: dict[Tensor, Tensor] = {}
    kept = []
    for node in graph.nodes:
        source = node.inputs[0] if node.inputs else None
        changes_type = node.kind in (*CONVERSIONS, "CAST", "FAKE_QUANT") and len(node.outputs) == 1
        if (
            not changes_type
            or source is None
            or source.dtype != FLOAT
            or source.initial is not None
        ):
            kept.append(node)
            continue
        target = node.outputs[0]
        if target.dtype != FLOAT and node.kind == "CAST":
            kept.append(node)
            continue
        source = cleanups.resolved(source, aliases)
        scaling = _fake_scaling(node) if node.kind == "FAKE_QUANT" else ranges.scaling_of(target)
        if scaling and not len(source.scales):
            aliases[source] = replace(
                source,
                scales=np.array([scaling.scale], np.float32),
                zero_points=np.array([scaling.zero_point]),
            )
        aliases[target] = source
    return cleanups.with_aliases(graph, kept, aliases)


def _fake_scaling(node: Node) -> Scaling | None:
    """TensorFlow 1's quantization-aware training leaves its ranges in FAKE_QUANT operators."""
    ends = [node.options.get("min", 0.0), node.options.get("max", 0.0)]
    return ranges.spanning(*ends) if np.isfinite(ends).all() and ends[0] < ends[1] else None
