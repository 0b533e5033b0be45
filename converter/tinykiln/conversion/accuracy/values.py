"""The rule for values: each kind of value is judged against its own variation in float.

One output has one int8 scale, so a large value takes the resolution of a small one beside it. A
*kind of value* is one index along any axis of the output: a channel, a column, a row or a position.
In a flat output, or one of up to 64 values, each single value is a kind too.

A kind's *variation* is its standard deviation in float. Its *error* is the RMS difference from
float without the worst 2% of the samples, and never less than what rounding to an int8 step costs.

A kind that hardly varies is not always a loss, so these pass:

- a constant, and a value that does not predict its target even in float;
- a probability from a sigmoid or softmax that is within 0.03, unless it has targets to regress on,
  or is a sigmoid that never crosses 0.5 though the samples may be of both classes;
- a faint pixel or feature that has no target, if its error is within 0.03 and within a tenth of the
  median kind's variation. It must be usually zero, or be one of 32 or more along the last axis, or
  of nine or more along another;
- a value of an autoencoder whose error is within half of what float itself misses the input by.
"""

import math
from dataclasses import replace

import numpy as np

from tinykiln.conversion.accuracy.classifier import Form
from tinykiln.conversion.accuracy.compare import EXPLAINED, TIED_PROBABILITY, Comparison
from tinykiln.conversion.accuracy.coverage import present_classes
from tinykiln.conversion.accuracy.kinds import Kinds, divisions, within_unit_range
from tinykiln.conversion.accuracy.report import AccuracyRule, Finding, ValueLoss
from tinykiln.conversion.accuracy.structure import is_rescaled
from tinykiln.model.graph import Array

#: The most that a kind's RMS error may be, as a share of its variation.
_MOST_ERROR = 1 / 3

#: This share of the samples, those with the largest errors, is left to the rule for decisions.
_WORST_SHARE = 0.02
#: Variation below this share of a kind's size is the rounding of float32. For a smaller kind, the
#: size is that of the largest one, taken to be between `_LEAST_SIZE` and 1.
_CONSTANT = 1e-6
_LEAST_SIZE = 0.01
#: An axis holds pixels or features, and not separate quantities, if it is this long. Quantities
#: usually lie along the last axis, so that one must be longer.
_MANY_KINDS = 9
_MANY_LAST_KINDS = 32
#: A unit seldom fires if this share of its values is zero.
_SELDOM_FIRES = 0.9
#: The error that a faint kind may have, as a share of the median kind's variation.
_FAINT_SHARE = 0.1
#: An error of this share of an autoencoder's own adds a quarter to its mean square.
_SHARE_OF_MISS = 0.5


def judge_values(
    comparison: Comparison, untrained: bool
) -> tuple[ValueLoss | None, Finding | None]:
    """The kind that loses most, and the fault if a kind breaks the rule."""
    # Indices and logarithms of probabilities only state decisions.
    if any(node.kind in ("ARG_MAX", "LOG_SOFTMAX") for node in comparison.last_operators):
        return None, None
    # Training changes how much an output varies, but it does not change a rescaling.
    by_size = untrained and not any(map(is_rescaled, comparison.last_operators))
    losses = [
        _worst_of(kinds, comparison, by_size) for kinds in divisions(comparison.expected.shape[1:])
    ]
    # A whole column is a better name for a fault than the worst of the values in it.
    for loss in losses:
        if loss.share > _MOST_ERROR:
            return loss, _fault(comparison, loss)
    return max(losses, key=lambda loss: loss.share), None


def _worst_of(kinds: Kinds, comparison: Comparison, by_size: bool) -> ValueLoss:
    expected = kinds.split(comparison.expected).astype(np.float64)
    variation = expected.std(axis=(0, 2))
    size = _rms(expected)
    # Rounding to an int8 step costs this much, even if these samples happen to lie on the steps.
    rounding = comparison.step / math.sqrt(12)
    error = np.maximum(_rms_error(kinds.split(comparison.actual) - expected), rounding)

    # A constant has nothing to lose, and nor has a value that misses its target in float already.
    largest = np.clip(size.max(), _LEAST_SIZE, 1)
    matters = variation > _CONSTANT * np.maximum(size, largest)
    if comparison.targets is not None:
        matters &= _explained(expected, kinds.split(comparison.targets)) > EXPLAINED

    harmless = _harmless_error(kinds, comparison, expected, variation[matters], by_size)
    yardstick = np.maximum(size if by_size else variation, harmless / _MOST_ERROR)
    judged = np.full_like(error, rounding) if by_size else error
    shares = np.divide(judged, yardstick, out=np.zeros_like(error), where=matters)
    worst = int(shares.argmax())
    return ValueLoss(
        name=kinds.name(comparison.name, worst),
        low=float(expected[:, worst].min()),
        high=float(expected[:, worst].max()),
        variation=float(variation[worst]),
        error=float(error[worst]),
        share=float(shares[worst]),
        others=max(int(np.sum(shares > _MOST_ERROR)) - 1, 0),
    )


