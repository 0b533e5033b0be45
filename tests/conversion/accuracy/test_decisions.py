import numpy as np
import pytest

from tests.support.comparisons import broken, compare, report
from tinykiln.conversion.accuracy.compare import labelled_once
from tinykiln.conversion.accuracy.coverage import coverage_fault, one_class_warning

FORMS = {
    "softmax": lambda yes: (np.stack([1 - yes, yes], axis=-1), "SOFTMAX"),
    "softmax, channels first": lambda yes: (np.stack([1 - yes, yes], axis=1), "SOFTMAX"),
    "sigmoid": lambda yes: (yes[..., None], "LOGISTIC"),
    "logits": lambda yes: (np.stack([5 - 10 * yes, 10 * yes - 5], axis=-1), "CONV_2D"),
    "one logit": lambda yes: (10 * yes[..., None] - 5, "CONV_2D"),
}


@pytest.mark.parametrize("shape", [(), (6, 6)])
@pytest.mark.parametrize("form", FORMS)
def test_a_rare_class_cannot_vanish_from_any_form_of_output(form, shape):
    yes = np.random.default_rng(0).uniform(0, 0.2, (300, *shape))
    yes.flat[::100] = 0.95
    expected, made_by = FORMS[form](yes)
    without, _ = FORMS[form](np.minimum(yes, 0.2))
    cause = broken(compare(expected, without, made_by=made_by))["decisions"]
    assert f"in 0 of the {yes.size // 100} cases where float does" in cause
    assert not broken(compare(expected, made_by=made_by))


def test_a_rare_label_among_common_ones_cannot_vanish():
    expected = np.random.default_rng(0).random((400, 5)) * [1, 1, 1, 0.3, 1]
    actual = expected.copy()
    expected[:5, 3] = 0.9
    assert "out[3] over 0.5" in broken(compare(expected, actual, made_by="LOGISTIC"))["decisions"]


def test_a_rare_class_cannot_be_swamped_by_false_finds():
    expected = np.eye(2)[[1] * 3 + [0] * 297]
    actual = np.eye(2)[[1] * 20 + [0] * 280]
    assert "in 17 cases where float does not" in broken(compare(expected, actual))["decisions"]


def test_near_ties_and_a_stray_loss_are_no_fault():
    expected = np.array([[0.9, 0.1, 0]] * 80 + [[0.495, 0.505, 0]] * 19 + [[0.2, 0, 0.8]])
    tied = compare(expected, [[0.9, 0.1, 0]] * 80 + [[0.51, 0.49, 0]] * 20, made_by="SOFTMAX")
    assert (tied.agreement, tied.same_class) == (0.99, 0.8)
    assert not broken(tied)


def test_a_model_whose_margins_are_all_narrow_must_keep_its_decisions():
    labels = np.arange(100) % 4
    expected = 0.25 + 0.001 * (np.eye(4)[labels] - 0.25)
    assert set(broken(compare(expected, made_by="SOFTMAX"))) == {"decisions"}
    faults = broken(compare(expected, made_by="SOFTMAX", labels=labels))
    assert "falls from 100.0% to 25.0%" in faults["accuracy"]


def test_labels_give_both_accuracies_confusions_and_false_negative_rates():
    sure = np.eye(3)
    scores = compare(sure[[0, 0, 1, 0]], sure[[0, 1, 1, 0]], labels=[0, 0, 1, 1]).classification
    assert (scores.float_accuracy, scores.int8_accuracy) == (0.75, 0.5)
    assert scores.float_confusion == ((2, 0, 0), (1, 1, 0), (0, 0, 0))
    assert scores.int8_confusion == ((1, 1, 0), (1, 1, 0), (0, 0, 0))
    assert scores.float_false_negative_rates == (0, 0.5, None)
    assert scores.int8_false_negative_rates == (0.5, 0.5, None)


def test_one_sigmoid_or_one_logit_is_two_classes():
    sigmoid = compare([[0.9], [0.2]], [[0.4], [0.2]], made_by="LOGISTIC", labels=[1, 0])
    logit = compare([[3], [-4]], [[-1], [-4]], labels=[1, 0])
    for scores in (sigmoid.classification, logit.classification):
        assert (scores.float_accuracy, scores.int8_accuracy) == (1, 0.5)


