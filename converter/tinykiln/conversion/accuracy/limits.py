"""The limits that a user may set, and the error that a model over them raises."""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from tinykiln.conversion.accuracy import chance
from tinykiln.conversion.accuracy.measured import MeasuredAccuracy
from tinykiln.conversion.accuracy.report import (
    AccuracyReport,
    AccuracyRule,
    Classification,
    Finding,
)
from tinykiln.errors import GateError, InputError

_log = logging.getLogger("tinykiln")

_DEFAULT_AGREEMENT = 90.0
_DEFAULT_DROP = 2.0
#: By default, a drop fails only if chance would give it less often than this.
_SIGNIFICANCE = 0.05
_ROUNDING = 1e-9
_ALL = "all"


class AccuracyError(GateError):
    """The int8 model is not accurate enough."""

    #: What quantizing cost, unless the model came as a `.tflite`.
    report: AccuracyReport | None = None
    #: The accuracy that missed the floor, if that is the failure.
    accuracy: MeasuredAccuracy | None = None


@dataclass(frozen=True, kw_only=True)
class AccuracyLimits:
    """Each limit changes its own rule alone, and holds even if that rule is accepted."""

    #: In percentage points.
    max_accuracy_drop: float | None = None
    #: In percent.
    min_agreement: float | None = None
    min_accuracy: float | None = None
    #: The names of the rules that the model may break, or "all".
    accept: Collection[str] = ()

    def __post_init__(self) -> None:
        limits = {
            "--max-accuracy-drop": self.max_accuracy_drop,
            "--min-agreement": self.min_agreement,
            "--min-accuracy": self.min_accuracy,
        }
        for option, value in limits.items():
            if value is not None and not 0 <= value <= 100:
                raise InputError(f"{option} runs from 0 to 100, and was given {value:g}")
        if isinstance(self.accept, str):
            object.__setattr__(self, "accept", (self.accept,))
        for name in self.accept:
            if name not in (*AccuracyRule, _ALL):
                raise InputError(
                    f"--accept was given '{name}', which is not a rule",
                    hint=f"Give one of: {', '.join(AccuracyRule)}, {_ALL}.",
                )

    def faults(self, report: AccuracyReport) -> list[Finding]:
        """Every rule that is broken, accepted or not, with causes ahead of their effects."""
        faults = [finding for finding in report.findings if finding.rule]
        faults += self._accuracy_faults(report)
        faults += self._agreement_faults(report)
        return sorted(
            faults, key=lambda fault: list(AccuracyRule).index(fault.rule or AccuracyRule.RANGE)
        )

    def enforce(self, name: str, report: AccuracyReport) -> None:
        if self.max_accuracy_drop is not None and report.classification is None:
            raise InputError(
                "--max-accuracy-drop needs a classifier, and samples with labels",
                hint="Add the labels, or use --min-agreement.",
            )
        self.refuse(name, self.faults(report), report)

    def refuse(
        self, name: str, found: Sequence[Finding], report: AccuracyReport | None = None
    ) -> None:
        """Raises an error for the faults that are not accepted, and warns of those that are."""
        faults = []
        for fault in found:
            if self._accepts(fault.rule):
                _log.warning("%s breaks the accepted rule '%s': %s", name, fault.rule, fault.cause)
            else:
                faults.append(fault)
        if not faults:
            return
        causes = [finding for finding in report.findings if not finding.rule] if report else []
        remedies = [finding.remedy for finding in (*faults, *causes) if finding.remedy]
        waivers = dict.fromkeys(self._waiver(fault.rule) for fault in faults)
        error = AccuracyError(
            f"{name} fails the accuracy check: {faults[0].cause}",
            evidence=[
                *(fault.cause for fault in faults[1:]),
                *(f"likely cause: {finding.cause}" for finding in causes),
            ],
            hint=" ".join([*remedies[:1], f"To go on as it is, give {' '.join(waivers)}."]),
        )
        error.report = report
        raise error

    def enforce_floor(
        self, name: str, accuracy: MeasuredAccuracy | None, report: AccuracyReport | None
    ) -> None:
        assert self.min_accuracy is not None
        if accuracy is None:
            raise InputError(
                f"--min-accuracy needs labelled samples, and {name} has none that it can use",
                hint="Give a classifier --data with a label for each sample, or drop the option.",
            )
        least = _percent(self.min_accuracy)
        if 100 * accuracy.share < least - _ROUNDING:
            error = AccuracyError(
                f"{name} fails the accuracy check: it gets {accuracy.share:.1%} right in int8, "
                f"and --min-accuracy is {least:g}%",
                evidence=[
                    f"{accuracy.correct} of {accuracy.total} labels, on {accuracy.samples} samples"
                ],
                hint="Check that the samples are scaled and labelled as they were in training.",
            )
            error.report = report
            error.accuracy = accuracy
            raise error

    def _given_option(self, rule: AccuracyRule | None) -> str | None:
        if rule is AccuracyRule.AGREEMENT and self.min_agreement is not None:
            return "a lower --min-agreement"
        if rule is AccuracyRule.ACCURACY and self.max_accuracy_drop is not None:
            return "a higher --max-accuracy-drop"
        return None

    def _accepts(self, rule: AccuracyRule | None) -> bool:
        is_named = rule in self.accept or _ALL in self.accept
        return is_named and not self._given_option(rule)

    def _waiver(self, rule: AccuracyRule | None) -> str:
        return self._given_option(rule) or f"--accept {rule}"

    def _agreement_faults(self, report: AccuracyReport) -> Iterator[Finding]:
        least = _DEFAULT_AGREEMENT if self.min_agreement is None else _percent(self.min_agreement)
        if 100 * report.agreement < least - _ROUNDING:
            yield Finding.breaking(
                AccuracyRule.AGREEMENT,
                f"int8 agrees with float on {report.agreement:.1%} of {report.samples} samples, "
                f"and the limit is {least:g}%",
            )

    def _accuracy_faults(self, report: AccuracyReport) -> Iterator[Finding]:
        scores = report.classification
        if scores is None:
            return
        most = self.max_accuracy_drop
        if most is None:
            if report.untrained or _may_be_chance(scores):
                return
            most = _DEFAULT_DROP
        if 100 * scores.drop > most + _ROUNDING:
            yield Finding.breaking(
                AccuracyRule.ACCURACY,
                f"accuracy falls from {scores.float_accuracy:.1%} to {scores.int8_accuracy:.1%}, "
                f"and the limit is {most:g} points",
            )


def _may_be_chance(scores: Classification) -> bool:
    """McNemar's exact test: if int8 were as good as float, it would gain as often as it loses."""
    return chance.at_least(scores.lost, scores.lost + scores.gained, 0.5) >= _SIGNIFICANCE


def _percent(limit: float) -> float:
    """Nobody asks for 1% or less, so such a number is a fraction."""
    return 100 * limit if limit <= 1 else limit
