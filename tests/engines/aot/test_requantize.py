"""Each cheapest_requantizer is exact where it is taken, and is not taken just past its bound."""

import numpy as np
import pytest

from tinykiln.arithmetic import Rescale
from tinykiln.engines.aot.backends.portable.pooling import MOST_RECIPROCAL_COUNT
from tinykiln.engines.aot.kernels.requantize import cheapest_requantizer


def int32(values):
    assert values.min() >= -(2**31)
    assert values.max() < 2**31
    return values


def apply(requantizer, sums):
    """What the instructions of a form compute. None of them may overflow."""
    form, (multiplier, addend, *shift) = requantizer.form, requantizer.words.T
    scaled = int32((sums - requantizer.centre) << form.fraction)
    value = int32(((scaled * multiplier + (2**31 if form.fraction == 1 else 0)) >> 32) + addend)
    value = int32(value - (form.signed & (scaled < 0))) >> (shift[0] if shift else form.shift)
    return np.clip(value - form.offset, form.low, form.high)


def assert_exact(rescale, low, high):
    """Both sides are monotonic, so it is enough that they agree around each of TFLite's steps."""
    requantizer, levels = cheapest_requantizer(rescale, low, high), np.arange(-128, 129)[:, None]
    below, above = np.broadcast_arrays(low + 0 * levels, high)
    while (above - below > 1).any():
        middle = (below + above) // 2
        reached = rescale(middle) >= levels
        below, above = np.where(reached, below, middle), np.where(reached, middle, above)
    sums = np.concatenate([below, above])
    np.testing.assert_array_equal(apply(requantizer, sums), rescale(sums))
    return requantizer.form


def scales(shifts, zero_point=-128, low=-128, high=127):
    return Rescale.by(0.7321 * 2.0 ** -np.array(shifts), zero_point, low, high)


def reach(bound, channels=2):
    return np.full(channels, -bound), np.full(channels, bound - 1)


def test_every_form_is_exact_for_random_scales_clamps_and_ranges():
    rng, seen = np.random.default_rng(0), set()
    for _ in range(300):
        channels, zero_point = rng.choice([1, 6]), rng.choice([-128, rng.integers(-128, 128)])
        factors = 2 ** -(rng.uniform(1, 20) + rng.uniform(0, rng.choice([2, 8]), channels))
        low, high = rng.choice([-128, zero_point]), rng.choice([127, rng.integers(zero_point, 128)])
        rescale = Rescale.by(factors, int(zero_point), int(low), int(high))
        centre = rng.integers(-(2**29), 2**29, 6) >> rng.choice([0, 12, 12])
        span = rng.integers(1, 2 ** rng.integers(8, 28), 6)
        if cheapest_requantizer(rescale, centre - span, centre + span):
            form = assert_exact(rescale, centre - span, centre + span)
            seen.add((form.fraction, form.shift is None, form.signed, form.uniform))
    assert len(seen) >= 6


def test_a_shared_shift_needs_sums_of_24_bits():
    assert assert_exact(scales([8, 9]), *reach(2**23)).fraction == 8
    assert assert_exact(scales([8, 9]), *reach(2**23 + 1)).fraction == 1


def test_a_shared_shift_needs_enough_bits_left_in_each_multiplier():
    assert assert_exact(scales([12, 13]), *reach(2**23)).shift is not None
    assert assert_exact(scales([0, 14]), *reach(2**23)).shift is None


@pytest.mark.parametrize("shifts", [[-1, 4], [-1, -1], [-3, 2], [-6, -2]])
def test_the_large_scales_of_int4_weights_keep_their_shortcut_after_a_relu(shifts):
    rescale = scales(shifts, zero_point=-20, low=-20)
    requantizer = cheapest_requantizer(rescale, *reach(10_000))
    sums = np.arange(-10_000, 10_000)[:, None]
    np.testing.assert_array_equal(apply(requantizer, sums), rescale(sums))


def test_ties_are_moved_only_if_negative_results_survive_the_clamp():
    assert not assert_exact(scales([8, 9], 5, low=5), *reach(2**20)).signed
    assert assert_exact(scales([8, 9], 5, low=4), *reach(2**20)).signed


@pytest.mark.parametrize(
    ("inside", "outside"),
    [
        ((scales([8, 9]), *reach(2**30)), (scales([8, 9]), *reach(2**30 + 1))),
        ((scales([20, 23], 0), *reach(2**28)), (scales([20, 24], 0), *reach(2**28))),
        ((scales([0, 9]), *reach(2**24)), (scales([-1, 9]), *reach(2**24))),
        ((scales([1, 9], 0), *reach(2**24)), (scales([0, 9], 0), *reach(2**24))),
        (
            (scales([20, 22], 120, -127), *reach(2**28)),
            (scales([20, 23], 120, -127), *reach(2**28)),
        ),
    ],
    ids=["doubling", "long shift", "left shift", "no second rounding", "overflow"],
)
def test_sums_and_shifts_beyond_every_form_get_no_shortcut(inside, outside):
    assert_exact(*inside)
    assert cheapest_requantizer(*outside) is None


def test_a_nearly_dead_channel_does_not_cost_a_layer_its_shortcut():
    rescale = scales([8, 28])
    step = round(1.5 * 2**28 / 0.7321)
    low, high = np.array([-(2**20), step - 2**20]), np.array([2**20, step + 2**20])
    assert (rescale(high) - rescale(low))[1] == 1
    assert assert_exact(rescale, low, high).fraction == 8


def test_a_reciprocal_averages_exactly_up_to_its_limit():
    for count in range(1, MOST_RECIPROCAL_COUNT + 1):
        sums = np.arange(-128 * count, 127 * count + 1)
        rounded = np.sign(sums) * ((abs(sums) + count // 2) // count)
        np.testing.assert_array_equal(int32(sums * (2**23 // count + 1) + 2**22) >> 23, rounded)


@pytest.mark.filterwarnings("error")
def test_a_scale_that_rounds_to_zero_is_never_divided_by():
    assert_exact(scales([8, 40]), *reach(2**23))
