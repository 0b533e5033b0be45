"""The emulated Cortex-M55 catches broken promises, and counts cycles by its stated rules."""

from dataclasses import replace
from functools import cache

import pytest

from benchmarks.helium_machine import BrokenPromiseError, Case, Image
from benchmarks.helium_pipeline import timed_run
from tests.support.builder import Builder, random_inputs
from tests.support.helium import assert_exact_on_helium
from tinykiln.arithmetic import round_up
from tinykiln.cpus import CORTEX_M55
from tinykiln.engines import compile_graph
from tinykiln.model.graph import parse

PASSES = 1000


@cache
def small_library(name):
    b = Builder(1)
    return compile_graph(parse(b.build(b.dense(b.input((1, 32)), 16))), CORTEX_M55, name=name)


def with_prologue(library, instructions):
    """The library, with an invoke that first runs some instructions. The arena is in r0."""
    invoke = f"int {library.name}_invoke(void *arena)"
    longer = (
        f"int real_invoke(void *arena);\n"
        f"__attribute__((naked)) int {library.name}_invoke(void *arena __attribute__((unused)))\n"
        f'{{ __asm__("{instructions}; b real_invoke"); }}\n'
        f"int real_invoke(void *arena)"
    )
    source = f"{library.name}.c"
    files = {**library.files, source: library.files[source].replace(invoke, longer)}
    return replace(library, files=files)


@pytest.mark.parametrize(
    ("instructions", "message"),
    [
        ("ldrb r1, [r0, #{end}]", "outside its arena.* in faulty_invoke"),
        ("ldrb r1, [r0, #-1]", "outside its arena"),
        ("strb r0, [r0, #-1]", "before its arena"),
        ("sub sp, #2048; add sp, #2048", "deeper than its stated stack"),
        ("vmov.i32 q7, #0", "preserve vector register 0x0+7"),
        ("mov r11, #0", "preserve core register 0x0+b"),
    ],
)
def test_the_harness_names_the_library_that_breaks_a_promise(instructions, message):
    library = small_library("faulty")
    end = round_up(library.arena_bytes, library.arena_alignment)
    cases = [small_library("sound"), with_prologue(library, instructions.format(end=end))]
    with pytest.raises(BrokenPromiseError, match=f"faulty: .*{message}"):
        assert_exact_on_helium(cases)


@pytest.mark.parametrize(
    ("body", "cycles"),
    [
        ("vldrb.8 q0, [r0]; vmlava.s8 r2, q1, q2", 2),
        ("vldrb.8 q0, [r0]; vldrb.8 q1, [r0]", 4),
        ("vldrb.8 q0, [r0, #1]; vmlava.s8 r2, q1, q2", 4),
        ("movs r1, #1; ands r2, r3; movs r1, #1; ands r2, r3", 2),
        ("ldr r1, [r0]; add.w r2, r1, r1", 3),
    ],
)
def test_a_loop_takes_the_cycles_that_its_pipes_allow(body, cycles, tmp_path):
    loop = f"mov r12, lr; movw lr, #{PASSES}; 1: {body}; le lr, 1b; mov lr, r12"
    library = with_prologue(small_library("timed"), loop)
    image = Image([Case(library, random_inputs(library.graph, 1))], tmp_path, edges=1)
    _, tallies = timed_run(image, step_of_call=[0])
    in_loop = [tally for tally in tallies if tally.function == "timed_invoke"]
    total = sum(tally.cycles + tally.unaligned_cycles for tally in in_loop)
    assert total / PASSES == pytest.approx(cycles, abs=0.02)
