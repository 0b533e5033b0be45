from dataclasses import replace

import numpy as np
import pytest

from tests.support.comparisons import broken, compare, report

JOINED = ("MUL", "LOGISTIC")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("arrange", "name"),
    [
        (lambda head: head, "out[:, 4]"),
        (lambda head: head.transpose(0, 2, 1), "out[4, :]"),
        (lambda head: head.reshape(-1, 4, 5, 5), "out[:, :, 4]"),
        (lambda head: head[:, 0], "out[4]"),
        (lambda head: head.reshape(len(head), -1), "(and likewise 19 more)"),
    ],
)
def test_boxes_in_pixels_cannot_hide_the_scores_in_any_layout(rng, arrange, name):
    head = rng.random((50, 20, 5)) * [320, 320, 320, 320, 1]
    cause = broken(compare(arrange(head), made_by=JOINED))["values"]
    assert name in cause
    assert "shares int8 steps of 1.2" in cause
    assert not broken(compare(arrange(head / [320, 320, 320, 320, 1]), made_by=JOINED))


def test_one_small_value_is_found_in_any_position_of_any_small_shape(rng):
    for _ in range(30):
        shape = rng.integers(2, 5, rng.integers(1, 4))
        values = rng.normal(0, 100, (60, *shape))
        assert "values" not in broken(compare(values))
        position = rng.integers(shape)
        values[:, *position] /= 500
        assert f"out[{', '.join(map(str, position))}]" in broken(compare(values))["values"]


@pytest.mark.parametrize(("mean", "samples"), [(1013, 200), (1013, 5), (-0.98, 200), (101325, 200)])
def test_a_value_cannot_drown_in_its_own_offset(rng, mean, samples):
    values = mean * (1 + rng.normal(0, 0.0005, (samples, 1)))
    assert "must reach zero" in broken(compare(values))["values"]
    assert not broken(compare(values - mean))


def test_scores_that_happen_to_lie_on_two_steps_have_still_lost_their_resolution(rng):
    head = np.stack([rng.integers(0, 256, 99), rng.integers(0, 2, 99)], axis=1)
    head[0, 0] = 255
    assert "values" in broken(compare(head, head))


def test_dead_constant_and_faint_channels_are_no_loss(rng):
    values = rng.normal(size=(200, 32))
    values[:, :3] = [0, 0.3, 0] + values[:, :3] * [0, 0, 0.002]
    assert not broken(compare(values))
    assert not broken(compare(values[:, [0, 1, 4]]))


@pytest.mark.parametrize("shape", [(12,), (31,), (20, 10)])
def test_a_small_quantity_cannot_hide_among_many(rng, shape):
    values = rng.normal(size=(200, *shape))
    values[..., 7] *= 0.004
    assert "7] spans" in broken(compare(values))["values"]


def test_the_outputs_steps_are_not_blamed_for_an_error_from_further_up(rng):
    values = rng.normal(-20, 0.05, (200, 2))
    assert "steps" in broken(compare(values))["values"]
    assert "steps" not in broken(compare(values, values + 1.4))["values"]


def test_a_faint_value_that_predicts_its_target_is_a_quantity(rng):
    values = rng.normal(size=(200, 100))
    values[:, 7] *= 0.004
    assert not broken(compare(values))
    assert "out[7]" in broken(compare(values, targets=values))["values"]


def test_a_sigmoid_that_never_crosses_a_half_must_keep_its_values(rng):
    risks = rng.random((200, 1))
    labels = (risks[:, 0] > 0.9).astype(int)
    assert (
        "sigmoid has steps"
        in broken(compare(risks / 999, made_by="LOGISTIC", labels=labels))["values"]
    )
    assert "values" in broken(compare(0.7 + risks / 999, made_by="LOGISTIC"))
    assert not broken(compare(risks / 3, made_by="LOGISTIC", labels=labels))


def test_an_output_that_is_usually_zero_is_no_loss(rng):
    assert not broken(compare(np.maximum(rng.normal(-0.5, 1, (200, 1)), 0)))
    units = np.maximum(rng.normal(size=(200, 3)), 0) * [1, 1, 0]
    units[:2, 2] = 0.02
    assert not broken(compare(units))


def test_an_autoencoder_is_judged_beside_its_own_miss(rng):
    source = rng.normal(-25, 5, (200, 16))
    smooth = rng.normal(-25, 1, (200, 16))
    noisy = compare(smooth, smooth + rng.normal(0, 0.5, smooth.shape))
    assert "values" in broken(noisy)
    assert "values" not in broken(replace(noisy, input=source))
    assert "values" in broken(replace(noisy, input=smooth))


def test_a_probability_that_stays_near_zero_is_no_loss(rng):
    assert not broken(compare(rng.random((200, 3)) * [1, 1, 0.001], made_by="LOGISTIC"))
    assert not broken(compare(rng.random((200, 8, 8, 1)) * 0.001, made_by="LOGISTIC"))


def test_a_sigmoid_that_predicts_its_targets_is_a_regression(rng):
    values = rng.normal(0.7, 0.001, (200, 1))
    assert "values" in broken(compare(values, made_by="LOGISTIC", targets=values))


def test_a_value_that_float_does_not_predict_has_nothing_to_lose(rng):
    values = rng.normal(size=(200, 2)) * [100, 0.1]
    assert "values" in broken(compare(values, targets=values))
    assert not broken(compare(values, targets=values * [1, 0]))


def test_one_wild_sample_neither_excuses_a_flat_regression_nor_fails_a_sound_one():
    expected = np.r_[np.linspace(-1, 1, 99), 1e6][:, None]
    assert report(compare(expected)).agreement < 0.2
    assert broken(compare(expected))
    assert not broken(compare(expected, np.clip(expected, -1, 1) + 0.01))
