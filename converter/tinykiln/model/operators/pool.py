"""MAX_POOL_2D and AVERAGE_POOL_2D."""

from collections.abc import Iterator
from typing import ClassVar, Literal

import numpy as np

from tinykiln.model import layers
from tinykiln.model.graph import Array, Tensor
from tinykiln.model.operators.base import operator
from tinykiln.model.operators.quantization import (
    activation,
    clamp_of,
    known_activation,
    same_quantization,
)
from tinykiln.model.operators.traits import SELECTING, Traits
from tinykiln.model.operators.window import Sliding, images, plain_window, small_batch


class Pool(Sliding):
    kind: ClassVar[Literal["max", "average"]]
    rules = (images, small_batch, plain_window, same_quantization, known_activation)

    @property
    def clamp(self) -> tuple[int, int]:
        return clamp_of(self.output, activation(self))

    def lower_image(self, source: Tensor, output: Tensor) -> Iterator[layers.Layer]:
        low, high = self.clamp
        yield layers.Pool(**self.window(source, output), kind=self.kind, low=low, high=high)


@operator("MAX_POOL_2D")
class MaxPool(Pool):
    traits = SELECTING
    kind = "max"

    def reference(self, image: Array) -> Array:
        largest = np.full((len(image), *self.target), -128, np.int8)
        for _, _, to, at in self.taps():
            np.maximum(largest[to], image[at], out=largest[to])
        return largest.clip(*self.clamp)


@operator("AVERAGE_POOL_2D")
class AveragePool(Pool):
    traits = Traits(keeps_scale=True)
    kind = "average"

    def reference(self, image: Array) -> Array:
        sums = np.zeros((len(image), *self.target), np.int64)
        counts = np.zeros((1, self.target.height, self.target.width, 1), np.int64)
        for _, _, to, at in self.taps():
            sums[to] += image[at]
            counts[to] += 1
        return np.asarray(np.sign(sums) * ((abs(sums) + counts // 2) // counts)).clip(*self.clamp)
