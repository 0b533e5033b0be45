import numpy as np
import pytest

from tests.support.builder import Builder
from tests.support.random_graphs import random_model
from tinykiln.engines.tflm.cmsis_nn import wrong_with_cmsis_nn
from tinykiln.model.graph import parse


def is_barred(b, output):
    return bool(wrong_with_cmsis_nn(parse(b.build(output))))


def test_an_lstm_is_barred_unless_the_model_resets_it():
    verdicts = set()
    for seed in range(12):
        graph = parse(random_model(seed, length=1, size=4, steps=["lstm"]))
        resets = any(t.initial is not None for node in graph.nodes for t in node.outputs)
        verdicts.add((resets, bool(wrong_with_cmsis_nn(graph))))
    assert verdicts == {(True, False), (False, True)}


@pytest.mark.parametrize(
    ("shape", "barred"), [((1, 8, 1, 1), True), ((4,), False), ((), False), ((1, 8, 8, 4), False)]
)
def test_only_a_maximum_with_a_column_is_barred(shape, barred):
    b = Builder(0)
    x = b.input((1, 8, 8, 4))
    assert is_barred(b, b.move("MAXIMUM", [x, b.random_constant(shape)], x.shape)) == barred


@pytest.mark.parametrize(
    ("side", "activation", "barred"), [(8, "RELU", False), (8, "RELU6", True), (9, "NONE", True)]
)
def test_a_transposed_convolution_is_barred_if_it_pads_or_clamps(side, activation, barred):
    b, shape = Builder(0), (1, side, side, 2)
    weights = b.constant(np.ones((2, 2, 2, 2)), np.int8, (0.01, 0))
    output = b.op(
        "TRANSPOSE_CONV",
        [b.constant(shape), weights, b.input((1, 4, 4, 2))],
        shape,
        dtype=np.int8,
        quantization=(0.1, -128),
        padding="VALID",
        stride_h=2,
        stride_w=2,
        fused_activation_function=activation,
    )
    assert is_barred(b, output) == barred
