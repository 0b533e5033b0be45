"""Four-bit weights, from int8 models, which need no TensorFlow."""

import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tinykiln
from tests.support.builder import Builder, random_inputs
from tests.support.commands import fields, run
from tests.support.oracle import assert_reference_is_exact
from tests.support.random_graphs import random_model
from tinykiln.conversion.accuracy import AccuracyError
from tinykiln.conversion.quantize.weights import grids, rounding
from tinykiln.model.graph import parse, read
from tinykiln.model.operators import tflite_of
from tinykiln.model.reference import Reference

FOUR = tinykiln.ConvertOptions(weight_bits=4)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def correlated(rng, count, size, rank=8):
    values = rng.normal(size=(count, rank)) @ rng.normal(size=(rank, size)) / rank**0.5
    return (values + rng.normal(0, 0.05, values.shape)).astype(np.float32)


def save_dense_layers(*widths, per_channel=True):
    """Writes m.tflite and its samples, x.npy."""
    b = Builder(0)
    x = b.input((1, widths[0]), quantization=(0.03, 0))
    for number, units in enumerate(widths[1:]):
        x = b.dense(x, units, per_channel=per_channel, bias=number > 0, name=f"layer{number}")
    Path("m.tflite").write_bytes(b.build(x))
    np.save("x.npy", correlated(b.rng, 200, widths[0]))


@pytest.mark.parametrize("size", [40, 1500])
def test_rounding_makes_up_for_its_errors_on_inputs_that_it_has_not_seen(size):
    rng = np.random.default_rng(0)
    seen, unseen = np.split(30 * correlated(rng, 1000, size), 2)
    weights = rng.normal(size=(1, 6, size))
    scales = np.abs(weights).max(axis=2, keepdims=True) / 7
    whole, _ = rounding.best_compensated(
        weights, seen[None], np.zeros((1, 500, 6)), grids.INT4_RANGE, scales
    )

    def error(steps):
        return np.std(unseen @ (steps * scales - weights)[0].T)

    assert whole.min() >= -8 and whole.max() <= 7
    assert error(whole) < 0.5 * error(np.round(weights / scales))


def test_a_weight_of_zero_stays_zero():
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(1, 6, 50)) * (rng.random((1, 6, 50)) < 0.2)
    inputs, shortfalls = 30 * correlated(rng, 200, 50)[None], rng.normal(0, 20, (1, 200, 6))
    scales = np.full((1, 6, 1), 0.3)
    whole, _ = rounding.best_compensated(weights, inputs, shortfalls, grids.INT4_RANGE, scales)
    assert whole.any() and not whole[weights == 0].any()


def test_a_wide_layer_takes_memory_in_proportion_to_its_weights():
    rng = np.random.default_rng(0)
    weights, inputs = rng.normal(size=(1, 2, 4096)), correlated(rng, 32, 4096)[None]
    tracemalloc.start()
    rounding.best_compensated(weights, inputs, np.zeros((1, 32, 2)), (-8, 7), np.ones((1, 2, 1)))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 * 4096**2


def test_clusters_are_found_behind_a_factor_for_each_channel():
    rng = np.random.default_rng(0)
    shares = np.exp(-(np.linspace(-2.5, 2.5, 16) ** 2))
    rows = rng.choice(np.sort(rng.normal(size=16)), (40, 27), p=shares / shares.sum())
    rows = (rows * rng.uniform(0.01, 5, (40, 1))).astype(np.float32)
    assert len(np.unique(np.round(rows / grids.trained_scales(rows)[:, None]))) <= 16
    assert grids.trained_scales(rng.normal(size=(40, 27))) is None


@pytest.mark.parametrize("seed", range(12))
def test_any_int8_model_gets_weights_that_tflite_micro_runs(seed):
    steps = [["conv", "depthwise", "dense"], ["conv", "streaming", "lstm", "dense"]][seed % 2]
    Path("m.tflite").write_bytes(random_model(seed, length=4, steps=steps))
    old = read("m.tflite")
    rng = np.random.default_rng(seed)
    data = tuple(
        (rng.integers(-128, 128, (12, *each.shape)) - each.zero_point) * each.scale
        for each in old.inputs.values()
    )
    options = tinykiln.ConvertOptions(weight_bits=4, accept=["all"])
    new = tinykiln.load_model("m.tflite", data, options).graph
    assert [t.shape for t in new.outputs.values()] == [t.shape for t in old.outputs.values()]
    assert_reference_is_exact(new, random_inputs(new, 2))


def test_the_windows_that_are_observed_are_those_that_the_layer_sums():
    b = Builder(1)
    x = b.input((1, 9, 8, 6), quantization=(0.03, 0))
    x = b.conv(x, 8, size=(3, 2), stride=(2, 1), name="strided")
    x = b.depthwise(x, dilation=2, multiplier=2, name="dilated")
    x = b.depthwise(x, name="plain")
    x = b.conv(x, 8, groups=2, name="grouped")
    Path("m.tflite").write_bytes(b.build(x))
    data = b.rng.normal(size=(120, 1, 1, 1)) + b.rng.normal(0, 0.05, (120, 9, 8, 6))
    model = tinykiln.load_model("m.tflite", data, FOUR)
    assert model.weight_bits == {"strided": 4, "dilated": 8, "plain": 4, "grouped": 8}
    assert model.report.outputs[0].rms_error < 1.5 * x.scale


