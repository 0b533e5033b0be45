"""The steps of a conversion, in order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tinykiln.conversion import foreign_features, training_record
from tinykiln.conversion.accuracy import AccuracyReport, Finding, layer_errors
from tinykiln.conversion.accuracy.coverage import one_class_warning
from tinykiln.conversion.accuracy.measured import unused_labels
from tinykiln.conversion.accuracy.report import listed
from tinykiln.conversion.accuracy.structure import has_initial_weights, weight_bits
from tinykiln.conversion.inputs import check_class_names, check_window
from tinykiln.conversion.job import Conversion, Job
from tinykiln.conversion.playback import read_for
from tinykiln.conversion.quantize import calibrate, diagnose, feed, refusals
from tinykiln.conversion.quantize.candidate import Int8Candidate
from tinykiln.conversion.quantize.equalize import equalized
from tinykiln.conversion.quantize.feed import Feed
from tinykiln.conversion.quantize.original import Original
from tinykiln.conversion.quantize.ranges import with_narrower_state
from tinykiln.conversion.quantize.rewrites import rewrite
from tinykiln.conversion.quantize.trial import Trial
from tinykiln.conversion.samples import Dataset, DataSource, Record, WindowRequest, unclear_label
from tinykiln.conversion.states import find_states, without_states
from tinykiln.errors import InputError
from tinykiln.model.graph import Array, Graph

#: The agreement that a repair must add. Moving a layer changes what the input means, so it must
#: add more.
_WORTH_CLIPPING = 0.01
_WORTH_MOVING = 0.03
_SAMPLES_TO_CHOOSE = 200
_LARGE_DROP = 0.02
#: The shares of its range that a recurrent state is tried with.
_STATE_SHARES = (0.7, 0.5, 0.3)
#: The percentages of its samples, at each end, that a model with state is tried without.
_RARE_PERCENTS = (0.1, 0.5)
_FEWEST_SAMPLES = 10
_LONGEST_NOTE = 200

_Trial = Trial[Int8Candidate]


def convert(model: Original, job: Job) -> Conversion:
    """Quantizes `model`, which an importer has loaded from the job's file."""
    return _Pipeline(model, job).run()


