import numpy as np
import pytest

from tinykiln.conversion.accuracy import AccuracyError, AccuracyReport, Comparison, Limits
from tinykiln.errors import InputError
from tinykiln.model.graph import Tensor


def compare(expected, actual, labels=None, scale=0.1):
    expected = np.array(expected, float)
    shape = (1, *expected.shape[1:])
    tensor = Tensor("out", shape, np.dtype(np.int8), np.float32([scale]), np.array([-128]))
    labels = None if labels is None else np.array(labels)
    return Comparison("out", tensor, expected, np.array(actual, float), labels)


def report(comparison):
    scores, count = comparison.classification((), "data"), len(comparison.expected)
    return AccuracyReport(100, count, True, (comparison.output(),), scores, (), {})


def flipping(wrong, total):
    """A classifier that is sure and right in float, and wrong on some samples in int8."""
    actual = [[0.1, 0.9]] * wrong + [[0.9, 0.1]] * (total - wrong)
    return report(compare([[0.9, 0.1]] * total, actual, [0] * total))


def test_labels_give_both_accuracies_confusions_and_false_negative_rates():
    sure = np.eye(3)
    scores = report(compare(sure[[0, 0, 1, 0]], sure[[0, 1, 1, 0]], [0, 0, 1, 1])).classification
    assert (scores.float_accuracy, scores.int8_accuracy) == (0.75, 0.5)
    assert scores.float_confusion == ((2, 0, 0), (1, 1, 0), (0, 0, 0))
    assert scores.int8_confusion == ((1, 1, 0), (1, 1, 0), (0, 0, 0))
    assert scores.float_false_negative_rates == (0, 0.5, None)
    assert scores.int8_false_negative_rates == (0.5, 0.5, None)


def test_one_sigmoid_is_two_classes():
    scores = report(compare([[0.9], [0.2]], [[0.4], [0.2]], [1, 0], 1 / 256)).classification
    assert (scores.float_accuracy, scores.int8_accuracy) == (1, 0.5)


def test_one_logit_is_two_classes_and_a_regression_is_none():
    scores = report(compare([[3], [-4]], [[-1], [-4]], [1, 0])).classification
    assert (scores.float_accuracy, scores.int8_accuracy) == (1, 0.5)
    assert report(compare([[0.9], [-0.1]], [[0.9], [-0.1]], [1, 0])).classification is None


def test_an_autoencoder_with_anomaly_labels_is_no_classifier():
    values = np.arange(16.0).reshape(4, 4)
    assert report(compare(values, values, [0, 1, 0, 0])).classification is None


def test_near_ties_are_no_failure():
    tied = report(compare([[0.505, 0.495]] * 100, [[0.49, 0.51]] * 100, [0] * 100))
    assert (tied.agreement, tied.outputs[0].same_class) == (1, 0)
    Limits().enforce("model", tied)


def test_one_wild_sample_does_not_excuse_a_flat_regression():
    expected = np.r_[np.linspace(-1, 1, 99), 1e6][:, None]
    assert compare(expected, expected.round(-3)).output().agreement < 0.2
    assert compare(expected, expected + 0.01).output().agreement == 1


def test_labels_that_do_not_fit_the_classes_are_refused():
    with pytest.raises(InputError, match="1 to 3"):
        report(compare(np.eye(3), np.eye(3), [1, 2, 3]))


@pytest.mark.parametrize(
    ("wrong", "total", "limits", "passes"),
    [
        (2, 100, Limits(), True),
        (1, 20, Limits(), True),
        (8, 200, Limits(), False),
        (8, 200, Limits(max_accuracy_drop=4), True),
        (1, 20, Limits(max_accuracy_drop=4), False),
        (40, 100, Limits(min_agreement=60), True),
        (1, 100, Limits(min_agreement=99.5), False),
        (1, 100, Limits(min_agreement=0.995), False),
    ],
)
def test_the_default_limits_allow_for_chance_and_given_limits_are_exact(
    wrong, total, limits, passes
):
    assert (not list(limits.breaches(flipping(wrong, total)))) == passes


def test_a_failure_has_exit_status_1_and_keeps_its_report():
    with pytest.raises(AccuracyError, match=r"50\.0% of 100") as failure:
        Limits().enforce("model", wrecked := flipping(50, 100))
    assert (failure.value.status, failure.value.report) == (1, wrecked)


def test_an_accuracy_limit_without_labels_is_never_passed_in_silence():
    with pytest.raises(InputError, match="labels"):
        Limits(max_accuracy_drop=1).enforce("model", report(compare(np.eye(2), np.eye(2))))
