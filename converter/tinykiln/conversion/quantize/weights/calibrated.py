"""Rounds each layer in turn, so that on the samples its sums stay near to the original's.

A layer is given the inputs that the rounded layers before it give, and so makes up for their errors
as well as for its own.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeGuard

import numpy as np

from tinykiln.conversion.quantize.weights import grids, rounding
from tinykiln.conversion.quantize.weights.lockstep import Lockstep
from tinykiln.conversion.quantize.weights.observing import Observed, observe
from tinykiln.model.graph import Array, Graph, Node, Tensor
from tinykiln.model.operators import Program
from tinykiln.model.operators.base import Operator
from tinykiln.model.operators.conv import Convolution
from tinykiln.model.operators.dense import Dense
from tinykiln.model.operators.weighted import Weighted

#: For int8 weights, the real values that they were rounded from, where those are known.
Originals = Mapping[Tensor, Array]

#: The operators whose first two inputs are values and weights, with a bias as the third.
PLAIN_KINDS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
#: Weights that many nodes share, as the steps of an unrolled layer do, are observed at this many.
_MOST_USES = 16
#: Any 4-bit weights take only 16 values, so clusters are worth keeping only if they are fewer.
_MOST_INT4_CLUSTERS = 8
#: Each channel's scale is tried at these multiples of the one that suits plain rounding, or at as
#: many of the first as `_MOST_TRIED_WEIGHTS` allows.
_WIDENINGS = (1.04, 0.98, 1.1, 0.92, 1.17, 1.25)
_MOST_TRIED_WEIGHTS = 2**21
_MOST_BIAS = 2**31 - 1
#: A bias of this size leaves a 32-bit sum room for its shift and for the products.
_ROOMY_BIAS = 2**28
#: A new scale is at least this share of the old one, which another tool may have left at zero.
_LEAST_SCALE_SHARE = 2**-8
_LEAST_SCALE = 1e-20


class Rounded(NamedTuple):
    """New weights for a layer."""

    weights: Tensor
    #: The real value to add to each channel's bias.
    bias_shift: Array

    def apply(self, node: Node) -> Node:
        source, old, bias = (*node.inputs, None)[:3]
        assert source is not None and old is not None
        steps = self.bias_shift / (source.scale * self.weights.scales.astype(np.float64))
        if bias is not None and bias.data is not None:
            ratios = old.scales.astype(np.float64) / self.weights.scales
            steps = steps + bias.data.ravel() * ratios
        data = np.clip(np.round(steps), -_MOST_BIAS, _MOST_BIAS).astype(np.int32)
        scales = self.weights.scales * source.scales[0]
        bias = Tensor("", data.shape, data.dtype, scales, self.weights.zero_points, data=data)
        return replace(node, inputs=(source, self.weights, bias))

    def operator(self, op: Operator) -> Operator:
        return type(op)(self.apply(op.node))


def with_rounded(graph: Graph, rounded: Mapping[Tensor, Rounded]) -> Graph:
    """The graph with each of these weights replaced. Its computed tensors stay the same ones."""
    nodes = []
    for node in graph.nodes:
        weights = node.inputs[1] if node.kind in PLAIN_KINDS else None
        nodes.append(rounded[weights].apply(node) if weights and weights in rounded else node)
    return replace(graph, nodes=tuple(nodes))


def is_roundable(op: Operator) -> TypeGuard[Weighted]:
    return isinstance(op, Dense | Convolution)


@dataclass(frozen=True)
class Rounder:
    """Rounds some of a program's weights."""

    program: Program
    #: The weights to round, each with its bits.
    bits: Mapping[Tensor, int]
    originals: Originals

    def in_turn(self, samples: Lockstep) -> dict[Tensor, Rounded]:
        """Each layer also makes up for those before it. This uses the samples up."""
        return self._walk(samples, samples.fork())

    def each_alone(self, samples: Lockstep) -> dict[Tensor, Rounded]:
        """Each layer makes up only for its own errors. This uses the samples up."""
        return self._walk(samples, samples)

    def _walk(self, original: Lockstep, changed: Lockstep) -> dict[Tensor, Rounded]:
        watched = _watched_uses(self.program.operators, self.bits)
        seen: dict[Tensor, list[Observed]] = {}
        rounded: dict[Tensor, Rounded] = {}
        for position, op in enumerate(self.program.operators):
            stand_in = op
            if is_roundable(op) and position in watched.get(op.filter, ()):
                uses = watched[op.filter]
                rows = real_rows(op, self.originals)
                seen.setdefault(op.filter, []).append(
                    observe(op, rows, original, changed, len(uses))
                )
                if position == uses[-1]:
                    rounded[op.filter] = _round(op, rows, self.bits[op.filter], seen.pop(op.filter))
                    stand_in = rounded[op.filter].operator(op)
            if len(rounded) == len(watched):
                break
            changed.run(position, stand_in)
            if original is not changed:
                original.run(position, op)
        return rounded


