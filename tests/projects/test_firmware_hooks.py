"""A watchdog, external flash, a sliding window and DMA."""

import itertools
import re

import pytest

import tinykiln
from tests.support.builder import Builder
from tests.support.firmware import mixed_edges, small_cnn, stateful, wide_cnn
from tests.support.projects import BARE_ARM, SELF_TESTING_MAIN, export, run, run_arm_main, write
from tests.support.random_graphs import random_model
from tests.support.runners import WARNINGS
from tests.support.small_cores import assert_exact, machine_for
from tinykiln.cpus import CORTEX_M7
from tinykiln.engines import compile_graph
from tinykiln.model.graph import parse

M4 = ("arm-none-eabi-gcc", "-mthumb", "-mcpu=cortex-m4", *WARNINGS, "-O2", *BARE_ARM)
HEAD = SELF_TESTING_MAIN.partition("int main")[0]


@pytest.mark.parametrize("flag", ["-DMODEL_YIELD=feed", "-includewatchdog.h"])
def test_yield_is_called_after_every_band(tmp_path, flag):
    main = """#include <stddef.h>
        static int bands;
        int feeds;
        void feed(void) { ++feeds; }
        void model_trace(unsigned step, const void *bytes, size_t count)
        { (void)step, (void)bytes, (void)count, ++bands; }
        int main(void) { return model_self_test(arena) || feeds != bands || feeds < 20; }\n"""
    header = "extern int feeds;\n#define MODEL_YIELD() (++feeds)\n"
    write(tmp_path, {"main.c": HEAD + main, "watchdog.h": header})
    sources = export(wide_cnn(), tmp_path)
    run("gcc", *WARNINGS, "-DMODEL_TRACE", flag, *sources, "main.c", cwd=tmp_path)
    run(tmp_path / "a.out")


def test_all_the_weights_go_to_the_section_that_is_named(tmp_path):
    write(tmp_path, {"main.c": SELF_TESTING_MAIN})
    sources = export(small_cnn(), tmp_path, cpu="cortex-m4")
    flags = ('-DMODEL_WEIGHTS_SECTION=".qspi"', "-Wl,--section-start=.qspi=0x900000")
    run(*M4, *flags, *sources, "main.c", cwd=tmp_path)
    symbols = map(str.split, run("arm-none-eabi-nm", tmp_path / "a.out").splitlines())
    constants = [int(address, 16) for address, kind, _ in symbols if kind == "r"]
    assert min(constants) == 0x900000
    assert run_arm_main(tmp_path / "a.out", "cortex-m4").status == 0


def test_an_avrs_weights_can_be_moved_too():
    flags = '-Os -DMODEL_WEIGHTS_SECTION=".progmem.net"'
    addresses = assert_exact(machine_for(small_cnn(), "atmega328p", flags)).addresses
    assert addresses["model_tables"] < addresses["main"]


def test_a_kept_input_lets_a_window_slide(tmp_path):
    b = Builder(0)
    x = b.conv(b.conv(b.input((1, 32, 1, 3), name="imu"), 8, size=3), 8, size=3)
    main = """#include <string.h>
        int main(void)
        {
            char window[MODEL_INPUT_IMU_BYTES] = {0}, *input = model_input(arena, 0);
            model_init(arena);
            memset(input, 0, sizeof window);
            for (char tick = 1; tick < 50; ++tick) {
                memmove(input, input + 3, sizeof window - 3);
                memset(input + sizeof window - 3, tick, 3);
                memcpy(window, input, sizeof window);
                model_invoke(arena);
                if (memcmp(window, input, sizeof window)) return 1;
            }
            return model_self_test(arena);
        }\n"""
    write(tmp_path, {"main.c": HEAD + main})
    for keep_input in (True, False):
        sources = export(b.build(x), tmp_path, keep_input=keep_input, optimize="ram")
        run("gcc", *sources, "main.c", cwd=tmp_path)
        run(tmp_path / "a.out", fails=not keep_input)


@pytest.mark.parametrize("seed", range(12))
def test_dma_inputs_have_whole_cache_lines_of_their_own(seed):
    """Compiling runs the plan's checker, which overwrites those lines and looks for damage."""
    graph = parse(random_model(seed, length=4))
    options = {"keep_input": seed % 2, "optimize": "ram" if seed % 3 else "speed"}
    library = compile_graph(graph, CORTEX_M7, dma_inputs=True, **options)
    cases = library.files["model.c"].partition("model_input")[2].partition("default")[0]
    starts = [int(offset or 0) for offset in re.findall(r"\)arena(?: \+ (\d+))?;", cases)]
    lines = sorted(
        (start, start + tensor.nbytes + -tensor.nbytes % 32)
        for start, tensor in zip(starts, graph.inputs.values(), strict=True)
    )
    assert not any(start % 32 for start in starts)
    assert all(a[1] <= b[0] for a, b in itertools.pairwise([*lines, (library.arena_bytes,)]))


@pytest.mark.parametrize("model", [mixed_edges, stateful])
def test_dma_inputs_stay_exact_and_refuse_an_arena_off_a_cache_line(tmp_path, model):
    main = "int main(void) { return model_self_test(arena) || !model_init(arena + 16); }\n"
    write(tmp_path, {"main.c": HEAD + main})
    run(*M4, *export(model(), tmp_path, cpu="cortex-m4", dma_inputs=True), "main.c", cwd=tmp_path)
    assert run_arm_main(tmp_path / "a.out", "cortex-m4").status == 0


def test_our_own_firmware_aligns_its_arena_for_dma_inputs():
    model = tinykiln.Model("model", parse(small_cnn()))
    assert tinykiln.flash(model, "host", options=tinykiln.BuildOptions(dma_inputs=True)).passed
