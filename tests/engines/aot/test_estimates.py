"""The estimate that `check` gives, against chips whose caches and flash are modelled."""

from dataclasses import replace

import pytest

from benchmarks.measure import measure
from tests.support.builder import Builder
from tests.support.random_graphs import random_model
from tests.support.steps import STEPS, RandomBuilder
from tests.support.unrolled import unrolled_model
from tinykiln.cpus import CORTEX_M4, CORTEX_M7, MemoryPrices
from tinykiln.engines import compile_graph
from tinykiln.model.graph import parse

KINDS = {}


def kind(function):
    KINDS[function.__name__] = function
    return function


@kind
def without_filters():
    b = Builder(1)
    x = b.input((1, 24, 20, 12))
    scaled = b.add(b.mul(x, b.random_constant((12,))), b.random_constant((12,)))
    pooled = b.pool(b.add(b.tanh(scaled), x), "max", 3, 2, "SAME")
    joined = b.concatenate([pooled, pooled])
    return b.build(b.softmax(b.pool(joined, "average", 2)), b.mean(joined))


@kind
def keyword_spotter():
    b = Builder(2)
    x = b.conv(b.input((1, 25, 10, 1)), 32, size=(5, 4), stride=2, activation="RELU")
    for _ in range(3):
        x = b.conv(b.depthwise(x, activation="RELU"), 32, size=1, activation="RELU")
    return b.build(b.softmax(b.dense(b.mean(x), 10)))


@kind
def residual():
    b = Builder(3)
    x = b.conv(b.input((1, 20, 20, 3)), 12, activation="RELU")
    x = b.add(x, b.conv(b.conv(x, 12, activation="RELU"), 12), "RELU")
    x = b.conv(b.pool(x), 32, activation="RELU")
    return b.build(b.softmax(b.dense(b.flatten(b.pool(x)), 5)))


@kind
def densely_connected():
    b = Builder(4)
    x = b.conv(b.input((1, 16, 16, 3)), 16, activation="RELU")
    for _ in range(2):
        channels = x.shape[-1:]
        y = b.add(b.mul(x, b.random_constant(channels)), b.random_constant(channels), "RELU")
        y = b.conv(y, 16, size=1, activation="RELU")
        x = b.concatenate([x, b.conv(y, 4, quantization=(x.scale, x.zero_point))])
    return b.build(b.dense(b.mean(x), 4))


@kind
def time_series():
    b = Builder(5)
    x = b.conv(b.input((1, 1, 128, 6)), 16, size=(1, 5), activation="RELU")
    x = b.conv(b.pool(x, size=(1, 2)), 24, size=(1, 3), dilation=(1, 2), activation="RELU")
    return b.build(b.softmax(b.dense(b.mean(x), 6)))


@kind
def autoencoder():
    b = Builder(6)
    x = b.input((1, 200))
    for units in (96, 16, 96):
        x = b.dense(x, units, "RELU")
    return b.build(b.dense(x, 200))


@kind
def unrolled_gru():
    return unrolled_model(steps=12, units=16, seed=7, same_scales=True)


@kind
def lstm():
    b = RandomBuilder(8, extreme=0, size=16, channels=32)
    return b.build(STEPS["lstm"](b, b.input((1, 16, 4, 6))))


@pytest.mark.parametrize("core", [CORTEX_M4, CORTEX_M7], ids=str)
@pytest.mark.parametrize("name", KINDS)
def test_the_estimate_is_within_ten_percent_of_the_chip(name, core):
    result = measure(parse(KINDS[name]()), core)
    assert result.chip_cycles > 10_000
    assert result.library.cycles == pytest.approx(result.chip_cycles, rel=0.1)


@pytest.mark.parametrize("name", sorted(STEPS))
def test_all_that_a_layer_counts_has_a_price(name):
    graph = parse(random_model(5, length=3, steps=[name]))
    assert compile_graph(graph, CORTEX_M7).cycles > 0


def test_reads_of_a_table_cost_what_the_chips_flash_does():
    b = Builder()
    graph = parse(b.build(b.tanh(b.input((1, 1000)))))
    chips = [replace(CORTEX_M4, prices=MemoryPrices(flash_read=wait)) for wait in (0, 5)]
    fast, slow = (compile_graph(graph, chip).cycles for chip in chips)
    assert slow - fast == 5 * 1000


@pytest.mark.parametrize(("core", "stall"), [(CORTEX_M4, (3 * 1 + 4) / 16), (CORTEX_M7, 9 / 32)])
def test_the_modelled_chip_stalls_for_weights_in_the_step_that_reads_them(core, stall):
    """The M4 pays for each of a line's four words, and more for the first. The M7 pays by line."""
    b = Builder()
    x = b.input((1, 2048))
    result = measure(parse(b.build(b.dense(b.add(x, b.input(x.shape)), 16))), core)
    assert result.cycles_where(step=0, cause="constants") < 50
    stalls = result.cycles_where(step=1, cause="constants")
    assert stalls == pytest.approx(2048 * 16 * stall, rel=0.03)


def test_large_scratch_is_kept_in_the_fast_ram_of_an_m7():
    b = Builder(9)
    x = b.conv(b.input((1, 160, 160, 3)), 32, size=7, stride=2, activation="RELU")
    library = compile_graph(parse(b.build(x)), CORTEX_M7)
    (scratch,) = [block.span for block in library.blocks if block.kind == "scratch"]
    assert len(scratch) > CORTEX_M7.prices.cache_bytes / 2
    assert scratch.stop <= CORTEX_M7.prices.fast_ram_bytes < library.arena_bytes
