"""TFLite Micro's Signal operators, out of which front ends for sound are built.

Each `reference` works along the last axis, and lets any others through. So the code that checks
one frame on a device also computes the features of a whole batch of clips.
"""

from tinykiln.model.operators.signal import fft, filter_bank, loudness, window

__all__ = ["fft", "filter_bank", "loudness", "window"]
