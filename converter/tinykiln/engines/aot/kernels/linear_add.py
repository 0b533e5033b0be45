"""A quantized sum of two bytes as two multiplies and a shift, where every result is the same."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from tinykiln.arithmetic import Ints, Rescale
from tinykiln.model.layers import Add

#: Changes to each rounded factor that are tried, and their pairs, nearest first.
_CHANGES = np.arange(-3, 4)
_NUDGES = np.array(sorted(itertools.product(_CHANGES, repeat=2), key=lambda n: math.hypot(*n)))
_NO_BOUND = 2**40


class LinearAdd(NamedTuple):
    """`clamp((a * a_factor + b * b_factor + offset) >> shift)`."""

    a_factor: int
    b_factor: int
    offset: int
    shift: int


def _real(rescale: Rescale) -> float:
    return math.ldexp(int(rescale.multiplier[0]), int(rescale.shift[0]) - 31)


def _greatest(needs: Ints, a_values: Ints, b_values: Ints) -> Ints:
    """For each change to the two factors, the most that any point then needs."""
    by_a = np.stack([(needs - change * b_values).max(axis=1) for change in _CHANGES])
    return np.stack([(by_a - change * a_values).max(axis=1) for change in _CHANGES])


def fit_linear_add(layer: Add, a_values: Ints, b_values: Ints) -> LinearAdd | None:
    """Tries every pair of values, so a plane that is returned is exact."""
    gain, rescale = 2**20 * _real(layer.rescale), layer.rescale
    factors = np.array([gain * _real(scaling) for scaling in layer.scalings]) * layer.signs
    shift = 30 - int(math.log2(256 * abs(factors).sum() + 129))
    if shift < 1:
        return None
    nearest = np.round(factors * 2**shift).astype(np.int64)
    results = layer(a_values[:, None], b_values)
    # The offset must lift each point to its result, and not as far as the next.
    needs = (results << shift) - a_values[:, None] * nearest[0] - b_values * nearest[1]
    lowest = _greatest(np.where(results > rescale.low, needs, -_NO_BOUND), a_values, b_values)
    highest = -_greatest(np.where(results < rescale.high, -needs, -_NO_BOUND), -a_values, -b_values)
    for nudge in _NUDGES:
        at = tuple(nudge - _CHANGES[0])
        least, most = lowest[at], highest[at] + 2**shift - 1
        if least <= most and 128 * abs(nearest + nudge).sum() + abs(least) < 2**31:
            a_factor, b_factor = (nearest + nudge).tolist()
            return LinearAdd(a_factor, b_factor, int(least), shift)
    return None
