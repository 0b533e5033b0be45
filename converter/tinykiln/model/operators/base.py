"""What an operator is: its operands and rules, its NumPy reference, and its lowering."""

import itertools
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
ANY_TYPE = ("int8", "uint8", "int16", "int32", "uint32", "int64", "uint64", "float32")


@dataclass(frozen=True)
class Operand:
    """Describes one input or output of an operator, and which tensors it accepts."""

    #: What messages and the manual call it.
    role: str
    #: The types that it may have. With none, the operand must be absent.
    types: tuple[str, ...] = ("int8",)
    #: A constant is part of the operator. Any other operand is one of its `sources`.
    constant: bool = False
    optional: bool = False
    #: Whether it keeps its value from one invoke to the next.
    state: bool = False
    most_values: float = math.inf

    @property
    def statement(self) -> str:
        """What it accepts, in words such as "constant int32 bias"."""
        if not self.types:
            return f"no {self.role}"
        kind = "" if self.types == ANY_TYPE else " or ".join(self.types) + " "
        prefix = "constant " if self.constant else ""
        return f"{prefix}{kind}{self.role}"

    def fault(self, tensor: Tensor | None) -> str | None:
        """Says why the tensor cannot be this operand, or returns None if it can."""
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
        is_variable = tensor.initial is not None
        if self.state and not is_variable:
            return f"needs {self.role} that is a variable tensor"
        if is_variable and not self.state:
            return f"needs {self.role} that is not a variable tensor"
        if not tensor.size:
            return f"has an empty {self.role}"
        if tensor.dtype.itemsize <= 2 and not is_quantized(tensor):
            return f"needs one positive scale, and a zero point in range, for its {self.role}"
        return None


def is_quantized(tensor: Tensor) -> bool:
    """Whether the tensor has one positive, finite scale, and a zero point that its type holds."""
    bounds = np.iinfo(tensor.dtype)
    return (
        len(tensor.scales) == 1
        and 0 < tensor.scale < math.inf
        and bounds.min <= tensor.zero_point <= bounds.max
    )


def setting(role: str) -> Operand:
    """Describes an input of constant integers, such as axes, that configures the operator."""
    return Operand(role, ("int32", "int64"), constant=True, most_values=1024)


INPUT = Operand("input")
OUTPUT = Operand("output")
ANY_INPUT = Operand("input", ANY_TYPE)
ANY_OUTPUT = Operand("output", ANY_TYPE)


@dataclass(frozen=True)
class OperatorRule:
    """A condition that a node must meet, such as "4-D weights".

    The statement is worded to follow "needs". Error messages and the manual both quote it.
    """

    statement: str
    holds: Callable[[Any], object]


def rule(statement: str) -> Callable[[Callable[[Any], object]], OperatorRule]:
    """A decorator that turns a test of an operator into a `OperatorRule` with this statement."""
    return lambda holds: OperatorRule(statement, holds)


