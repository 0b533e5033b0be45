"""The public names of the monitor's Python reference. See docs/monitor.md."""

from tinykiln.apps.decisions import (
    PIXEL,
    Box,
    Classifier,
    Detector,
    Monitor,
    MonitorOptions,
    Queues,
    Report,
    Status,
    Tracker,
    anchors_by_head,
)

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
