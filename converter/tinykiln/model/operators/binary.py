"""Operators on two tensors that broadcast."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from tinykiln.arithmetic import Ints, Rescale
from tinykiln.model import layers
from tinykiln.model.graph import Array
from tinykiln.model.operators.base import INPUT, Dimensions, Operand, Operator, Rule, operator, rule
from tinykiln.model.operators.quantization import (
    activation,
    centred,
    known_activation,
    rescale_to,
    sane_scales,
)
from tinykiln.model.operators.traits import Traits


@rule("shapes that broadcast")
def broadcasts(op: Operator) -> bool:
    a, b = (reversed(tensor.shape) for tensor in op.sources)
    return all(m == n or 1 in (m, n) for m, n in zip(a, b, strict=False))


class Binary(Operator):
    takes: ClassVar[tuple[Operand, ...]] = (INPUT, INPUT)
    rules: ClassVar[tuple[Rule, ...]] = (broadcasts,)

    @property
    def common_scale(self) -> float:
        return 2 * max(tensor.scale for tensor in self.sources)

    def shapes(self) -> Sequence[Dimensions]:
        return [np.broadcast_shapes(*(tensor.shape for tensor in self.sources))]


@rule("an output scale above 2^-19 of the larger input scale")
def _shrinks(op: "Add") -> bool:
    return bool(op.rescale.shift[0] <= 0)


@operator("ADD")
class Add(Binary):
    traits = Traits(additive=True)
    rules = (broadcasts, known_activation, _shrinks)
    signs: ClassVar[tuple[int, int]] = (1, 1)

    @cached_property
    def scalings(self) -> tuple[Rescale, Rescale]:
        a, b = (Rescale.by(each.scale / self.common_scale) for each in self.sources)
        return a, b

    @cached_property
    def rescale(self) -> Rescale:
        factor = self.common_scale / (2**20 * self.output.scale)
        return rescale_to(self.output, factor, activation(self))

    def reference(self, *values: Array) -> Ints:
        terms = zip(self.signs, self.scalings, values, self.sources, strict=True)
        a, b = (sign * scaling(centred(x, tensor) << 20) for sign, scaling, x, tensor in terms)
        return self.rescale(a + b)

    def lower(self) -> Iterator[layers.Layer]:
        yield layers.Add(
            name=self.name,
            inputs=self.sources,
            output=self.output,
            scalings=self.scalings,
            rescale=self.rescale,
            signs=self.signs,
        )


@operator("SUB")
class Subtract(Add):
    signs = (1, -1)


@operator("MUL")
class Multiply(Binary):
    rules = (broadcasts, known_activation, sane_scales)

    @cached_property
    def rescale(self) -> Rescale:
        a, b = self.sources
        return rescale_to(self.output, a.scale * b.scale / self.output.scale, activation(self))

    def reference(self, *values: Array) -> Ints:
        a, b = map(centred, values, self.sources)
        return self.rescale(a * b)

    def lower(self) -> Iterator[layers.Layer]:
        yield layers.Mul(
            name=self.name, inputs=self.sources, output=self.output, rescale=self.rescale
        )
