"""Whether a ratio of scales is taken in float32 or float64 changes one output in a million.

Random models miss that. These find two neighbouring scales between which an output changes, where
the slightest difference from TFLite Micro shows.
"""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.builder import random_inputs
from tests.support.flatbuffer import serialize
from tests.support.oracle import assert_reference_is_exact
from tests.support.random_graphs import STEPS
from tests.support.steps import RandomBuilder
from tinykiln.model.graph import parse
from tinykiln.model.reference import Reference

CASES = 12
LAYERS = {
    "conv": lambda b, x: b.conv(x, 4),
    "conv with one scale": lambda b, x: b.conv(x, 4, per_channel=False),
    "depthwise": lambda b, x: b.depthwise(x),
    "dense": lambda b, x: b.dense(x, 4),
    "dense with one scale": lambda b, x: b.dense(x, 4, per_channel=False),
    "BATCH_MATMUL": lambda b, x: b.op("BATCH_MATMUL", [x, b.input((4, 4))], adj_x=False),
    "LEAKY_RELU": lambda b, x: b.op("LEAKY_RELU", [x], alpha=0.7),
    "HARD_SWISH": lambda b, x: b.op("HARD_SWISH", [x], quantization=(x.scale * 0.7, -50)),
    "RSQRT": lambda b, x: b.op("RSQRT", [b.relu(x)], quantization=(0.002 / x.scale**0.5, -128)),
    "DIV": lambda b, x: b.binary(
        "DIV", x, b.input(x.shape, quantization=(x.scale, 0)), quantization=(0.013, 0)
    ),
    "LOG_SOFTMAX": STEPS["log_softmax"],
    "mean": lambda b, x: b.mean(x, (1,)),
    "sum": lambda b, x: b.reduce("SUM", x, (1,)),
    "softmax": lambda b, x: b.softmax(x, 0.7),
    "logistic": lambda b, x: b.logistic(x),
    "tanh": lambda b, x: b.tanh(x),
    **{
        kind: lambda b, x, kind=kind: b.op(kind, [x]) for kind in ("RELU", "ABS", "ELU", "QUANTIZE")
    },
    **{
        kind: lambda b, x, kind=kind: b.binary(kind, x, b.input(x.shape))
        for kind in ("ADD", "SUB", "MUL", "SQUARED_DIFFERENCE", "PRELU")
    },
    **{name: STEPS[name] for name in ("transposed_conv", "lstm", "svdf")},
}


def nudged(graph, steps):
    """The graph, with the scale of its last layer's input so many float32 values higher."""
    old = next(t for t in graph.nodes[-1].inputs if t.data is None)
    new = replace(old, scales=(old.scales.view(np.int32) + steps).view(np.float32))

    def swap(tensors):
        return tuple(new if tensor is old else tensor for tensor in tensors)

    nodes = tuple(replace(n, inputs=swap(n.inputs), outputs=swap(n.outputs)) for n in graph.nodes)
    inputs = dict(zip(graph.inputs, swap(graph.inputs.values()), strict=True))
    return replace(graph, nodes=nodes, inputs=inputs)


def output(graph, sample):
    return Reference(graph).run(sample)[graph.nodes[-1].outputs[0]]


@pytest.mark.parametrize("layer", LAYERS)
def test_an_output_changes_at_the_very_scale_at_which_it_does_in_tflite_micro(layer):
    boundaries = 0
    for seed in range(CASES):
        b = RandomBuilder(seed, 0, 4, 6)
        LAYERS[layer](b, b.input((1, 3, 5, 4)))
        graph = parse(b.build())
        (sample,) = random_inputs(graph, 1, seed)
        first, low, high = output(graph, sample), 0, 2**16
        while high - low > 1:
            middle = (low + high) // 2
            unchanged = np.array_equal(output(nudged(graph, middle), sample), first)
            low, high = (middle, high) if unchanged else (low, middle)
        boundaries += high < 2**16
        for side in (nudged(graph, low), nudged(graph, high)):
            model = serialize(side.nodes, side.inputs.values(), side.outputs.values())
            assert_reference_is_exact(parse(model), [sample])
    assert boundaries >= CASES // 3


def neighbours(values):
    """Each of the values in float32, with the three on either side of it."""
    bits = np.asarray(values, np.float32).view(np.int32)
    return np.add.outer(bits, np.arange(-3, 4, dtype=np.int32)).view(np.float32).ravel()


@pytest.mark.parametrize("seed", range(4))
def test_floats_halfway_between_two_steps_round_as_in_tflite_micro(seed):
    b = RandomBuilder(seed, 0, 4, 6)
    scale, zero_point = b.random_quantization()
    halfway = neighbours((np.arange(-256, 256) + 0.5) * scale)
    b.op(
        "QUANTIZE",
        [b.input(halfway.shape, np.float32)],
        dtype=np.int8,
        quantization=(scale, zero_point),
    )
    assert_reference_is_exact(parse(b.build()), [[halfway]])


def test_a_clamp_halfway_between_two_steps_rounds_as_in_tflite_micro():
    b = RandomBuilder(0, 0, 4, 6)
    x = b.input((1, 16), quantization=(1, 0))
    for scale in neighbours(6 / (np.arange(200, 220) + 0.5)):
        b.move("RELU6", [b.add(x, x, "RELU6", quantization=(scale, -128))], x.shape)
        b.move("RELU6", [b.add(x, x, quantization=(scale, -128))], x.shape)
    graph = parse(b.build())
    assert_reference_is_exact(graph, random_inputs(graph, 1))


@pytest.mark.parametrize("corners", [False, True])
@pytest.mark.parametrize("centres", [False, True])
def test_a_resize_picks_the_neighbour_that_tflite_micro_does_at_any_size(corners, centres):
    b = RandomBuilder(0, 0, 4, 6)
    for x in [b.input((1, 1, width, 2)) for width in (2, 6, 7, 14, 26)]:
        for width in range(1, 100):
            options = {"align_corners": corners, "half_pixel_centers": centres}
            b.move(
                "RESIZE_NEAREST_NEIGHBOR", [x, b.constant([1, width])], (1, 1, width, 2), **options
            )
    graph = parse(b.build())
    assert_reference_is_exact(graph, random_inputs(graph, 1))


@pytest.mark.parametrize("scale", [4e-9, 1e-6, 7.9, 8, 300, 1e9])
def test_curves_equal_tflite_micro_at_the_ends_of_their_range_of_scales(scale):
    b = RandomBuilder(0, 0, 4, 6)
    x = b.input((256,), quantization=(scale, 5))
    graph = parse(b.build(b.logistic(x), b.tanh(x)))
    assert_reference_is_exact(graph, [[np.arange(256).astype(np.int8)]])
