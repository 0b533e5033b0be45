"""Cheap ways to requantize an int32 sum to int8, each proved to give TFLite's result.

TFLite multiplies a sum by a Q31 multiplier and rounds half up. It then shifts right, rounding half
away from zero, adds the zero point and clamps. Every form here does less work than that:

    clamp((high_word((sum << fraction) * multiplier) + addend) >> shift)

`high_word` is the upper 32 bits of a 64-bit product. The weights are known, so each channel's least
and greatest sum are known too, and a form need only be right between them. There are two forms:

- The rounded form keeps TFLite's multiplier and shift, and merges its additions into one addend.
- The truncated form does not round the product, and uses one shift for all channels. It needs a
  search for another multiplier and addend that happen to give the same results.

Each function that makes a form returns None if it cannot prove that the form is exact.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tinykiln.arithmetic import Ints, Rescale, doubling_high_multiply
from tinykiln.model.graph import Array

#: The largest shift that leaves room in 32 bits for an int8 result above it.
_MAX_SHIFT = 23

#: The high word divides a product by 2**32. TFLite divides by 2**31, so it doubles the sum first.
_ROUNDED_FRACTION = 1
#: The truncated form shifts the sum further, so that its high word keeps some bits of fraction.
_TRUNCATED_FRACTION = 8
#: How many more bits of fraction that high word has than TFLite's. The final shift drops them.
_EXTRA_BITS = _TRUNCATED_FRACTION - _ROUNDED_FRACTION
#: The truncated form's high word is `sum * multiplier` shifted right by this many bits.
_PRODUCT_SHIFT = 32 - _TRUNCATED_FRACTION
#: The most bits, besides the sign, that a sum can have and still fit an int32 once it is shifted.
_ROUNDED_SUM_BITS = 31 - _ROUNDED_FRACTION
_TRUNCATED_SUM_BITS = 31 - _TRUNCATED_FRACTION
#: A shift that suits all the channels of most layers, in the truncated form.
_USUAL_SHARED_SHIFT = 12
#: What is added to a shortened multiplier, in the order that it is tried.
_NUDGES = (0, 1, -1, 2)
#: Stands for "no bound", since it is further from zero than any int32.
_NO_BOUND = 2**40


@dataclass(frozen=True)
class RequantizeForm:
    """The parts of a requantization that decide which instructions it takes."""

    #: The left shift of the sum. With 1 the high word is rounded, and with 8 it is truncated.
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
        return self.fraction == _ROUNDED_FRACTION

    @property
    def words(self) -> int:
        """How many words a channel has: a multiplier, an addend, and a shift if not shared."""
        return 3 if self.shift is None else 2

    @property
    def narrowed(self) -> bool:
        """Whether an activation clamps the results to less than the range of int8."""
        return (self.low, self.high) != (-128, 127)

    @property
    def offset(self) -> int:
        """What the addend includes to make a narrowed clamp start at zero.

        An unsigned saturating instruction can then do the clamp. The kernel subtracts it after.
        """
        return -self.low if self.narrowed else 0

    @property
    def typical(self) -> Self:
        """A form that stands for all that take about as long as this one, so they share a price."""
        low = -127 if self.narrowed else -128
        shift = None if self.shift is None else min(self.shift, 1)
        return replace(self, shift=shift, low=low, high=127)


@dataclass(frozen=True, eq=False)
class Requantizer:
    """A form, and the constants with which it is exact for one layer."""

    form: RequantizeForm
    #: To be subtracted from each channel's bias.
    centre: Ints
    #: For each channel: its multiplier, its addend, and its shift unless that is shared.
    words: Ints


@dataclass(frozen=True, eq=False)
class _Channels:
    """A layer's `Rescale`, with one entry for each channel in every array."""

    rescale: Rescale
    multiplier: Ints
    #: TFLite's shift, to the right.
    shift: Ints
    #: The least and the greatest sum that can occur, once `centre` has been subtracted.
    low: Ints
    high: Ints
    centre: Ints
    #: Which channels have at most two results. Their scales and biases tend to be extreme, and
    #: would rule out every form. So each is centred on the sum at which its result changes: it
    #: gives `top` for a sum of zero or more, and `top - 1` for a negative sum.
    flat: Array
    #: The result for the greatest sum.
    top: Ints

    @property
    def signed(self) -> bool:
        """Whether some sum is negative, and the clamp lets results below the zero point through."""
        can_be_negative = (self.low < 0) & ~self.flat
        return self.rescale.low < self.rescale.zero_point and bool(can_be_negative.any())

    def within(self, bits: int) -> bool:
        """Whether every sum fits in this many bits and a sign."""
        return bool(self.low.min() >= -(2**bits) and self.high.max() < 2**bits)


