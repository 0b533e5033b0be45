import numpy as np
import pytest

from tests.engines.tflm.test_arena import works_in_the_wheel
from tests.support.builder import Builder, random_inputs
from tests.support.oracle import OracleError, assert_reference_is_exact
from tinykiln.cpus import GENERIC
from tinykiln.engines import compile_tflm
from tinykiln.engines.tflm.cmsis_nn import wrong_with_cmsis_nn
from tinykiln.errors import InputError
from tinykiln.model.graph import parse
from tinykiln.model.layers import Filter
from tinykiln.model.operators import lower, tflite_of


def int4_model(seed):
    """Its sizes are often odd, so that rows of weights start in the middle of a byte."""
    b = Builder(seed, extreme=0.1, int4=True)
    depth, channels, units = b.rng.integers(1, 8, 3)
    x = b.conv(b.input((1, 6, 5, depth)), channels, size=b.pick([1, 3]), activation="RELU")
    x = b.depthwise(x, stride=b.pick([1, 2]), multiplier=b.pick([1, 3]))
    return parse(b.build(b.dense(b.flatten(x), units, per_channel=False)))


@pytest.mark.parametrize("seed", range(8))
def test_int4_weights_are_written_and_computed_as_tflite_micro_reads_them(seed):
    graph = int4_model(seed)
    rewritten = parse(tflite_of(graph).content)
    for old, new in zip(graph.nodes, rewritten.nodes, strict=True):
        assert new.inputs[1].bits == (32 if new.kind == "RESHAPE" else 4)
        np.testing.assert_array_equal(new.inputs[1].data, old.inputs[1].data, strict=True)
    assert_reference_is_exact(rewritten, random_inputs(rewritten, 2))


def test_a_layer_says_how_many_bits_its_weights_had():
    filters = [layer for layer in lower(int4_model(0)) if isinstance(layer, Filter)]
    assert [layer.weight_bits for layer in filters] == [4, 4, 4]
    b = Builder(0)
    (layer,) = lower(parse(b.build(b.dense(b.input((1, 4)), 2))))
    assert layer.weight_bits == 8


def test_a_dense_layer_with_int4_scales_by_channel_is_refused_only_for_tflite_micro():
    b = Builder(0, int4=True)
    graph = parse(b.build(b.dense(b.input((1, 6)), 4)))
    assert lower(graph)
    with pytest.raises(OracleError):
        assert_reference_is_exact(graph, random_inputs(graph, 1))
    with pytest.raises(InputError, match="TFLite Micro cannot run") as refusal:
        compile_tflm(graph, GENERIC)
    assert "only with one scale" in refusal.value.evidence[0]


def test_int4_values_in_another_operator_are_refused_for_tflite_micro():
    b = Builder(0)
    addend = b.constant([[1, -2, 3, -4]], np.int8, is_int4=True)
    with pytest.raises(InputError, match="TFLite Micro cannot run") as refusal:
        compile_tflm(parse(b.build(b.add(b.input((1, 4)), addend))), GENERIC)
    assert "takes no int4" in refusal.value.evidence[0]


def test_the_arena_has_room_for_the_weights_that_reference_kernels_unpack():
    b = Builder(0, int4=True)
    graph = parse(b.build(b.conv(b.input((1, 1, 1, 256)), 128, size=1)))
    size = compile_tflm(graph, GENERIC, pointer_bytes=8).arena_bytes
    assert works_in_the_wheel([(graph, size), (graph, 256 * 128)]) == [True, False]


def test_the_int4_layers_that_cmsis_nn_gets_wrong_are_barred_from_it():
    b = Builder(0, int4=True)
    x = b.input((1, 4, 4, 4))
    b.conv(x, 4, groups=2, name="grouped")
    b.depthwise(x, dilation=2, name="dilated")
    b.depthwise(x, multiplier=3, name="widening")
    b.conv(b.depthwise(x), 4, dilation=2)
    barred = wrong_with_cmsis_nn(parse(b.build(*(node.outputs[0] for node in b.nodes))))
    assert [text.partition(":")[0] for text in barred] == ["grouped", "dilated", "widening"]
