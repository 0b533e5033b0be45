"""Casts and arithmetic on integers that have no scales, as front ends for sound end with."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tinykiln.arithmetic import Ints, wrap
from tinykiln.model.graph import Array, Tensor
from tinykiln.model.layers import Absorbing, Code, Layer, View, Work
from tinykiln.model.operators.base import Operand, Operator, operator_on, rule
from tinykiln.model.operators.quantization import no_activation
from tinykiln.model.operators.routine import at_once

_CAST_TYPES = ("int8", "int16", "int32", "uint32")
_INT32 = Operand("input", ("int32",))


class IntegerStep(NamedTuple):
    #: The kind of the operator that it comes from.
    kind: str
    #: The operator's constant, or the type that a CAST gives.
    operand: int | str


@dataclass(frozen=True, eq=False, kw_only=True)
class _IntegerSteps(Absorbing):
    """Takes each value through some steps. A run of such layers becomes one loop."""

    steps: tuple[IntegerStep, ...]

    def after(self, source: Layer) -> Layer | None:
        if not isinstance(source, _IntegerSteps):
            return None
        return _layer(self.name, source.inputs[0], self.output, source.steps + self.steps)


def _layer(name: str, source: Tensor, output: Tensor, steps: tuple[IntegerStep, ...]) -> Layer:
    params = {
        "values": output.size,
        "source": source.dtype.name,
        "target": output.dtype.name,
        "steps": steps,
    }
    code = Code("integers", params, takes=(), stack_slots=4 + 2 * len(steps))
    divisions = sum(step.kind == "DIV" for step in steps)
    each = {"integers: value": 1, "integers: step": len(steps), "integers: division": divisions}
    routine = at_once(name, [source], output, code, Work(each) * output.size)
    return _IntegerSteps(**vars(routine), steps=steps)


@operator_on(_CAST_TYPES, "CAST")
class IntegerCast(Operator):
    """Converts each integer to another type, and drops the high bits that do not fit."""

    takes = (Operand("input", _CAST_TYPES),)
    gives = Operand("output", _CAST_TYPES)

    def reference(self, x: Array) -> Array:
        return x

    def lower(self) -> Iterator[Layer]:
        if self.input.dtype.itemsize == self.output.dtype.itemsize:
            yield View(name=self.name, inputs=self.sources, output=self.output)
        else:
            step = IntegerStep("CAST", self.output.dtype.name)
            yield _layer(self.name, self.input, self.output, (step,))


def _quotient(a: Ints, b: Ints) -> Ints:
    """Rounds towards zero, as C does."""
    return np.asarray(np.sign(a) * (abs(a) // b))


_FUNCTIONS: Mapping[str, np.ufunc] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
}


def _is_number(tensor: Tensor) -> bool:
    return tensor.data is not None and tensor.size == 1


@rule("one constant value as an input, which for SUB and DIV is the second")
def _with_number(op: Operator) -> bool:
    a, b = op.sources
    return _is_number(b) or (_is_number(a) and op.node.kind not in ("SUB", "DIV"))


@rule("a positive divisor")
def _positive_divisor(op: Operator) -> bool:
    return op.node.kind != "DIV" or op.integers(1)[0] > 0


@operator_on(("int32",), "DIV", *_FUNCTIONS)
class IntegerArithmetic(Operator):
    """Combines each value of a tensor with one number. What overflows wraps."""

    takes = (_INT32, _INT32)
    gives = Operand("output", ("int32",))
    rules = (no_activation, _with_number, _positive_divisor)

    def shapes(self) -> Sequence[tuple[int, ...]]:
        return [np.broadcast_shapes(*(tensor.shape for tensor in self.sources))]

    def reference(self, a: Array, b: Array) -> Ints:
        function = _FUNCTIONS.get(self.node.kind, _quotient)
        return wrap(function(a.astype(np.int64), b.astype(np.int64)))

    def lower(self) -> Iterator[Layer]:
        position = 1 if _is_number(self.tensor(1)) else 0
        step = IntegerStep(self.node.kind, self.integers(position)[0])
        yield _layer(self.name, self.tensor(1 - position), self.output, (step,))
