"""UNIDIRECTIONAL_SEQUENCE_LSTM, with int8 weights and activations and an int16 cell."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tinykiln.arithmetic import Ints, Rescale
from tinykiln.model.graph import Array, Tensor
from tinykiln.model.layers import (
    WHOLE,
    Code,
    Layer,
    Places,
    Routine,
    Scan,
    TableReads,
    Work,
)
from tinykiln.model.operators.base import INPUT, Dimensions, Operand, Operator, operator, rule
from tinykiln.model.operators.dense import dense
from tinykiln.model.operators.fixed_point import SIGMOID_CURVE, sigmoid16, tanh16
from tinykiln.model.operators.moves import select
from tinykiln.model.operators.quantization import activation, centred, rescale_to
from tinykiln.model.operators.routine import factor, like, row_by_row
from tinykiln.model.operators.traits import Traits, WeightedOperands
from tinykiln.model.operators.weighted import WEIGHTS, is_symmetric

_GATES = 4
_INT16 = (-(2**15), 2**15 - 1)
#: The gates' sums have this many fractional bits when they go into a sigmoid or tanh.
_GATE_FRACTION_BITS = 12
#: NumPy takes as long to start on one time step as to do about this many products.
_LEAST_PRODUCTS_PER_STEP = 2**20

#: The positions of the operands among the node's inputs. Each range has one for each gate, in the
#: order input, forget, candidate and output.
_INPUT_WEIGHTS = range(1, 5)
_RECURRENT_WEIGHTS = range(5, 9)
_BIASES = range(12, 16)
_HIDDEN = 18
_CELL = 19


class _GateWeights(NamedTuple):
    """The weights of all four gates, for either the input or the hidden state."""

    #: A row for each gate of the first unit, then for each gate of the second, and so on.
    weights: Array
    #: Takes each row's sum to int16 with `_GATE_FRACTION_BITS`.
    rescale: Rescale


class _CellRescales(NamedTuple):
    """The rescale of each of the three elementwise products of a time step."""

    #: It rescales the forget gate times the old cell.
    kept: Rescale
    #: It rescales the input gate times the candidate.
    added: Rescale
    #: It rescales the output gate times the tanh of the new cell.
    hidden: Rescale


def _weighted_operands() -> tuple[WeightedOperands, ...]:
    operands = []
    for weights, bias in zip(_INPUT_WEIGHTS, _BIASES, strict=True):
        operands.append(WeightedOperands(weights, source=0, bias=bias, channel_axis=None))
    for weights in _RECURRENT_WEIGHTS:
        operands.append(WeightedOperands(weights, source=_HIDDEN, bias=None, channel_axis=None))
    return tuple(operands)


def _sums(values: Array, tensor: Tensor, weights: Array) -> Ints:
    """Multiplies each vector by a matrix. A float64 holds the sums exactly, and is faster."""
    return np.asarray(centred(values, tensor).astype(np.float64) @ weights.T, np.int64)


def _absent(role: str, count: int) -> list[Operand]:
    """Describes inputs of TFLite's LSTM that TFLite Micro does not support."""
    return [Operand(role, (), optional=True)] * count


@rule("a 3-D input, and weights, biases and states that fit it")
def _fitting(op: "Lstm") -> bool:
    if len(op.input.shape) != 3 or len(op.hidden.shape) != 2:
        return False
    return (
        all(op.tensor(i).shape == (op.units, op.input.shape[2]) for i in _INPUT_WEIGHTS)
        and all(op.tensor(i).shape == (op.units, op.units) for i in _RECURRENT_WEIGHTS)
        and all(op.tensor(i).shape == (op.units,) for i in _BIASES)
        and op.hidden.size == op.cell.size == op.sequences * op.units
    )


@rule("symmetric weights with one scale each")
def _symmetric(op: Operator) -> bool:
    weights = [op.tensor(i) for i in (*_INPUT_WEIGHTS, *_RECURRENT_WEIGHTS)]
    return all(is_symmetric(tensor) and len(tensor.scales) == 1 for tensor in weights)


@rule("tanh as its activation, and a finite cell clip")
def _plain(op: Operator) -> bool:
    return activation(op) == "TANH" and math.isfinite(op.option("cell_clip"))


