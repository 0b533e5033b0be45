"""Gives a float graph fixed shapes and no loops, and computes ahead all that is constant in it.

The shapes in a file are only placeholders if it was converted with a free dimension, such as the
batch. So LiteRT is asked about each node in turn, as a model of that node alone.
"""

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tinykiln.conversion.quantize.original import STEP
from tinykiln.conversion.runtimes import litert_interpreter
from tinykiln.conversion.tflite.rows import GatheredRows
from tinykiln.conversion.unquantized import list_operation
from tinykiln.errors import InputError
from tinykiln.model.graph import Array, Graph, Node, Tensor, constant, limits
from tinykiln.model.graph.variables import ASSIGN, READ
from tinykiln.model.operators import tflite_of

#: Constants of this many values may be shapes or indices, on which an output's shape depends.
_LONGEST_SETTING = 16

_Operands = Sequence[Tensor | None]


def made_static(
    graph: Graph, shapes: Mapping[str, tuple[int, ...]], subgraph: Callable[[int], Graph]
) -> Graph:
    """`shapes` are those of the inputs, and `subgraph` gives the parts of a loop by number."""
    inputs = {name: replace(tensor, shape=shapes[name]) for name, tensor in graph.inputs.items()}
    for name, tensor in inputs.items():
        limits.COMPUTED_VALUES.enforce(tensor.size, f"input '{name}'")
    expansion = _Expansion(subgraph)
    results = expansion.run(graph, list(inputs.values()))
    outputs = dict(zip(graph.outputs, results, strict=True))
    return replace(graph, nodes=tuple(expansion.nodes), inputs=inputs, outputs=outputs)


class _Expansion:
    """Goes through a graph as an interpreter would, and notes the nodes that need the inputs."""

    def __init__(self, subgraph: Callable[[int], Graph]) -> None:
        self.nodes: list[Node] = []
        self._subgraph = subgraph
        self._tally = limits.Tally()
        #: The names of the loops that are being unrolled, from the outermost, and their steps.
        self._loops: list[tuple[str, int]] = []
        #: What LiteRT has said of each node with each set of operands, since loops ask again.
        self._answers: dict[Hashable, Sequence[Tensor]] = {}
        self._rows = GatheredRows(self._add)

    def run(self, graph: Graph, arguments: Sequence[Tensor]) -> list[Tensor]:
        """What the graph's outputs are, if its inputs are `arguments`."""
        known = dict(zip(graph.inputs.values(), arguments, strict=True))
        for node in graph.nodes:
            self._tally.add(limits.UNROLLED_OPERATORS, 1)
            inputs = [None if each is None else known.get(each, each) for each in node.inputs]
            results = self._loop(node, inputs) if node.kind == "WHILE" else self._node(node, inputs)
            known.update(zip(node.outputs, results, strict=True))
        return [known.get(tensor, tensor) for tensor in graph.outputs.values()]

    def _loop(self, node: Node, inputs: _Operands) -> list[Tensor]:
        limits.LOOP_DEPTH.enforce(len(self._loops) + 1)
        condition = self._subgraph(node.options.get("cond_subgraph_index", 0))
        body = self._subgraph(node.options.get("body_subgraph_index", 0))
        values = [tensor for tensor in inputs if tensor is not None]
        for step in itertools.count():
            self._tally.add(limits.LOOP_STEPS, 1)
            self._loops.append((node.name, step))
            goes_on = self.run(condition, values)[0].data
            if goes_on is None:
                raise InputError(
                    f"{node.name} (WHILE) is a loop whose number of steps depends on the input",
                    hint="Give the loop a fixed number of steps, and use no masking.",
                )
            if goes_on.all():
                values = self.run(body, values)
            self._loops.pop()
            if not goes_on.all():
                break
        return values

    def _node(self, stored: Node, inputs: _Operands) -> Sequence[Tensor]:
        node = replace(stored, inputs=tuple(inputs))
        if self._loops:
            node = replace(node, name=self._loops[0][0])
        if (self._loops or list_operation(node)) and (result := self._rows.result(node)):
            return [result]
        if node.kind != ASSIGN:
            key = (stored, *map(_fingerprint, inputs))
            if key not in self._answers:
                self._answers[key] = self._outputs_of(node)
            outputs = self._answers[key]
            if outputs and all(tensor.data is not None for tensor in outputs):
                return outputs
            # Each step of a loop gets tensors of its own, with names that show it.
            steps = "".join(f"{name}/{STEP}{step}/" for name, step in self._loops)
            renamed = tuple(replace(tensor, name=steps + tensor.name) for tensor in outputs)
            node = replace(node, outputs=renamed)
        self._add(node)
        return node.outputs

    def _add(self, node: Node) -> None:
        self._tally.add(limits.UNROLLED_OPERANDS, len(node.inputs))
        self.nodes.append(node)

    def _outputs_of(self, node: Node) -> Sequence[Tensor]:
        """The node's outputs with their true shapes, and with their values if those are constant.

        If LiteRT cannot load the node, they stay as the file has them, and it is refused later.
        """
        if node.kind == READ or not node.outputs:
            return node.outputs
        operands = [tensor for tensor in node.inputs if tensor is not None]
        if node.kind == "SHAPE" and operands:
            return [constant(operands[0].shape, node.outputs[0].dtype)]
        is_constant = bool(operands) and all(tensor.data is not None for tensor in operands)
        try:
            return self._asked_of_litert(node, operands, is_constant)
        except (RuntimeError, ValueError, MemoryError):
            return node.outputs

    def _asked_of_litert(
        self, node: Node, operands: Sequence[Tensor], is_constant: bool
    ) -> list[Tensor]:
        computed = [each for each in operands if each.data is None and each.initial is None]
        alone = Graph(
            nodes=(node,),
            inputs={f"input{at}": tensor for at, tensor in enumerate(dict.fromkeys(computed))},
            outputs={f"output{at}": tensor for at, tensor in enumerate(node.outputs)},
            source=b"",
        )
        content, indices = tflite_of(alone)
        interpreter = litert_interpreter(content)

        def shaped() -> list[Tensor]:
            shapes = [tuple(each["shape"].tolist()) for each in interpreter.get_output_details()]
            pairs = zip(node.outputs, shapes, strict=True)
            return [replace(tensor, shape=shape) for tensor, shape in pairs]

        for tensor in shaped():
            limits.RANK.enforce(len(tensor.shape), f"layer '{node.name}'")
            limits.COMPUTED_VALUES.enforce(tensor.size, f"layer '{node.name}'")
            self._tally.add(limits.ALL_VALUES, tensor.size)
        # A random number is no constant, though all its operands are.
        if not is_constant or node.kind.startswith(("RANDOM", "MULTINOMIAL")):
            return shaped()
        interpreter.invoke()
        results = []
        for stored, tensor in zip(node.outputs, shaped(), strict=True):
            values: Array = np.zeros(tensor.shape, tensor.dtype)
            if tensor.size:
                values = np.asarray(interpreter.get_tensor(indices[stored]))
            results.append(replace(tensor, data=values))
        return results


def _fingerprint(tensor: Tensor | None) -> Hashable:
    """All of an operand that a node's constant results, or its outputs' shapes, depend on."""
    if tensor is None:
        return None
    if tensor.data is None:
        return tensor.shape
    return (tensor.shape, tensor.data.tobytes()) if tensor.size <= _LONGEST_SETTING else tensor
