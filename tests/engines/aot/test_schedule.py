"""Runs of like calls roll into loops, which change no byte and no step's number."""

import random
import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from benchmarks.machine import Machine, link
from tests.projects.test_review import assert_exact_on_arm as assert_exact_when_built_by
from tests.support.builder import Builder
from tests.support.runners import assert_exact_on_arm, assert_exact_on_host
from tests.support.small_cores import assert_exact, machine_for
from tests.support.unrolled import unrolled, unrolled_model
from tinykiln.cpus import CORTEX_M4, GENERIC
from tinykiln.engines import compile_graph
from tinykiln.engines.aot.backends import backend_for
from tinykiln.engines.aot.schedule import rolling
from tinykiln.engines.aot.schedule.tables import Tables
from tinykiln.engines.aot.symbols import Symbols
from tinykiln.model.graph import parse

FIXED = (0.05, 0)


def loops(library):
    return [group for group in library.groups if group.kind == "loop"]


@cache
def gru(steps, sequences=False):
    return unrolled_model(steps, same_scales=True, sequences=sequences)


def linked_flash(model, target):
    if target == "cortex-m4":
        library = compile_graph(parse(model), CORTEX_M4)
        return Machine(library, CORTEX_M4, link(library, CORTEX_M4)).flash_bytes
    return assert_exact(machine_for(model, target)).flash_bytes


@pytest.mark.parametrize("target", ["cortex-m4", "atmega328p"])
@pytest.mark.parametrize("sequences", [False, True])
def test_a_gru_of_80_steps_takes_little_more_flash_than_one_of_8(target, sequences):
    short, long = (linked_flash(gru(steps, sequences), target) for steps in (8, 80))
    assert long <= 1.15 * short


@pytest.mark.parametrize("sequences", [False, True])
@pytest.mark.parametrize("same_scales", [False, True])
def test_the_trace_hook_gets_the_number_and_bytes_of_every_step_of_a_loop(same_scales, sequences):
    model = unrolled_model(14, same_scales=same_scales, sequences=sequences)
    library = assert_exact_on_host(parse(model))
    assert max(loop.passes for loop in loops(library)) >= 12


@pytest.mark.parametrize(
    ("target", "level"), [("atmega2560", "-Os"), ("atmega328p", "-O1"), ("rv32imac", "-O0")]
)
def test_steps_with_their_own_scales_are_exact_on_small_cores(target, level):
    machine = assert_exact(machine_for(unrolled_model(6, units=5), target, level))
    assert loops(machine.library)


def test_a_loop_chooses_where_its_passes_need_different_kernels():
    b = Builder(1)
    x = b.input((1, 8), quantization=FIXED)
    for step in range(12):
        activation = ("NONE", "RELU", "NONE", "RELU6", "NONE")[step % 5]
        x = b.add(x, b.logistic(x), activation, quantization=(0.03 + step / 500, 0))
    library = assert_exact_on_host(parse(model := b.build(x)))
    assert [loop.passes for loop in loops(library)] == [12]
    assert "choice == 1" in library.files["model.c"]
    assert_exact(machine_for(model, "atmega2560"))


def frames(count):
    """One small CNN for each frame of a clip, with the frames' own weights."""
    b = Builder(2)
    clip = b.input((count, 16, 6, 2), quantization=FIXED)
    total = None
    for frame in b.move("UNPACK", [clip], [(16, 6, 2)] * count, num=count, axis=0):
        x = b.reshape(frame, (1, 16, 6, 2))
        for _ in range(3):
            x = b.conv(x, 24, per_channel=False, quantization=FIXED)
        x = b.mean(x, quantization=FIXED)
        total = x if total is None else b.add(total, x, quantization=FIXED)
    return b.build(total)


def test_layers_that_stream_roll_too():
    library = assert_exact_on_host(parse(frames(6)), optimize="ram")
    (loop,) = loops(library)
    assert any(group.kind == "stream" and group.steps[0] in loop.steps for group in library.groups)


def test_the_tables_of_a_loop_may_pass_32_kib_where_int_has_16_bits():
    b = Builder(3)
    x = b.input((1, 4))
    for step in range(140):
        x = b.tanh(b.add(x, x, quantization=(0.01 + step / 5000, step - 70)))
    machine = assert_exact(machine_for(b.build(x), "atmega2560", ballast=40_000))
    assert loops(machine.library)
    assert sum(step.flash_bytes for step in machine.library.steps) > 2**15


