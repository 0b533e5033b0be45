from dataclasses import replace

import numpy as np
import pytest

from tests.support.builder import Builder
from tinykiln.errors import InputError
from tinykiln.model.graph import Node, parse
from tinykiln.model.operators import check, problems


def refusal(b):
    with pytest.raises(InputError) as caught:
        check(parse(b.build()))
    return caught.value


def test_every_unsupported_layer_is_listed_at_once_with_its_remedy():
    b = Builder()
    x = b.op("GELU", [b.input((1, 4, 4, 2))], name="act")
    b.op("EXP", [b.conv(b.conv(x, 2), 2, activation="TANH", name="head")], name="last")
    error = refusal(b)
    assert "3 unsupported layers" in error.message
    assert error.evidence[0] == "act (GELU) is not supported; use swish or ReLU"
    assert error.evidence[1].startswith("head (CONV_2D) needs a fused activation that is none,")
    assert [node.name for node, _ in problems(parse(b.build()))] == ["act", "head", "last"]


@pytest.mark.parametrize(
    ("activations", "weights", "cause"),
    [
        (np.float32, np.float32, "a float model"),
        (np.float32, np.int8, "hybrid"),
        (np.uint8, np.uint8, "uint8"),
        (np.int16, np.int8, "int16"),
    ],
)
def test_a_model_that_is_not_int8_is_refused_with_its_cause_and_remedy(activations, weights, cause):
    b = Builder()
    inputs = [b.input((1, 4), activations), b.constant(np.ones((4, 4)), weights)]
    b.op("FULLY_CONNECTED", inputs, name="first")
    error = refusal(b)
    assert cause in error.message
    assert error.evidence[0].startswith("first (FULLY_CONNECTED)")
    assert "tinykiln convert" in error.hint


def test_a_layer_that_stayed_float_is_named():
    b = Builder()
    real = b.op("DEQUANTIZE", [b.relu(b.input((1, 4)))], dtype=np.float32)
    b.op("QUANTIZE", [b.op("TANH", [real], name="curve")], dtype=np.int8)
    assert refusal(b).evidence == ("curve (TANH) needs int8 input, not float32",)


def dense_with(b, x, **changes):
    weights, bias = b.parameters(x, (4, 4))
    return b.op("FULLY_CONNECTED", [x, replace(weights, **changes), bias])


def padded_blocks(b, x):
    inputs = [x, b.constant([2, 2]), b.constant([[1, 1], [1, 1]])]
    return b.move("SPACE_TO_BATCH_ND", inputs, (4, 3, 3, 4))


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (lambda b, x: dense_with(b, x, zero_points=np.ones(4, np.int64)), "symmetric weights"),
        (lambda b, x: dense_with(b, x, quantized_axis=1), "one for each output channel"),
        (lambda b, x: b.op("FULLY_CONNECTED", [x, b.input((4, 4))]), "constant int8 weights"),
        (lambda b, x: b.dense(x, 4, weights_format="SHUFFLED4x16INT8"), "unshuffled"),
        (lambda b, x: b.relu(x, quantization=(0, 0)), "one positive scale"),
        (lambda b, x: b.relu(x, quantization=([1, 1, 1, 1], 0)), "one positive scale"),
        (lambda b, x: b.relu(x, quantization=(1, 128)), "zero point in range"),
        (lambda b, x: b.relu(x, quantization=(1e-20, 0)), "ratio"),
        (lambda b, x: b.op("RELU", [x], (1, 4, 2, 8)), "the file says (1, 4, 2, 8)"),
        (lambda b, x: b.concatenate([x, b.input(x.shape)]), "one scale and zero point"),
        (lambda b, x: b.op("SOFTMAX", [x], quantization=(0.1, 0), beta=1.0), "spans 0 to 1"),
        (lambda b, x: b.op("ADD", [x, b.input((3,))]), "shapes that broadcast"),
        (lambda b, x: b.move("PAD", [x, b.input((4, 2), np.int32)], x.shape), "not computed"),
        (padded_blocks, "undefined value"),
        (lambda b, x: b.relu(b.random_constant((4,))), "constant output"),
    ],
)
def test_what_is_not_understood_is_refused_and_never_ignored(layer, cause):
    b = Builder()
    layer(b, b.input((1, 4, 4, 4), quantization=(0.05, 3)))
    assert cause in str(refusal(b))


def test_a_small_file_that_asks_for_endless_work_is_refused():
    b = Builder()
    x = b.tensor((1, 2048, 2048, 1))
    b.inputs.append(x)
    options = {"filter_height": 2000, "filter_width": 2000, "stride_h": 1, "stride_w": 1}
    b.nodes.append(Node("MAX_POOL_2D", "pool", (x,), (replace(x),), {"padding": "SAME", **options}))
    assert "too large" in refusal(b).message
