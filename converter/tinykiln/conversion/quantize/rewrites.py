"""Turns a float graph into one whose operators all have an int8 form in TFLite Micro."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tinykiln.conversion.keras.substitutes import LSTM_PLACEHOLDER
from tinykiln.conversion.quantize.flatbuffer import FLOAT, constant, options
from tinykiln.model.graph import Array, Graph, Node, Tensor

LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"

_TANH_ACTIVATION = 4
_MOST_JOINED = 10
#: Attention hides a position with a logit of -1e9 or less, which would leave int8 no precision.
_MASKED_BELOW, _MASK = -1e8, -100


def rewrite(graph: Graph, stateful: Collection[str]) -> Graph:
    """`stateful` names the layers whose state carries over from one invoke to the next."""
    graph = _without_input_casts(_without_wrapped_indices(_without_fake_quantization(graph)))
    nodes: list[Node] = []
    for node in graph.nodes:
        if node.kind == LSTM_PLACEHOLDER:
            nodes.append(_lstm(node, stateful=node.name in stateful))
        elif node.kind in _RULES and node.outputs[0].dtype == FLOAT:
            steps = _Steps(node)
            result = _RULES[node.kind](steps, *node.inputs)
            nodes += steps.ending_in(result)
        else:
            nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


def _renamed(graph: Graph, nodes: Iterable[Node], aliases: Mapping[Tensor, Tensor]) -> Graph:
    def final(tensor: Any) -> Any:
        while tensor in aliases:
            tensor = aliases[tensor]
        return tensor

    return replace(
        graph,
        nodes=tuple(
            replace(n, inputs=tuple(map(final, n.inputs)), outputs=tuple(map(final, n.outputs)))
            for n in nodes
        ),
        inputs={name: final(tensor) for name, tensor in graph.inputs.items()},
        outputs={name: final(tensor) for name, tensor in graph.outputs.items()},
    )


def _without_fake_quantization(graph: Graph) -> Graph:
    """Quantization-aware training leaves its ranges as pairs of QUANTIZE and DEQUANTIZE.

    They become the scales of float tensors, which later steps keep to.
    """
    aliases: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        source, target = node.inputs[0] if node.inputs else None, node.outputs[0]
        if source and node.kind == "QUANTIZE":
            while source in aliases:
                source = aliases[source]
            # An unsigned range is the same range, 128 steps along.
            zero_points = target.zero_points - 128 * (target.dtype == np.uint8)
            learnt = replace(
                source,
                scales=target.scales,
                zero_points=zero_points,
                quantized_axis=target.quantized_axis,
            )
            aliases[source] = aliases[target] = learnt
        elif source and node.kind == "DEQUANTIZE" and source.data is not None:
            axes = [-1 if a == source.quantized_axis else 1 for a in range(len(source.shape))]
            steps = source.data.astype(np.float64) - source.zero_points.reshape(axes)
            data = (steps * source.scales.reshape(axes)).astype(FLOAT)
            aliases[target] = replace(source, dtype=FLOAT, data=data)
        elif source and node.kind == "DEQUANTIZE":
            aliases[target] = source
    kept = (node for node in graph.nodes if node.kind not in ("QUANTIZE", "DEQUANTIZE"))
    return _renamed(graph, kept, aliases)


def _without_wrapped_indices(graph: Graph) -> Graph:
    """An exported Keras 3 `Embedding` looks up `where(i < 0, i + rows, i)`, which is just `i`."""
    makers = {node.outputs[0]: node for node in graph.nodes}
    aliases, dropped = {}, []
    for node in graph.nodes:
        choice = makers.get(node.inputs[1]) if node.kind == "GATHER" and node.inputs[1] else None
        if choice and choice.kind.startswith("SELECT") and (indices := choice.inputs[2]):
            parts = [makers[tensor] for tensor in choice.inputs[:2] if tensor and tensor in makers]
            if [(n.kind, n.inputs[0]) for n in parts] == [("LESS", indices), ("ADD", indices)]:
                aliases[choice.outputs[0]] = indices
                dropped += [choice, *parts]
    return _renamed(graph, (node for node in graph.nodes if node not in dropped), aliases)


def _without_input_casts(graph: Graph) -> Graph:
    """An input takes the type that it is used as: float for pixels, int32 for word indices."""
    for tensor in graph.inputs.values():
        readers = [node for node in graph.nodes if tensor in node.inputs]
        if readers and all(node.kind == "CAST" for node in readers):
            first, *others = (node.outputs[0] for node in readers)
            if all(other.dtype == first.dtype for other in others):
                kept = (node for node in graph.nodes if node not in readers)
                aliases = dict.fromkeys((tensor, *others), first)
                return _without_input_casts(_renamed(graph, kept, aliases))
    return graph


def _lstm(node: Node, *, stateful: bool) -> Node:
    x, kernel, bias = node.inputs[1], node.inputs[4], node.inputs[8]
    assert x and kernel and bias and kernel.data is not None and bias.data is not None
    fed, recurrent = np.split(kernel.data.T, [x.shape[2]], axis=1)
    weights = [constant(gate) for matrix in (fed, recurrent) for gate in np.split(matrix, 4)]
    shape = (1, bias.size // 4)
    states = [Tensor("", shape, FLOAT, initial=np.zeros(shape, FLOAT)) for _ in range(2)]
    biases = map(constant, np.split(bias.data, 4))
    # The gaps are for peepholes, a projection and layer normalization.
    inputs = (x, *weights, *[None] * 3, *biases, *[None] * 2, *states, *[None] * 4)
    table = options(
        "UnidirectionalSequenceLSTM", fusedActivationFunction=_TANH_ACTIVATION, timeMajor=True
    )
    return Node(LSTM, node.name, inputs, node.outputs[-1:], {**table, "stateful": stateful})


class _Steps:
    """The nodes that take the place of one."""

    def __init__(self, node: Node) -> None:
        self.node, self.output = node, node.outputs[0]
        self._nodes: list[Node] = []

    def add(self, kind: str, *inputs: Tensor, shape: Any = None, table: Any = None) -> Tensor:
        name = f"{self.output.name.partition(';')[0]}/{len(self._nodes)}"
        output = Tensor(name, self.output.shape if shape is None else tuple(shape), FLOAT)
        self._nodes.append(Node(kind, self.node.name, inputs, (output,), table or {}))
        return output

    def multiply(self, a: Tensor, b: Tensor, **fields: Any) -> Tensor:
        return self.add("MUL", a, b, table=options("Mul", **fields))

    def shaped(self, kind: str, x: Tensor, shape: Any) -> Tensor:
        return self.add(kind, x, constant(shape, np.int32), shape=shape)

    def clamp(self, x: Tensor, low: float, high: float) -> Tensor:
        return self.add("MINIMUM", self.add("MAXIMUM", x, constant(low)), constant(high))

    def ending_in(self, result: Tensor | None) -> list[Node]:
        if result is None:
            return [self.node]
        return [*self._nodes[:-1], replace(self._nodes[-1], outputs=(self.output,))]


def _gelu(steps: _Steps, x: Tensor) -> Tensor:
    """Within 0.021 of GELU (Hendrycks and Gimpel), which TFLite Micro lacks."""
    return steps.multiply(x, steps.add("LOGISTIC", steps.multiply(x, constant(1.702))))


def _divide(steps: _Steps, x: Tensor, divisor: Tensor) -> Tensor | None:
    if divisor.data is None or not divisor.data.all():
        return None
    return steps.multiply(x, constant(1 / divisor.data), **vars(steps.node.options["table"]))


def _softened(values: Array) -> Tensor:
    return constant(np.where(values < _MASKED_BELOW, _MASK, values))


def _add(steps: _Steps, x: Tensor, mask: Tensor) -> Tensor | None:
    if mask.data is None or mask.data.min() >= _MASKED_BELOW:
        return None
    return steps.add("ADD", x, _softened(mask.data), table=steps.node.options)


def _select(steps: _Steps, keep: Tensor, x: Tensor, fill: Tensor) -> Tensor | None:
    """With a constant mask, such as that of causal attention."""
    if keep.data is None or fill.data is None:
        return None
    kept, rest = steps.multiply(x, constant(keep.data)), np.where(keep.data, 0, fill.data)
    return steps.add("ADD", kept, _softened(rest), table=options("Add")) if rest.any() else kept


def _tile(steps: _Steps, x: Tensor, counts: Tensor) -> Tensor | None:
    if counts.data is None:
        return None
    shape = list(x.shape)
    for axis, count in enumerate(counts.data.tolist()):
        if count > 1:
            outer, inner = math.prod(shape[:axis]), math.prod(shape[axis:])
            x = steps.shaped("RESHAPE", x, (outer, 1, inner))
            x = steps.shaped("BROADCAST_TO", x, (outer, count, inner))
            shape[axis] *= count
    return steps.shaped("RESHAPE", x, shape)


def _concatenate(steps: _Steps, *parts: Tensor) -> Tensor | None:
    """Many releases of TFLite Micro join at most ten tensors at a time."""
    table = steps.node.options

    def join(group: tuple[Tensor, ...]) -> Tensor:
        shape, axis = list(group[0].shape), table["table"].axis
        shape[axis] = sum(part.shape[axis] for part in group)
        return steps.add("CONCATENATION", *group, shape=shape, table=table)

    if len(parts) <= _MOST_JOINED:
        return None
    while len(parts) > _MOST_JOINED:
        parts = (*parts[:-_MOST_JOINED], join(parts[-_MOST_JOINED:]))
    return join(parts)


_RULES: Mapping[str, Callable[..., Tensor | None]] = {
    "ADD": _add,
    "CONCATENATION": _concatenate,
    "DIV": _divide,
    "GELU": _gelu,
    "NEG": lambda steps, x: steps.multiply(x, constant(-1)),
    "RELU_0_TO_1": lambda steps, x: steps.clamp(x, 0, 1),
    "RELU_N1_TO_1": lambda steps, x: steps.clamp(x, -1, 1),
    "SELECT_V2": _select,
    "SQUARE": lambda steps, x: steps.multiply(x, x),
    "TILE": _tile,
}
