"""The measurements of an int8 model against its float original. Shares run from 0 to 1."""

from dataclasses import asdict, dataclass
from typing import Any

Matrix = tuple[tuple[int, ...], ...]

_MOST_CLASSES_SHOWN = 20
_LAYERS_SHOWN = 5


@dataclass(frozen=True)
class Output:
    name: str
    #: The share of samples on which the two models agree, where a near tie agrees either way.
    agreement: float
    #: The share with the very same top class, for a classifier.
    same_class: float | None
    rms_error: float
    max_error: float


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
    #: The samples that only float, or only int8, gets right, near ties aside.
    lost: int
    gained: int

    @property
    def drop(self) -> float:
        return self.float_accuracy - self.int8_accuracy


@dataclass(frozen=True)
class LayerError:
    """RMS error as a share of the float values' RMS, and how much of it is new at this layer."""

    name: str
    error: float
    added: float


@dataclass(frozen=True)
class Finding:
    """Something wrong with the data or the model, and what to do about it."""

    cause: str
    remedy: str
    #: Whether it spoils the model even where float and int8 agree.
    fatal: bool = False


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

    @property
    def agreement(self) -> float:
        return min(output.agreement for output in self.outputs)

    def as_dict(self) -> dict[str, Any]:
        return {"agreement": self.agreement, **asdict(self)}

    def worst_layers(self, count: int = _LAYERS_SHOWN) -> list[LayerError]:
        return sorted(self.layers, key=lambda layer: -layer.added)[:count]

    def summary(self) -> list[str]:
        kind = "held-out samples" if self.held_out else "of the same samples, as there are few"
        lines = [f"int8 against float: calibrated on {self.calibration_samples}, "]
        lines[0] += f"measured on {self.samples} {kind}"
        for output in self.outputs:
            top = "" if output.same_class is None else f"same class {output.same_class:.1%}, "
            lines.append(
                f"  agreement  {output.agreement:.1%} on '{output.name}' ({top}"
                f"RMS error {output.rms_error:.3g}, largest {output.max_error:.3g})"
            )
        if scores := self.classification:
            lines.append(
                f"  accuracy   {scores.float_accuracy:.1%} float, {scores.int8_accuracy:.1%} int8 "
                f"({-100 * scores.drop + 0:+.1f} points)"
            )
        lines += [f"  clipped    {share:.2%} of '{name}'" for name, share in self.clipped.items()]
        return lines + [f"  repaired   {repair}" for repair in self.repairs]

    def details(self) -> list[str]:
        rows = [
            (each.name, f"{each.added:+.1%}", f"{each.error:.1%}") for each in self.worst_layers()
        ]
        lines = ["layers that lose most:", *table([("", "adds", "error"), *rows])]
        return lines + (_class_tables(self.classification) if self.classification else [])


def _class_tables(scores: Classification) -> list[str]:
    before, after = scores.float_false_negative_rates, scores.int8_false_negative_rates
    rates = [
        (new - old, name, f"{old:.1%}", f"{new:.1%}")
        for name, old, new in zip(scores.classes, before, after, strict=True)
        if old is not None and new is not None
    ]
    matrices = {"float": scores.float_confusion, "int8": scores.int8_confusion}
    if len(scores.classes) > _MOST_CLASSES_SHOWN:
        rates, matrices = sorted(rates, reverse=True)[:_MOST_CLASSES_SHOWN], {}
    lines = ["false-negative rates:", *table([("", "float", "int8"), *(row[1:] for row in rates)])]
    heading = ("", *(name[:6] for name in scores.classes))
    for model, matrix in matrices.items():
        rows = [
            (name, *(str(count or ".") for count in row))
            for name, row in zip(scores.classes, matrix, strict=True)
        ]
        lines += [f"{model} confusion, a row for each true class:", *table([heading, *rows])]
    return lines


def table(rows: list[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(["", name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for name, *cells in rows
    ]
