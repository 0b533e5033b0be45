"""The AVR kernels in simavr, where `int` has 16 bits and flash may go past 64 KiB."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.small_machines import Avr
from tests.support.builder import Builder
from tests.support.random_graphs import STEPS, random_model
from tests.support.runners import WARNINGS
from tests.support.small_cores import (
    FILTERS,
    assert_exact,
    each_step_once,
    machine_for,
    staircase,
    staircase_inputs,
)
from tinykiln.conversion.samples import Preprocessing, Record
from tinykiln.cpus import AVR
from tinykiln.engines import compile_graph
from tinykiln.model.graph import parse

#: What `127 * a + b` can add to a bias, and take from it.
UP, DOWN = 127 * 128, 128 * 128


def scales_in_assembly(machine):
    return "model_scale" in machine.addresses


def small_network():
    b = Builder(0)
    x = b.depthwise(b.conv(b.input((1, 6, 6, 2)), 5, stride=2, activation="RELU"))
    return b.build(x, b.softmax(b.dense(b.flatten(b.add(x, b.random_constant(x.shape))), 4)))


@pytest.mark.parametrize("seed", range(12))
def test_random_filters_are_exact(seed):
    model = random_model(seed, length=2, size=8, channels=9, steps=FILTERS, extreme=0.1)
    level, optimize = ("-Os", "-O0", "-O2")[seed % 3], ("speed", "ram")[seed % 2]
    assert_exact(machine_for(model, "atmega644", level, optimize=optimize))


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs_are_exact(seed):
    model = random_model(seed, length=5, size=8, channels=6)
    assert_exact(machine_for(model, "atmega1284p", optimize=("speed", "ram")[seed % 2]))


@pytest.mark.parametrize(("chip", "level"), [("atmega644", "-Os"), ("atmega1284p", "-O0")])
@pytest.mark.parametrize("part", range(8))
def test_every_operator_is_exact_without_64_bit_helpers(chip, level, part):
    machine = assert_exact(machine_for(each_step_once(sorted(STEPS)[part::8], part), chip, level))
    assert not [name for name in machine.addresses if name.endswith("di3")]


@pytest.mark.parametrize(
    ("zero_point", "activation"), [(-128, "RELU"), (9, "NONE"), (-20, "RELU6"), (127, "NONE")]
)
def test_every_shift_rounds_ties_as_tflite_does(zero_point, activation):
    for shifts in (range(1, 9), range(9, 18), (20, 24, 25, 31)):
        factors = np.outer([0.5, 0.8317], 0.5 ** np.array(shifts)).ravel()
        # Sums lie around a tie, on either side of zero.
        biases = np.minimum(20.5 / factors, 2**22) * np.resize([1, -1, 1], len(factors))
        model = staircase(factors, biases.astype(np.int32), zero_point, activation)
        machine = assert_exact(machine_for(model, "atmega2560"), staircase_inputs())
        assert scales_in_assembly(machine)


@pytest.mark.parametrize(
    ("factor", "bias", "quick"),
    [
        (1e-5, 2**23 - 1 - UP, True),
        (1e-5, 2**23 - UP, False),
        (1e-5, DOWN - 2**23, True),
        (1e-5, DOWN - 2**23 - 1, False),
        (0.4999, 0, True),
        (0.5, 0, False),
    ],
)
def test_sums_have_24_bits_only_within_the_proved_bounds(factor, bias, quick):
    machine = machine_for(staircase([factor], bias), "atmega328p")
    assert scales_in_assembly(assert_exact(machine, staircase_inputs())) == quick


@pytest.mark.parametrize(("inputs", "units"), [(1024, 3), (1030, 3), (5, 512), (17, 1031)])
def test_loops_count_past_256(inputs, units):
    b = Builder(0)
    assert_exact(machine_for(b.build(b.dense(b.input((1, inputs)), units)), "atmega644"))


@pytest.mark.parametrize("wide", [False, True])
def test_every_remainder_of_channels_and_inputs_is_exact(wide):
    b = Builder(0)
    x = b.input((1, 2, 5, 3))
    outputs = [
        b.conv(x, channels, size=(2, 1 + channels % 5), bias=np.full(channels, wide << 23))
        for channels in (*range(1, 6), *range(12, 15), 17, 19)
    ]
    machine = assert_exact(machine_for(b.build(*outputs), "atmega644"))
    assert scales_in_assembly(machine) != wide


@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL"])
def test_a_chain_may_pass_its_result_on_as_either_operand(kind):
    b = Builder(0)
    x = b.tanh(b.add(b.input((1, 40)), b.random_constant((1, 40))))
    x = b.binary(kind, b.random_constant((1, 40)), x)
    machine = machine_for(b.build(b.binary(kind, x, b.random_constant((1, 40)))), "atmega328p")
    assert len(assert_exact(machine).library.steps) == 1


@pytest.mark.parametrize(("units", "copies"), [(15, 2), (16, 1)])
def test_layers_share_one_copy_of_all_but_the_smallest_weights(units, copies):
    b = Builder(0)
    weights = b.rng.integers(-127, 128, (units, 20))
    outputs = [b.dense(b.input((1, 20)), units, weights=weights) for _ in range(2)]
    machine = assert_exact(machine_for(b.build(*outputs), "atmega328p"))
    assert sum(name.endswith("_stream") for name in machine.addresses) == copies


def test_weights_past_64_kib_are_exact_and_leave_low_flash_to_others():
    b = Builder(0)
    model = b.build(b.softmax(b.dense(b.input((1, 256)), 300)))
    machine = assert_exact(machine_for(model, "atmega2560", ballast=100))
    assert machine.addresses["ballast"] < machine.addresses["model_tables"]
    assert machine.addresses["__ctors_start"] < 1000


def test_a_flattened_input_reaches_weights_past_128_kib():
    b = Builder(0)
    x = b.pool(b.input((1, 16, 16, 16)), size=1)
    assert_exact(machine_for(b.build(b.dense(b.flatten(x), 35)), "atmega2560"))


def test_constants_are_read_rightly_wherever_a_64_kib_boundary_cuts_them():
    first = machine_for(small_network(), "atmega2560")
    names = sorted(
        (n for step in first.library.steps for n in step.symbols), key=first.addresses.get
    )
    starts = [first.addresses[name] for name in names]
    # Into each constant, and amid the scales that follow the first channels' weights.
    scales = next(first.addresses[name] for name in names if name.endswith("stream")) + 6 + 2 * 18
    for cut in (*(start + 2 for start in starts), scales + 2, scales + 8):
        machine = machine_for(small_network(), "atmega2560", ballast=65536 - cut // 2 * 2)
        assert machine.addresses["model_tables"] < 65536 < machine.flash_bytes
        assert_exact(machine)


@pytest.mark.parametrize("level", ["-Os", "-O0"])
def test_preprocessing_reads_its_table_past_64_kib(level):
    b = Builder(0)
    graph = parse(b.build(b.relu(b.input((1, 2), quantization=(1.0, 0), name="x"))))
    record = Record({"x": Preprocessing((2.0, -3.0), (1.0, 5.0))})
    library = compile_graph(replace(graph, metadata={Record.KEY: record.encode()}), AVR)
    source = """#include "model.h"
        #include "model_preprocess.h"
        int model_init(void *arena) { model_input_x_from_uint8(arena, arena, 2); return 0; }
    """
    model = library.files["model.c"].replace("int model_init(", "int unused_init(")
    files = {**library.files, "model.c": model, "user.c": source}
    machine = Avr(replace(library, files=files), "atmega2560", [*WARNINGS, level], ballast=70_000)
    machine.write(machine.arena, bytes([10, 1]))
    machine.call("init")
    assert list(machine.read(machine.arena, 2)) == [21, 2]


def test_link_time_optimization_keeps_the_library_exact():
    assert_exact(machine_for(small_network(), "atmega2560", "-Os -flto -mrelax", ballast=70_000))


def test_a_table_that_c_cannot_index_is_refused_with_the_reason(capfd):
    b = Builder(0)
    indices = b.input((1, 2), np.int32)
    b.move("GATHER", [b.random_constant((330, 100)), indices], (1, 2, 100), axis=0)
    with pytest.raises(subprocess.CalledProcessError):
        machine_for(b.build(), "atmega2560")
    assert "must each be under 32 KiB" in capfd.readouterr().err


def test_a_streamed_tensor_with_more_rows_than_an_int_counts_is_refused(capfd):
    b = Builder(0)
    x = b.pad(b.input((1, 10, 1, 1)), [(0, 0), (20_000, 20_000), (0, 0), (0, 0)])
    with pytest.raises(subprocess.CalledProcessError):
        machine_for(b.build(b.mean(b.conv(x, 1, (2, 1)))), "atmega2560", optimize="ram")
    assert "rows or time steps" in capfd.readouterr().err


@pytest.mark.parametrize("shifts", [range(0, 6), range(6, 12), range(12, 18)])
def test_mul_rounds_products_of_either_sign_as_tflite_does(shifts):
    b = Builder(0)
    x = b.input((1, 256), quantization=(1.0, -128))
    y = b.input((1, 256), quantization=(1.0, 5))
    # A factor that is a power of two puts many products on a tie in the first rounding.
    scales = [2**shift / fraction for shift in shifts for fraction in (0.5, 0.8317)]
    outputs = [b.mul(*b.pick([(x, y), (y, x)]), quantization=(scale, 3)) for scale in scales]
    machine = machine_for(b.build(*outputs), "atmega1284p")
    every_byte = np.arange(-128, 128, dtype=np.int8).reshape(1, 256)
    factors = [np.full((1, 256), value, np.int8) for value in (-128, -59, 2, 4, 6, 8, 127)]
    assert_exact(machine, [[every_byte, factor] for factor in factors])
    assert "model_scaled_product" in machine.addresses