@rule("a symmetric cell state, whose scale is a power of two from 2^-15 to 1")
def _binary_point(op: "Lstm") -> bool:
    return op.cell.zero_point == 0 and op.cell.scale in 2.0 ** np.arange(-15, 1)


@rule("scales whose ratio is below 2^30")
def _sane_scales(op: "Lstm") -> bool:
    rescales = (op.from_input.rescale, op.recurrent.rescale, *op.cell_rescales)
    return all(rescale.shift.max() <= 30 for rescale in rescales)


@operator("UNIDIRECTIONAL_SEQUENCE_LSTM")
class Lstm(Operator):
    """Runs an LSTM over a batch of sequences, and outputs the hidden state after every step.

    The hidden state and the cell are variable tensors, so they carry on into the next invoke.
    """

    traits = Traits(weighted=_weighted_operands(), hidden_state=_HIDDEN, cell_state=_CELL)
    takes = (
        INPUT,
        *[WEIGHTS] * 8,
        *_absent("peepholes", 3),
        *[Operand("biases", ("int32",), constant=True)] * 4,
        *_absent("projection", 2),
        Operand("hidden state", state=True),
        Operand("cell state", ("int16",), state=True),
        *_absent("layer normalization", 4),
    )
    rules = (_fitting, _symmetric, _plain, _binary_point, _sane_scales)

    @property
    def hidden(self) -> Tensor:
        return self.tensor(_HIDDEN)

    @property
    def cell(self) -> Tensor:
        return self.tensor(_CELL)

    @property
    def units(self) -> int:
        return self.hidden.shape[1]

    @property
    def time_axis(self) -> int:
        return 0 if self.option("time_major") else 1

    @property
    def sequences(self) -> int:
        return self.input.shape[1 - self.time_axis]

    def shapes(self) -> Sequence[Dimensions]:
        return [(*self.input.shape[:2], self.units)]

    def products(self) -> int:
        each_step = self.sequences * _GATES * self.units * (self.units + self.input.shape[2])
        return self.input.shape[self.time_axis] * max(each_step, _LEAST_PRODUCTS_PER_STEP)

    def _gate_weights(self, positions: range, source: Tensor) -> _GateWeights:
        weights = np.stack([self.constant(i) for i in positions], axis=1)
        factors = [source.scale * self.tensor(i).scale * 2**_GATE_FRACTION_BITS for i in positions]
        rescale = Rescale.by(np.tile(factors, self.units), 0, *_INT16)
        return _GateWeights(weights.reshape(_GATES * self.units, -1), rescale)

    @cached_property
    def from_input(self) -> _GateWeights:
        return self._gate_weights(_INPUT_WEIGHTS, self.input)

    @cached_property
    def recurrent(self) -> _GateWeights:
        return self._gate_weights(_RECURRENT_WEIGHTS, self.hidden)

    @cached_property
    def bias(self) -> Ints:
        return np.stack([self.constant(i) for i in _BIASES], axis=1).ravel().astype(np.int64)

    @cached_property
    def cell_rescales(self) -> _CellRescales:
        """A sigmoid or a tanh has 15 fractional bits, and so the product of two has 30."""
        return _CellRescales(
            kept=Rescale.by(2**-15, 0, *_INT16),
            added=Rescale.by(2**-30 / self.cell.scale, 0, *_INT16),
            hidden=rescale_to(self.hidden, 2**-30 / self.hidden.scale),
        )

    @property
    def cell_bounds(self) -> tuple[int, int]:
        """The least and the greatest value that the cell is allowed to take."""
        clip = int(min(self.option("cell_clip") / self.cell.scale, _INT16[1]))
        return (-clip, clip) if self.option("cell_clip") > 0 else _INT16

    @property
    def cell_shift(self) -> int:
        """The left shift that gives the cell 12 fractional bits."""
        return _GATE_FRACTION_BITS + round(math.log2(self.cell.scale))

    def reference(self, x: Array, hidden: Array, cell: Array) -> Array:
        # These are views, so writing to them updates the states.
        hidden = hidden.reshape(-1, self.units)
        cell = cell.reshape(-1, self.units)
        recurrent_weights = self.recurrent.weights.astype(np.float64)

        input_sums = _sums(x, self.input, self.from_input.weights) + self.bias
        input_parts = self.from_input.rescale(input_sums)

        outputs = []
        for input_part in np.moveaxis(input_parts, self.time_axis, 0):
            recurrent_part = self.recurrent.rescale(_sums(hidden, self.hidden, recurrent_weights))
            gates = (input_part + recurrent_part).clip(*_INT16)
            sigmoids = sigmoid16(gates)
            input_gate = sigmoids[:, 0::_GATES]
            forget_gate = sigmoids[:, 1::_GATES]
            candidate = tanh16(gates[:, 2::_GATES], 0)
            output_gate = sigmoids[:, 3::_GATES]

            kept = self.cell_rescales.kept(forget_gate * cell)
            added = self.cell_rescales.added(input_gate * candidate)
            new_cell = (kept + added).clip(*self.cell_bounds)
            cell[:] = new_cell
            hidden[:] = self.cell_rescales.hidden(output_gate * tanh16(new_cell, self.cell_shift))
            outputs.append(hidden.copy())
        return np.stack(outputs, self.time_axis)

    def _work(self, rows: int, depth: int) -> Work:
        """`depth` is the length of the recurrent products that the kernel does itself."""
        units = self.output.size
        words, odd_values = divmod(depth, 4)
        counts = {
            "lstm: step": rows,
            "lstm: unit": units,
            "lstm: recurrent unit": units if depth else 0,
            "products: word": units * _GATES * words,
            "products: single": units * _GATES * odd_values,
            "unaligned access": units * _GATES * words * Places(step=depth).extra_accesses(_GATES),
        }
        # Each gate, and then the cell, reads two neighbouring entries of the curve.
        curve = TableReads(2 * SIGMOID_CURVE.size, 2 * (_GATES + 1) * units)
        return Work(counts, (curve, Scan(_GATES * self.units * depth, passes=rows)))

    def lower(self) -> Iterator[Layer]:
        # A row is one time step of one sequence.
        rows = math.prod(self.input.shape[:2])
        steps = self.input.shape[self.time_axis]

        # The input's part of every gate waits for nothing, so it is an ordinary dense layer.
        input_part = like(self.cell, (rows, _GATES * self.units))
        weights, rescale = self.from_input
        yield dense(self.name, self.input, input_part, weights, self.bias, rescale)

        inputs = [input_part, self.hidden, self.cell]
        reads = [row_by_row(rows), WHOLE, WHOLE]
        args: dict[str, int | Array] = {"curve": SIGMOID_CURVE.astype(np.int16)}
        weights, rescale = self.recurrent
        if steps > 1:
            # Each step's recurrent part waits for the step before, so the routine must compute it.
            depth = self.units
            args["weights"] = weights.ravel()
        else:
            # With only one step, it can be a dense layer too, on a copy of the hidden state.
            depth = 0
            previous = like(self.hidden, self.hidden.shape)
            recurrent_part = like(input_part, input_part.shape)
            no_bias = np.zeros_like(self.bias)
            yield select(self.name, self.hidden, previous, lambda x: x)
            yield dense(self.name, previous, recurrent_part, weights, no_bias, rescale)
            inputs.append(recurrent_part)
            reads.append(row_by_row(rows))

        params = {
            "units": self.units,
            "depth": depth,
            "cell_bytes": self.units * self.cell.dtype.itemsize,
            "unit_weights": _GATES * depth,
            "sequences": self.sequences,
            "sequence_rows": steps if self.time_axis == 1 else 1,
            "zero_point": self.hidden.zero_point,
            "recurrent_factors": tuple(factor(rescale, gate) for gate in range(_GATES)),
            "factors": tuple(map(factor, self.cell_rescales)),
            "bounds": self.cell_bounds,
            "cell_shift": self.cell_shift,
        }
        takes = ("count", "row", "scratch") if depth else ("count", "row")
        yield Routine(
            name=self.name,
            inputs=tuple(inputs),
            output=self.output,
            code=Code("lstm", params, args, takes=takes, stack_slots=100),
            height=rows,
            reads=tuple(reads),
            work=self._work(rows, depth),
            scratch=2 * depth,
        )
