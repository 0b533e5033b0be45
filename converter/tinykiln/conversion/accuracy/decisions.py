"""The rule for decisions: those that float makes are counted class by class.

Each kind of output makes these decisions.

- A softmax, or logits that the labels fit or that the model's loss declares: the top class of each
  sample or pixel.
- Sigmoids, alone or joined to other values: for each kind of value, whether it is over 0.5.
- Single or multi-label logits with labels of 0 and 1: whether each is over 0.
- `argmax`: the index.
- A flat output that may be logits: as for anything else, and the top value of all the samples
  together.
- Anything else: it may be logits: the top value along the last axis, or the sign, where the margin
  is over half the variation.

A changed decision is excused if the two classes were tied in float. A tie is never wider than a
quarter of the model's usual margin, and is no excuse where the label says that float was right.

A flat output with no labels, targets or declared loss may be a classifier's logits, as it usually
is in a model from PyTorch. So it fails if int8 changes its top value, beyond a tie, in over a fifth
of the samples. This spares values that rise and fall together, as a forecast's do, unless they have
both signs and usually span 1 or more. Targets spare any regression.
"""

from collections.abc import Callable, Iterator

import numpy as np

from tinykiln.conversion.accuracy import chance
from tinykiln.conversion.accuracy.classifier import Classifier, Form
from tinykiln.conversion.accuracy.compare import TIED_PROBABILITY, Comparison, shortfall
from tinykiln.conversion.accuracy.kinds import divisions, within_unit_range
from tinykiln.conversion.accuracy.report import AccuracyRule, ClassLoss, Finding
from tinykiln.model.graph import Array

#: int8 may lose this share of float's decisions for a class.
_MOST_LOST = 0.2
#: Of int8's own decisions for a class, this share may be ones that float does not make.
_MOST_ADDED = 2 / 3
#: A greater share is a fault only if chance would give it to some class less often than this,
#: even if every class were right at the limit.
_SIGNIFICANCE = 0.15
#: However close a model's scores are, a margin over this share of its usual one is no tie.
_SHARE_OF_USUAL_MARGIN = 0.25
#: A usual margin under this many int8 steps explains lost decisions.
_NARROW_STEPS = 4
#: Where values may or may not be logits, only a margin of this share of their variation counts.
_SHARE_OF_VARIATION = 0.5
#: A classifier whose logits usually span less than this finds no class much likelier than another.
_LEAST_SPREAD_OF_LOGITS = 1.0


def judge_decisions(
    comparison: Comparison, untrained: bool
) -> tuple[ClassLoss | None, Finding | None]:
    """The class that loses most, and the fault if a class breaks the rule."""
    losses = list(_losses(comparison, untrained))
    suspects = [loss for loss in losses if _is_over_limit(loss)]
    # The more classes there are, the more often chance gives one of them a poor count.
    broken = [loss for loss in suspects if _probability(loss) < _SIGNIFICANCE / len(losses)]
    if broken:
        worst = max(broken, key=lambda loss: (loss.share, loss.lost + loss.added))
        return worst, _fault(comparison, worst)
    if comparison.classifier is None:
        return None, None
    return max(losses, key=lambda loss: (loss.share, -loss.decisions)), None


def _fault(comparison: Comparison, loss: ClassLoss) -> Finding:
    classifier = comparison.classifier
    if classifier is None and _resembles_logits(comparison):
        return Finding.breaking(
            AccuracyRule.DECISIONS,
            f"{_described(loss)}, which matters if these are the logits of a classifier",
            "Give the samples their labels, or their targets if the model is a regression.",
        )
    if classifier and classifier.probabilities:
        margin = _usual_margin(classifier.scores(comparison.expected))
        if margin < _NARROW_STEPS * comparison.step:
            return Finding.breaking(
                AccuracyRule.DECISIONS,
                f"{_described(loss)}: the two likeliest classes are usually {margin:.2g} apart, "
                f"and int8 has steps of {comparison.step:.2g}",
                "End the model at its logits, ahead of the softmax or sigmoid, or train it until "
                "it is surer.",
            )
    return Finding.breaking(AccuracyRule.DECISIONS, _described(loss))


def _usual_margin(scores: Array) -> float:
    best_two = np.partition(scores, -2, axis=-1)[..., -2:]
    return float(np.median(np.ptp(best_two, axis=-1)))


def _described(loss: ClassLoss) -> str:
    if loss.share > _MOST_LOST:
        kept = loss.decisions - loss.lost
        return f"int8 finds {loss.name} in {kept} of the {loss.decisions} cases where float does"
    return (
        f"int8 finds {loss.name} in {loss.added} cases where float does not, and float finds it "
        f"in only {loss.decisions}"
    )


def _is_over_limit(loss: ClassLoss) -> bool:
    return loss.share > _MOST_LOST or loss.added > _MOST_ADDED * _int8_decisions(loss)


def _int8_decisions(loss: ClassLoss) -> int:
    return loss.decisions - loss.lost + loss.added


def _probability(loss: ClassLoss) -> float:
    """How often chance would give such counts to a class that is just within the limits."""
    return min(
        chance.at_least(loss.lost, loss.decisions, _MOST_LOST),
        chance.at_least(loss.added, _int8_decisions(loss), _MOST_ADDED),
    )


