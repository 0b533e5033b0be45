"""LSTM, GRU and RNN. A plain LSTM becomes TFLite's fused operator, and the others are unrolled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tinykiln.conversion.onnx.builder import GraphBuilder
from tinykiln.conversion.onnx.elementwise import binary, unary
from tinykiln.conversion.onnx.operation import Operation, UnmappableError, maps
from tinykiln.conversion.onnx.operators.activations import hard_sigmoid
from tinykiln.conversion.onnx.operators.dense import dense_layer
from tinykiln.conversion.onnx.parts import gathered, joined, sliced
from tinykiln.conversion.onnx.values import (
    ComputedValue,
    KnownValue,
    Value,
    known,
    reshaped,
    transposed,
    with_rank,
)
from tinykiln.conversion.quantize.lstm import fused_lstm
from tinykiln.model.graph import Array

#: From one step of the input and the state, to the next state. The first of that is the output.
_Step = Callable[[Value, Sequence[Value]], Sequence[Value]]
_Function = Callable[[Value], Value]

_ACTIVATIONS = {"sigmoid": "LOGISTIC", "tanh": "TANH", "relu": "RELU"}
_USUAL_ACTIVATIONS = {
    "LSTM": ["sigmoid", "tanh", "tanh"],
    "GRU": ["sigmoid", "tanh"],
    "RNN": ["tanh"],
}
#: The positions of a node's inputs.
_LENGTHS = 4
_FIRST_STATE = 5
_PEEPHOLES = 7
#: ONNX has an LSTM's gates as input, output, forget and candidate. These are in TFLite's order.
_LSTM_GATES = (0, 2, 3, 1)


@dataclass(frozen=True)
class _Direction:
    """The weights of one direction. Each array has an entry for each gate."""

    op: Operation
    fed: Array
    recurrent: Array
    fed_bias: Array
    recurrent_bias: Array
    activations: Sequence[str]

    @property
    def builder(self) -> GraphBuilder:
        return self.op.builder

    def layers(self, gates: Sequence[int], sign: int = 1) -> tuple[_Function, _Function]:
        """The products of some gates with the input and with the state, each with its bias."""

        def layer(weights: Array, bias: Array) -> _Function:
            rows = known(sign * np.concatenate(weights[list(gates)]))
            return dense_layer(self.builder, rows, sign * np.concatenate(bias[list(gates)]))

        return layer(self.fed, self.fed_bias), layer(self.recurrent, self.recurrent_bias)

    def gate(
        self, gates: Sequence[int], role: int, sign: int = 1
    ) -> Callable[[Value, Value], Value]:
        """From the input and the state, to what these gates give. `role` picks the activation."""
        fed, recurrent = self.layers(gates, sign)
        return lambda x, h: self.activate(role, self.add(fed(x), recurrent(h)))

    def activate(self, role: int, x: Value) -> Value:
        name = self.activations[role]
        if name == "hardsigmoid":
            alpha = self.op.attribute("activation_alpha", [0.2])[0]
            beta = self.op.attribute("activation_beta", [0.5])[0]
            return hard_sigmoid(self.builder, x, alpha, beta)
        if name not in _ACTIVATIONS:
            raise UnmappableError(f"has the activation {name}; use tanh, sigmoid or relu")
        if isinstance(x, KnownValue):
            curves = {"sigmoid": (np.tanh(x.data / 2) + 1) / 2, "tanh": np.tanh(x.data)}
            return known(curves.get(name, np.maximum(x.data, 0)))
        return unary(self.builder, _ACTIVATIONS[name], x)

    def add(self, a: Value, b: Value) -> Value:
        return binary(self.builder, "ADD", a, b)

    def subtract(self, a: Value, b: Value) -> Value:
        return binary(self.builder, "SUB", a, b)

    def multiply(self, a: Value, b: Value) -> Value:
        return binary(self.builder, "MUL", a, b)


def _rnn_step(cell: _Direction) -> _Step:
    gate = cell.gate([0], role=0)
    return lambda x, state: [gate(x, state[0])]


def _gru_step(cell: _Direction) -> _Step:
    units = cell.fed.shape[1]
    both_gates = cell.gate([0, 1], role=0)
    fed, recurrent = cell.layers([2])

    def step(x: Value, state: Sequence[Value]) -> Sequence[Value]:
        [h] = state
        gates = both_gates(x, h)
        update = sliced(cell.builder, gates, {1: range(units)})
        reset = sliced(cell.builder, gates, {1: range(units, 2 * units)})
        if cell.op.attribute("linear_before_reset"):
            kept = cell.multiply(reset, recurrent(h))
        else:
            kept = recurrent(cell.multiply(reset, h))
        candidate = cell.activate(1, cell.add(fed(x), kept))
        return [cell.add(candidate, cell.multiply(update, cell.subtract(h, candidate)))]

    return step


def _lstm_step(cell: _Direction) -> _Step:
    """The cell, whose int8 steps are coarse, is rounded once: its change is computed first."""
    admit = cell.gate([0], role=0)
    show = cell.gate([1], role=0)
    candidate = cell.gate([3], role=1)
    # The share that is forgotten is `1 - sigmoid(z)`, which equals `sigmoid(-z)`.
    is_symmetric = cell.activations[0] == "sigmoid"
    forget = cell.gate([2], role=0, sign=-1 if is_symmetric else 1)

    def step(x: Value, state: Sequence[Value]) -> Sequence[Value]:
        h, c = state
        gained = cell.multiply(admit(x, h), candidate(x, h))
        scaled = cell.multiply(forget(x, h), c)
        c = cell.add(c, cell.subtract(gained, scaled)) if is_symmetric else cell.add(scaled, gained)
        return [cell.multiply(show(x, h), cell.activate(2, c)), c]

    return step


_STEPS = {"RNN": _rnn_step, "GRU": _gru_step, "LSTM": _lstm_step}


@maps(*_STEPS)
def _recurrent(op: Operation) -> list[Value | None]:
    """Gives every step's output, and then each part of the last state."""
    is_batch_first = op.attribute("layout") == 1

    def time_first(value: Value) -> Value:
        return transposed(value, (1, 0, 2)) if is_batch_first else value

    x = transposed(op.x, (1, 0, 2)) if is_batch_first else op.x
    _check(op, steps=x.shape[0])
    directions = _directions(op)
    state_count = 2 if op.kind == "LSTM" else 1
    given = [op.optional(_FIRST_STATE + part) for part in range(state_count)]
    results = []
    for number, cell in enumerate(directions):
        shape = (x.shape[1], cell.fed.shape[1])
        state = [_first_state(op, each and time_first(each), number, shape) for each in given]
        is_reversed = number == 1 or op.attribute("direction") == "reverse"
        run = _fused if _can_be_fused(cell, state) else _unrolled
        results.append(run(cell, x, state, is_reversed))

    outputs: list[Value | None] = [None] * (1 + state_count)
    if 0 in op.wanted:
        sequences = [reshaped(y, (y.shape[0], 1, *y.shape[1:])) for y, *_ in results]
        sequence = joined(op.builder, sequences, 1)
        outputs[0] = transposed(sequence, (2, 0, 1, 3)) if is_batch_first else sequence
    for position in set(op.wanted) - {0}:
        parts = [with_rank(result[position], 3) for result in results]
        outputs[position] = time_first(joined(op.builder, parts, 0))
    return outputs