class Operator(ABC):
    """Wraps one node of the graph, to check it, to compute it in NumPy and to lower it to layers.

    Each TFLite operator has a subclass. Call `fault` first: the other methods assume that the node
    meets the rules, and may fail in any way if it does not.
    """

    takes: ClassVar[tuple[Operand, ...]] = (INPUT,)
    gives: ClassVar[Operand] = OUTPUT
    #: Its other outputs, if they are of other kinds than the first.
    also_gives: ClassVar[tuple[Operand, ...]] = ()
    #: Whether there may be any number of its last input, or of its output.
    many_inputs: ClassVar[bool] = False
    many_outputs: ClassVar[bool] = False
    #: Checked in order, so each may rely on those before it.
    rules: ClassVar[tuple[OperatorRule, ...]] = ()
    #: What the quantizer must know of it.
    traits: ClassVar[Traits] = Traits()

    def __init__(self, node: Node) -> None:
        self.node = node
        self.name = node.name
        self._operands = list(self.takes)
        while self.many_inputs and len(self._operands) < len(node.inputs):
            self._operands.append(self.takes[-1])
        left_out = max(len(self.takes) - len(node.inputs), 0)
        #: The node's inputs, with None for each that the file leaves out.
        self.inputs = node.inputs + (None,) * left_out
        #: The tensors whose values `reference` is given.
        self.sources = tuple(
            tensor
            for operand, tensor in zip(self._operands, self.inputs, strict=False)
            if tensor and not operand.constant
        )

    @property
    def input(self) -> Tensor:
        """The first input that is not a constant operand."""
        return self.sources[0]

    @property
    def output(self) -> Tensor:
        return self.node.outputs[0]

    def tensor(self, position: int) -> Tensor:
        """The input at this position, which must be present."""
        tensor = self.inputs[position]
        assert tensor is not None
        return tensor

    def constant(self, position: int) -> Array:
        """The values of the constant input at this position."""
        data = self.tensor(position).data
        assert data is not None
        return data

    def integers(self, position: int) -> list[int]:
        """The values of the constant input at this position, as a flat list."""
        values: list[int] = self.constant(position).ravel().tolist()
        return values

    def option(self, name: str, absent: Any = 0) -> Any:
        """The value of one of the node's options. TFLite Micro takes a missing one to be zero."""
        return self.node.options.get(name, absent)

    def fault(self) -> str | None:
        """Says why this node cannot run, or returns None if it can."""
        outputs = self.node.outputs
        if len(self.inputs) > len(self._operands):
            return f"has {len(self.inputs)} inputs, not {len(self._operands)}"
        results = [self.gives] * len(outputs) if self.many_outputs else [self.gives]
        results += self.also_gives
        if not outputs or len(outputs) != len(results):
            return f"has {len(outputs)} outputs"
        operands = self._operands + results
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
            if not _shapes_agree(shape, tensor.shape):
                return f"makes an output of {shape}, and the file says {tensor.shape}"
        return None

    def shapes(self) -> Sequence[Dimensions]:
        """The shapes that its outputs must have. Dimensions of 1 may be left out or added."""
        return [self.input.shape]

    def products(self) -> int:
        """Estimates the multiplications in `reference`, so that a huge model can be refused."""
        return sum(tensor.size for tensor in (*self.inputs, *self.node.outputs) if tensor)

    def run(self, values: Sequence[Array]) -> Sequence[Array]:
        """Computes its outputs from the values of its sources, and updates any state in place."""
        outputs = []
        for result, tensor in zip(self.results(values), self.node.outputs, strict=True):
            outputs.append(np.asarray(result).astype(tensor.dtype, order="C").reshape(tensor.shape))
        return outputs

    def results(self, values: Sequence[Array]) -> Sequence[Array]:
        """What `reference` gives for each output."""
        results = self.reference(*values)
        return list(results) if self.many_outputs or self.also_gives else [results]

    @abstractmethod
    def reference(self, *values: Any, **_: Any) -> Any:
        """Computes what TFLite Micro does. `run` gives the result its proper type and shape."""

    @abstractmethod
    def lower(self) -> Iterable[Layer]:
        """Gives layers that compute the same bytes as `reference`."""


def squeezed(shape: Iterable[int]) -> Dimensions:
    """The shape without its dimensions of size 1."""
    return tuple(size for size in shape if size != 1)


def _shapes_agree(a: Dimensions, b: Dimensions) -> bool:
    """Shapes of one rank must be equal. Others may differ in their dimensions of size 1."""
    if len(a) == len(b):
        return a == b
    return squeezed(a) == squeezed(b)


def can_broadcast(a: Dimensions, b: Dimensions) -> bool:
    """Whether NumPy's rules of broadcasting accept the two shapes."""
    for a_size, b_size in zip(reversed(a), reversed(b), strict=False):
        if a_size != b_size and a_size != 1 and b_size != 1:
            return False
    return True


#: The class of each operator, by its name in TFLite.
OPERATORS: dict[str, type[Operator]] = {}
#: Classes that take the place of those, by that name and by the type of the first input.
TYPED_OPERATORS: dict[tuple[str, str], type[Operator]] = {}
_Class = TypeVar("_Class", bound=type[Operator])


def operator(*kinds: str) -> Callable[[_Class], _Class]:
    """Registers a class under the TFLite names of the operators that it implements."""

    def register(cls: _Class) -> _Class:
        OPERATORS.update(dict.fromkeys(kinds, cls))
        return cls

    return register


def operator_on(types: Sequence[str], *kinds: str) -> Callable[[_Class], _Class]:
    """Registers a class only for the nodes whose first input has one of these types."""

    def register(cls: _Class) -> _Class:
        TYPED_OPERATORS.update(dict.fromkeys(itertools.product(kinds, types), cls))
        return cls

    return register


def operator_of(node: Node) -> Operator | None:
    """The operator that implements a node, if there is one."""
    first = node.inputs[0] if node.inputs else None
    typed = TYPED_OPERATORS.get((node.kind, first.dtype.name)) if first else None
    cls = typed or OPERATORS.get(node.kind)
    return cls(node) if cls else None


def traits_of(kind: str) -> Traits:
    """The traits of the operator with this TFLite name, or the defaults if there is none."""
    return OPERATORS.get(kind, Operator).traits


def tflite_of(graph: Graph) -> Encoded:
    """The graph as a `.tflite` file, in which each operator has the version that it declares."""
    return encode(graph, _version_of)


def _version_of(node: Node) -> int:
    traits = traits_of(node.kind)
    has_int4 = any(tensor is not None and tensor.is_int4 for tensor in node.inputs)
    return traits.int4_version if has_int4 and traits.int4_version else traits.version
