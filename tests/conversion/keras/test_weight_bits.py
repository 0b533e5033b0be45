import numpy as np
import pytest

from tinykiln.conversion.quantize import pipeline


def weights_of(model):
    kinds = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
    return [node.inputs[1] for node in model.graph.nodes if node.kind in kinds]


def randomized(model):
    """Gives it biases and batch normalizations, as training would."""
    rng = np.random.default_rng(0)
    for variable in model.weights:
        if len(variable.shape) == 1:
            is_factor = variable.name in ("gamma", "moving_variance")
            variable.assign(rng.uniform(*((0.5, 2) if is_factor else (0, 0.2)), variable.shape))
    return model


def samples(*shape):
    return np.random.default_rng(0).normal(size=(120, *shape))


def test_the_example_keeps_its_answers_with_4_bits(quantize, digits):
    path, images, labels = digits
    model = quantize(path, (images, labels), weight_bits=4)
    weights = weights_of(model)
    assert sum(each.size for each in weights if each.is_int4) > 0.95 * sum(w.size for w in weights)
    assert model.report.outputs[0].same_class > 0.95
    assert set(model.report.weight_bits) <= {layer.name for layer in model.report.layers}


def test_the_steps_of_a_recurrent_layer_still_share_their_weights(keras, quantize):
    source = keras.Sequential([keras.Input((20, 4)), keras.layers.GRU(16), keras.layers.Dense(3)])
    narrow = set(weights_of(quantize(randomized(source), samples(20, 4), weight_bits=4)))
    assert len(narrow) == 5 and sum(each.is_int4 for each in narrow) >= 3


@pytest.mark.parametrize("bits", [8, 4])
def test_clusters_and_zeros_survive_a_folded_batch_normalization(keras, quantize, bits):
    layers = keras.layers
    conv, dense = layers.Conv2D(24, 2), layers.Dense(20)
    stack = [conv, layers.BatchNormalization(), layers.ReLU(), layers.Flatten(), dense]
    source = randomized(keras.Sequential([keras.Input((3, 3, 3)), *stack]))
    rng = np.random.default_rng(0)
    centres = [-0.53, -0.21, 0.07, 0.18, 0.61]
    conv.kernel.assign(rng.choice(centres, conv.kernel.shape, p=[0.05, 0.3, 0.3, 0.3, 0.05]))
    pruned = rng.random(dense.kernel.shape) < 0.9
    dense.kernel.assign(np.where(pruned, 0, dense.kernel))
    clustered, sparse = weights_of(quantize(source, samples(3, 3, 3), weight_bits=bits))
    assert clustered.bits == sparse.bits == bits
    assert len(np.unique(clustered.data)) == len(centres)
    assert not sparse.data.reshape(20, -1)[pruned.T].any()


def test_channels_of_very_different_ranges_are_evened_out(keras, quantize, monkeypatch):
    layers = keras.layers
    first = layers.Conv2D(8, 1, activation="relu6")
    second = layers.DepthwiseConv2D(3, depth_multiplier=2, activation="relu")
    last = layers.Dense(4)
    stack = [first, layers.ZeroPadding2D(), second, layers.MaxPooling2D(), layers.Flatten(), last]
    source = randomized(keras.Sequential([keras.Input((4, 4, 3)), *stack]))
    # These change none of its results.
    factors = np.geomspace(1, 1e-3, 8)
    later = np.geomspace(1e-3, 1, 16)
    first.set_weights([each * factors for each in first.get_weights()])
    kernel, bias = second.get_weights()
    second.set_weights([kernel / factors[:, None] * later.reshape(8, 2), bias * later])
    last.kernel.assign(last.kernel / np.tile(later, 4)[:, None])

    report = quantize(source, samples(4, 4, 3)).report
    assert "evened out" in report.repairs[0] and report.outputs[0].worst_value.share < 0.1
    monkeypatch.setattr(pipeline._Pipeline, "_equalized", lambda *_: None)
    assert quantize(source, samples(4, 4, 3)[1:], accept=["all"]).report.agreement < 0.9


def test_large_weights_on_a_dead_input_do_not_take_the_steps_of_the_rest(keras, quantize):
    source = randomized(keras.Sequential([keras.Input((16,)), keras.layers.Dense(4)]))
    kernel = source.layers[0].kernel
    kernel.assign(kernel * np.array([400, *[1] * 15])[:, None])
    report = quantize(source, samples(16) * [0, *[1] * 15]).report
    assert "errors cancel" in report.repairs[0] and report.agreement == 1
