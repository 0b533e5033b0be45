"""Recurrent layers with their time steps unrolled, as converters write them."""

from dataclasses import replace

import numpy as np

from tests.support.builder import Builder, quantization_of


class _Steps:
    """Builds the steps of one layer, which share weights, and share scales if asked to."""

    def __init__(self, b, same_scales):
        self.b = b
        self.same_scales = same_scales
        self._parameters = {}
        self._quantizations = {}

    def _op(self, role, kind, inputs, shape, **options):
        quantization = self._quantizations.get(role)
        output = self.b.op(kind, inputs, shape, quantization=quantization, **options)
        if self.same_scales:
            self._quantizations[role] = quantization_of(output)
        return output

    def dense(self, role, x, units):
        if role not in self._parameters:
            self._parameters[role] = self.b.parameters(x, (units, x.shape[-1]), per_channel=False)
        weights, first_bias = self._parameters[role]
        # A bias is stored at the scale of its step's input.
        scales = weights.scales * x.scales[0]
        data = np.round(first_bias.data * (first_bias.scales / scales)).astype(np.int32)
        inputs = [x, weights, replace(first_bias, data=data, scales=scales)]
        options = {"fused_activation_function": "NONE", "keep_num_dims": True}
        return self._op(role, "FULLY_CONNECTED", inputs, (1, units), **options)

    def binary(self, role, kind, a, b):
        return self._op(role, kind, [a, b], b.shape, fused_activation_function="NONE")

    def thirds(self, x):
        shapes = [(1, x.shape[1] // 3)] * 3
        return self.b.move("SPLIT", [self.b.constant(1), x], shapes, like=x, num_splits=3)

    def gru(self, x, state):
        b, units = self.b, state.shape[1]
        x_update, x_reset, x_new = self.thirds(self.dense("input", x, 3 * units))
        h_update, h_reset, h_new = self.thirds(self.dense("recurrent", state, 3 * units))
        update = b.logistic(self.binary("update", "ADD", x_update, h_update))
        reset = b.logistic(self.binary("reset", "ADD", x_reset, h_reset))
        recalled = self.binary("recalled", "MUL", reset, h_new)
        new = b.tanh(self.binary("new", "ADD", x_new, recalled))
        one = b.constant(127, np.int8, (1 / 255, -128))
        kept = self.binary("kept", "MUL", update, state)
        share = self.binary("share", "SUB", one, update)
        added = self.binary("added", "MUL", share, new)
        return self.binary("state", "ADD", kept, added)

    def simple(self, x, state):
        from_input = self.dense("input", x, state.shape[1])
        from_state = self.dense("recurrent", state, state.shape[1])
        return self.b.tanh(self.binary("sum", "ADD", from_input, from_state))


def unrolled(b, x, units, cell="gru", *, same_scales=False, sequences=False):
    """A "gru" or "simple" layer over axis 1 of `x`. It gives its last state, or all of them."""
    steps = _Steps(b, same_scales)
    count, features = x.shape[1:]
    state = b.random_constant((1, units), (1 / 128, 0))
    states = []
    for part in b.move("UNPACK", [x], [(1, features)] * count, num=count, axis=1):
        state = getattr(steps, cell)(part, state)
        states.append(state)
    if not sequences:
        return state
    # PACK needs its inputs to share one quantization.
    wanted = quantization_of(state)
    parts = [
        each if quantization_of(each) == wanted else b.op("QUANTIZE", [each], quantization=wanted)
        for each in states
    ]
    return b.move("PACK", parts, (1, count, units), values_count=count, axis=1)


def unrolled_model(steps, units=8, cell="gru", seed=0, **options):
    """A model of one such layer over three features."""
    b = Builder(seed)
    return b.build(unrolled(b, b.input((1, steps, 3)), units, cell, **options))
