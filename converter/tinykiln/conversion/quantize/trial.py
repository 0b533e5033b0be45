"""One candidate, run on some samples and judged by the accuracy rules."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from tinykiln.conversion.accuracy import (
    AccuracyLimits,
    AccuracyReport,
    AccuracyRule,
    Comparison,
    Finding,
    Form,
    Truth,
    Verdict,
    judge,
    labelled_output,
)
from tinykiln.conversion.accuracy.compare import labelled_once
from tinykiln.conversion.accuracy.coverage import coverage_fault, present_classes
from tinykiln.conversion.quantize.candidate import real_outputs
from tinykiln.conversion.quantize.feed import Feed
from tinykiln.conversion.samples import Record
from tinykiln.model.graph import Array, Graph

#: Repairs are tried, and causes looked for, below this agreement.
_GOOD_AGREEMENT = 0.995
#: A model that gets this share of the labels right is trained, whatever its weights look like.
_TRAINED_ACCURACY = 0.8


class Triable(Protocol):
    """A quantized model, and what is known of it."""

    @property
    def graph(self) -> Graph: ...
    @property
    def record(self) -> Record: ...
    @property
    def repairs(self) -> tuple[str, ...]: ...
    @property
    def logits(self) -> Form | None: ...


_Candidate = TypeVar("_Candidate", bound=Triable)


@dataclass(frozen=True, eq=False)
class Trial(Generic[_Candidate]):
    candidate: _Candidate
    samples: Feed
    #: What the float model gives for the samples: an array for each output.
    expected: Sequence[Array]
    has_initial_weights: bool

    @cached_property
    def comparisons(self) -> list[Comparison]:
        graph = self.candidate.graph
        truth = Truth.of(self.samples.dataset, self.samples.indices)
        truth = replace(truth, recordings=self.samples.recording_numbers())
        outputs = real_outputs(graph, self.samples)
        # State is judged by what it does to the other outputs, if there are any.
        states = set(self.candidate.record.states.values())
        unjudged = states if len(states) < len(graph.outputs) else set()
        # Of several outputs, a loss may be for only some.
        logits = self.candidate.logits if len(graph.outputs) == 1 else None
        comparisons = []
        for name, expected, actual in zip(graph.outputs, self.expected, outputs, strict=True):
            if name in unjudged:
                continue
            shape = (len(self.samples), *(expected.shape[1:] or (1,)))
            source = self._input_of_size(graph.outputs[name].size)
            comparisons.append(
                Comparison(
                    graph,
                    name,
                    expected.reshape(shape),
                    actual.reshape(shape),
                    truth,
                    source,
                    logits,
                )
            )
        return labelled_once(comparisons)

    def _input_of_size(self, size: int) -> Array | None:
        for position, values in enumerate(next(self.samples.raw())):
            if values.size == size:
                inputs = self.samples.real(self.candidate.record.preprocessing)
                return np.stack([sample[position] for sample in inputs])
        return None

    @cached_property
    def labelled(self) -> Comparison | None:
        return labelled_output(self.comparisons)

    @cached_property
    def untrained(self) -> bool:
        scores = self.labelled.classification if self.labelled else None
        is_accurate = scores is not None and scores.float_accuracy >= _TRAINED_ACCURACY
        predicts_targets = any(each.targets is not None for each in self.comparisons)
        return self.has_initial_weights and not is_accurate and not predicts_targets

    @cached_property
    def verdicts(self) -> list[Verdict]:
        return [judge(comparison, self.untrained) for comparison in self.comparisons]

    @cached_property
    def report(self) -> AccuracyReport:
        """Of the outputs alone: it tells nothing yet of the inputs, the layers or the data."""
        return AccuracyReport(
            calibration_samples=0,
            samples=len(self.samples),
            held_out=False,
            outputs=tuple(verdict.output for verdict in self.verdicts),
            classification=self.labelled.classification if self.labelled else None,
            layers=(),
            clipped={},
            repairs=self.candidate.repairs,
            findings=tuple(fault for verdict in self.verdicts for fault in verdict.faults),
            untrained=self.untrained,
        )

    def missing_classes(
        self, calibration: Feed, predict: Callable[[Feed], Sequence[Array]]
    ) -> Iterator[Finding]:
        """The faults of coverage. `predict` gives the original's outputs for other samples."""
        for comparison in self.comparisons:
            elsewhere = partial(self._classes_elsewhere, comparison, calibration, predict)
            if fault := coverage_fault(comparison, self.samples.dataset.name, elsewhere):
                yield fault

    def _classes_elsewhere(
        self, measured: Comparison, others: Feed, predict: Callable[[Feed], Sequence[Array]]
    ) -> dict[str, bool]:
        """Which classes the data has in the samples that were not measured."""
        classifier = measured.classifier
        labels = self.samples.dataset.labels
        if classifier and labels is not None and measured.answers is not None:
            names = classifier.names(measured.truth)
            return {name: label in labels for label, name in enumerate(names)}
        if others.dataset.columns is not self.samples.dataset.columns:
            return {}
        expected = predict(others)[list(self.candidate.graph.outputs).index(measured.name)]
        expected = expected.reshape(-1, *measured.expected.shape[1:])
        truth = Truth.of(others.dataset, others.indices)
        return present_classes(
            replace(measured, expected=expected, actual=expected, truth=truth, input=None)
        )

    @cached_property
    def broken(self) -> Counter[AccuracyRule | None]:
        """How many times each rule is broken, at the default limits."""
        return Counter(fault.rule for fault in AccuracyLimits().faults(self.report))

    @property
    def is_poor(self) -> bool:
        return bool(self.broken) or self.report.agreement < _GOOD_AGREEMENT

    def beats(self, other: Self, worth: float) -> bool:
        """Whether it breaks no further rule, and either mends one or adds `worth` to agreement."""
        if self.broken != other.broken:
            return self.broken < other.broken
        return self.report.agreement >= other.report.agreement + worth
