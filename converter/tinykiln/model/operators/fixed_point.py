"""The approximations that TFLite Micro uses for exp, 1/x and their kin, bit for bit.

Values are int32 numbers in int64 arrays. Qn has n integer bits, and so 31 - n fractional ones.
"""

import math

import numpy as np

from tinykiln.arithmetic import Ints, rounding_shift, wrap
from tinykiln.arithmetic import doubling_high_multiply as times

#: The nearest that Q0 comes to 1.
ONE = 2**31 - 1


def fixed(real: float, integer_bits: int = 0) -> int:
    """Converts a real number to fixed point with this many integer bits."""
    return round(math.ldexp(real, 31 - integer_bits))


def saturating_shift(x: Ints, bits: int) -> Ints:
    """Shifts left, and clamps the result to the range of int32."""
    return np.asarray(np.clip(x << bits, -(2**31), ONE))


def bit_length(x: Ints) -> Ints:
    """The number of bits in each value, without leading zeros."""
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
        bit_is_set = ((fraction - x) & fixed(2.0**power, integer_bits)) != 0
        result = np.where(bit_is_set, scaled, result)
    return np.where(x == 0, ONE, result)


def _two_over_one_plus(x: Ints) -> Ints:
    """2 / (1 + x) in Q2, for x in Q0, by Newton's method."""
    half = (x + 2**31) >> 1
    # This line is the best first guess at 1 / half, for a half from 1/2 to 1.
    estimate = fixed(48 / 17, 2) + times(half, fixed(-32 / 17, 2))
    for _ in range(3):
        error = fixed(1, 2) - times(half, estimate)
        estimate = wrap(estimate + saturating_shift(times(estimate, error), 2))
    return estimate


def one_over_one_plus(x: Ints) -> Ints:
    """Computes 1 / (1 + x), with both x and the result in Q0."""
    return saturating_shift(_two_over_one_plus(x), 1)


def inverse(x: Ints) -> Ints:
    """In Q0, the greatest power of two that is not above x, divided by x."""
    # Shifted so that its top bit stands for 1, x is 1 plus a fraction in Q0.
    fraction = (x << (32 - bit_length(x))) - 2**31
    return one_over_one_plus(fraction)


def log(x: Ints) -> Ints:
    """Computes the natural logarithm in Q5, for an x in Q12 that is at least 1."""
    root_half = fixed(0.5**0.5)
    centre = fixed(0.5**0.25)
    # x is r times a power of the square root of 2, with r near the centre.
    length = bit_length(x)
    mantissa = x << (31 - length)
    in_upper_half = bit_length(times(x, root_half)) == length
    raised_mantissa = saturating_shift(times(mantissa, root_half), 1)
    r = np.minimum(raised_mantissa, np.where(in_upper_half, mantissa, ONE))
    # The number 1 is 20 bits long in Q12. `power` is the base-2 logarithm of x * centre / r.
    quarters = 4 * (length - 20) + np.where(in_upper_half, 3, 1)
    power = quarters * fixed(1 / 4, 6)
    # A ratio of two polynomials gives the logarithm of r / centre.
    p = (r + centre + 1) >> 1
    q = 2 * (r - centre)
    square = times(q, q)
    root = 2**0.25
    above = times(q, r) + times(times(q, square), fixed(11 / 240 * root))
    inner = fixed(2 / root - root) + q + times(square, fixed(root / 20))
    below = times(p, inner) + times(q, fixed(root / 4))
    rest = times(rounding_shift(above, 6), one_over_one_plus(below))
    return 2 * (times(power, fixed(math.log(2))) + rest)


def inverse_root(x: Ints) -> tuple[Ints, Ints]:
    """The multiplier and left shift of 1 / sqrt(x), by Newton's method. 0 counts as 1."""
    # x is brought to 28 or 29 bits, two bits at a time, since each pair is one bit of the root.
    pairs = (29 - bit_length(x)) // 2
    scaled = (x << (2 * np.maximum(pairs, 0))) >> (2 * np.maximum(-pairs, 0))
    half = rounding_shift(scaled >> 1, 1)
    root = np.full_like(x, fixed(1, 3))
    for _ in range(5):
        cube = saturating_shift(times(times(root, root), root), 6)
        root = saturating_shift(times(fixed(1.5, 3), root) - times(half, cube), 3)
    # The iteration read `scaled` as 2**29 times too small, so its root is 2**14.5 times too large.
    # The root is in Q3 and the multiplier in Q0, which leaves 2**11.5 to divide by.
    shift = pairs - 11
    multiplier = times(root, fixed(math.sqrt(0.5))) << np.maximum(shift, 0)
    return np.where(x > 1, multiplier, ONE), np.minimum(shift, 0)


def logistic(x: Ints) -> Ints:
    """Computes the sigmoid in Q0, for an x in Q4."""
    upper = one_over_one_plus(exp(-abs(x), 4))
    return np.select([x > 0, x < 0], [upper, ONE - upper], fixed(1 / 2))


def tanh(x: Ints) -> Ints:
    """Computes the hyperbolic tangent in Q0, for an x in Q4."""
    # tanh(x) is 2 / (1 + exp(-2x)) - 1. Reading x as Q5 doubles it.
    magnitude = _two_over_one_plus(exp(-abs(x), 5)) - fixed(1, 2)
    return np.sign(x) * saturating_shift(magnitude, 2)


def _sigmoid_curve() -> Ints:
    # TFLite's table is one higher than the nearest value at each bit set here, and at its end.
    raised = 0x800011009020440005C0467BAEFA7BD110 | (1 << 255)
    nearest = np.round(2**16 / (1 + np.exp(-np.arange(256) / 24))).astype(np.int64)
    corrections = [(raised >> index) & 1 for index in range(256)]
    return np.asarray(nearest - 2**15 + corrections)


#: How far the logistic function is above 1/2, in 65,536ths, at steps of 1/24.
SIGMOID_CURVE = _sigmoid_curve()


def _interpolate(x: Ints, bits: int, dropped: int) -> Ints:
    """Reads `SIGMOID_CURVE` at x, interpolating between entries that are `2**bits` apart.

    The result has the sign of x, and is rounded to `dropped` fewer bits.
    """
    index, share = np.divmod(np.minimum(abs(x), (255 << bits) - 1), 1 << bits)
    low = SIGMOID_CURVE[index]
    high = SIGMOID_CURVE[index + 1]
    return rounding_shift(np.sign(x) * ((low << bits) + share * (high - low)), dropped)


def sigmoid16(x: Ints) -> Ints:
    """Computes the sigmoid of an int16 with 12 fractional bits. The result has 15."""
    # The curve's entries are 1/24 apart, which is 2**9 once x has been multiplied by 3.
    return 2**14 + _interpolate(3 * x, bits=9, dropped=10)


def tanh16(x: Ints, shift: int) -> Ints:
    """Computes tanh with 15 fractional bits, of an int16 that has 12 once it is shifted left."""
    if shift >= 0:
        position = (3 * x) << shift
    else:
        half = 2 ** (-shift - 1)
        position = (3 * x + half) >> -shift
    # tanh(x) is 2 * sigmoid(2x) - 1, so it moves along the curve twice as fast as `sigmoid16`.
    return _interpolate(position, bits=8, dropped=8)
