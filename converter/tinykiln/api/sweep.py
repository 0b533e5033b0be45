"""What a monitor would miss, and how often it would raise a false alarm, at each threshold."""

import math
import sys
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from tinykiln.api.convert import ConvertOptions, DataLike, ModelLike, load_model
from tinykiln.apps.decisions import Monitor, MonitorOptions, plot
from tinykiln.apps.decisions.cadence import Cadence
from tinykiln.apps.decisions.scoring import RecordingScorer
from tinykiln.apps.decisions.sweep import OperatingPoint, count_errors, usual_thresholds
from tinykiln.conversion.inputs import data_source
from tinykiln.conversion.samples import Record
from tinykiln.errors import InputError

__all__ = ["OperatingPoint", "Sweep", "sweep_thresholds"]

_MONITORING = MonitorOptions()
_SECONDS_PER_HOUR = 3600


@dataclass(frozen=True)
class Sweep:
    #: From the lowest threshold to the highest.
    points: tuple[OperatingPoint, ...]
    #: The classes that are detected. The others are background.
    detected: tuple[str, ...]
    #: How many invokes there are in a second of the recordings.
    frames_per_second: float
    #: In frames.
    quiet_period: int

    @property
    def suggested(self) -> OperatingPoint | None:
        """The point with the fewest misses and false alarms together.

        Of several, it takes those with the fewest false alarms, and then the middle one, which
        leaves a margin on both sides. It is None unless some event was found and some time had
        none, since one of the two errors would then go uncounted.
        """

        def errors(point: OperatingPoint) -> tuple[int, int]:
            return point.misses + point.false_alarms, point.false_alarms

        usable = [point for point in self.points if point.hours and point.misses < point.events]
        if not usable:
            return None
        fewest = min(map(errors, usable))
        best = [point for point in usable if errors(point) == fewest]
        return best[(len(best) - 1) // 2]


def sweep_thresholds(
    model: ModelLike,
    recordings: DataLike,
    *,
    data: DataLike | None = None,
    settings: MonitorOptions = _MONITORING,
    conversion: ConvertOptions | None = None,
    rate: float | None = None,
    plot_file: str | PathLike[str] | None = None,
) -> Sweep:
    """Plays labelled recordings to the host's reference of the model and its monitor.

    `rate` is how many readings or frames they have in a second, if the model does not record that.
    The thresholds are a usual range, and that of `settings` if it has one.
    """
    if plot_file is not None:
        plot.claim(Path(plot_file))
    source = data_source(recordings, conversion or ConvertOptions())
    loaded = replace(load_model(model, data, conversion), data=source)
    graph = loaded.graph

    def monitor_at(threshold: float) -> Monitor:
        return Monitor.of(graph, replace(settings, threshold=threshold))

    # The scores are the same at any threshold, and the least one suits every model.
    chosen = settings.threshold
    monitor = monitor_at(sys.float_info.min if chosen is None else chosen)
    assert monitor.selector
    cadence = Cadence.of(graph)
    rate = _checked_rate(rate, cadence)

    scorer = RecordingScorer(graph, monitor, source.name)
    if Record.of(graph).window:
        scored = scorer.streams(loaded.recordings())
    else:
        assert loaded.dataset
        scored = scorer.frames(loaded.dataset)
    if not any(each.best for each in scored):
        raise InputError(f"no recording in {source.name} is as long as the model's window")

    detected = monitor.selector.detected
    # With one class to detect, nothing that is detected during its events can be false.
    length = sum(
        each.length if len(detected) > 1 else each.length_between_events for each in scored
    )
    hours = length / rate / _SECONDS_PER_HOUR
    events = sum(len(each.labels) for each in scored)
    points = []
    for threshold in sorted({*usual_thresholds(monitor, scored), *filter(None, [chosen])}):
        at_threshold = monitor_at(threshold)
        errors = [count_errors(at_threshold, each) for each in scored]
        misses, false_alarms = map(sum, zip(*errors, strict=True))
        points.append(OperatingPoint(threshold, events, misses, false_alarms, hours))

    if plot_file is not None:
        plot.write(Path(plot_file), f"{loaded.name} on {source.name}", points, chosen)
    names = tuple(monitor.behaviours[label] for label in detected)
    return Sweep(tuple(points), names, rate / cadence.step, monitor.quiet_period)


def _checked_rate(rate: float | None, cadence: Cadence) -> float:
    if cadence.rate:
        if rate not in (None, cadence.rate):
            raise InputError(f"--rate is {rate:g} Hz, and the model is for {cadence.rate:g} Hz")
        return cadence.rate
    if rate is None:
        raise InputError(
            "false alarms an hour cannot be counted without the rate of the recordings",
            hint="Give their readings or frames a second with --rate.",
        )
    if not 0 < rate < math.inf:
        raise InputError(f"--rate is a number of hertz above 0, not {rate}")
    return rate
