"""The tuned kernels at the edges of what they assume, which random graphs seldom reach."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.builder import Builder, random_inputs
from tests.support.runners import assert_exact_on_arm
from tinykiln.cpus import CORTEX_M4, CORTEX_M7
from tinykiln.engines.aot.backends import backend_for
from tinykiln.engines.aot.compile import lower
from tinykiln.model.graph import parse

CORES = [CORTEX_M4, CORTEX_M7]


def code_of(graph):
    (kernel,) = lower(graph, backend_for(CORTEX_M4)).kernels
    return min(kernel.variants, key=lambda variant: variant.cycles).code()


def dense(weights):
    b = Builder()
    x = b.input((1, weights.shape[1]), quantization=(1.0, 0))
    b.dense(x, 2, weights=weights, bias=False, per_channel=False, quantization=(40.0, 0))
    graph = parse(b.build())
    tile = code_of(graph).params["tile"]
    extremes = [[np.full(x.shape, value, np.int8)] for value in (-128, 127)]
    assert_exact_on_arm(graph, samples=extremes + random_inputs(graph), optimize="speed")
    return tile


@pytest.mark.parametrize(("extra", "mixed"), [(4, True), (5, False)])
def test_weights_are_mixed_only_while_the_sum_fits_24_bits(extra, mixed):
    weights = np.full((2, 520), 127)
    weights[1, 516:] = [extra, 0, 0, 0]
    assert -128 * weights[1].sum() == -(2**23) - 128 * (not mixed)
    assert (dense(weights).packing == "mixed") == mixed


@pytest.mark.parametrize(("partner", "mixed"), [(0, True), (-1, False)])
def test_weights_are_mixed_only_while_each_pair_fits_16_bits(partner, mixed):
    assert (dense(np.array([[partner] * 64, [-128] * 64])).packing == "mixed") == mixed


@pytest.mark.parametrize(("scale", "form"), [(0.137, "linear_add"), (0.125, "general_add")])
def test_an_add_is_linear_unless_its_ties_go_both_ways(scale, form):
    b = Builder()
    inputs = [b.input((1, 256, 256), quantization=(each, 0)) for each in (1.0, scale)]
    graph = parse(b.build(b.add(*inputs, quantization=(2.0, 0))))
    assert [stage.form for stage in code_of(graph).params["stages"]] == [form]
    every_pair = [grid.astype(np.int8) for grid in np.mgrid[-128:128, -128:128]]
    assert_exact_on_arm(graph, samples=[every_pair])


@pytest.mark.parametrize(("size", "form"), [(2.0**-3, "product"), (4.0, "general_product")])
def test_a_mul_takes_the_short_form_only_if_it_shrinks(size, form):
    b = Builder()
    inputs = [b.input((1, 256, 256), quantization=(1.0, 3)) for _ in range(2)]
    graph = parse(b.build(b.mul(*inputs, quantization=(1 / size, -5))))
    assert [stage.form for stage in code_of(graph).params["stages"]] == [form]
    every_pair = [grid.astype(np.int8) for grid in np.mgrid[-128:128, -128:128]]
    assert_exact_on_arm(graph, samples=[every_pair])


@pytest.mark.parametrize("core", CORES)
def test_layers_beyond_the_reach_of_offsets_and_loops_are_exact(core):
    b = Builder(seed=1)
    wide, image = b.input((1, 3, 7, 2100)), b.input((1, 20, 20, 5))
    sequence = b.input((1, 1, 150, 1))
    outputs = [
        b.depthwise(wide),
        b.conv(wide, 7, size=(1, 2), activation="RELU"),
        b.conv(b.input((1, 1, 3, 2)), 4200, size=1),
        b.depthwise(b.input((1, 1, 1, 1)), 1, multiplier=4099, quantization=(0.5, 0)),
        b.conv(image, 3, size=(2, 18)),
        b.conv(image, 5, size=3, dilation=9),
        b.depthwise(image, size=13),
        b.conv(sequence, 6, size=(1, 33), stride=(1, 4)),
        b.depthwise(b.conv(sequence, 5, size=(1, 5)), size=(1, 70)),
        b.pool(image, "average", 17, 1),
        b.pool(image, "average", 20),
        b.dense(b.flatten(b.conv(image, 3)), 9),
    ]
    assert_exact_on_arm(parse(b.build(*outputs)), core)


def test_layers_that_share_weights_store_them_once():
    b = Builder(seed=2)
    x = b.dense(b.input((1, 64)), 64, bias=False)
    weights = b.nodes[0].inputs[1]
    for step in range(3):
        x = b.op("FULLY_CONNECTED", [x, replace(weights), None], quantization=(0.1 + step, step))
    library = assert_exact_on_arm(parse(b.build()))
    assert sum(step.flash_bytes for step in library.steps) < 2 * weights.nbytes
