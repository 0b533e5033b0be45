"""From raw values to an input tensor, on the host exactly as in the generated C."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from tinykiln.arithmetic import Ints
from tinykiln.errors import InputError
from tinykiln.model.graph import Array, Tensor

_RAW = np.iinfo(np.int16)
_INT32_MAX = 2**31 - 1
#: Rounding a multiplier adds at most half to it, for each of the 2**16 raw values that it may
#: multiply. This much of an int32 is kept free for that and for the rounding of the bias.
_ROUNDING_MARGIN = 2**17
_LARGEST_SHIFT = 30
_VALUES_SHOWN = 4
#: A round number that a C float can hold.
_MOST_FLOAT = 1e38


@dataclass(frozen=True)
class Preprocessing:
    """`raw * scale + offset`. The values repeat along the flat sample, as channels do."""

    scale: tuple[float, ...] = (1.0,)
    offset: tuple[float, ...] = (0.0,)
    #: Whether the raw values are said to be whole numbers from 0 to 255.
    eight_bit: bool = False
    #: If this step includes a layer that was moved out of the model, the step that the user gave.
    stated: "Preprocessing | None" = None

    @classmethod
    def of_range(cls, low: float, high: float) -> Self:
        """The step that takes a raw 0 to `low`, and a raw 255 to `high`."""
        return cls(((high - low) / 255,), (low,), eight_bit=True)

    @property
    def period(self) -> int:
        """The number of values after which the scales and offsets repeat."""
        return math.lcm(len(self.scale), len(self.offset))

    @property
    def is_usable(self) -> bool:
        """Whether a step that was read from a file has values, and only ones that a float holds."""
        if not self.period or np.abs([*self.scale, *self.offset]).max() > np.finfo(np.float32).max:
            return False
        return self.stated is None or self.stated.is_usable

    def tables(self, period: int) -> tuple[Array, Array]:
        """The scales and the offsets, each repeated to make `period` values."""
        return np.resize(self.scale, period), np.resize(self.offset, period)

    def __call__(self, raw: Array) -> Array:
        scale, offset = self.tables(self.period)
        values = raw.reshape(-1, self.period) * scale + offset
        return np.asarray(values, np.float32).reshape(raw.shape)

    def __str__(self) -> str:
        if self.equals(Preprocessing()):
            return "none"
        return f"raw * {_listed(self.scale)} + {_listed(self.offset)}"

    def equals(self, other: "Preprocessing") -> bool:
        """Whether two steps give the same values, however they were written."""
        period = math.lcm(self.period, other.period)
        return bool(np.allclose(self.tables(period), other.tables(period), rtol=1e-6, atol=0))

    def line(self, scale: float, zero_point: int) -> tuple[Array, Array]:
        """The slope and base for which `floor(raw * slope + base)` is the input's int8 plus 128."""
        gain, offset = self.tables(self.period)
        # Adding a half makes the floor round to the nearest.
        return gain / scale, offset / scale + zero_point + 128.5

    def then(self, after: "Preprocessing") -> "Preprocessing":
        """This step followed by one that the user did not give, such as a layer of the model."""
        period = math.lcm(self.period, after.period)
        scale, offset = self.tables(period)
        gain, shift = after.tables(period)
        return Preprocessing(
            scale=tuple((scale * gain).tolist()),
            offset=tuple((offset * gain + shift).tolist()),
            eight_bit=self.eight_bit,
            stated=self.stated or self,
        )


def _listed(values: tuple[float, ...]) -> str:
    shown = [f"{value:g}" for value in values[:_VALUES_SHOWN]]
    if len(values) > _VALUES_SHOWN:
        shown.append("...")
    return shown[0] if len(shown) == 1 else f"({', '.join(shown)})"


