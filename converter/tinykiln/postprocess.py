"""The public names of the monitor's Python reference. See docs/monitor.md."""

from tinykiln.apps.decisions import (
    PIXEL,
    Box,
    ClassDecoder,
    Detector,
    FrameReport,
    Monitor,
    MonitorOptions,
    Queues,
    Status,
    Tracker,
    anchors_by_head,
)

Classifier = ClassDecoder
Report = FrameReport

__all__ = [
    "PIXEL",
    "Box",
    "Classifier",
    "Detector",
    "Monitor",
    "MonitorOptions",
    "Queues",
    "Report",
    "Status",
    "Tracker",
    "anchors_by_head",
]
