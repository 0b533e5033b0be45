"""The AVR's estimate, on which `--max-cycles` gates, against simavr's count."""

from pathlib import Path

import pytest

from benchmarks.small_estimates import KINDS, measure, step_model
from tinykiln.engines.aot.backends.avr.routine_costs import FORMULAS

#: The prices were fitted on other seeds.
SEED = 107


@pytest.mark.parametrize("kind", KINDS)
def test_the_estimate_is_within_15_percent_for_every_operator(kind):
    # Half of the operators run on a chip whose reads of flash are far, and so slower.
    chip = ("atmega644", "atmega1284p")[KINDS.index(kind) % 2]
    graph = step_model(kind, SEED)
    sample = measure(chip, graph) or measure("atmega1284p", graph)
    assert sample.estimate == pytest.approx(sample.cycles, rel=0.15)


def test_every_routine_template_has_a_formula():
    templates = (Path(__file__).parents[3] / "templates" / "kernels").glob("*.c.j2")
    assert {path.name.removesuffix(".c.j2") for path in templates} == set(FORMULAS)