def _least_sum_giving(rescale: Rescale, result: Ints, low: Ints, high: Ints) -> Ints:
    """Bisects for each channel's least sum, from `low` to `high`, that gives `high`'s result."""
    below = low - 1
    above = high
    while (above - below > 1).any():
        middle = (below + above + 1) // 2
        reached = rescale(middle) == result
        below = np.where(reached, below, middle)
        above = np.where(reached, middle, above)
    return above


def _channels(rescale: Rescale, low: Ints, high: Ints, flatten: bool) -> _Channels:
    """Describes each channel. If `flatten` is false, none is treated as flat."""
    top = rescale(high)
    flat = np.zeros(top.shape, np.bool_)
    if flatten:
        has_two_results = top - rescale(low) <= 1
        flat = has_two_results & (high - low < 2**_MAX_SHIFT - 1)
    # The other channels are given a range of one sum, so that they take no time to search.
    step = _least_sum_giving(rescale, top, low, np.where(flat, high, low))
    centre = np.where(flat, step, 0)
    return _Channels(
        rescale=rescale,
        multiplier=np.broadcast_to(rescale.multiplier, low.shape),
        shift=np.broadcast_to(-rescale.shift, low.shape),
        low=low - centre,
        high=high - centre,
        centre=centre,
        flat=flat,
        top=top,
    )


def _fits_int32(*values: Ints) -> bool:
    """Leaves room to subtract 1, which is how a kernel moves a negative tie away from zero."""
    return all(value.min() > -(2**31) and value.max() < 2**31 for value in values)


def _half(shift: Ints) -> Ints:
    """What to add before a right shift so that it rounds half up. For a shift of 0, it is 0."""
    return (1 << shift) >> 1


def _rounded(channels: _Channels, uniform: bool) -> Requantizer | None:
    """Makes the form that rounds twice, as TFLite does.

    Its high word is TFLite's. TFLite then computes `((high_word + half) >> shift) + zero_point`,
    which equals `(high_word + half + (zero_point << shift)) >> shift`. So the form is exact as
    long as nothing overflows, and it is enough to check that for the least and the greatest sum.
    """
    rescale = channels.rescale
    flat = channels.flat

    # A flat channel multiplies by one and shifts out all of its sum but the sign, which is 0 or -1.
    multiplier = np.where(flat, 2**31 - 1, channels.multiplier)
    shift = np.where(flat, _MAX_SHIFT, channels.shift)

    # Subtracting 1 to move a negative tie is right only if the shift then drops at least one bit.
    least_shift = 1 if channels.signed else 0
    if shift.min() < least_shift or shift.max() > _MAX_SHIFT:
        return None
    if not channels.within(_ROUNDED_SUM_BITS):
        return None

    shared_shift = int(shift[0]) if (shift == shift[0]).all() else None
    form = RequantizeForm(
        _ROUNDED_FRACTION, shared_shift, channels.signed, rescale.low, rescale.high, uniform
    )
    result_at_zero = np.where(flat, channels.top, rescale.zero_point) + form.offset
    addend = (result_at_zero << shift) + np.where(flat, 0, _half(shift))

    least = doubling_high_multiply(channels.low, multiplier) + addend
    greatest = doubling_high_multiply(channels.high, multiplier) + addend
    if not _fits_int32(addend, least, greatest):
        return None

    words = [multiplier, addend]
    if shared_shift is None:
        words.append(shift)
    return Requantizer(form, channels.centre, np.stack(words, axis=1))


