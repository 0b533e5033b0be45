"""What a camera with its own infrared lamp would make of a daytime scene."""

import numpy as np

from tinykiln.model.graph import Array

#: The luma of ITU-R BT.601.
_LUMA = np.array([0.299, 0.587, 0.114])
#: The least and the most that the middle of the picture keeps of its daytime brightness.
_BRIGHTNESS = (0.6, 0.9)
#: The share of that which is lost at the middle of an edge.
_VIGNETTE = 0.25
#: The standard deviation of the noise, as a share of white.
_NOISE = 0.015


def night_vision(image: Array, random: np.random.Generator, white: float = 255) -> Array:
    """Grey, dimmer, darker towards the corners and noisy. The shape and type stay the same."""
    height, width, channels = image.shape
    grey = image @ _LUMA if channels == 3 else image[..., 0]
    down = np.linspace(-1, 1, height)[:, None]
    across = np.linspace(-1, 1, width)[None, :]
    lamp = random.uniform(*_BRIGHTNESS) * (1 - _VIGNETTE * (down**2 + across**2))
    noise = random.normal(0, _NOISE * white, grey.shape)
    seen = np.clip(grey * lamp + noise, 0, white)
    has_whole_pixels = white > 1 and (image % 1 == 0).all()
    if has_whole_pixels:
        seen = seen.round()
    return np.repeat(seen[..., None], channels, axis=2).astype(image.dtype)
