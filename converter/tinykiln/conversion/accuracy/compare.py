"""One output of the int8 model beside the float model's, over many samples."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from tinykiln.conversion.accuracy.classifier import Classifier, Form, Truth, recognize
from tinykiln.conversion.accuracy.report import Classification, Matrix
from tinykiln.conversion.accuracy.structure import last_operators
from tinykiln.model.graph import Array, Graph, Node, Tensor

#: Two probabilities this close are as good as equal.
TIED_PROBABILITY = 0.03
#: Two logits are tied within this share of the usual spread of logits, up to a bound.
_TIED_SHARE_OF_LOGITS = 0.03
_MOST_TIED_LOGITS = 0.5
#: A sample of a regression agrees if its error is within either share of the usual output.
_SHARE_OF_SPREAD = 0.25
_SHARE_OF_SIZE = 0.01
_LEAST_TOLERANCE = 1e-6
#: Float predicts a target if it explains this share of the target's variance.
EXPLAINED = 0.25
#: A larger confusion matrix would only fill memory.
MOST_CLASSES = 2000


@dataclass(frozen=True, eq=False)
class Comparison:
    """The arrays hold real values, with the samples along their first axis."""

    graph: Graph
    name: str
    #: What the float model gives, and what the int8 model gives.
    expected: Array
    actual: Array
    truth: Truth = field(default_factory=Truth)
    #: The model's input, if it has as many values as this output, as in an autoencoder.
    input: Array | None = None
    #: How the output decides between classes, if it is known to hold logits.
    logits: Form | None = None

    @property
    def tensor(self) -> Tensor:
        return self.graph.outputs[self.name]

    @property
    def step(self) -> float:
        """The difference between one int8 value and the next, or 0 for an index."""
        return self.tensor.scale if len(self.tensor.scales) else 0.0

    @cached_property
    def last_operators(self) -> list[Node]:
        return last_operators(self.graph, self.tensor)

    @property
    def has_probabilities(self) -> bool:
        """Whether some or all of the values come from a sigmoid or a softmax."""
        return any(node.kind in ("LOGISTIC", "SOFTMAX") for node in self.last_operators)

    @cached_property
    def classifier(self) -> Classifier | None:
        return recognize(self.graph, self.tensor, self.expected, self.truth, self.logits)

    @cached_property
    def answers(self) -> Array | None:
        """The right class for each sample and site, if the labels are for this output."""
        return self.classifier.answers(self.truth) if self.classifier else None

    @cached_property
    def targets(self) -> Array | None:
        """The data's targets, or an autoencoder's input, if the float output does predict them."""
        for candidate in (self.truth.targets, self.input):
            if candidate is not None and self.predicts(candidate):
                return candidate.reshape(self.expected.shape).astype(np.float64)
        return None

    def predicts(self, targets: Array) -> bool:
        if targets.size != self.expected.size:
            return False
        targets = targets.reshape(self.expected.shape).astype(np.float64)
        missed = (self.expected - targets).var(axis=0).sum()
        return bool(missed < (1 - EXPLAINED) * targets.var(axis=0).sum())

    @property
    def uses_truth(self) -> bool:
        """Whether the data's labels or targets are for this output."""
        targets = self.truth.targets
        return self.answers is not None or (targets is not None and self.predicts(targets))

    @cached_property
    def agreement(self) -> float:
        """The share of the samples, or of a mask's pixels, on which the two models agree."""
        if self.classifier:
            return float(np.mean(~self.changed(self.classifier)))
        expected = self.expected.reshape(len(self.expected), -1).astype(np.float64)
        errors = self.actual.reshape(expected.shape) - expected
        # Medians keep a wild sample from excusing the errors of all the others.
        deviations = _rms_by_sample(expected - np.median(expected))
        # An output that is usually at rest has its spread in the samples where it is not.
        spread = max(np.median(deviations), np.percentile(deviations, 90, method="lower") / 4)
        size = np.median(_rms_by_sample(expected))
        # A sigmoid that stays near zero has no finer value to give than its int8 step.
        least = 1 / 256 if self.has_probabilities else _LEAST_TOLERANCE
        tolerance = max(_SHARE_OF_SPREAD * spread, _SHARE_OF_SIZE * size, least)
        return float(np.mean(_rms_by_sample(errors) <= tolerance))

    @property
    def same_class(self) -> float | None:
        if self.classifier is None:
            return None
        choose = self.classifier.choices
        return float(np.mean(choose(self.expected) == choose(self.actual)))

    def changed(self, classifier: Classifier) -> Array:
        """For each sample and site, whether int8 chooses a class that is not tied with float's."""
        chosen = classifier.choices(self.actual)
        if classifier.form is Form.INDEX:
            return np.asarray(chosen != classifier.choices(self.expected))
        scores = classifier.scores(self.expected)
        logits = np.log(np.maximum(scores, 1e-30)) if classifier.probabilities else scores
        spread = np.median(np.ptp(logits, axis=-1))
        tie = min(_TIED_SHARE_OF_LOGITS * spread, _MOST_TIED_LOGITS)
        changed = shortfall(logits, chosen) > tie
        if classifier.probabilities:
            changed &= shortfall(scores, chosen) > TIED_PROBABILITY
        elif {node.kind for node in self.last_operators} == {"LOG_SOFTMAX"}:
            changed &= shortfall(np.exp(scores), chosen) > TIED_PROBABILITY
        return np.asarray(changed)

    @cached_property
    def classification(self) -> Classification | None:
        classifier = self.classifier
        answers = self.answers
        if classifier is None or answers is None or classifier.classes > MOST_CLASSES:
            return None
        float_choices = classifier.choices(self.expected)
        int8_choices = classifier.choices(self.actual)
        float_right = float_choices == answers
        int8_right = int8_choices == answers
        float_confusion = confusion(answers, float_choices, classifier.classes)
        int8_confusion = confusion(answers, int8_choices, classifier.classes)
        lost, gained = _lost_and_gained(float_right, int8_right, self.truth.recordings)
        return Classification(
            classes=classifier.names(self.truth),
            float_accuracy=float(float_right.mean()),
            int8_accuracy=float(int8_right.mean()),
            float_confusion=float_confusion,
            int8_confusion=int8_confusion,
            float_false_negative_rates=_false_negative_rates(float_confusion),
            int8_false_negative_rates=_false_negative_rates(int8_confusion),
            lost=lost,
            gained=gained,
        )


