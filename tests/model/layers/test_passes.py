import numpy as np
import pytest

from tests.support.builder import Builder, quantization_of, random_inputs
from tests.support.random_graphs import random_model
from tests.support.runners import assert_exact_on_arm, assert_exact_on_host
from tinykiln.cpus import CORTEX_M4, GENERIC
from tinykiln.engines.aot.backends import backend_for
from tinykiln.engines.aot.compile import lower
from tinykiln.model.graph import Node, parse
from tinykiln.model.layers import Chain, Conv, Excerpt, Lookup, Pad, Pool, Reduce

SIDES = [(0, 0), (1, 2), (2, 1), (0, 0)]
RELU = {"activation": "RELU", "quantization": (0.05, -128)}


def simplified(model, cpu=GENERIC):
    graph = parse(model)
    return graph, lower(graph, backend_for(cpu)).net


def kinds(b, *outputs):
    return [type(layer) for layer in simplified(b.build(*outputs))[1].layers]


def test_padding_joins_the_window_that_reads_it():
    b = Builder()
    x = b.conv(b.pad(b.input((1, 6, 6, 4)), SIDES), 4, padding="VALID")
    assert kinds(b, b.pool(b.pad(x, SIDES), "max", 3)) == [Conv, Pool]
    assert_exact_on_arm(parse(b.build()))


@pytest.mark.parametrize(
    ("shape", "margins", "size"),
    [((1, 6, 7, 1), SIDES, 3), ((1, 1, 30, 1), [(0, 0), (0, 0), (4, 0), (0, 0)], (1, 5))],
    ids=["grey image", "causal audio"],
)
def test_padding_joins_a_window_on_one_channel(shape, margins, size):
    b = Builder()
    assert kinds(b, b.conv(b.pad(b.input(shape), margins), 4, size, padding="VALID")) == [Conv]
    assert_exact_on_arm(parse(b.build()))


def test_padding_stays_where_a_window_would_see_something_else():
    b = Builder()
    x = b.input((1, 6, 6, 4), quantization=(0.1, 0))
    outputs = b.conv(b.pad(x, SIDES, fill=7), 4), b.pool(b.pad(x, SIDES), "average", 3)
    assert kinds(b, *outputs) == [Pad, Conv, Pad, Pool]


def test_one_input_operators_become_one_table_and_batch_norm_one_loop():
    b = Builder()
    x = b.input((1, 8, 8, 4))
    x = b.logistic(b.mul(b.relu(x), b.random_constant((1,))))
    x = b.add(b.mul(x, b.random_constant((4,))), b.random_constant((4,)), "RELU")
    assert kinds(b, b.pool(x, "average", 8)) == [Lookup, Chain, Reduce]
    assert_exact_on_host(parse(b.build()))


def test_a_tensor_that_the_caller_reads_is_not_fused_away():
    b = Builder()
    first = b.relu(b.input((1, 8, 8, 4)))
    assert kinds(b, first, b.logistic(first)) == [Lookup, Lookup]


def with_constant_channels(bias, padding):
    """Channels 1 to 9 of the first layer have no weights, so `bias` alone decides them."""
    b = Builder(seed=3)
    weights = b.rng.integers(-127, 128, (12, 1, 1, 4))
    weights[1:10] = 0
    x = b.conv(b.input((1, 6, 6, 4)), 12, 1, weights=weights, bias=np.full(12, bias), **RELU)
    return b.build(b.conv(x, 5, padding=padding))


@pytest.mark.parametrize(
    ("bias", "padding", "kept"),
    [(-500, "SAME", (0, 10, 11)), (9000, "VALID", (0, 10, 11)), (9000, "SAME", None)],
)
def test_constant_channels_go_unless_padding_would_tell_them_from_the_border(bias, padding, kept):
    graph, net = simplified(with_constant_channels(bias, padding))
    assert net.kept.get(graph.nodes[0].outputs[0]) == kept
    assert_exact_on_host(graph)


def test_word_wide_kernels_keep_whole_words_of_channels():
    graph, net = simplified(with_constant_channels(-500, "SAME"), CORTEX_M4)
    assert list(net.kept.values()) == [(0, 1, 10, 11)]
    assert_exact_on_arm(graph)


def test_a_channel_that_dies_later_is_not_computed_earlier():
    b = Builder(seed=4)
    x = b.conv(b.input((1, 6, 6, 4)), 8, **RELU)
    x = b.depthwise(x, bias=np.array([0, -(2**25)] * 4), **RELU)
    graph, net = simplified(b.build(b.dense(b.flatten(b.pool(x)), 3)))
    assert set(net.kept.values()) == {(0, 2, 4, 6)}
    assert len(net.kept) == 3
    assert_exact_on_arm(graph)


def halves(b, x):
    size = x.shape[-1] // 2
    axis = b.constant(len(x.shape) - 1)
    return b.move("SPLIT", [axis, x], [(*x.shape[:-1], size)] * 2, like=x, num_splits=2)


def test_the_parts_of_a_split_are_read_where_they_lie():
    b = Builder(seed=5)
    first, second = halves(b, b.dense(b.input((1, 8)), 12))
    outputs = [b.dense(part, 4) for part in (first, *halves(b, second))]
    assert kinds(b, *outputs) == [Conv] * 4
    assert_exact_on_arm(parse(b.build(*outputs)))


def test_a_part_that_the_caller_reads_is_copied():
    b = Builder(seed=6)
    first, second = halves(b, b.dense(b.input((1, 8)), 12))
    assert kinds(b, b.dense(first, 4), second) == [Conv, Excerpt, Conv]


@pytest.mark.parametrize("seed", range(4))
def test_state_is_read_in_place_only_until_it_changes(seed):
    graph, net = simplified(random_model(seed, length=3, steps=["streaming", "pointwise"]))
    reads = [node.outputs[0] for node in graph.nodes if node.kind == "READ_VARIABLE"]
    assert set(reads) <= set(net.starts)
    assert_exact_on_host(graph, random_inputs(graph, 3), optimize="ram")


def test_state_that_is_read_after_it_changes_is_copied_first():
    b = Builder(seed=7)
    x = b.input((1, 8))
    nodes = []
    for _ in range(2):
        handle = b.tensor((), object, name="last")
        nodes.append(Node("VAR_HANDLE", "last", (), (handle,), {"shared_name": "last"}))
    start, variable = (node.outputs[0] for node in nodes)
    zeros = b.constant(np.zeros(x.shape), np.int8, quantization_of(x))
    b.initializer += [nodes[0], Node("ASSIGN_VARIABLE", "last", (start, zeros), (), {})]
    b.nodes += [Node("CALL_ONCE", "init", (), (), {"init_subgraph_index": 1}), nodes[1]]
    before = b.move("READ_VARIABLE", [variable], x.shape, like=x)
    b.nodes.append(Node("ASSIGN_VARIABLE", "last", (variable, x), (), {}))
    graph, net = simplified(b.build(b.add(x, before)))
    assert not net.starts
    assert_exact_on_host(graph, random_inputs(graph, 3))
