"""Operators whose output depends on one input byte. Each becomes a table of 256 results."""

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

#: The fractional bits with which RSQRT holds its result before it rescales it.
_ROOT_FRACTION_BITS = 20


class Tabulated(Operator):
    """An operator that is computed ahead for all 256 input bytes, and lowers to a `Lookup`."""

    @abstractmethod
    def function(self, x: Ints) -> Array:
        """Computes the output for each input. The input's zero point is already subtracted."""

    @cached_property
    def table(self) -> Array:
        """The output for each input byte, indexed by that byte read as unsigned."""
        every_byte = np.arange(256, dtype=np.uint8).view(self.input.dtype)
        return self.function(centred(every_byte, self.input)).astype(self.output.dtype)

    def reference(self, x: Array) -> Array:
        return self.table.take(x.view(np.uint8))

    def lower(self) -> Iterator[Layer]:
        table = self.table.view(np.int8)
        yield Lookup(name=self.name, inputs=(self.input,), output=self.output, table=table)


@operator("RELU")
class Relu(Tabulated):
    """Replaces negative values with zero."""

    traits = Traits(useful_inputs=(0.0, math.inf))
    rules = (sane_scales,)

    @cached_property
    def rescale(self) -> Rescale:
        return rescale_to(self.output, self.input.scale / self.output.scale, "RELU")

    def function(self, x: Ints) -> Ints:
        return self.rescale(x)


@operator("RELU6")
class Relu6(Tabulated):
    """Clamps values to the range from 0 to 6."""

    traits = SELECTING

    def function(self, x: Ints) -> Ints:
        # Unlike its RELU, TFLite Micro's RELU6 leaves the values on the input's scale.
        return np.clip(x + self.input.zero_point, *clamp_of(self.input, "RELU6"))


@operator("ABS")
class Absolute(Tabulated):
    """Takes the absolute value."""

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
    """Multiplies negative values by `alpha`, and leaves the others as they are."""

    rules = (_finite_alpha, sane_scales)

    @cached_property
    def rescale(self) -> Rescale:
        """Has two channels: the first for inputs of zero or more, the second for negative ones."""
        slopes = np.array([1, abs(self.option("alpha"))])
        return Rescale.by(self.input.scale * slopes / self.output.scale)

    def function(self, x: Ints) -> Array:
        above, below = self.rescale(x[:, None]).T
        if self.option("alpha") < 0:
            below = -below
        return saturate(np.where(x >= 0, above, below), self.output)


@operator("ELU")
class Elu(Tabulated):
    """Gives `exp(x) - 1` for a negative x, and x otherwise. TFLite Micro computes it in float32."""

    traits = Traits(useful_inputs=(-8.0, math.inf))

    def function(self, x: Ints) -> Array:
        with np.errstate(all="ignore"):
            real = x.astype(np.float32) * self.input.scales[0]
            curved = np.where(real < 0, np.exp(real, dtype=np.float64).astype(np.float32) - 1, real)
            steps = np.nan_to_num(curved * (1 / self.output.scales[0]))
        return saturate(round_half_away(steps), self.output)


@operator("RSQRT")
class InverseRoot(Tabulated):
    """Computes `1 / sqrt(x)`.

    TFLite Micro fails on a negative input. Here it gives the largest output, as zero does.
    """

    rules = (sane_scales,)

    @cached_property
    def rescale(self) -> Rescale:
        root = math.sqrt(self.input.scale)
        return rescale_to(self.output, 2**-_ROOT_FRACTION_BITS / (root * self.output.scale))

    def function(self, x: Ints) -> Ints:
        multiplier, shift = fixed_point.inverse_root(np.maximum(x, 1))
        inverse_root = multiply(1, multiplier, shift + _ROOT_FRACTION_BITS)
        return np.where(x > 0, self.rescale(inverse_root), 127)


