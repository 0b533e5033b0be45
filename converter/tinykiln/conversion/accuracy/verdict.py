"""Applies the rules for values and decisions to one output."""

from dataclasses import dataclass

import numpy as np

from tinykiln.conversion.accuracy.compare import Comparison
from tinykiln.conversion.accuracy.coverage import present_classes
from tinykiln.conversion.accuracy.decisions import judge_decisions
from tinykiln.conversion.accuracy.report import Finding, Output
from tinykiln.conversion.accuracy.values import judge_values


@dataclass(frozen=True)
class Verdict:
    output: Output
    faults: tuple[Finding, ...]
    #: The output's worst figure, from 0 to 1, for the table of layers.
    loss: float


def judge(comparison: Comparison, untrained: bool = False) -> Verdict:
    value, value_fault = judge_values(comparison, untrained)
    decision, decision_fault = judge_decisions(comparison, untrained)
    errors = comparison.actual.astype(np.float64) - comparison.expected
    present = present_classes(comparison)
    output = Output(
        name=comparison.name,
        agreement=comparison.agreement,
        same_class=comparison.same_class,
        rms_error=float(np.sqrt(np.mean(errors**2))),
        max_error=float(np.abs(errors).max()),
        worst_value=value,
        worst_class=decision,
        missing_classes=tuple(name for name, is_present in present.items() if not is_present),
    )
    faults = tuple(fault for fault in (value_fault, decision_fault) if fault)
    losses = [1 - comparison.agreement]
    if value:
        losses.append(value.share)
    if decision and decision_fault:
        losses.append(decision.share)
    return Verdict(output, faults, min(max(losses), 1.0))
