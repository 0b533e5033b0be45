"""What is wrong with the inputs: a range that the model does not know, and causes of a loss."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tinykiln.conversion.accuracy import AccuracyReport, AccuracyRule, Comparison, Finding, chance
from tinykiln.conversion.quantize.calibrate import outliers
from tinykiln.conversion.quantize.feed import FEWEST_SPLIT, Feed
from tinykiln.conversion.quantize.original import Leading
from tinykiln.conversion.samples import Preprocessing
from tinykiln.model.graph import Array

Steps = Mapping[str, Preprocessing]
#: For each input, its least and greatest value: an array by sample, bound and channel.
Bounds = Mapping[str, Array]

#: What models are commonly trained on, given 8-bit values and given values up to 1.
_FROM_BYTES = {"0:1": Preprocessing((1 / 255,)), "-1:1": Preprocessing((2 / 255,), (-1.0,))}
_FROM_UNIT = {
    "0:255": Preprocessing((255.0,)),
    "-1:1": Preprocessing((2.0,), (-1.0,)),
    "0:1": Preprocessing((0.5,), (0.5,)),
}
#: The mean and the standard deviation of red, green and blue that torchvision's models take off.
_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_DEVIATION = (0.229, 0.224, 0.225)
#: Samples that stay within this are scaled already.
_UNIT_REACH = 1.5
#: A layer that divides by something between these expects 8-bit values.
_BYTE_DIVISORS = (100, 300)
#: Other ranges are tried if float is less accurate than this.
_GOOD_ACCURACY = 0.85
#: Another range, or another order of the classes, must be this much more accurate.
_CLEAR_GAIN = 0.1
#: A range whose accuracy is within this of the best one's is named too.
_NEAR_TIE = 0.02
_SIGNIFICANCE = 0.0005
#: Renumbering the classes needs this many samples, and must reach this accuracy.
_FEWEST_TO_RENUMBER = 20
_RENUMBERED_ACCURACY = 0.8

_MOST_CHANNELS = 256
_MOST_CLIPPED = 0.05
#: Calibration may span this many times what the measured samples do.
_MOST_WIDER = 8
_FEWEST_STEPS = 16
_NOTABLE_LOSS = 0.02
_SAME_RANGE = "Calibrate on samples in the range that the device will give the model."


def channel_bounds(feed: Feed, steps: Steps, states: Collection[str]) -> Bounds:
    """For each input but the `states`, which take no samples."""
    rows: dict[str, list[tuple[Array, Array]]] = {name: [] for name in feed.dataset.columns}
    for sample in feed.real(steps):
        for name, values in zip(rows, sample, strict=True):
            has_channels = values.ndim > 0 and values.shape[-1] <= _MOST_CHANNELS
            by_channel = values.reshape(-1, values.shape[-1] if has_channels else 1)
            rows[name].append((by_channel.min(axis=0), by_channel.max(axis=0)))
    return {name: np.array(bounds) for name, bounds in rows.items() if name not in states}


def _span(bounds: Array) -> str:
    return f"{bounds.min():.4g} to {bounds.max():.4g}"


def _is_scaled(bounds: Array) -> bool:
    return bool(np.abs(bounds).max() <= _UNIT_REACH)


def scaled_twice(bounds: Bounds, leading: Sequence[Leading]) -> Iterator[Finding]:
    """Finds an input whose first layer expects 8-bit values, and whose samples are scaled."""
    least, most = _BYTE_DIVISORS
    for name, seen in bounds.items():
        layer = next((each for each in leading if each.input == name), None)
        if layer is None or layer.kind != "Rescaling":
            continue
        scale = np.abs(layer.step.scale).max()
        if 1 / most < scale < 1 / least and _is_scaled(seen):
            yield Finding.breaking(
                AccuracyRule.RANGE,
                f"layer '{layer.name}' divides its input by {1 / scale:.4g}, "
                f"yet the samples for it only span {_span(seen)}",
                "The model scales its own input: give it raw values, with no --input-range.",
            )


def wrong_range(
    comparison: Comparison, bounds: Bounds, steps: Steps, predict: Callable[[Steps], Array]
) -> Iterator[Finding]:
    """Tries the float model on the usual other ranges, to see whether it knows one far better."""
    classifier = comparison.classifier
    answers = comparison.answers
    if classifier is None or answers is None or len(bounds) > 1:
        return
    right = classifier.choices(comparison.expected) == answers
    if right.mean() > _GOOD_ACCURACY:
        return
    [(name, seen)] = bounds.items()
    hits = {}
    for trial in _trials(seen, steps.get(name, Preprocessing())):
        outputs = predict({name: trial.step}).reshape(comparison.expected.shape)
        hits[trial] = classifier.choices(outputs) == answers
    best = max(hits, key=lambda trial: float(hits[trial].mean()))
    gained = int(np.sum(hits[best] & ~right))
    lost = int(np.sum(right & ~hits[best]))
    # On another range, an untrained model may just happen to name the commonest class throughout.
    commonest = np.mean([np.bincount(site).max() for site in answers.T]) / len(answers)
    if hits[best].mean() <= max(right.mean(), commonest) + _CLEAR_GAIN:
        return
    if chance.at_least(gained, gained + lost, 0.5) >= _SIGNIFICANCE:
        return
    remedies = [best.remedy]
    for other, its_hits in hits.items():
        if other != best and its_hits.mean() >= hits[best].mean() - _NEAR_TIE:
            # Accuracy cannot tell these apart, and only the user knows how the model was trained.
            remedies.append(
                f"Or was it trained on {other.name}? It gets {its_hits.mean():.0%} on that. "
                f"{other.remedy}"
            )
    yield Finding.breaking(
        AccuracyRule.RANGE,
        f"the samples are in the wrong range: the float model gets {right.mean():.0%} right on "
        f"{_span(seen)}, and {hits[best].mean():.0%} on {best.name}",
        "\n".join(remedies),
    )


class _OtherScaling(NamedTuple):
    """Another way to scale the raw samples, and how a user asks for it."""

    name: str
    step: Preprocessing
    remedy: str


def _trials(bounds: Array, given: Preprocessing) -> Iterator[_OtherScaling]:
    for label, step in (_FROM_UNIT if _is_scaled(bounds) else _FROM_BYTES).items():
        remedy = f"Give 8-bit samples with --input-range {label}, or others with --input-scale."
        yield _OtherScaling(label.replace(":", " to "), given.then(step), remedy)
    if given != Preprocessing():
        remedy = "Leave out --input-range, --input-scale and --input-offset."
        yield _OtherScaling("the raw samples", Preprocessing(), remedy)
    if bounds.shape[-1] == len(_IMAGENET_MEAN):
        yield _imagenet_trial(white=255)
        yield _imagenet_trial(white=1)


def _imagenet_trial(white: int) -> _OtherScaling:
    """`white` is the raw value of a full channel."""
    divisors = [white * deviation for deviation in _IMAGENET_DEVIATION]
    offsets = tuple(
        round(-mean / deviation, 4)
        for mean, deviation in zip(_IMAGENET_MEAN, _IMAGENET_DEVIATION, strict=True)
    )
    scale_text = ",".join(f"1/{divisor:g}" for divisor in divisors)
    offset_text = ",".join(f"{offset:g}" for offset in offsets)
    return _OtherScaling(
        "samples that are normalized as for ImageNet",
        Preprocessing(tuple(1 / divisor for divisor in divisors), offsets),
        f"Give --input-scale {scale_text} --input-offset={offset_text} and no other scaling.",
    )


def class_order(comparison: Comparison | None, classes: tuple[str, ...]) -> tuple[str, ...]:
    """The names in the order that the float model was trained on, if that is plainly another."""
    if not classes or comparison is None:
        return classes
    classifier = comparison.classifier
    answers = comparison.answers
    if classifier is None or answers is None or len(answers) < _FEWEST_TO_RENUMBER:
        return classes
    choices = classifier.choices(comparison.expected)
    usual_choices = np.array(
        [
            np.bincount(choices[answers == label], minlength=1).argmax()
            for label in range(len(classes))
        ]
    )
    if len(set(usual_choices)) < len(classes):
        return classes
    as_named = np.mean(choices == answers)
    renumbered = np.mean(choices == usual_choices[answers])
    if renumbered < max(_RENUMBERED_ACCURACY, as_named + _CLEAR_GAIN):
        return classes
    return tuple(classes[index] for index in np.argsort(usual_choices))


def blaming_four_bits(faults: Iterable[Finding]) -> Iterator[Finding]:
    """The faults of a model that 8-bit weights would serve, with that cause and its remedy."""
    remedy = (
        "Give --weight-bits auto, which keeps 8 bits wherever flash allows, or more samples, or "
        "fine-tune with `tinykiln train --quantization-aware --weight-bits 4`."
    )
    for fault in faults:
        yield replace(fault, remedy=remedy)
    yield Finding("4-bit weights lose this, and 8-bit ones do not", remedy)


def likely_causes(
    report: AccuracyReport, calibration: Feed, calibrated: Bounds, measured: Bounds
) -> Iterator[Finding]:
    """Why int8 differs from float, with the surest cause first."""
    causes: list[Finding] = []
    for name, seen in calibrated.items():
        causes += _unlike_samples(name, seen, measured[name], report.clipped[name])
        if not report.repairs:
            causes += _outlier(seen, calibration)
            causes += _mixed_scales(name, seen)
    if report.calibration_samples < FEWEST_SPLIT // 2 and report.held_out:
        few = f"there were only {report.calibration_samples} samples to calibrate on"
        causes.append(Finding(few, "Give a few hundred."))
    yield from causes
    # A layer is blamed only where nothing else explains the loss.
    if causes or any(finding.remedy for finding in report.findings):
        return
    for layer in report.worst_layers(1):
        if layer.added_loss >= _NOTABLE_LOSS and layer.name not in calibrated:
            yield Finding(
                f"layer '{layer.name}' loses most, adding {layer.added_loss:.0%}",
                "Bound its values with ReLU6 or normalization, or train with quantization "
                "awareness.",
            )


def _is_wild(bounds: Array) -> Array:
    return outliers(bounds.reshape(len(bounds), -1))


def _unlike_samples(name: str, seen: Array, measured: Array, clipped: float) -> Iterator[Finding]:
    if clipped > _MOST_CLIPPED:
        yield Finding(
            f"{clipped:.0%} of '{name}' is clipped: it was calibrated on {_span(seen)}, "
            f"and measured on {_span(measured)}",
            _SAME_RANGE,
        )
    if np.ptp(seen[~_is_wild(seen)]) > _MOST_WIDER * np.ptp(measured):
        yield Finding(
            f"'{name}' was calibrated on {_span(seen)}, and measured on only {_span(measured)}",
            _SAME_RANGE,
        )


def _outlier(seen: Array, feed: Feed) -> Iterator[Finding]:
    wild = _is_wild(seen)
    if wild.any():
        first = int(wild.argmax())
        yield Finding(
            f"sample {feed.indices[first]} of {feed.dataset.name} is an outlier: "
            f"it spans {_span(seen[first])}, and most span {_span(seen[~wild])}",
            "Remove or clip such samples, or compress their range ahead of the model.",
        )


def _mixed_scales(name: str, seen: Array) -> Iterator[Finding]:
    usual = seen[~_is_wild(seen)]
    spans = usual.max(axis=(0, 1)) - usual.min(axis=(0, 1))
    if not spans.any():
        return
    narrowest = int(np.where(spans > 0, spans, np.inf).argmin())
    int8_span = max(usual.max(), 0) - min(usual.min(), 0)
    steps = 255 * spans[narrowest] / int8_span
    if steps < _FEWEST_STEPS:
        yield Finding(
            f"the features of '{name}' share one scale, from {_span(usual)}, which leaves "
            f"feature {narrowest} ({_span(usual[..., narrowest])}) {steps:.2g} of 255 steps",
            "Start the model with a Normalization layer, which tinykiln then moves out of it.",
        )
