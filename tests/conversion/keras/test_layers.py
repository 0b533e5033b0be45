import re

import numpy as np
import pytest

from tests.support.oracle import oracle
from tests.support.runners import assert_exact_on_host
from tinykiln.conversion.samples import dequantize
from tinykiln.errors import InputError
from tinykiln.model.reference import Reference


def stack(keras, shape, *layers, **input_options):
    return keras.Sequential([keras.Input(shape, **input_options), *layers])


def kinds(model):
    return [node.kind for node in model.graph.nodes]


def assert_close_to_keras(model, share=0.03):
    """Against the output's own range, which is stricter than the default limits."""
    for output, tensor in zip(model.report.outputs, model.graph.outputs.values(), strict=True):
        assert output.rms_error < share * 255 * tensor.scale


def test_a_one_layer_keras_3_model_converts(keras, quantize):
    model = quantize(stack(keras, (28, 28, 1), keras.layers.Conv2D(2, 3, name="edges")))
    assert [(node.name, node.kind) for node in model.graph.nodes] == [("edges", "CONV_2D")]
    assert_close_to_keras(model, 0.005)


def test_conv1d_builds_and_matches(keras, quantize):
    layers = keras.layers
    parts = layers.Conv1D(4, 3), layers.MaxPooling1D(), layers.Flatten(), layers.Dense(3)
    model = quantize(stack(keras, (16, 3), *parts))
    assert_close_to_keras(model)
    assert_exact_on_host(model.graph)


def test_dilation_and_upsampling_become_what_tflite_micro_runs(either_keras, quantize):
    layers = either_keras.layers
    parts = (
        layers.Conv2D(3, 3, dilation_rate=(2, 3), padding="same"),
        layers.BatchNormalization(),
        layers.ReLU(6.0),
        layers.DepthwiseConv2D(3, dilation_rate=2),
        layers.UpSampling2D((2, 3)),
        layers.Conv2DTranspose(2, 3, 2),
    )
    model = quantize(stack(either_keras, (9, 8, 2), *parts))
    assert kinds(model) == [
        "CONV_2D",
        "DEPTHWISE_CONV_2D",
        "RESIZE_NEAREST_NEIGHBOR",
        "TRANSPOSE_CONV",
    ]
    assert_close_to_keras(model)


def test_layers_that_the_converter_leaves_in_float_become_int8(either_keras, quantize):
    layers, x = either_keras.layers, either_keras.Input((6, 8))
    y = layers.LayerNormalization()(layers.Add()([x, layers.MultiHeadAttention(2, 4)(x, x)]))
    y = layers.Dense(8, activation="elu")(layers.Dense(8, activation="gelu")(y))
    y = layers.RepeatVector(3)(layers.GlobalAveragePooling1D()(layers.UpSampling1D()(y)))
    y = layers.TimeDistributed(layers.Dense(2))(y)
    assert_close_to_keras(quantize(either_keras.Model(x, y)))


def test_a_causal_mask_costs_attention_no_precision(either_keras, quantize):
    x = either_keras.Input((6, 8))
    y = either_keras.layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True)
    assert_close_to_keras(quantize(either_keras.Model(x, y)), 0.01)


def test_a_model_may_end_in_the_index_of_its_class(keras, quantize):
    x = keras.Input((4,))
    y = keras.layers.Dense(3, name="scores")(keras.layers.BatchNormalization()(x))
    model = quantize(keras.Model(x, keras.ops.argmax(y, axis=-1)))
    assert (kinds(model), model.graph.nodes[0].name) == (["FULLY_CONNECTED", "ARG_MAX"], "scores")


def test_a_model_that_computes_nothing_is_refused(keras, quantize):
    with pytest.raises(InputError, match="computes nothing"):
        quantize(stack(keras, (4,), keras.layers.Dropout(0.5)))


def test_branches_of_fixed_and_free_scales_are_joined(keras, quantize):
    x = keras.Input((5,))
    branches = [keras.layers.Dense(2, activation=f)(x) for f in ["sigmoid", "tanh", None] * 4]
    model = quantize(keras.Model(x, -keras.ops.square(keras.layers.Concatenate()(branches)) / 3))
    assert max(len(node.inputs) for node in model.graph.nodes) == 10
    assert_close_to_keras(model)


