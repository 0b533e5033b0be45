"""The verdict on a quantization."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from tinykiln.conversion.accuracy.report import AccuracyReport
from tinykiln.errors import GateError, InputError

DEFAULT_AGREEMENT = 90.0
DEFAULT_DROP = 2.0

_ROUNDING = 1e-9


class AccuracyError(GateError):
    """Quantizing cost too much. `report` has the measurements."""

    report: AccuracyReport


@dataclass(frozen=True)
class Limits:
    """In percentage points and in percent. With neither, the defaults hold."""

    max_accuracy_drop: float | None = None
    min_agreement: float | None = None

    def __post_init__(self) -> None:
        limits = {"max-accuracy-drop": self.max_accuracy_drop, "min-agreement": self.min_agreement}
        for option, value in limits.items():
            if value is not None and not 0 <= value <= 100:
                raise InputError(f"--{option} runs from 0 to 100, and was given {value:g}")

    def enforce(self, name: str, report: AccuracyReport) -> None:
        if not (breaches := list(self.breaches(report))):
            return
        causes = [finding.cause for finding in report.findings if finding.cause not in breaches]
        remedy = report.findings[0].remedy if report.findings else ""
        error = AccuracyError(
            f"{name} fails the accuracy check: {breaches[0]}",
            evidence=[*breaches[1:], *(f"likely cause: {cause}" for cause in causes)],
            hint=f"{remedy} --min-agreement or --max-accuracy-drop sets another limit.".lstrip(),
        )
        error.report = report
        raise error

    def breaches(self, report: AccuracyReport) -> Iterator[str]:
        default, scores = self == Limits(), report.classification
        if self.max_accuracy_drop is not None and scores is None:
            raise InputError(
                "--max-accuracy-drop needs a classifier, and samples with labels",
                hint="Add the labels, or use --min-agreement.",
            )
        least = DEFAULT_AGREEMENT if default else self.min_agreement or 0
        # Nobody asks for less than 1%, so such a number is a fraction.
        least *= 100 if least <= 1 else 1
        if 100 * report.agreement < least - _ROUNDING:
            yield (
                f"int8 agrees with float on {report.agreement:.1%} of {report.samples} samples, "
                f"and the limit is {least:g}%"
            )
        most = DEFAULT_DROP if default else self.max_accuracy_drop
        if scores and most is not None and 100 * scores.drop > most + _ROUNDING:
            # By default, a drop that chance could explain (McNemar's test) is no failure.
            sure = scores.lost - scores.gained > 2 * math.sqrt(scores.lost + scores.gained)
            if sure or not default:
                yield (
                    f"accuracy falls from {scores.float_accuracy:.1%} to "
                    f"{scores.int8_accuracy:.1%}, and the limit is {most:g} points"
                )
        if default:
            yield from (finding.cause for finding in report.findings if finding.fatal)