def require_eight_bit(values: Array, subject: str) -> None:
    """Keeps samples that are scaled already from being scaled again by `--input-range`."""
    numbers = values.astype(np.float64)
    if (numbers != np.clip(numbers.round(), 0, 255)).any():
        raise InputError(
            f"{subject} is not whole numbers from 0 to 255, as --input-range expects; "
            f"it spans {numbers.min():g} to {numbers.max():g}",
            hint="A model that is made with that option takes raw samples. For others, make it "
            "without, or with --input-scale and --input-offset.",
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
    """Preprocessing and quantizing as one step in integers."""
    slope, base = preprocessing.line(scale, zero_point)

    # Beyond the raw values that give 0 and 256 the result is saturated, so they bound the product.
    nonzero_slope = np.where(slope == 0, 1e-30, slope)
    ends = np.array([0 - base, 256 - base]) / nonzero_slope
    low = np.clip(np.floor(ends.min(axis=0)), _RAW.min, _RAW.max)
    high = np.clip(np.ceil(ends.max(axis=0)), _RAW.min, _RAW.max)

    # A channel whose whole range lies beyond the int16s gives one saturated value.
    is_constant = low == high
    at_low = low * slope + base
    at_low = np.where(is_constant, np.clip(at_low, -1, 256), at_low)
    slope = np.where(is_constant, 0, slope)

    # The shift is the largest that keeps every sum within an int32.
    largest_sum = np.abs(at_low) + np.abs(slope) * (high - low) + 1
    room = (_INT32_MAX + 1 - _ROUNDING_MARGIN) / largest_sum
    shift = np.clip(np.floor(np.log2(room)), 0, _LARGEST_SHIFT)
    multiplier = np.clip(np.round(slope * 2**shift), -_INT32_MAX, _INT32_MAX)
    bias = np.clip(np.round(at_low * 2**shift), -_INT32_MAX, _INT32_MAX)
    return FixedPoint(*(each.astype(np.int64) for each in (low, high, multiplier, bias, shift)))


def input_tensor(raw: Array, preprocessing: Preprocessing, tensor: Tensor) -> Array:
    """Preprocesses and quantizes one sample.

    Whole numbers that an int16 holds go through the same integer steps as they do on a device.
    """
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


def float_line(preprocessing: Preprocessing, tensor: Tensor) -> Array:
    """The slopes and the bases of `Preprocessing.line`, as the floats that a device holds."""
    line = preprocessing.line(tensor.scale, tensor.zero_point)
    return np.asarray(np.clip(line, -_MOST_FLOAT, _MOST_FLOAT), np.float32)


def from_floats(raw: Array, preprocessing: Preprocessing, tensor: Tensor) -> Array:
    """Preprocesses and quantizes readings with decimals, rounding each step as a device does."""
    slope, base = float_line(preprocessing, tensor)
    with np.errstate(over="ignore"):
        steps = raw.astype(np.float32).reshape(-1, len(slope)) * slope + base
    return np.asarray(np.clip(steps, 0, 255).astype(np.int16) - 128, np.int8).reshape(raw.shape)


def from_readings(
    raw: Array, preprocessing: Preprocessing, tensor: Tensor, *, decimals: bool
) -> Array:
    """The bytes that a device makes of a sensor's readings, as floats or else as counts."""
    if decimals:
        return from_floats(raw, preprocessing, tensor)
    return fixed_point(preprocessing, tensor.scale, tensor.zero_point)(raw)


def dequantize(values: Array, tensor: Tensor) -> Array:
    if not len(tensor.scales):
        return values.astype(np.float32)
    return np.asarray((values.astype(np.float32) - tensor.zero_point) * tensor.scale)


def clipped_share(real: Array, tensor: Tensor) -> float:
    """The share of the values that lie more than a step outside what the tensor can hold."""
    if tensor.dtype.kind not in "iu":
        return 0.0
    bounds = np.iinfo(tensor.dtype)
    low, high = dequantize(np.array([bounds.min - 1, bounds.max + 1]), tensor)
    return float(np.mean((real < low) | (real > high)))
