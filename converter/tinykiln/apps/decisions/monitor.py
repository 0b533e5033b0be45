"""What follows a model on every frame: a status, then the queues, then a quiet period."""

import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tinykiln.apps.decisions.anomaly import AnomalyScorer, is_autoencoder
from tinykiln.apps.decisions.boxes import LONGEST_SIDE, PIXEL, Box, Detector
from tinykiln.apps.decisions.cadence import Cadence
from tinykiln.apps.decisions.labels import ClassDecoder
from tinykiln.apps.decisions.queues import LONGEST, Queues
from tinykiln.apps.decisions.selection import Scorer, Selector
from tinykiln.apps.decisions.status import Status, Tracker
from tinykiln.apps.options import MonitorOptions
from tinykiln.engines import Library
from tinykiln.engines.digests import interface_digests
from tinykiln.errors import InputError
from tinykiln.model.graph import Array, Graph, Tensor
from tinykiln.options import Heading
from tinykiln.rendering import render

#: What a detector's statuses mean, from +1 down to -2.
_MOVEMENTS = ("off bed", "on bed", "return", "nobody")
#: The length of a queue where no threshold sifts the statuses.
_LENGTH = 15
#: A detector's defaults.
_MIN_SCORE = 0.25
_MAX_OVERLAP = 0.45
_MAX_BOXES = 8
_ORIGIN = (0, 0)
_EPSILON = 1

#: The C report is a status and a behaviour. A score follows, or a count of boxes and their slots.
_DECISION = struct.Struct("<2h")
_TOTAL = struct.Struct("<I")
_COUNT = struct.Struct("<H")
_BOX = struct.Struct("<6H")


@dataclass(frozen=True)
class FrameReport:
    """What the monitor makes of one frame. `status` and `behaviour` index `Monitor.behaviours`."""

    #: None if no class reaches the threshold.
    status: int | None
    #: The status whose queue this frame filled.
    behaviour: int | None
    boxes: tuple[Box, ...] = ()
    #: The best class's smoothed score, or the anomaly score, where there is a threshold.
    score: float | None = None


@dataclass(frozen=True)
class Monitor:
    decoder: Detector | Scorer
    #: None for a detector, whose status is a movement.
    selector: Selector | None
    behaviours: tuple[str, ...]
    lengths: tuple[int, ...]
    window: int
    #: How many frames after a behaviour are left out of the queues.
    quiet_period: int
    origin: tuple[int, int]
    epsilon: int
    #: The digests of the library's interface that must be the same as this model's.
    assumed: Mapping[str, str]

    @classmethod
    def of(cls, graph: Graph, options: MonitorOptions) -> Self:
        decoder = _decoder(graph, options)
        selector = None if isinstance(decoder, Detector) else Selector.of(decoder, options)
        behaviours = _MOVEMENTS if isinstance(decoder, Detector) else decoder.classes
        lengths, window = _queue_sizes(behaviours, options)

        relied_on = {"OUTPUTS", "CLASSES"}
        if not isinstance(decoder, ClassDecoder):
            # Boxes are in the input's pixels, and an anomaly score reads the input.
            relied_on.add("INPUTS")
        quiet_period = options.quiet_period
        if quiet_period is None:
            quiet_period = 0
            if selector is not None and options.threshold is not None:
                # By then, what was detected has left the model's window and the smoothing.
                quiet_period = Cadence.of(graph).frames_remembered + selector.smoothing - 2
                relied_on.add("WINDOW")
        if not 0 <= quiet_period <= LONGEST:
            raise InputError(f"--quiet-period runs from 0 to {LONGEST:,} frames")

        origin = _ORIGIN if options.origin is None else options.origin
        least_move = _EPSILON if options.epsilon is None else options.epsilon
        if len(origin) != 2 or not all(0 <= at <= LONGEST_SIDE for at in origin):
            raise InputError(f"--origin takes an X and a Y from 0 to {LONGEST_SIDE:,}")
        if not 1 / PIXEL <= least_move <= LONGEST_SIDE:
            raise InputError(f"--epsilon runs from 1/{PIXEL} to {LONGEST_SIDE:,} pixels")
        x, y = (round(at * PIXEL) for at in origin)
        epsilon = round(least_move * PIXEL)
        assumed = {key: each for key, each in interface_digests(graph).items() if key in relied_on}
        monitor = cls(
            decoder, selector, behaviours, lengths, window, quiet_period, (x, y), epsilon, assumed
        )
        # Making the queues checks their lengths and the window.
        Queues(monitor.queue_lengths, window)
        return monitor

    @property
    def has_threshold(self) -> bool:
        return self.selector is not None and self.selector.least_total is not None

    @property
    def reads_input(self) -> bool:
        return isinstance(self.decoder, AnomalyScorer)

    @property
    def queue_lengths(self) -> tuple[int, ...]:
        """A frame with no status goes in a last queue, which fills only if the others are empty."""
        return (*self.lengths, self.window) if self.has_threshold else self.lengths

    def run(self, frames: Iterable[Sequence[Array]]) -> Iterator[FrameReport]:
        """The host's reports, given each frame's outputs, and after an autoencoder's its input."""
        decider = Decider(self)
        if isinstance(self.decoder, Detector):
            tracker = Tracker(self.origin, self.epsilon)
            for outputs in frames:
                boxes = self.decoder(outputs)
                centre = (boxes[0].x, boxes[0].y) if boxes else None
                # Queues are numbered from 0, for the statuses from +1 down.
                movement = Status.AWAY - tracker.status(centre)
                yield FrameReport(movement, decider.push(movement), boxes)
        elif self.selector is not None:
            for best in self.selector.best(frames):
                status = self.selector.status(best)
                yield FrameReport(status, decider.push(status), score=self._score(best.total))

    def _score(self, total: int) -> float | None:
        return total * self.selector.scale if self.selector and self.has_threshold else None

    def files(self, name: str) -> dict[str, str]:
        """The C that does the same beside the library `name`."""
        detector = self.decoder if isinstance(self.decoder, Detector) else None
        values = {
            "name": name,
            "monitor": self,
            "selector": self.selector,
            "detector": detector,
            "classifier": self.decoder if isinstance(self.decoder, ClassDecoder) else None,
            "anomaly": self.decoder if isinstance(self.decoder, AnomalyScorer) else None,
        }
        modules = ("boxes", "status", "queues") if detector else ("queues",)
        files = {}
        for suffix in ("h", "c"):
            files[f"{name}_monitor.{suffix}"] = render(f"decisions/monitor.{suffix}.j2", **values)
        for module in modules:
            files[f"tinykiln_{module}.h"] = render(f"decisions/tinykiln_{module}.h")
        return files

    def around(self, library: Library) -> Library:
        """The library and this monitor as one model, whose only output is the C report."""
        name = library.name
        size = _DECISION.size
        if isinstance(self.decoder, Detector):
            size += _COUNT.size + _BOX.size * self.decoder.most_boxes
        elif self.has_threshold:
            size += _TOTAL.size
        files = self.files(name)
        for suffix in ("h", "c"):
            files[f"{name}_watched.{suffix}"] = render(f"decisions/watched.{suffix}.j2", name=name)
        graph = replace(
            library.graph,
            outputs={"report": Tensor("report", (size,), np.dtype(np.uint8))},
            # Firmware is known by its source, and must not pass for the model's own.
            source=library.graph.source + "".join(files.values()).encode(),
        )
        return replace(
            library, name=f"{name}_watched", graph=graph, files={**library.files, **files}
        )

    def parse(self, report: bytes) -> FrameReport:
        """Reads the bytes of the C report."""
        status, behaviour = (None if at < 0 else at for at in _DECISION.unpack_from(report))
        if isinstance(self.decoder, Detector):
            [count] = _COUNT.unpack_from(report, _DECISION.size)
            slots = _BOX.iter_unpack(report[_DECISION.size + _COUNT.size :])
            return FrameReport(status, behaviour, tuple(map(Box._make, slots))[:count])
        if self.has_threshold:
            [total] = _TOTAL.unpack_from(report, _DECISION.size)
            return FrameReport(status, behaviour, score=self._score(total))
        return FrameReport(status, behaviour)


