"""The kernels for 32-bit cores without SMLAD, on an emulated Cortex-M0+ and RV32."""

import re

import numpy as np
import pytest

from tests.support.builder import Builder, random_inputs
from tests.support.random_graphs import STEPS, random_model
from tests.support.runners import run_on_host
from tests.support.small_cores import (
    FILTERS,
    assert_exact,
    each_step_once,
    machine_for,
    staircase,
    staircase_inputs,
)
from tinykiln.cpus import CORTEX_M0PLUS
from tinykiln.engines import compile_graph
from tinykiln.model.graph import parse
from tinykiln.model.reference import Reference

on_both = pytest.mark.parametrize("target", ["cortex-m0plus", "rv32imac"])


def assert_exact_and_aligned(machine):
    unaligned = machine.watch_alignment()
    assert_exact(machine)
    assert not unaligned


@on_both
@pytest.mark.parametrize("seed", range(8))
def test_random_filters_are_exact_and_aligned(target, seed):
    model = random_model(seed, length=2, size=7, channels=19, steps=FILTERS, extreme=0.15)
    level, optimize = ("-O2", "-Os", "-O2", "-O0")[seed // 2], ("speed", "ram")[seed % 2]
    assert_exact_and_aligned(machine_for(model, target, level, optimize=optimize))


@on_both
@pytest.mark.parametrize("part", range(3))
def test_every_operator_is_exact_and_aligned_without_64_bit_helpers(target, part):
    machine = machine_for(each_step_once(sorted(STEPS)[part::3], part), target, "-Os")
    assert_exact_and_aligned(machine)
    assert not [name for name in machine.addresses if re.search("di3$|aeabi_u?l(mul|divmod)", name)]


@on_both
def test_a_network_never_divides_for_each_pixel(target):
    b = Builder(0)
    x = b.conv(b.input((1, 4, 40, 3)), 6, activation="RELU")
    x = b.add(x, b.conv(b.depthwise(x, multiplier=3), 6, size=1))
    x = b.pool(b.mul(x, x), "average")
    machine = machine_for(b.build(b.softmax(b.dense(b.mean(x), 5))), target, "-O2")
    machine.count_blocks()
    assert_exact(machine)
    helpers = {at & ~1 for name, at in machine.addresses.items() if re.match("__.*(div|mod)", name)}
    calls = sum(count for (_, (address, _)), count in machine.edges.items() if address in helpers)
    assert machine.edges
    assert calls < 40


@on_both
def test_the_largest_products_stay_in_their_half_of_a_word(target):
    b = Builder(0)
    weights = np.array([[-128, -128], [127, 127], [-128, 127]]).repeat(32, axis=1)
    x = b.input((1, 1, 8, 64), quantization=(0.1, 0))
    b.conv(x, 15, size=1, weights=np.resize(weights, (15, 1, 1, 64)), bias=False)
    machine = machine_for(b.build(), target, "-O2")
    assert "multiply_pairs" in machine.library.files["model_kernels.h"]
    pixels = np.array([-128, -128, -128, 127, 127, -128, 127, 127], np.int8)
    assert_exact(machine, [[pixels.repeat(64).reshape(x.shape)]])


@on_both
@pytest.mark.parametrize("zero_point", [-128, 5])
@pytest.mark.parametrize("shifts", [range(-1, 4), range(4, 14)])
def test_scaling_rounds_ties_as_tflite_does(target, zero_point, shifts):
    factors = [fraction / 2**shift for shift in shifts for fraction in (0.5, 0.75, 0.8317)]
    machine = machine_for(staircase(factors, 3, zero_point), target)
    assert_exact(machine, staircase_inputs())


@pytest.mark.parametrize(("bias", "skips"), [(0, True), (2**19 * 41, False)])
def test_negative_sums_skip_scaling_only_where_all_give_the_lower_clamp(bias, skips):
    model = staircase([0.007, 2.0**-20 if bias else 0.009], [0, bias], -128, "RELU")
    machine = machine_for(model, "cortex-m0plus")
    assert ("biased >= 0" in machine.library.files["model_kernels.h"]) == skips
    assert_exact(machine, staircase_inputs())


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_cortex_m0plus_library_falls_back_to_c_on_a_host(compiler):
    graph = parse(each_step_once(FILTERS, 1))
    library, samples = compile_graph(graph, CORTEX_M0PLUS), random_inputs(graph, 1)
    flags = ("-O1", "-fsanitize=undefined", "-fsanitize-undefined-trap-on-error")
    records = run_on_host(library, samples, (*flags, "-DMODEL_ANY_CORE"), compiler)
    expected = Reference(graph).run(samples[0])
    for index, tensor in enumerate(graph.outputs.values(), len(library.steps)):
        assert records[index] == expected[tensor].tobytes()
