"""Cycles, RAM and flash are counts from emulated cores, so the machine's load cannot move them."""

import pytest

from benchmarks.recorded import CORES, MODELS, costs, recorded


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize("model", MODELS)
def test_cycles_ram_and_flash_stay_within_two_percent_of_the_record(model, core):
    expected = recorded()[model, core]._asdict()
    assert costs(model, core)._asdict() == pytest.approx(expected, rel=0.02), (
        "If this change is meant, run `python -m benchmarks.recorded` and commit the new figures."
    )
