"""Budgets as a verdict: against a baseline, and as JSON, JUnit XML, Markdown or HTML."""

from tinykiln.reports.accuracy import AccuracyGate, why_not_compared
from tinykiln.reports.baseline import Build, StoredBoard, read_baseline
from tinykiln.reports.documents import Form, render_report
from tinykiln.reports.growth import Change, compare
from tinykiln.reports.model import STAMP, BoardResult, Gate, Report
from tinykiln.reports.outline import ModelOutline
from tinykiln.reports.saving import claim, save_baseline, write_report

__all__ = [
    "STAMP",
    "AccuracyGate",
    "BoardResult",
    "Build",
    "Change",
    "Form",
    "Gate",
    "ModelOutline",
    "Report",
    "StoredBoard",
    "claim",
    "compare",
    "read_baseline",
    "render_report",
    "save_baseline",
    "why_not_compared",
    "write_report",
]
