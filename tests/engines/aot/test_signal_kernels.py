"""The kernels of the Signal operators, and whole front ends, on every back end."""

import numpy as np
import pytest

from benchmarks.front_ends import TFLM_CYCLES, graph_of
from benchmarks.machine import Machine, link
from benchmarks.recorded import costs_of
from benchmarks.small_cores import CORES
from benchmarks.small_machines import Avr, CortexM0Plus, Rv32imac
from tests.support.helium import assert_exact_on_helium
from tests.support.runners import WARNINGS, assert_exact_on_arm, assert_exact_on_host
from tests.support.signal_models import CASES, signal_case
from tests.support.small_cores import assert_exact
from tinykiln.cpus import CORTEX_M4, CORTEX_M7, CORTEX_M55, cpu_named
from tinykiln.engines import compile_graph
from tinykiln.features.graph import front_end_graph
from tinykiln.features.settings import FRONT_END_KINDS, FrontEnd


def small_machine(graph, target, level="-Os"):
    library = compile_graph(graph, CORES[target])
    flags = (*WARNINGS, level)
    if target in Avr.CHIPS:
        return Avr(library, target, flags)
    return (Rv32imac if target == "rv32imac" else CortexM0Plus)(library, flags)


def frames(size):
    """Noise from clipped to silent, and then a click of -32768 in the middle of faint noise."""
    rng = np.random.default_rng(0)
    levels = (1e5, 3000, 30, 0, 30)
    made = [rng.normal(0, level, size).clip(-32768, 32767).astype(np.int16) for level in levels]
    made[-1][size // 2] = -32768
    return [[frame] for frame in made]


@pytest.mark.parametrize("seed", range(4))
def test_plain_c_is_exact_and_has_no_undefined_behaviour(seed):
    assert_exact_on_host(*signal_case(CASES, seed))


@pytest.mark.parametrize(
    ("seed", "core", "level"), [(4, CORTEX_M4, "-O2"), (5, CORTEX_M4, "-O0"), (6, CORTEX_M7, "-Os")]
)
def test_the_dsp_kernels_are_exact(seed, core, level):
    graph, samples = signal_case(CASES, seed)
    assert_exact_on_arm(graph, core, samples, flags=(level,))


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_helium_is_exact(compiler):
    graph, samples = signal_case(CASES, 7)
    cases = [(compile_graph(graph, CORTEX_M55), samples)]
    # The transforms of these start with passes of different radix.
    for size in (240, 480):
        graph = graph_of(FrontEnd("logmel", 16_000, size, size, 40))
        cases.append((compile_graph(graph, CORTEX_M55, name=f"frame{size}"), frames(size)))
    assert_exact_on_helium(cases, compiler)


@pytest.mark.parametrize("target", ["cortex-m0plus", "rv32imac", "atmega1284p"])
def test_small_cores_are_exact(target):
    graph, samples = signal_case(CASES, 8)
    assert_exact(small_machine(graph, target), samples)


@pytest.mark.parametrize("kind", FRONT_END_KINDS)
def test_a_whole_front_end_is_exact_on_a_cortex_m4(kind):
    front_end = FrontEnd.of(kind)
    graph = front_end_graph(front_end, 0.1, -100)
    library = compile_graph(graph, CORTEX_M4)
    machine = Machine(library, CORTEX_M4, link(library, CORTEX_M4, (*WARNINGS, "-O2")))
    assert_exact(machine, frames(front_end.frame))


def test_a_whole_front_end_is_exact_on_an_arduino_uno():
    front_end = FrontEnd.of("microfrontend", 8000, frame_ms=15, bands=16)
    machine = small_machine(front_end_graph(front_end, 0.1, -128), "atmega328p")
    assert_exact(machine, frames(front_end.frame))


def test_the_longest_first_pass_keeps_to_the_stated_stack_unoptimized():
    graph = graph_of(FrontEnd("microfrontend", 16_000, frame=101, hop=50, bands=8))
    assert_exact(small_machine(graph, "cortex-m0plus", "-O0"), frames(101))


@pytest.mark.parametrize("core", TFLM_CYCLES)
def test_the_micro_frontend_is_over_twice_as_fast_as_tflite_micros(core):
    assert 2.5 * costs_of(graph_of(FrontEnd.of("microfrontend")), core).cycles < TFLM_CYCLES[core]


@pytest.mark.parametrize("core", ["cortex-m4", "cortex-m7", "cortex-m55", "cortex-m0plus", "avr"])
def test_the_estimate_for_a_front_end_is_within_15_percent(core):
    graph = graph_of(FrontEnd.of("logmel", 11_025, bands=32))
    estimate = compile_graph(graph, cpu_named(core)).cycles
    assert estimate == pytest.approx(costs_of(graph, core).cycles, rel=0.15)


def test_shifting_energies_and_integer_arithmetic_get_no_steps_of_their_own():
    library = compile_graph(front_end_graph(FrontEnd.of("logmel"), 0.1, 0), CORTEX_M4)
    names = ["headroom", "window", "fft", "bands", "square_root", "logarithm", "scaling"]
    assert [step.name for step in library.steps] == names
