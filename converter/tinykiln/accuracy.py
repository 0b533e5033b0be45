"""The public name of the error that a failed accuracy check raises."""

from tinykiln.conversion.accuracy import AccuracyError, AccuracyReport

__all__ = ["AccuracyError", "AccuracyReport"]
