"""How a front end's levels, which are int16, become real features and a network's int8 input."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tinykiln.arithmetic import Int8Array
from tinykiln.errors import InputError
from tinykiln.features.settings import FrontEnd
from tinykiln.features.tables import COSINE_ONE
from tinykiln.model.graph import Array

#: A natural logarithm of 1 is this many levels.
LOG_ONE = 64
#: The cosine transform divides its sums by this, so that they fit an int16.
COSINE_DIVISOR = 512

#: Models for the micro frontend are trained on its levels divided by this.
_MICRO_LEVELS_PER_UNIT = 25.6
#: micro_speech and microWakeWord quantize their inputs from 0 to about this.
_MICRO_RANGE = 26
#: Neither term of a ratio is above this, so no step of the scaling can overflow an int32.
_MOST_TERM = 2**15
#: The logarithm of a uint32 has fewer levels than this, so its ratio can have larger terms.
_MOST_LOG_LEVEL = 2**11


class LevelScaling(NamedTuple):
    """A byte is `(level * multiplier + offset) / divisor - 128`, rounded down and clamped."""

    multiplier: int
    offset: int
    divisor: int

    def __call__(self, levels: Array) -> Int8Array:
        steps = (levels.astype(np.int64) * self.multiplier + self.offset) // self.divisor
        return np.asarray(np.clip(steps - 128, -128, 127), np.int8)


def level_unit(front_end: FrontEnd) -> float:
    """The real value of one level."""
    if front_end.kind == "microfrontend":
        return 1 / _MICRO_LEVELS_PER_UNIT
    if front_end.kind == "mfcc":
        return COSINE_DIVISOR / (LOG_ONE * COSINE_ONE) * math.sqrt(2 / front_end.mel_bands)
    return 1 / LOG_ONE


def level_scaling(front_end: FrontEnd, scale: float, zero_point: int) -> LevelScaling:
    """The scaling that rounds each feature to the nearest step of a network's input."""
    spans_micro_range = zero_point == -128 and math.isclose(255 * scale, _MICRO_RANGE, rel_tol=0.01)
    if front_end.kind == "microfrontend" and spans_micro_range:
        # The firmware of both projects uses these numbers, whatever the model's exact scale is.
        return LevelScaling(multiplier=256, offset=333, divisor=666)

    unit = level_unit(front_end)
    if not (unit / _MOST_TERM <= scale <= unit * _MOST_TERM and -128 <= zero_point <= 127):
        raise InputError(
            f"an input with a scale of {scale:g} cannot hold the features of {front_end.kind}",
            evidence=[f"those come in steps of {unit:g}"],
            hint="Give the front end that the model was trained on.",
        )
    most = _MOST_TERM if front_end.kind == "mfcc" else _MOST_TERM * 2**15 // _MOST_LOG_LEVEL
    ratio = Fraction(unit) / Fraction(float(np.float32(scale)))
    ratio = ratio.limit_denominator(most) if ratio < 1 else 1 / (1 / ratio).limit_denominator(most)
    offset = (zero_point + 128) * ratio.denominator + ratio.denominator // 2
    return LevelScaling(ratio.numerator, offset, ratio.denominator)
