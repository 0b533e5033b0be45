"""The likely causes of a bad quantization, and faults that agreement alone would not show."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from tinykiln.conversion.accuracy import AccuracyReport, Comparison, Finding
from tinykiln.conversion.keras.trace import Leading
from tinykiln.conversion.quantize.calibrate import outliers
from tinykiln.conversion.quantize.feed import FEWEST_SPLIT, Feed
from tinykiln.conversion.samples import Preprocessing
from tinykiln.model.graph import Array

Steps = Mapping[str, Preprocessing]

#: What models are commonly trained on, given 8-bit values and given values up to 1.
_FROM_BYTES = {"0:1": Preprocessing((1 / 255,)), "-1:1": Preprocessing((2 / 255,), (-1.0,))}
_FROM_UNIT = {
    "0:255": Preprocessing((255.0,)),
    "-1:1": Preprocessing((2.0,), (-1.0,)),
    "0:1": Preprocessing((0.5,), (0.5,)),
}
_FEWEST_TARGETS = 20
_FEW_VALUES = 8
_SCALE_ALIKE = "Train on targets that are centred and scaled alike, and undo that after the model."
_SAME_RANGE = "Calibrate on samples in the range that the device will give the model."


def channel_bounds(feed: Feed, steps: Steps) -> dict[str, Array]:
    """For each input: by sample, its least and greatest value in each channel."""
    rows = [
        [
            (flat.min(axis=0), flat.max(axis=0))
            for flat in (x.reshape(-1, _channels(x)) for x in sample)
        ]
        for sample in feed.real(steps)
    ]
    return dict(zip(feed.dataset.columns, map(np.array, zip(*rows, strict=True)), strict=True))


def _channels(values: Array) -> int:
    return values.shape[-1] if values.ndim and values.shape[-1] <= 256 else 1


def _span(bounds: Array) -> str:
    return f"{bounds.min():.4g} to {bounds.max():.4g}"


def scaled_twice(bounds: Mapping[str, Array], leading: Sequence[Leading]) -> Iterator[Finding]:
    """Looks at the first layer on each input."""
    for layer in {each.input: each for each in reversed(leading)}.values():
        scale, seen = max(map(abs, layer.step.scale)), bounds[layer.input]
        if layer.kind == "Rescaling" and 1 / 300 < scale < 1 / 100 and abs(seen).max() <= 1.5:
            yield Finding(
                f"layer '{layer.name}' divides its input by {1 / scale:.4g}, "
                f"yet the samples for it only span {_span(seen)}",
                "The model scales its own input: give it raw values, with no --input-range.",
                fatal=True,
            )


def wrong_range(
    comparison: Comparison,
    bounds: Mapping[str, Array],
    steps: Steps,
    predict: Callable[[Steps], Array],
) -> Iterator[Finding]:
    """Tries the float model on the usual other ranges, to see whether it knows one far better."""
    labels = np.asarray(comparison.labels)

    def hits(outputs: Array) -> Array:
        return np.asarray(comparison.choices(outputs)[:, 0] == labels)

    right = hits(comparison.expected)
    if len(bounds) > 1 or right.mean() > 0.85:
        return
    [(name, seen)] = bounds.items()
    trials = {
        label: hits(predict({name: steps.get(name, Preprocessing()).then(step)}))
        for label, step in (_FROM_UNIT if abs(seen).max() <= 1.5 else _FROM_BYTES).items()
    }
    label, better = max(trials.items(), key=lambda trial: float(trial[1].mean()))
    gained, lost = np.count_nonzero(better & ~right), np.count_nonzero(right & ~better)
    # On another range, an untrained model may just happen to name the commonest class throughout.
    to_beat = max(right.mean(), np.unique_counts(labels).counts.max() / len(labels))
    if better.mean() > to_beat + 0.1 and gained - lost > 3.5 * math.sqrt(gained + lost):
        yield Finding(
            f"the samples are in the wrong range: the float model gets {right.mean():.0%} right on "
            f"{_span(seen)}, and {better.mean():.0%} on {label.replace(':', ' to ')}",
            f"Give 8-bit samples with --input-range {label}, or others with --input-scale.",
            fatal=True,
        )


def class_order(comparison: Comparison, classes: tuple[str, ...]) -> tuple[str, ...]:
    """The names in the order that the float model was trained on, if that is plainly another."""
    labels, count = comparison.labels, comparison.class_count
    if labels is None or len(labels) < _FEWEST_TARGETS or not 0 < count == len(classes):
        return classes
    picks = comparison.choices(comparison.expected)[:, 0]
    usual = np.array([np.bincount(picks[labels == c], minlength=1).argmax() for c in range(count)])
    right, renumbered = np.mean(picks == labels), np.mean(picks == usual[labels])
    if len(set(usual)) < count or renumbered < max(0.8, right + 0.1):
        return classes
    return tuple(classes[index] for index in np.argsort(usual))


def lost_classes(comparison: Comparison) -> Iterator[Finding]:
    """A rare class can vanish, as an alarm's would, while agreement over all samples stays high."""
    if not comparison.class_count:
        return
    picks = comparison.choices(comparison.expected)[:, 0]
    for choice in np.unique(picks):
        kept = comparison.agrees[picks == choice]
        if len(kept) >= 5 and kept.mean() < 0.3:
            yield Finding(
                f"int8 finds class {choice} of '{comparison.name}' in {kept.sum():.0f} "
                f"of the {len(kept)} samples where float does",
                "Calibrate on more samples of that class.",
                fatal=True,
            )


