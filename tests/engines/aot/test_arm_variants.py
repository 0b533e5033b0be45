"""Every variant of the Cortex-M4's and M7's filters is exact, not only those that get chosen."""

import random
from dataclasses import replace

import numpy as np
import pytest

from tests.support.builder import Builder, random_inputs
from tests.support.random_graphs import random_model
from tests.support.runners import assert_exact_on_arm
from tests.support.small_cores import FILTERS
from tinykiln.cpus import CORTEX_M4, CORTEX_M7, MemoryPrices, with_prices
from tinykiln.engines import compile_graph
from tinykiln.engines.aot import lowering
from tinykiln.model.graph import parse

CPUS = (CORTEX_M4, CORTEX_M7)


def force_variants(monkeypatch, choose):
    """Leaves the planner only the variant that `choose` picks of each kernel's."""

    def only_one(variants):
        chosen = choose(list(variants))
        # Weights become resident only where that saves time over some variant without them.
        return (chosen, replace(chosen, resident=0, cycles=10**9)) if chosen.resident else (chosen,)

    monkeypatch.setattr(lowering, "_unbeaten", only_one)


def any_variant(rng):
    def choose(variants):
        method = rng.choice(sorted({variant.method for variant in variants}))
        return rng.choice([variant for variant in variants if variant.method == method])

    return choose


def winograd(rng):
    return lambda variants: rng.choice([each for each in variants if "Winograd" in each.method])


@pytest.mark.parametrize("seed", range(24))
def test_any_variant_of_any_filter_is_exact(monkeypatch, seed):
    rng = random.Random(seed)
    force_variants(monkeypatch, any_variant(rng))
    size, channels = rng.choice([7, 13, 30]), rng.choice([5, 12, 20])
    model = random_model(seed, length=5, size=size, channels=channels, steps=FILTERS)
    flags = (rng.choice(["-O2", "-O2", "-Os", "-O0"]),)
    assert_exact_on_arm(parse(model), CPUS[seed % 2], flags=flags, optimize="speed")


@pytest.mark.parametrize("seed", range(8))
def test_winograd_is_exact_for_any_size_padding_and_clamp(monkeypatch, seed):
    rng = random.Random(seed)
    force_variants(monkeypatch, winograd(rng))
    b = Builder(seed)
    x = b.input((1, rng.randint(7, 19), rng.randint(7, 19), 4 * rng.randint(1, 9)))
    for activation in rng.sample(["NONE", "RELU", "RELU6"], 2):
        padding = rng.choice(["SAME", "VALID"])
        x = b.conv(x, 4 * rng.randint(1, 9), padding=padding, activation=activation)
    flags = (rng.choice(["-O2", "-Os", "-O0"]),)
    assert_exact_on_arm(parse(b.build()), CPUS[seed % 2], flags=flags, optimize="speed")


def test_winograd_is_exact_where_its_transforms_are_largest(monkeypatch):
    force_variants(monkeypatch, winograd(random.Random(0)))
    b = Builder()
    x = b.input((1, 6, 6, 16), quantization=(1.0, 0))
    signs = np.array([[1, 1, 1], [1, -1, 1]])
    filters = [sign * np.outer(y, x) for sign in (1, -1) for y in signs for x in signs]
    weights = np.repeat(127 * np.array(filters)[..., None], 16, axis=3)
    b.conv(x, 8, padding="VALID", weights=weights, bias=False, quantization=(300.0, 0))
    # These are the signs of the rows of the input's transform.
    rows = np.array([[1, 0, -1, 0, 1, 0], [0, -1, -1, 1, 1, 0], [0, 1, 0, -1, 0, 1]])
    patterns = [sign * np.outer(y, x) for sign in (1, -1) for y in rows for x in rows]
    samples = [
        [np.broadcast_to(np.where(each > 0, 127, -128)[..., None], x.shape).astype(np.int8)]
        for each in patterns
    ]
    graph = parse(b.build())
    assert_exact_on_arm(graph, samples=samples + random_inputs(graph), optimize="speed")


def pointwise():
    b = Builder(seed=3)
    b.conv(b.input((1, 24, 24, 32)), 64, size=1, activation="RELU")
    return parse(b.build())


def methods(library):
    return " ".join(step.variant.method for step in library.steps)


def test_weights_are_staged_only_on_a_chip_whose_flash_waits():
    assert "staged" in methods(compile_graph(pointwise(), CORTEX_M4))
    no_waits = with_prices(CORTEX_M4, MemoryPrices())
    assert "weights" not in methods(compile_graph(pointwise(), no_waits, optimize="speed"))


def test_only_speed_keeps_weights_in_the_arena_and_only_while_they_fit():
    b = Builder(seed=5)
    b.dense(b.dense(b.input((1, 256)), 128), 64)
    graph = parse(b.build())
    assert "resident" not in methods(compile_graph(graph, CORTEX_M4))
    assert methods(assert_exact_on_arm(graph, optimize="speed")).count("resident") == 2
    library = assert_exact_on_arm(graph, optimize="speed", max_arena=20_000)
    assert methods(library).count("resident") == 1
    assert library.arena_bytes <= 20_000
