"""Seeded random graphs give TFLite Micro's bytes through every engine path."""

import random

import pytest

from tests.support.random_graphs import random_graph
from tests.support.runners import assert_exact_on_arm, assert_exact_on_host
from tinykiln.cpus import CORTEX_M4, CORTEX_M7, GENERIC
from tinykiln.engines import compile_graph


def random_limit(graph, core, seed):
    library = compile_graph(graph, core)
    return random.Random(seed).randint(library.least_arena_bytes, library.arena_bytes)


@pytest.mark.parametrize("seed", range(24))
def test_portable_c_is_exact_under_sanitizers_at_any_ram_limit(seed):
    graph = random_graph(seed)
    limit = random_limit(graph, GENERIC, seed)
    assert assert_exact_on_host(graph, max_arena=limit).arena_bytes <= limit


@pytest.mark.parametrize("seed", range(100, 136))
def test_arm_kernels_are_exact_and_within_their_stack(seed):
    core = (CORTEX_M4, CORTEX_M7)[seed % 2]
    flags = [("-O0",), ("-O2",), ("-Os", "-fno-omit-frame-pointer")][seed % 3]
    optimize = ("balanced", "speed", "ram", "flash")[seed // 6 % 4]
    assert_exact_on_arm(random_graph(seed), core, flags=flags, optimize=optimize)
