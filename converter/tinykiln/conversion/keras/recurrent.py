"""Recurrent layers, which TensorFlow's converter turns into loops that TFLite Micro cannot run.

A plain LSTM becomes TFLite's fused operator. Any other layer is unrolled. If that is `stateful`,
its state is a further input and output while it is traced, and a resource variable afterwards.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from tinykiln.conversion.keras.carried import Carried
from tinykiln.conversion.keras.substitutes import UnsupportedError
from tinykiln.conversion.quantize.original import STEP
from tinykiln.model.graph import FLOAT, Graph, Node, Tensor, constant
from tinykiln.model.graph.model import STARTS_FROM_ZERO
from tinykiln.model.graph.variables import ASSIGN, READ

LAYERS = ("RNN", "LSTM", "GRU", "SimpleRNN")
CELLS = ("LSTMCell", "GRUCell", "SimpleRNNCell")

#: A TensorFlow operator that the converter passes through, and that stands for a fused LSTM.
_LSTM_PLACEHOLDER = "CUSTOM BlockLSTMV2"
_GATES = 4


class Recurrence:
    """Computes the recurrent layers of one trace, and keeps track of their state."""

    def __init__(self, stateful_layers: Sequence[Any]) -> None:
        self.carried = Carried()
        self._unrolled = [layer for layer in stateful_layers if not _is_fused(layer)]
        #: The present state of each of those layers, by its `id`.
        self._states: dict[int, list[Any]] = {}

    def specs(self) -> list[Any]:
        """The further inputs, for the state of the stateful layers that are unrolled."""
        sizes = [size for layer in self._unrolled for size in _state_sizes(layer)]
        return [tf.TensorSpec((1, size), name=f"state{at}") for at, size in enumerate(sizes)]

    def owners(self) -> list[Any]:
        """The layer that each of the `specs` is for."""
        return [layer for layer in self._unrolled for _ in _state_sizes(layer)]

    def start(self, states: Sequence[Any]) -> None:
        """Takes a tensor for each of the `specs`."""
        remaining = iter(states)
        for layer in self._unrolled:
            self._states[id(layer)] = [next(remaining) for _ in _state_sizes(layer)]

    def finish(self) -> list[Any]:
        """The further outputs, in the order of the `specs`."""
        return [state for states in self._states.values() for state in states]

    def call(
        self, layer: Any, x: Any, initial_state: Any = None, mask: Any = None, **_: Any
    ) -> Any:
        """Takes the place of the layer's own `call`."""
        if isinstance(x, list | tuple):
            x, *initial_state = x
        given = [each for each in tf.nest.flatten(initial_state) if each is not None]
        if any(each is not None for each in tf.nest.flatten(mask)):
            raise UnsupportedError("is masked; remove Masking or mask_zero, and pad the sequences")
        if getattr(layer, "time_major", False):
            raise UnsupportedError("is time-major; use time_major=False")
        if layer.stateful and given:
            raise UnsupportedError("is stateful and is also given an initial_state; use only one")
        if layer.go_backwards:
            x = tf.reverse(x, [1])
        if _is_fused(layer) and not given:
            return _placeholder_lstm(layer, x)

        first = given or self._states.get(id(layer))
        if first is None:
            first = [tf.zeros([1, size]) for size in _state_sizes(layer)]
        streaming = layer.stateful or (bool(given) and layer.return_state)
        outputs, last = _unroll(layer, x, first, streaming)
        if layer.stateful:
            self._states[id(layer)] = tf.nest.flatten(last)
        # A layer that runs backwards ends at its first step, from which nothing goes on.
        if given and layer.return_state and not layer.go_backwards:
            self.carried.add(given, last)
        result = tf.stack(outputs, 1) if layer.return_sequences else outputs[-1]
        return [result, *last] if layer.return_state else result


def _state_sizes(layer: Any) -> list[int]:
    return list(tf.nest.flatten(layer.cell.state_size))


