"""When weights are packed, what that saves and costs, and how it is reported."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.measure import measure
from benchmarks.packed import constant_bytes, dense_model, separable_model
from benchmarks.small_cores import counting_machine
from tests.support import packed_graphs as kinds
from tests.support.builder import Builder
from tests.support.commands import fields, run
from tests.support.runners import assert_exact_on_arm
from tests.support.small_cores import assert_exact
from tinykiln.cpus import AVR, CORTEX_M0PLUS, CORTEX_M4, CORTEX_M7, CORTEX_M55, GENERIC
from tinykiln.engines import Compiler, compile_graph
from tinykiln.engines.aot import lowering
from tinykiln.linking import Limits, fit_board
from tinykiln.model.graph import parse
from tinykiln.targets import load_board

EACH_BACK_END = (GENERIC, CORTEX_M0PLUS, CORTEX_M4, CORTEX_M55, AVR)


def storages(library):
    return [step.storage for step in library.steps if step.storage]


@pytest.mark.parametrize("cpu", EACH_BACK_END, ids=str)
def test_the_default_keeps_int4_weights_packed(cpu):
    plain = compile_graph(dense_model(kinds.four_bits), cpu)
    packed = compile_graph(dense_model(kinds.four_bits, int4=True), cpu)
    assert set(storages(plain)) == {"8 bits"}
    assert set(storages(packed)) == {"4 bits"}
    assert constant_bytes(packed) < 0.55 * constant_bytes(plain)


@pytest.mark.parametrize("cpu", EACH_BACK_END, ids=str)
@pytest.mark.parametrize(
    ("draw", "storage", "share"),
    [
        (kinds.sparse, "sparse", 0.22),
        (kinds.clustered, "4-bit indices", 0.55),
        (kinds.clustered_then_scaled, "4-bit indices", 0.56),
        (kinds.four_bits, "4 bits", 0.55),
    ],
    ids=["sparse", "clustered", "clustered and scaled", "int8 of four bits"],
)
def test_other_weights_are_packed_for_flash_and_not_by_default(cpu, draw, storage, share):
    compiler = Compiler(dense_model(draw), cpu)
    plain = compiler.library()
    smallest = compiler.library("flash")
    assert set(storages(plain)) == {"8 bits"}
    assert set(storages(smallest)) == {storage}
    assert constant_bytes(smallest) < share * constant_bytes(plain)


@pytest.mark.parametrize("cpu", [CORTEX_M4, CORTEX_M7], ids=str)
@pytest.mark.parametrize("activation", ["RELU", "RELU6", "NONE"])
def test_a_narrow_separable_model_takes_half_of_its_constants_in_4_bits(cpu, activation):
    def model(int4):
        b = Builder(3, int4=int4)
        x = b.input((1, 8, 8, 32))
        x = b.depthwise(x, activation=activation, weights=kinds.four_bits(b.rng, (1, 3, 3, 32)))
        weights = kinds.four_bits(b.rng, (32, 1, 1, 32))
        return parse(b.build(b.conv(x, 32, size=1, activation=activation, weights=weights)))

    packed = assert_exact_on_arm(model(int4=True), cpu)
    assert storages(packed) == ["4 bits", "4 bits"]
    assert constant_bytes(packed) < 0.5 * constant_bytes(compile_graph(model(int4=False), cpu))


def test_a_model_that_fits_never_looks_for_a_way_to_pack(monkeypatch):
    monkeypatch.setattr(lowering, "field_stager", None)
    assert set(storages(compile_graph(dense_model(kinds.sparse), CORTEX_M4))) == {"8 bits"}


def test_a_limit_on_flash_packs_only_as_many_layers_as_it_must():
    compiler = Compiler(dense_model(kinds.sparse), CORTEX_M4)
    plain = compiler.library()
    nearly = compiler.library(max_flash=plain.planned_flash - 4000)
    tight = compiler.library(max_flash=plain.planned_flash // 4)
    assert storages(nearly).count("sparse") == 1
    assert set(storages(tight)) == {"sparse"}
    assert 0 < nearly.slowdown < tight.slowdown


def test_int4_weights_are_widened_if_their_stage_would_not_fit():
    b = Builder(1, int4=True)
    b.conv(b.input((1, 4, 4, 64)), 8)
    compiler = Compiler(parse(b.build()), GENERIC)
    least = compiler.library().least_arena_bytes
    assert storages(compiler.library(max_arena=least + 64)) == ["4 bits"]
    library = compiler.library(max_arena=least)
    assert storages(library) == ["8 bits"]
    assert library.arena_bytes <= least


def test_a_sparse_model_of_twice_its_flash_fits_an_uno_and_is_exact():
    b = Builder(2)
    x = b.dense(b.input((1, 512)), 128, "RELU", weights=kinds.sparse(b.rng, (128, 512)))
    graph = parse(b.build(b.dense(x, 4)))
    board = load_board("atmega328p")
    limits = Limits(board.flash.usable, board.ram.usable)
    compiler = Compiler(graph, board.cpu)
    for ram in (limits.ram, 1000):
        fitted = fit_board(compiler.library, board, replace(limits, ram=ram))
        assert fitted.budget.fits
        assert storages(fitted.library)[0] == "sparse"
    assert_exact(counting_machine("atmega328p", fitted.library))


def test_an_int4_dense_layer_is_quicker_than_an_int8_one_on_the_m4():
    plain = measure(dense_model(kinds.four_bits), CORTEX_M4)
    packed = measure(dense_model(kinds.four_bits, int4=True), CORTEX_M4)
    assert packed.wrong_bytes == 0
    assert packed.chip_cycles < 0.97 * plain.chip_cycles


@pytest.mark.parametrize(("inputs", "weight"), [(508, -8), (516, -8), (4000, 7), (4000, -8)])
def test_nibbles_in_registers_are_exact_at_the_extremes_of_their_sums(inputs, weight):
    """Past 20 bits, the top nibble of a word cannot be mixed with all the others."""
    b = Builder(int4=True)
    x = b.input((1, inputs), quantization=(1.0, 0))
    weights = np.full((8, inputs), weight)
    b.dense(x, 8, weights=weights, bias=False, per_channel=False, quantization=(10.0, 0))
    samples = [[np.full(x.shape, value, np.int8)] for value in (-128, 127, 1)]
    library = assert_exact_on_arm(parse(b.build()), samples=samples)
    assert "in registers" in library.steps[0].variant.method


@pytest.mark.parametrize("cpu", [CORTEX_M4, CORTEX_M7, CORTEX_M55], ids=str)
@pytest.mark.parametrize(
    ("model", "draw"),
    [
        (separable_model, kinds.four_bits),
        (separable_model, kinds.clustered),
        (dense_model, kinds.sparse),
    ],
    ids=["int4", "clustered", "sparse"],
)
def test_the_estimate_of_a_packed_model_is_within_12_percent(cpu, model, draw):
    is_int4 = draw is kinds.four_bits
    result = measure(model(draw, int4=is_int4), cpu, max_flash=None if is_int4 else 0)
    assert result.wrong_bytes == 0
    assert any(step.is_packed for step in result.library.steps)
    assert abs(result.estimate_error) < 0.12


@pytest.mark.parametrize("draw", [kinds.four_bits, kinds.sparse, kinds.clustered])
def test_the_avrs_estimate_of_a_packed_model_is_within_15_percent(draw):
    library = compile_graph(dense_model(draw), AVR, optimize="flash")
    machine = assert_exact(counting_machine("atmega1284p", library), [[np.ones((1, 256), np.int8)]])
    assert library.cycles == pytest.approx(machine.profile.total(), rel=0.15)


@pytest.fixture
def half_sparse(tmp_path):
    b = Builder(3)
    weights = kinds.sparse(b.rng, (64, 256))
    x = b.dense(b.input((1, 256)), 64, "RELU", weights=weights, name="pruned")
    path = tmp_path / "model.tflite"
    path.write_bytes(b.build(b.dense(x, 32, name="whole")))
    return path


def test_the_gate_packs_a_model_that_would_not_fit_and_gives_the_cost(half_sparse, tmp_path):
    report = tmp_path / "report.html"
    line = f"check {half_sparse} --board stm32f7 --max-flash 16KiB"
    text = run(f"{line} --html {report}").output
    assert "Weights are packed in 1 of 2 layers: sparse in 1." in text
    assert "more cycles" in text
    assert "pruned<td>sparse" in report.read_text()
    board = fields(line)
    assert [layer["storage"] for layer in board["layers"]] == ["sparse", "8 bits"]
    assert board["slowdown"] > 0


def test_the_gates_error_says_how_each_layer_is_stored(half_sparse):
    text = run(f"check {half_sparse} --board stm32f7 --max-flash 6KiB", status=1).output
    assert "pruned (sparse)" in text
    assert "whole (8 bits)" in text


def test_explain_says_how_each_layer_is_stored(half_sparse, tmp_path):
    line = f"export {half_sparse} --cpu cortex-m4 --optimize flash --explain -o {tmp_path / 'c'}"
    rows = {row.split()[1]: row for row in run(line).output.splitlines() if "MACs" in row}
    assert rows["pruned"].endswith("sparse")
    assert rows["whole"].endswith("8 bits")
    layers = fields(line)["explanation"]["layers"]
    assert [layer["storage"] for layer in layers] == ["sparse", "8 bits"]
