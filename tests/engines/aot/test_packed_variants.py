"""Every variant that has packed weights is exact on its CPU, not only those that get chosen."""

import random
from dataclasses import replace

import pytest

from benchmarks.small_machines import Avr, CortexM0Plus
from tests.support.helium import assert_exact_on_helium
from tests.support.packed_graphs import random_packable_chain, random_packable_graph
from tests.support.runners import WARNINGS, assert_exact_on_arm, assert_exact_on_host
from tests.support.small_cores import assert_exact
from tinykiln.cpus import AVR, CORTEX_M0PLUS, CORTEX_M4, CORTEX_M7, CORTEX_M55
from tinykiln.engines import compile_graph
from tinykiln.engines.aot import lowering
from tinykiln.engines.aot.goals import chooser
from tinykiln.engines.aot.kernels import staging


@pytest.fixture(autouse=True)
def any_packed_variant(monkeypatch, seed):
    """Packs even the smallest layers, and leaves the planner one packed variant of each."""
    rng = random.Random(seed)
    chosen = {}

    def family(variant):
        return variant.storage.description, variant.method.rstrip("0123456789x ").split(",")[0][:9]

    def only_one(kernel, _):
        packed = kernel.int4_variants + kernel.last_resorts()
        if packed and kernel not in chosen:
            wanted = rng.choice(sorted(set(map(family, packed))))
            variant = rng.choice([each for each in packed if family(each) == wanted])
            chosen[kernel] = replace(kernel, variants=(variant,))
        return chosen.get(kernel, kernel)

    monkeypatch.setattr(staging, "_LEAST_NIBBLE_SAVING", 1)
    monkeypatch.setattr(staging, "_LEAST_FIELD_SAVING", 1)
    monkeypatch.setattr(lowering, "_unbeaten", tuple)
    monkeypatch.setattr(chooser, "with_freedom", only_one)


def assert_mostly_packed(library):
    assert sum(step.is_packed for step in library.steps) >= 2


@pytest.mark.parametrize("seed", range(4))
def test_portable_c_is_exact_and_keeps_to_its_arena(seed):
    assert_mostly_packed(assert_exact_on_host(random_packable_graph(seed)))


@pytest.mark.parametrize("seed", range(100, 110))
def test_the_cortex_m4_and_m7_are_exact(seed):
    cpu = (CORTEX_M4, CORTEX_M7)[seed % 2]
    flags = (("-O2", "-O0", "-Os")[seed % 3],)
    assert_mostly_packed(assert_exact_on_arm(random_packable_graph(seed), cpu, flags=flags))


@pytest.mark.parametrize("seed", range(150, 154))
def test_packed_layers_are_exact_when_they_stream(seed):
    assert_mostly_packed(assert_exact_on_arm(random_packable_chain(seed), optimize="ram"))


@pytest.mark.parametrize("seed", [200])
def test_helium_is_exact(seed):
    graphs = [random_packable_graph(10 * seed + index) for index in range(5)]
    libraries = [compile_graph(each, CORTEX_M55, name=f"m{i}") for i, each in enumerate(graphs)]
    assert_exact_on_helium(libraries)
    for library in libraries:
        assert_mostly_packed(library)


@pytest.mark.parametrize("seed", range(300, 303))
def test_the_cortex_m0_is_exact(seed):
    library = compile_graph(random_packable_graph(seed), CORTEX_M0PLUS)
    assert_exact(CortexM0Plus(library, (*WARNINGS, ("-O2", "-O0", "-Os")[seed % 3])))
    assert_mostly_packed(library)


@pytest.mark.parametrize("seed", [*range(400, 405), 1408])
def test_the_avr_is_exact_in_near_and_far_flash(seed):
    library = compile_graph(random_packable_graph(seed, size=6, channels=10), AVR)
    chip, ballast = ("atmega2560", 65_000) if seed % 2 else ("atmega328p", 0)
    assert_exact(Avr(library, chip, (*WARNINGS, "-Os"), ballast))
    assert_mostly_packed(library)
