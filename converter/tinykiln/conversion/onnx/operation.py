"""One node of an ONNX graph as the function that maps it sees it, and the table of those."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from numpy.lib.array_utils import normalize_axis_index

from tinykiln.conversion.onnx.builder import GraphBuilder
from tinykiln.conversion.onnx.values import ComputedValue, KnownValue, Value
from tinykiln.model.graph import Array


class UnmappableError(Exception):
    """Says why a node cannot be converted, in words that follow its name."""


@dataclass(frozen=True, eq=False)
class Operation:
    kind: str
    inputs: Sequence[Value | None]
    attributes: Mapping[str, Any]
    #: The version of the operator set that the model uses.
    opset: int
    #: How many outputs the node has, and the positions of those that something reads.
    output_count: int
    wanted: Collection[int]
    builder: GraphBuilder
    #: The operation that gave each value so far.
    makers: Mapping[Value, "Operation"]

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def axis(self, rank: int, default: int) -> int:
        """The attribute `axis`, counted from the first."""
        return normalize_axis_index(self.attribute("axis", default), rank)

    def optional(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def value(self, position: int) -> Value:
        value = self.optional(position)
        if value is None:
            raise ValueError(f"it lacks input {position}")
        return value

    @property
    def x(self) -> ComputedValue:
        """The first input, which is the data that most operators work on."""
        value = self.value(0)
        if isinstance(value, KnownValue):
            raise UnmappableError("takes a constant as its data, and computes its other inputs")
        return value

    def constant(self, position: int, what: str) -> KnownValue:
        """An input that must not be computed on the device. Messages call it `what`."""
        value = self.value(position)
        if isinstance(value, ComputedValue):
            raise UnmappableError(f"computes its {what} at run time; use constant {what}")
        return value

    def setting(self, name: str, position: int, default: Any = None) -> Any:
        """What older operator sets give as an attribute, and newer ones as a constant input."""
        if self.optional(position) is None:
            return self.attribute(name, default)
        return self.constant(position, name).data.tolist()

    def array(self, position: int, what: str) -> Array | None:
        """An optional constant input."""
        return None if self.optional(position) is None else self.constant(position, what).data

    def maker(self, value: Value | None, *kinds: str) -> "Operation | None":
        """The operation that gave a value, if it is of one of these kinds."""
        found = None if value is None else self.makers.get(value)
        return found if found is not None and found.kind in kinds else None


Mapper = Callable[[Operation], Value | Sequence[Value | None]]
_Mapper = TypeVar("_Mapper", bound=Mapper)

#: By the name of the ONNX operator.
MAPPERS: dict[str, Mapper] = {}
#: The operators whose functions take constants too. Any other is run at once on constant inputs.
TAKE_CONSTANTS: set[str] = set()
#: The operators whose functions take values that ONNX holds as quantized integers.
TAKE_INTEGERS: set[str] = set()


def maps(
    *kinds: str, constants: bool = False, integers: bool = False
) -> Callable[[_Mapper], _Mapper]:
    """Registers the function that maps these ONNX operators onto the float graph."""

    def register(mapper: _Mapper) -> _Mapper:
        MAPPERS.update(dict.fromkeys(kinds, mapper))
        if constants:
            TAKE_CONSTANTS.update(kinds)
        if integers:
            TAKE_INTEGERS.update(kinds)
        return mapper

    return register
