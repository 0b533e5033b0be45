"""Runs a graph on the host, in NumPy, to the same bytes as TFLite Micro."""

from tinykiln.model.reference.interpreter import Reference, one_thread

__all__ = ["Reference", "one_thread"]