class Decider:
    """A monitor's queues and quiet period, which turn statuses into behaviours."""

    def __init__(self, monitor: Monitor) -> None:
        self._queues = Queues(monitor.queue_lengths, monitor.window)
        self._no_status = len(monitor.behaviours)
        self._quiet_period = monitor.quiet_period
        self._quiet_frames_left = 0

    def push(self, status: int | None) -> int | None:
        if self._quiet_frames_left:
            self._quiet_frames_left -= 1
            return None
        filled = self._queues.push(self._no_status if status is None else status)
        if filled is None or status is None:
            return None
        self._quiet_frames_left = self._quiet_period
        return filled


def scores_anomalies(graph: Graph, options: MonitorOptions) -> bool:
    return is_autoencoder(graph) if options.score is None else options.score == "anomaly"


def _decoder(graph: Graph, options: MonitorOptions) -> Detector | Scorer:
    """A model is a detector if all its outputs are grids, and one has several cells."""
    if scores_anomalies(graph, options):
        scorer = AnomalyScorer.of(graph)
        options.refuse(Heading.DETECTOR, "a detector", "an autoencoder")
        if options.threshold is None:
            raise InputError(
                "an autoencoder's anomaly score needs a --threshold",
                hint="--recordings shows what each threshold would detect. "
                "If the model is a classifier, add --score classes.",
            )
        return scorer
    shapes = [tensor.shape for tensor in graph.outputs.values()]
    if all(len(each) == 4 for each in shapes) and any(each[1:3] != (1, 1) for each in shapes):
        options.refuse(Heading.SCORES, "a classifier or an autoencoder", "a detector")
        return Detector.of(
            graph,
            options.anchors,
            _MIN_SCORE if options.min_score is None else options.min_score,
            _MAX_OVERLAP if options.max_overlap is None else options.max_overlap,
            _MAX_BOXES if options.max_boxes is None else options.max_boxes,
        )
    decoder = ClassDecoder.of(graph, probabilities=options.threshold is not None)
    options.refuse(Heading.DETECTOR, "a detector", "a classifier")
    return decoder


def _queue_sizes(behaviours: Sequence[str], options: MonitorOptions) -> tuple[tuple[int, ...], int]:
    """The length of each behaviour's queue, and how many statuses they hold together."""
    given = options.lengths
    if given is None:
        given = _LENGTH if options.threshold is None else 1
    lengths = tuple(np.ravel(given).tolist())
    if len(lengths) == 1:
        lengths *= len(behaviours)
    if len(lengths) != len(behaviours):
        raise InputError(
            f"--lengths takes one number or {len(behaviours)}, and was given {len(lengths)}",
            evidence=[f"the statuses are: {', '.join(behaviours[:20])}"],
        )
    if options.window is not None:
        return lengths, options.window
    return lengths, min(max(lengths) * 3 // 2, sum(lengths))
