"""From a float graph and its ranges to an int8 graph, as TFLite's int8 specification asks."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from tinykiln.conversion.playback import States
from tinykiln.conversion.quantize import ranges, tables
from tinykiln.conversion.quantize.calibrate import Extents
from tinykiln.conversion.quantize.weights import grids
from tinykiln.model.graph import FLOAT, Array, Graph, Node, Tensor
from tinykiln.model.graph.model import STARTS_FROM_ZERO
from tinykiln.model.operators import traits_of
from tinykiln.model.operators.traits import Scaling, WeightedOperands

#: Leaves a 32-bit sum room for the products.
_MOST_BIAS = 2**30
#: A channel that training emptied still needs a scale: this share of the largest, or this much.
_LEAST_CHANNEL_SHARE = 2**-20
_LEAST_WEIGHT_SCALE = 1e-14
#: An LSTM's int16 cell holds values up to a power of two between these.
_LEAST_CELL_REACH = 8
_MOST_CELL_REACH = 64
_LSTM_INTERMEDIATES = 5

#: Weights and their bias.
_Filter = tuple[Tensor, Tensor | None]


def to_int8(
    graph: Graph, extents: Extents, states: States, *, rescales_joins: bool = False
) -> tuple[Graph, Mapping[Tensor, Tensor]]:
    """The new graph, and the int8 tensor that stands for each computed float one."""
    scalings = ranges.choose(graph, extents, states, rescales_joins=rescales_joins)
    counterparts = {tensor: _quantized(tensor, scaling) for tensor, scaling in scalings.items()}
    converter = _Converter(counterparts, extents)
    result = replace(
        graph,
        nodes=tuple(new for node in graph.nodes for new in converter.nodes(node)),
        inputs={name: counterparts.get(each, each) for name, each in graph.inputs.items()},
        outputs={name: counterparts.get(each, each) for name, each in graph.outputs.items()},
    )
    return result, counterparts


def with_intermediates(node: Node) -> Node:
    """Desktop TFLite takes an LSTM's hidden scale from the last of some empty tensors."""
    if traits_of(node.kind).cell_state is None:
        return node
    scaling = Scaling(node.outputs[0].scale, node.outputs[0].zero_point)
    empty = Tensor("", (0,), FLOAT)
    intermediates = tuple(_quantized(empty, scaling) for _ in range(_LSTM_INTERMEDIATES))
    return replace(node, intermediates=intermediates)


def _quantized(like: Tensor, scaling: Scaling, dtype: DTypeLike = np.int8) -> Tensor:
    return _scaled(like, np.array([scaling.scale]), scaling.zero_point, dtype)


def _scaled(
    like: Tensor, scales: Array, zero_point: int, dtype: DTypeLike, axis: int = 0
) -> Tensor:
    """An integer tensor with the shape of `like`, and its constant or initial values."""
    zero_points = np.full(len(scales), zero_point)
    tensor = Tensor("", like.shape, np.dtype(dtype), scales.astype(np.float32), zero_points, axis)

    def integers(values: Array | None) -> Array | None:
        if values is None:
            return None
        steps = np.round(values.astype(np.float64) / tensor.along_quantized_axis(tensor.scales))
        bounds = np.iinfo(tensor.dtype)
        return np.asarray(np.clip(steps + zero_point, bounds.min, bounds.max), tensor.dtype)

    return replace(tensor, data=integers(like.data), initial=integers(like.initial))


def _filter(weights: Tensor, bias: Tensor | None, input_scale: float, axis: int | None) -> _Filter:
    """Symmetric weights, with a scale for each channel along `axis`, and their int32 bias."""
    assert weights.data is not None
    rows = grids.channel_rows(weights.data, axis)
    scales = grids.trained_scales(rows)
    if scales is None or grids.is_on_int8_grid(rows):
        scales = abs(rows).max(axis=1).astype(np.float64) / 127
    has_learnt_scales = len(weights.scales) in (1, len(scales)) and not weights.zero_points.any()
    if has_learnt_scales:
        scales = weights.scales.astype(np.float64)
    per_channel = len(scales) > 1
    scales = np.maximum(scales, max(scales.max() * _LEAST_CHANNEL_SHARE, _LEAST_WEIGHT_SCALE))
    if bias is not None and bias.data is not None:
        # With finer scales than these, the bias would overflow.
        least = abs(bias.data) / (input_scale * _MOST_BIAS)
        scales = np.maximum(scales, least if per_channel else least.max())
    quantized_axis = axis if per_channel and axis is not None else 0
    result = _scaled(weights, scales, 0, np.int8, quantized_axis)
    if bias is None:
        return result, None
    return result, _scaled(bias, result.scales * np.float32(input_scale), 0, np.int32)