def test_pixels_become_int8_and_word_indices_stay_int32(keras, quantize):
    pixels, words = keras.Input((4,), dtype="uint8"), keras.Input((3,))
    meaning = keras.layers.Flatten()(keras.layers.Embedding(20, 2)(words))
    joined = keras.layers.Concatenate()([keras.layers.Rescaling(1 / 2550)(pixels), meaning])
    rng = np.random.default_rng(0)
    data = rng.integers(0, 256, (30, 4)), rng.integers(0, 20, (30, 3))
    model = quantize(keras.Model([pixels, words], joined), data)
    assert [tensor.dtype for tensor in model.graph.inputs.values()] == [np.int8, np.int32]
    assert_close_to_keras(model)


def test_inputs_and_outputs_keep_the_keras_names_and_order(either_keras, quantize):
    layers = either_keras.layers
    z, a = either_keras.Input((4,), name="z"), either_keras.Input((4,), name="a")
    joined = layers.Concatenate(name="y")([layers.Dense(3)(z), layers.Dense(3)(a)])
    source = either_keras.Model([z, a], [joined, layers.Dense(2, name="b")(a)])
    small = np.random.default_rng(0).random((30, 4))
    model = quantize(source, {"a": small, "z": 10 * small[::-1]})
    assert (list(model.graph.inputs), list(model.graph.outputs)) == (["z", "a"], ["y", "b"])
    assert model.graph.inputs["z"].scale == pytest.approx(10 * model.graph.inputs["a"].scale)
    [run] = oracle(model.graph, [next(model.samples(30)).inputs])
    expected = source([10 * small[-1:], small[:1]])
    for tensor, values in zip(model.graph.outputs.values(), expected, strict=True):
        np.testing.assert_allclose(dequantize(run[tensor], tensor), values, atol=4 * tensor.scale)
    header = assert_exact_on_host(model.graph).files["model.h"]
    assert "#define MODEL_INPUT_Z 0" in header
    assert "#define MODEL_INPUT_A 1" in header


def test_a_recurrent_layer_converts_to_a_form_that_runs(keras, quantize):
    recurrent = keras.layers.LSTM(5, activation="relu", return_sequences=True)
    model = quantize(stack(keras, (8, 3), recurrent, keras.layers.Flatten(), keras.layers.Dense(3)))
    assert_close_to_keras(model)


def test_every_kind_of_recurrent_layer_follows_keras(either_keras, quantize):
    layers, x = either_keras.layers, either_keras.Input((4, 3))
    biased = {"bias_initializer": "random_normal"}
    first, state = layers.GRU(4, return_sequences=True, return_state=True, **biased)(x)
    outputs = [
        layers.Bidirectional(layers.LSTM(3, return_sequences=True, **biased))(x),
        layers.GRU(4, reset_after=False, go_backwards=True, **biased)(x, initial_state=state),
        layers.SimpleRNN(3, **biased)(first),
        layers.RNN([layers.LSTMCell(2), layers.GRUCell(2)])(x),
    ]
    assert_close_to_keras(quantize(either_keras.Model(x, outputs)), 0.02)


@pytest.mark.parametrize("stateful", [False, True])
def test_an_lstm_remembers_between_invokes_only_if_it_does_in_keras(keras, quantize, stateful):
    model = quantize(stack(keras, (3, 2), keras.layers.LSTM(4, stateful=stateful), batch_size=1))
    assert_close_to_keras(model)
    twice, [output] = [next(model.samples(1)).inputs] * 2, model.graph.outputs.values()
    first, second = (run[output] for run in oracle(model.graph, twice))
    assert (first != second).any() == stateful == model.graph.has_state
    assert_exact_on_host(model.graph, twice)


def test_a_100_step_lstm_is_no_larger_than_a_short_one(keras, quantize):
    short, long = (quantize(stack(keras, (steps, 3), keras.layers.LSTM(8))) for steps in (5, 100))
    assert kinds(long) == kinds(short)
    assert len(long.graph.source) < len(short.graph.source) + 100
    assert_close_to_keras(long)


def test_the_steps_of_an_unrolled_layer_share_their_constants(keras, quantize):
    model = quantize(stack(keras, (8, 3), keras.layers.GRU(4)))
    dense = [node for node in model.graph.nodes if node.kind == "FULLY_CONNECTED"]
    assert (
        len({(node.inputs[1], node.inputs[0].scale, node.outputs[0].scale) for node in dense}) < 8
    )


def test_desktop_tflite_runs_an_lstm_without_state_too(keras, quantize):
    import tensorflow as tf

    model = quantize(stack(keras, (6, 3), keras.layers.LSTM(4), keras.layers.Dense(2)))
    runner = tf.lite.Interpreter(model_content=model.graph.source).get_signature_runner()
    [(name, output)], reference = model.graph.outputs.items(), Reference(model.graph)
    for sample in model.samples(4):
        theirs = runner(**dict(zip(model.graph.inputs, sample.inputs, strict=True)))[name]
        np.testing.assert_allclose(theirs, reference.run(sample.inputs)[output], atol=3)


