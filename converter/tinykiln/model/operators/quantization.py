"""Scales, zero points and fused activations, treated as TFLite Micro treats them."""

import math

import numpy as np
from numpy.typing import ArrayLike

from tinykiln.arithmetic import Ints, Rescale
from tinykiln.model.graph import Array, Tensor
from tinykiln.model.operators.base import Operator, OperatorRule, rule

_ACTIVATIONS = {
    "NONE": (-math.inf, math.inf),
    "RELU": (0.0, math.inf),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
}


@rule("a fused activation that is none, ReLU, ReLU6 or ReLU from -1 to 1")
def known_activation(op: Operator) -> bool:
    return activation(op) in _ACTIVATIONS


@rule("no fused activation")
def no_activation(op: Operator) -> bool:
    return activation(op) == "NONE"


@rule("one type throughout")
def same_type(op: Operator) -> bool:
    return len({tensor.dtype for tensor in (*op.sources, *op.node.outputs)}) == 1


@rule("one scale and zero point throughout")
def same_quantization(op: Operator) -> bool:
    if op.output.dtype.itemsize > 2:
        # Floats and indices are not quantized.
        return True
    for tensor in op.sources:
        # TFLite Micro's pooling allows scales to differ by this much.
        same_scale = abs(tensor.scale - op.output.scale) <= 1e-6
        if not same_scale or tensor.zero_point != op.output.zero_point:
            return False
    return True


def spans(low: int, high: int) -> OperatorRule:
    """Makes the rule that the output's integers cover the real values from `low` to `high`.

    It is for operators whose kernels in TFLite Micro assume the output's scale and zero point.
    """

    def holds(op: Operator) -> bool:
        levels = 256**op.output.dtype.itemsize
        zero_point = levels * -low // (high - low) - levels // 2
        near = math.isclose(op.output.scale * levels, high - low, rel_tol=0.01)
        return near and op.output.zero_point == min(zero_point, levels // 2 - 1)

    return OperatorRule(f"an output that spans {low} to {high}", holds)


def activation(op: Operator) -> str:
    """The name of the node's fused activation, such as "RELU" or "NONE"."""
    return str(op.option("fused_activation_function", "NONE"))


def round_half_away(x: ArrayLike) -> Array:
    """Rounds to the nearest whole number, and ties away from zero, as C's `round` does."""
    x = np.asarray(x, np.float64)
    return np.asarray(np.trunc(x + np.copysign(0.5, x)))


def saturate(steps: Array, tensor: Tensor) -> Ints:
    """Adds the tensor's zero point to whole numbers, and clamps them to the range of its type."""
    bounds = np.iinfo(tensor.dtype)
    return np.asarray(np.clip(steps + tensor.zero_point, bounds.min, bounds.max), np.int64)


def quantize(real: ArrayLike, tensor: Tensor) -> Ints:
    """Quantizes real numbers for the tensor, working in float32. NaN counts as an infinity."""
    with np.errstate(over="ignore", invalid="ignore"):
        real = np.asarray(real, np.float32)
        steps = np.where(np.isnan(real), np.copysign(np.inf, real), real / tensor.scales[0])
    return saturate(round_half_away(steps), tensor)


def clamp_of(tensor: Tensor, name: str = "NONE") -> tuple[int, int]:
    """The least and the greatest value that an activation leaves in a tensor."""
    low, high = quantize(_ACTIVATIONS[name], tensor)
    return int(low), int(high)


def rescale_to(tensor: Tensor, factors: ArrayLike, name: str = "NONE") -> Rescale:
    """Makes a rescale by these factors, with the tensor's zero point and an activation's clamp."""
    return Rescale.by(factors, tensor.zero_point, *clamp_of(tensor, name))


def centred(values: Array, tensor: Tensor) -> Ints:
    """Subtracts the tensor's zero point from its values."""
    return values.astype(np.int64) - tensor.zero_point


@rule("scales whose ratio is below 2^30")
def sane_scales(op: Operator) -> bool:
    rescale: Rescale = op.rescale  # type: ignore[attr-defined]
    return bool(rescale.shift.max() <= 30)