def test_rolling_stores_no_weights_twice():
    def constant_bytes(library):
        sizes = re.findall(r"int(\d+)_t step\d\w+\[(\d+)\]", library.files["model_weights.h"])
        return sum(int(bits) // 8 * int(count) for bits, count in sizes)

    b = Builder(4)
    x = b.input((1, 32), quantization=FIXED)
    weights = [b.rng.integers(-127, 128, (32, 32)) for _ in range(8)]
    for each in weights:
        x = b.dense(x, 32, weights=each, quantization=FIXED)
    # The last layer is outside the loop, and has the weights of one of its passes.
    x = b.dense(b.softmax(x), 32, weights=weights[3])
    library = assert_exact_on_arm(parse(b.build(x)))
    assert loops(library)
    assert constant_bytes(library) == sum(step.flash_bytes for step in library.steps)


def test_products_that_a_file_computes_ahead_of_all_the_steps_are_put_back_among_them():
    b = Builder(5)
    state = unrolled(b, b.input((1, 30, 3)), 8, same_scales=True)
    in_order = compile_graph(parse(b.build(state)), GENERIC)
    unpack, *nodes = b.nodes
    early = [node for node in nodes if node.inputs[0] in unpack.outputs]
    random.Random(0).shuffle(early)
    b.nodes = [unpack, *early, *(node for node in nodes if node not in early)]
    hoisted = assert_exact_on_host(parse(b.build(state)))
    assert hoisted.arena_bytes <= in_order.arena_bytes
    assert max(loop.passes for loop in loops(hoisted)) >= 28


def test_the_stated_stack_holds_a_long_loop_under_clang(tmp_path):
    b = Builder(6)
    x = b.input((1, 8))
    for width in [*range(5, 25)] * 3:
        x = b.dense(x, width, quantization=FIXED)
        x = b.mul(x, x)
    assert_exact_when_built_by(b.build(x), tmp_path, "cortex-m0plus", "clang", ["-O0"])


def test_steps_that_run_once_have_no_function_each():
    source = compile_graph(parse(gru(2)), GENERIC).files["model.c"]
    assert source.count("(int8_t *arena") == 1


def random_column(rng, length):
    stride = rng.choice([0, 0, 1, -3, 400, 2**27])
    first = rng.choice([0, 100, 32760, -(2**31), 2**31 - 1])
    column = [min(max(first + stride * index, -(2**31)), 2**31 - 1) for index in range(length)]
    for _ in range(rng.choice([0, 1, 2, length])):
        column[rng.randrange(length)] = rng.randint(-300, 300)
    return column


@pytest.mark.parametrize("seed", range(3))
def test_each_expression_gives_every_pass_its_value_with_no_overflow_of_a_16_bit_int(seed):
    rng = random.Random(seed)
    for _ in range(60):
        length = rng.choice([3, 9, 100])
        columns = [random_column(rng, length) for _ in range(rng.randint(1, 6))]
        symbols = Symbols("model", backend_for(GENERIC))
        tables = Tables(symbols, "loop", "i", columns)
        sums = [tables.value(f"column{at}", column) for at, column in enumerate(columns)]
        entry = tables.entry() if tables.entry_reads else "0"
        arrays = {each.name: each.values.astype(int) for each in symbols.constants.values()}

        def evaluate(text, **variables):
            python = re.sub(r"read_\w+\((\w+) \+ (\w+)\)", r"\1[\2]", text)
            return eval(python.replace("(int32_t)", ""), arrays | variables)  # noqa: B023

        for column, total in zip(columns, sums, strict=True):
            for i, value in enumerate(column):
                variables = {"i": i, "entry": evaluate(entry, i=i)}
                assert evaluate(str(total), **variables) == value
                for term in total.terms:
                    bits = 32 if "int32_t" in term or "read_i32" in term else 16
                    assert -(2 ** (bits - 1)) <= evaluate(term, **variables) < 2 ** (bits - 1)


def calls_like(kinds):
    """Calls that are alike where their kinds are."""
    found = []

    def capture(nodes):
        found.extend(nodes)
        return tuple(nodes)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tinykiln.engines.aot.compile.roll_loops", capture)
        compile_graph(parse(gru(2)), GENERIC)
    return [replace(found[0], step=step, output_bytes=kind) for step, kind in enumerate(kinds)]


def test_loops_cover_each_call_once_and_in_order_whatever_repeats():
    rng = random.Random(0)
    for _ in range(20):
        bodies = (rng.choices(range(3), k=rng.randint(1, 5)) for _ in range(12))
        calls = calls_like([kind for body in bodies for kind in body * rng.randint(1, 9)])
        schedule = rolling.roll_loops(calls)
        assert list(rolling.each_call(schedule)) == calls
        found = [node for node in schedule if isinstance(node, rolling.RolledLoop)]
        assert found
        for position in (position for loop in found for position in loop.positions):
            assert len({call.output_bytes for call in position}) == 1


def test_the_work_of_rolling_grows_in_step_with_the_calls(monkeypatch):
    sizes, runs = [], rolling._runs

    def counted(flags, shortest):
        sizes.append(len(flags))
        return runs(flags, shortest)

    def work(count):
        sizes.clear()
        rolling.roll_loops(calls_like(np.random.default_rng(0).integers(0, 2, count).tolist()))
        return sum(sizes)

    monkeypatch.setattr(rolling, "_runs", counted)
    assert work(20_000) < 13 * work(2_000)


def test_a_loop_never_has_more_passes_than_a_16_bit_int_counts():
    schedule = rolling.roll_loops(calls_like([1] * 40_000))
    assert [len(loop.passes) for loop in schedule] == [32767, 7233]


def test_a_loop_that_chooses_its_kernel_finds_each_pass_its_resident_weights():
    b = Builder(2)
    x = b.input((1, 4, 4, 16))
    for block in range(8):
        x = b.conv(x, 16, size=1, activation="RELU6" if block in (2, 7) else "RELU")
    library = assert_exact_on_arm(parse(b.build()), optimize="speed")
    assert "choice" in library.files["model.c"]
    assert any(block.kind == "weights" for block in library.blocks)