def _check(op: Operation, steps: int) -> None:
    lengths = op.array(_LENGTHS, "sequence lengths")
    if lengths is not None and (lengths != steps).any():
        raise UnmappableError("has sequences of several lengths; pad them, and do not pack them")
    peepholes = op.array(_PEEPHOLES, "weights")
    if peepholes is not None and peepholes.any():
        raise UnmappableError("has peepholes; use a plain LSTM")
    for name in ("clip", "input_forget"):
        if op.attribute(name):
            raise UnmappableError(f"sets {name}; use a plain {op.kind}")


def _directions(op: Operation) -> list[_Direction]:
    fed = op.constant(1, "weights").data
    recurrent = op.constant(2, "weights").data
    count, rows, units = recurrent.shape
    biases = op.array(3, "biases")
    biases = np.zeros((count, 2 * rows)) if biases is None else biases
    usual = _USUAL_ACTIVATIONS[op.kind]
    activations = [name.lower() for name in op.attribute("activations", usual * count)]
    return [
        _Direction(
            op,
            fed[number].reshape(rows // units, units, -1),
            recurrent[number].reshape(-1, units, units),
            biases[number, :rows].reshape(-1, units),
            biases[number, rows:].reshape(-1, units),
            activations[number * len(usual) : (number + 1) * len(usual)],
        )
        for number in range(count)
    ]


def _first_state(op: Operation, given: Value | None, number: int, shape: tuple[int, int]) -> Value:
    if given is None:
        return known(np.zeros(shape))
    # A constant state may have been written out for a whole batch.
    kept = {0: range(number, number + 1), 1: range(shape[0])}
    return reshaped(sliced(op.builder, given, kept), shape)


def _can_be_fused(cell: _Direction, state: Sequence[Value]) -> bool:
    """TFLite's operator starts from zero, and does not give its cell."""
    is_zero = all(isinstance(each, KnownValue) and not each.data.any() for each in state)
    return is_zero and cell.activations == _USUAL_ACTIVATIONS["LSTM"] and 2 not in cell.op.wanted


def _fused(
    cell: _Direction, x: ComputedValue, _state: Sequence[Value], is_reversed: bool
) -> list[Value]:
    builder = cell.builder
    steps, batch, _ = x.shape
    backwards = np.arange(steps)[::-1]
    x, picks = (gathered(builder, x, 0, backwards) if is_reversed else x).sorted_along(2)
    gates = list(_LSTM_GATES)
    bias = cell.fed_bias + cell.recurrent_bias
    inputs, options = fused_lstm(
        builder.laid_out(x), cell.fed[gates][..., picks], cell.recurrent[gates], bias[gates]
    )
    shape = (steps, batch, cell.fed.shape[1])
    y = builder.view(builder.add("UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs, shape=shape, **options))
    last = reshaped(gathered(builder, y, 0, backwards[:1]), shape[1:])
    return [gathered(builder, y, 0, backwards) if is_reversed else y, last]


def _unrolled(
    cell: _Direction, x: ComputedValue, state: Sequence[Value], is_reversed: bool
) -> list[Value]:
    builder = cell.builder
    times = range(x.shape[0])
    # The sequence is laid out once, and not for each step that is cut from it.
    x, picks = x.sorted_along(2)
    x = builder.view(builder.laid_out(x))
    step = _STEPS[cell.op.kind](replace(cell, fed=cell.fed[..., picks]))
    loop = len(builder.nodes)
    outputs = {}
    for time in reversed(times) if is_reversed else times:
        values = reshaped(sliced(builder, x, {0: times[time : time + 1]}), x.shape[1:])
        # A step from a constant state has fewer nodes, which do not match those of the others.
        is_from_constant = any(isinstance(each, KnownValue) for each in state)
        with builder.step(f"first{loop}" if is_from_constant else f"later{loop}", time):
            state = step(values, state)
        outputs[time] = with_rank(state[0], 3)
    return [joined(builder, [outputs[time] for time in times], 0), *state]
