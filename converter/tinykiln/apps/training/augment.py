"""Other takes of a sound: earlier or later, louder or softer, and in a noisier room."""

from functools import cache

import numpy as np

from tinykiln.conversion.samples.dataset import Sound
from tinykiln.model.graph import Array

#: A device hears a word anywhere in its window, so it is shifted by up to this share of that.
_MOST_SHIFT = 0.15
_MOST_GAIN_DB = 6
#: The share of the takes that get noise, and how far below their own level that is.
_NOISY_SHARE = 0.8
_NOISE_BELOW_DB = (10, 40)
#: The power of white, pink and brown noise falls with the frequency to these exponents.
_COLOURS = (0, 1, 2)
_NOISE_SAMPLES = 2**16
#: Below this share of the sample rate, noise gets no stronger: it would be a drift, not a sound.
_LOWEST_FREQUENCY = 0.005
_LOUDEST = np.iinfo(np.int16).max


def another_take(sound: Sound, index: int, random: np.random.Generator) -> Array:
    """The PCM of one sample, changed at random."""
    length = len(sound.pcm(index))
    reach = int(_MOST_SHIFT * length)
    pcm = sound.pcm(index, int(random.integers(-reach, reach + 1))).astype(np.float32)

    gain = _factor(random.uniform(-_MOST_GAIN_DB, _MOST_GAIN_DB))
    # A recording that was not clipped is not made so.
    pcm *= min(gain, _LOUDEST / max(float(np.abs(pcm).max()), 1))
    if random.random() < _NOISY_SHARE:
        noise = _noise(int(random.choice(_COLOURS)))
        # Each channel gets another stretch of it, in proportion to its own level.
        starts = random.integers(len(noise), size=pcm.shape[1:])
        stretch = noise.take(np.add.outer(np.arange(length), starts), mode="wrap")
        pcm += stretch * pcm.std(axis=0) / _factor(random.uniform(*_NOISE_BELOW_DB))
    return np.asarray(np.clip(pcm.round(), -_LOUDEST, _LOUDEST), np.int16)


def _factor(decibels: float) -> float:
    return float(10 ** (decibels / 20))


@cache
def _noise(exponent: int) -> Array:
    """A loop of noise whose standard deviation is 1."""
    white = np.random.default_rng(exponent).normal(size=_NOISE_SAMPLES)
    frequencies = np.maximum(np.fft.rfftfreq(_NOISE_SAMPLES), _LOWEST_FREQUENCY)
    coloured = np.fft.irfft(np.fft.rfft(white) / frequencies ** (exponent / 2))
    return np.asarray(coloured / coloured.std(), np.float32)
