"""From a model's int8 outputs to boxes, statuses and steady decisions, in C and in Python alike."""

from tinykiln.apps.decisions.boxes import PIXEL, Box, Detector, anchors_by_head
from tinykiln.apps.decisions.labels import ClassDecoder
from tinykiln.apps.decisions.monitor import FrameReport, Monitor
from tinykiln.apps.decisions.queues import Queues
from tinykiln.apps.decisions.status import Status, Tracker
from tinykiln.apps.options import MonitorOptions

__all__ = [
    "PIXEL",
    "Box",
    "ClassDecoder",
    "Detector",
    "FrameReport",
    "Monitor",
    "MonitorOptions",
    "Queues",
    "Status",
    "Tracker",
    "anchors_by_head",
]
