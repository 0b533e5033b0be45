"""Misses and false alarms over a range of thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinykiln.apps.decisions.monitor import Decider, Monitor
from tinykiln.apps.decisions.selection import Best
from tinykiln.model.graph import Array

_PROBABILITIES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
#: How many anomaly thresholds lie among the normal scores, and how many above them.
_AMONG_NORMAL = 6
_ABOVE_NORMAL = 5


@dataclass(frozen=True)
class ScoredRecording:
    """What the model made of a recording. Positions count its samples, readings or frames."""

    length: int
    #: The position at which each invoke was due, and its best class.
    positions: Array
    best: Sequence[Best]
    #: For each event, in order: its class, and the positions between which a detection is of it.
    labels: Array
    starts: Array
    ends: Array

    def events_at(self, position: float) -> Array:
        return np.flatnonzero((self.starts < position) & (position < self.ends))

    @property
    def length_between_events(self) -> float:
        covered = 0.0
        reached = 0.0
        for start, end in zip(self.starts, self.ends.clip(max=self.length), strict=True):
            covered += max(end - max(start, reached), 0)
            reached = max(reached, end)
        return self.length - covered


@dataclass(frozen=True)
class OperatingPoint:
    """How the monitor does at one threshold."""

    threshold: float
    events: int
    misses: int
    false_alarms: int
    #: The time in which there could have been a false alarm.
    hours: float

    @property
    def missed_share(self) -> float | None:
        return self.misses / self.events if self.events else None

    @property
    def false_alarms_per_hour(self) -> float | None:
        return self.false_alarms / self.hours if self.hours else None


def count_errors(monitor: Monitor, recording: ScoredRecording) -> tuple[int, int]:
    """The misses and the false alarms. A second detection of one event is neither."""
    assert monitor.selector
    decider = Decider(monitor)
    is_missed = np.ones(len(recording.labels), bool)
    false_alarms = 0
    for position, best in zip(recording.positions.tolist(), recording.best, strict=True):
        detected = decider.push(monitor.selector.status(best))
        if detected is None:
            continue
        events = recording.events_at(position)
        events = events[recording.labels[events] == detected]
        if len(events):
            # Where two events are close, a detection counts for only one of them.
            is_missed[events[is_missed[events]][:1]] = False
        else:
            false_alarms += 1
    return int(is_missed.sum()), false_alarms


def usual_thresholds(monitor: Monitor, recordings: Sequence[ScoredRecording]) -> list[float]:
    """Probabilities, or for an autoencoder a range that suits the scores that it gave."""
    assert monitor.selector
    if not monitor.reads_input:
        return list(_PROBABILITIES)
    totals = []
    normal = []
    for recording in recordings:
        for position, best in zip(recording.positions.tolist(), recording.best, strict=True):
            totals.append(max(best.total, 1))
            if not len(recording.events_at(position)):
                normal.append(totals[-1])
    normal = normal or [min(totals)]
    # A threshold is rounded for printing, and must then still be above every normal score.
    clear = 1.02 * max(normal)
    among = np.geomspace(np.median(normal), clear, _AMONG_NORMAL + 1)
    above = np.geomspace(clear, max(*totals, clear), _ABOVE_NORMAL + 1)
    scale = monitor.selector.scale
    most = 0.99 * monitor.selector.scorer.top_score * monitor.selector.scorer.scale
    return sorted({float(f"{min(total * scale, most):.3g}") for total in (*among, *above[:-1])})
