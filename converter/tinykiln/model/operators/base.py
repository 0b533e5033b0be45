"""What an operator is: its operands and rules, its NumPy reference, and its lowering."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np

from tinykiln.model.graph import Array, Encoded, Graph, Node, Tensor, encode
from tinykiln.model.layers import Layer
from tinykiln.model.operators.traits import Traits

Dimensions = tuple[int, ...]

#: The types that an operator which only moves values can take.
ANY_TYPE = ("int8", "uint8", "int16", "int32", "int64", "float32")


@dataclass(frozen=True)
class Operand:
    role: str
    types: tuple[str, ...] = ("int8",)
    #: A constant is part of the operator. Any other operand is one of its `sources`.
    constant: bool = False
    optional: bool = False
    #: Whether it keeps its value from one invoke to the next.
    state: bool = False
    most_values: float = math.inf

    @property
    def statement(self) -> str:
        if not self.types:
            return f"no {self.role}"
        kind = "" if self.types == ANY_TYPE else " or ".join(self.types) + " "
        return f"{'constant ' * self.constant}{kind}{self.role}"

    def fault(self, tensor: Tensor | None) -> str | None:
        if tensor is None:
            return None if self.optional else f"has no {self.role}"
        if not self.types:
            return f"needs {self.statement}"
        if tensor.dtype.name not in self.types:
            if self.types == ANY_TYPE:
                return f"cannot have {tensor.dtype.name} values as its {self.role}"
            return f"needs {self.statement}, not {tensor.dtype.name}"
        if np.isnan(tensor.scales).any():
            return f"has NaN as a scale of its {self.role}, so the float model had NaN in it"
        if tensor.size > self.most_values:
            return f"has {tensor.size:,} values for its {self.role}"
        if self.constant:
            return f"needs {self.statement}, not computed" if tensor.data is None else None
        if self.state != (tensor.initial is not None):
            return f"needs {self.role} that is {'' if self.state else 'not '}a variable tensor"
        if not tensor.size:
            return f"has an empty {self.role}"
        if tensor.dtype.itemsize <= 2 and not is_quantized(tensor):
            return f"needs one positive scale, and a zero point in range, for its {self.role}"
        return None


def is_quantized(tensor: Tensor) -> bool:
    bounds = np.iinfo(tensor.dtype)
    return (
        len(tensor.scales) == 1
        and 0 < tensor.scale < math.inf
        and bounds.min <= tensor.zero_point <= bounds.max
    )


def setting(role: str) -> Operand:
    """Constant integers, such as axes, that say what the operator is to do."""
    return Operand(role, ("int32", "int64"), constant=True, most_values=1024)


INPUT = Operand("input")
OUTPUT = Operand("output")
ANY_INPUT = Operand("input", ANY_TYPE)
ANY_OUTPUT = Operand("output", ANY_TYPE)


@dataclass(frozen=True)
class Rule:
    """A condition, worded to follow "needs". Refusals and the manual both quote it."""

    statement: str
    holds: Callable[[Any], object]


def rule(statement: str) -> Callable[[Callable[[Any], object]], Rule]:
    return lambda holds: Rule(statement, holds)


class Operator(ABC):
    """A node, understood. Only `fault` may be called until it has returned None."""

    takes: ClassVar[tuple[Operand, ...]] = (INPUT,)
    gives: ClassVar[Operand] = OUTPUT
    #: Whether there may be any number of its last input, or of its output.
    many_inputs: ClassVar[bool] = False
    many_outputs: ClassVar[bool] = False
    #: Checked in order, so each may rely on those before it.
    rules: ClassVar[tuple[Rule, ...]] = ()
    #: What the quantizer must know of it.
    traits: ClassVar[Traits] = Traits()

    def __init__(self, node: Node) -> None:
        self.node = node
        self.name = node.name
        extra = len(node.inputs) - len(self.takes)
        self._operands = self.takes + self.takes[-1:] * (extra if self.many_inputs else 0)
        self.inputs = node.inputs + (None,) * -extra
        #: The tensors whose values `reference` is given.
        self.sources = tuple(
            tensor
            for operand, tensor in zip(self._operands, self.inputs, strict=False)
            if tensor and not operand.constant
        )

    @property
    def input(self) -> Tensor:
        return self.sources[0]

    @property
    def output(self) -> Tensor:
        return self.node.outputs[0]

    def tensor(self, position: int) -> Tensor:
        tensor = self.inputs[position]
        assert tensor is not None
        return tensor

    def constant(self, position: int) -> Array:
        data = self.tensor(position).data
        assert data is not None
        return data

    def integers(self, position: int) -> list[int]:
        values: list[int] = self.constant(position).ravel().tolist()
        return values

    def option(self, name: str, absent: Any = 0) -> Any:
        """TFLite Micro takes the options of an operator that has none to be zero."""
        return self.node.options.get(name, absent)

    def fault(self) -> str | None:
        """Why this node cannot run, or None."""
        outputs = self.node.outputs
        if len(self.inputs) > len(self._operands):
            return f"has {len(self.inputs)} inputs, not {len(self._operands)}"
        if not outputs or (len(outputs) > 1 and not self.many_outputs):
            return f"has {len(outputs)} outputs"
        operands = (*self._operands, *[self.gives] * len(outputs))
        for operand, tensor in zip(operands, (*self.inputs, *outputs), strict=True):
            if fault := operand.fault(tensor):
                return fault
        for each in self.rules:
            if not each.holds(self):
                return f"needs {each.statement}"
        shapes = self.shapes()
        if len(shapes) != len(outputs):
            return f"makes {len(shapes)} outputs, and the file says {len(outputs)}"
        for shape, tensor in zip(shapes, outputs, strict=True):
            same_rank = len(shape) == len(tensor.shape)
            if shape != tensor.shape and (same_rank or squeezed(shape) != squeezed(tensor.shape)):
                return f"makes an output of {shape}, and the file says {tensor.shape}"
        return None

    def shapes(self) -> Sequence[Dimensions]:
        """The shapes that its outputs must have. Dimensions of 1 may be left out or added."""
        return [self.input.shape]

    def products(self) -> int:
        """Roughly how much work it is."""
        return sum(tensor.size for tensor in (*self.inputs, *self.node.outputs) if tensor)

    def run(self, values: Sequence[Array]) -> Sequence[Array]:
        """Its outputs, given its sources. It updates any state among them in place."""
        results = self.reference(*values)
        return [
            np.asarray(result).astype(tensor.dtype, order="C").reshape(tensor.shape)
            for result, tensor in zip(
                results if self.many_outputs else [results], self.node.outputs, strict=True
            )
        ]

    @abstractmethod
    def reference(self, *values: Any, **_: Any) -> Any:
        """What TFLite Micro computes from the sources, in any type and shape that hold it."""

    @abstractmethod
    def lower(self) -> Iterable[Layer]:
        """Layers that compute the same."""


def squeezed(shape: Iterable[int]) -> Dimensions:
    return tuple(size for size in shape if size != 1)


OPERATORS: dict[str, type[Operator]] = {}
_Class = TypeVar("_Class", bound=type[Operator])


def operator(*kinds: str) -> Callable[[_Class], _Class]:
    """Registers a class under the TFLite names of the operators that it implements."""

    def register(cls: _Class) -> _Class:
        OPERATORS.update(dict.fromkeys(kinds, cls))
        return cls

    return register


def traits_of(kind: str) -> Traits:
    """The traits of the operator with this TFLite name, or the defaults if there is none."""
    return OPERATORS.get(kind, Operator).traits


def tflite_of(graph: Graph) -> Encoded:
    """The graph as a `.tflite` file, in which each operator has the version that it declares."""
    return encode(graph, version_of=lambda kind: traits_of(kind).version)
