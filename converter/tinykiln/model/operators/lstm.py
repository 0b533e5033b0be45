"""UNIDIRECTIONAL_SEQUENCE_LSTM, with int8 weights and activations and an int16 cell."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from tinykiln.arithmetic import Ints, Rescale
from tinykiln.model.graph import Array, Tensor
from tinykiln.model.layers import (
    WHOLE,
    Code,
    Layer,
    Places,
    Routine,
    Rows,
    Scan,
    TableReads,
    Work,
)
from tinykiln.model.operators.base import INPUT, Dimensions, Operand, Operator, operator, rule
from tinykiln.model.operators.dense import dense
from tinykiln.model.operators.fixed_point import SIGMOID_CURVE, sigmoid16, tanh16
from tinykiln.model.operators.moves import select
from tinykiln.model.operators.quantization import activation, centred, rescale_to
from tinykiln.model.operators.routine import factor, like
from tinykiln.model.operators.traits import Traits, WeightedOperands
from tinykiln.model.operators.weighted import WEIGHTS, is_symmetric

_GATES = 4
_INT16 = (-(2**15), 2**15 - 1)
#: Where each gate's operands are. The gates are input, forget, candidate and output.
_FED, _RECURRENT, _BIASES = range(1, 5), range(5, 9), range(12, 16)
_HIDDEN, _CELL = 18, 19
_WEIGHTED = (
    *(
        WeightedOperands(weights, source=0, bias=bias, channel_axis=None)
        for weights, bias in zip(_FED, _BIASES, strict=True)
    ),
    *(WeightedOperands(weights, _HIDDEN, bias=None, channel_axis=None) for weights in _RECURRENT),
)


def _absent(role: str, count: int) -> list[Operand]:
    return [Operand(role, (), optional=True)] * count


@rule("a 3-D input, and weights, biases and states that fit it")
def _fitting(op: "Lstm") -> bool:
    if len(op.input.shape) != 3 or len(op.hidden.shape) != 2:
        return False
    return (
        all(op.tensor(i).shape == (op.units, op.input.shape[2]) for i in _FED)
        and all(op.tensor(i).shape == (op.units, op.units) for i in _RECURRENT)
        and all(op.tensor(i).shape == (op.units,) for i in _BIASES)
        and op.hidden.size == op.cell.size == op.sequences * op.units
    )


@rule("symmetric weights with one scale each")
def _symmetric(op: Operator) -> bool:
    return all(is_symmetric(t) and len(t.scales) == 1 for t in map(op.tensor, range(1, 9)))


@rule("tanh as its activation, and a finite cell clip")
def _plain(op: Operator) -> bool:
    return activation(op) == "TANH" and math.isfinite(op.option("cell_clip"))


@rule("a symmetric cell state, whose scale is a power of two from 2^-15 to 1")
def _binary_point(op: "Lstm") -> bool:
    return op.cell.zero_point == 0 and op.cell.scale in 2.0 ** np.arange(-15, 1)


@rule("scales whose ratio is below 2^30")
def _sane_scales(op: "Lstm") -> bool:
    return all(each.shift.max() <= 30 for each in (op.fed[1], op.recurrent[1], *op.products_of))


@operator("UNIDIRECTIONAL_SEQUENCE_LSTM")
class Lstm(Operator):
    traits = Traits(weighted=_WEIGHTED, hidden_state=_HIDDEN, cell_state=_CELL)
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
        each_step = self.sequences * 4 * self.units * (self.units + self.input.shape[2])
        # NumPy spends as long on starting a step as on this many products.
        return self.input.shape[self.time_axis] * max(each_step, 2**20)

    def _gates(self, positions: range, source: Tensor) -> tuple[Array, Rescale]:
        """A row of weights for each gate of each unit, and the way to 12 fractional bits."""
        weights = np.stack([self.constant(i) for i in positions], axis=1)
        factors = [source.scale * self.tensor(i).scale * 2**12 for i in positions]
        rescale = Rescale.by(factors * self.units, 0, *_INT16)
        return weights.reshape(4 * self.units, -1), rescale

    @cached_property
    def fed(self) -> tuple[Array, Rescale]:
        return self._gates(_FED, self.input)

    @cached_property
    def recurrent(self) -> tuple[Array, Rescale]:
        return self._gates(_RECURRENT, self.hidden)

    @cached_property
    def bias(self) -> Ints:
        return np.stack([self.constant(i) for i in _BIASES], axis=1).ravel().astype(np.int64)

    @cached_property
    def products_of(self) -> tuple[Rescale, Rescale, Rescale]:
        """Of forget and cell, of input and candidate, and of output and the cell's tanh."""
        return (
            Rescale.by(2**-15, 0, *_INT16),
            Rescale.by(2**-30 / self.cell.scale, 0, *_INT16),
            rescale_to(self.hidden, 2**-30 / self.hidden.scale),
        )

    @property
    def cell_bounds(self) -> tuple[int, int]:
        clip = int(min(self.option("cell_clip") / self.cell.scale, _INT16[1]))
        return (-clip, clip) if self.option("cell_clip") > 0 else _INT16

    @property
    def cell_shift(self) -> int:
        """The left shift that gives the cell 12 fractional bits."""
        return 12 + round(math.log2(self.cell.scale))

    def reference(self, x: Array, hidden: Array, cell: Array) -> Array:
        def products(values: Array, tensor: Tensor, weights: Array) -> Ints:
            return np.asarray(centred(values, tensor).astype(np.float64) @ weights.T, np.int64)

        (weights, rescale), (kept, added, shown) = self.recurrent, self.products_of
        weights = weights.astype(np.float64)
        hidden, cell = hidden.reshape(-1, self.units), cell.reshape(-1, self.units)
        steps = []
        all_fed = self.fed[1](products(x, self.input, self.fed[0]) + self.bias)
        for fed in np.moveaxis(all_fed, self.time_axis, 0):
            gates = (fed + rescale(products(hidden, self.hidden, weights))).clip(*_INT16)
            opened = sigmoid16(gates)
            new = kept(opened[:, 1::4] * cell) + added(opened[:, ::4] * tanh16(gates[:, 2::4], 0))
            cell[:] = new = new.clip(*self.cell_bounds)
            hidden[:] = shown(opened[:, 3::4] * tanh16(new, self.cell_shift))
            steps.append(hidden.copy())
        return np.stack(steps, self.time_axis)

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
        rows, steps = math.prod(self.input.shape[:2]), self.input.shape[self.time_axis]
        (weights, rescale), rowwise = self.recurrent, Rows(rows) if rows > 1 else WHOLE
        fed = like(self.cell, (rows, 4 * self.units))
        yield dense(self.name, self.input, fed, self.fed[0], self.bias, self.fed[1])
        inputs, reads = [fed, self.hidden, self.cell], [rowwise, WHOLE, WHOLE]
        args: dict[str, int | Array] = {"curve": SIGMOID_CURVE.astype(np.int16)}
        # Over several steps, each recurrent product waits for the last, so the loop must do them.
        depth = self.units if steps > 1 else 0
        if depth:
            args["weights"] = weights.ravel()
        else:
            previous, recurrent = like(self.hidden, self.hidden.shape), like(fed, fed.shape)
            yield select(self.name, self.hidden, previous, lambda x: x)
            yield dense(self.name, previous, recurrent, weights, 0 * self.bias, rescale)
            inputs, reads = [*inputs, recurrent], [*reads, rowwise]
        params = {
            "units": self.units,
            "depth": depth,
            "sequences": self.sequences,
            "sequence_rows": steps if self.time_axis else 1,
            "zero_point": self.hidden.zero_point,
            "recurrent_factors": tuple(factor(rescale, gate) for gate in range(4)),
            "factors": tuple(map(factor, self.products_of)),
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
