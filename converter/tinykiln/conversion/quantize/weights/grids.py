"""Finds the patterns that training can leave in weights, and the scales that keep them.

Each function takes real weights with a row for each output channel. A batch normalization that was
folded into the layer has multiplied each row by a factor of its own.
"""

import numpy as np

from tinykiln.model.graph import Array

#: The least and the greatest integer that a weight may be.
INT4_RANGE = (-8, 7)
INT8_RANGE = (-127, 127)
#: The most that keeps every 4-bit value within `INT8_RANGE`.
_INT8_STEPS_PER_INT4_STEP = 15
#: How far from a whole number a weight on a grid may be, after float32 arithmetic.
_GRID_TOLERANCE = 1e-3
#: Weights are clustered if they take no more values than this, and each value is used often.
_MOST_CLUSTERS = 64
_LEAST_CLUSTER_SIZE = 4
#: Two ratios of float32 weights that differ by less than this share are the same.
_SAME_RATIO = 1e-5
#: A row keeps its own scale if its largest value is under this share of the largest cluster.
_LEAST_REACH = 1 / 8


def channel_rows(weights: Array, channel_axis: int | None) -> Array:
    """The weights as a matrix with a row for each channel, or one row if there is no such axis."""
    if channel_axis is None:
        return weights.reshape(1, -1)
    return np.moveaxis(weights, channel_axis, 0).reshape(weights.shape[channel_axis], -1)


def trained_scales(rows: Array) -> Array | None:
    """The int8 scales that keep a 4-bit grid or clusters as they are. None for other weights."""
    steps = int4_steps(rows)
    if steps is not None:
        return steps / _INT8_STEPS_PER_INT4_STEP
    reaches = cluster_reaches(rows)
    return None if reaches is None else reaches / INT8_RANGE[1]


def is_on_int8_grid(rows: Array) -> bool:
    """Whether plain rounding to 8 bits would change no weight."""
    largest = np.abs(rows).max(axis=1, keepdims=True)
    multiples = rows * (INT8_RANGE[1] / np.where(largest > 0, largest, 1))
    return bool(np.abs(multiples - np.round(multiples)).max() <= _GRID_TOLERANCE)


def int4_steps(rows: Array) -> Array | None:
    """For each row, a step of which its weights are all 4-bit multiples. None if a row has none."""
    low, high = INT4_RANGE
    steps = np.zeros(len(rows))
    for index, row in enumerate(rows):
        largest = float(np.abs(row).max())
        if largest == 0:
            continue
        for count in (high, -low, *range(high - 1, 0, -1)):
            multiples = row * (count / largest)
            whole = np.round(multiples)
            if whole.max() <= high and np.abs(multiples - whole).max() <= _GRID_TOLERANCE:
                steps[index] = largest / count
                break
        else:
            return None
    return steps


def cluster_reaches(rows: Array, most_clusters: int = _MOST_CLUSTERS) -> Array | None:
    """For clustered weights, the size that the largest cluster has in each row. None for others.

    Scales in proportion to these turn a cluster into the same integer in every row, even in a row
    that has no weight of the largest cluster.
    """
    most_clusters = min(most_clusters, int(np.count_nonzero(rows)) // _LEAST_CLUSTER_SIZE)
    values = []
    for row in rows:
        values.append(np.unique(row[row != 0]).astype(np.float64))
        if len(values[-1]) > most_clusters:
            return None

    clusters = np.zeros(0)
    factors = np.ones(len(rows))
    for index in sorted(range(len(rows)), key=lambda each: -len(values[each])):
        if len(clusters) and len(values[index]):
            factors[index] = _commonest_ratio(values[index], clusters)
        plain = values[index] / factors[index]
        is_known = np.isclose(plain[:, None], clusters, rtol=_SAME_RATIO, atol=0).any(axis=1)
        clusters = np.append(clusters, plain[~is_known])
        if len(clusters) > most_clusters:
            return None

    reaches = np.abs(factors) * np.abs(clusters).max(initial=0)
    own = np.abs(rows).max(axis=1)
    return np.asarray(np.where(own >= _LEAST_REACH * reaches, reaches, own))


def _commonest_ratio(values: Array, clusters: Array) -> float:
    """The factor that makes most of the values out of the clusters. In a tie, the nearest to 1."""
    ratios = np.sort((values[:, None] / clusters).ravel())
    ends = np.searchsorted(ratios, ratios + _SAME_RATIO * np.abs(ratios), side="right")
    counts = ends - np.arange(len(ratios))
    commonest = ratios[counts == counts.max()]
    return float(commonest[np.abs(commonest - 1).argmin()])
