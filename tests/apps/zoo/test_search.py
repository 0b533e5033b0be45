import numpy as np
import pytest

from tinykiln.apps.zoo import FAMILIES, Variant, largest
from tinykiln.linking import Budget, Limits, Usage

VARIANTS = [Variant("posture", size, (32, 32, 3), 2) for size in FAMILIES["posture"].sizes]


def gate(limits, code, stack, calls):
    def measure(variant):
        calls.append(variant)
        flash = Usage(limits.flash, {"all": variant.blueprint.weights + code})
        ram = Usage(limits.ram, {"all": round(10_000 * variant.size) + stack})
        return Budget("board", flash, ram, (), linked=True, least_ram=0, slowdown=0)

    return measure


@pytest.mark.parametrize("seed", range(30))
def test_the_real_gate_decides_however_wrong_the_estimates_are(seed):
    random, estimated, confirmed = np.random.default_rng(seed), [], []
    limits = Limits(int(random.integers(20_000, 250_000)), int(random.integers(3_000, 14_000)))
    real = gate(limits, 5000, 1000, confirmed)
    estimate = gate(limits, *random.integers(0, (10_000, 2000)), estimated)
    found = largest(VARIANTS, limits, estimate, real)
    assert found in confirmed
    assert len(confirmed) <= 2
    assert len(estimated) <= 14
    assert found == [each for each in VARIANTS if real(each).fits][-1]


def test_nothing_is_converted_when_nothing_seems_to_fit():
    limits, confirmed = Limits(None, 100), []
    assert largest(VARIANTS, limits, gate(limits, 0, 0, []), gate(limits, 0, 0, confirmed)) is None
    assert not confirmed