def _is_fused(layer: Any) -> bool:
    """Whether TFLite's LSTM operator can compute the layer, when it starts from its own state."""
    if not _is_sigmoid_lstm(layer.cell) or layer.return_state:
        return False
    return getattr(layer.cell.activation, "__name__", "") == "tanh"


def _is_sigmoid_lstm(cell: Any) -> bool:
    if type(cell).__name__ != "LSTMCell":
        return False
    return getattr(cell.recurrent_activation, "__name__", "") == "sigmoid"


def _unroll(layer: Any, x: Any, first: list[Any], streaming: bool) -> tuple[list[Any], list[Any]]:
    """The output of each step, and the state after the last, which goes on if `streaming`."""
    cell = layer.cell
    if type(cell).__name__ == "GRUCell":
        cell = _gru_cell(cell)
    elif streaming and _is_sigmoid_lstm(cell):
        cell = _streaming_lstm_cell(cell)
    states = tf.nest.pack_sequence_as(_as_list(layer.cell.state_size), first)
    outputs = []
    for step, values in enumerate(tf.unstack(x, axis=1)):
        with tf.name_scope(f"{STEP}{step}"):
            output, states = cell(values, states)
        states = _as_list(states)
        outputs.append(output)
    return outputs, states


def _as_list(nest: Any) -> list[Any]:
    return list(nest) if tf.nest.is_nested(nest) else [nest]


def _dense(matrix: Any, bias: Any) -> Callable[[Any], Any]:
    """A product and a bias, in the form that the converter fuses into one operator."""
    weights = tf.constant(matrix)
    offsets = tf.constant(bias)
    return lambda x: tf.matmul(x, weights) + offsets


def _streaming_lstm_cell(cell: Any) -> Callable[[Any, Any], tuple[Any, Any]]:
    """A step that loses less to int8 than Keras's own, since its errors add up over time.

    Each gate has its own scale and a 32-bit bias. The cell, whose steps are coarse, is rounded
    once and not twice: its change is computed on a fine scale, and then added to it.
    """
    with tf.init_scope():
        bias = cell.bias.numpy() if cell.use_bias else np.zeros(_GATES * cell.units, np.float32)
        # The share that is forgotten is `1 - sigmoid(z)`, which equals `sigmoid(-z)`.
        signs = np.repeat(np.array([1, -1, 1, 1], np.float32), cell.units)
        kernels = np.split(cell.kernel.numpy() * signs, _GATES, axis=1)
        recurrent_kernels = np.split(cell.recurrent_kernel.numpy() * signs, _GATES, axis=1)
    fed = list(map(_dense, kernels, np.split(bias * signs, _GATES)))
    recurrent = [_dense(kernel, np.zeros(cell.units, np.float32)) for kernel in recurrent_kernels]

    def step(x: Any, states: Any) -> tuple[Any, Any]:
        h, c = states
        admit, forget, candidate, show = (fed[at](x) + recurrent[at](h) for at in range(_GATES))
        gained = tf.sigmoid(admit) * cell.activation(candidate)
        lost = tf.sigmoid(forget) * c
        c = c + (gained - lost)
        h = tf.sigmoid(show) * cell.activation(c)
        return h, [h, c]

    return step