@pytest.mark.parametrize("per_channel", [True, False])
def test_an_int8_model_is_halved_and_measured_against_itself(per_channel):
    save_dense_layers(256, 128, 128, 4, per_channel=per_channel)
    result = fields("convert m.tflite --data x.npy --weight-bits 4 -o four.tflite")["accuracy"]
    assert result["requantized"] and result["held_out"] and result["agreement"] > 0.95
    assert result["weight_bits"] == {"layer0": 4, "layer1": 4, "layer2": 8}
    assert Path("four.tflite").stat().st_size < 0.62 * Path("m.tflite").stat().st_size
    graph = read("four.tflite")
    assert_reference_is_exact(graph, random_inputs(graph, 2))

    run("convert four.tflite --weight-bits 4 -o again.tflite")
    assert Path("again.tflite").read_bytes() == graph.source


def test_weights_that_have_only_4_bits_already_change_no_output():
    b = Builder(0)
    weights = b.rng.integers(-8, 8, (16, 32))
    Path("m.tflite").write_bytes(b.build(b.dense(b.input((1, 32)), 16, weights=weights)))
    old = read("m.tflite")
    data = old.nodes[0].inputs[0].scale * b.rng.integers(-20, 20, (20, 32))
    new = tinykiln.load_model("m.tflite", data, FOUR).graph
    assert any(node.inputs[1].is_int4 for node in new.nodes)
    for sample in random_inputs(old, 5):
        before, after = (Reference(g).run(sample)[g.nodes[-1].outputs[0]] for g in (old, new))
        np.testing.assert_array_equal(after, before)


def test_four_bits_need_samples_and_must_pass_the_check():
    save_dense_layers(64, 32, 4)
    assert "needs samples" in run("convert m.tflite --weight-bits 4 -o o.tflite", 2).stderr
    assert "Use 8, 4 or auto" in run("convert m.tflite --weight-bits 3 -o o.tflite", 2).stderr

    # The output is a small difference of large sums, which takes more than 4 bits.
    b = Builder(0)
    weights = np.tile([127, 3, -4, 5, -6, 4, 2, -3], (4, 1))
    x = b.input((1, 8), quantization=(0.03, 0))
    y = b.dense(x, 4, weights=weights, bias=False, quantization=(0.001, 0))
    Path("m.tflite").write_bytes(b.build(y))
    np.save("x.npy", b.rng.normal(size=(200, 8)) * [0.08, *[1] * 7])
    error = run("convert m.tflite --data x.npy --weight-bits 4 -o o.tflite", 1).stderr
    assert "fails the accuracy check" in error and "--quantization-aware" in error
    assert not Path("o.tflite").exists()


def test_auto_narrows_only_what_the_limit_needs_and_the_gate_says_if_that_will_do():
    save_dense_layers(256, 128, 128, 128, 4)
    target = "--data x.npy --board stm32f7 --optimize flash"
    roomy = fields(f"check m.tflite {target} --weight-bits auto")
    assert set(roomy["weight_bits"].values()) == {8}

    limit = roomy["flash"]["used"] - 5000
    assert "and would fit" in run(f"check m.tflite {target} --max-flash {limit}", 1).stderr
    for bits in ("8", "auto"):
        hopeless = run(f"check m.tflite {target} --max-flash 20000 --weight-bits {bits}", 1)
        assert "would not make it fit" in hopeless.stderr

    Path("tinykiln.toml").write_text(f'weight_bits = "auto"\nmax_flash = {limit}\n')
    tight = fields(f"check m.tflite {target} --html page.html")
    assert tight["fits"] and list(tight["weight_bits"].values()).count(4) == 1
    assert "<td>4\n" in Path("page.html").read_text()
    written = fields(f"convert m.tflite {target} -o fitted.tflite")
    assert written["accuracy"]["weight_bits"] == tight["weight_bits"]


@pytest.mark.parametrize("bits", [4, "auto"])
def test_the_floor_is_judged_on_eval_data_even_if_no_weights_change(bits):
    save_dense_layers(32, 16, 4)
    accepting = replace(FOUR, accept=["all"])
    narrow = tinykiln.convert("m.tflite", "x.npy", "narrow.tflite", accepting)
    reference = Reference(narrow.graph)
    (output,) = narrow.graph.outputs.values()
    y = np.array([reference.run(each.inputs)[output].argmax() for each in narrow.samples(200)])
    x = np.load("x.npy")
    options = tinykiln.ConvertOptions(weight_bits=bits, min_accuracy=90)
    assert tinykiln.load_model("narrow.tflite", (x, y), options).accuracy.share > 0.9
    with pytest.raises(AccuracyError, match="--min-accuracy"):
        tinykiln.load_model("narrow.tflite", (x, y), replace(options, eval_data=(x, (y + 1) % 4)))


