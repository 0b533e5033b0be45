"""The windows, filter banks and cosine transform of `logmel`, `mfcc` and `spectrum`."""

import math
from itertools import pairwise

import numpy as np

from tinykiln.features import exact
from tinykiln.features.settings import FrontEnd
from tinykiln.model.graph import Array
from tinykiln.model.operators.signal.filter_bank import Slope

#: A weight of 1 in a window or a filter. All 15 bits are used, so quiet sounds keep their detail.
WEIGHT_BITS = 15
_ONE = 2**WEIGHT_BITS - 1
#: A cosine of 1 in the cosine transform.
COSINE_ONE = 127

_LOWEST_HERTZ = 20
#: The mel scale is the logarithm of a frequency plus this.
_MEL_KNEE_HERTZ = 700


def hann_window(size: int) -> Array:
    cosines = [exact.cos(math.tau * (index + 0.5) / size) for index in range(size)]
    return np.array([round(_ONE * (0.5 - 0.5 * cosine)) for cosine in cosines])


def mel_slopes(front_end: FrontEnd) -> list[Slope]:
    """Triangles up to the Nyquist frequency, whose peaks are evenly spaced in mel.

    Where that would put peaks less than one bin apart, they are one bin apart, so no band is empty.
    """
    bin_hertz = front_end.sample_rate / front_end.fft_length
    knee = _MEL_KNEE_HERTZ / bin_hertz
    # An offset in the samples leaks into bin 1, so the first band starts to rise only there.
    lowest = max(_LOWEST_HERTZ / bin_hertz, 1.0)
    ratio = (front_end.fft_length // 2 + knee) / (lowest + knee)
    count = front_end.mel_bands + 1
    edges = [lowest]
    for index in range(1, count):
        in_mel = (lowest + knee) * exact.power(ratio, index / count) - knee
        edges.append(max(in_mel, lowest + index))
    edges.append(front_end.fft_length // 2)

    slopes = []
    for low, high in pairwise(edges):
        bins = np.arange(math.ceil(low), math.ceil(high))
        rising = np.rint(_ONE * (bins - low) / (high - low))
        slopes.append(Slope(math.ceil(low), np.stack([_ONE - rising, rising], axis=1)))
    return slopes


def even_slopes(front_end: FrontEnd) -> list[Slope]:
    """Bands that share out the bins from 1 to the Nyquist one, and do not overlap."""
    bins = front_end.fft_length // 2
    edges = [1 + band * bins // front_end.bands for band in range(front_end.bands + 1)]
    flat = [Slope(low, np.tile([_ONE, 0], (high - low, 1))) for low, high in pairwise(edges)]
    return [Slope(1, np.zeros((0, 2))), *flat]


def cosine_transform(coefficients: int, bands: int) -> Array:
    """The first rows of a DCT-II. Times sqrt(2 / bands) / COSINE_ONE, they are orthonormal."""
    quarters = 4 * bands
    cosines = np.array([exact.cos(math.tau * step / quarters) for step in range(quarters)])
    rows = cosines[np.outer(np.arange(coefficients), 2 * np.arange(bands) + 1) % quarters]
    rows[0] = math.sqrt(0.5)
    return np.asarray(np.rint(COSINE_ONE * rows))
