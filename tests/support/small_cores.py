"""Runs compiled libraries on emulated small cores, and holds them equal to the reference."""

import numpy as np

from benchmarks.small_cores import CORES
from benchmarks.small_machines import Avr, CortexM0Plus, Rv32imac
from tests.support.builder import Builder, random_inputs
from tests.support.random_graphs import STEPS, RandomBuilder
from tests.support.runners import WARNINGS
from tinykiln.engines import compile_graph
from tinykiln.model.graph import parse
from tinykiln.model.reference import Reference

FILTERS = ("conv", "depthwise", "pointwise", "dense", "conv1d")


def machine_for(model, target, level="-Os", ballast=0, **options):
    """`target` is an ATmega, "cortex-m0plus" or "rv32imac". Any compiler warning is an error."""
    library, flags = (
        compile_graph(parse(model), CORES[target], **options),
        (*WARNINGS, *level.split()),
    )
    if target in Avr.CHIPS:
        return Avr(library, target, flags, ballast)
    return (Rv32imac if target == "rv32imac" else CortexM0Plus)(library, flags)


def assert_exact(machine, samples=None):
    graph = machine.library.graph
    reference = Reference(graph)
    for sample in samples or random_inputs(graph):
        expected = reference.run(sample)
        for tensor, value in zip(graph.outputs.values(), machine.run(sample), strict=True):
            np.testing.assert_array_equal(value, expected[tensor].ravel(), tensor.name)
    assert machine.stack_bytes <= machine.library.stack_bytes
    return machine


def each_step_once(names, seed):
    """A model that applies each of some `STEPS` to one small input, and outputs all results."""
    b = RandomBuilder(seed, 0.1, 5, 5)
    x = b.input((1, 5, 4, 3))
    b.earlier.append(x)
    results = dict.fromkeys(STEPS[name](b, x) for name in names)
    return b.build(*(tensor for tensor in results if tensor not in b.inputs), *b.edges)


def staircase(factors, biases, zero_point=0, activation="NONE", weights=(127, 1)):
    """A layer whose channels scale `bias + 127 * a + b` by these factors, for 256 pixels."""
    b, count = Builder(0), len(factors)
    x = b.input((1, 16, 16, 2), quantization=(1.0, 0))
    kernel = np.broadcast_to(weights, (count, 1, 1, 2))
    constants = [
        b.constant(kernel, np.int8, (factors, 0), quantized_axis=0),
        b.constant(np.broadcast_to(biases, count), np.int32, (factors, 0)),
    ]
    options = {"padding": "VALID", "stride_h": 1, "stride_w": 1, "quantization": (1.0, zero_point)}
    b.op(
        "CONV_2D",
        [x, *constants],
        (1, 16, 16, count),
        fused_activation_function=activation,
        **options,
    )
    return b.build()


def staircase_inputs():
    """Every sum near the bias, every 127th beyond, both extremes and a random spread."""
    bytes_, zeros = np.arange(-128, 128), np.zeros(256)
    spread = np.random.default_rng(0).integers(-128, 128, (2, 256))
    pairs = ((zeros, bytes_), (bytes_, zeros), (bytes_, bytes_), spread)
    return [[np.stack(pair, axis=1).reshape(1, 16, 16, 2).astype(np.int8)] for pair in pairs]
