import pytest

from tinykiln.model.graph.names import layer_name


@pytest.mark.parametrize(
    ("kind", "tensors", "layer"),
    [
        ("CONV_2D", ["net/re_lu/Relu;net/stem/BiasAdd;net/other/Conv2D;net/stem/Conv2D1"], "stem"),
        ("CONV_2D", ["net/re_lu/Relu;net/bn/batchnorm/add_1;net/stem/convolution"], "stem"),
        ("MUL", ["net/bn/batchnorm/mul_1"], "bn"),
        ("ADD", ["net/gru/gru_cell_1/add_2"], "gru"),
        ("FULLY_CONNECTED", ["Identity", "net/head/BiasAdd/ReadVariableOp/resource"], "head"),
        ("MAX_POOL_2D", ["net/backbone/pool_3/MaxPool"], "pool_3"),
        ("SOFTMAX", ["StatefulPartitionedCall:0"], None),
    ],
)
def test_a_fused_layer_has_the_name_of_the_keras_layer_that_does_its_work(kind, tensors, layer):
    assert layer_name(kind, tensors) == layer
