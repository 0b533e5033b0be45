"""Models with state are calibrated and measured as they run: in order, and in a closed loop."""

import numpy as np
import pytest

import tinykiln
from tests.support.oracle import oracle
from tests.support.runners import assert_exact_on_host
from tinykiln.api.convert import ConvertOptions, load_model
from tinykiln.conversion.samples import Record, dequantize
from tinykiln.errors import InputError

WINDOWS = np.random.default_rng(0).uniform(-2, 2, (10, 12, 3)).astype(np.float32)


def states_of(model):
    return Record.of(model.graph).states


def step_model(keras, kind="LSTM"):
    """One step of a recurrent layer, whose state has names that say nothing."""
    layers = keras.layers
    x = keras.Input((3,), name="x")
    given = [keras.Input((4,), name=name) for name in ("a", "b")[: 2 if kind == "LSTM" else 1]]
    layer = getattr(layers, kind)(4, return_state=True)
    y, *left = layer(layers.Reshape((1, 3))(x), initial_state=given)
    ends = [layers.Activation("linear", name=n)(t) for n, t in zip("pq", left, strict=False)]
    return keras.Model([x, *given], [layers.Dense(2, name="y")(y), *reversed(ends)])


def in_a_loop(source, window):
    """What Keras gives at the last step."""
    states = [np.zeros((1, 4), np.float32) for _ in source.inputs[1:]]
    for x in window:
        y, *states = map(np.asarray, source([x[None], *states]))
        states.reverse()
    return y


@pytest.mark.parametrize("kind", ["LSTM", "SimpleRNN"])
def test_firmware_can_copy_the_bytes_of_a_state_back(keras, quantize, kind):
    source = step_model(keras, kind)
    model = quantize(source, WINDOWS * 100, input_scale=[0.01] * 3)
    graph = model.graph
    assert states_of(model) == ({"a": "p", "b": "q"} if kind == "LSTM" else {"a": "p"})
    assert list(Record.of(graph).preprocessing) == ["x"]
    assert [output.name for output in model.report.outputs] == ["y"]
    for name, output in states_of(model).items():
        taken, given = graph.inputs[name], graph.outputs[output]
        assert (taken.scale, taken.zero_point) == (given.scale, given.zero_point)

    samples = list(model.samples(1000))[:12]
    runs = oracle(graph, [sample.inputs for sample in samples])
    for run, following in zip(runs, samples[1:], strict=False):
        np.testing.assert_array_equal(following.inputs[1], run[graph.outputs["p"]])
    last = dequantize(runs[-1][graph.outputs["y"]], graph.outputs["y"])
    np.testing.assert_allclose(last, in_a_loop(source, WINDOWS[0]), atol=0.1)


def test_the_header_names_the_output_that_feeds_each_state(keras, quantize, tmp_path):
    tinykiln.export(quantize(step_model(keras), WINDOWS), tmp_path / "library", cpu="generic")
    header = (tmp_path / "library" / "model.h").read_text()
    assert "of MODEL_OUTPUT_P. */\n#define MODEL_INPUT_A 1" in header
    assert "of MODEL_OUTPUT_Q. */\n#define MODEL_INPUT_B 2" in header
    assert header.count("It is state.") == 2


def test_zeros_for_a_state_are_the_same_as_no_state(keras, quantize, tmp_path):
    source, steps = step_model(keras, "GRU"), WINDOWS.reshape(-1, 3)
    without = quantize(source, steps, input_scale=0.5)
    with_zeros = quantize(source, {"x": steps, "a": np.zeros((120, 4))}, input_scale=0.5)
    assert with_zeros.graph.source == without.graph.source
    assert without.graph.inputs["a"].scale > 0.001

    (tmp_path / "m.tflite").write_bytes(without.graph.source)
    again = load_model(tmp_path / "m.tflite", steps, ConvertOptions(input_scale=0.5))
    assert len(list(again.samples(30))) == 30


def test_state_that_is_packed_into_one_tensor_is_found(keras, quantize):
    layers = keras.layers
    x, packed = keras.Input((1, 3), name="x"), keras.Input((8,), name="both")
    y, h, c = layers.LSTM(4, return_state=True)(x, initial_state=[packed[:, :4], packed[:, 4:]])
    source = keras.Model([x, packed], [layers.Dense(2)(y), layers.Concatenate(name="two")([h, c])])
    assert states_of(quantize(source, WINDOWS)) == {"both": "two"}


def test_state_is_found_in_a_saved_model_that_has_no_layers(keras, quantize, tmp_path):
    step_model(keras, "GRU").export(tmp_path / "saved", verbose=False)
    assert states_of(quantize(tmp_path / "saved", WINDOWS)) == {"a": "output_1"}


