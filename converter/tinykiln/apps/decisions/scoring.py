"""Plays labelled recordings to a model, and keeps what a sweep of thresholds needs of them."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tinykiln import progress
from tinykiln.apps.decisions.cadence import Cadence
from tinykiln.apps.decisions.events import Event, classes_by_name, labelled_spans
from tinykiln.apps.decisions.frames import host_frames
from tinykiln.apps.decisions.monitor import Monitor
from tinykiln.apps.decisions.sweep import ScoredRecording
from tinykiln.conversion import playback
from tinykiln.conversion.samples import Dataset, Record, Recording, Sample, stream_samples
from tinykiln.conversion.samples.clips import excerpt
from tinykiln.model.graph import Graph
from tinykiln.model.reference import Reference


@dataclass(frozen=True)
class _Playable:
    length: int
    spans: Sequence[Event]
    samples: Iterable[Sample]
    #: How much silence was put ahead of it.
    lead: int = 0


class RecordingScorer:
    """`subject` is what messages call the recordings."""

    def __init__(self, graph: Graph, monitor: Monitor, subject: str) -> None:
        assert monitor.selector
        self._graph = graph
        self._monitor = monitor
        self._selector = monitor.selector
        self._subject = subject
        self._cadence = Cadence.of(graph)
        #: How long after its end an event is still in the window, the smoothing or the queues.
        frames = self._cadence.frames_remembered + self._selector.smoothing + monitor.window - 2
        self._delay = frames * self._cadence.step

    def streams(self, recordings: Sequence[Recording]) -> list[ScoredRecording]:
        """For a model that takes sound or readings."""
        sample_rate = self._cadence.rate if self._cadence.is_sound else None
        spans = [labelled_spans(each, sample_rate) for each in recordings]
        classes = self._classes(spans)
        playables = (
            self._playable(recording, [each for each in its_spans if each.name in classes])
            for recording, its_spans in zip(recordings, spans, strict=True)
        )
        return self._score_all(playables, classes, sum(len(each.values) for each in recordings))

    def frames(self, dataset: Dataset) -> list[ScoredRecording]:
        """For any other model, whose frames are the samples of a data set, in order."""
        playables = list(self._runs_of(dataset))
        classes = self._classes([each.spans for each in playables])
        return self._score_all(playables, classes, len(dataset))

    def _classes(self, spans: Iterable[Sequence[Event]]) -> dict[str, int]:
        names = sorted({span.name for span in itertools.chain.from_iterable(spans)})
        return classes_by_name(names, self._selector, self._subject)

    def _playable(self, recording: Recording, events: Sequence[Event]) -> _Playable:
        """An event at the edge of a sound gets silence around it, so that it can be heard whole."""
        cadence = self._cadence
        values = recording.values
        lead = 0
        window = Record.of(self._graph).window
        if window and window.front_end and events:
            if min(each.start for each in events) < cadence.first:
                lead = cadence.first
            last = max(each.end for each in events) + self._delay
            values = excerpt(values, window.front_end, -lead, lead + max(int(last), len(values)))
        return _Playable(len(recording.values), events, stream_samples(values, self._graph), lead)

    def _runs_of(self, dataset: Dataset) -> Iterator[_Playable]:
        for start, stop in itertools.pairwise(sorted({0, *dataset.breaks, len(dataset)})):
            rows = range(start, stop)
            labels = None if dataset.labels is None else dataset.labels[start:stop]
            run = Recording(Path(), dataset.name, np.array(rows), labels, dataset.classes)
            samples = playback.device_samples(
                self._graph, playback.Selection(dataset, rows, [rows])
            )
            yield _Playable(len(rows), labelled_spans(run, None), samples)

    def _score_all(
        self, playables: Iterable[_Playable], classes: Mapping[str, int], length: int
    ) -> list[ScoredRecording]:
        reference = Reference(self._graph)
        cadence = self._cadence
        scored = []
        with progress.task("Running the recordings on the host", length) as advance:
            for playable in playables:
                frames = host_frames(
                    reference, playable.samples, with_inputs=self._monitor.reads_input
                )
                best = []
                for each in self._selector.best(frame.tensors for frame in frames):
                    best.append(each)
                    advance(cadence.step if len(best) * cadence.step <= playable.length else 0)
                events = [each for each in playable.spans if each.name in classes]
                events.sort(key=lambda event: event.start)
                scored.append(
                    ScoredRecording(
                        playable.length,
                        cadence.first - playable.lead + cadence.step * np.arange(len(best)),
                        best,
                        np.array([classes[each.name] for each in events], int),
                        np.array([each.start for each in events], float),
                        np.array([each.end + self._delay for each in events], float),
                    )
                )
        return scored
