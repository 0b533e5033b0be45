"""Makes one fused operator of the steps of an LSTM, which Keras 3 writes out as plain arithmetic.

The fused operator keeps its cell in 16 bits, and takes no more flash for a longer sequence.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tinykiln.conversion.quantize.cleanups import RESHAPING
from tinykiln.conversion.quantize.links import Links, reshaping, with_replacements
from tinykiln.conversion.quantize.lstm import fused_lstm
from tinykiln.model.graph import FLOAT, Array, Graph, Node, Tensor, constant

_GATES = 4
#: A cell's sums have a term for its input, one for its state, and one or two biases.
_MOST_TERMS = 4


@dataclass(frozen=True)
class _LstmStep:
    #: The node that makes the new hidden state.
    last: Node
    old_cell: Tensor
    new_cell: Tensor
    #: What the weights multiply, and the weights. At the first step, the state may have no term.
    products: dict[Tensor, Array]
    bias: Array

    @property
    def hidden(self) -> Tensor:
        return self.last.outputs[0]


def with_fused_lstms(graph: Graph) -> Graph:
    """An LSTM that starts from zero and takes the rows of one tensor in order is fused."""
    while True:
        links = Links(graph)
        replacements: dict[Node, list[Node]] = {}
        for chain in _chains(graph, links):
            replacements |= _fused(chain, links)
        if not replacements:
            return graph
        # This may give the next layer its one tensor to take.
        graph = _without_restacking(with_replacements(graph, replacements))


def _chains(graph: Graph, links: Links) -> Iterator[list[_LstmStep]]:
    """The runs of steps that start from a cell of zeros, each step taking the cell before it."""
    steps = [step for node in graph.nodes if (step := _step(node, links))]
    by_old_cell = {step.old_cell: step for step in steps}
    for step in steps:
        if step.old_cell.data is not None and not step.old_cell.data.any():
            chain = [step]
            while chain[-1].new_cell in by_old_cell:
                chain.append(by_old_cell[chain[-1].new_cell])
            yield chain


def _step(node: Node, links: Links) -> _LstmStep | None:
    """The step that ends in this node, if the node is an output gate times a cell's tanh."""
    if not node.outputs or len(node.outputs[0].scales):
        return None
    output_gate, squashed = _gated(node.outputs[0], links)
    new_cell = _operand(squashed, "TANH", links)
    update = links.maker(new_cell, "ADD")
    split = links.maker(output_gate, "SPLIT")
    if new_cell is None or update is None or split is None or len(split.outputs) != _GATES:
        return None
    gated = dict(_gated(term, links) for term in update.inputs)
    input_gate, forget_gate, candidate, last_gate = split.outputs
    old_cell = gated.get(forget_gate)
    if last_gate is not output_gate or old_cell is None:
        return None
    if _operand(gated.get(input_gate), "TANH", links) is not candidate:
        return None
    sums = split.inputs[1]
    if sums is None or len(new_cell.shape) != 2 or sums.shape != (1, _GATES * new_cell.size):
        return None
    terms = _linear_terms(sums, links)
    return terms and _LstmStep(node, old_cell, new_cell, *terms)


def _operand(tensor: Tensor | None, kind: str, links: Links) -> Tensor | None:
    """What an operator of this kind made the tensor from, if one did."""
    node = links.maker(tensor, kind)
    return node.inputs[0] if node else None


def _gated(tensor: Tensor | None, links: Links) -> tuple[Tensor | None, Tensor | None]:
    """The `a` and `b` for which the tensor is `sigmoid(a) * b`."""
    if product := links.maker(tensor, "MUL"):
        for gate, other in (product.inputs, product.inputs[::-1]):
            if sums := _operand(gate, "LOGISTIC", links):
                return sums, other
    return None, None


