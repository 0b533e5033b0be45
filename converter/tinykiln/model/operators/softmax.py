"""SOFTMAX and LOG_SOFTMAX.

TFLite Micro aborts where the exponentials of an int8 softmax add up to 512 times the largest.
No probability is then above 1/512, so carrying its arithmetic on gives zero for all, as we do.
"""

import math
from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property
from typing import ClassVar

import numpy as np

from tinykiln.arithmetic import (
    Ints,
    doubling_high_multiply,
    multiply,
    quantize_multiplier,
    rounding_shift,
)
from tinykiln.model.graph import Array
from tinykiln.model.layers import Code, Layer, TableReads, Work, height_of
from tinykiln.model.operators import fixed_point
from tinykiln.model.operators.base import Operand, Operator, operator, rule
from tinykiln.model.operators.quantization import saturate, spans
from tinykiln.model.operators.routine import by_rows
from tinykiln.model.operators.traits import LEAST_CURVE_SCALE, ZERO_TO_ONE, Scaling, Traits

#: Exponentials are added up in Q12, where this many ones would overflow 32 bits.
_MOST_TERMS = 2**13
#: Distances between logits are scaled to Q5, which has this many fractional bits.
_Q5_FRACTION_BITS = 26


class Exponential(Operator):
    """What both softmaxes start from: the exponential of each logit less the largest.

    A logit's distance below the largest is from 0 to 255, so the exponentials are a table. Qn means
    fixed point with n integer bits, as in `fixed_point`.
    """

    #: The `stack_slots` of its kernel's `Code`.
    stack_slots: ClassVar[int]

    @property
    def beta(self) -> float:
        return 1

    @property
    def depth(self) -> int:
        return math.prod(self.input.shape[-1:])

    @property
    def factor(self) -> tuple[int, int]:
        """The multiplier and the left shift that take a distance to Q5."""
        return quantize_multiplier(
            min(self.beta * self.input.scale * 2**_Q5_FRACTION_BITS, 2**31 - 1)
        )

    @property
    def radius(self) -> int:
        """The greatest distance that TFLite Micro takes into account."""
        _, shift = self.factor
        largest_whole_q5 = 31 << _Q5_FRACTION_BITS
        return min(largest_whole_q5 >> shift, 255)

    @cached_property
    def exponentials(self) -> Ints:
        """The exponential for each distance, in Q0. It is zero where that changes no output."""
        distances = np.arange(256)
        table = fixed_point.exp(multiply(-distances, *self.factor), 5)
        # Anything smaller is rounded to zero when it goes into a sum in Q12.
        matters = table >= 2**11
        return np.where((distances <= self.radius) & matters, table, 0)

    def distances_and_sums(self, x: Array) -> tuple[Ints, Ints]:
        """Gives each logit's distance, and each vector's sum of exponentials in Q12."""
        logits = x.reshape(-1, self.depth).astype(np.int64)
        distances = logits.max(axis=1, keepdims=True) - logits
        sums = rounding_shift(self.exponentials[distances], 12).sum(axis=1, keepdims=True)
        return distances, np.minimum(sums, 2**32 - 1)

    def routine(self, template: str, params: Mapping[str, Hashable], **args: int) -> Layer:
        height = height_of(self.input.shape)
        vectors = self.input.size // self.depth
        table = np.trim_zeros(self.exponentials, "b").astype(np.int32)
        code = Code(
            template,
            {"depth": self.depth, "vectors": vectors // height, **params},
            {"exponentials": table, "reach": len(table), **args},
            stack_slots=self.stack_slots,
        )
        counts = {f"{template}: value": self.input.size, f"{template}: vector": vectors}
        work = Work(counts, (TableReads(table.nbytes, self.input.size),))
        return by_rows(self.name, self.sources, self.output, code, height=height, work=work)


@rule("beta times the input scale above 2^-26")
def _steep_enough(op: "Softmax") -> bool:
    return op.beta * op.input.scale > 2**-26


@rule("fewer than 8,192 classes for an int16 output")
def _sum_fits(op: "Softmax") -> bool:
    return op.bits == 8 or op.depth < _MOST_TERMS


@operator("SOFTMAX")
class Softmax(Exponential):
    """Turns each vector along the last dimension into probabilities that add up to 1."""

    traits = Traits(
        output_scaling=ZERO_TO_ONE, useful_depth=7.0, least_input_scale=LEAST_CURVE_SCALE
    )
    gives = Operand("output", ("int8", "int16"))
    rules = (spans(0, 1), _steep_enough, _sum_fits)
    stack_slots = 24

    @property
    def beta(self) -> float:
        return float(self.option("beta"))

    @property
    def bits(self) -> int:
        return 8 * self.output.dtype.itemsize

    def reference(self, x: Array) -> Ints:
        distances, sums = self.distances_and_sums(x)
        length = fixed_point.bit_length(sums)
        shares = doubling_high_multiply(fixed_point.inverse(sums), self.exponentials[distances])
        # The number 1 is 20 bits long in Q12, and `inverse` left out the doublings above that.
        doublings = length - 20
        return saturate(rounding_shift(shares, doublings + 31 - self.bits), self.output)

    def lower(self) -> Iterator[Layer]:
        yield self.routine(
            "softmax", {"bits": self.bits, "may_overflow": self.depth >= _MOST_TERMS}
        )


@rule("an input scale from 2^-25 to 16, and fewer than 4,096 classes")
def _logarithm_fits(op: Exponential) -> bool:
    return 2**-25 <= op.input.scale < 16 and op.depth < _MOST_TERMS // 2


@operator("LOG_SOFTMAX")
class LogSoftmax(Exponential):
    """Gives the natural logarithms of a softmax's probabilities."""

    traits = Traits(output_scaling=Scaling(1 / 16, 127), least_input_scale=LEAST_CURVE_SCALE)
    rules = (spans(-16, 0), _logarithm_fits)
    stack_slots = 40

    @property
    def radius(self) -> int:
        # Further out, the result is the least that there is, and the arithmetic could overflow.
        return min(super().radius, int(17 / self.input.scale))

    def reference(self, x: Array) -> Ints:
        distances, sums = self.distances_and_sums(x)
        in_q5 = multiply(-distances, *self.factor) - fixed_point.log(sums)
        # The output's scale is 1/16, so it keeps 4 fractional bits.
        logarithms = rounding_shift(in_q5, _Q5_FRACTION_BITS - 4)
        return np.where(distances <= self.radius, saturate(logarithms, self.output), -128)

    def lower(self) -> Iterator[Layer]:
        multiplier, shift = self.factor
        yield self.routine(
            "log_softmax", {}, radius=self.radius, multiplier=multiplier, shift=shift
        )
