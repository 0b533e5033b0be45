"""Functions whose results are the same on every computer, for the tables of front ends.

C libraries differ in the last bit of a cosine or a logarithm, and one bit can change how a weight
is rounded. Decimal arithmetic is defined to the last digit, as float arithmetic is.
"""

import math
from decimal import Context, Decimal, localcontext

import numpy as np

_CONTEXT = Context(prec=34)
#: So many terms of its series give a cosine to that precision, up to a whole turn.
_COSINE_TERMS = 32

_ROOT_TWO = np.float32(math.sqrt(2))
_LN_2_HIGH = np.float32(0.69313812256)
_LN_2_LOW = np.float32(9.0580006145e-06)
#: These are near 2/3, 2/5, 2/7 and so on.
_LOG_SERIES = (
    0.6666666865,
    0.400000006,
    0.2857142985,
    0.2222219855,
    0.1818357259,
    0.1531383842,
    0.1479819864,
)


def cos(angle: float) -> float:
    """The cosine of an angle of at most one turn."""
    with localcontext(_CONTEXT):
        square = Decimal(float(angle)) ** 2
        total = Decimal(1)
        for n in range(2 * _COSINE_TERMS, 0, -2):
            total = 1 - total * square / (n * (n - 1))
        return float(total)


def log1p_float32(x: np.float32) -> np.float32:
    """The logarithm of 1 + x, for a positive x, with the rounding errors of fdlibm's `log1pf`.

    The micro frontend gets that function from newlib on a device, and from glibc on Linux.
    """
    one = np.float32(1)
    if x < _ROOT_TWO - one:
        octaves, rest, lost = 0, x, np.float32(0)
    else:
        # So 1 + x is (1 + rest) * 2^octaves, but for what the sum has lost.
        total = one + x
        lost = (one - (total - x) if total >= 2 else x - (total - one)) / total
        octaves = math.frexp(total / _ROOT_TWO)[1]
        rest = total / np.float32(2**octaves) - one
    ratio = rest / (2 + rest)
    series = np.float32(0)
    for coefficient in reversed(_LOG_SERIES):
        series = ratio * ratio * (np.float32(coefficient) + series)
    half_square = rest * rest / 2
    small_terms = ratio * (half_square + series) + (octaves * _LN_2_LOW + lost)
    return np.float32(octaves * _LN_2_HIGH - (half_square - small_terms - rest))


def power(base: float, exponent: float) -> float:
    with localcontext(_CONTEXT):
        return float((Decimal(float(base)).ln() * Decimal(float(exponent))).exp())
