"""The steps of a conversion, in order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from tinykiln.conversion.accuracy import AccuracyReport, Comparison, Finding, Truth, layer_errors
from tinykiln.conversion.accuracy.coverage import coverage_fault, one_class_warning, present_classes
from tinykiln.conversion.accuracy.measured import unused_labels
from tinykiln.conversion.accuracy.report import listed
from tinykiln.conversion.accuracy.structure import has_initial_weights
from tinykiln.conversion.job import Conversion, Job
from tinykiln.conversion.keras.load import explained, load
from tinykiln.conversion.keras.trace import Traced, trace
from tinykiln.conversion.quantize import calibrate, diagnose, feed, refusals
from tinykiln.conversion.quantize.candidate import Candidate
from tinykiln.conversion.quantize.feed import Feed
from tinykiln.conversion.quantize.rewrites import rewrite
from tinykiln.conversion.quantize.trial import Trial
from tinykiln.conversion.samples import Record, unclear_label
from tinykiln.errors import InputError
from tinykiln.model.graph import Array, Graph

#: The agreement that a repair must add. Moving a layer changes what the input means, so it must
#: add more.
_WORTH_CLIPPING = 0.01
_WORTH_MOVING = 0.03
_SAMPLES_TO_CHOOSE = 200
_FEWEST_SAMPLES = 10
_LONGEST_NOTE = 200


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

    @cached_property
    def _has_initial_weights(self) -> bool:
        return has_initial_weights(self.floats)

    def run(self) -> Conversion:
        candidate = self._candidate(self.floats, self.steps)
        refusals.runnable(self.model.name, self.traced, candidate.graph)
        expected = feed.predict(self.model, self.evaluation, self.steps)
        trial = self._trial(candidate, self.evaluation, expected)

        named = self.evaluation.dataset.classes
        order = diagnose.class_order(trial.labelled, named)
        if order != named:
            self.calibration = _renumbered(self.calibration, order)
            self.evaluation = _renumbered(self.evaluation, order)
            note = f"numbered the classes as the model does: {', '.join(order)[:_LONGEST_NOTE]}"
            candidate = replace(self._candidate(self.floats, self.steps), repairs=(note,))
            trial = self._trial(candidate, self.evaluation, expected)
        self._check_labels(trial)

        if trial.is_poor:
            repaired = self._repaired(trial)
            if repaired is not candidate:
                trial = self._trial(repaired, self.evaluation, expected)
        return Conversion(trial.candidate.graph.source, self._report(trial))

    def _trial(self, candidate: Candidate, samples: Feed, expected: Sequence[Array]) -> Trial:
        return Trial(candidate, samples, expected, self._has_initial_weights)

    def _check_labels(self, trial: Trial) -> None:
        dataset, labelled = self.evaluation.dataset, trial.labelled
        if dataset.labels is None or (labelled and labelled.answers is not None):
            return
        if labelled and labelled.classifier and labelled.classifier.sites == 1:
            count = labelled.classifier.classes
            found = listed(dataset.classes) or f"{dataset.labels.min()} to {dataset.labels.max()}"
            raise InputError(
                f"the labels of {dataset.name} do not fit the {count} classes of '{labelled.name}'",
                evidence=[f"they are: {found}"],
                hint=f"Number them from 0 to {count - 1}, or give samples of every named class.",
            )
        # The column that looked like classes may be a feature, with the target at the other end.
        if dataset.guessed and trial.comparisons[0].tensor.size == 1:
            raise unclear_label(dataset.name)

    def _repaired(self, plain: Trial) -> Candidate:
        """Chosen on the calibration samples, so that the others still give a fair measure."""
        repairs = list(self._repairs(plain.candidate))
        if not repairs:
            return plain.candidate
        # A rule may be broken by a rare class, which fewer samples would not show.
        most = (
            len(self.evaluation) if plain.broken else min(_SAMPLES_TO_CHOOSE, len(self.evaluation))
        )
        samples = self.calibration.thinned(most)
        expected = feed.predict(self.model, samples, self.steps)
        best = self._trial(plain.candidate, samples, expected)
        for candidate in repairs:
            trial = self._trial(candidate, samples, expected)
            worth = _WORTH_CLIPPING if candidate.floats is best.candidate.floats else _WORTH_MOVING
            if trial.beats(best, worth):
                best = trial
        return best.candidate

    def _repairs(self, plain: Candidate) -> Iterator[Candidate]:
        """The mildest first."""
        yield from self._trimmed(plain)
        leading = self.traced.leading
        # One scale for all the values is what quantizing does anyway.
        if any(layer.step.period > 1 or any(layer.step.offset) for layer in leading):
            steps = dict(self.steps)
            for layer in leading:
                steps[layer.input] = Record(steps).step(layer.input).then(layer.step)
            floats = self._rewritten(trace(self.model, self.shapes, without_leading=True))
            names = ", ".join(dict.fromkeys(f"'{layer.name}'" for layer in leading))
            note = f"moved {names} ahead of the model: fill its input with the C helper"
            moved = replace(self._candidate(floats, steps), repairs=(*plain.repairs, note))
            yield moved
            yield from self._trimmed(moved)

    def _trimmed(self, candidate: Candidate) -> Iterator[Candidate]:
        """Names the samples that are outliers at an input or, failing that, anywhere."""
        extents = candidate.extents
        inputs = [tensor for tensor in candidate.floats.inputs.values() if tensor in extents]
        for tensors in (inputs, extents):
            is_wild = np.any([calibrate.outliers(extents[tensor]) for tensor in tensors], axis=0)
            wild = [self.calibration.indices[row] for row in np.flatnonzero(is_wild).tolist()]
            if wild:
                note = (
                    f"left outliers out of the ranges, so they are clipped: sample {listed(wild)}"
                )
                trimmed = calibrate.without_outliers(extents)
                yield replace(candidate, extents=trimmed, repairs=(*candidate.repairs, note))
                return

    def _report(self, trial: Trial) -> AccuracyReport:
        candidate, samples = trial.candidate, self.evaluation
        losses = {verdict.output.name: verdict.loss for verdict in trial.verdicts}
        report = replace(
            trial.report,
            calibration_samples=len(self.calibration),
            held_out=self.held_out,
            layers=layer_errors(candidate.graph, candidate.layer_pairs(samples), losses),
            clipped=candidate.clipped(samples),
            warnings=tuple(self._warnings(trial)),
        )
        calibrated = diagnose.channel_bounds(self.calibration, self.steps)
        measured = diagnose.channel_bounds(samples, self.steps)
        findings = list(diagnose.scaled_twice(calibrated, self.traced.leading))
        if not findings and not trial.untrained:
            findings += self._wrong_range(trial, measured)
        if not trial.untrained:
            findings += self._missing_classes(trial)
        findings += report.findings
        report = replace(report, findings=tuple(findings))
        if trial.is_poor:
            findings += diagnose.likely_causes(report, self.calibration, calibrated, measured)
        return replace(report, findings=tuple(findings))

    def _warnings(self, trial: Trial) -> Iterator[str]:
        yield from dict.fromkeys((*self.calibration.dataset.notes, *self.evaluation.dataset.notes))
        if unused := unused_labels(trial.comparisons, self.evaluation.dataset.name):
            yield unused
        for comparison in trial.comparisons:
            warning = one_class_warning(comparison, self.evaluation.dataset.name)
            if warning and not trial.untrained:
                yield warning
        if len(self.calibration) < _FEWEST_SAMPLES and not self.held_out:
            yield (
                f"{self.calibration.dataset.name} has too few samples to show what int8 costs on "
                "other inputs; give a few hundred"
            )

    def _predict(self, name: str, samples: Feed, steps: diagnose.Steps) -> Array:
        outputs = feed.predict(self.model, samples, steps)
        return outputs[list(self.floats.outputs).index(name)]

    def _wrong_range(self, trial: Trial, measured: diagnose.Bounds) -> Iterator[Finding]:
        if labelled := trial.labelled:
            predict = partial(self._predict, labelled.name, self.evaluation)
            yield from diagnose.wrong_range(labelled, measured, self.steps, predict)

    def _missing_classes(self, trial: Trial) -> Iterator[Finding]:
        for comparison in trial.comparisons:
            elsewhere = partial(self._classes_elsewhere, comparison)
            if fault := coverage_fault(comparison, self.evaluation.dataset.name, elsewhere):
                yield fault

    def _classes_elsewhere(self, measured: Comparison) -> dict[str, bool]:
        """Which classes the data has in the samples that were not measured."""
        classifier, labels = measured.classifier, self.evaluation.dataset.labels
        if classifier and labels is not None and measured.answers is not None:
            names = classifier.names(measured.truth)
            return {name: label in labels for label, name in enumerate(names)}
        samples = self.calibration
        if samples.dataset.columns is not self.evaluation.dataset.columns:
            return {}
        expected = self._predict(measured.name, samples, self.steps)
        expected = expected.reshape(-1, *measured.expected.shape[1:])
        truth = Truth.of(samples.dataset, samples.indices)
        return present_classes(Comparison(measured.graph, measured.name, expected, expected, truth))


def _renumbered(samples: Feed, classes: tuple[str, ...]) -> Feed:
    return replace(samples, dataset=samples.dataset.numbered_as(classes))
