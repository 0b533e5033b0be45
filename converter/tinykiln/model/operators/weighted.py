"""What convolutions and dense layers share: weights, a bias and a rescale."""

from functools import cached_property
from typing import ClassVar

import numpy as np

from tinykiln.arithmetic import Ints, Rescale
from tinykiln.model.graph import Array, Tensor
from tinykiln.model.operators.base import INPUT, Operand, Operator, rule
from tinykiln.model.operators.quantization import activation, rescale_to

WEIGHTS = Operand("weights", constant=True)
BIAS = Operand("bias", ("int32",), constant=True, optional=True)


def exact_float(weights: Array, depth: int) -> Array:
    """Weights in the narrowest float that holds any sum of `depth` products with an input.

    BLAS multiplies floats many times faster than NumPy does integers, and it makes no rounding
    error while every partial sum is an integer that the type holds.
    """
    # An input is at most 255 from its zero point, and a float32 holds every integer up to 2**24.
    largest_sum = depth * 255 * 128
    return weights.astype(np.float32 if largest_sum < 2**24 else np.float64, order="C")


def is_symmetric(weights: Tensor) -> bool:
    """Whether every zero point is 0, and every scale is finite and not negative."""
    usable = np.isfinite(weights.scales) & (weights.scales >= 0)
    return bool(usable.all() and not weights.zero_points.any())


class Weighted(Operator):
    """An operator that sums products of its input and constant weights, and adds a bias."""

    takes: ClassVar[tuple[Operand, ...]] = (INPUT, WEIGHTS, BIAS)

    @property
    def channel_axis(self) -> int:
        """The dimension of the weights that counts output channels."""
        axis = self.traits.weighted[0].channel_axis
        assert axis is not None
        return axis

    @property
    def filter(self) -> Tensor:
        return self.tensor(1)

    @property
    def channels(self) -> int:
        return self.filter.shape[self.channel_axis]

    @cached_property
    def bias(self) -> Ints:
        bias = self.constant(-1).ravel() if self.inputs[-1] else np.zeros(self.channels)
        return bias.astype(np.int64)

    @cached_property
    def rescale(self) -> Rescale:
        factors = self.input.scale * self.filter.scales.astype(np.float64) / self.output.scale
        return rescale_to(self.output, factors, activation(self))

    def requantize(self, sums: Array) -> Ints:
        """Adds the bias to sums of products, and takes them to the output's scale."""
        return self.rescale(sums.astype(np.int64) + self.bias)


@rule("4-D weights")
def image_weights(op: Weighted) -> bool:
    return len(op.filter.shape) == 4 and op.filter.size > 0


@rule("symmetric weights, with one scale or one for each output channel")
def symmetric_weights(op: Weighted) -> bool:
    scales = len(op.filter.scales)
    per_channel = scales == op.channels and op.filter.quantized_axis == op.channel_axis
    return (scales == 1 or per_channel) and is_symmetric(op.filter)


@rule("a bias, if any, for each output channel")
def matching_bias(op: Weighted) -> bool:
    return len(op.bias) == op.channels