def _steps(levels: Ints, zero_point: int, multiplier: Ints, shift: Ints) -> Ints:
    """The least sum for which TFLite's result reaches each level, with a row for each channel.

    It undoes TFLite's two roundings, the last one first. The levels are above the zero point, or
    no sum is negative, so both of them round half up.
    """
    # A negative shift is to the left, and comes before the product, so it rounds nothing.
    multiplier = multiplier << np.maximum(-shift, 0)
    shift = np.maximum(shift, 0)
    least_high_word = ((levels - zero_point) << shift) - _half(shift)
    least_product = (least_high_word << 31) - 2**30
    return (least_product + multiplier - 1) // multiplier


def _addend_range(
    multiplier: Ints, steps: Ints, thresholds: Ints, low: Ints, high: Ints
) -> tuple[Ints, Ints]:
    """For each channel: the least addend that puts every step right, and the least too large.

    `high_word + addend` must reach a level's threshold at that level's step, and must be short of
    it one sum earlier. Only the sums from `low` to `high` count, so a step outside them is checked
    at the nearer end, and only on the side that can occur.
    """
    high_word_at = (steps.clip(low, high) * multiplier) >> _PRODUCT_SHIFT
    high_word_before = ((steps - 1).clip(low, high) * multiplier) >> _PRODUCT_SHIFT
    least = (thresholds - high_word_at).max(axis=1, where=steps <= high, initial=-_NO_BOUND)
    too_large = (thresholds - high_word_before).min(axis=1, where=steps > low, initial=_NO_BOUND)
    return least, too_large


def _can_truncate(channels: _Channels) -> bool:
    """Whether the layer is one for which `_truncated`'s proof holds."""
    ordinary = ~channels.flat
    if channels.signed or not channels.within(_TRUNCATED_SUM_BITS) or not ordinary.any():
        return False
    shifts = channels.shift[ordinary]
    # Weights of few bits can have so large a scale that TFLite shifts to the left.
    if shifts.min() <= -_EXTRA_BITS or shifts.max() > _MAX_SHIFT:
        return False
    # A clamp to one value has no steps to place, nor has a scale so small that it became zero.
    if channels.rescale.low == channels.rescale.high:
        return False
    return bool(channels.multiplier[ordinary].all())


def _truncated(channels: _Channels) -> Requantizer | None:
    """Makes the form that truncates the product, and has one shift for all channels.

    The shift is part of the code, so the usual one is tried first, which lets like layers share
    their functions. The greatest that is possible keeps most precision, and is tried next.
    """
    if not _can_truncate(channels):
        return None
    shifts = channels.shift[~channels.flat]
    # The limit keeps every threshold below 2**30, which leaves room to add to it.
    greatest = min(int(shifts.min()) + _EXTRA_BITS, _MAX_SHIFT - 1)
    if shifts.max() < _USUAL_SHARED_SHIFT < greatest:
        usual = _truncated_with_shift(channels, _USUAL_SHARED_SHIFT)
        if usual is not None:
            return usual
    return _truncated_with_shift(channels, greatest)


