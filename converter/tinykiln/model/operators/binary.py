"""Operators on two tensors that broadcast."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from tinykiln.arithmetic import ADD_LEFT_SHIFT, Ints, Rescale
from tinykiln.model.graph import Array
from tinykiln.model.layers import Add, Layer, Mul
from tinykiln.model.operators.base import (
    INPUT,
    Dimensions,
    Operand,
    Operator,
    OperatorRule,
    can_broadcast,
    operator,
    rule,
)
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
    a, b = op.sources
    return can_broadcast(a.shape, b.shape)


class Binary(Operator):
    """An elementwise operator on two tensors, whose shapes broadcast as in NumPy."""

    takes: ClassVar[tuple[Operand, ...]] = (INPUT, INPUT)
    rules: ClassVar[tuple[OperatorRule, ...]] = (broadcasts,)

    @property
    def common_scale(self) -> float:
        """The scale that TFLite brings both inputs to before it adds or subtracts them."""
        return 2 * max(tensor.scale for tensor in self.sources)

    def shapes(self) -> Sequence[Dimensions]:
        return [np.broadcast_shapes(*(tensor.shape for tensor in self.sources))]


@rule("an output scale above 2^-19 of the larger input scale")
def _shrinks(op: "Addition") -> bool:
    return bool(op.rescale.shift[0] <= 0)


@operator("ADD")
class Addition(Binary):
    """Adds two tensors, after bringing them to a common scale."""

    traits = Traits(additive=True)
    rules = (broadcasts, known_activation, _shrinks)
    signs: ClassVar[tuple[int, int]] = (1, 1)

    @cached_property
    def scalings(self) -> tuple[Rescale, Rescale]:
        """The rescales that take each input to the common scale."""
        a, b = self.sources
        return Rescale.by(a.scale / self.common_scale), Rescale.by(b.scale / self.common_scale)

    @cached_property
    def rescale(self) -> Rescale:
        factor = self.common_scale / (2**ADD_LEFT_SHIFT * self.output.scale)
        return rescale_to(self.output, factor, activation(self))

    @cached_property
    def _terms(self) -> list[Ints]:
        """For each input, what each byte adds to the sum. Negative bytes index from the end."""
        every_byte = np.arange(256, dtype=np.uint8).view(np.int8)
        return [
            sign * scaling(centred(every_byte, source) << ADD_LEFT_SHIFT)
            for sign, scaling, source in zip(self.signs, self.scalings, self.sources, strict=True)
        ]

    def reference(self, a: Array, b: Array) -> Ints:
        first, second = self._terms
        return self.rescale(first.take(a) + second.take(b))

    def lower(self) -> Iterator[Layer]:
        yield Add(
            name=self.name,
            inputs=self.sources,
            output=self.output,
            scalings=self.scalings,
            rescale=self.rescale,
            signs=self.signs,
        )


@operator("SUB")
class Subtraction(Addition):
    """Subtracts the second tensor from the first."""

    signs = (1, -1)


@operator("MUL")
class Multiplication(Binary):
    """Multiplies two tensors, element by element."""

    rules = (broadcasts, known_activation, sane_scales)

    @cached_property
    def rescale(self) -> Rescale:
        a, b = self.sources
        return rescale_to(self.output, a.scale * b.scale / self.output.scale, activation(self))

    def reference(self, *values: Array) -> Ints:
        a, b = map(centred, values, self.sources)
        return self.rescale(a * b)

    def lower(self) -> Iterator[Layer]:
        yield Mul(name=self.name, inputs=self.sources, output=self.output, rescale=self.rescale)
