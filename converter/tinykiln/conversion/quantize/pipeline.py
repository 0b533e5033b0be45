"""The steps of a conversion, in order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tinykiln.conversion.accuracy import AccuracyReport, Comparison, Limits
from tinykiln.conversion.job import Conversion, Job
from tinykiln.conversion.keras.load import explained, load
from tinykiln.conversion.keras.trace import Traced, trace
from tinykiln.conversion.quantize import calibrate, diagnose, feed, refusals
from tinykiln.conversion.quantize.candidate import Candidate
from tinykiln.conversion.quantize.rewrites import rewrite
from tinykiln.conversion.samples import Record, unclear_label
from tinykiln.model.graph import Array, Graph

#: Repairs are tried, and causes looked for, below this agreement.
_GOOD_AGREEMENT = 0.995
#: What a repair must add to it. Moving a layer changes what the input means, so it must add more.
_WORTH_CLIPPING, _WORTH_MOVING = 0.01, 0.03
_SAMPLES_TO_CHOOSE = 200


def convert(job: Job) -> Conversion:
    return _Pipeline(job).run()


class _Pipeline:
    def __init__(self, job: Job) -> None:
        self.model = load(job.model)
        self.shapes = job.inputs.shapes(self.model.shapes)
        self.steps = job.inputs.preprocessing(self.shapes)
        data = job.data.read(self.shapes)
        eval_data = job.eval_data.read(self.shapes, data.headings) if job.eval_data else None
        self.traced = trace(self.model, self.shapes)
        self.floats = self._rewritten(self.traced)
        refusals.check(self.model.name, self.traced, self.floats)
        self.calibration, self.evaluation = feed.split(data, eval_data, self.floats)
        self.held_out = eval_data is not None or len(data) >= feed.FEWEST_SPLIT
        for each in (self.calibration, self.evaluation):
            feed.check(each, job.inputs.eight_bit(self.shapes))

    def _rewritten(self, traced: Traced) -> Graph:
        return rewrite(traced.graph, [layer.name for layer in self.model.stateful_layers()])

    def _candidate(self, floats: Graph, steps: diagnose.Steps) -> Candidate:
        with explained(
            f"{self.model.name} fails on the samples of {self.calibration.dataset.name}"
        ):
            extents = calibrate.extents(floats, self.calibration.real(steps))
        return Candidate(floats, extents, Record(dict(steps), self.evaluation.dataset.classes))

    def run(self) -> Conversion:
        candidate = self._candidate(self.floats, self.steps)
        refusals.runnable(self.model.name, self.traced, candidate.graph)
        expected = feed.predict(self.model, self.evaluation, self.steps)
        comparisons = candidate.compare(self.evaluation, expected)
        named = self.evaluation.dataset.classes
        order = diagnose.class_order(max(comparisons, key=_likeness_to_labels), named)
        if order != named:
            self.calibration, self.evaluation = (
                replace(each, dataset=each.dataset.numbered_as(order))
                for each in (self.calibration, self.evaluation)
            )
            candidate = self._candidate(self.floats, self.steps)
            comparisons = candidate.compare(self.evaluation, expected)
        poor = _agreement(comparisons) < _GOOD_AGREEMENT
        if poor and (better := self._repaired(candidate)):
            candidate, comparisons = better, better.compare(self.evaluation, expected)
        report = self._report(candidate, comparisons)
        if order != named:
            note = f"numbered the classes as the model does: {', '.join(order)[:200]}"
            report = replace(report, repairs=(*report.repairs, note))
        return Conversion(candidate.graph.source, report)

    def _repaired(self, plain: Candidate) -> Candidate | None:
        """Chosen on the calibration samples, so that the others still give a fair measure."""
        if not (repairs := list(self._repairs(plain))):
            return None
        samples = self.calibration.thinned(min(_SAMPLES_TO_CHOOSE, len(self.evaluation)))
        expected = feed.predict(self.model, samples, self.steps)
        best, to_beat = plain, _agreement(plain.compare(samples, expected))
        for candidate in repairs:
            agreement = _agreement(candidate.compare(samples, expected))
            worth = _WORTH_CLIPPING if candidate.floats is best.floats else _WORTH_MOVING
            if agreement >= to_beat + worth:
                best, to_beat = candidate, agreement
        return None if best is plain else best

    def _repairs(self, plain: Candidate) -> Iterator[Candidate]:
        """The mildest first."""
        yield from self._trimmed(plain)
        if any(layer.step.period > 1 or any(layer.step.offset) for layer in self.traced.leading):
            steps = dict(self.steps)
            for layer in self.traced.leading:
                steps[layer.input] = Record(steps).step(layer.input).then(layer.step)
            floats = self._rewritten(trace(self.model, self.shapes, without_leading=True))
            names = ", ".join(dict.fromkeys(f"'{layer.name}'" for layer in self.traced.leading))
            note = f"moved {names} ahead of the model: fill its input with the C helper"
            moved = replace(self._candidate(floats, steps), repairs=(note,))
            yield moved
            yield from self._trimmed(moved)

    def _trimmed(self, candidate: Candidate) -> Iterator[Candidate]:
        rows = candidate.extents
        at_input = [rows[tensor] for tensor in candidate.floats.inputs.values() if tensor in rows]
        for group in (at_input, list(rows.values())):
            if len(wild := np.flatnonzero(np.any([calibrate.outliers(x) for x in group], axis=0))):
                listed = ", ".join(str(self.calibration.indices[each]) for each in wild[:5])
                more = f" and {len(wild) - 5} more" if len(wild) > 5 else ""
                note = (
                    f"left outliers out of the ranges, so they are clipped: sample {listed}{more}"
                )
                extents = calibrate.without_outliers(rows)
                yield replace(candidate, extents=extents, repairs=(*candidate.repairs, note))
                return

    @cached_property
    def bounds(self) -> dict[str, Array]:
        return diagnose.channel_bounds(self.calibration, self.steps)

    def _report(self, candidate: Candidate, comparisons: Sequence[Comparison]) -> AccuracyReport:
        samples, dataset = self.evaluation, self.evaluation.dataset
        judged = max(comparisons, key=_likeness_to_labels)
        report = AccuracyReport(
            calibration_samples=len(self.calibration),
            samples=len(samples),
            held_out=self.held_out,
            outputs=tuple(comparison.output() for comparison in comparisons),
            classification=judged.classification(dataset.classes, dataset.name),
            layers=candidate.layers(samples),
            clipped=candidate.clipped(samples),
            repairs=candidate.repairs,
        )
        # The column that looked like classes may be a feature, with the target at the other end.
        if dataset.guessed and not report.classification and judged.tensor.size == 1:
            raise unclear_label(dataset.name)
        findings = list(diagnose.scaled_twice(self.bounds, self.traced.leading))
        measured, position = diagnose.channel_bounds(samples, self.steps), comparisons.index(judged)
        if report.classification and not findings:
            findings += diagnose.wrong_range(
                judged,
                measured,
                self.steps,
                lambda s: feed.predict(self.model, samples, s)[position],
            )
        for output in () if report.classification else comparisons:
            if (targets := samples.targets(output.tensor.size)) is None:
                findings += diagnose.dwarfed(output)
            else:
                findings += diagnose.lost_resolution(output, targets)
        if report.agreement < _GOOD_AGREEMENT or any(Limits().breaches(report)):
            findings += diagnose.likely_causes(report, self.calibration, self.bounds, measured)
        if not any(Limits().breaches(report)):
            findings += [each for output in comparisons for each in diagnose.lost_classes(output)]
        return replace(report, findings=tuple(findings))


def _likeness_to_labels(output: Comparison) -> tuple[bool, ...]:
    """Of several outputs, the labels are for the classifier that has as many classes as they do."""
    fits = output.labels is not None and output.class_count == output.labels.max() + 1
    return output.class_count > 0, fits, output.is_probability


def _agreement(comparisons: Sequence[Comparison]) -> float:
    return min(float(comparison.agrees.mean()) for comparison in comparisons)
