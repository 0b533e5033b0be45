"""The settings and tables of TFLite Micro's micro frontend, as micro_speech configures it.

That library works out its tables in float32, so each step here is rounded to float32 too.
"""

import numpy as np

from tinykiln.features import exact
from tinykiln.features.settings import FrontEnd
from tinykiln.model.graph import Array
from tinykiln.model.operators.signal.filter_bank import Slope
from tinykiln.model.operators.signal.loudness import GAIN_TABLE_SIZE

_f32 = np.float32

#: The fractional bits of the weights of the window and of the filters.
WEIGHT_BITS = 12
_LOWEST_HERTZ = 125
_HIGHEST_HERTZ = 7500
#: Below this sample rate, the highest frequency falls in proportion.
_FULL_RATE = 16_000

_FACTOR_BITS = 14
_NOISE_BITS = 10
_EVEN_SMOOTHING = 0.025
_ODD_SMOOTHING = 0.06
_LEAST_REMAINING = 0.05

_GAIN_BITS = 21
_GAIN_STRENGTH = 0.95
_GAIN_OFFSET = 80
_RATIO_BITS = 12


def _weight(value: np.float32) -> int:
    return int(np.floor(value * _f32(2**WEIGHT_BITS) + _f32(0.5)))


def window(size: int) -> Array:
    step = _f32(np.pi) * _f32(2) / _f32(size)
    cosines = [_f32(exact.cos(float(step * _f32(index + 0.5)))) for index in range(size)]
    return np.array([_weight(_f32(0.5) - _f32(0.5) * cosine) for cosine in cosines])


def highest_hertz(sample_rate: int) -> float:
    return _HIGHEST_HERTZ * min(sample_rate, _FULL_RATE) / _FULL_RATE


def _mel(hertz: float | np.float32) -> np.float32:
    return _f32(1127) * exact.log1p_float32(_f32(hertz) / _f32(700))


def slopes(front_end: FrontEnd) -> list[Slope]:
    lowest = _mel(_LOWEST_HERTZ)
    spacing = (_mel(highest_hertz(front_end.sample_rate)) - lowest) / _f32(front_end.bands + 1)
    bin_hertz = _f32(0.5 * front_end.sample_rate) / _f32(front_end.fft_length // 2)
    start = int(_f32(1.5) + _f32(_LOWEST_HERTZ) / bin_hertz)
    found = []
    low = lowest
    for peak in range(1, front_end.bands + 2):
        high = lowest + spacing * _f32(peak)
        weights: list[tuple[int, int]] = []
        while (mel := _mel(_f32(start + len(weights)) * bin_hertz)) <= high:
            falling = (high - mel) / (high - low)
            weights.append((_weight(falling), _weight(_f32(1) - falling)))
        found.append(Slope(start, np.reshape(weights, (-1, 2))))
        start += len(weights)
        low = high
    return found


def correction_bits(front_end: FrontEnd) -> int:
    """The shift that makes up for the scaling of the transform and of the filters' weights."""
    return front_end.fft_length.bit_length() - 1 - WEIGHT_BITS // 2


def subtraction_options(front_end: FrontEnd) -> dict[str, int]:
    one = 2**_FACTOR_BITS
    return {
        "num_channels": front_end.bands,
        "smoothing": int(_EVEN_SMOOTHING * one),
        "one_minus_smoothing": one - int(_EVEN_SMOOTHING * one),
        "alternate_smoothing": int(_ODD_SMOOTHING * one),
        "alternate_one_minus_smoothing": one - int(_ODD_SMOOTHING * one),
        "min_signal_remaining": int(_LEAST_REMAINING * one),
        "smoothing_bits": _NOISE_BITS,
        "spectral_subtraction_bits": _FACTOR_BITS,
        "clamping": False,
    }


def ratio_shift(front_end: FrontEnd) -> int:
    return _GAIN_BITS - correction_bits(front_end) - _RATIO_BITS


def gains(front_end: FrontEnd) -> Array:
    """The gains for a noise of 0 and 1, and then a parabola through three gains in each octave."""
    unit = _f32(2 ** (_NOISE_BITS - correction_bits(front_end)))

    def gain(noise: int) -> int:
        level = _f32(noise) / unit + _f32(_GAIN_OFFSET)
        factor = _f32(exact.power(float(level), -float(_f32(_GAIN_STRENGTH))))
        return min(int(_f32(2**_GAIN_BITS) * factor + _f32(0.5)), 2**15 - 1)

    table = [gain(0), gain(1)]
    for octave in range(1, 32):
        start = gain(2**octave)
        to_middle = gain(3 * 2 ** (octave - 1)) - start
        to_end = gain(2 ** (octave + 1)) - start
        linear = 4 * to_middle - to_end
        table += [start, linear, to_end - linear, 0]
    return np.array(table[:GAIN_TABLE_SIZE])
