"""What follows a model on every frame: boxes and a status, or a class, and then the queues."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tinykiln.apps.decisions.boxes import LONGEST_SIDE, PIXEL, Box, Detector
from tinykiln.apps.decisions.labels import ClassDecoder
from tinykiln.apps.decisions.queues import Queues
from tinykiln.apps.decisions.status import Status, Tracker
from tinykiln.apps.options import MonitorOptions
from tinykiln.engines import Library
from tinykiln.errors import InputError
from tinykiln.model.graph import Array, Graph, Tensor
from tinykiln.rendering import render

#: What a detector's statuses mean, from +1 down to -2.
_MOVEMENTS = ("off bed", "on bed", "return", "nobody")
#: A detector's defaults.
_MIN_SCORE = 0.25
_MAX_OVERLAP = 0.45
_MAX_BOXES = 8
_ORIGIN = (0, 0)
_EPSILON = 1

#: The C report is a status and a behaviour, and for a detector a count of boxes and their slots.
_DECISION = struct.Struct("<2h")
_COUNT = struct.Struct("<H")
_BOX = struct.Struct("<6H")


@dataclass(frozen=True)
class FrameReport:
    """What the monitor makes of one frame. `status` and `behaviour` index `Monitor.behaviours`."""

    status: int
    #: The status whose queue this frame filled.
    behaviour: int | None
    boxes: tuple[Box, ...] = ()


@dataclass(frozen=True)
class Monitor:
    decoder: Detector | ClassDecoder
    behaviours: tuple[str, ...]
    lengths: tuple[int, ...]
    window: int
    origin: tuple[int, int]
    epsilon: int

    @classmethod
    def of(cls, graph: Graph, options: MonitorOptions) -> Self:
        """A model is a detector if all its outputs are grids, and one has several cells."""
        shapes = [tensor.shape for tensor in graph.outputs.values()]
        decoder: Detector | ClassDecoder
        if all(len(each) == 4 for each in shapes) and any(each[1:3] != (1, 1) for each in shapes):
            decoder = Detector.of(
                graph,
                options.anchors,
                _MIN_SCORE if options.min_score is None else options.min_score,
                _MAX_OVERLAP if options.max_overlap is None else options.max_overlap,
                _MAX_BOXES if options.max_boxes is None else options.max_boxes,
            )
        else:
            decoder = ClassDecoder.of(graph)
            options.refuse_those_for_detectors()
        behaviours = decoder.classes if isinstance(decoder, ClassDecoder) else _MOVEMENTS

        lengths = tuple(np.ravel(options.lengths).tolist())
        if len(lengths) == 1:
            lengths *= len(behaviours)
        if len(lengths) != len(behaviours):
            raise InputError(
                f"--lengths takes one number or {len(behaviours)}, and was given {len(lengths)}",
                evidence=[f"the statuses are: {', '.join(behaviours[:20])}"],
            )
        window = options.window
        if window is None:
            window = min(max(lengths) * 3 // 2, sum(lengths))
        # Making the queues checks their lengths and the window.
        Queues(lengths, window)

        origin = _ORIGIN if options.origin is None else options.origin
        least_move = _EPSILON if options.epsilon is None else options.epsilon
        if len(origin) != 2 or not all(0 <= at <= LONGEST_SIDE for at in origin):
            raise InputError(f"--origin takes an X and a Y from 0 to {LONGEST_SIDE:,}")
        if not 1 / PIXEL <= least_move <= LONGEST_SIDE:
            raise InputError(f"--epsilon runs from 1/{PIXEL} to {LONGEST_SIDE:,} pixels")
        x, y = (round(at * PIXEL) for at in origin)
        return cls(decoder, behaviours, lengths, window, (x, y), round(least_move * PIXEL))

    def run(self, frames: Iterable[Sequence[Array]]) -> Iterator[FrameReport]:
        """The host's reports, given the model's outputs for each frame."""
        tracker = Tracker(self.origin, self.epsilon)
        queues = Queues(self.lengths, self.window)
        for outputs in frames:
            boxes: tuple[Box, ...] = ()
            if isinstance(self.decoder, ClassDecoder):
                status = self.decoder(outputs)
            else:
                boxes = self.decoder(outputs)
                centre = (boxes[0].x, boxes[0].y) if boxes else None
                # Queues are numbered from 0, for the statuses from +1 down.
                status = Status.AWAY - tracker.status(centre)
            yield FrameReport(status, queues.push(status), boxes)

    def files(self, name: str) -> dict[str, str]:
        """The C that does the same beside the library `name`."""
        detector = self.decoder if isinstance(self.decoder, Detector) else None
        values = vars(self) | {"name": name, "detector": detector, "classifier": self.decoder}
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
        status, behaviour = _DECISION.unpack_from(report)
        boxes: tuple[Box, ...] = ()
        if isinstance(self.decoder, Detector):
            [count] = _COUNT.unpack_from(report, _DECISION.size)
            slots = _BOX.iter_unpack(report[_DECISION.size + _COUNT.size :])
            boxes = tuple(map(Box._make, slots))[:count]
        return FrameReport(status, None if behaviour < 0 else behaviour, boxes)
