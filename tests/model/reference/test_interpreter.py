import numpy as np
import pytest

from tests.support.builder import Builder, random_inputs
from tests.support.oracle import assert_reference_is_exact
from tests.support.random_graphs import STEPS, random_model
from tests.support.signal_models import CASES, signal_case
from tinykiln.errors import InputError
from tinykiln.model.graph import parse
from tinykiln.model.operators.base import OPERATORS, Operator
from tinykiln.model.reference import Reference, interpreter


@pytest.mark.parametrize("step", sorted(STEPS))
def test_each_operator_equals_tflite_micro_on_every_tensor(step):
    for seed in range(20):
        graph = parse(random_model(seed, steps=[step], length=2, extreme=0.1))
        assert_reference_is_exact(graph, random_inputs(graph, 3, seed))


@pytest.mark.parametrize("seed", range(40))
def test_a_random_graph_equals_tflite_micro_on_every_tensor(seed):
    graph = parse(random_model(seed, length=10))
    assert_reference_is_exact(graph, random_inputs(graph, 3, seed))


def test_random_models_use_every_operator():
    models = (
        random_model(seed, steps=[step], length=2, size=3) for step in STEPS for seed in range(10)
    )
    kinds = {node.kind for model in models for node in parse(model).nodes}
    kinds |= {node.kind for name in CASES for node in signal_case(name, 0).graph.nodes}
    assert kinds >= set(OPERATORS)


@pytest.mark.parametrize("depth", [514, 515, 40_000])
def test_the_largest_sums_lose_nothing_in_floats(depth):
    b = Builder()
    weights = np.full((2, depth), -128)
    weights[:, -1] = [1, 3]
    # The bias cancels all but the last term, so that any rounding shows in the output.
    bias = [128 * 255 * (depth - 1)] * 2
    x = b.input((1, depth), quantization=(1, -128))
    constants = (
        b.constant(weights, np.int8, (1, 0)),
        b.constant(np.subtract(bias, [255, 760]), quantization=(1, 0)),
    )
    y = b.op("FULLY_CONNECTED", [x, *constants], (1, 2), quantization=(1, 0))
    graph = parse(b.build(y))
    values = Reference(graph).run([np.full((1, depth), 127, np.int8)])
    assert values[graph.nodes[0].outputs[0]].tolist() == [[0, 5]]


@pytest.mark.parametrize("step", ["svdf", "streaming"])
def test_state_lasts_until_a_reset(step):
    graph = parse(random_model(1, steps=[step], length=1))
    reference, (output,) = Reference(graph), graph.outputs.values()
    (sample,) = random_inputs(graph, 1)
    first, second = reference.run(sample), reference.run(sample)
    reference.reset()
    assert not np.array_equal(first[output], second[output])
    np.testing.assert_array_equal(reference.run(sample)[output], first[output])


@pytest.mark.parametrize("inputs", [[], [np.zeros((1, 4))], [np.zeros((1, 5), np.int8)]])
def test_inputs_that_do_not_fit_are_refused(inputs):
    b = Builder()
    graph = parse(b.build(b.relu(b.input((1, 4)))))
    with pytest.raises(InputError, match="was given"):
        Reference(graph).run(inputs)


def test_a_run_uses_one_thread_and_leaves_the_callers_setting_alone(monkeypatch):
    def threads():
        return {pool["num_threads"] for pool in interpreter._blas().info()}

    graph, seen, run = parse(random_model(0)), set(), Operator.run
    monkeypatch.setattr(Operator, "run", lambda op, x: seen.update(threads()) or run(op, x))
    with interpreter._blas().limit(limits=2):
        Reference(graph).run([np.zeros(t.shape, t.dtype) for t in graph.inputs.values()])
        assert (seen, threads()) == ({1}, {2})
