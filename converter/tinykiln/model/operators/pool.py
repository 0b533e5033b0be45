"""MAX_POOL_2D and AVERAGE_POOL_2D."""

from collections.abc import Iterator
from typing import ClassVar, Literal

import numpy as np

from tinykiln.model.graph import Array, Tensor
from tinykiln.model.layers import Layer, Pool
from tinykiln.model.operators.base import operator
from tinykiln.model.operators.quantization import (
    activation,
    clamp_of,
    known_activation,
    same_quantization,
)
from tinykiln.model.operators.traits import SELECTING, Traits
from tinykiln.model.operators.window import Sliding, images, plain_window, small_batch


class Pooling(Sliding):
    """Reduces each window of an image to one pixel, channel by channel."""

    kind: ClassVar[Literal["max", "average"]]
    rules = (images, small_batch, plain_window, same_quantization, known_activation)

    @property
    def clamp(self) -> tuple[int, int]:
        return clamp_of(self.output, activation(self))

    def lower_image(self, source: Tensor, output: Tensor) -> Iterator[Layer]:
        low, high = self.clamp
        yield Pool(**self.window(source, output), kind=self.kind, low=low, high=high)


@operator("MAX_POOL_2D")
class MaxPool(Pooling):
    """Takes the largest value in each window."""

    traits = SELECTING
    kind = "max"

    def reference(self, image: Array) -> Array:
        largest = np.full((len(image), *self.target), -128, np.int8)
        for _, _, outputs, inputs in self.taps():
            np.maximum(largest[outputs], image[inputs], out=largest[outputs])
        return largest.clip(*self.clamp)


@operator("AVERAGE_POOL_2D")
class AveragePool(Pooling):
    """Takes the average of each window. Padding is left out of both the sum and the count."""

    traits = Traits(keeps_scale=True)
    kind = "average"

    def reference(self, image: Array) -> Array:
        sums = np.zeros((len(image), *self.target), np.int64)
        counts = np.zeros((1, self.target.height, self.target.width, 1), np.int64)
        for _, _, outputs, inputs in self.taps():
            sums[outputs] += image[inputs]
            counts[outputs] += 1
        # The average is rounded half away from zero.
        magnitudes = (abs(sums) + counts // 2) // counts
        return np.asarray(np.sign(sums) * magnitudes).clip(*self.clamp)
