"""Functions of one byte. Whatever they cost in TFLite Micro, here each is a table."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from tinykiln.arithmetic import Ints, Rescale, multiply, quantize_multiplier, rounding_shift
from tinykiln.model.graph import Array
from tinykiln.model.layers import Layer, Lookup
from tinykiln.model.operators import fixed_point
from tinykiln.model.operators.base import Operator, operator, rule
from tinykiln.model.operators.quantization import (
    centred,
    clamp_of,
    rescale_to,
    round_half_away,
    sane_scales,
    saturate,
    spans,
)
from tinykiln.model.operators.traits import (
    LEAST_CURVE_SCALE,
    MINUS_ONE_TO_ONE,
    SELECTING,
    ZERO_TO_ONE,
    Traits,
)


class Tabulated(Operator):
    @abstractmethod
    def function(self, x: Ints) -> Array:
        """The output for each input, from which the zero point has been taken."""

    @cached_property
    def table(self) -> Array:
        every_byte = np.arange(256, dtype=np.uint8).view(self.input.dtype)
        return self.function(centred(every_byte, self.input)).astype(self.output.dtype)

    def reference(self, x: Array) -> Array:
        return self.table.take(x.view(np.uint8))

    def lower(self) -> Iterator[Layer]:
        table = self.table.view(np.int8)
        yield Lookup(name=self.name, inputs=(self.input,), output=self.output, table=table)


@operator("RELU")
class Relu(Tabulated):
    traits = Traits(useful_inputs=(0.0, math.inf))
    rules = (sane_scales,)

    @cached_property
    def rescale(self) -> Rescale:
        return rescale_to(self.output, self.input.scale / self.output.scale, "RELU")

    def function(self, x: Ints) -> Ints:
        return self.rescale(x)


@operator("RELU6")
class Relu6(Tabulated):
    traits = SELECTING

    def function(self, x: Ints) -> Ints:
        # Unlike its RELU, TFLite Micro's RELU6 leaves the values on the input's scale.
        return np.clip(x + self.input.zero_point, *clamp_of(self.input, "RELU6"))


@operator("ABS")
class Absolute(Tabulated):
    rules = (sane_scales,)

    @cached_property
    def rescale(self) -> Rescale:
        return rescale_to(self.output, self.input.scale / self.output.scale)

    def function(self, x: Ints) -> Ints:
        return self.rescale(abs(x))


@rule("a finite alpha")
def _finite_alpha(op: Operator) -> bool:
    return math.isfinite(op.option("alpha"))


@operator("LEAKY_RELU")
class LeakyRelu(Tabulated):
    rules = (_finite_alpha, sane_scales)

    @cached_property
    def rescale(self) -> Rescale:
        """For inputs that are not negative, and for those that are."""
        slopes = np.array([1, abs(self.option("alpha"))])
        return Rescale.by(self.input.scale * slopes / self.output.scale)

    def function(self, x: Ints) -> Array:
        above, below = self.rescale(x[:, None]).T
        scaled = np.where(x >= 0, above, -below if self.option("alpha") < 0 else below)
        return saturate(scaled, self.output)


@operator("ELU")
class Elu(Tabulated):
    traits = Traits(useful_inputs=(-8.0, math.inf))

    def function(self, x: Ints) -> Array:
        with np.errstate(all="ignore"):
            real = x.astype(np.float32) * self.input.scales[0]
            curved = np.where(real < 0, np.exp(real, dtype=np.float64).astype(np.float32) - 1, real)
            steps = np.nan_to_num(curved * (1 / self.output.scales[0]))
        return saturate(round_half_away(steps), self.output)


@operator("RSQRT")
class InverseRoot(Tabulated):
    """TFLite Micro fails on a negative input. Here it gives the largest output, as zero does."""

    rules = (sane_scales,)

    @cached_property
    def rescale(self) -> Rescale:
        root = math.sqrt(self.input.scale)
        return rescale_to(self.output, 2**-20 / (root * self.output.scale))

    def function(self, x: Ints) -> Ints:
        multiplier, shift = fixed_point.inverse_root(np.maximum(x, 1))
        return np.where(x > 0, self.rescale(multiply(1, multiplier, shift + 20)), 127)


@rule("an input scale from 2^-20 to 2^10, and from 2^-8 to 2^7 times the output's")
def _fits_int16(op: Operator) -> bool:
    return 2**-20 <= op.input.scale <= 2**10 and 2**-8 <= op.input.scale / op.output.scale < 2**7


@operator("HARD_SWISH")
class HardSwish(Tabulated):
    """Computed in int16, as x times a ramp from 0 at -3 to 1 at 3."""

    traits = Traits(
        useful_inputs=(-3.0, math.inf),
        least_input_scale=LEAST_CURVE_SCALE,
        most_gain=2.0**6,
        additive=True,
    )
    rules = (_fits_int16,)

    def _factor(self, scale: float) -> tuple[int, int]:
        multiplier, shift = quantize_multiplier(self.input.scale / 128 / scale)
        return min((multiplier + 2**15) >> 16, 2**15 - 1), shift

    def function(self, x: Ints) -> Ints:
        def shifted(values: Ints, bits: int) -> Ints:
            return np.asarray(np.clip(values << max(bits, 0), -(2**15), 2**15 - 1))

        multiplier, shift = self._factor(3 / 2**15)
        ramp = (shifted(x << 7, shift - 1) * multiplier + 2**14) >> 15
        ramp = shifted(ramp, 1) if shift > 0 else rounding_shift(ramp, -shift)
        multiplier, shift = self._factor(self.output.scale)
        product = ((ramp + 2**15) >> 1) * (((x << 7) * multiplier + 2**14) >> 15)
        scaled = rounding_shift(np.sign(product) * (abs(product) >> 15), -shift)
        return saturate(scaled, self.output)


@rule("an input scale from 2^-28 to 2^30")
def _fits_q4(op: Operator) -> bool:
    return 2**-28 <= op.input.scale <= 2**30


class Saturating(Tabulated):
    """An S-shaped curve, which TFLite Micro takes to be flat far from zero."""

    @abstractmethod
    def curve(self, x: Ints) -> Ints:
        """From Q4 to the output."""

    def function(self, x: Ints) -> Ints:
        multiplier, shift = quantize_multiplier(self.input.scale * 2**27)
        radius = 15 * 2**27 >> shift
        inside = self.curve(multiply(x, multiplier, shift)).clip(-128, 127)
        return np.select([x <= -radius, x >= radius], [-128, 127], inside)


@operator("LOGISTIC")
class Logistic(Saturating):
    traits = Traits(
        output_scaling=ZERO_TO_ONE, useful_inputs=(-6.5, 6.5), least_input_scale=LEAST_CURVE_SCALE
    )
    rules = (_fits_q4, spans(0, 1))

    def curve(self, x: Ints) -> Ints:
        return rounding_shift(fixed_point.logistic(x), 23) - 128


@operator("TANH")
class Tanh(Saturating):
    traits = Traits(
        output_scaling=MINUS_ONE_TO_ONE,
        useful_inputs=(-3.25, 3.25),
        least_input_scale=LEAST_CURVE_SCALE,
    )
    rules = (_fits_q4, spans(-1, 1))

    def curve(self, x: Ints) -> Ints:
        return rounding_shift(fixed_point.tanh(x), 24)
