"""Runs compiled libraries on an emulated Cortex-M55, and holds them equal to the reference."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.helium_machine import Case, Image
from tests.support.builder import random_inputs
from tests.support.runners import WARNINGS
from tinykiln.engines import Library
from tinykiln.model.reference import Reference


def _with_samples(case):
    library, samples = (case, None) if isinstance(case, Library) else case
    return Case(library, samples or random_inputs(library.graph))


def _assert_exact(case, outcome):
    graph = case.library.graph
    reference = Reference(graph)
    for index, sample in enumerate(case.samples):
        expected = reference.run(sample)
        for at_edge in outcome.outputs:
            for tensor, value in zip(graph.outputs.values(), at_edge[index], strict=True):
                where = f"{case.library.name}: sample {index}, output {tensor.name}"
                np.testing.assert_array_equal(value.reshape(tensor.shape), expected[tensor], where)


def assert_exact_on_helium(cases, compiler="gcc", flags=("-O2",), interrupts=False):
    """Each case is a `Library` with a name of its own, or a pair of one and its samples.

    A library must also keep to its arena and its stated stack, and preserve r4 to r11 and q4 to q7.
    With `interrupts`, a handler that uses Helium runs after every 100 to 200 instructions.
    """
    cases = [_with_samples(case) for case in cases]
    with tempfile.TemporaryDirectory() as folder:
        image = Image(cases, Path(folder), compiler, (*WARNINGS, *flags), interrupts=interrupts)
        outcomes = image.run()
    for case, outcome in zip(cases, outcomes, strict=True):
        _assert_exact(case, outcome)
        if interrupts:
            assert outcome.interrupts > 0, case.library.name
        else:
            assert outcome.stack_bytes <= case.library.stack_bytes, case.library.name
    return outcomes
