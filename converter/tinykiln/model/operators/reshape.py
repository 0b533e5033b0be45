"""Operators that give the same bytes another shape."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tinykiln.model.graph import Array
from tinykiln.model.layers import Layer, View
from tinykiln.model.operators.base import (
    ANY_INPUT,
    ANY_OUTPUT,
    Dimensions,
    Operator,
    operator,
    rule,
    setting,
)
from tinykiln.model.operators.quantization import same_type
from tinykiln.model.operators.traits import SELECTING


@rule("as many values out as in")
def same_size(op: Operator) -> bool:
    return op.input.size == op.output.size


@operator("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
class Reshape(Operator):
    """Changes only the shape. As in TFLite Micro, the output's shape in the file decides it."""

    traits = SELECTING
    takes = (ANY_INPUT, replace(setting("shape"), optional=True))
    gives = ANY_OUTPUT
    rules = (same_type, same_size)

    def shapes(self) -> Sequence[Dimensions]:
        return [self.output.shape]

    def reference(self, x: Array) -> Array:
        return x

    def lower(self) -> Iterator[Layer]:
        yield View(name=self.name, inputs=self.sources, output=self.output)
