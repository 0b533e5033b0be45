"""Float, float16, hybrid, uint8 and partly int8 files, written node by node."""

import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.support.builder import Builder, random_inputs
from tests.support.commands import fields, run
from tests.support.damage import damage_bytes, damage_meaning
from tinykiln.api.convert import load_model
from tinykiln.conversion.needed_extra import needed_extra
from tinykiln.conversion.quantize.lstm import fused_lstm
from tinykiln.conversion.runtimes import litert_interpreter
from tinykiln.errors import GateError, InputError
from tinykiln.model.graph import FLOAT, Graph, Node, Tensor, constant, parse
from tinykiln.model.graph.variables import ASSIGN, READ
from tinykiln.model.operators import tflite_of
from tinykiln.model.reference import Reference


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(FLOAT)


def scaled(tensor, scale, zero_point=0):
    return replace(tensor, scales=np.float32([scale]), zero_points=np.array([zero_point]))


def integers(values):
    return constant(values, np.int32)


class Chain:
    """A model with one input, whose output is that of the last node added."""

    def __init__(self, x):
        self.x = self.last = x if isinstance(x, Tensor) else Tensor("x", x, FLOAT)
        self.nodes = []

    def add(self, kind, *inputs, shape=None, like=None, name="layer", **options):
        self.last = like or Tensor("", shape or inputs[0].shape, FLOAT)
        self.nodes.append(Node(kind, name, inputs, (self.last,), options))
        return self.last

    def dense(self, x, weights, bias=None, **rest):
        return self.add("FULLY_CONNECTED", x, weights, bias, shape=(1, weights.shape[0]), **rest)

    def file(self):
        graph = Graph(tuple(self.nodes), {"x": self.x}, {"y": self.last}, b"")
        return tflite_of(graph).content


STEPS = np.random.default_rng(1).integers(-127, 128, (4, 16))
WEIGHTS = STEPS / 100


def one_layer(storage):
    """The same dense layer, with its weights in each of the forms that converters give them."""
    model = Chain((1, 16))
    weights = constant(WEIGHTS)
    if storage == "float16":
        weights = model.add("DEQUANTIZE", constant(WEIGHTS, np.float16))
    elif storage == "hybrid":
        weights = scaled(constant(STEPS, np.int8), 0.01)
    elif storage == "old hybrid":
        weights = scaled(constant(STEPS.astype(np.int8).view(np.uint8), np.uint8), 0.01)
    model.dense(model.x, weights, constant([1, 2, 3, 4]))
    return model.file()


