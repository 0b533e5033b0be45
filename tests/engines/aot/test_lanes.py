"""The Cortex-M4 and M7 kernels that take several values at a time, at each remainder and limit."""

import numpy as np
import pytest

from tests.support.builder import Builder, quantization_of, random_inputs
from tests.support.runners import assert_exact_on_arm
from tinykiln.cpus import CORTEX_M4, CORTEX_M7
from tinykiln.model.graph import parse


def methods(library):
    return {step.variant.method for step in library.steps}


@pytest.mark.parametrize(
    ("core", "level"), [(CORTEX_M4, "-O2"), (CORTEX_M7, "-O2"), (CORTEX_M4, "-O0")]
)
def test_chains_are_exact_however_their_operands_broadcast(core, level):
    b = Builder(seed=1)
    outputs = []
    for shape in ((1, 5, 27, 3), (1, 3, 2, 7), (1, 4, 8, 9)):
        x = b.input(shape)
        by_channel = b.random_constant(shape[-1:])
        scaled = b.mul(by_channel, x)
        outputs += [
            b.add(b.random_constant(shape[-1:]), scaled, "RELU6"),
            b.tanh(b.binary("SUB", b.input(shape[-1:]), x, "NONE")),
            b.mul(x, b.input((*shape[:-1], 1))),
            b.add(x, b.random_constant((1, shape[1], 1, shape[3]))),
            b.mul(b.logistic(x), x),
        ]
    library = assert_exact_on_arm(parse(b.build(*outputs)), core, flags=(level,))
    assert {"4 values at a time", "4 values at a time, by channel"} <= methods(library)


@pytest.mark.parametrize("size", [(1, 2), (2, 2)])
def test_an_average_by_shifts_rounds_every_sum_as_tflite_does(size):
    taps = size[0] * size[1]
    sums = np.arange(-128 * taps, 127 * taps + 1)
    # Each sum is shared out among the taps of one window, and differs from channel to channel.
    windows = np.stack([(sums + tap) // taps for tap in range(taps)], axis=1)
    channels = [np.roll(windows, 129 * channel, axis=0) for channel in range(4)]
    image = np.stack(channels, axis=-1).reshape(1, -1, size[1], 4).astype(np.int8)
    b = Builder()
    graph = parse(b.build(b.pool(b.input(image.shape), "average", size)))
    assert methods(assert_exact_on_arm(graph, samples=[[image]])) == {"averages by shifts"}


def test_reductions_take_any_number_of_pixels_and_channels():
    b = Builder(seed=2)
    inputs = [b.input((1, *shape)) for shape in ((3, 1, 5), (3, 3, 4), (37, 7, 6), (2, 256, 8))]
    outputs = [b.mean(x) for x in inputs] + [b.pool(x, "max", x.shape[1:3]) for x in inputs]
    graph = parse(b.build(*outputs))
    extremes = [[np.full(x.shape, value, np.int8) for x in inputs] for value in (-128, 127)]
    assert_exact_on_arm(graph, samples=extremes + random_inputs(graph))


def test_copies_of_every_length_move_their_bytes_and_no_others():
    b = Builder(seed=3)
    first = b.input((1, 2, 3, 1))
    lengths = (2, 3, 15, 16, 17, 47, 64, 65, 68, 72, 80, 95, 96, 127)
    parts = [b.input((1, 2, 3, length), quantization=quantization_of(first)) for length in lengths]
    joined = [b.concatenate([first, *parts[:7]]), b.concatenate([first, *parts[7:]])]
    padded = [b.pad(part, [(0, 0), (0, 0), (0, 0), (1, 2)]) for part in parts[:5]]
    assert_exact_on_arm(parse(b.build(*joined, *padded)))
