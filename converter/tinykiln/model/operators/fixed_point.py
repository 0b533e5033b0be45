"""The approximations that TFLite Micro uses for exp, 1/x and their kin, bit for bit.

Values are int32 numbers in int64 arrays. Qn has n integer bits, and so 31 - n fractional ones.
"""

import math

import numpy as np

from tinykiln.arithmetic import Ints, rounding_shift, wrap
from tinykiln.arithmetic import doubling_high_multiply as times

ONE = 2**31 - 1


def fixed(real: float, integer_bits: int = 0) -> int:
    return round(math.ldexp(real, 31 - integer_bits))


def saturating_shift(x: Ints, bits: int) -> Ints:
    return np.asarray(np.clip(x << bits, -(2**31), ONE))


def bit_length(x: Ints) -> Ints:
    return np.asarray(np.frexp(x)[1], np.int64)


def exp(x: Ints, integer_bits: int) -> Ints:
    """e**x in Q0, for x of at most 5 integer bits that is not positive."""
    quarter = fixed(1 / 4, integer_bits)
    fraction = (x & (quarter - 1)) - quarter
    # A Taylor series around -1/8 covers the last quarter, and a factor covers each higher bit.
    t = (fraction << integer_bits) + fixed(1 / 8)
    t2 = times(t, t)
    higher = times(rounding_shift(times(t2, t2), 2) + times(t2, t), fixed(1 / 3))
    centre = fixed(math.exp(-1 / 8))
    result = centre + times(centre, t + rounding_shift(higher + t2, 1))
    for power in range(-2, integer_bits):
        scaled = times(result, fixed(math.exp(-(2.0**power))))
        result = np.where((fraction - x) & (quarter << (power + 2)), scaled, result)
    return np.where(x == 0, ONE, result)


def _two_over_one_plus(x: Ints) -> Ints:
    """2 / (1 + x) in Q2, for x in Q0, by Newton's method."""
    half = (x + 2**31) >> 1
    estimate = fixed(48 / 17, 2) + times(half, fixed(-32 / 17, 2))
    for _ in range(3):
        error = fixed(1, 2) - times(half, estimate)
        estimate = wrap(estimate + saturating_shift(times(estimate, error), 2))
    return estimate


def one_over_one_plus(x: Ints) -> Ints:
    return saturating_shift(_two_over_one_plus(x), 1)


def inverse(x: Ints) -> Ints:
    """In Q0, the greatest power of two that is not above x, divided by x."""
    return one_over_one_plus((x << (32 - bit_length(x))) - 2**31)


def log(x: Ints) -> Ints:
    """From Q12 that is at least 1 to Q5."""
    root_half, centre = fixed(0.5**0.5), fixed(0.5**0.25)
    # x is r times a power of the square root of 2, with r near the centre.
    length = bit_length(x)
    mantissa, upper = x << (31 - length), bit_length(times(x, root_half)) == length
    r = np.minimum(saturating_shift(times(mantissa, root_half), 1), np.where(upper, mantissa, ONE))
    power = (4 * (length - 20) + np.where(upper, 3, 1)) * fixed(1 / 4, 6)
    p, q = (r + centre + 1) >> 1, 2 * (r - centre)
    square, root = times(q, q), 2**0.25
    above = times(q, r) + times(times(q, square), fixed(11 / 240 * root))
    inner = fixed(2 / root - root) + q + times(square, fixed(root / 20))
    below = times(p, inner) + times(q, fixed(root / 4))
    rest = times(rounding_shift(above, 6), one_over_one_plus(below))
    return 2 * (times(power, fixed(math.log(2))) + rest)


def inverse_root(x: Ints) -> tuple[Ints, Ints]:
    """The multiplier and left shift of 1 / sqrt(x), by Newton's method. 0 counts as 1."""
    pairs = (29 - bit_length(x)) // 2
    scaled = np.where(pairs < 0, x >> -2 * np.minimum(pairs, 0), x << 2 * np.maximum(pairs, 0))
    half = rounding_shift(scaled >> 1, 1)
    root = np.full_like(x, fixed(1, 3))
    for _ in range(5):
        cube = saturating_shift(times(times(root, root), root), 6)
        root = saturating_shift(times(fixed(1.5, 3), root) - times(half, cube), 3)
    multiplier = times(root, fixed(math.sqrt(0.5))) << np.maximum(pairs - 11, 0)
    return np.where(x > 1, multiplier, ONE), np.minimum(pairs - 11, 0)


def logistic(x: Ints) -> Ints:
    """From Q4 to Q0."""
    upper = one_over_one_plus(exp(-abs(x), 4))
    return np.select([x > 0, x < 0], [upper, ONE - upper], fixed(1 / 2))


def tanh(x: Ints) -> Ints:
    """From Q4 to Q0."""
    return np.sign(x) * saturating_shift(_two_over_one_plus(exp(-abs(x), 5)) - fixed(1, 2), 2)


def _sigmoid_curve() -> Ints:
    # TFLite's table is one higher than the nearest value at each bit set here, and at its end.
    raised = 0x800011009020440005C0467BAEFA7BD110 | 1 << 255
    nearest = np.round(2**16 / (1 + np.exp(-np.arange(256) / 24))).astype(np.int64)
    return np.asarray(nearest - 2**15 + [raised >> index & 1 for index in range(256)])


#: How far the logistic function is above 1/2, in 65,536ths, at steps of 1/24.
SIGMOID_CURVE = _sigmoid_curve()


def _interpolate(x: Ints, bits: int, dropped: int) -> Ints:
    index, share = np.divmod(np.minimum(abs(x), (255 << bits) - 1), 1 << bits)
    low, high = SIGMOID_CURVE[index], SIGMOID_CURVE[index + 1]
    return rounding_shift(np.sign(x) * ((low << bits) + share * (high - low)), dropped)


def sigmoid16(x: Ints) -> Ints:
    """From int16 with 12 fractional bits to int16 with 15."""
    return 2**14 + _interpolate(3 * x, 9, 10)


def tanh16(x: Ints, shift: int) -> Ints:
    """From int16 that has 12 fractional bits once shifted left, to int16 with 15."""
    return _interpolate(
        3 * x << shift if shift >= 0 else (3 * x + 2 ** (-shift - 1)) >> -shift, 8, 8
    )
