"""From a model's int8 outputs to boxes, statuses and steady decisions, in C and in Python alike."""

from tinykiln.apps.decisions.boxes import PIXEL, Box, Detector, anchors_by_head
from tinykiln.apps.decisions.labels import Classifier
from tinykiln.apps.decisions.monitor import Monitor, Report
from tinykiln.apps.decisions.queues import Queues
from tinykiln.apps.decisions.status import Status, Tracker
from tinykiln.apps.options import MonitorOptions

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
