"""What a camera with its own infrared lamp would make of a daytime scene."""

import numpy as np

from tinykiln.model.graph import Array

#: The luma of ITU-R BT.601.
_LUMA = np.array([0.299, 0.587, 0.114])


def night_vision(image: Array, random: np.random.Generator, white: float = 255) -> Array:
    """Grey, dimmer, darker towards the corners and noisy. The shape and type stay the same."""
    height, width, channels = image.shape
    grey = image @ _LUMA if channels == 3 else image[..., 0]
    down, across = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    lamp = random.uniform(0.6, 0.9) * (1 - 0.25 * (down**2 + across**2))
    seen = np.clip(grey * lamp + random.normal(0, 0.015 * white, grey.shape), 0, white)
    whole = (image % 1 == 0).all() and white > 1
    return np.repeat((seen.round() if whole else seen)[..., None], channels, 2).astype(image.dtype)
