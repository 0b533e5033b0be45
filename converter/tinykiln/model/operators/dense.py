"""FULLY_CONNECTED."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tinykiln.arithmetic import Ints, Rescale
from tinykiln.model.graph import Array, Tensor
from tinykiln.model.layers import Conv, Layer, Shape, height_of
from tinykiln.model.operators.base import Dimensions, operator, rule
from tinykiln.model.operators.quantization import known_activation, sane_scales
from tinykiln.model.operators.traits import Traits, WeightedOperands
from tinykiln.model.operators.weighted import (
    Weighted,
    exact_float,
    matching_bias,
    symmetric_weights,
)


def dense(
    name: str, source: Tensor, output: Tensor, weights: Array, bias: Ints, rescale: Rescale
) -> Conv:
    """Multiplies each vector in `source` by a matrix of `weights`, which has a row per unit."""
    units, depth = weights.shape
    vectors = source.size // depth
    height = height_of(output.shape)
    return Conv(
        name=name,
        inputs=(source,),
        output=output,
        source=Shape(height, vectors // height, depth),
        target=Shape(height, vectors // height, units),
        weights=np.ascontiguousarray(weights).reshape(units, 1, 1, depth),
        bias=bias,
        zero_point=source.zero_point,
        rescale=rescale,
    )


@rule("an unshuffled matrix of weights that fits the input and the output")
def _matrix(op: "Dense") -> bool:
    if op.option("weights_format", "DEFAULT") != "DEFAULT" or len(op.filter.shape) != 2:
        return False
    units, depth = op.filter.shape
    if op.output.shape[-1:] != (units,):
        return False
    vectors = op.output.size // units
    return vectors * depth == op.input.size


@operator("FULLY_CONNECTED")
class Dense(Weighted):
    """Multiplies each input vector by a matrix of weights, and adds a bias."""

    traits = Traits(
        weighted=(WeightedOperands(weights=1, source=0, bias=2, channel_axis=0),),
        version=5,
        int4_version=10,
        int4_by_channel=False,
    )
    rules = (_matrix, symmetric_weights, matching_bias, known_activation, sane_scales)

    def shapes(self) -> Sequence[Dimensions]:
        return [self.output.shape]

    def products(self) -> int:
        return self.input.size * self.channels

    @cached_property
    def _matrix(self) -> Array:
        """The weights as floats, with a column for each unit."""
        return exact_float(self.constant(1), self.filter.shape[1]).T

    def reference(self, x: Array) -> Ints:
        vectors = x.reshape(-1, len(self._matrix)).astype(self._matrix.dtype)
        return self.requantize((vectors - self.input.zero_point) @ self._matrix)

    def lower(self) -> Iterator[Layer]:
        layer = dense(self.name, self.input, self.output, self.constant(1), self.bias, self.rescale)
        yield replace(layer, weight_bits=self.filter.bits)
