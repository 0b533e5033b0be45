"""Which weights go to external flash, and how a library recognises them there."""

import re
import subprocess
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from benchmarks.machine import write_files
from tests.support import runners
from tests.support.builder import Builder
from tests.support.packed_graphs import random_packable_graph, sparse
from tests.support.random_graphs import random_graph
from tests.support.unrolled import unrolled_model
from tinykiln.cpus import CORTEX_M7, GENERIC
from tinykiln.engines import Compiler, ExternalMemory
from tinykiln.engines.aot.goals import external as goals
from tinykiln.engines.aot.kernels import external as kernels
from tinykiln.engines.library import STALE_WEIGHTS
from tinykiln.model.graph import parse
from tinykiln.targets import load_board

QSPI = ExternalMemory(load_board("stm32f7").external_prices(), size=1 << 24)


def compiler_of(model, cpu=CORTEX_M7, memory=QSPI):
    return Compiler(parse(model), cpu, external=memory)


def moved(library):
    return [step.name for step in library.steps if step.external_bytes]


@cache
def conv_then_dense(seed=0):
    """Both layers have about 9 KB of weights, which `busy` reads for 64 pixels and `idle` once."""
    b = Builder(seed)
    x = b.conv(b.input((1, 8, 8, 32)), 32, size=3, name="busy")
    return b.build(b.dense(b.mean(x), 288, name="idle"))


@pytest.fixture
def moving_everything(monkeypatch):
    """The runners then compile libraries in which every kernel's largest array is external."""

    def compile_graph(graph, cpu):
        return Compiler(graph, cpu, external=QSPI).library("balanced", None, 0)

    monkeypatch.setattr(kernels, "_LEAST_BYTES", 1)
    monkeypatch.setattr(goals, "_SETUP_BYTES", 0)
    monkeypatch.setattr(runners, "compile_graph", compile_graph)


@pytest.mark.parametrize("seed", range(4))
def test_moving_weights_changes_no_byte(seed, moving_everything):
    assert runners.assert_exact_on_host(random_graph(seed), flags=("-O0",)).external_bytes


@pytest.mark.parametrize("seed", range(2))
def test_moving_packed_weights_changes_no_byte_on_a_cortex_m7(seed, moving_everything):
    assert runners.assert_exact_on_arm(random_packable_graph(seed), CORTEX_M7).external_bytes


def test_the_steps_of_a_recurrent_layer_share_one_external_copy(moving_everything):
    graph = parse(unrolled_model(6, units=24))
    library = runners.assert_exact_on_host(graph, flags=("-O0",))
    assert any(group.kind == "loop" for group in library.groups)
    internal = Compiler(graph, GENERIC).library()
    assert library.external_bytes < 1.2 * sum(step.flash_bytes for step in internal.steps)


def test_a_model_that_fits_is_compiled_as_if_there_were_no_external_flash():
    plain = Compiler(parse(conv_then_dense()), CORTEX_M7).library()
    assert compiler_of(conv_then_dense()).library(max_flash=1 << 20).files == plain.files


def test_the_weights_that_are_read_least_often_move_first_and_their_stalls_count():
    compiler = compiler_of(conv_then_dense())
    inside = compiler.library()
    one = compiler.library(max_flash=inside.planned_flash - 6000)
    assert moved(one) == ["idle"]
    assert moved(compiler.library(max_flash=6000)) == ["busy", "idle"]
    # Four bits come with every second cycle of the core.
    stalls = 4 * one.steps[-1].external_bytes
    assert one.steps[-1].cycles - inside.steps[-1].cycles == pytest.approx(stalls, rel=0.15)


def test_a_small_excess_moves_a_small_layer_and_not_a_large_one():
    b = Builder(0)
    x = b.dense(b.input((1, 640)), 128, name="large")
    x = b.dense(b.dense(x, 128, name="small"), 128, name="small too")
    compiler = compiler_of(b.build(b.dense(x, 640, name="large too")))
    library = compiler.library(max_flash=compiler.library().planned_flash - 12_000)
    assert 0 < library.external_bytes < 20_000


