"""Seeded models of Signal operators and integer arithmetic, with inputs that find their corners."""

from typing import NamedTuple

import numpy as np

from tests.support.builder import random_values
from tinykiln.model.graph import Graph, Node, Tensor, constant, parse
from tinykiln.model.graph.signal import SIGNAL
from tinykiln.model.operators import tflite_of

CASES = {}
_SAMPLES = 12
INT16_TYPE = 7


class SignalCase(NamedTuple):
    graph: Graph
    samples: list


class SignalBuilder:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.inputs, self.nodes, self.outputs = {}, [], []

    def between(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def input(self, shape, dtype, values=None):
        """`values` makes one sample. By default those are of every magnitude and both extremes."""
        tensor = Tensor("", shape, np.dtype(dtype))
        self.inputs[tensor] = values or (lambda: self._varied(tensor))
        return tensor

    def _varied(self, tensor):
        values = random_values(self.rng, tensor)
        bits = 8 * tensor.dtype.itemsize
        bounds = np.iinfo(tensor.dtype)
        extremes = np.array([bounds.min, bounds.max], tensor.dtype)
        match self.between(0, 4):
            case 0:
                return values
            case 1:
                return values >> self.rng.integers(0, bits, tensor.shape, tensor.dtype)
            case 2:
                return self.rng.choice(extremes, tensor.shape)
            case 3:
                faint = values >> self.between(0, bits - 1)
                return np.where(self.rng.random(tensor.shape) < 0.05, extremes[0], faint)
        return values >> self.between(0, bits - 1)

    def table(self, values):
        return constant(values, np.int16)

    def op(self, kind, inputs, *outputs, **options):
        """Each output is a tensor, or a shape and a type. Gives the only one, or all of them."""
        made = [
            each if isinstance(each, Tensor) else Tensor("", each[0], np.dtype(each[1]))
            for each in outputs
        ]
        kind = kind if kind.isupper() and kind != "PCAN" else SIGNAL + kind
        self.nodes.append(Node(kind, f"op{len(self.nodes)}", tuple(inputs), tuple(made), options))
        return made[0] if len(made) == 1 else made

    def build(self):
        """Every tensor that no node reads is an output."""
        read = {tensor for node in self.nodes for tensor in node.inputs}
        outputs = [tensor for node in self.nodes for tensor in node.outputs if tensor not in read]
        graph = Graph(
            tuple(self.nodes),
            {f"in{index:02}": tensor for index, tensor in enumerate(self.inputs)},
            {f"out{index:02}": tensor for index, tensor in enumerate(outputs)},
            b"",
        )
        samples = [
            [np.asarray(values(), tensor.dtype) for tensor, values in self.inputs.items()]
            for _ in range(_SAMPLES)
        ]
        return SignalCase(parse(tflite_of(graph).content), samples)


def signal_case(names, seed):
    """One model with a branch for each of these `CASES`, or for one."""
    b = SignalBuilder(seed)
    for name in [names] if isinstance(names, str) else names:
        CASES[name](b)
    return b.build()


def case(function):
    CASES[function.__name__] = function
    return function


def _window(b, x):
    size = x.shape[-1]
    shift = b.between(0, 16)
    most = min(2**shift, 2**15 - 1) if b.between(0, 1) else 2**15 - 1
    weights = b.table(b.rng.integers(-most + 1, most, size, endpoint=True))
    return b.op("Window", [x, weights], (x.shape, np.int16), shift=shift)


def _scaled(b, x):
    return b.op("FftAutoScale", [x], (x.shape, np.int16), ((), np.int32))[0]


def _fft(b, x, length):
    bins = ((*x.shape[:-1], length + 2), np.int16)
    return b.op("Rfft", [x], bins, T=INT16_TYPE, fft_length=length)


def _filter_bank(b, energies):
    bands = b.between(1, 9)
    widths = b.rng.integers(0, min(energies.size, 12), bands + 1, endpoint=True)
    bins = b.rng.integers(0, energies.size - widths, endpoint=True)
    weights = b.rng.integers(0, 2**15, (2, 30)) * (b.rng.random((2, 30)) < 0.6)
    starts = b.rng.integers(0, 30 - widths, endpoint=True)
    tables = map(b.table, (*weights, bins, starts, widths))
    return b.op("FilterBank", [energies, *tables], ((bands,), np.uint64), num_channels=bands)


@case
def window(b):
    _window(b, b.input((b.between(1, 3), b.between(1, 21)), np.int16))


@case
def auto_scale(b):
    _scaled(b, b.input((b.between(1, 41),), np.int16))


@case
def scaled_window(b):
    _window(b, _scaled(b, b.input((b.between(1, 41),), np.int16)))


@case
def fft(b):
    length = 2 ** b.between(3, 7)
    _fft(b, b.input((b.between(1, 2), b.between(1, length)), np.int16), length)


@case
def scaled_fft(b):
    length = 2 ** b.between(3, 8)
    _fft(b, _scaled(b, b.input((b.between(length // 2, length),), np.int16)), length)


@case
def energy(b):
    """TFLite Micro leaves other bins undefined, so these cases ask for them all."""
    size = b.between(1, 30)
    bins = b.input((2 * size,), np.int16)
    b.op("Energy", [bins], ((size,), np.uint32), start_index=0, end_index=size)


@case
def filter_bank(b):
    _filter_bank(b, b.input((b.between(1, 30),), np.uint32))


@case
def bands_of_bins(b):
    size = b.between(1, 30)
    bins = b.input((2 * size,), np.int16)
    _filter_bank(b, b.op("Energy", [bins], ((size,), np.uint32), start_index=0, end_index=size))


@case
def square_root(b):
    def around_steps():
        """A result changes at r * r + r, and its whole part at r * r."""
        values = [0, 2**32 - 1, 2**32, 2**64 - 1]
        for _ in range(6):
            root = b.between(1, 2**32 - 1) >> b.between(0, 31) | 1
            root = (root, 2 ** root.bit_length() - 1)[b.between(0, 3) == 0]
            values += [root * root + extra for extra in (-1, 0, root, root + 1)]
        return values

    totals = b.input((28,), np.uint64, around_steps)
    bits = b.input((), np.int32, lambda: b.between(0, 1) * b.between(0, 15))
    b.op("FilterBankSquareRoot", [totals, bits], ((28,), np.uint32))


@case
def noise_control(b):
    bands = ((b.between(1, 15),), np.uint32)
    factors = ("smoothing", "one_minus_smoothing", "min_signal_remaining")
    factors += ("alternate_smoothing", "alternate_one_minus_smoothing")
    bits = b.between(8, 15)
    cleaned, noise = b.op(
        "FilterBankSpectralSubtraction",
        [b.input(*bands)],
        bands,
        bands,
        **{name: b.between(0, 2**bits) for name in factors},
        clamping=bool(b.between(0, 1)),
        num_channels=bands[0][0],
        smoothing_bits=b.between(0, 12),
        spectral_subtraction_bits=bits,
    )
    gains = b.table(b.rng.integers(-(2**15), 2**15, 125))
    b.op("PCAN", [cleaned, noise, gains], bands, snr_shift=b.between(0, 20))


@case
def gain_control(b):
    bands = ((b.between(1, 25),), np.uint32)
    gains = b.table(b.rng.integers(-(2**15), 2**15, 125) >> b.between(0, 12))
    b.op("PCAN", [b.input(*bands), b.input(*bands), gains], bands, snr_shift=b.between(0, 31))


@case
def logarithm(b):
    x = b.input((b.between(1, 30),), np.uint32)
    options = {"input_correction_bits": b.between(0, 4), "output_scale": 3 ** b.between(0, 8)}
    b.op("FilterBankLog", [x], (x.shape, np.int16), **options)


@case
def integers(b):
    types = (np.int8, np.int16, np.int32, np.uint32)
    x = b.input((b.between(1, 20),), b.rng.choice(types))
    x = b.op("CAST", [x], (x.shape, np.int16))
    x = b.op("CAST", [x], (x.shape, np.int32))
    # No sum or product overflows, since TFLite Micro does not define those.
    for kind in b.rng.permutation(["ADD", "SUB", "MUL", "DIV", "MINIMUM", "MAXIMUM"]).tolist():
        number = {"DIV": b.between(1, 700), "MINIMUM": 20_000, "MAXIMUM": -20_000}
        operands = [x, constant(number.get(kind, b.between(-999, 999)), np.int32)]
        if kind not in ("SUB", "DIV") and b.between(0, 1):
            operands.reverse()
        x = b.op(kind, operands, (x.shape, np.int32))
    b.op("CAST", [x], (x.shape, b.rng.choice(types)))


@case
def wide_dense(b):
    def scaled(shape, dtype, scale, data=None):
        scales = np.array([scale * b.rng.uniform(1, 2)], np.float32)
        return Tensor("", shape, np.dtype(dtype), scales, np.zeros(1, np.int64), data=data)

    shape = (b.between(1, 9), b.between(1, 40))
    x = scaled(shape[1:], np.int16, 0.01)
    b.inputs[x] = lambda: random_values(b.rng, x) >> b.between(0, 8)
    weights = scaled(shape, np.int8, 0.01, b.rng.integers(-127, 128, shape, np.int8))
    b.op(
        "FULLY_CONNECTED", [x, weights, None], scaled(shape[:1], np.int16, 0.001 * b.between(1, 99))
    )
