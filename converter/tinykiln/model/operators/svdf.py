"""SVDF: a dense layer, then a filter over the recent values of each of its features."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from tinykiln.arithmetic import Ints, Rescale, wrap
from tinykiln.model.graph import Array, Tensor
from tinykiln.model.layers import Code, Layer, Scan, Work
from tinykiln.model.operators.base import INPUT, Dimensions, Operand, Operator, operator, rule
from tinykiln.model.operators.dense import dense
from tinykiln.model.operators.quantization import activation, centred, rescale_to
from tinykiln.model.operators.routine import by_rows, like, rescale_args
from tinykiln.model.operators.weighted import BIAS, is_symmetric


@rule("weights, a bias and a state that fit the input and the rank")
def _fitting(op: "Svdf") -> bool:
    feature_weights = op.tensor(1)
    time_weights = op.tensor(2)
    if any(len(tensor.shape) != 2 for tensor in (op.input, feature_weights, time_weights)):
        return False
    sequences, depth = op.input.shape
    filters, memory = time_weights.shape
    return (
        feature_weights.shape == (filters, depth)
        and op.state.shape == (sequences, filters * memory)
        and op.state.dtype == time_weights.dtype
        and op.rank > 0
        and filters % op.rank == 0
        and (op.inputs[3] is None or op.tensor(3).size == op.units)
    )


@rule("symmetric weights with one scale each")
def _symmetric(op: Operator) -> bool:
    return all(is_symmetric(op.tensor(i)) and len(op.tensor(i).scales) == 1 for i in (1, 2))


@rule("no fused activation but ReLU, which TFLite Micro leaves to the output's range")
def _plain(op: Operator) -> bool:
    return activation(op) in ("NONE", "RELU")


@rule("scales whose ratio is below 2^30")
def _sane_scales(op: "Svdf") -> bool:
    return all(rescale.shift[0] <= 30 for rescale in (op.to_state, op.rescale))


@operator("SVDF")
class Svdf(Operator):
    """A recurrent layer for keyword spotting, which takes one time step on each invoke.

    A dense layer makes one feature for each filter. The state remembers each feature's last few
    values, which the time weights multiply. Each output unit adds up `rank` of these filters.
    """

    takes = (
        INPUT,
        Operand("feature weights", constant=True),
        Operand("time weights", ("int8", "int16"), constant=True),
        BIAS,
        Operand("state", ("int8", "int16"), state=True),
    )
    rules = (_fitting, _symmetric, _plain, _sane_scales)

    @property
    def state(self) -> Tensor:
        return self.tensor(4)

    @property
    def rank(self) -> int:
        return int(self.option("rank"))

    @property
    def units(self) -> int:
        return self.tensor(1).shape[0] // self.rank

    def shapes(self) -> Sequence[Dimensions]:
        return [(self.input.shape[0], self.units)]

    def products(self) -> int:
        return self.input.shape[0] * (self.tensor(1).size + self.tensor(2).size)

    @cached_property
    def to_state(self) -> Rescale:
        """Takes a feature to the state's scale.

        It has no zero point, because TFLite Micro clamps first, and then adds one that may wrap.
        """
        bounds = np.iinfo(self.state.dtype)
        ratio = self.input.scale * self.tensor(1).scale / self.state.scale
        return Rescale.by(ratio, 0, bounds.min, bounds.max)

    @cached_property
    def rescale(self) -> Rescale:
        return rescale_to(self.output, self.state.scale * self.tensor(2).scale / self.output.scale)

    @cached_property
    def bias(self) -> Ints:
        """The bias with the state's zero point folded in, so that sums can use raw values."""
        totals = self.constant(2).reshape(self.units, -1).sum(axis=1, dtype=np.int64)
        bias = self.constant(3).ravel() if self.inputs[3] else 0
        return wrap(bias - self.state.zero_point * totals)

    def reference(self, x: Array, state: Array) -> Ints:
        history = state.reshape(len(x), *self.tensor(2).shape)
        history[..., :-1] = history[..., 1:]
        features = self.to_state(centred(x, self.input) @ self.constant(1).T)
        history[..., -1] = features + self.state.zero_point
        products = history.astype(np.int64) * self.constant(2)
        return self.rescale(products.reshape(len(x), self.units, -1).sum(axis=2) + self.bias)

    def lower(self) -> Iterator[Layer]:
        sequences = self.input.shape[0]
        filters, memory = self.tensor(2).shape
        features = like(self.state, (sequences, filters))
        no_bias = np.zeros(filters, np.int64)
        yield dense(self.name, self.input, features, self.constant(1), no_bias, self.to_state)
        params = {
            "sequences": sequences,
            "units": self.units,
            "rank": self.rank,
            "memory": memory,
            "type": self.state.dtype.name,
            "read": f"read_i{8 * self.state.dtype.itemsize}",
        }
        args: dict[str, int | Array] = {
            "weights": self.constant(2).ravel(),
            "bias": self.bias.astype(np.int32),
            "state_zero_point": self.state.zero_point,
            **rescale_args(self.rescale),
        }
        code = Code("svdf", params, args, takes=(), stack_slots=16)
        in_words = self.state.dtype == np.int8 and memory % 4 == 0
        counts = {
            "svdf: unit": self.output.size,
            "svdf: filter": sequences * filters,
            "svdf: tap in a word" if in_words else "svdf: single tap": self.state.size,
        }
        load_bytes = 4 if in_words else self.state.dtype.itemsize
        weights = Scan(self.constant(2).nbytes, sequences, load_bytes)
        work = Work(counts, (weights, Scan(4 * self.units, sequences)))
        yield by_rows(self.name, [features, self.state], self.output, code, height=1, work=work)