def test_masks_and_multi_label_rows_are_labels_too():
    mask = np.array([[[0, 1], [2, 2]]])
    for targets in (mask, np.eye(3)[mask]):
        scores = compare(np.eye(3)[mask], np.eye(3)[mask // 2 * 2], targets=targets).classification
        assert (scores.float_accuracy, scores.int8_accuracy) == (1, 0.75)
    tags = compare([[0.9, 0.8]], [[0.9, 0.4]], made_by="LOGISTIC", targets=np.ones((1, 2)))
    assert tags.classification.int8_accuracy == 0.5


def test_labels_make_no_classifier_of_a_regression_an_autoencoder_or_an_embedding():
    values = np.random.default_rng(0).normal(size=(100, 16))
    assert compare([[0.9], [-0.1]], labels=[1, 0]).classifier is None
    assert compare(values, labels=np.arange(100) % 2).classifier is None
    assert compare(values, labels=np.arange(100) % 10).classifier is None


@pytest.mark.parametrize(
    ("made_by", "labelled"), [("SOFTMAX", True), ("SOFTMAX", False), ("FULLY_CONNECTED", True)]
)
def test_samples_must_cover_the_classes_unless_chance_explains_the_gap(made_by, labelled):
    def of_classes(labels):
        scores = np.eye(10)[labels] * (1 if made_by == "SOFTMAX" else 9)
        return compare(scores, made_by=made_by, labels=labels if labelled else None)

    def fault(labels, elsewhere=()):
        return coverage_fault(of_classes(labels), "x.npz", lambda: dict.fromkeys(elsewhere, True))

    assert "x.npz leaves out 9 of the 10 classes" in fault([0] * 8).cause
    assert "no sample of class 9" in fault(np.arange(200) % 9).cause
    assert fault(np.arange(200) % 9, elsewhere=["9"]) is None
    assert fault(np.arange(200) % 10) is None
    few = np.arange(20) % 9
    assert fault(few) is None
    assert "  coverage   not measured: class 9" in report(of_classes(few)).summary()


def test_unlabelled_logits_of_one_class_draw_a_warning():
    logits = np.random.default_rng(0).normal(size=(50, 3))
    assert one_class_warning(compare(logits), "x.npy") is None
    assert "x.npy has one class only" in one_class_warning(
        compare(logits + 9 * np.eye(3)[1]), "x.npy"
    )


def test_logarithms_of_probabilities_are_tied_as_the_probabilities_are():
    scores = np.log([[0.26, 0.25, 0.25, 0.24], [0.6, 0.2, 0.1, 0.1]])
    assert compare(scores, scores[:, [1, 0, 2, 3]], made_by="LOG_SOFTMAX").agreement == 0.5


def noisy(values, error):
    return compare(values, values + np.random.default_rng(1).normal(0, error, values.shape))


def test_unlabelled_logits_that_lose_half_their_classes_fail():
    rng = np.random.default_rng(0)
    riding_on_brightness = rng.normal(size=(300, 10)) + rng.normal(0, 8, (300, 1))
    groups = np.array([[1, 1, 1, 0, 0], [0, 0, 0, 1, 1]])[rng.integers(2, size=300)]
    narrow_margins = rng.normal(0, 0.4, (300, 5)) + 5 * groups
    for logits, error in ((riding_on_brightness, 0.9), (narrow_margins, 0.55)):
        wrecked = noisy(logits, error)
        assert np.mean(wrecked.actual.argmax(axis=1) == logits.argmax(axis=1)) < 0.7
        assert "if these are the logits of a classifier" in broken(wrecked)["decisions"]
        assert not broken(noisy(logits, error / 10))


def test_a_forecast_or_an_embedding_is_not_failed_for_its_highest_value():
    rng = np.random.default_rng(0)
    forecast = rng.normal(size=(300, 1)) + rng.normal(0, 0.03, (300, 12))
    assert not broken(noisy(forecast, 0.05))
    assert not broken(noisy(200 + 40 * forecast, 2))
    assert not broken(noisy(rng.normal(size=(300, 128)), 0.15))


def test_labels_judge_only_the_output_that_they_are_for():
    labels = np.arange(60) % 2
    heads = np.eye(3)[np.arange(60) % 3], np.eye(2)[np.arange(60) // 30], np.eye(2)[labels]
    outputs = labelled_once([compare(head, made_by="SOFTMAX", labels=labels) for head in heads])
    assert [output.answers is not None for output in outputs] == [False, False, True]
