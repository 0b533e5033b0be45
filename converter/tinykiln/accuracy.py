"""The public name of the error that a failed accuracy check raises."""

from tinykiln.conversion.accuracy import AccuracyError, AccuracyReport, MeasuredAccuracy

__all__ = ["AccuracyError", "AccuracyReport", "MeasuredAccuracy"]