def _harmless_error(
    kinds: Kinds, comparison: Comparison, expected: Array, variations: Array, by_size: bool
) -> Array:
    """For each kind, an error that passes however little the kind varies."""
    count = expected.shape[1]
    harmless = np.zeros(count)
    # A pixel at the border of an image, or a unit that seldom fires, may be faint. A value that
    # predicts a target of its own is a quantity, however faint it is.
    targets = comparison.truth.targets
    if len(variations) and (targets is None or not comparison.predicts(targets)):
        is_one_of_many = count >= (_MANY_LAST_KINDS if kinds.is_last else _MANY_KINDS)
        may_be_faint = is_one_of_many | (np.mean(expected == 0, axis=(0, 2)) > _SELDOM_FIRES)
        median = np.percentile(variations, 50, method="lower")
        harmless[may_be_faint] = min(_FAINT_SHARE * median, TIED_PROBABILITY)
    if comparison.has_probabilities and (by_size or not _is_read_by_value(comparison)):
        harmless[within_unit_range(expected)] = TIED_PROBABILITY
    if count >= _MANY_KINDS and comparison.input is not None:
        # An output that mostly resembles the input is an autoencoder's, read by how far it misses.
        source = kinds.split(comparison.input)
        missed = _rms(expected - source)
        if np.mean(missed < _rms(source) / 2) > 0.5:
            harmless = np.maximum(harmless, _SHARE_OF_MISS * missed)
    return harmless


def _is_read_by_value(comparison: Comparison) -> bool:
    """Whether a probability's small changes matter, and not just the class that it picks."""
    classifier = comparison.classifier
    if classifier is None:
        return comparison.targets is not None
    # A sigmoid that never crosses 0.5, on samples of both classes, must have another threshold.
    never_crosses = len(np.unique(classifier.choices(comparison.expected))) == 1
    has_every_class = all(present_classes(comparison).values())
    return classifier.form is Form.THRESHOLD and never_crosses and has_every_class


def _rms(by_kind: Array) -> Array:
    return np.asarray(np.sqrt(np.mean(np.square(by_kind, dtype=np.float64), axis=(0, 2))))


def _rms_error(errors: Array) -> Array:
    """For each kind, over all but its worst samples."""
    by_sample = np.sort(np.mean(errors**2, axis=2), axis=0)
    kept = max(len(errors) - math.ceil(_WORST_SHARE * len(errors)), 1)
    return np.asarray(np.sqrt(by_sample[:kept].mean(axis=0)))


def _explained(predicted: Array, targets: Array) -> Array:
    """For each kind, the share of the targets' variance that the prediction explains."""
    variance = targets.var(axis=(0, 2), dtype=np.float64)
    missed = (predicted - targets).var(axis=(0, 2), dtype=np.float64)
    unexplained = np.divide(missed, variance, out=np.ones_like(missed), where=variance > 0)
    return np.asarray(1 - unexplained)


def _fault(comparison: Comparison, loss: ValueLoss) -> Finding:
    """Says which value is lost and, if the output's own int8 range is the cause, how."""
    cause = (
        f"{loss.name} spans {_span(loss.low, loss.high)} in float, where it varies by "
        f"{loss.variation:.2g}, and int8 misses it by {loss.error:.2g}"
    )
    if loss.others:
        cause += f" (and likewise {loss.others} more)"
    fault = Finding.breaking(AccuracyRule.VALUES, cause)
    step = comparison.step
    # The output's own steps are not the cause if they are fine enough, or finer than the error.
    if step / math.sqrt(12) <= _MOST_ERROR * loss.variation or step < loss.error:
        return fault
    low = float(comparison.expected.min())
    high = float(comparison.expected.max())
    if {node.kind for node in comparison.last_operators} == {"LOGISTIC"}:
        why = f"an int8 sigmoid has steps of {step:.3g}"
        remedy = "End the model at its logits, ahead of the sigmoid."
    elif max(-low, high) > 2 * max(-loss.low, loss.high):
        why = f"it shares int8 steps of {step:.3g} with values that span {_span(low, high)}"
        remedy = (
            "Give each quantity an output of its own, or scale them alike and undo that after "
            "the model."
        )
    else:
        why = f"an int8 range must reach zero, which makes its steps {step:.3g}"
        remedy = "Have the model give the value less its mean, and add that back after the model."
    return replace(fault, cause=f"{cause}: {why}", remedy=remedy)


def _span(low: float, high: float) -> str:
    """With enough digits to tell the two ends apart."""
    ratio = max(abs(low), abs(high)) / (high - low) if high > low else 1
    digits = 2 + max(math.ceil(math.log10(ratio)), 1)
    return f"{low:.{digits}g} to {high:.{digits}g}"
