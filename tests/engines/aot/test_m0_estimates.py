"""The Cortex-M0+'s estimate, on which `--max-cycles` gates, against its emulated cycles."""

import pytest

from benchmarks.small_estimates import measure, step_model
from tinykiln.engines.aot.kernels.m0_prices import M0_PRICES
from tinykiln.engines.aot.kernels.prices import PRICES

#: The prices were fitted on other seeds.
SEED = 101


@pytest.mark.parametrize("kind", ["mul", "batch_norm", "lstm", "foreign_output", "locate", "split"])
def test_work_that_the_core_has_no_instruction_for_is_priced_as_such(kind):
    assert 0.7 < measure("cortex-m0plus", step_model(kind, SEED)).ratio < 1.3


def test_every_price_is_for_work_that_a_kernel_counts():
    assert {name for name in M0_PRICES if not name.startswith("m0 chain: ")} <= PRICES.keys()