def real_rows(op: Weighted, originals: Originals) -> Array:
    """The layer's real weights, with a row for each output channel."""
    if op.filter in originals:
        return grids.channel_rows(originals[op.filter], op.channel_axis)
    return grids.channel_rows(op.constant(1), op.channel_axis) * op.filter.scales[:, None]


def _watched_uses(
    operators: Sequence[Operator], weights: Collection[Tensor]
) -> dict[Tensor, list[int]]:
    """For each of the weights, the positions at which it is observed, ending with its last use."""
    uses: dict[Tensor, list[int]] = {}
    for position, op in enumerate(operators):
        if is_roundable(op) and op.filter in weights:
            uses.setdefault(op.filter, []).append(position)
    return {
        tensor: positions[:: -((len(positions) - 1) // _MOST_USES + 1)][::-1]
        for tensor, positions in uses.items()
    }


def _round(op: Weighted, rows: Array, bits: int, seen: Sequence[Observed]) -> Rounded:
    inputs = np.concatenate([each.inputs for each in seen], axis=1)
    shortfalls = np.concatenate([each.shortfalls for each in seen], axis=1)
    weights = rows.reshape(len(inputs), -1, rows.shape[1])
    bounds = grids.INT4_RANGE if bits == 4 else grids.INT8_RANGE
    least = _least_scales(op).reshape(*weights.shape[:2], 1)

    trained = _trained_scales(rows, bits)
    if trained is not None:
        # Equal weights must stay equal, so only the bias can make up for their errors.
        scales = np.maximum(trained.reshape(least.shape), least).astype(np.float32)
        whole, scales = np.round(weights / scales), scales[..., 0]
    else:
        clipped = rounding.clipped_scales(weights, rounding.variances(inputs), bounds)[..., None]
        if bits == 4:
            tried = clipped * _WIDENINGS[: max(_MOST_TRIED_WEIGHTS // rows.size, 1)]
        else:
            tried = np.resize(op.filter.scales, least.shape)
            # A layer that was given one scale keeps it, since more would take flash.
            if len(op.filter.scales) == op.channels:
                tried = np.concatenate([tried, clipped], axis=2)
        tried = np.maximum(tried, least).astype(np.float32)
        whole, scales = rounding.best_compensated(weights, inputs, shortfalls, bounds, tried)

    # What the sums still lack on average goes into the bias.
    errors = weights - whole * scales[..., None]
    shifts = []
    for each in seen:
        from_rounding = np.einsum("gci,gi->gc", errors, each.inputs.mean(axis=1))
        shifts.append(each.scale * (from_rounding + each.shortfalls.mean(axis=1)))
    return Rounded(_tensor(op, whole, scales.ravel(), bits), np.mean(shifts, axis=0).ravel())


def _trained_scales(rows: Array, bits: int) -> Array | None:
    if bits == 8:
        return grids.trained_scales(rows)
    reaches = grids.cluster_reaches(rows, _MOST_INT4_CLUSTERS)
    return None if reaches is None else reaches / grids.INT4_RANGE[1]


def _least_scales(op: Weighted) -> Array:
    """For each channel, a scale that leaves room for its bias, and that is never zero."""
    shares = np.clip(np.abs(op.bias) / _ROOMY_BIAS, _LEAST_SCALE_SHARE, 1)
    return np.asarray(np.maximum(op.filter.scales * shares, _LEAST_SCALE))


def on_its_grid(op: Weighted, originals: Originals) -> Rounded | None:
    """For weights that were trained to 4 bits, those very weights. None for any others."""
    rows = real_rows(op, originals)
    steps = grids.int4_steps(rows)
    return None if steps is None else _to_nearest(op, rows, steps)


def roughly(op: Weighted) -> Rounded:
    """4-bit weights that need no samples. They serve only to measure a model's size."""
    rows = real_rows(op, {})
    steps = _trained_scales(rows, 4)
    if steps is None:
        steps = rounding.clipped_scales(rows, np.ones(1), grids.INT4_RANGE)
    return _to_nearest(op, rows, steps)


def _to_nearest(op: Weighted, rows: Array, steps: Array) -> Rounded:
    scales = np.maximum(steps, _least_scales(op)).astype(np.float32)
    whole = np.clip(np.round(rows / scales[:, None]), *grids.INT4_RANGE)
    return Rounded(_tensor(op, whole, scales, 4), np.zeros(op.channels))


def _tensor(op: Weighted, rows: Array, scales: Array, bits: int) -> Tensor:
    """Weights for the layer, from whole numbers that are in the order of its channels."""
    if len(op.filter.scales) == 1 and np.all(scales == scales[0]):
        scales = scales[:1]
    channels_first = np.moveaxis(op.constant(1), op.channel_axis, 0).shape
    data = np.moveaxis(rows.reshape(channels_first), 0, op.channel_axis)
    return replace(
        op.filter,
        data=np.ascontiguousarray(data, np.int8),
        scales=scales,
        zero_points=np.zeros(len(scales), np.int64),
        quantized_axis=op.channel_axis if len(scales) > 1 else 0,
        is_int4=bits == 4,
    )
