"""TFLite Micro's fixed-point arithmetic, on NumPy arrays of int64 that hold int32 values."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]
Int8Array = NDArray[np.int8]

#: ADD and SUB shift their inputs left by this many bits, so that rescaling them loses little.
ADD_LEFT_SHIFT = 20


def divide_up(total: int, size: int) -> int:
    """How many parts of this size it takes to cover the total."""
    return (total + size - 1) // size


def round_up(value: int, multiple: int) -> int:
    """The least multiple of `multiple` that is not below the value."""
    return divide_up(value, multiple) * multiple


def wrap(x: ArrayLike) -> Ints:
    """Keeps the low 32 bits of `x` as a signed number, as an int32 that overflows does."""
    return np.asarray(x, np.int64).astype(np.int32).astype(np.int64)


def doubling_high_multiply(a: ArrayLike, b: ArrayLike) -> Ints:
    """The product of two Q31 numbers, rounded half up and saturated."""
    product = np.asarray(a, np.int64) * np.asarray(b, np.int64)
    product += 2**30
    product >>= 31
    return np.asarray(np.minimum(product, 2**31 - 1))


def rounding_shift(x: ArrayLike, bits: ArrayLike) -> Ints:
    """`x / 2**bits`, rounded half away from zero."""
    x = np.asarray(x, np.int64)
    bits = np.asarray(bits, np.int64)
    rounded = x + ((1 << bits) >> 1)
    # Adding a half rounds ties up. A negative tie must go down, so it gets one less.
    rounded -= (x < 0) & (bits > 0)
    rounded >>= bits
    return np.asarray(rounded)


def multiply(x: ArrayLike, multiplier: ArrayLike, shift: ArrayLike) -> Ints:
    """Computes `x * multiplier * 2**(shift - 31)` as TFLite's MultiplyByQuantizedMultiplier does.

    It rounds twice: once in the product, and once in the right shift.
    """
    shift = np.asarray(shift, np.int64)
    left = np.maximum(shift, 0)
    if left.any():
        x = np.asarray(x, np.int64) << left
    return rounding_shift(doubling_high_multiply(wrap(x), multiplier), left - shift)


def quantize_multiplier(real: float) -> tuple[int, int]:
    """The Q31 multiplier and the left shift that stand for a factor that is not negative."""
    fraction, shift = math.frexp(real)
    multiplier = math.floor(fraction * 2**31 + 0.5)
    if multiplier == 2**31:
        multiplier = 2**30
        shift += 1
    if shift < -31:
        # TFLite treats a factor this small as zero.
        return 0, 0
    return multiplier, shift


@dataclass(frozen=True, eq=False)
class Rescale:
    """Requantizes int32 sums: multiplies them, adds a zero point, and clamps to `low` and `high`.

    `multiplier` and `shift` hold either one value, or one for each channel.
    """

    multiplier: Ints
    shift: Ints
    zero_point: int = 0
    low: int = -(2**31)
    high: int = 2**31 - 1

    @classmethod
    def by(
        cls, factors: ArrayLike, zero_point: int = 0, low: int = -(2**31), high: int = 2**31 - 1
    ) -> Self:
        """Makes a rescale that multiplies by real factors: one, or one for each channel."""
        pairs = [quantize_multiplier(float(factor)) for factor in np.ravel(factors)]
        multiplier, shift = np.array(pairs, np.int64).T
        return cls(multiplier, shift, zero_point, low, high)

    def select(self, channels: Ints) -> Self:
        """The rescale of only these channels."""
        if self.multiplier.size == 1:
            return self
        return replace(self, multiplier=self.multiplier[channels], shift=self.shift[channels])

    def is_monotonic(self, low: Ints, high: Ints) -> NDArray[np.bool_]:
        """For each channel, whether no sum from `low` to `high` overflows on the way."""
        # The margin leaves room to add any zero point of 16 bits.
        limit = (2**31 - 2**16) >> np.maximum(self.shift, 0)
        return np.asarray(np.maximum(-low, high) < limit)

    def __call__(self, sums: ArrayLike) -> Ints:
        scaled = multiply(sums, self.multiplier, self.shift)
        scaled += self.zero_point
        # On the few values of a small layer, `np.clip` takes several times as long.
        return np.minimum(np.maximum(wrap(scaled), self.low), self.high)
