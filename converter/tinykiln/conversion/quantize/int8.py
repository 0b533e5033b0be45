"""A float graph and its ranges to an int8 graph, as TFLite's quantization specification asks."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tinykiln.conversion.quantize import ranges
from tinykiln.conversion.quantize.calibrate import Extents
from tinykiln.conversion.quantize.flatbuffer import FLOAT
from tinykiln.conversion.quantize.ranges import Scaling
from tinykiln.conversion.quantize.rewrites import LSTM
from tinykiln.model.graph import Array, Graph, Node, Tensor

#: The positions of the input and the bias, and the weights' axis of output channels.
_WEIGHTED = {
    "CONV_2D": (0, 2, 0),
    "DEPTHWISE_CONV_2D": (0, 2, 3),
    "FULLY_CONNECTED": (0, 2, 0),
    "TRANSPOSE_CONV": (2, 3, 0),
}
#: Leaves a 32-bit sum room for the products.
_MOST_BIAS = 2**30


def to_int8(graph: Graph, extents: Extents) -> tuple[Graph, Mapping[Tensor, Tensor]]:
    """The new graph, and the int8 tensor that stands for each computed float one."""
    twins = {t: _tensor(t, scaling) for t, scaling in ranges.choose(graph, extents).items()}
    converter = _Converter(twins, extents)
    result = replace(
        graph,
        nodes=tuple(new for node in graph.nodes for new in converter.nodes(node)),
        inputs={name: twins.get(tensor, tensor) for name, tensor in graph.inputs.items()},
        outputs={name: twins.get(tensor, tensor) for name, tensor in graph.outputs.items()},
    )
    return result, twins


def _tensor(like: Tensor, scaling: Scaling, dtype: Any = np.int8) -> Tensor:
    return _scaled(like, np.array([scaling.scale]), scaling.zero_point, dtype)


def _scaled(like: Tensor, scales: Array, zero_point: int, dtype: Any, axis: int = 0) -> Tensor:
    scales, data = scales.astype(np.float32), like.data
    if data is not None:
        along = scales.reshape([-1 if each == axis else 1 for each in range(data.ndim)])
        steps = np.round(data.astype(np.float64) / along) + zero_point
        data = np.clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    zero_points = np.full(len(scales), zero_point)
    return Tensor(
        "", like.shape, np.dtype(dtype), scales, zero_points, axis, data, None, like.initial
    )


def _scaling(tensor: Tensor) -> Scaling:
    return Scaling(tensor.scale, tensor.zero_point)


def _filter(
    weights: Tensor, bias: Tensor | None, input_scale: float, axis: int | None
) -> tuple[Tensor, Tensor | None]:
    """Symmetric weights, with a scale for each channel along `axis`, and their int32 bias."""
    assert weights.data is not None
    others = tuple(each for each in range(weights.data.ndim) if each != axis)
    scales = np.atleast_1d(abs(weights.data).max(axis=others)).astype(np.float64) / 127
    if len(weights.scales) in (1, len(scales)) and not weights.zero_points.any():
        scales = weights.scales.astype(np.float64)
    # A channel that training emptied would otherwise have no scale, or a bias that overflows.
    scales = np.maximum(scales, max(scales.max() * 2**-20, 1e-14))
    if bias is not None and bias.data is not None:
        least = abs(bias.data) / (input_scale * _MOST_BIAS)
        scales = np.maximum(scales, least if len(scales) > 1 else least.max())
    result = _scaled(weights, scales, 0, np.int8, axis or 0 if len(scales) > 1 else 0)
    return result, bias and _scaled(bias, result.scales * np.float32(input_scale), 0, np.int32)


class _Converter:
    def __init__(self, twins: dict[Tensor, Tensor], extents: Extents) -> None:
        self._twins, self._extents = twins, extents
        self._made: dict[tuple[object, ...], Any] = {}

    def nodes(self, node: Node) -> Iterator[Node]:
        outputs = tuple(self._twins.get(tensor, tensor) for tensor in node.outputs)
        if node.kind == LSTM:
            yield from self._lstm(replace(node, outputs=outputs))
            return
        inputs = [tensor and self._twins.get(tensor, tensor) for tensor in node.inputs]
        if node.kind in _WEIGHTED:
            self._weigh(inputs, *_WEIGHTED[node.kind])
        shared = node.kind in ranges.ONE_SCALE and len(outputs[0].scales)
        for position, tensor in enumerate(inputs):
            if tensor and tensor.dtype == FLOAT and tensor.data is not None:
                own = Scaling.spanning(tensor.data.min(), tensor.data.max())
                scaling = _scaling(outputs[0]) if shared else own
                key = (tensor, scaling)
                inputs[position] = self._made.setdefault(key, _tensor(tensor, scaling))
            elif (
                tensor
                and shared
                and len(tensor.scales)
                and _scaling(tensor) != _scaling(outputs[0])
            ):
                inputs[position] = rescaled = _tensor(tensor, _scaling(outputs[0]))
                yield Node("QUANTIZE", node.name, (tensor,), (rescaled,), {})
        yield replace(node, inputs=tuple(inputs), outputs=outputs)

    def _weigh(self, inputs: list[Tensor | None], x_at: int, bias_at: int, axis: int) -> None:
        x, weights, bias = inputs[x_at], inputs[1], (*inputs, None)[bias_at]
        if not (x and len(x.scales) and weights) or weights.data is None:
            return
        if bias and bias.data is None:
            return
        if (key := (weights, bias, x.scale)) not in self._made:
            self._made[key] = _filter(weights, bias, x.scale, axis)
        inputs[1], inputs[bias_at : bias_at + 1] = self._made[key][0], [self._made[key][1]]

    def _lstm(self, node: Node) -> Iterator[Node]:
        inputs: list[Any] = list(node.inputs)
        inputs[0], output = self._twins[inputs[0]], node.outputs[0]
        for gate in range(4):
            fed, recurrent, bias = 1 + gate, 5 + gate, 12 + gate
            inputs[fed], inputs[bias] = _filter(inputs[fed], inputs[bias], inputs[0].scale, None)
            inputs[recurrent], _ = _filter(inputs[recurrent], None, output.scale, None)
        # Only the cell's last values were seen, so it gets twice their range, from 8 up to 64.
        reach = min(max(2 * abs(self._extents[inputs[19]]).max(), 8), 64)
        cell = Scaling(2.0 ** math.ceil(math.log2(reach) - 15), 0)
        states = _tensor(inputs[18], _scaling(output)), _tensor(inputs[19], cell, np.int16)
        inputs[18:20] = states
        # The operator keeps its state from one invoke to the next, where Keras starts from zero.
        for state in () if node.options["stateful"] else states:
            zeros = replace(state, data=np.zeros(state.shape), initial=None)
            yield Node(
                "QUANTIZE", node.name, (_tensor(zeros, Scaling(state.scale, 0)),), (state,), {}
            )
        # Desktop TFLite takes the hidden state's scale from the last of five unused tensors.
        unused = [_tensor(Tensor("", (0,), FLOAT), _scaling(output)) for _ in range(5)]
        yield replace(node, inputs=tuple(inputs), options={**node.options, "intermediates": unused})
