"""Compares one output of the int8 model with the float one's, over many samples."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinykiln.conversion.accuracy.report import Classification, Output
from tinykiln.errors import InputError
from tinykiln.model.graph import Array, Tensor

#: Classes are tied within this much probability, or this share of the usual spread of logits.
_TIED_PROBABILITY = 0.03
_TIED_LOGITS = 0.03
#: A sample of a regression agrees if its error is within this share of the outputs' usual spread.
_TOLERANCE = 0.25
_MOST_CLASSES = 2000


@dataclass(frozen=True, eq=False)
class Comparison:
    """`expected` and `actual` hold real values, with the samples along their first axis."""

    name: str
    tensor: Tensor
    expected: Array
    actual: Array
    labels: Array | None = None

    @cached_property
    def is_binary(self) -> bool:
        """One sigmoid for the sample, which has a scale of its own."""
        sigmoid = len(self.tensor.scales) and (self.tensor.scale, self.tensor.zero_point)
        return self.tensor.size == 1 and sigmoid == (1 / 256, -128)

    @cached_property
    def is_one_logit(self) -> bool:
        """As `from_logits=True` trains. A regression on 0 and 1 would not go far below zero."""
        if self.tensor.size != 1 or self.labels is None or self.is_binary:
            return False
        return bool(set(np.unique(self.labels)) == {0, 1} and self.expected.min() < -1)

    @cached_property
    def is_probability(self) -> bool:
        values = self.expected
        sums_to_one = values.min() >= 0 and np.allclose(values.sum(axis=-1), 1, atol=0.05)
        return self.is_binary or bool(values.shape[-1] > 1 and sums_to_one)

    @cached_property
    def class_count(self) -> int:
        """Zero unless each sample gets one class. Logits are known only by fitting the labels."""
        count = 2 if self.is_binary or self.is_one_logit else self.tensor.size
        if count < 2 or self.tensor.size != self.expected.shape[-1]:
            return 0
        used = 0 if self.labels is None or self.labels.min() < 0 else self.labels.max() + 1
        # An autoencoder's samples are often labelled too, as normal or not.
        fits = used == count or max(count / 2, 2) < used < count
        return count if self.is_probability or fits else 0

    def scores(self, values: Array) -> Array:
        rows = values.reshape(len(values), -1, values.shape[-1])
        if self.is_one_logit:
            return np.concatenate([0 * rows, rows], axis=-1)
        return np.concatenate([1 - rows, rows], axis=-1) if self.is_binary else rows

    def choices(self, values: Array) -> Array:
        return np.asarray(self.scores(values).argmax(axis=-1))

    @cached_property
    def agrees(self) -> Array:
        """For each sample, from 0 to 1: a segmentation agrees pixel by pixel."""
        if self.tensor.dtype.kind == "i" and not len(self.tensor.scales):
            return np.asarray(_flat(self.expected == self.actual).mean(axis=1))
        if not (self.is_probability or self.class_count):
            expected = _flat(self.expected)
            # Medians keep a wild sample from excusing the errors of all the others.
            spread = np.median(_rms(expected - np.median(expected)))
            allowed = max(_TOLERANCE * spread, 0.01 * np.median(_rms(expected)), 1e-6)
            return np.asarray(_rms(_flat(self.actual) - expected) <= allowed, np.float64)
        scores = self.scores(self.expected)
        logits = np.log(np.maximum(scores, 1e-30)) if self.is_probability else scores
        chosen = self.choices(self.actual)[..., None]

        def margin(values: Array) -> Array:
            return np.asarray(values.max(axis=-1) - np.take_along_axis(values, chosen, -1)[..., 0])

        spread = np.median(np.ptp(logits, axis=-1))
        tied = margin(logits) <= min(_TIED_LOGITS * spread, 0.5)
        if self.is_probability:
            tied |= margin(scores) <= _TIED_PROBABILITY
        return np.asarray(tied.mean(axis=1))

    def output(self) -> Output:
        errors, same = self.actual.astype(np.float64) - self.expected, None
        if self.is_probability or self.class_count:
            same = float(np.mean(self.choices(self.expected) == self.choices(self.actual)))
        rms, largest = np.sqrt(np.mean(errors**2)), abs(errors).max()
        return Output(self.name, float(self.agrees.mean()), same, float(rms), float(largest))

    def classification(self, classes: tuple[str, ...], source: str) -> Classification | None:
        count, labels = self.class_count, self.labels
        if labels is None or not 0 < count <= _MOST_CLASSES:
            return None
        if labels.min() < 0 or labels.max() >= count or len(classes) not in (0, count):
            found = ", ".join(classes[:20]) or f"{labels.min()} to {labels.max()}"
            raise InputError(
                f"the labels of {source} do not fit the {count} classes of '{self.name}'",
                evidence=[f"they are: {found}"],
                hint=f"Number them from 0 to {count - 1}, or give samples of every named class.",
            )
        before, after = (self.choices(values)[:, 0] for values in (self.expected, self.actual))
        matrices = [
            np.bincount(labels * count + guesses, minlength=count**2).reshape(count, count)
            for guesses in (before, after)
        ]
        decisive = self.agrees < 1
        return Classification(
            classes=classes or tuple(map(str, range(count))),
            float_accuracy=float(np.mean(before == labels)),
            int8_accuracy=float(np.mean(after == labels)),
            float_confusion=tuple(map(tuple, matrices[0].tolist())),
            int8_confusion=tuple(map(tuple, matrices[1].tolist())),
            float_false_negative_rates=_miss_rates(matrices[0]),
            int8_false_negative_rates=_miss_rates(matrices[1]),
            lost=int(np.sum(decisive & (before == labels))),
            gained=int(np.sum(decisive & (after == labels))),
        )


def _flat(values: Array) -> Array:
    return values.reshape(len(values), -1).astype(np.float64)


def _rms(rows: Array) -> Array:
    return np.asarray(np.sqrt(np.mean(rows**2, axis=1)))


def _miss_rates(matrix: Array) -> tuple[float | None, ...]:
    totals, hits = matrix.sum(axis=1).tolist(), matrix.diagonal().tolist()
    return tuple(
        1 - hit / total if total else None for hit, total in zip(hits, totals, strict=True)
    )
