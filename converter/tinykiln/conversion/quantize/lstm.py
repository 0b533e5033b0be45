"""The float form of TFLite's fused LSTM, as importers build it."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tinykiln.model.graph import FLOAT, Array, Tensor, constant
from tinykiln.model.graph.model import STARTS_FROM_ZERO


def fused_lstm(
    x: Tensor,
    fed: Iterable[Array],
    recurrent: Iterable[Array],
    biases: Iterable[Array],
    *,
    stateful: bool = False,
) -> tuple[tuple[Tensor | None, ...], dict[str, Any]]:
    """The inputs and the options of the node, for an `x` whose first axis is time.

    The weights and biases are those of the input, forget, candidate and output gates, in that
    order. Each matrix has a row for each unit.
    """
    weights = [constant(gate) for gate in (*fed, *recurrent)]
    offsets = [constant(gate) for gate in biases]
    shape = (x.shape[1], offsets[0].size)
    hidden = Tensor("", shape, FLOAT, initial=np.zeros(shape, FLOAT))
    cell = Tensor("", shape, FLOAT, initial=np.zeros(shape, FLOAT))
    no_peepholes = [None] * 3
    no_projection = [None] * 2
    no_normalization = [None] * len(offsets)
    inputs = (x, *weights, *no_peepholes, *offsets, *no_projection, hidden, cell, *no_normalization)
    options = {
        "fused_activation_function": "TANH",
        "time_major": True,
        STARTS_FROM_ZERO: not stateful,
    }
    return inputs, options