@rule("an input scale from 2^-20 to 2^10, and from 2^-8 to 2^7 times the output's")
def _fits_int16(op: Operator) -> bool:
    return 2**-20 <= op.input.scale <= 2**10 and 2**-8 <= op.input.scale / op.output.scale < 2**7


@operator("HARD_SWISH")
class HardSwish(Tabulated):
    """Multiplies x by a ramp that rises from 0 at x = -3 to 1 at x = 3. It is computed in int16."""

    traits = Traits(
        useful_inputs=(-3.0, math.inf),
        least_input_scale=LEAST_CURVE_SCALE,
        most_gain=2.0**6,
        additive=True,
    )
    rules = (_fits_int16,)

    def _factor(self, scale: float) -> tuple[int, int]:
        """The 16-bit multiplier and the left shift that take the widened input to this scale."""
        multiplier, shift = quantize_multiplier(self.input.scale / 128 / scale)
        rounded_to_16_bits = (multiplier + 2**15) >> 16
        return min(rounded_to_16_bits, 2**15 - 1), shift

    def function(self, x: Ints) -> Ints:
        def saturating_shift(values: Ints, bits: int) -> Ints:
            return np.asarray(np.clip(values << max(bits, 0), -(2**15), 2**15 - 1))

        def high_multiply(values: Ints, multiplier: int) -> Ints:
            return (values * multiplier + 2**14) >> 15

        # The input has 9 bits with its sign, so this fills an int16.
        widened = x << 7

        # The ramp first runs from -1 to 1 with 15 fractional bits, and is then moved to 0 to 1.
        multiplier, shift = self._factor(3 / 2**15)
        ramp = high_multiply(saturating_shift(widened, shift - 1), multiplier)
        ramp = saturating_shift(ramp, 1) if shift > 0 else rounding_shift(ramp, -shift)
        ramp = (ramp + 2**15) >> 1

        # TFLite Micro rounds this one product towards zero.
        multiplier, shift = self._factor(self.output.scale)
        product = ramp * high_multiply(widened, multiplier)
        truncated = np.sign(product) * (abs(product) >> 15)
        return saturate(rounding_shift(truncated, -shift), self.output)


@rule("an input scale from 2^-28 to 2^30")
def _fits_q4(op: Operator) -> bool:
    return 2**-28 <= op.input.scale <= 2**30


class Saturating(Tabulated):
    """An S-shaped curve, which TFLite Micro takes to be flat far from zero."""

    @abstractmethod
    def curve(self, x: Ints) -> Ints:
        """Computes the output from an input in Q4, which has 4 integer bits."""

    def function(self, x: Ints) -> Ints:
        multiplier, shift = quantize_multiplier(self.input.scale * 2**27)
        # Q4 has 27 fractional bits. Inputs this far from zero stand for about 15 or more.
        radius = (15 * 2**27) >> shift
        inside = self.curve(multiply(x, multiplier, shift)).clip(-128, 127)
        return np.select([x <= -radius, x >= radius], [-128, 127], inside)


@operator("LOGISTIC")
class Logistic(Saturating):
    """Computes the sigmoid, `1 / (1 + exp(-x))`."""

    traits = Traits(
        output_scaling=ZERO_TO_ONE, useful_inputs=(-6.5, 6.5), least_input_scale=LEAST_CURVE_SCALE
    )
    rules = (_fits_q4, spans(0, 1))

    def curve(self, x: Ints) -> Ints:
        # The output keeps 8 of the 31 fractional bits.
        return rounding_shift(fixed_point.logistic(x), 31 - 8) - 128


@operator("TANH")
class Tanh(Saturating):
    """Computes the hyperbolic tangent."""

    traits = Traits(
        output_scaling=MINUS_ONE_TO_ONE,
        useful_inputs=(-3.25, 3.25),
        least_input_scale=LEAST_CURVE_SCALE,
    )
    rules = (_fits_q4, spans(-1, 1))

    def curve(self, x: Ints) -> Ints:
        # The output keeps 7 of the 31 fractional bits.
        return rounding_shift(fixed_point.tanh(x), 31 - 7)
