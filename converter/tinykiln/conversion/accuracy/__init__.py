"""What quantizing cost a model, and whether that is too much."""

from tinykiln.conversion.accuracy.compare import Comparison
from tinykiln.conversion.accuracy.layers import layer_errors
from tinykiln.conversion.accuracy.limits import AccuracyError, Limits
from tinykiln.conversion.accuracy.report import (
    AccuracyReport,
    Classification,
    Finding,
    LayerError,
    Output,
)

__all__ = [
    "AccuracyError",
    "AccuracyReport",
    "Classification",
    "Comparison",
    "Finding",
    "LayerError",
    "Limits",
    "Output",
    "layer_errors",
]
