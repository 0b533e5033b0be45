"""How often a kernel takes each of its paths: for padding, and for sums of either sign."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tinykiln.model.layers import Axis, Filter

#: The standard deviation of a byte that is uniformly random.
_BYTE_DEVIATION = 73.9
#: The logistic curve is within 1% of the normal distribution's when it is this steep.
_LOGISTIC_SLOPE = 1.702
#: Real inputs are not uniform, so no layer is trusted to have fewer positive sums than this.
_LEAST_POSITIVE_SHARE = 0.5


class Overhang(NamedTuple):
    #: How many windows along an axis reach outside the input, and how many of their taps do.
    windows: int
    taps: int


def overhang(axis: Axis, source: int, target: int) -> Overhang:
    starts = np.arange(target) * axis.stride - axis.pad
    edges = starts[(starts < 0) | (starts + axis.span > source)]
    taps = edges[:, None] + np.arange(0, axis.span, axis.dilation)
    return Overhang(len(edges), int(((taps < 0) | (taps >= source)).sum()))


def _shares_above(layer: Filter, level: int) -> NDArray[np.float64]:
    """For each channel, the share of its sums that exceed a level, if inputs are uniform."""
    weights = layer.weights.reshape(len(layer.weights), -1).astype(np.float64)
    deviation = _BYTE_DEVIATION * np.linalg.norm(weights, axis=1) + 1
    score = _LOGISTIC_SLOPE * (layer.folded_bias - level) / deviation
    return np.asarray((1 + np.tanh(score / 2)) / 2)


def positive_share(layer: Filter) -> float:
    """The share of sums that a ReLU lets through. It errs on the high side."""
    return max(float(_shares_above(layer, 0).mean()), _LEAST_POSITIVE_SHARE)


def share_above(layer: Filter, level: int) -> float:
    """The share of the positive sums that exceed a level."""
    positive = float(_shares_above(layer, 0).sum())
    return float(_shares_above(layer, level).sum()) / positive if positive else 0