def _losses(comparison: Comparison, untrained: bool) -> Iterator[ClassLoss]:
    classifier = comparison.classifier
    if classifier:
        changed = _changed(comparison, classifier, untrained)
        yield from _by_class(comparison, classifier, changed)
        if classifier.form is Form.THRESHOLD and classifier.sites > 1:
            threshold = 0.5 if classifier.probabilities else 0.0
            changed = changed.reshape(comparison.expected.shape)
            yield from _by_kind(comparison, threshold, changed, lambda by_kind: True)
    elif comparison.has_probabilities:
        crossed = (comparison.expected > 0.5) != (comparison.actual > 0.5)
        is_clear = np.abs(comparison.expected - 0.5) > TIED_PROBABILITY
        yield from _by_kind(comparison, 0.5, crossed & is_clear, within_unit_range)
    elif not untrained:
        yield from _as_logits(comparison)


def _changed(comparison: Comparison, classifier: Classifier, untrained: bool) -> Array:
    """For each sample and site, whether int8 changes a decision that was more than a tie."""
    changed = comparison.changed(classifier)
    if untrained or classifier.form is Form.INDEX:
        return changed
    scores = classifier.scores(comparison.expected)
    chosen = classifier.choices(comparison.actual)
    changed |= shortfall(scores, chosen) > _SHARE_OF_USUAL_MARGIN * _usual_margin(scores)
    if comparison.answers is not None:
        # Where the labels say that float is right, the narrowest margin is no tie.
        float_right = classifier.choices(comparison.expected) == comparison.answers
        changed |= float_right & (chosen != comparison.answers)
    return changed


def _as_logits(comparison: Comparison) -> Iterator[ClassLoss]:
    """Any output may be logits that have no labels. A sound regression keeps these choices too."""
    expected = comparison.expected
    actual = comparison.actual
    resembles_logits = _resembles_logits(comparison)
    # What all the classes of a sample have in common decides nothing.
    deciding = _contrasts(expected) if resembles_logits else expected
    tie = _SHARE_OF_VARIATION * np.sqrt(_variance(deciding))
    tie = max(tie, comparison.step)
    width = expected.shape[-1]
    if width == 1:
        guess = Classifier(Form.THRESHOLD, 2, comparison.tensor.size, False)
    else:
        guess = Classifier(Form.SCORES, width, comparison.tensor.size // width, False)
    changed = shortfall(guess.scores(expected), guess.choices(actual)) > tie
    yield from _by_class(comparison, guess, changed)
    if resembles_logits:
        # Many narrow margins are lost only by a wrecked model, though each alone may be a tie.
        lost = int(comparison.changed(guess).sum())
        yield ClassLoss(f"the top value of '{comparison.name}'", len(expected), lost, 0)


def _resembles_logits(comparison: Comparison) -> bool:
    """Whether an output that nothing else explains could be a score for each class.

    The values of a forecast rise and fall together, and which is the highest means nothing. So
    values like that count only if they have both signs, and differ as much as logits do.
    """
    values = comparison.expected
    is_flat = 1 < values.shape[-1] == comparison.tensor.size
    if not is_flat or comparison.has_probabilities or comparison.targets is not None:
        return False
    if _variance(_contrasts(values)) > _variance(values) / 4:
        return True
    spread = np.median(np.ptp(values, axis=-1))
    return bool(values.min() < 0 < values.max() and spread >= _LEAST_SPREAD_OF_LOGITS)


def _contrasts(values: Array) -> Array:
    return np.asarray(values - values.mean(axis=-1, keepdims=True))


def _variance(values: Array) -> float:
    """That of each value from sample to sample, on average."""
    return float(values.var(axis=0, dtype=np.float64).mean())


def _by_class(
    comparison: Comparison, classifier: Classifier, changed: Array
) -> Iterator[ClassLoss]:
    float_choices = classifier.choices(comparison.expected)
    int8_choices = classifier.choices(comparison.actual)
    decisions = np.bincount(float_choices.ravel(), minlength=classifier.classes)
    lost = np.bincount(float_choices[changed], minlength=classifier.classes)
    added = np.bincount(int8_choices[changed], minlength=classifier.classes)
    names = classifier.names(comparison.truth)
    for label in np.flatnonzero(decisions + added):
        name = f"class {names[label]} of '{comparison.name}'"
        yield ClassLoss(name, int(decisions[label]), int(lost[label]), int(added[label]))


def _by_kind(
    comparison: Comparison,
    threshold: float,
    changed: Array,
    has_threshold: Callable[[Array], Array | bool],
) -> Iterator[ClassLoss]:
    """For each kind of value, being over the threshold is one class, and being under another."""
    for kinds in divisions(comparison.expected.shape[1:]):
        expected = kinds.split(comparison.expected)
        crossed = kinds.split(changed)
        is_over = expected > threshold
        for side, on_side in (("over", is_over), ("under", ~is_over)):
            decisions = on_side.sum(axis=(0, 2))
            lost = (crossed & on_side).sum(axis=(0, 2))
            added = (crossed & ~on_side).sum(axis=(0, 2))
            for kind in np.flatnonzero((lost + added > 0) & has_threshold(expected)):
                name = f"{kinds.name(comparison.name, int(kind))} {side} {threshold:g}"
                yield ClassLoss(name, int(decisions[kind]), int(lost[kind]), int(added[kind]))
