"""Each operator's layers, compiled and run, give TFLite Micro's bytes."""

import numpy as np
import pytest

from tests.support.builder import Builder, random_inputs
from tests.support.random_graphs import COMMON, STEPS, random_model
from tests.support.runners import assert_exact_on_arm, assert_exact_on_host, run_on_host
from tinykiln.cpus import GENERIC
from tinykiln.engines import compile_graph
from tinykiln.model.graph import Node, parse
from tinykiln.model.layers import Filter
from tinykiln.model.operators import lower
from tinykiln.model.reference import Reference


@pytest.mark.parametrize("step", sorted({*STEPS} - {*COMMON} | {"softmax", "concatenate", "pad"}))
def test_portable_c_is_exact(step):
    graph = parse(random_model(3, steps=[step], length=8, size=9))
    assert_exact_on_host(graph, random_inputs(graph, 4), optimize="ram")


@pytest.mark.parametrize("step", ["matmul", "lstm", "svdf", "pairwise", "transposed_conv"])
def test_c_with_dsp_instructions_is_exact(step):
    graph = parse(random_model(4, steps=[step], length=8, size=9))
    assert_exact_on_arm(graph, samples=random_inputs(graph, 4))


@pytest.mark.parametrize("step", ["grouped_conv", "transposed_conv", "lstm", "svdf"])
def test_heavy_operators_get_the_tuned_convolution(step):
    graph = parse(random_model(1, steps=[step], length=1))
    name = [node.name for node in graph.nodes if node.kind != "RESHAPE"][-1]
    assert any(isinstance(layer, Filter) and layer.name == name for layer in lower(graph))


def engine_output(b, values):
    """For cases that TFLite Micro cannot judge: what the C and the reference agree on."""
    graph = parse(b.build())
    library, (output,) = compile_graph(graph, GENERIC), graph.outputs.values()
    expected = Reference(graph).run([values])[output]
    assert run_on_host(library, [[values]])[len(library.steps)] == expected.tobytes()
    return expected


@pytest.mark.parametrize("classes", [512, 9000])
def test_a_softmax_of_many_equal_logits_gives_zero_for_all(classes):
    b = Builder()
    b.softmax(b.input((1, classes)))
    assert (engine_output(b, np.zeros((1, classes), np.int8)) == -128).all()


def test_an_index_out_of_range_picks_the_nearest_row():
    b = Builder()
    table = b.constant([[1, 2], [3, 4], [5, 6]], np.int8)
    b.move("GATHER", [table, b.input((4,), np.int32)], (4, 2), axis=0)
    picked = engine_output(b, np.array([-(2**31), 1, 3, 2**31 - 1], np.int32))
    assert picked[:, 0].tolist() == [1, 3, 5, 5]


@pytest.mark.parametrize("quantization", [(1 / 255, -128), (0.125, 127), (3e-30, 0), (7e20, 9)])
def test_floats_are_quantized_exactly_without_float_arithmetic(quantization):
    scale, zero_point = quantization
    halves = (np.arange(-520, 520) * scale / 2).astype(np.float32).view(np.int32)
    nearby = np.add.outer(halves, np.arange(3, dtype=np.int32) - 1).view(np.float32).ravel()
    special = np.array([np.inf, -np.inf, np.nan, 3e38, 1e-45, -0.0], np.float32)
    b = Builder()
    x = b.input((len(nearby) + len(special),), np.float32)
    b.op("QUANTIZE", [x], dtype=np.int8, quantization=quantization)
    steps = engine_output(b, np.concatenate([nearby, special]))
    assert steps[-6:].tolist() == [127, -128, 127, 127, zero_point, zero_point]


@pytest.mark.parametrize("use", ["after the assignment", "as an output", "for the assignment"])
def test_a_value_read_from_a_variable_outlives_an_assignment_to_it(use):
    b = Builder()
    x, variable = b.input((1, 3, 4)), b.tensor((), object)
    b.nodes.append(Node("VAR_HANDLE", "v", (), (variable,), {"shared_name": "v"}))
    old = b.reshape(b.move("READ_VARIABLE", [variable], x.shape, like=x), (1, 4, 3))
    new = b.add(x, b.reshape(old, x.shape)) if use == "for the assignment" else x
    result = b.relu(new)
    turned = b.reshape(old if use == "for the assignment" else x, (1, 4, 3))
    turned = b.move("TRANSPOSE", [turned, b.constant([0, 2, 1])], x.shape)
    if use == "for the assignment":
        b.nodes.append(Node("ASSIGN_VARIABLE", "v", (variable, turned), (), {}))
        turned = b.add(b.move("READ_VARIABLE", [variable], x.shape, like=x), x)
    b.nodes.append(Node("ASSIGN_VARIABLE", "v", (variable, turned), (), {}))
    last = {"after the assignment": lambda: b.relu(old), "as an output": lambda: old}
    graph = parse(b.build(result, *([last[use]()] if use in last else [])))
    assert_exact_on_host(graph, random_inputs(graph, 3))
