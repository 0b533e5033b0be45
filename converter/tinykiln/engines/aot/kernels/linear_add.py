"""Replaces a quantized ADD or SUB by two multiplications and a shift, where that is exact.

TFLite rescales each input, adds them, and rescales the sum, rounding at every stage. Apart from the
rounding, that is a linear function of the two bytes. Two bytes have at most 65,536 pairs of values,
so a cheaper linear function can be checked against TFLite's result for every one of them.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from tinykiln.arithmetic import ADD_LEFT_SHIFT, Ints, Rescale
from tinykiln.model.layers import Add

#: What may be added to each factor, after it has been rounded to an integer.
_CHANGES = np.arange(-3, 4)
#: Stands for "no bound", since it is further from zero than any int32.
_NO_BOUND = 2**40


class LinearAdd(NamedTuple):
    """The constants of `clamp((a * a_factor + b * b_factor + offset) >> shift)`."""

    a_factor: int
    b_factor: int
    offset: int
    shift: int


def _real(rescale: Rescale) -> float:
    """The real number that a rescale multiplies by."""
    return math.ldexp(int(rescale.multiplier[0]), int(rescale.shift[0]) - 31)


def _pairs_of_changes() -> list[tuple[int, int]]:
    """Every pair of indices into `_CHANGES`, starting with those that change the factors least."""
    pairs = itertools.product(range(len(_CHANGES)), range(len(_CHANGES)))
    return sorted(pairs, key=lambda pair: math.hypot(_CHANGES[pair[0]], _CHANGES[pair[1]]))


def _greatest(offsets: Ints, a_values: Ints, b_values: Ints) -> Ints:
    """The greatest of `offsets - a_change * a - b_change * b`, for each pair of changes.

    `offsets` has a row for each `a` and a column for each `b`. The result has a row for each change
    to `a`'s factor and a column for each change to `b`'s. The two terms are independent, so the
    maximum is taken over `b` first and then over `a`, which is far less work than both at once.
    """
    over_b = np.stack([(offsets - change * b_values).max(axis=1) for change in _CHANGES])
    return np.stack([(over_b - change * a_values).max(axis=1) for change in _CHANGES])


def _least(offsets: Ints, a_values: Ints, b_values: Ints) -> Ints:
    """As `_greatest`, but it finds the least."""
    return -_greatest(-offsets, -a_values, -b_values)


def fit_linear_add(layer: Add, a_values: Ints, b_values: Ints) -> LinearAdd | None:
    """Finds constants that give the layer's result for every pair of these values, if it can.

    With the factors fixed, each pair of values allows a range of offsets: those that lift
    `a * a_factor + b * b_factor` to `result << shift`, but not as far as the next result. An offset
    that lies in every pair's range is exact. If there is none, nearby factors are tried.
    """
    rescale = layer.rescale
    gain = 2**ADD_LEFT_SHIFT * _real(rescale)
    real_factors = np.array([gain * _real(scaling) for scaling in layer.scalings]) * layer.signs

    # The shift is as large as an int32 allows. An input is less than 256 from its zero point, and
    # the output's zero point and the rounding add less than 129.
    largest_result = 256 * abs(real_factors).sum() + 129
    shift = 30 - int(math.log2(largest_result))
    if shift < 1:
        return None
    a_nearest, b_nearest = np.round(real_factors * 2**shift).astype(np.int64).tolist()

    # For each pair of values, these are the least and the greatest offset that give its result.
    results = layer(a_values[:, None], b_values)
    products = a_values[:, None] * a_nearest + b_values * b_nearest
    floors = (results << shift) - products
    ceilings = floors + 2**shift - 1

    # A result at an end of the clamp may be overshot, so it bounds the offset on one side only.
    floors = np.where(results > rescale.low, floors, -_NO_BOUND)
    ceilings = np.where(results < rescale.high, ceilings, _NO_BOUND)
    least_offsets = _greatest(floors, a_values, b_values)
    greatest_offsets = _least(ceilings, a_values, b_values)

    for a_index, b_index in _pairs_of_changes():
        a_factor = a_nearest + int(_CHANGES[a_index])
        b_factor = b_nearest + int(_CHANGES[b_index])
        offset = int(least_offsets[a_index, b_index])
        is_exact = offset <= greatest_offsets[a_index, b_index]
        largest_sum = 128 * (abs(a_factor) + abs(b_factor)) + abs(offset)
        if is_exact and largest_sum < 2**31:
            return LinearAdd(a_factor, b_factor, offset, shift)
    return None
