"""From raw values to an input tensor, on the host exactly as in the generated C."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tinykiln.arithmetic import Ints
from tinykiln.model.graph import Array, Tensor

_RAW = np.iinfo(np.int16)


@dataclass(frozen=True)
class Preprocessing:
    """`raw * scale + offset`. The values repeat along the flat sample, as channels do."""

    scale: tuple[float, ...] = (1.0,)
    offset: tuple[float, ...] = (0.0,)

    @property
    def period(self) -> int:
        return math.lcm(len(self.scale), len(self.offset))

    def tables(self, period: int) -> tuple[Array, Array]:
        return np.resize(self.scale, period), np.resize(self.offset, period)

    def __call__(self, raw: Array) -> Array:
        scale, offset = self.tables(self.period)
        values = raw.reshape(-1, self.period) * scale + offset
        return np.asarray(values, np.float32).reshape(raw.shape)

    def line(self, scale: float, zero_point: int) -> tuple[Array, Array]:
        """The slope and base that take a raw value to a number whose floor is its int8 plus 128."""
        gain, offset = self.tables(self.period)
        return gain / scale, offset / scale + zero_point + 128.5

    def then(self, after: "Preprocessing") -> "Preprocessing":
        period = math.lcm(self.period, after.period)
        (scale, offset), (gain, shift) = self.tables(period), after.tables(period)
        return Preprocessing(
            tuple((scale * gain).tolist()), tuple((offset * gain + shift).tolist())
        )


@dataclass(frozen=True, eq=False)
class FixedPoint:
    """Takes an int16 to an int8, with nothing wider than an int32. One entry for each channel:

    `clip((clip(raw, low, high) - low) * multiplier + bias >> shift, 0, 255) - 128`
    """

    low: Ints
    high: Ints
    multiplier: Ints
    bias: Ints
    shift: Ints

    def __call__(self, raw: Array) -> Array:
        counts = np.clip(raw.astype(np.int64).reshape(-1, len(self.low)), self.low, self.high)
        steps = ((counts - self.low) * self.multiplier + self.bias) >> self.shift
        return np.asarray(np.clip(steps, 0, 255) - 128, np.int8)


@lru_cache(maxsize=64)
def fixed_point(preprocessing: Preprocessing, scale: float, zero_point: int) -> FixedPoint:
    slope, base = preprocessing.line(scale, zero_point)
    # Beyond the raw values that give 0 and 256 the result is saturated, so they bound the product.
    ends = np.array([0 - base, 256 - base]) / np.where(slope == 0, 1e-30, slope)
    low = np.clip(np.floor(ends.min(axis=0)), _RAW.min, _RAW.max)
    high = np.clip(np.ceil(ends.max(axis=0)), _RAW.min, _RAW.max)
    start = np.where(low == high, np.clip(low * slope + base, -1, 256), low * slope + base)
    slope = np.where(low == high, 0, slope)
    largest = np.abs(start) + np.abs(slope) * (high - low) + 1
    shift = np.clip(np.floor(np.log2((2**31 - 2**17) / largest)), 0, 30)
    multiplier, bias = (
        np.clip(np.round(x * 2**shift), 1 - 2**31, 2**31 - 1) for x in (slope, start)
    )
    return FixedPoint(*(each.astype(np.int64) for each in (low, high, multiplier, bias, shift)))


def input_tensor(raw: Array, preprocessing: Preprocessing, tensor: Tensor) -> Array:
    """Whole numbers that a device could hold go through the same integer steps as they do there."""
    counts = raw.astype(np.float64)
    if tensor.dtype == np.int8 and (counts == np.clip(counts.round(), _RAW.min, _RAW.max)).all():
        values = fixed_point(preprocessing, tensor.scale, tensor.zero_point)(raw)
    elif tensor.dtype.kind in "iu":
        values = preprocessing(raw).astype(np.float64)
        if len(tensor.scales):
            values = values / tensor.scale + tensor.zero_point
        bounds = np.iinfo(tensor.dtype)
        values = np.clip(np.floor(values + 0.5), bounds.min, bounds.max)
    else:
        values = preprocessing(raw)
    return values.astype(tensor.dtype).reshape(tensor.shape)


def dequantize(values: Array, tensor: Tensor) -> Array:
    if not len(tensor.scales):
        return values.astype(np.float32)
    return np.asarray((values.astype(np.float32) - tensor.zero_point) * tensor.scale)


def clipped_share(real: Array, tensor: Tensor) -> float:
    """How many of the values lie more than a step outside what the tensor can hold."""
    if tensor.dtype.kind not in "iu":
        return 0.0
    bounds = np.iinfo(tensor.dtype)
    low, high = dequantize(np.array([bounds.min - 1, bounds.max + 1]), tensor)
    return float(np.mean((real < low) | (real > high)))
