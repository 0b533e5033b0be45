import numpy as np
import pytest

import tinykiln
from tests.support.applications import one_tensorflow, stripes  # noqa: F401
from tinykiln.apps.zoo.quiet import keras

pytestmark = pytest.mark.usefixtures("one_tensorflow")

OPTIONS = tinykiln.TrainOptions(epochs=6, learning_rate=0.02, batch_size=8, quantization_aware=True)


def network():
    keras.utils.set_random_seed(0)
    layers = keras.layers
    stack = [layers.Conv2D(4, 3), layers.BatchNormalization(momentum=0.5), layers.ReLU()]
    stack += [layers.DepthwiseConv2D(3), layers.Flatten(), layers.Dense(3)]
    return keras.Sequential([keras.Input((8, 8, 3)), *stack])


@pytest.mark.parametrize(("bits", "largest"), [(4, 7), (8, 127)])
def test_the_saved_model_is_plain_and_converts_to_the_trained_weights(tmp_path, bits, largest):
    conversion = tinykiln.ConvertOptions(input_range=(0, 1), weight_bits=bits)
    path = tmp_path / "out.keras"
    result = tinykiln.train(
        network(), stripes(classes=3), path, options=OPTIONS, conversion=conversion
    )
    assert result.validation_accuracy > 0.9
    assert set(result.model.weight_bits.values()) == {bits}

    saved = [
        each.kernel.numpy()
        for each in keras.saving.load_model(path).layers
        if hasattr(each, "kernel")
    ]
    nodes = [node for node in result.model.graph.nodes if node.kind[-2:] in ("2D", "ED")]
    for kernel, node in zip(saved, nodes, strict=True):
        integers = node.inputs[1].data
        if node.kind == "DEPTHWISE_CONV_2D":
            integers = integers.reshape(9, -1).T
        rows = kernel.reshape(-1, len(integers)).T
        steps = largest * rows / np.abs(rows).max(axis=1, keepdims=True)
        np.testing.assert_allclose(integers.reshape(rows.shape), steps, atol=1e-3)


def test_the_bits_must_be_known():
    conversion = tinykiln.ConvertOptions(weight_bits="auto")
    with pytest.raises(tinykiln.InputError, match="cannot go with auto"):
        tinykiln.train(network(), stripes(classes=3), options=OPTIONS, conversion=conversion)