def lost_resolution(comparison: Comparison, targets: Array) -> Iterator[Finding]:
    """A value that varies little beside its offset, or beside the others, gets few int8 steps.

    An untrained model's do too, so only a value that float predicts well counts.
    """
    if len(targets) < _FEWEST_TARGETS:
        return
    expected, actual, targets = (
        np.reshape(each, (-1, comparison.expected.shape[-1])).astype(np.float64)
        for each in (comparison.expected, comparison.actual, targets)
    )
    # Medians, so that a wild sample neither hides a loss nor makes one.
    spread, before, after = (
        np.median(abs(guess - targets), axis=0)
        for guess in (np.median(targets, axis=0), expected, actual)
    )
    lost = (before < spread / 2) & (after > before + spread / 4)
    # Among the many values of an autoencoder, a few faint ones are no loss.
    if lost.mean() >= 0.1:
        index = int(lost.argmax())
        yield Finding(
            f"value {index} of '{comparison.name}' typically misses its target by "
            f"{after[index]:.3g} in int8 and {before[index]:.3g} in float, "
            f"and the target varies by only {spread[index]:.3g}",
            _SCALE_ALIKE,
            fatal=True,
        )


def dwarfed(comparison: Comparison) -> Iterator[Finding]:
    """With no targets to judge by: one of a few quantities in a far smaller unit than another."""
    expected, tensor = comparison.expected.reshape(len(comparison.expected), -1), comparison.tensor
    # A probability that stays near zero is no loss.
    few = tensor.size <= _FEW_VALUES and len(tensor.scales) and abs(expected).max() > 1
    if not few or len(expected) < _FEWEST_TARGETS:
        return
    spans = np.ptp(expected, axis=0)
    for index in np.flatnonzero((spans > 0) & (spans < min(4 * tensor.scale, spans.max() / 50))):
        yield Finding(
            f"value {index} of '{comparison.name}' varies by only {spans[index]:.3g}, "
            f"and shares int8 steps of {tensor.scale:.3g} with larger ones",
            _SCALE_ALIKE,
            fatal=True,
        )


def likely_causes(
    report: AccuracyReport, feed: Feed, bounds: Mapping[str, Array], measured: Mapping[str, Array]
) -> Iterator[Finding]:
    """The surest first. `bounds` are those of `feed`, the samples that were calibrated on."""
    for name, seen in bounds.items():
        if report.clipped[name] > 0.05:
            yield Finding(
                f"{report.clipped[name]:.0%} of '{name}' is clipped: it was calibrated on "
                f"{_span(seen)}, and measured on {_span(measured[name])}",
                _SAME_RANGE,
            )
        wild = outliers(seen.reshape(len(seen), -1))
        if np.ptp(seen[~wild]) > 8 * np.ptp(measured[name]):
            yield Finding(
                f"'{name}' was calibrated on {_span(seen)}, and measured on only "
                f"{_span(measured[name])}",
                _SAME_RANGE,
            )
        if wild.any() and not report.repairs:
            yield Finding(
                f"sample {feed.indices[int(wild.argmax())]} of {feed.dataset.name} is an outlier: "
                f"it spans {_span(seen[wild.argmax()])}, and most span {_span(seen[~wild])}",
                "Remove or clip such samples, or compress their range ahead of the model.",
            )
        usual = seen[~wild]
        spans = usual.max(axis=(0, 1)) - usual.min(axis=(0, 1))
        narrowest = int(np.where(spans > 0, spans, np.inf).argmin())
        steps = 255 * spans[narrowest] / (max(usual.max(), 0) - min(usual.min(), 0))
        if steps < 16 and not report.repairs:
            yield Finding(
                f"the features of '{name}' share one scale, from {_span(usual)}, which leaves "
                f"feature {narrowest} ({_span(usual[..., narrowest])}) {steps:.2g} of 255 steps",
                "Start the model with a Normalization layer, which tinykiln then moves out of it.",
            )
    if report.calibration_samples < FEWEST_SPLIT // 2 and report.held_out:
        yield Finding(
            f"there were only {report.calibration_samples} samples to calibrate on",
            "Give a few hundred.",
        )
    for layer in report.worst_layers(1):
        yield Finding(
            f"layer '{layer.name}' loses most, with an error of {layer.error:.0%}",
            "Bound its values with ReLU6 or normalization, or train with quantization awareness.",
        )
