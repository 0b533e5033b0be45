"""A damaged file either runs or is an `InputError`: no traceback, warning or huge allocation."""

import contextlib
import tracemalloc

import numpy as np
import pytest

from tests.support.builder import random_inputs
from tests.support.damage import damage_bytes, damage_meaning
from tests.support.random_graphs import STEPS, random_model
from tinykiln.errors import InputError
from tinykiln.model.graph import parse
from tinykiln.model.operators import lower
from tinykiln.model.reference import Reference

pytestmark = pytest.mark.filterwarnings("error")


def exercise(data):
    with contextlib.suppress(InputError):
        graph = parse(data)
        lower(graph)
        Reference(graph).run(random_inputs(graph, 1)[0])


@pytest.mark.parametrize("step", sorted(STEPS))
def test_a_damaged_model_runs_or_is_refused(step, seeds=range(2)):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        data = random_model(seed, steps=[step], length=1, size=4, channels=4)
        damaged = [damage(rng, data) for damage in (damage_bytes, damage_meaning) * 20]
        tracemalloc.start()
        try:
            for each in damaged:
                exercise(each)
            assert tracemalloc.get_traced_memory()[1] < 2**30
        finally:
            tracemalloc.stop()
