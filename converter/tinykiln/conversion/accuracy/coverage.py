"""The rule for coverage: samples that leave out a class can neither calibrate nor measure it.

This happens with the first rows of a sorted file. The labels tell which classes are present;
without labels, the float model's own choices do. The rule fails if random samples of equally common
classes would leave out so many less than once in a thousand times. A smaller gap passes, and the
report lists the classes as not measured.

So unlabelled samples fail if the float model never finds some class, and so do those of a
regression whose sigmoid stays near 0 or 1. Labels or targets settle both cases.

Without labels, logits are known only if the model has one output and was compiled with a loss that
has `from_logits=True`. Other logits cannot be told from a regression, so they only draw a warning
if the same value is always the highest.
"""

from collections.abc import Callable

import numpy as np

from tinykiln.conversion.accuracy import chance
from tinykiln.conversion.accuracy.classifier import Classifier, Form
from tinykiln.conversion.accuracy.compare import Comparison
from tinykiln.conversion.accuracy.report import AccuracyRule, Finding, listed
from tinykiln.model.graph import Array

#: A model is sure if its highest probability is usually this high.
_SURE = 0.9
#: To a model that is not, a sample may be of any class with this share of the highest probability.
_CONTENDER = 0.5
#: Classes are left out, and not just missed, if chance would miss so many less often than this.
_SIGNIFICANCE = 0.001
_FEWEST_TO_WARN = 10


def present_classes(comparison: Comparison) -> dict[str, bool]:
    """For each class of a classifier, whether any of the samples is of it."""
    classifier = comparison.classifier
    answers = comparison.answers
    if classifier is None:
        return {}
    is_multi_label = classifier.form is Form.THRESHOLD and comparison.expected.ndim == 2
    if answers is not None and is_multi_label and classifier.sites > 1:
        return {str(label): bool(column.any()) for label, column in enumerate(answers.T)}
    if answers is None:
        present = _found(classifier, comparison.expected)
    else:
        present = np.isin(range(classifier.classes), answers)
    return dict(zip(classifier.names(comparison.truth), present.tolist(), strict=True))


def _found(classifier: Classifier, values: Array) -> Array:
    """The classes that the float model finds, for samples that have no labels."""
    if classifier.form is not Form.INDEX:
        scores = classifier.scores(values)
        if not classifier.probabilities:
            scores = _softmax(scores)
        highest = scores.max(axis=-1, keepdims=True)
        if np.median(highest) < _SURE:
            # One sigmoid that is seldom near 0 or 1 may be a regression.
            is_sigmoid = classifier.form is Form.THRESHOLD and classifier.probabilities
            least = 0.0 if is_sigmoid else _CONTENDER
            return np.asarray((scores >= least * highest).any(axis=(0, 1)))
    return np.isin(range(classifier.classes), classifier.choices(values))


def _softmax(logits: Array) -> Array:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def coverage_fault(
    comparison: Comparison, source: str, present_elsewhere: Callable[[], dict[str, bool]]
) -> Finding | None:
    """`present_elsewhere` tells of the samples of `source` that were not measured."""
    present = present_classes(comparison)
    samples = len(comparison.expected)

    def is_beyond_chance(missing: list[str]) -> bool:
        if len(missing) == len(present):
            return bool(missing)
        return chance.of_missing(len(missing), len(present), samples) < _SIGNIFICANCE

    missing = [name for name, is_present in present.items() if not is_present]
    if not is_beyond_chance(missing):
        return None
    # A rare class may have fallen to the other half of the data, which is not the data's fault.
    elsewhere = present_elsewhere()
    missing = [name for name in missing if not elsewhere.get(name)]
    if not is_beyond_chance(missing):
        return None
    how = "the labels have"
    remedy = (
        "Give samples of every class. If the file is sorted, give all of it, not its first rows."
    )
    if comparison.answers is None:
        how = "the float model finds"
        remedy += " If the samples do have every class, give their labels or targets."
    return Finding.breaking(
        AccuracyRule.COVERAGE,
        f"{source} leaves out {len(missing)} of the {len(present)} classes of "
        f"'{comparison.name}': {how} no sample of class {listed(missing)}",
        remedy,
    )


def one_class_warning(comparison: Comparison, source: str) -> str | None:
    """With no labels and no loss, logits cannot be told from a regression: this only warns."""
    values = comparison.expected
    is_flat = values.ndim == 2 and values.shape[1] > 1
    if comparison.classifier or comparison.truth.is_given or comparison.has_probabilities:
        return None
    if not is_flat or len(values) < _FEWEST_TO_WARN:
        return None
    choices = np.unique(values.argmax(axis=1))
    if len(choices) > 1:
        return None
    return (
        f"value {choices[0]} of '{comparison.name}' is always the highest: if these are logits, "
        f"{source} has one class only, and the others are neither calibrated nor measured"
    )