def test_weights_that_overflow_the_cache_are_staged():
    b = Builder(0)
    model = b.build(b.conv(b.input((1, 6, 6, 512)), 8, size=3))
    (step,) = compiler_of(model).library("speed", 100_000, 8000).steps
    assert step.external_bytes
    assert re.search("weights (staged|resident)", step.variant.method)


def test_kernels_that_know_no_prices_still_pay_for_external_reads():
    compiler = compiler_of(conv_then_dense(), GENERIC)
    inside = compiler.library().steps[0]
    outside = compiler.library(max_flash=4000).steps[0]
    assert outside.cycles >= inside.cycles + 4 * 64 * outside.external_bytes


def test_a_large_table_moves_as_weights_do():
    b = Builder(0)
    table = b.random_constant((500, 32))
    indices = b.op("ARG_MAX", [b.input((1, 2, 500)), b.constant(2)], (1, 2), dtype=np.int32)
    model = b.build(b.move("GATHER", [table, indices], (1, 2, 32), axis=0))
    assert compiler_of(model).library(max_flash=4000).external_bytes >= table.nbytes


def test_external_weights_are_packed_if_they_would_not_fit_there_otherwise():
    b = Builder(0)
    model = b.build(b.dense(b.input((1, 256)), 256, weights=sparse(b.rng, (256, 256), 0.7)))
    fast = ExternalMemory(CORTEX_M7.prices, size=1 << 24)
    assert compiler_of(model, memory=fast).library(max_flash=6000).external_bytes > 256 * 256
    small = fast._replace(size=40_000)
    assert 0 < compiler_of(model, memory=small).library(max_flash=6000).external_bytes <= 40_000


@pytest.mark.parametrize(("goal", "saving"), [("balanced", 12_000), ("flash", 0)])
def test_a_small_external_flash_takes_the_layers_that_it_has_room_for(goal, saving):
    b = Builder(0)
    x = b.conv(b.input((1, 4, 4, 32)), 64, size=3, name="small")
    model = b.build(b.dense(b.mean(x), 1024, name="large"))
    compiler = compiler_of(model, memory=QSPI._replace(size=32 * 1024))
    limit = compiler_of(model).library().planned_flash - saving
    library = compiler.library(goal, None, limit)
    assert moved(library) == ["small"]
    assert library.planned_flash <= limit
    assert library.external_bytes <= 32 * 1024


MAIN = """#include "model.h"
#include <stdio.h>
static int arena[MODEL_ARENA_BYTES / sizeof(int) + 1];
int main(void) { printf("%d ", model_init(arena)); printf("%d", model_invoke(arena)); }
"""


def test_init_refuses_any_weights_but_its_own_and_invoke_those_of_another_build(tmp_path):
    library = compiler_of(conv_then_dense(), GENERIC).library("flash")
    own = library.files["model_external.c"]
    other = compiler_of(conv_then_dense(1), GENERIC).library("flash").files["model_external.c"]
    lines = own.splitlines()
    middle = len(lines) // 2
    swapped = [*lines[:middle], lines[middle + 1], lines[middle], *lines[middle + 2 :]]
    flipped = f"{lines[middle][:7]}{int(lines[middle][7], 16) ^ 8:x}{lines[middle][8:]}"
    stale = STALE_WEIGHTS
    cases = {
        own: "0 0",
        other: f"{stale} {stale}",
        re.sub(r"\\x..", r"\\xff", own): f"{stale} {stale}",
        re.sub(r"\\x..", r"\\x00", own): f"{stale} {stale}",
        "\n".join(swapped): f"{stale} 0",
        own.replace(lines[middle], flipped): f"{stale} 0",
    }
    write_files(replace(library, files={**library.files, "main.c": MAIN}), tmp_path)
    subprocess.run(["gcc", "-O1", "-c", "model.c", "main.c"], cwd=tmp_path, check=True)
    for contents, results in cases.items():
        (tmp_path / "model_external.c").write_text(contents)
        subprocess.run(["gcc", "model.o", "main.o", "model_external.c"], cwd=tmp_path, check=True)
        assert subprocess.check_output([tmp_path / "a.out"], text=True) == results
