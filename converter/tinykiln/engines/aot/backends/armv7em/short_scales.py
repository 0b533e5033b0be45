"""Each channel's bias and scales in two words, for kernels that stage them with packed weights.

A tile reads three or four words for each channel, which can be more than its packed weights take.
The first of the two words is the multiplier. The second has the bias in its lower half, and the
upper half depends on the form:

- A truncated form's addends are all close to the one that gives the least result. It has how far.
- A rounded form's addend is a small number of halves of `1 << shift`. It has that number in its
  top ten bits, and the shift in the other six.

`kernels/short_scales.j2` takes the words apart again.
"""

from typing import NamedTuple, Self

import numpy as np

from tinykiln.arithmetic import Ints
from tinykiln.engines.aot.kernels.requantize import RequantizeForm, Requantizer
from tinykiln.model.graph import Array

SHORT_CHANNEL_BYTES = 8
_SHIFT_BITS = 6


class ShortScales(NamedTuple):
    form: RequantizeForm
    #: A row of two for each channel.
    words: Array
    #: What a truncated form's addends are counted from.
    base: int

    @classmethod
    def of(cls, bias: Ints, requantizer: Requantizer) -> Self | None:
        """None if a number does not fit its field, or all channels share their scales already."""
        form = requantizer.form
        multipliers, addends, *own_shifts = requantizer.words.T
        base = 0
        if form.rounds:
            shifts = own_shifts[0] if own_shifts else form.shift
            upper = (2 * addends >> shifts << _SHIFT_BITS) + shifts
        else:
            assert form.shift is not None
            base = (form.low + form.offset) << form.shift
            upper = addends - base
        halves = np.stack([bias, upper])
        if form.uniform or not np.array_equal(halves, halves.astype(np.int16)):
            return None
        words = np.stack([multipliers, (upper << 16) + (bias & 0xFFFF)], axis=1)
        return cls(form, words.astype(np.int32), base)

    @property
    def layout(self) -> str:
        upper = "its addend and shift" if self.form.rounds else "its addend"
        return f"For each channel: its multiplier, and a word with {upper} above its bias."
