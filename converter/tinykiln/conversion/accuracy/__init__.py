"""What quantizing cost a model, and whether that is too much. See docs/accuracy.md."""

from tinykiln.conversion.accuracy.classifier import Form, Truth
from tinykiln.conversion.accuracy.compare import Comparison, labelled_output
from tinykiln.conversion.accuracy.layers import layer_errors
from tinykiln.conversion.accuracy.limits import AccuracyError, AccuracyLimits
from tinykiln.conversion.accuracy.measured import MeasuredAccuracy, measure
from tinykiln.conversion.accuracy.report import (
    AccuracyReport,
    AccuracyRule,
    Classification,
    Finding,
    LayerError,
    Output,
)
from tinykiln.conversion.accuracy.verdict import Verdict, judge

__all__ = [
    "AccuracyError",
    "AccuracyLimits",
    "AccuracyReport",
    "AccuracyRule",
    "Classification",
    "Comparison",
    "Finding",
    "Form",
    "LayerError",
    "MeasuredAccuracy",
    "Output",
    "Truth",
    "Verdict",
    "judge",
    "labelled_output",
    "layer_errors",
    "measure",
]