@pytest.mark.parametrize(
    ("names", "is_state"), [(("state_in", "new_state"), True), (("image_in", "image_out"), False)]
)
def test_a_cell_of_ones_own_is_known_by_its_names(keras, quantize, names, is_state):
    x, other = keras.Input((3,), name="x"), keras.Input((3,), name=names[0])
    result = keras.layers.Dense(3, "tanh", name=names[1])(keras.layers.Concatenate()([x, other]))
    model = quantize(keras.Model([x, other], result))
    assert states_of(model) == (dict([names]) if is_state else {})


def test_an_input_that_only_starts_a_recurrent_layer_is_no_state(keras, quantize):
    x, context = keras.Input((2, 3), name="x"), keras.Input((4,), name="context")
    source = keras.Model([x, context], keras.layers.GRU(4)(x, initial_state=context))
    assert states_of(quantize(source)) == {}
    with pytest.raises(InputError, match="inputs"):
        quantize(source, {"x": WINDOWS[:, :2]})


def test_every_kind_of_stateful_layer_remembers_in_tflite_micro(either_keras, quantize):
    layers, x = either_keras.layers, either_keras.Input((2, 3), batch_size=1)
    outputs = [
        layers.GRU(4, stateful=True, name="gru")(x),
        layers.SimpleRNN(3, stateful=True, name="simple")(x),
        layers.LSTM(3, activation="relu", stateful=True, name="relu")(x),
    ]
    model = quantize(either_keras.Model(x, outputs), WINDOWS)
    graph = model.graph
    assert (len(graph.inputs), len(graph.outputs)) == (1, 3)
    assert {node.name for node in graph.nodes} == {"gru", "simple", "relu"}
    for output, tensor in zip(model.report.outputs, graph.outputs.values(), strict=True):
        assert output.rms_error < 0.02 * 255 * tensor.scale
    twice = [next(model.samples(1)).inputs] * 2
    first, second = oracle(graph, twice)
    assert all((first[tensor] != second[tensor]).any() for tensor in graph.outputs.values())
    assert_exact_on_host(graph, twice)


def remembering(keras):
    """Only the first step of a recording shows its class, which the model then remembers."""
    layer = keras.layers.SimpleRNN(1, stateful=True, use_bias=False)
    head = keras.layers.Dense(2, "softmax", use_bias=False)
    source = keras.Sequential([keras.Input((1, 1), batch_size=1), layer, head])
    source.set_weights([np.array([[1.0]]), np.array([[3.0]]), np.array([[-3.0, 3.0]])])
    labels = np.repeat(np.arange(12) % 2, 20)
    steps = np.random.default_rng(0).normal(0, 0.05, (240, 1))
    steps[::20, 0] = 2 * labels[::20] - 1
    return source, (steps, labels)


def test_part_of_one_recording_is_not_given_as_the_accuracy_on_a_device(keras, quantize, caplog):
    model = quantize(*remembering(keras))
    assert tinykiln.validate(model, "host", samples=15).validation.accuracy is None
    assert "--samples 240 runs all" in caplog.text
    assert tinykiln.validate(model, "host", samples=40).validation.accuracy.share == 1


def test_accuracy_is_measured_in_order_with_a_reset_for_each_recording(keras, quantize):
    model = quantize(*remembering(keras))
    scores = model.report.classification
    assert (scores.float_accuracy, scores.int8_accuracy, model.accuracy.share) == (1, 1, 1)
    assert [sample.first for sample in model.samples(60)] == ([True] + [False] * 19) * 3


def test_an_lstm_that_is_not_stateful_takes_its_samples_one_by_one(keras, quantize):
    source = keras.Sequential([keras.Input((2, 3)), keras.layers.LSTM(4)])
    model = quantize(source, np.random.default_rng(0).uniform(-2, 2, (120, 2, 3)))
    assert (model.report.held_out, model.report.samples) == (True, 60)
    assert not any(sample.first for sample in model.samples(5))


def test_one_recording_that_goes_astray_counts_as_one_case(keras, quantize):
    """A first step that int8 rounds to zero leaves the model undecided for a whole recording."""
    layer = keras.layers.SimpleRNN(1, stateful=True, use_bias=False)
    head = keras.layers.Dense(2, "softmax", use_bias=False)
    source = keras.Sequential([keras.Input((1, 1), batch_size=1), layer, head])
    source.set_weights([np.array([[1.0]]), np.array([[3.0]]), np.array([[-3.0, 3.0]])])
    labels = np.repeat(np.arange(30) % 2, 20)
    steps = np.zeros((600, 1))
    steps[::20, 0] = 2 * labels[::20] - 1
    steps[20] = 0.001

    scores = quantize(source, (steps, labels), accept=("all",)).report.classification
    assert scores.drop == pytest.approx(1 / 30)
    assert (scores.lost, scores.gained) == (1, 0)