def unsigned_layer():
    model = Chain(scaled(Tensor("x", (1, 16), np.dtype(np.uint8)), 1 / 128, 128))
    weights = scaled(constant(STEPS // 2 + 100, np.uint8), 0.01, 100)
    bias = scaled(integers([0, 500, -500, 9]), 0.01 / 128)
    model.dense(model.x, weights, bias, like=scaled(Tensor("", (1, 4), model.x.dtype), 0.03, 120))
    return model.file()


def with_float_tail(kind="LOG_SOFTMAX"):
    b = Builder(3)
    x = b.conv(b.input((1, 5, 5, 2)), 4, activation="RELU")
    logits = b.dense(b.flatten(b.op("ADD", [x, b.random_constant((4,))])), 4)
    body = b.build(logits)
    b.op(kind, [b.op("DEQUANTIZE", [logits], dtype=FLOAT)], name="tail")
    return body, b.build()


@pytest.mark.parametrize("storage", ["float", "float16", "hybrid", "old hybrid"])
def test_weights_in_any_storage_come_to_the_same_function(quantize, storage):
    x = normal(24, 16)
    model = quantize(one_layer(storage), x)
    [output] = model.graph.outputs.values()
    reference = Reference(model.graph)
    steps = np.array([reference.run(each.inputs)[output][0] for each in model.samples(24)])
    real = (steps.astype(int) - output.zero_point) * output.scale
    np.testing.assert_allclose(real, x @ WEIGHTS.T + [1, 2, 3, 4], atol=0.2)


def test_a_uint8_file_takes_the_same_raw_bytes_and_gives_the_same_values(quantize):
    pixels = np.random.default_rng(0).integers(0, 256, (24, 16), np.uint8)
    model = quantize(unsigned_layer(), pixels)
    [output] = model.graph.outputs.values()
    litert = litert_interpreter(unsigned_layer())
    for raw, sample in zip(pixels, model.samples(24), strict=True):
        np.testing.assert_array_equal(sample.inputs[0][0], raw.astype(int) - 128)
        litert.set_tensor(0, raw[np.newaxis])
        litert.invoke()
        wanted = litert.get_tensor(litert.get_output_details()[0]["index"]).astype(int) - 128
        np.testing.assert_allclose(
            Reference(model.graph).run(sample.inputs)[output], wanted, atol=1
        )


def test_real_values_for_a_uint8_input_are_not_scaled_again(quantize):
    model = quantize(unsigned_layer(), normal(24, 16).clip(-2, 1.9) / 2)
    assert model.report.clipped == {"x": 0}
    assert max(each.inputs[0].max() for each in model.samples(24)) > 100


def test_an_int8_body_keeps_its_bytes_when_its_float_tail_is_quantized(quantize):
    body, whole = with_float_tail()
    samples = random_inputs(parse(body), 24)
    model = quantize(whole, np.array([each[0][0] for each in samples]), accept=["all"])
    assert model.graph.nodes[-1].kind == "LOG_SOFTMAX"
    before = parse(body)
    for inputs in samples:
        np.testing.assert_array_equal(
            Reference(model.graph).run(inputs)[model.graph.nodes[-1].inputs[0]],
            Reference(before).run(inputs)[before.nodes[-1].outputs[0]],
        )


def test_an_int8_file_with_float_edges_is_taken_as_it_is(tmp_path):
    b = Builder()
    x = b.op("QUANTIZE", [b.input((1, 4), FLOAT)], dtype=np.int8)
    b.op("RESHAPE", [b.op("DEQUANTIZE", [b.dense(x, 4)], dtype=FLOAT)], (4,))
    (tmp_path / "m.tflite").write_bytes(b.build())
    assert load_model(tmp_path / "m.tflite", normal(8, 4)).graph.source == b.build()
    assert needed_extra(tmp_path / "m.tflite") == ""


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (one_layer("float16"), "is a float model"),
        (one_layer("hybrid"), "is a hybrid model"),
        (unsigned_layer(), "uint8 quantization"),
        (with_float_tail()[1], "tail (LOG_SOFTMAX) is not"),
    ],
    ids=["float", "hybrid", "uint8", "tail"],
)
def test_without_samples_the_error_says_what_the_file_is(in_process, content, words):
    Path("m.tflite").write_bytes(content)
    message = " ".join(run("check m.tflite --board stm32f7", 2).stderr.split())
    assert words in message
    assert "--data" in message
    assert needed_extra(Path("m.tflite")) == "litert"


def test_an_operator_that_has_no_int8_form_is_refused_by_its_layers_name(quantize):
    with pytest.raises(InputError, match=r"tail \(SIGN\) needs SIGN"):
        quantize(with_float_tail("SIGN")[1])


def test_a_custom_operator_is_refused_without_waiting_for_samples(in_process):
    model = Chain((1, 4))
    model.add("CUSTOM FlexErf", model.add("TANH", model.x), name="curve")
    Path("m.tflite").write_bytes(model.file())
    with pytest.raises(InputError, match=r"TensorFlow itself.*\n  curve \(CUSTOM FlexErf\)"):
        load_model("m.tflite")


