"""Files with sparse weights, as TensorFlow's converter writes them from a pruned model."""

from functools import cache

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.support.flatbuffer import pack, unpack
from tests.support.oracle import assert_reference_is_exact
from tinykiln.errors import InputError
from tinykiln.model.graph import parse

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

SAMPLES = np.random.default_rng(0).normal(size=(24, 2, 2, 16)).astype(np.float32)


@cache
def converted(kind, *, sparse=True):
    """One layer has zeros anywhere, and one has them in blocks of 16."""
    keras.utils.set_random_seed(0)
    stack = [keras.layers.Conv2D(16, 1), keras.layers.Flatten(), keras.layers.Dense(8)]
    model = keras.Sequential([keras.Input((2, 2, 16), batch_size=1), *stack])
    rng = np.random.default_rng(0)
    stack[0].kernel.assign(stack[0].kernel * (rng.random((1, 1, 16, 16)) < 0.2))
    stack[2].kernel.assign(stack[2].kernel * (rng.random((4, 8)) < 0.3).repeat(16, axis=0))
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.EXPERIMENTAL_SPARSITY] if sparse else []
    if kind == "int8":
        converter.optimizations.append(tf.lite.Optimize.DEFAULT)
        converter.representative_dataset = lambda: ([each[None]] for each in SAMPLES)
        converter.inference_input_type = converter.inference_output_type = tf.int8
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    return converter.convert()


def sparse_tensors(model):
    return [tensor for tensor in model.subgraphs[0].tensors if tensor.sparsity]


def test_sparse_weights_are_read_as_the_dense_ones(quantize):
    content = converted("float")
    assert any(each.sparsity.blockMap is not None for each in sparse_tensors(unpack(content)))
    pairs = zip(parse(content).nodes, parse(converted("float", sparse=False)).nodes, strict=True)
    for node, dense in pairs:
        assert np.array_equal(node.inputs[1].data, dense.inputs[1].data)
    assert quantize(content, SAMPLES).report.agreement == 1


def test_a_sparse_int8_file_becomes_one_that_tflite_micro_runs():
    assert sparse_tensors(unpack(converted("int8")))
    graph = parse(converted("int8"))
    assert not sparse_tensors(unpack(graph.source))
    assert_reference_is_exact(graph, [[(40 * SAMPLES[:1]).astype(np.int8)]])


def test_a_damaged_sparse_file_is_read_or_refused():
    rng = np.random.default_rng(0)
    for _ in range(300):
        content = np.frombuffer(converted("int8"), np.uint8).copy()
        content[rng.integers(len(content), size=3)] = rng.integers(256, size=3)
        try:
            graph = parse(content.tobytes())
        except InputError:
            continue
        assert graph.outputs


@pytest.mark.parametrize("vector", ["arrayIndices", "arraySegments"])
def test_indices_that_leave_the_tensor_are_refused(vector):
    model = unpack(converted("float"))
    listed = getattr(sparse_tensors(model)[0].sparsity.dimMetadata[-1], vector)
    listed.values = np.array([*listed.values[:-1], 255], listed.values.dtype)
    with pytest.raises(InputError, match="is sparse, and its indices do not fit"):
        parse(pack(model))