class _Pipeline:
    def __init__(self, model: Original, job: Job) -> None:
        self.model = model
        self.saving = job.saving
        self.shapes = job.inputs.shapes(model.shapes)
        self.traced = model.trace(self.shapes)
        self.floats = rewrite(self.traced.graph)
        # The models that `fit` writes start from offsets that are not zero, and so are marked.
        is_marked = training_record.mark(job.model.path) == training_record.UNTRAINED
        self.has_initial_weights = is_marked or has_initial_weights(self.floats)
        self.states = find_states(self.floats, self.traced.recurrent)
        sampled = without_states(self.shapes, self.states)
        self.steps = job.inputs.preprocessing(sampled)
        data, eval_data = self._read(job)
        self.headings = job.inputs.headings or data.headings
        self.window = data.window
        #: The front end, if only the options say that the model was trained on it.
        self.unproven = None
        if self.window and job.inputs.window.recorded is None:
            self.unproven = self.window.front_end
        #: The names that the options or the model give, which the data cannot change.
        self.classes = job.inputs.classes
        check_window(self.window, self.steps)
        check_class_names(self.classes, self.floats)
        refusals.check(model.name, self.traced, self.floats)
        feeds = feed.split(data, eval_data, self.floats, self.states)
        self.calibration, self.evaluation, self.held_out = feeds
        for each in (self.calibration, self.evaluation):
            feed.check(each, job.inputs.eight_bit(sampled), self.states)

    def _read(self, job: Job) -> tuple[Dataset, Dataset | None]:
        def read(source: DataSource, headings: Sequence[str], window: WindowRequest) -> Dataset:
            dataset = read_for(source, self.shapes, self.floats, self.states, headings, window)
            return dataset.numbered_as(job.inputs.classes)

        data = read(job.data, job.inputs.headings, job.inputs.window)
        if job.eval_data is None:
            return data, None
        headings = job.inputs.headings or data.headings
        return data, read(job.eval_data, headings, job.inputs.window.settled_as(data.window))

    def _record(self, steps: diagnose.Steps) -> Record:
        classes = self.classes or self.evaluation.dataset.classes
        layouts = Record.of(self.floats).layouts
        return Record(
            dict(steps), classes, self.states, self.headings, layouts=layouts, window=self.window
        )

    def _candidate(self, floats: Graph, steps: diagnose.Steps) -> Int8Candidate:
        record = self._record(steps)
        extents = calibrate.extents(self.model, floats, self.calibration, record)
        return Int8Candidate(self.model, floats, extents, record)

    def _expected(self, samples: Feed, steps: diagnose.Steps) -> list[Array]:
        return feed.predict(self.model, self.floats, samples, self._record(steps))

    def run(self) -> Conversion:
        candidate = self._candidate(self.floats, self.steps)
        refusals.runnable(self.model.name, self.traced, candidate.graph)
        expected = self._expected(self.evaluation, self.steps)
        trial = self._trial(candidate, self.evaluation, expected)

        named = self.evaluation.dataset.classes
        order = diagnose.class_order(trial.labelled, named)
        if order != named and not self.classes:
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
        broken_with_8_bits = trial.broken
        if self.saving != 0:
            narrow = replace(trial.candidate, samples=self.calibration, saving=self.saving)
            trial = self._trial(narrow, self.evaluation, expected)
        report = self._report(trial, needs_bits=bool(trial.broken - broken_with_8_bits))
        return Conversion(trial.candidate.graph.source, report)

    def _trial(self, candidate: Int8Candidate, samples: Feed, expected: Sequence[Array]) -> _Trial:
        return Trial(candidate, samples, expected, self.has_initial_weights)

    def _check_labels(self, trial: _Trial) -> None:
        dataset = self.evaluation.dataset
        labelled = trial.labelled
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

    def _repaired(self, plain: _Trial) -> Int8Candidate:
        """Chosen on the calibration samples, so that the others still give a fair measure."""
        repairs = list(self._repairs(plain.candidate))
        if not repairs and not plain.broken:
            return plain.candidate
        # A large loss may lie in a rare class or in one recording, which fewer samples would miss.
        scores = plain.report.classification
        if plain.broken or (scores is not None and scores.drop > _LARGE_DROP):
            samples = self.calibration.measuring(len(self.evaluation))
        else:
            samples = self.calibration.thinned(min(_SAMPLES_TO_CHOOSE, len(self.evaluation)))
        expected = self._expected(samples, self.steps)
        best = self._trial(plain.candidate, samples, expected)
        for candidate in repairs:
            trial = self._trial(candidate, samples, expected)
            worth = _WORTH_CLIPPING if candidate.floats is best.candidate.floats else _WORTH_MOVING
            if trial.beats(best, worth):
                best = trial
        # These cost cycles or change the weights, so they are only for a model that would fail.
        for repair in (self._with_rescaled_joins, self._equalized, self._rounded_with_care):
            if plain.broken and best.is_poor and (changed := repair(best.candidate)):
                trial = self._trial(changed, samples, expected)
                if trial.beats(best, _WORTH_CLIPPING):
                    best = trial
        return best.candidate

    def _with_rescaled_joins(self, candidate: Int8Candidate) -> Int8Candidate | None:
        if not any(node.kind == "CONCATENATION" for node in candidate.floats.nodes):
            return None
        note = "gave the inputs of concatenations scales of their own, which costs a pass over each"
        return replace(candidate, rescales_joins=True, repairs=(*candidate.repairs, note))

    def _equalized(self, candidate: Int8Candidate) -> Int8Candidate | None:
        runs = calibrate.run(self.model, candidate.floats, self.calibration, candidate.record)
        floats, scaled = equalized(candidate.floats, runs)
        if not scaled:
            return None
        # The other tensors keep their ranges, which an earlier repair may have clipped.
        extents = calibrate.extents(self.model, floats, self.calibration, candidate.record)
        extents = {**candidate.extents, **{tensor: extents[tensor] for tensor in scaled}}
        note = (
            "evened out the ranges of channels between layers, so that narrow ones get more steps"
        )
        return replace(
            candidate, floats=floats, extents=extents, repairs=(*candidate.repairs, note)
        )

    def _rounded_with_care(self, candidate: Int8Candidate) -> Int8Candidate | None:
        note = "rounded the weights so that their errors cancel on the calibration samples"
        repairs = (*candidate.repairs, note)
        return replace(candidate, samples=self.calibration, with_care=True, repairs=repairs)

    def _repairs(self, plain: Int8Candidate) -> Iterator[Int8Candidate]:
        """The mildest first."""
        yield from self._trimmed(plain)
        yield from self._narrowed(plain)
        leading = self.traced.leading
        # One scale for all the values is what quantizing does anyway.
        worth_moving = any(layer.step.period > 1 or any(layer.step.offset) for layer in leading)
        if self.window and any(self.window.width % layer.step.period for layer in leading):
            # A device scales each reading before its place in a window is known.
            worth_moving = False
        if self.window and self.window.front_end:
            worth_moving = False
        # State comes round as bytes, with no C helper on its way.
        if worth_moving and not any(layer.input in self.states for layer in leading):
            steps = dict(self.steps)
            for layer in leading:
                steps[layer.input] = Record(steps).step(layer.input).then(layer.step)
            floats = rewrite(self.model.trace(self.shapes, without_leading=True).graph)
            names = ", ".join(dict.fromkeys(f"'{layer.name}'" for layer in leading))
            note = f"moved {names} ahead of the model: fill its input with the C helper"
            moved = replace(self._candidate(floats, steps), repairs=(*plain.repairs, note))
            yield moved
            yield from self._trimmed(moved)
            yield from self._narrowed(moved)

    def _narrowed(self, candidate: Int8Candidate) -> Iterator[Int8Candidate]:
        """For a model with state, whose rounding errors add up: finer steps, by clipping."""
        if not self.calibration.recordings:
            return
        ports = candidate.floats.inputs
        sampled = [ports[name] for name in ports if name not in self.states]
        inputs = [tensor for tensor in sampled if tensor in candidate.extents]
        for percent in _RARE_PERCENTS:
            extents = calibrate.without_rare_peaks(candidate.extents, inputs, percent)
            note = f"clipped the most extreme {percent:g}% of the inputs, to give them finer steps"
            yield replace(candidate, extents=extents, repairs=(*candidate.repairs, note))
        for share in _STATE_SHARES:
            extents = with_narrower_state(candidate.floats, candidate.extents, self.states, share)
            if extents is not candidate.extents:
                note = f"clipped the state to {share:.0%} of its range, to give it finer steps"
                yield replace(candidate, extents=extents, repairs=(*candidate.repairs, note))

    def _trimmed(self, candidate: Int8Candidate) -> Iterator[Int8Candidate]:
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

    def _report(self, trial: _Trial, needs_bits: bool) -> AccuracyReport:
        """`needs_bits` says that it breaks a rule which it kept with 8-bit weights."""
        candidate = trial.candidate
        samples = self.evaluation
        losses = {verdict.output.name: verdict.loss for verdict in trial.verdicts}
        report = replace(
            trial.report,
            calibration_samples=len(self.calibration),
            held_out=self.held_out,
            layers=layer_errors(candidate.graph, candidate.layer_pairs(samples), losses),
            clipped=candidate.clipped(samples),
            states=self.states,
            weight_bits=weight_bits(candidate.graph),
            warnings=tuple(self._warnings(trial)),
        )
        calibrated = diagnose.channel_bounds(self.calibration, self.steps, self.states)
        measured = diagnose.channel_bounds(samples, self.steps, self.states)
        leading = [layer for layer in self.traced.leading if layer.input not in self.states]
        findings = list(diagnose.scaled_twice(calibrated, leading))
        if not findings and not trial.untrained:
            findings += self._wrong_range(trial, measured)
        if not trial.untrained:
            expected = partial(self._expected, steps=self.steps)
            findings += trial.missing_classes(self.calibration, expected)
        findings += diagnose.blaming_four_bits(report.findings) if needs_bits else report.findings
        report = replace(report, findings=tuple(findings))
        if trial.is_poor and not needs_bits:
            findings += diagnose.likely_causes(report, self.calibration, calibrated, measured)
        return replace(report, findings=tuple(findings))

    def _warnings(self, trial: _Trial) -> Iterator[str]:
        yield from dict.fromkeys((*self.calibration.dataset.notes, *self.evaluation.dataset.notes))
        if unused := unused_labels(trial.comparisons, self.evaluation.dataset.name):
            yield unused
        for comparison in trial.comparisons:
            warning = one_class_warning(comparison, self.evaluation.dataset.name)
            if warning and not trial.untrained:
                yield warning
        if self.unproven and not trial.untrained:
            scores = trial.report.classification
            if doubt := foreign_features.doubt(self.model.name, self.unproven, scores):
                yield doubt
        if len(self.calibration) < _FEWEST_SAMPLES and not self.held_out:
            yield (
                f"{self.calibration.dataset.name} has too few samples to show what int8 costs on "
                "other inputs; give a few hundred"
            )

    def _predict(self, name: str, samples: Feed, steps: diagnose.Steps) -> Array:
        outputs = self._expected(samples, steps)
        return outputs[list(self.floats.outputs).index(name)]

    def _wrong_range(self, trial: _Trial, measured: diagnose.Bounds) -> Iterator[Finding]:
        if self.window and self.window.front_end:
            # No option scales features, so there is no other range to try.
            scores = trial.report.classification
            if self.unproven and (fault := foreign_features.accuracy_fault(self.unproven, scores)):
                yield fault
        elif labelled := trial.labelled:
            predict = partial(self._predict, labelled.name, self.evaluation)
            yield from diagnose.wrong_range(labelled, measured, self.steps, predict)


def _renumbered(samples: Feed, classes: tuple[str, ...]) -> Feed:
    return replace(samples, dataset=samples.dataset.numbered_as(classes))