def _truncated_with_shift(channels: _Channels, shared_shift: int) -> Requantizer | None:
    """A channel that needs more than the shared shift has its multiplier shifted right instead.

    As the sum rises, the result is a staircase that never falls, both in TFLite and in this form.
    Two such staircases are equal if each of their steps is at the same sum. So this finds TFLite's
    steps, of which there are at most 255, and looks for an addend that puts all of ours there.
    If there is none, it tries the neighbouring multipliers.
    """
    rescale = channels.rescale
    flat = channels.flat
    form = RequantizeForm(_TRUNCATED_FRACTION, shared_shift, False, rescale.low, rescale.high)

    # These have a row for each channel. A flat channel's row is never used, and only has to be
    # safe to compute with.
    low = channels.low[:, None]
    high = channels.high[:, None]
    exact_multiplier = np.where(flat, 1, channels.multiplier)[:, None]
    shift = np.where(flat, shared_shift, channels.shift)[:, None]
    shortened_multiplier = exact_multiplier >> (shift + _EXTRA_BITS - shared_shift)

    # These have a column for each result that the staircase can step up to.
    levels = np.arange(rescale.low + 1, rescale.high + 1)
    steps = _steps(levels, rescale.zero_point, exact_multiplier, shift)
    thresholds = (levels + form.offset) << shared_shift

    # Every channel starts with the constants of a flat one. With a multiplier of 1, the high word
    # is 0 or -1 by the sign of the sum, and the addend is the threshold of `top`.
    multipliers = np.ones_like(channels.top)
    addends = (channels.top + form.offset) << shared_shift

    unsolved = np.flatnonzero(~flat)
    for nudge in _NUDGES:
        multiplier = shortened_multiplier[unsolved] + nudge
        addend, too_large = _addend_range(
            multiplier, steps[unsolved], thresholds, low[unsolved], high[unsolved]
        )
        fits = (abs(addend) < 2**30) & (multiplier[:, 0] < 2**31)
        solved = (addend < too_large) & fits
        multipliers[unsolved[solved]] = multiplier[solved, 0]
        addends[unsolved[solved]] = addend[solved]
        unsolved = unsolved[~solved]
    if unsolved.size > 0:
        return None
    return Requantizer(form, channels.centre, np.stack([multipliers, addends], axis=1))


def cheapest_requantizer(rescale: Rescale, low: Ints, high: Ints) -> Requantizer | None:
    """The cheapest form that is exact for each channel's sums from `low` to `high`, if any is."""
    if rescale.low < -128 or rescale.high > 127 or not rescale.is_monotonic(low, high).all():
        return None

    # With one scale for the whole layer, all channels can share one multiplier and one addend.
    if rescale.multiplier.size == 1:
        as_given = _channels(rescale, low, high, flatten=False)
        if as_given.within(_TRUNCATED_SUM_BITS):
            uniform = _rounded(as_given, uniform=True)
            if uniform is not None:
                return uniform

    channels = _channels(rescale, low, high, flatten=True)
    truncated = _truncated(channels)
    if truncated is not None:
        return truncated
    return _rounded(channels, uniform=False)


def bytewise(rescale: Rescale, low: Ints, high: Ints) -> Array | None:
    """Six bytes for each channel, with which an 8-bit CPU requantizes a 24-bit sum exactly.

    The first four are twice the multiplier, lowest byte first. Such a CPU has no fast shift, so
    the other two split the shift. One is the number of whole bytes to drop. The other does the
    remaining 1 to 8 bits: to shift right by `n`, multiply by `256 >> n` and drop one more byte.

    It returns None if a sum can exceed 24 bits, or the scale or the clamp does not suit.
    """
    multiplier = np.broadcast_to(rescale.multiplier, low.shape)
    # A multiplier of zero gives zero with any shift, so it is given one that is allowed.
    shift = np.where(multiplier == 0, 1, -rescale.shift)
    if low.min() < -(2**23) or high.max() >= 2**23 or shift.min() < 1:
        return None
    if not -128 <= rescale.low <= rescale.zero_point <= rescale.high <= 127:
        return None

    multiplier_bytes = [(2 * multiplier) >> bits for bits in (0, 8, 16, 24)]
    whole_bytes = (shift - 1) // 8
    remaining_bits = shift - 8 * whole_bytes
    columns = [*multiplier_bytes, whole_bytes, 256 >> remaining_bits]
    return np.stack(columns, axis=1).astype(np.uint8)
