"""Cheap ways to take sums to int8, each proved equal to TFLite's over every sum that can occur.

TFLite rounds twice: the product with a Q31 multiplier half up, then a shift half away from zero.
Every form computes `clamp((high_word((sum << fraction) * multiplier) + addend) >> shift)`.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tinykiln.arithmetic import Ints, Rescale, doubling_high_multiply
from tinykiln.model.graph import Array

#: The largest shift that leaves room in 32 bits for an int8 result above it.
_MAX_SHIFT = 23


@dataclass(frozen=True)
class RequantizeForm:
    #: With 1, the high word is rounded, as in TFLite. With 8, it is truncated.
    fraction: int
    #: The shift, if all channels have the same.
    shift: int | None
    #: Whether negative results survive the clamp, and so need their ties moved away from zero.
    signed: bool
    low: int
    high: int
    #: Whether all channels have the same multiplier and addend too.
    uniform: bool = False

    @property
    def rounds(self) -> bool:
        """Whether the high word of the product is rounded, as in TFLite, or truncated."""
        return self.fraction == 1

    @property
    def words(self) -> int:
        """How many words a channel has: a multiplier, an addend, and a shift if not shared."""
        return 3 if self.shift is None else 2

    @property
    def narrowed(self) -> bool:
        return (self.low, self.high) != (-128, 127)

    @property
    def offset(self) -> int:
        """Is in the addend, so that a narrowed clamp starts at zero, as an unsigned one does."""
        return -self.low if self.narrowed else 0

    @property
    def typical(self) -> Self:
        """One form for all that take about the same time, so that one price serves them."""
        low = -127 if self.narrowed else -128
        return replace(self, shift=self.shift and 1, low=low, high=127)


@dataclass(frozen=True, eq=False)
class Requantizer:
    form: RequantizeForm
    #: To be subtracted from each channel's bias.
    centre: Ints
    #: For each channel: its multiplier, its addend, and its shift unless that is shared.
    words: Ints


@dataclass(frozen=True, eq=False)
class _Channels:
    """A `Rescale` by channel, with the sums that can occur, less `centre`."""

    rescale: Rescale
    multiplier: Ints
    shift: Ints
    low: Ints
    high: Ints
    centre: Ints
    #: Nearly dead channels, whose scales and biases are extreme: they give `top` from a sum of
    #: zero up, and one less below.
    flat: Array
    top: Ints

    @property
    def signed(self) -> bool:
        below = (self.low < 0) & ~self.flat
        return self.rescale.low < self.rescale.zero_point and bool(below.any())

    def within(self, bits: int) -> bool:
        return bool(self.low.min() >= -(2**bits) and self.high.max() < 2**bits)


def _channels(rescale: Rescale, low: Ints, high: Ints, flatten: bool) -> _Channels:
    top = rescale(high)
    flat = flatten & (top - rescale(low) <= 1) & (high - low < 2**_MAX_SHIFT - 1)
    below, above = low - 1, np.where(flat, high, low)
    while (above - below > 1).any():
        middle = (below + above + 1) // 2
        reached = rescale(middle) == top
        below, above = np.where(reached, below, middle), np.where(reached, middle, above)
    centre = np.where(flat, above, 0)
    multiplier, shift, _ = np.broadcast_arrays(rescale.multiplier, -rescale.shift, low)
    return _Channels(rescale, multiplier, shift, low - centre, high - centre, centre, flat, top)


def _fits_int32(*values: Ints) -> bool:
    return all(value.min() >= -(2**31) + 1 and value.max() < 2**31 for value in values)


def _rounded(channels: _Channels, uniform: bool) -> Requantizer | None:
    """TFLite's own two roundings, with the second one's half and the zero point in the addend."""
    rescale, flat = channels.rescale, channels.flat
    multiplier = np.where(flat, 2**31 - 1, channels.multiplier)
    shift = np.where(flat, _MAX_SHIFT, channels.shift)
    if not channels.within(30) or shift.min() < channels.signed or shift.max() > _MAX_SHIFT:
        return None
    shared = int(shift[0]) if (shift == shift[0]).all() else None
    form = RequantizeForm(1, shared, channels.signed, rescale.low, rescale.high, uniform)
    level = np.where(flat, channels.top, rescale.zero_point) + form.offset
    addend = (level << shift) + np.where(flat, 0, (1 << shift) >> 1)
    ends = (
        doubling_high_multiply(end, multiplier) + addend for end in (channels.low, channels.high)
    )
    if not _fits_int32(addend, *ends):
        return None
    words = [multiplier, addend, shift] if shared is None else [multiplier, addend]
    return Requantizer(form, channels.centre, np.stack(words, axis=1))


def _truncated(channels: _Channels) -> Requantizer | None:
    """One shift for all channels, paid for with low bits of their multipliers.

    A result is a staircase in the sum. A shorter multiplier will do if some addend puts every
    step at the same sum as TFLite does.
    """
    rescale, flat = channels.rescale, channels.flat
    shifts = channels.shift[~flat]
    if channels.signed or not channels.within(23) or not shifts.size:
        return None
    if shifts.min() < 0 or shifts.max() > _MAX_SHIFT or rescale.low == rescale.high:
        return None
    if not channels.multiplier[~flat].all():
        return None  # A scale so small that it became zero has no steps to place.
    shared = min(int(shifts.min()) + 7, _MAX_SHIFT - 1)
    form = RequantizeForm(8, shared, False, rescale.low, rescale.high)
    low, high = channels.low[:, None], channels.high[:, None]
    exact = np.where(flat, 1, channels.multiplier)[:, None]
    shift = np.where(flat, shared, channels.shift)[:, None]
    levels = np.arange(rescale.low + 1, rescale.high + 1)
    first_rounding = ((levels - rescale.zero_point) << shift) - ((1 << shift) >> 1)
    steps = -((2**30 - (first_rounding << 31)) // exact)
    goals = (levels + form.offset) << shared
    words = np.stack([np.ones_like(channels.top), (channels.top + form.offset) << shared], axis=1)
    unsolved = np.flatnonzero(~flat)
    for nudge in (0, 1, -1, 2):
        at, least_sum, most_sum = steps[unsolved], low[unsolved], high[unsolved]
        multiplier = (exact >> (shift + 7 - shared))[unsolved] + nudge
        on = goals - (at.clip(least_sum, most_sum) * multiplier >> 24)
        before = goals - ((at - 1).clip(least_sum, most_sum) * multiplier >> 24)
        least = on.max(axis=1, where=at <= most_sum, initial=-(2**40))
        beyond = before.min(axis=1, where=at > least_sum, initial=2**40)
        solved = (least < beyond) & (abs(least) < 2**30) & (multiplier[:, 0] < 2**31)
        words[unsolved[solved]] = np.stack([multiplier[:, 0], least], axis=1)[solved]
        unsolved = unsolved[~solved]
    return None if unsolved.size else Requantizer(form, channels.centre, words)


def cheapest_requantizer(rescale: Rescale, low: Ints, high: Ints) -> Requantizer | None:
    """The cheapest form that is exact for each channel's sums from `low` to `high`, if any is."""
    if rescale.low < -128 or rescale.high > 127 or not rescale.is_monotonic(low, high).all():
        return None
    if rescale.multiplier.size == 1:
        as_given = _channels(rescale, low, high, flatten=False)
        if as_given.within(23) and (uniform := _rounded(as_given, uniform=True)):
            return uniform
    channels = _channels(rescale, low, high, flatten=True)
    return _truncated(channels) or _rounded(channels, uniform=False)


def bytewise(rescale: Rescale, low: Ints, high: Ints) -> Array | None:
    """Six bytes a channel, with which an 8-bit cpu scales the magnitude of a 24-bit sum exactly.

    They are twice the multiplier, the whole bytes of the shift, and 256 over its last 1 to 8 bits.
    """
    multiplier, shift, _ = np.broadcast_arrays(rescale.multiplier, -rescale.shift, low)
    shift = np.where(multiplier, shift, 1)
    narrow = low.min() >= -(2**23) and high.max() < 2**23 and shift.min() >= 1
    if not (narrow and -128 <= rescale.low <= rescale.zero_point <= rescale.high <= 127):
        return None
    parts = [2 * multiplier >> bits for bits in (0, 8, 16, 24)]
    return np.stack([*parts, (shift - 1) // 8, 128 >> (shift - 1) % 8], axis=1).astype(np.uint8)
