import numpy as np
import pytest

from tests.support.builder import random_inputs
from tests.support.random_graphs import STEPS, random_model
from tinykiln.model.graph import parse
from tinykiln.model.operators import tflite_of
from tinykiln.model.reference import Reference


@pytest.mark.parametrize("step", sorted(STEPS))
def test_a_graph_that_is_written_and_read_back_computes_the_same(step):
    graph = parse(random_model(0, steps=[step], length=1, size=4, channels=4))
    copy = parse(tflite_of(graph).content)
    assert (list(copy.inputs), list(copy.outputs)) == (list(graph.inputs), list(graph.outputs))
    before, after = Reference(graph), Reference(copy)
    for inputs in random_inputs(graph, 2):
        expected, actual = before.run(inputs), after.run(inputs)
        for name, tensor in graph.outputs.items():
            np.testing.assert_array_equal(actual[copy.outputs[name]], expected[tensor])
