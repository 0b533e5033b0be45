"""The measurements of an int8 model against its float original. Shares run from 0 to 1."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

Matrix = tuple[tuple[int, ...], ...]

_MOST_CLASSES_SHOWN = 20
_LAYERS_SHOWN = 5
_NAMES_SHOWN = 5
_LINE_WIDTH = 80
_SHORTEST_HEADING = 6
_NOTABLY_CLIPPED = 0.01


class AccuracyRule(StrEnum):
    """The rules that a conversion must keep, by the names that `--accept` takes."""

    RANGE = "range"
    COVERAGE = "coverage"
    VALUES = "values"
    DECISIONS = "decisions"
    ACCURACY = "accuracy"
    AGREEMENT = "agreement"


@dataclass(frozen=True)
class ValueLoss:
    """What int8 does to one kind of value in an output, such as one column."""

    name: str
    #: Its least and greatest value in float, and its standard deviation.
    low: float
    high: float
    variation: float
    #: Its RMS error in int8.
    error: float
    #: The error as a share of the variation, or of the least variation that matters.
    share: float
    #: How many other kinds along the same axis are over the limit.
    others: int


@dataclass(frozen=True)
class ClassLoss:
    """What int8 does to the decisions for one class. Near ties count as kept."""

    name: str
    #: How often float decides for the class, and how many of those decisions int8 changes.
    decisions: int
    lost: int
    #: How often int8 decides for the class where float does not.
    added: int

    @property
    def share(self) -> float:
        return self.lost / self.decisions if self.decisions else 0.0


@dataclass(frozen=True)
class Output:
    name: str
    #: The share of samples on which the two models agree, where a near tie agrees either way.
    agreement: float
    #: The share with the very same top class, for a classifier.
    same_class: float | None
    rms_error: float
    max_error: float
    worst_value: ValueLoss | None = None
    worst_class: ClassLoss | None = None
    #: The classes that no measured sample is of. The other figures say nothing about them.
    missing_classes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Classification:
    """A confusion matrix has a row for each true class, and a column for each predicted one."""

    classes: tuple[str, ...]
    float_accuracy: float
    int8_accuracy: float
    float_confusion: Matrix
    int8_confusion: Matrix
    #: None for a class that has no samples.
    float_false_negative_rates: tuple[float | None, ...]
    int8_false_negative_rates: tuple[float | None, ...]
    #: The samples that only float, or only int8, gets right. For a model with state, they are
    #: the recordings of which the one gets more right than the other.
    lost: int
    gained: int

    @property
    def drop(self) -> float:
        return self.float_accuracy - self.int8_accuracy


@dataclass(frozen=True)
class LayerError:
    name: str
    #: RMS error as a share of the float values' RMS, and how much of that is new at this layer.
    error: float
    added: float
    #: The error that goes on to reach an output, as a share of the float values' variation, and
    #: how much of that is new at this layer.
    loss: float = 0.0
    added_loss: float = 0.0


@dataclass(frozen=True)
class Finding:
    """Something wrong with the data or the model, and what to do about it."""

    cause: str
    remedy: str
    #: Whether it fails the conversion, unless its rule is accepted. The others are likely causes.
    fatal: bool = False
    rule: AccuracyRule | None = None

    @classmethod
    def breaking(cls, rule: AccuracyRule, cause: str, remedy: str = "") -> "Finding":
        return cls(cause, remedy, fatal=True, rule=rule)


@dataclass(frozen=True)
class AccuracyReport:
    calibration_samples: int
    samples: int
    #: Whether the samples measured were kept apart from those used to calibrate.
    held_out: bool
    outputs: tuple[Output, ...]
    classification: Classification | None
    #: In the order that they run.
    layers: tuple[LayerError, ...]
    #: The share of each input's values that lie outside its int8 range.
    clipped: dict[str, float]
    repairs: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    #: Whether the weights are as an initializer left them, so that there is little to lose.
    untrained: bool = False
    #: Whole sentences about the samples, such as that their labels were not used.
    warnings: tuple[str, ...] = ()
    #: For each input that takes state, the output that was copied to it from step to step.
    states: dict[str, str] = field(default_factory=dict)
    #: For each layer with weights, by name, how many bits they have.
    weight_bits: dict[str, int] = field(default_factory=dict)
    #: Whether the original was an int8 model, which every figure for "float" is then of.
    requantized: bool = False

    @property
    def agreement(self) -> float:
        return min(output.agreement for output in self.outputs)

    def as_dict(self) -> dict[str, Any]:
        return {"agreement": self.agreement, **asdict(self)}

    def worst_layers(self, count: int = _LAYERS_SHOWN) -> list[LayerError]:
        ranked = sorted(self.layers, key=lambda layer: (-layer.added_loss, -layer.added))
        return ranked[:count]

    def summary(self, *, in_full: bool = True) -> list[str]:
        """Unless it is `in_full`, it has only agreement, accuracy and what a user must act on."""
        which = "held-out samples"
        if not self.held_out:
            which = "of the same samples (too few samples or recordings to hold some out)"
        lines = [
            f"int8 against float: calibrated on {self.calibration_samples}, "
            f"measured on {self.samples} {which}"
        ]
        if self.requantized:
            lines.append("  original   it was int8 already, and stands for float in these figures")
        if 4 in self.weight_bits.values():
            lines.append(f"  weights    {self._narrow_layers()}")
        for output in self.outputs:
            lines += _output_lines(output, in_full)
        if scores := self.classification:
            points = 100 * (scores.int8_accuracy - scores.float_accuracy)
            lines.append(
                f"  accuracy   {scores.float_accuracy:.1%} float, {scores.int8_accuracy:.1%} int8 "
                f"({points:+.1f} points)"
            )
        for name, share in self.clipped.items():
            if in_full or share >= _NOTABLY_CLIPPED:
                lines.append(f"  clipped    {share:.2%} of '{name}'")
        for name, source in self.states.items():
            lines.append(f"  state      copy the bytes of '{source}' to '{name}' after each invoke")
        for repair in self.repairs:
            lines.append(f"  repaired   {repair}")
        if self.untrained:
            lines.append("  untrained  the weights are initial ones: check again after training")
        return lines

    def _narrow_layers(self) -> str:
        wide = [name for name, bits in self.weight_bits.items() if bits != 4]
        count = len(self.weight_bits)
        text = f"4 bits in {count - len(wide)} of {count} layers"
        return f"{text}, and 8 in {listed(wide)}" if wide else text

    def details(self) -> list[str]:
        rows: list[tuple[str, ...]] = [("", "adds", "loss")]
        for layer in self.worst_layers():
            rows.append((layer.name, f"{layer.added_loss:+.1%}", f"{layer.loss:.1%}"))
        lines = ["layers that lose most:", *table(rows)] if self.layers else []
        if self.classification:
            lines += _false_negative_table(self.classification)
            lines += self.confusion_tables()
        return lines

    def confusion_tables(self) -> list[str]:
        """Those of the float and the int8 model, if there are few enough classes to show."""
        scores = self.classification
        if scores is None or len(scores.classes) > _MOST_CLASSES_SHOWN:
            return []
        width = max(_SHORTEST_HEADING, _LINE_WIDTH // (len(scores.classes) + 1) - 2)
        lines = []
        for model, matrix in (("float", scores.float_confusion), ("int8", scores.int8_confusion)):
            rows = [("", *(name[:width] for name in scores.classes))]
            for name, counts in zip(scores.classes, matrix, strict=True):
                rows.append((name, *(str(count) if count else "." for count in counts)))
            lines += [f"{model} confusion, a row for each true class:", *table(rows)]
        return lines


def _output_lines(output: Output, in_full: bool) -> list[str]:
    lines = [f"  agreement  {output.agreement:.1%} on '{output.name}'"]
    if output.missing_classes:
        lines.append(f"  coverage   not measured: class {listed(output.missing_classes)}")
    if not in_full:
        return lines
    figures = f"RMS error {output.rms_error:.3g}, largest {output.max_error:.3g}"
    if output.same_class is not None:
        figures = f"same class {output.same_class:.1%}, {figures}"
    lines[0] += f" ({figures})"
    if value := output.worst_value:
        lines.append(f"  values     {value.share:.1%} of the variation lost at worst: {value.name}")
    if (loss := output.worst_class) and loss.lost:
        lines.append(f"  decisions  {loss.lost} of {loss.decisions} lost at worst: {loss.name}")
    return lines


def _false_negative_table(scores: Classification) -> list[str]:
    rates = []
    for name, in_float, in_int8 in zip(
        scores.classes,
        scores.float_false_negative_rates,
        scores.int8_false_negative_rates,
        strict=True,
    ):
        if in_float is not None and in_int8 is not None:
            rates.append((name, in_float, in_int8))
    if len(rates) > _MOST_CLASSES_SHOWN:
        # The classes whose rates rise most come first.
        rates.sort(key=lambda rate: rate[1] - rate[2])
    rows: list[tuple[str, ...]] = [("", "float", "int8")]
    for name, in_float, in_int8 in rates[:_MOST_CLASSES_SHOWN]:
        rows.append((name, f"{in_float:.1%}", f"{in_int8:.1%}"))
    return ["false-negative rates:", *table(rows)]


def listed(names: Sequence[object]) -> str:
    """The first few, and how many more there are."""
    text = ", ".join(str(name) for name in names[:_NAMES_SHOWN])
    if len(names) > _NAMES_SHOWN:
        text += f" and {len(names) - _NAMES_SHOWN} more"
    return text


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Indented lines, with the first column aligned left and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for name, *cells in rows:
        aligned = [cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True)]
        lines.append("  " + "  ".join([name.ljust(widths[0]), *aligned]))
    return lines
