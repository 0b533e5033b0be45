"""From a graph's nodes to operators that can run, or to the reasons why they cannot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tinykiln.model.graph import Array, Graph, Node, Tensor, limits
from tinykiln.model.layers import Layer
from tinykiln.model.operators.base import Operator, operator_of
from tinykiln.model.operators.folding import fold
from tinykiln.model.operators.refusals import Problem, check_edges, refusal, unknown

#: A scale takes far longer to prepare than a value, so it counts as this many against the limit.
_VALUES_PER_SCALE = 64


@dataclass(frozen=True)
class Program:
    """The operators that run on every invoke, and the tensors that were computed ahead."""

    operators: Sequence[Operator]
    folded: Mapping[Tensor, Array]


class _Reading:
    """Checks the nodes in order, and computes at once those whose inputs are all constant."""

    def __init__(self, graph: Graph) -> None:
        self.operators: list[Operator] = []
        self.faults: list[Problem] = []
        self.folded: dict[Tensor, Array] = {}
        self._constants: dict[Tensor | None, Tensor] = {}
        self._products = 0
        self._used_values = 0
        for node in graph.nodes:
            if fault := self._add(node):
                self.faults.append((node, fault))

    def _add(self, node: Node) -> str | None:
        """Folds the node or adds its operator. If it cannot run, this returns the reason."""
        inputs = tuple(self._constants.get(tensor, tensor) for tensor in node.inputs)
        outputs = node.outputs
        present = [tensor for tensor in inputs if tensor is not None]
        for tensor in present:
            self._used_values += tensor.size + _VALUES_PER_SCALE * len(tensor.scales)
        limits.USED_VALUES.enforce(self._used_values)

        # An assignment must run on every invoke, even if what it assigns is constant.
        inputs_are_constant = all(tensor.data is not None for tensor in present)
        constant = inputs_are_constant and node.kind != "ASSIGN_VARIABLE"
        if constant:
            outputs = tuple(replace(tensor, initial=None) for tensor in outputs)
        known = replace(node, inputs=inputs, outputs=outputs)
        if (value := fold(known)) is not None:
            return self._record_constants(node, [value])
        op = operator_of(known)
        if op is None:
            return unknown(node)
        if fault := op.fault():
            return fault
        self._products += op.products()
        limits.PRODUCTS.enforce(self._products)
        if constant:
            values = [tensor.data for tensor in op.sources if tensor.data is not None]
            return self._record_constants(node, op.run(values))
        self.operators.append(op)
        return None

    def _record_constants(self, node: Node, values: Sequence[Array]) -> str | None:
        """Notes the values of a folded node's outputs, so that later nodes see constants."""
        for tensor, value in zip(node.outputs, values, strict=True):
            constant = replace(tensor, data=value, initial=None)
            if tensor.initial is None:
                self.folded[tensor] = value
                self._constants[tensor] = constant
            # Writing a constant to a variable tensor is how a model resets it on every invoke.
            elif fault := self._add(Node("ASSIGN_VARIABLE", node.name, (constant,), (tensor,), {})):
                return fault
        return None


def problems(graph: Graph) -> list[tuple[Node, str]]:
    """Each node that cannot run, and why, in words that follow its name."""
    return _Reading(graph).faults


def check(graph: Graph) -> Program:
    """Gives the graph's operators, or raises one `InputError` that lists all that cannot run."""
    reading = _Reading(graph)
    if reading.faults:
        raise refusal(graph, reading.faults)
    check_edges(graph, reading.folded)
    return Program(reading.operators, reading.folded)


def lower(graph: Graph) -> list[Layer]:
    """Checks the graph, and gives layers that compute the same bytes."""
    layers: list[Layer] = []
    for op in check(graph).operators:
        for layer in op.lower():
            layers.append(layer)
            limits.LAYERS.enforce(len(layers))
    return layers