def test_int16_activations_are_refused_even_beside_a_float_layer(quantize):
    b = Builder()
    x = b.input((1, 4), np.int16)
    y = b.op("FULLY_CONNECTED", [x, b.constant(np.ones((4, 4)), np.int8)], name="first")
    b.op("NEG", [b.op("DEQUANTIZE", [y], dtype=FLOAT)])
    with pytest.raises(InputError, match=r"activations are int16\n  first"):
        quantize(b.build())


def lstm_of(steps):
    model = Chain((1, steps, 3))
    inputs, options = fused_lstm(model.x, normal(4, 5, 3), normal(4, 5, 5) / 2, normal(4, 5))
    states = [Tensor("", (1, 5), FLOAT, initial=np.zeros((1, 5), FLOAT)) for _ in range(2)]
    operands = (*inputs[:18], *states, *inputs[20:])
    options = {**options, "time_major": False}
    model.add("UNIDIRECTIONAL_SEQUENCE_LSTM", *operands, shape=(1, steps, 5), **options)
    return model.file()


@pytest.mark.parametrize(
    ("steps", "data", "has_state"),
    [(6, (24, 6, 3), False), (1, (24, 1, 3), True), (6, (4, 5, 6, 3), True)],
    ids=["sequences", "a step at a time", "recordings"],
)
def test_a_fused_lstm_keeps_its_state_only_where_it_is_fed_a_stream(
    quantize, steps, data, has_state
):
    model = quantize(lstm_of(steps), normal(*data))
    assert model.graph.has_state == has_state
    assert model.report.agreement == 1


def with_variable():
    model = Chain((1, 4))
    state = Tensor("", (1, 4), FLOAT, initial=np.full((1, 4), 3, FLOAT))
    total = model.add("ADD", model.add("MUL", model.add(READ, state), constant(0.8)), model.x)
    model.nodes.append(Node(ASSIGN, "layer", (total,), (state,), {}))
    return model.file()


def test_a_resource_variable_stays_state_and_starts_each_recording_afresh(quantize):
    model = quantize(with_variable(), normal(6, 8, 4))
    assert model.graph.has_state
    assert model.report.outputs[0].rms_error < 0.1


