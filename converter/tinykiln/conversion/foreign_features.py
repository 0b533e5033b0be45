"""A model that is given a front end by `--features` may have been trained on other features.

It then runs, and validates to the byte, but its answers mean nothing. What shows that is the range
of an int8 input, or the accuracy of a float model.
"""

from tinykiln.conversion.accuracy.report import AccuracyRule, Classification, Finding
from tinykiln.features.settings import FrontEnd, FrontEndKind
from tinykiln.model.graph import Tensor

#: About the least and the greatest real value of each kind.
_SPANS: dict[FrontEndKind, tuple[int, int]] = {
    "logmel": (0, 15),
    "mfcc": (-20, 90),
    "microfrontend": (0, 26),
    "spectrum": (0, 15),
}
#: Features can fill this share of an input that was calibrated on them, even if it is symmetric.
_LEAST_FILLED = 0.45
#: Such an input also reaches this share of their greatest value, even if all its sound was quiet.
_LEAST_REACHED = 1 / 8
#: These are shares of the way from guessing to getting every class right.
_LEAST_SKILL = 1 / 3
_CONVINCING_SKILL = 0.75
_FEWEST_SAMPLES = 20

_REMEDY = (
    "Train it on this front end, with `tinykiln train` or with features_of (docs/sound.md). Or "
    "leave out --features, and give it the features that it knows."
)


def range_fault(front_end: FrontEnd, tensor: Tensor) -> Finding | None:
    """Whether an int8 input was plainly calibrated on other values than the front end makes."""
    least, most = _SPANS[front_end.kind]
    low = (-128 - tensor.zero_point) * tensor.scale
    high = (127 - tensor.zero_point) * tensor.scale
    filled = (min(high, most) - max(low, least)) / (high - low)
    if filled >= _LEAST_FILLED and high >= _LEAST_REACHED * most:
        return None
    return Finding.breaking(
        AccuracyRule.RANGE,
        f"its input runs from {low:.3g} to {high:.3g}, and {front_end.kind} gives about {least} "
        f"to {most}, so it was trained on other features",
        _REMEDY,
    )


def accuracy_fault(front_end: FrontEnd, scores: Classification | None) -> Finding | None:
    """Whether a float model does little better than guessing."""
    skill = _skill(scores)
    if scores is None or skill is None or skill >= _LEAST_SKILL:
        return None
    return Finding.breaking(
        AccuracyRule.RANGE,
        f"the float model gets only {scores.float_accuracy:.0%} right on {front_end.kind}, so it "
        "was trained on other features, or has its classes in another order",
        f"{_REMEDY} --class-names gives the order.",
    )


def doubt(name: str, front_end: FrontEnd, scores: Classification | None = None) -> str | None:
    """A warning, unless the front end is one that others use too, or the model clearly knows it."""
    if front_end.kind == "microfrontend" or (_skill(scores) or 0) >= _CONVINCING_SKILL:
        return None
    return (
        f"{name} does not record what features it was trained on. tinykiln's {front_end.kind} "
        "differs from librosa's, TensorFlow's and Edge Impulse's, and a model that was trained on "
        "those will give wrong answers; check its accuracy on labelled sound"
    )


def _skill(scores: Classification | None) -> float | None:
    """0 for guessing and 1 for no error, however unequal the classes are. None if it is unknown."""
    if scores is None or sum(map(sum, scores.float_confusion)) < _FEWEST_SAMPLES:
        return None
    recalls = [1 - rate for rate in scores.float_false_negative_rates if rate is not None]
    if len(recalls) < 2:
        return None
    guessing = 1 / len(recalls)
    return (sum(recalls) / len(recalls) - guessing) / (1 - guessing)