def test_every_unsupported_layer_is_named_at_once_with_a_replacement(either_keras, quantize):
    layers = either_keras.layers
    parts = (
        layers.Conv3D(2, 2, name="volume"),
        layers.Reshape((9, 6)),
        layers.Dense(4, activation="softplus", name="soft"),
        layers.Dense(4, name="fine"),
        layers.Reshape((9, 2, 2)),
        layers.ConvLSTM1D(3, 1, name="memory"),
    )
    with pytest.raises(InputError, match="3 layers") as refusal:
        quantize(stack(either_keras, (4, 4, 4, 1), *parts, batch_size=1))
    volume, soft, memory = refusal.value.evidence
    assert volume.startswith(
        "volume (Conv3D) needs CONV_3D, which has no int8 kernel; use the 2D layer"
    )
    assert soft.startswith("soft (Dense) needs EXP and LOG, which have no int8 kernel; use")
    assert memory.startswith("memory (ConvLSTM1D) has no int8 form; use TimeDistributed")


def test_the_refusal_of_a_layer_with_many_faults_is_one_sentence(keras, quantize):
    sizes = {"fft_length": 32, "sequence_stride": 16, "num_mel_bins": 4}
    with pytest.raises(InputError) as refusal:
        quantize(stack(keras, (64,), keras.layers.MelSpectrogram(**sizes, name="mel")))
    [sentence] = refusal.value.evidence
    assert re.fullmatch(
        r"mel \(MelSpectrogram\) needs RFFT2D(, \w+)* and \w+, which have no int8 kernel"
        r"(; it also uses \w+, which [^;]+)*; compute the spectrogram ahead of the model",
        sentence,
    )
    assert "complex64" not in sentence


def test_an_untrained_model_whose_values_vanish_is_no_failure(keras, quantize):
    faint = {"activation": "relu6", "kernel_initializer": keras.initializers.RandomNormal(0, 1e-4)}
    parts = [keras.layers.Dense(8, **faint) for _ in range(4)]
    source = stack(keras, (4,), *parts, keras.layers.Dense(5, activation="softmax"))
    rng = np.random.default_rng(0)
    assert quantize(source, (rng.random((120, 4)), rng.integers(0, 5, 120))).report.agreement == 1


def test_activations_that_keras_builds_from_exponentials_are_rewritten(either_keras, quantize):
    layers, x = either_keras.layers, either_keras.Input((4, 3, 2))
    parts = layers.Dense(3, activation="selu"), layers.ELU(0.5), layers.Softmax((1, 2))
    assert_close_to_keras(quantize(either_keras.Model(x, [part(x) for part in parts])), 0.01)


def test_operators_that_do_not_rescale_get_operands_of_one_scale(keras, quantize):
    layers, x = keras.layers, keras.Input((6,))
    wide, narrow = layers.Rescaling(9.0)(x), layers.Activation("sigmoid")(x)
    outputs = [layers.Maximum()([wide, narrow]), layers.ReLU(6.0)(layers.Minimum()([wide, x]))]
    assert_close_to_keras(quantize(keras.Model(x, outputs)), 0.01)


def test_keras_2_convolutions_may_have_their_channels_first(keras2, quantize):
    planar = keras2.layers.Conv2D(4, 3, data_format="channels_first")
    assert_close_to_keras(quantize(stack(keras2, (3, 6, 6), planar)))


def test_each_output_of_a_layer_gets_a_name_of_its_own(keras, quantize):
    x = keras.Input((2, 3))
    y, state = keras.layers.GRU(2, return_state=True, name="gru")(x)
    model = quantize(keras.Model(x, [y, state, keras.layers.Dense(1, name="gru_1")(y)]))
    assert list(model.graph.outputs) == ["gru_0", "gru_2", "gru_1"]


def test_more_dimensions_than_tflite_micro_takes_are_refused(keras, quantize):
    layers = keras.layers
    parts = layers.UnitNormalization(), layers.Cropping3D(1), layers.Reshape((1, 2, 2, 2, 1))
    with pytest.raises(InputError, match="3 layers") as refusal:
        quantize(stack(keras, (4, 4, 4, 1), *parts, layers.Permute((1, 4, 3, 2, 5))))
    assert all("dimensions; put a Reshape" in line for line in refusal.value.evidence)
