"""Seeded random graphs are exact on an emulated Cortex-M55, however their libraries are built."""

import itertools
import subprocess
from functools import cache
from typing import get_args

import pytest

from benchmarks.helium_machine import compiler_command
from benchmarks.machine import write_files
from tests.support.builder import Builder
from tests.support.helium import assert_exact_on_helium
from tests.support.random_graphs import COMMON, random_graph
from tests.support.small_cores import each_step_once
from tinykiln.cpus import CORTEX_M55
from tinykiln.engines import compile_graph
from tinykiln.engines.aot.backends.helium import conv
from tinykiln.model.graph import parse
from tinykiln.optimization import Goal

GOALS = get_args(Goal)
GRAPHS_FOR_EACH_GOAL = 12
HARD, SOFT = "-mfloat-abi=hard", "-mfloat-abi=softfp"
#: GCC 12 does not know the Cortex-M85 by name.
M85 = "-march=armv8.1-m.main+mve"


@cache
def random_libraries(goal):
    first = 200 + GRAPHS_FOR_EACH_GOAL * GOALS.index(goal)
    return [
        compile_graph(random_graph(seed), CORTEX_M55, name=f"seed{seed}", optimize=goal)
        for seed in range(first, first + GRAPHS_FOR_EACH_GOAL)
    ]


@cache
def varied_libraries():
    """One has each common kind of layer, and the other has layers that take turns on bands."""
    each_kind = parse(each_step_once(dict.fromkeys(COMMON), 1))
    b = Builder(2)
    x = b.depthwise(b.conv(b.input((1, 14, 9, 3)), 21, activation="RELU"))
    chain = parse(b.build(b.pool(b.conv(x, 5, size=1))))
    streamed = compile_graph(chain, CORTEX_M55, name="streamed", optimize="ram")
    assert any(group.kind == "stream" for group in streamed.groups)
    return [compile_graph(each_kind, CORTEX_M55, name="each_kind"), streamed]


@pytest.mark.parametrize("goal", GOALS)
def test_random_graphs_are_exact_and_keep_to_their_arena_and_stack(goal):
    assert_exact_on_helium(random_libraries(goal))


def test_a_sequence_of_few_channels_is_exact_for_any_window_stride_and_padding():
    shapes = itertools.product((1, 3), (3, 64), (1, 16), ("SAME", "VALID"))
    libraries = []
    for number, (channels, size, stride, padding) in enumerate(shapes):
        b = Builder(number)
        x = b.conv(b.input((1, 1, 131, channels)), 7, (1, size), (1, stride), padding=padding)
        libraries.append(compile_graph(parse(b.build(b.mean(x))), CORTEX_M55, name=f"m{number}"))
    assert_exact_on_helium(libraries)


def test_a_row_that_is_taken_in_parts_is_exact_and_needs_less_scratch(monkeypatch):
    def only_in_parts(cpu, layer, traversal):
        whole, in_parts, *_ = conv.methods(layer, traversal)
        assert in_parts.parts > 1 and in_parts.scratch < 0.7 * whole.scratch
        return [in_parts.variant(cpu)]

    monkeypatch.setattr(conv, "variants", only_in_parts)
    windows = [
        # The width and channels of the input, and a size, stride, dilation and padding.
        (96, 3, 3, 2, 1, "SAME"),
        (45, 1, 5, 1, 1, "SAME"),
        (40, 20, 3, 1, (1, 7), "SAME"),
        (44, 5, (2, 3), 1, 1, "VALID"),
        (101, 4, (1, 3), 2, 1, "VALID"),
        (38, 8, 1, 1, 1, "SAME"),
    ]
    libraries = []
    for number, (width, channels, size, stride, dilation, padding) in enumerate(windows):
        b = Builder(number)
        x = b.input((1, 5, width, channels))
        b.conv(x, 7, size=size, stride=stride, dilation=dilation, padding=padding)
        libraries.append(compile_graph(parse(b.build()), CORTEX_M55, name=f"m{number}"))
    assert all("conv_dots" in library.files[f"{library.name}.c"] for library in libraries)
    assert_exact_on_helium(libraries)


def test_a_depthwise_window_of_a_thousand_rows_is_exact():
    libraries = []
    for taps, width in itertools.product((63, 66), (1, 2)):
        b = Builder(taps)
        b.depthwise(b.input((1, 1100, width, 4)), (taps, 1), dilation=(16, 1), padding="VALID")
        graph = parse(b.build())
        name = f"m{taps}_{width}"
        libraries.append(compile_graph(graph, CORTEX_M55, name=name, optimize="speed"))
    assert_exact_on_helium(libraries)


def test_the_code_of_a_depthwise_row_does_not_grow_with_its_dilation():
    lines = []
    libraries = []
    for dilation in (20, 200):
        b = Builder(1)
        b.depthwise(b.input((1, 3, 600, 5)), dilation=(1, dilation))
        library = compile_graph(parse(b.build()), CORTEX_M55, name=f"m{dilation}", optimize="speed")
        lines.append(len(library.files[f"m{dilation}_arm.S"].splitlines()))
        libraries.append(library)
    assert lines[1] < 2 * lines[0]
    assert_exact_on_helium(libraries)


@pytest.mark.parametrize(("compiler", "goal"), [("gcc", "speed"), ("clang", "ram")])
def test_interrupts_that_use_helium_change_no_byte(compiler, goal):
    cases = [*varied_libraries(), *random_libraries(goal)[:3]]
    assert_exact_on_helium(cases, compiler, ("-O2", HARD), interrupts=True)


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("gcc", f"-O0 {SOFT}"),
        ("gcc", f"-O0 {HARD}"),
        ("gcc", f"-Og {HARD}"),
        ("gcc", f"-O1 {SOFT} -fno-omit-frame-pointer"),
        ("gcc", f"-Os {SOFT}"),
        ("gcc", f"-O3 {HARD}"),
        ("gcc", f"-Ofast {SOFT}"),
        ("gcc", f"-O2 {HARD} -flto"),
        ("gcc", f"-O2 {HARD} {M85}"),
        ("gcc", f"-Os {SOFT} {M85}"),
        ("clang", f"-O0 {SOFT}"),
        ("clang", f"-O1 {HARD}"),
        ("clang", f"-O2 {SOFT}"),
        ("clang", f"-Os {HARD} -fno-omit-frame-pointer"),
        ("clang", f"-Oz {SOFT}"),
        ("clang", f"-O3 {HARD}"),
        ("clang", f"-O2 {HARD} {M85}"),
    ],
)
def test_every_build_is_quiet_and_exact(compiler, flags):
    assert_exact_on_helium(varied_libraries(), compiler, flags.split())


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("flag", ["-mcpu=cortex-m4", "-mcpu=cortex-m55+nomve", "-mfloat-abi=soft"])
def test_a_build_without_helium_stops_and_says_what_to_do(compiler, flag, tmp_path):
    library = varied_libraries()[0]
    write_files(library, tmp_path)
    command = [*compiler_command(compiler, [flag]), "-c", f"{library.name}.c"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode != 0
    first_error = next(line for line in result.stderr.splitlines() if "error" in line)
    assert "without Helium" in first_error
    assert "--cpu cortex-m4" in first_error