def _gru_cell(cell: Any) -> Callable[[Any, Any], tuple[Any, Any]]:
    """Keras's own step takes a third more operators, most of them to slice its products."""
    # With `reset_after`, Keras has a second row of biases, for the recurrent products.
    biases = np.zeros((2, 3 * cell.units), np.float32)
    with tf.init_scope():
        if cell.use_bias:
            rows = 2 if cell.reset_after else 1
            biases[:rows] = cell.bias.numpy()
        kernel = cell.kernel.numpy()
        recurrent_kernel = cell.recurrent_kernel.numpy()

    # The columns are for the update gate, the reset gate and the candidate.
    split = 2 * cell.units
    fed_gates = _dense(kernel[:, :split], biases[0, :split])
    fed_candidate = _dense(kernel[:, split:], biases[0, split:])
    recurrent_gates = _dense(recurrent_kernel[:, :split], biases[1, :split])
    recurrent_candidate = _dense(recurrent_kernel[:, split:], biases[1, split:])

    def step(x: Any, states: Any) -> tuple[Any, Any]:
        [h] = states
        gates = cell.recurrent_activation(fed_gates(x) + recurrent_gates(h))
        update, reset = tf.split(gates, 2, axis=1)
        if cell.reset_after:
            kept = reset * recurrent_candidate(h)
        else:
            kept = recurrent_candidate(reset * h)
        candidate = cell.activation(fed_candidate(x) + kept)
        h = candidate + update * (h - candidate)
        return h, [h]

    return step


def _placeholder_lstm(layer: Any, x: Any) -> Any:
    cell = layer.cell
    steps = x.shape[1]
    zeros = tf.zeros([cell.units])
    outputs = tf.raw_ops.BlockLSTMV2(
        seq_len_max=tf.constant(steps, tf.int64),
        x=tf.reshape(x, [steps, 1, -1]),
        cs_prev=zeros[None],
        h_prev=zeros[None],
        w=tf.concat([cell.kernel, cell.recurrent_kernel], 0),
        b=cell.bias if cell.use_bias else tf.zeros([_GATES * cell.units]),
        wci=zeros,
        wcf=zeros,
        wco=zeros,
    ).h
    return tf.reshape(outputs, [1, steps, -1]) if layer.return_sequences else outputs[-1]


def with_fused_lstms(graph: Graph, stateful: Collection[str]) -> Graph:
    """Replaces the placeholders. `stateful` names the layers that keep their state."""
    nodes = tuple(
        _fused_lstm(node, node.name in stateful) if node.kind == _LSTM_PLACEHOLDER else node
        for node in graph.nodes
    )
    return replace(graph, nodes=nodes)


def _fused_lstm(placeholder: Node, stateful: bool) -> Node:
    _length, x, _cell, _hidden, kernel, *_peepholes, bias = placeholder.inputs
    assert x and kernel and bias and kernel.data is not None and bias.data is not None
    fed, recurrent = np.split(kernel.data.T, [x.shape[2]], axis=1)
    weights = [constant(gate) for gate in (*np.split(fed, _GATES), *np.split(recurrent, _GATES))]
    biases = [constant(gate) for gate in np.split(bias.data, _GATES)]
    shape = (1, bias.size // _GATES)
    hidden = Tensor("", shape, FLOAT, initial=np.zeros(shape, FLOAT))
    cell = Tensor("", shape, FLOAT, initial=np.zeros(shape, FLOAT))
    no_peepholes = [None] * 3
    no_projection = [None] * 2
    no_normalization = [None] * _GATES
    inputs = (x, *weights, *no_peepholes, *biases, *no_projection, hidden, cell, *no_normalization)
    options = {
        "fused_activation_function": "TANH",
        "time_major": True,
        STARTS_FROM_ZERO: not stateful,
    }
    outputs = placeholder.outputs[-1:]
    return Node("UNIDIRECTIONAL_SEQUENCE_LSTM", placeholder.name, inputs, outputs, options)


def with_variables(
    graph: Graph, layers: Sequence[str], firsts: Sequence[Tensor], lasts: Sequence[Tensor]
) -> Graph:
    """Reads each of `firsts` from a new variable, and assigns the like one of `lasts` to it."""
    reads = []
    assignments = []
    for layer, first, last in zip(layers, firsts, lasts, strict=True):
        state = Tensor("", first.shape, FLOAT, initial=np.zeros(first.shape, FLOAT))
        reads.append(Node(READ, layer, (state,), (first,), {}))
        assignments.append(Node(ASSIGN, layer, (last,), (state,), {}))
    return replace(graph, nodes=(*reads, *graph.nodes, *assignments))
