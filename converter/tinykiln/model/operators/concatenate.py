"""CONCATENATION and PACK."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from tinykiln.model.graph import Array
from tinykiln.model.layers import Layer
from tinykiln.model.operators.base import (
    ANY_OUTPUT,
    ANY_TYPE,
    Dimensions,
    Operand,
    Operator,
    OperatorRule,
    operator,
    rule,
)
from tinykiln.model.operators.moves import join
from tinykiln.model.operators.quantization import no_activation, same_quantization, same_type
from tinykiln.model.operators.traits import SELECTING


@rule("inputs that differ only along the axis")
def _aligned(op: "Concatenation") -> bool:
    rank = len(op.output.shape)
    if not -rank <= op.option("axis") < rank:
        return False
    if any(len(part.shape) != rank for part in op.sources):
        return False
    other_dimensions = {part.shape[: op.axis] + part.shape[op.axis + 1 :] for part in op.sources}
    return len(other_dimensions) == 1


@operator("CONCATENATION")
class Concatenation(Operator):
    """Joins tensors along an axis that they already have."""

    traits = replace(SELECTING, most_inputs=10)
    takes = (Operand("inputs", ANY_TYPE),)
    gives = ANY_OUTPUT
    many_inputs = True
    rules: ClassVar[tuple[OperatorRule, ...]] = (
        same_type,
        same_quantization,
        no_activation,
        _aligned,
    )

    @property
    def axis(self) -> int:
        return int(self.option("axis")) % len(self.output.shape)

    def shapes(self) -> Sequence[Dimensions]:
        shape = list(self.input.shape)
        shape[self.axis] = sum(part.shape[self.axis] for part in self.sources)
        return [tuple(shape)]

    def reference(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def lower(self) -> Iterator[Layer]:
        (shape,) = self.shapes()
        return join(self.name, self.sources, self.output, shape[: self.axis])


@rule("inputs of one shape, and an axis that the output has")
def _alike(op: Operator) -> bool:
    rank = len(op.output.shape)
    return (
        len({part.shape for part in op.sources}) == 1
        and rank == len(op.input.shape) + 1
        and -rank <= op.option("axis") < rank
    )


@operator("PACK")
class Pack(Concatenation):
    """Stacks tensors of one shape along a new axis."""

    traits = SELECTING
    rules = (same_type, _alike)

    def shapes(self) -> Sequence[Dimensions]:
        shape = self.input.shape
        return [(*shape[: self.axis], len(self.sources), *shape[self.axis :])]

    def reference(self, *parts: Array) -> Array:
        return np.stack(parts, self.axis)