class _Converter:
    """Converts one node at a time. Nodes that use a constant at one scale share the result."""

    def __init__(self, counterparts: Mapping[Tensor, Tensor], extents: Extents) -> None:
        self._counterparts = counterparts
        self._extents = extents
        self._constants: dict[tuple[Tensor, Scaling], Tensor] = {}
        self._filters: dict[tuple[Tensor, Tensor | None, float], _Filter] = {}

    def nodes(self, node: Node) -> Iterator[Node]:
        """The node in int8, after any that prepare its inputs."""
        traits = traits_of(node.kind)
        outputs = tuple(self._counterparts.get(each, each) for each in node.outputs)
        inputs = [
            None if each is None else self._counterparts.get(each, each) for each in node.inputs
        ]
        if traits.hidden_state is not None and traits.cell_state is not None:
            yield from self._lstm(node, inputs, outputs[0], traits.hidden_state, traits.cell_state)
            return
        if tables.TABLE in node.options:
            yield from tables.looked_up(replace(node, inputs=tuple(inputs), outputs=outputs))
            return
        for operands in traits.weighted:
            self._quantize_weights(inputs, operands)
        required = ranges.scaling_of(outputs[0]) if traits.keeps_scale else None
        for position, tensor in enumerate(inputs):
            if tensor is None:
                continue
            if tensor.dtype == FLOAT and tensor.data is not None:
                own = ranges.scaling_of(tensor) if len(tensor.scales) == 1 else None
                scaling = required or own or ranges.spanning(tensor.data.min(), tensor.data.max())
                inputs[position] = self._constant(tensor, scaling)
            elif required and ranges.scaling_of(tensor) not in (None, required):
                rescaled = _quantized(tensor, required)
                yield Node("QUANTIZE", node.name, (tensor,), (rescaled,), {})
                inputs[position] = rescaled
        yield replace(node, inputs=tuple(inputs), outputs=outputs)

    def _constant(self, tensor: Tensor, scaling: Scaling) -> Tensor:
        if (tensor, scaling) not in self._constants:
            self._constants[tensor, scaling] = _quantized(tensor, scaling)
        return self._constants[tensor, scaling]

    def _quantize_weights(self, inputs: list[Tensor | None], operands: WeightedOperands) -> None:
        """Replaces weights and bias in `inputs`. Computed ones are left for the refusals."""
        if operands.bias == len(inputs):
            inputs.append(None)
        source = inputs[operands.source]
        weights = inputs[operands.weights]
        bias = None if operands.bias is None else inputs[operands.bias]
        if source is None or len(source.scales) == 0 or weights is None or weights.data is None:
            return
        if bias is not None and bias.data is None:
            return
        key = (weights, bias, source.scale)
        if key not in self._filters:
            self._filters[key] = _filter(weights, bias, source.scale, operands.channel_axis)
        inputs[operands.weights], bias = self._filters[key]
        if operands.bias is not None:
            inputs[operands.bias] = bias

    def _lstm(
        self, node: Node, inputs: list[Tensor | None], output: Tensor, hidden_at: int, cell_at: int
    ) -> Iterator[Node]:
        float_hidden = node.inputs[hidden_at]
        float_cell = node.inputs[cell_at]
        assert float_hidden is not None and float_cell is not None
        output_scaling = Scaling(output.scale, output.zero_point)
        hidden = _quantized(float_hidden, output_scaling)
        inputs[hidden_at] = hidden
        cell = _quantized(float_cell, self._cell_scaling(float_cell), np.int16)
        inputs[cell_at] = cell
        for operands in traits_of(node.kind).weighted:
            self._quantize_weights(inputs, operands)
        if node.options.get(STARTS_FROM_ZERO):
            # The operator itself keeps its state from one invoke to the next.
            for state in (hidden, cell):
                zeros = replace(state, data=np.zeros(state.shape), initial=None)
                source = _quantized(zeros, Scaling(state.scale, 0))
                yield Node("QUANTIZE", node.name, (source,), (state,), {})
        yield with_intermediates(replace(node, inputs=tuple(inputs), outputs=(output,)))

    def _cell_scaling(self, cell: Tensor) -> Scaling:
        """Only the values at the end of each invoke were seen, so it gets twice their range."""
        reach = 2 * abs(self._extents[cell]).max()
        reach = min(max(reach, _LEAST_CELL_REACH), _MOST_CELL_REACH)
        return Scaling(2.0 ** math.ceil(math.log2(reach)) / 2**15, 0)
