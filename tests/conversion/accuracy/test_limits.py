import json
from dataclasses import replace

import numpy as np
import pytest

from tests.support.comparisons import broken, compare, report
from tinykiln.conversion.accuracy import AccuracyError, AccuracyLimits, AccuracyRule, Finding
from tinykiln.errors import InputError


def flipping(wrong, total):
    """A classifier that is right in float, and wrong on some samples in int8."""
    labels = np.arange(total) % 2
    choices = np.where(np.arange(total) < wrong, 1 - labels, labels)
    scores = np.array([[0.52, 0.48], [0.48, 0.52]])
    return compare(scores[labels], scores[choices], made_by="SOFTMAX", labels=labels)


@pytest.mark.parametrize(
    ("wrong", "total", "limits", "rules"),
    [
        (2, 100, {}, []),
        (1, 20, {}, []),
        (8, 200, {}, ["accuracy"]),
        (8, 200, {"max_accuracy_drop": 4}, []),
        (1, 20, {"max_accuracy_drop": 4}, ["accuracy"]),
        (1, 100, {"min_agreement": 99.5}, ["agreement"]),
        (1, 100, {"min_agreement": 0.995}, ["agreement"]),
        (40, 100, {"min_agreement": 0}, ["decisions", "accuracy"]),
        (40, 100, {"max_accuracy_drop": 100}, ["decisions", "agreement"]),
    ],
)
def test_a_given_limit_is_exact_and_changes_that_limit_alone(wrong, total, limits, rules):
    assert list(broken(flipping(wrong, total), **limits)) == rules


def test_the_json_keeps_the_fields_of_earlier_reports():
    fields = json.loads(json.dumps(report(flipping(10, 100)).as_dict()))
    assert fields.keys() >= {"calibration_samples", "held_out", "layers", "clipped", "repairs"}
    assert (fields["agreement"], fields["samples"], fields["findings"]) == (0.9, 100, [])
    [output] = fields["outputs"]
    assert (output["agreement"], output["same_class"]) == (0.9, 0.9)
    assert output["max_error"] == pytest.approx(0.04)
    assert fields["classification"]["int8_confusion"] == [[45, 5], [5, 45]]


def test_a_stricter_limit_leaves_the_other_rules_on():
    misscaled = replace(
        report(flipping(0, 50)), findings=(Finding.breaking(AccuracyRule.RANGE, "off"),)
    )
    with pytest.raises(AccuracyError, match="check: off"):
        AccuracyLimits(min_agreement=99).enforce("model", misscaled)


def test_a_failure_keeps_its_report_and_says_how_to_accept_it(caplog):
    wrecked = report(flipping(50, 100))
    with pytest.raises(AccuracyError, match=r"50\.0% of 100") as failure:
        AccuracyLimits(accept=["decisions"]).enforce("model", wrecked)
    assert (failure.value.status, failure.value.report) == (1, wrecked)
    assert failure.value.hint.endswith("give --accept accuracy --accept agreement.")
    assert "accepted rule 'decisions'" in caplog.text
    AccuracyLimits(accept=["decisions", "accuracy", "agreement"]).enforce("model", wrecked)
    AccuracyLimits(accept="all").enforce("model", wrecked)
    with pytest.raises(AccuracyError, match="lower --min-agreement"):
        AccuracyLimits(accept="all", min_agreement=60).enforce("model", wrecked)


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"max_accuracy_drop": 1}, "labels"),
        ({"accept": ["everything"]}, "not a rule"),
        ({"min_accuracy": float("nan")}, "0 to 100"),
    ],
)
def test_a_limit_that_cannot_apply_is_refused(limits, message):
    with pytest.raises(InputError, match=message):
        AccuracyLimits(**limits).enforce("model", report(compare(np.eye(2))))
