"""Float files as TensorFlow's own converter writes them from Keras 3."""

from collections import Counter

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from tests.support.flatbuffer import pack, schema, unpack
from tinykiln.conversion.tflite.original import TfliteOriginal
from tinykiln.errors import InputError
from tinykiln.model.graph import limits, parse

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def _seeded():
    keras.backend.clear_session()
    keras.utils.set_random_seed(0)


def converted(shape, *stack, batch=None, tensor_lists=False):
    """The Keras model and its file. By default the batch size is free, as in most files."""
    model = keras.Sequential([keras.Input(shape, batch_size=batch), *stack])
    for weights in model.trainable_weights:
        if weights.ndim == 1:
            weights.assign(weights + keras.random.normal(weights.shape, stddev=0.2))
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if tensor_lists:
        converter.target_spec.supported_ops.add(tf.lite.OpsSet.SELECT_TF_OPS)
        converter._experimental_lower_tensor_list_ops = False
    return model, converter.convert()


def kinds(model):
    return Counter(node.kind for node in model.graph.nodes)


def test_the_loops_of_stacked_lstms_become_fused_operators(quantize):
    stack = [layers.LSTM(4, return_sequences=True), layers.Bidirectional(layers.LSTM(3))]
    model = quantize(converted((6, 2), *stack, batch=1)[1])
    assert kinds(model)["UNIDIRECTIONAL_SEQUENCE_LSTM"] == 3
    assert kinds(model)["LOGISTIC"] == 0
    assert not model.graph.has_state
    assert model.report.outputs[0].rms_error < 0.01


def test_tensor_lists_are_unrolled_to_what_keras_computes(quantize):
    stack = [layers.GRU(4, return_sequences=True), layers.LSTM(3)]
    source, content = converted((4, 2), *stack, tensor_lists=True)
    original = TfliteOriginal("model", parse(content))
    original.trace(original.shapes)
    x = np.random.default_rng(0).normal(size=(3, 4, 2)).astype(np.float32)
    np.testing.assert_allclose(original.predict([x])[0], source(x), atol=1e-6)
    assert quantize(content).report.outputs[0].rms_error < 0.01


def test_a_stateful_layer_keeps_its_state_and_a_loop_without_an_end_is_refused(
    quantize, monkeypatch
):
    _, content = converted((1, 2), layers.SimpleRNN(4, stateful=True), batch=1)
    assert quantize(content).graph.has_state

    endless = unpack(content)
    for code in endless.operatorCodes:
        if code.builtinCode == schema.BuiltinOperator.ADD:
            code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.MINIMUM
    monkeypatch.setattr(limits, "LOOP_STEPS", limits.Limit("steps", 50))
    with pytest.raises(InputError, match="too large: it has 51 steps"):
        quantize(pack(endless))


def test_dilated_convolutions_are_one_operator_each_with_their_biases(quantize):
    stack = [
        layers.Conv1D(4, 3, dilation_rate=3, padding="causal", activation="relu"),
        layers.Reshape((5, 4, 2)),
        layers.DepthwiseConv2D(2, dilation_rate=(3, 2), padding="same"),
    ]
    model = quantize(converted((10, 2), *stack)[1])
    assert kinds(model).keys() <= {"CONV_2D", "DEPTHWISE_CONV_2D", "PAD", "RESHAPE", "EXPAND_DIMS"}
    assert model.report.outputs[0].rms_error < 0.02


def test_selu_and_elu_with_an_alpha_need_no_exponential(quantize):
    model = quantize(converted((4,), layers.Dense(6, "selu"), layers.ELU(0.5))[1])
    assert kinds(model)["ELU"] >= 2
    assert model.report.outputs[0].rms_error < 0.03


def test_a_free_dimension_is_named_and_the_option_fixes_it(quantize):
    stack = [layers.Conv2D(2, 3), layers.UpSampling2D()]
    _, content = converted((None, None, 1), *stack)
    x = np.random.default_rng(0).normal(size=(24, 5, 6, 1))
    with pytest.raises(InputError, match=r"has a free dimension: \?x\?x1"):
        quantize(content, x)
    [output] = quantize(content, x, input_shape=(5, 6, 1)).graph.outputs.values()
    assert output.shape == (1, 6, 8, 2)