def _linear_terms(sums: Tensor, links: Links) -> tuple[dict[Tensor, Array], Array] | None:
    """The products and the bias that add up to the tensor, if nothing else goes into it."""
    products: dict[Tensor, Array] = {}
    bias = np.zeros(sums.size, FLOAT)
    pending: list[Tensor | None] = [sums]
    for _ in range(4 * _MOST_TERMS):
        if not pending:
            return products, bias
        term = pending.pop()
        if term is None:
            continue
        if term.size != sums.size:
            return None
        if term.data is not None:
            bias = bias + term.data.ravel()
        elif add := links.maker(term, "ADD"):
            pending += add.inputs
        elif dense := links.maker(term, "FULLY_CONNECTED"):
            source, weights, *own_bias = dense.inputs
            if source is None or source in products or weights is None or weights.data is None:
                return None
            products[source] = weights.data
            pending += own_bias
        else:
            return None
    return None


def _fused(chain: Sequence[_LstmStep], links: Links) -> dict[Node, list[Node]]:
    """Each step's hidden state becomes a row of the fused operator's output."""
    first, *later = chain
    if not later or len(first.products) != 1:
        return {}
    [(first_input, fed)] = first.products.items()
    recurrent = later[0].products.get(first.hidden)
    inputs = [first_input]
    for before, step in zip(chain, later, strict=False):
        others = dict(step.products)
        own_recurrent = others.pop(before.hidden, None)
        if recurrent is None or own_recurrent is None or len(others) != 1:
            return {}
        [(x, own_fed)] = others.items()
        pairs = ((own_fed, fed), (own_recurrent, recurrent), (step.bias, first.bias))
        if not all(a is b or np.array_equal(a, b) for a, b in pairs):
            return {}
        inputs.append(x)
    whole = _whole_of(inputs, links)
    if whole is None or recurrent is None:
        return {}

    name = first.last.name
    sequence = Tensor("", (len(chain), 1, first_input.size), FLOAT)
    outputs = Tensor("", (len(chain), 1, first.hidden.size), FLOAT)
    by_gate = [np.split(each, _GATES) for each in (fed, recurrent, first.bias)]
    operands, options = fused_lstm(sequence, *by_gate)
    replacements = {
        step.last: [_row(name, outputs, position, step.hidden)]
        for position, step in enumerate(chain)
    }
    replacements[first.last][:0] = [
        reshaping(name, whole, sequence),
        Node("UNIDIRECTIONAL_SEQUENCE_LSTM", name, operands, (outputs,), options),
    ]
    return replacements


def _row(name: str, whole: Tensor, position: int, result: Tensor) -> Node:
    return Node("GATHER", name, (whole, constant(position, np.int32)), (result,), {"axis": 0})


def _whole_of(rows: Sequence[Tensor | None], links: Links) -> Tensor | None:
    """The tensor whose rows these are, if they are all of its rows and in their order."""
    wholes = set()
    for position, row in enumerate(rows):
        while reshape := links.maker(row, *RESHAPING):
            row = reshape.inputs[0]
        node = links.maker(row, "GATHER", "UNPACK")
        whole = node.inputs[0] if node else None
        if node is None or whole is None or row is None or whole.size != len(rows) * row.size:
            return None
        # Axes of size 1 ahead of the one that is cut leave the order of the values as it is.
        axis = node.options.get("axis", 0) % len(whole.shape)
        if _indices_of(row, node) != [position] or set(whole.shape[:axis]) - {1}:
            return None
        wholes.add(whole)
    return wholes.pop() if len(wholes) == 1 else None


def _indices_of(part: Tensor, node: Node) -> list[int]:
    """Which indices an UNPACK or a GATHER takes for this output. Computed ones are left out."""
    if node.kind == "UNPACK":
        return [node.outputs.index(part)]
    indices = node.inputs[1]
    known: list[int] = [] if not indices or indices.data is None else indices.data.ravel().tolist()
    return known


def _without_restacking(graph: Graph) -> Graph:
    """Joining all the rows of a tensor gives that tensor."""
    links = Links(graph)
    replacements = {}
    for node in graph.nodes:
        if node.kind in ("CONCATENATION", "PACK"):
            result = node.outputs[0]
            axis = node.options.get("axis", 0) % len(result.shape)
            whole = _whole_of(node.inputs, links)
            if whole and not set(result.shape[:axis]) - {1}:
                replacements[node] = [reshaping(node.name, whole, result)]
    return with_replacements(graph, replacements)