def test_equal_weights_are_rounded_alike_and_so_stored_once():
    b = Builder(0)
    x = b.input((1, 32), quantization=(0.03, 0))
    b.dense(x, 32, name="first")
    graph = parse(b.build())
    (first,) = graph.nodes
    (middle,) = first.outputs
    inputs = (middle, replace(first.inputs[1]), None)
    second = replace(first, name="second", inputs=inputs, outputs=(replace(middle),))
    twice = replace(graph, nodes=(first, second), outputs={"y": second.outputs[0]})
    Path("m.tflite").write_bytes(tflite_of(twice).content)
    options = replace(FOUR, accept=["all"])
    nodes = tinykiln.load_model("m.tflite", correlated(b.rng, 60, 32), options).graph.nodes
    (weights,) = {node.inputs[1] for node in nodes if node.kind == "CONV_2D"}
    assert weights.is_int4


def test_dead_channels_give_the_live_ones_no_room_to_keep_8_bits():
    b = Builder(0)
    x = b.dense(b.input((1, 32), quantization=(0.03, 0)), 16, name="live")
    x = b.dense(x, 2048, name="wide")
    mostly_unread = b.rng.integers(-127, 128, (16, 2048)) * (np.arange(2048) < 16)
    Path("m.tflite").write_bytes(b.build(b.dense(x, 16, weights=mostly_unread, name="last")))
    model = tinykiln.load_model(
        "m.tflite", correlated(b.rng, 40, 32), replace(FOUR, accept=["all"])
    )
    assert model.weight_bits == {"live": 4, "wide": 4, "last": 4}


def test_it_warns_if_most_weights_cannot_have_4_bits():
    b = Builder(0)
    x = b.conv(b.input((1, 4, 4, 4), quantization=(0.03, 0)), 8, size=1)
    Path("m.tflite").write_bytes(b.build(b.conv(x, 8, groups=2)))
    np.save("x.npy", b.rng.normal(size=(20, 4, 4, 4)))
    result = run("convert m.tflite --data x.npy --weight-bits 4 --accept all -o four.tflite")
    assert "90% of the weights of m keep 8 bits" in result.stderr


def save_convolutions():
    b = Builder(0)
    x = b.input((1, 8, 8, 16), quantization=(0.03, 0))
    for number, channels in enumerate((24, 32)):
        x = b.conv(x, channels, activation="RELU", name=f"layer{number}")
    Path("m.tflite").write_bytes(b.build(x))
    return correlated(b.rng, 60, 8 * 8 * 16).reshape(-1, 8, 8, 16)


def test_auto_prefers_fewer_bits_to_slow_code_unless_they_fail_the_check():
    data = save_convolutions()
    least = tinykiln.check("m.tflite", "stm32f7", options=tinykiln.BuildOptions(max_flash=4096))
    limit = tinykiln.BuildOptions(max_flash=least.flash.used + 16)
    slow = tinykiln.check("m.tflite", "stm32f7", options=limit)
    auto = tinykiln.ConvertOptions(weight_bits="auto", accept=["all"])
    model = tinykiln.load_model("m.tflite", data, auto)
    quick = tinykiln.check(model, "stm32f7", options=limit)
    assert slow.fits and quick.fits and 4 in quick.weight_bits.values()
    assert quick.time.cycles < slow.time.cycles / 2

    def inaccurate(_saving):
        raise AccuracyError("it fails the accuracy check")

    kept = tinykiln.check(replace(model, narrowed=inaccurate), "stm32f7", options=limit)
    assert kept.fits and set(kept.weight_bits.values()) == {8}


def test_the_gates_forecast_for_4_bits_holds_on_both_sides_of_the_limit():
    data = save_convolutions()
    four = tinykiln.load_model("m.tflite", data, replace(FOUR, accept=["all"]))
    least = tinykiln.check(four, "stm32f7", options=tinykiln.BuildOptions(max_flash=4096)).flash
    forecasts = {1000: "and would fit", 0: "and might fit", -1000: "would not make it fit"}
    for room, forecast in forecasts.items():
        line = f"check m.tflite --board stm32f7 --max-flash {least.used + room}"
        assert forecast in run(line, 1).stderr
    over_both = f"check m.tflite --board stm32f7 --max-flash {least.used + 1000} --max-ram 512"
    assert "might fit: give --weight-bits 4" in run(over_both, 1).stderr


def test_auto_keeps_8_bits_in_the_layer_that_minds_most():
    b = Builder(0)
    x = b.input((1, 128), quantization=(0.03, 0))
    # Each row of the first has one large weight, beside which 4 bits lose all the others.
    spiky = b.rng.integers(-12, 13, (64, 128))
    spiky[np.arange(64), np.arange(64)] = 127
    outputs = [b.dense(x, 64, weights=spiky, name="spiky"), b.dense(x, 64, name="even")]
    Path("m.tflite").write_bytes(b.build(*outputs))
    options = tinykiln.ConvertOptions(weight_bits="auto", accept=["all"])
    model = tinykiln.load_model("m.tflite", b.rng.normal(size=(200, 128)), options)
    assert model.narrowed(1000).weight_bits == {"spiky": 8, "even": 4}
    assert parse(model.graph.source).source == Path("m.tflite").read_bytes()