def _lost_and_gained(
    float_right: Array, int8_right: Array, recordings: Array | None
) -> tuple[int, int]:
    """The steps of a recording stand or fall together, so a recording counts as one case."""
    changes = int8_right.astype(np.int64) - float_right
    if recordings is not None:
        changes = np.bincount(recordings, weights=changes.reshape(len(changes), -1).sum(axis=1))
    return int(np.sum(changes < 0)), int(np.sum(changes > 0))


def labelled_output(comparisons: Sequence[Comparison]) -> Comparison | None:
    """The classifier that the labels are most likely for, even if they do not fit it."""
    classifiers = [comparison for comparison in comparisons if comparison.classifier]
    return max(classifiers, key=_likeness_to_labels, default=None)


def _likeness_to_labels(comparison: Comparison) -> tuple[float, ...]:
    """A key to sort by, with the weightiest sign first."""
    classifier = comparison.classifier
    answers = comparison.answers
    assert classifier
    if answers is None:
        return (False,)
    has_as_many_classes = classifier.classes == comparison.truth.highest_label + 1
    accuracy = float(np.mean(classifier.choices(comparison.expected) == answers))
    return True, has_as_many_classes, accuracy, classifier.probabilities


def labelled_once(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Takes the labels away from the classifiers that they happen to fit, and are not for."""
    labelled = labelled_output(comparisons)
    return [
        each if each is labelled or each.answers is None else replace(each, truth=Truth())
        for each in comparisons
    ]


def shortfall(scores: Array, chosen: Array) -> Array:
    """How far below the highest score the chosen class's score lies."""
    of_chosen = np.take_along_axis(scores, chosen[..., None], axis=-1)[..., 0]
    return np.asarray(scores.max(axis=-1) - of_chosen)


def confusion(answers: Array, choices: Array, classes: int) -> Matrix:
    """A row for each true class, and a column for each chosen one."""
    counts = np.zeros((classes, classes), int)
    np.add.at(counts, (answers.ravel(), choices.ravel()), 1)
    return tuple(tuple(row) for row in counts.tolist())


def _rms_by_sample(rows: Array) -> Array:
    return np.asarray(np.sqrt(np.mean(rows**2, axis=1)))


def _false_negative_rates(matrix: Matrix) -> tuple[float | None, ...]:
    return tuple(
        1 - row[label] / sum(row) if any(row) else None for label, row in enumerate(matrix)
    )