@pytest.mark.parametrize(("rank", "memory"), [(1, 4), (2, 3), (2, 1)])
def test_a_float_svdf_becomes_layers_that_compute_the_same(quantize, rank, memory):
    model = Chain((1, 5))
    weights = [constant(normal(*shape) / 2) for shape in ((6, 5), (6, memory), (6 // rank,))]
    state = Tensor("", (1, 6 * memory), FLOAT, initial=np.zeros((1, 6 * memory), FLOAT))
    options = {"rank": rank, "fused_activation_function": "RELU"}
    model.add("SVDF", model.x, *weights, state, shape=(1, 6 // rank), **options)
    assert quantize(model.file(), normal(40, 5)).report.outputs[0].rms_error < 0.03


def test_a_leading_normalization_moves_out_if_the_inputs_scales_differ_widely(quantize):
    spread = np.float32([1000, 0.01] * 8)
    model = Chain((1, 16))
    centred = model.add("SUB", model.x, constant(spread))
    model.dense(model.add("MUL", centred, constant(1 / spread), name="norm"), constant(WEIGHTS))
    converted = quantize(model.file(), (normal(24, 16) + 1) * spread)
    assert [node.kind for node in converted.graph.nodes] == ["FULLY_CONNECTED"]
    assert "'norm' ahead of the model" in converted.report.repairs[0]


def sliced(begin, end, strides, shape, **masks):
    bounds = [integers(each) for each in (begin, end, strides)]
    return lambda m: m.add("STRIDED_SLICE", m.x, *bounds, shape=shape, **masks)


REWRITTEN = {
    "sum": lambda m: m.add("ADD_N", m.x, m.add("TANH", m.x), m.x),
    "cube": lambda m: m.add("POW", m.add("TANH", m.x), constant(3)),
    "table": lambda m: m.add("EXP", m.add("SIN", m.x)),
    "softplus": lambda m: m.add("LOG", m.add("ADD", m.add("EXP", m.x), constant(1))),
    "matrix": lambda m: m.add("BATCH_MATMUL", m.x, constant(normal(1, 4, 5)), shape=(1, 3, 5)),
    "long indices": lambda m: m.add("GATHER", m.x, constant([2, 0, 0], np.int64), axis=1),
    "ellipsis": sliced([0, 1], [0, 3], [1, 1], (1, 3, 2), ellipsis_mask=1),
    "new axis": sliced(
        [0, -1, 0], [1, 0, 0], [1] * 3, (1, 1, 4), shrink_axis_mask=2, new_axis_mask=4
    ),
    "backwards": sliced([0, 0], [1, 0], [1, -1], (1, 3, 4), begin_mask=2, end_mask=2),
    "constant part": lambda m: m.add("MUL", m.x, m.add("SQRT", constant([1, 4, 9, 16]))),
    "unused part": lambda m: [m.add("FLOOR", m.x), m.add("RELU", m.x)],
    "fake quantization": lambda m: m.add(
        "RELU", m.add("FAKE_QUANT", m.x, min=-4.0, max=4.0, num_bits=8)
    ),
}


@pytest.mark.parametrize("name", REWRITTEN)
def test_what_tflite_micro_lacks_is_rewritten_to_the_same_function(quantize, name):
    model = Chain((1, 3, 4))
    REWRITTEN[name](model)
    assert quantize(model.file()).report.outputs[0].rms_error < 0.04


def test_a_64_bit_arg_max_gives_32_bits(quantize):
    model = Chain((1, 4))
    index = Tensor("", (1,), np.dtype(np.int64))
    model.add("ARG_MAX", model.x, integers(1), like=index, output_type=4)
    x = np.random.default_rng(0).permuted(np.tile([0.0, 1, 2, 3], (24, 1)), axis=1)
    assert quantize(model.file(), x).graph.outputs["y"].dtype == np.int32


def test_a_shape_that_the_file_understates_is_held_to_the_limits(quantize):
    model = Chain((1, 4))
    model.add("TILE", model.x, integers([2**12, 2**12]))
    with pytest.raises(InputError, match="too large: layer 'layer' has 67,108,864 values"):
        quantize(model.file())


def test_a_float_c_array_validates_through_the_worker_without_tensorflow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.cc").write_text(f"const unsigned char m[] = {{{str(list(one_layer('float')))[1:-1]}}};")
    np.save("x.npy", normal(24, 16))
    Path("tensorflow.py").write_text("raise SystemExit('TensorFlow was imported')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    command = [sys.executable, "-m", "tinykiln", "convert", "m.cc", "--data=x.npy", "-om.tflite"]
    subprocess.run(command, check=True, capture_output=True)
    assert fields("validate m.cc --data x.npy --board host")["passed"]


@pytest.mark.parametrize(
    "content",
    [one_layer("float16"), unsigned_layer(), with_float_tail()[1], with_variable(), lstm_of(2)],
    ids=["float16", "uint8", "tail", "variable", "lstm"],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_damaged_file_converts_or_is_refused(in_process, content):
    rng = np.random.default_rng(0)
    x = normal(3, *next(iter(parse(content).inputs.values())).shape[1:])
    refused = 0
    for damage in (damage_bytes, damage_meaning, damage_meaning) * 8:
        Path("m.tflite").write_bytes(damage(rng, content))
        try:
            with suppress(GateError):
                load_model("m.tflite", x)
        except InputError:
            refused += 1
    assert 0 < refused < 24


def test_a_file_that_is_cut_short_anywhere_is_refused(in_process):
    content = one_layer("float")
    for length in range(8, len(content), 13):
        Path("m.tflite").write_bytes(content[:length])
        with pytest.raises(InputError, match="truncated or corrupt"):
            load_model("m.tflite", normal(3, 16))
