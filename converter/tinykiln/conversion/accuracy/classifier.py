"""Recognizes an output that decides between classes, and reads its decisions.

An output makes one decision at each of its *sites*: once for a whole sample, once for each pixel of
a mask, or once for each label of a multi-label model.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from tinykiln.conversion.accuracy.structure import last_operators
from tinykiln.conversion.samples import Dataset
from tinykiln.model.graph import Array, Graph, Tensor

#: Probabilities add up to 1 within this, even after rounding to int8.
_SUM_TOLERANCE = 0.05


class Form(Enum):
    """How an output states a decision."""

    #: A score for each class, of which the highest wins.
    SCORES = auto()
    #: One value, which says yes above a threshold.
    THRESHOLD = auto()
    #: The number of the class, as `argmax` gives it.
    INDEX = auto()


@dataclass(frozen=True)
class Truth:
    """What the data says that the model should give, with a row for each sample."""

    labels: Array | None = None
    targets: Array | None = None
    #: The names that the labels stand for, if they have names.
    classes: tuple[str, ...] = ()
    #: The highest label in all the data, which these rows may lack.
    highest_label: int = 0
    #: For a model with state, the number of the recording that each row is a step of.
    recordings: Array | None = None

    @classmethod
    def of(cls, dataset: Dataset, indices: Sequence[int]) -> "Truth":
        rows = list(indices)
        targets = None if dataset.targets is None else dataset.targets[rows]
        if dataset.labels is None:
            return cls(targets=targets)
        return cls(dataset.labels[rows], targets, dataset.classes, int(dataset.labels.max()))

    @property
    def is_given(self) -> bool:
        return self.labels is not None or self.targets is not None


@dataclass(frozen=True)
class Classifier:
    """Its methods take real values, with the samples along the first axis."""

    form: Form
    classes: int
    sites: int
    #: Whether the values are probabilities, and not logits.
    probabilities: bool
    #: The axis that holds the scores.
    axis: int = -1

    def scores(self, values: Array) -> Array:
        """A score for each sample, site and class."""
        if self.form is Form.SCORES:
            return np.moveaxis(values, self.axis, -1).reshape(len(values), -1, self.classes)
        yes = values.reshape(len(values), -1)
        no = 1 - yes if self.probabilities else np.zeros_like(yes)
        return np.stack([no, yes], axis=-1)

    def choices(self, values: Array) -> Array:
        """The class chosen for each sample and site."""
        if self.form is Form.INDEX:
            return values.reshape(len(values), -1).astype(np.int64)
        return np.asarray(self.scores(values).argmax(axis=-1))

    def answers(self, truth: Truth) -> Array | None:
        """The right class for each sample and site, or None if the data does not give it."""
        if self.sites == 1:
            if truth.highest_label >= self.classes:
                return None
            rows = truth.labels
        else:
            rows = truth.targets
        if rows is None or len(truth.classes) not in (0, self.classes):
            return None
        if self.form is Form.SCORES and rows[0].size == self.sites * self.classes:
            is_one_hot = rows.ndim > 2 and rows.shape[self.axis] == self.classes
            if is_one_hot and np.isin(rows, (0, 1)).all():
                return self.choices(rows)
        if rows[0].size != self.sites or not np.isin(rows, range(self.classes)).all():
            return None
        return rows.reshape(len(rows), -1).astype(np.int64)

    def names(self, truth: Truth) -> tuple[str, ...]:
        if len(truth.classes) == self.classes:
            return truth.classes
        return tuple(str(number) for number in range(self.classes))


def recognize(
    graph: Graph, output: Tensor, values: Array, truth: Truth, logits: Form | None
) -> Classifier | None:
    """Probabilities show in the graph. Logits are known from the loss, or by labels that fit."""
    last = last_operators(graph, output)
    kinds = {node.kind for node in last}
    width = values.shape[-1]
    if kinds == {"ARG_MAX"}:
        scores, axis = last[0].inputs
        assert scores and axis and axis.data is not None
        return Classifier(Form.INDEX, scores.shape[axis.data.item()], output.size, False)
    is_softmax = bool(kinds) and kinds <= {"SOFTMAX", "LOG_SOFTMAX"}
    if is_softmax and width > 1 and output.size == width == last[0].outputs[0].shape[-1]:
        return Classifier(Form.SCORES, width, 1, kinds == {"SOFTMAX"})
    for position in reversed(range(1, values.ndim)):
        count = values.shape[position]
        if count > 1 and _adds_up_to_one(values, position):
            return Classifier(Form.SCORES, count, output.size // count, True, position)

    is_sigmoid = kinds == {"LOGISTIC"}
    if width > 1:
        highest = Classifier(Form.SCORES, width, output.size // width, is_sigmoid)
        if is_softmax or logits is Form.SCORES or _fits_labels(highest, graph, values, truth):
            return highest
    threshold = Classifier(Form.THRESHOLD, 2, output.size, is_sigmoid)
    answers = threshold.answers(truth)
    if is_sigmoid:
        is_regression = truth.labels is None and truth.targets is not None
        is_binary = output.size == 1 and not is_regression
        return threshold if is_binary or answers is not None else None
    if logits is Form.THRESHOLD and (answers is not None or not truth.is_given):
        return threshold
    # A regression on 0 and 1 stays near them, where logits go far to either side.
    if answers is not None and (values.min() < -1 or (answers.all() and values.max() > 2)):
        return threshold
    return None


def _adds_up_to_one(values: Array, axis: int) -> bool:
    return bool(values.min() >= 0 and np.allclose(values.sum(axis=axis), 1, atol=_SUM_TOLERANCE))


def _fits_labels(classifier: Classifier, graph: Graph, values: Array, truth: Truth) -> bool:
    """The samples of an embedding or an autoencoder are often labelled too."""
    answers = classifier.answers(truth)
    if answers is None:
        return False
    numbered = max(answers.max(), truth.highest_label) + 1
    if numbered == classifier.classes:
        return True
    # Labels of normal or not, on an output like the input, are an autoencoder's.
    if numbered <= 2 and any(tensor.size == values[0].size for tensor in graph.inputs.values()):
        return False
    # The labels name only some of the classes, so the output must show that it predicts them.
    choices = classifier.choices(values)
    recalls = [np.mean(choices[answers == label] == label) for label in np.unique(answers)]
    return bool(np.mean(recalls) > 0.5)
