"""From a graph's nodes to operators that can run, or to the reasons why they cannot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tinykiln.model.graph import Array, Graph, Node, Tensor, limits
from tinykiln.model.layers import Layer
from tinykiln.model.operators.base import OPERATORS, Operator
from tinykiln.model.operators.folding import fold
from tinykiln.model.operators.refusals import Problem, check_edges, refusal, unknown


@dataclass(frozen=True)
class Program:
    """The operators that run on every invoke, and the tensors that were computed ahead."""

    operators: Sequence[Operator]
    folded: Mapping[Tensor, Array]


class _Reading:
    """Goes through the nodes in order, and computes at once those that need no input."""

    def __init__(self, graph: Graph) -> None:
        self.operators: list[Operator] = []
        self.faults: list[Problem] = []
        self.folded: dict[Tensor, Array] = {}
        self._constants: dict[Tensor | None, Tensor] = {}
        self._products = self._used = 0
        for node in graph.nodes:
            if fault := self._add(node):
                self.faults.append((node, fault))

    def _add(self, node: Node) -> str | None:
        inputs = tuple(self._constants.get(tensor, tensor) for tensor in node.inputs)
        outputs = node.outputs
        self._used += sum(tensor.size + 64 * len(tensor.scales) for tensor in inputs if tensor)
        limits.USED_VALUES.enforce(self._used)
        constant = node.kind != "ASSIGN_VARIABLE" and all(t.data is not None for t in inputs if t)
        if constant:
            outputs = tuple(replace(tensor, initial=None) for tensor in outputs)
        known = replace(node, inputs=inputs, outputs=outputs)
        if (value := fold(known)) is not None:
            return self._settle(node, [value])
        if node.kind not in OPERATORS:
            return unknown(node)
        op = OPERATORS[node.kind](known)
        if fault := op.fault():
            return fault
        self._products += op.products()
        limits.PRODUCTS.enforce(self._products)
        if constant:
            return self._settle(node, op.run([t.data for t in op.sources if t.data is not None]))
        self.operators.append(op)
        return None

    def _settle(self, node: Node, values: Sequence[Array]) -> str | None:
        for tensor, value in zip(node.outputs, values, strict=True):
            constant = replace(tensor, data=value, initial=None)
            if tensor.initial is None:
                self.folded[tensor], self._constants[tensor] = value, constant
            # Writing a constant to a variable tensor is how a model resets it on every invoke.
            elif fault := self._add(Node("ASSIGN_VARIABLE", node.name, (constant,), (tensor,), {})):
                return fault
        return None


def problems(graph: Graph) -> list[tuple[Node, str]]:
    """Each node that cannot run, and why, in words that follow its name."""
    return _Reading(graph).faults


def check(graph: Graph) -> Program:
    """Raises one `InputError` that lists every layer that cannot run."""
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
