"""Comparisons of chosen float and int8 values, which need no model."""

import numpy as np

from tinykiln.conversion.accuracy import AccuracyLimits, AccuracyReport, Comparison, Truth, judge
from tinykiln.model.graph import Graph, Node, Tensor

LINEAR = "FULLY_CONNECTED"


def compare(expected, actual=None, *, made_by=LINEAR, labels=None, targets=None):
    """With no `actual`, int8 only rounds the values, to a range that spans them and zero."""
    expected = np.array(expected, np.float32)
    shape = (1, *expected.shape[1:])
    step = (max(expected.max(), 0) - min(expected.min(), 0)) / 255
    if made_by in ("LOGISTIC", "SOFTMAX"):
        step = 1 / 256
    if actual is None:
        actual = np.round(expected / step) * step

    def tensor():
        return Tensor("", shape, np.dtype(np.int8), np.float32([step]), np.array([-128]))

    source = Tensor("", (1, 777), np.dtype(np.int8))
    kinds = [made_by] if isinstance(made_by, str) else made_by
    heads = [Node(kind, "head", (source,), (tensor(),), {}) for kind in kinds]
    join = Node("CONCATENATION", "join", tuple(head.outputs[0] for head in heads), (tensor(),), {})
    graph = Graph((*heads, join), {"in": source}, {"out": join.outputs[0]}, b"")
    if labels is None:
        truth = Truth(targets=targets)
    else:
        truth = Truth(np.array(labels), np.array(labels), highest_label=max(labels))
    return Comparison(graph, "out", expected, np.array(actual, np.float32), truth)


def report(comparison):
    verdict = judge(comparison)
    count = len(comparison.expected)
    scores = comparison.classification
    return AccuracyReport(100, count, True, (verdict.output,), scores, (), {}, (), verdict.faults)


def broken(comparison, **limits):
    """The cause of each fault, by the name of its rule."""
    faults = AccuracyLimits(**limits).faults(report(comparison))
    return {str(fault.rule): fault.cause for fault in faults}
