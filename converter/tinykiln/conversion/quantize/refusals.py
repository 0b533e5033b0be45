"""Names every layer that cannot run in int8, with something to use instead."""

from collections.abc import Iterator, Sequence

import numpy as np

from tinykiln.conversion.quantize import ranges
from tinykiln.conversion.quantize.int8 import to_int8
from tinykiln.conversion.quantize.original import Traced
from tinykiln.errors import InputError
from tinykiln.model import operators
from tinykiln.model.graph import Graph, Node, Tensor, parse
from tinykiln.model.operators.base import OPERATORS

#: By a part of the name of the Keras class or of an operator. The first that fits is taken.
_REPLACEMENTS = {
    "dimensions": "put a Reshape to fewer dimensions ahead of it",
    "3D": "use the 2D layer, with depth as channels",
    "Masking": "remove it, and pad the sequences",
    "Attention": "use MultiHeadAttention, with no mask or a causal one",
    "Normalization": "use BatchNormalization, or LayerNormalization over the last axis",
    "Lookup": "look the values up ahead of the model",
    "Discretization": "bin the values ahead of the model",
    "Spectrogram": "compute the spectrogram ahead of the model",
    "FFT": "compute the spectrogram ahead of the model",
    "EXP": "use relu, elu, swish, gelu, sigmoid or tanh, or compute it outside the model",
    "SELECT": "use relu, leaky_relu or elu, and no masks",
    "DIV": "multiply by a constant, or use UnitNormalization",
    "WHILE": "use a Keras recurrent layer, or a Python loop",
}
#: TensorFlow's converter replaces infinity with this.
_INFINITE = np.finfo(np.float32).max
_OTHERWISE = "compute it outside the model, or build it from what docs/operators.md lists"


def check(name: str, traced: Traced, graph: Graph) -> None:
    """Tries the graph with made-up ranges, so that nothing of it has to run first."""
    if not graph.nodes:
        raise InputError(f"{name} computes nothing: its outputs are its inputs, or constants")
    _refuse_non_finite_weights(name, traced, graph)
    tensors: list[Tensor | None] = list(graph.inputs.values())
    for node in graph.nodes:
        tensors += [*node.inputs, *node.outputs]
    made_up_ranges = dict.fromkeys(ranges.floats(tensors), np.array([[-1.0, 1.0]]))
    trial, _ = to_int8(graph, made_up_ranges, {})
    runnable(name, traced, parse(operators.tflite_of(trial).content))


def _refuse_non_finite_weights(name: str, traced: Traced, graph: Graph) -> None:
    found: dict[str, str] = {}
    for node in graph.nodes:
        # Other constants may be infinite on purpose, as the open end of a clip is.
        weighted = operators.traits_of(node.kind).weighted
        learnt = {position for each in weighted for position in (each.weights, each.bias)}
        for position, tensor in enumerate(node.inputs):
            if tensor is None or tensor.data is None or tensor.dtype.kind != "f":
                continue
            if np.isnan(tensor.data).any():
                found[node.name] = "NaN"
            elif position in learnt and (np.abs(tensor.data) >= _INFINITE).any():
                found.setdefault(node.name, "infinite")
    if found:
        raise InputError(
            f"{name} has weights that are {_listed(sorted(set(found.values())))}",
            evidence=[
                f"{_title(traced, layer)} has {fault} weights" for layer, fault in found.items()
            ],
            hint="Training probably diverged: use an earlier checkpoint, or a lower learning rate. "
            "A BatchNormalization counts as part of the layer before it.",
        )


def runnable(name: str, traced: Traced, graph: Graph) -> None:
    """Raises one error, with a sentence for each layer that cannot run."""
    faults_by_layer: dict[str, list[tuple[Node, str]]] = {}
    for node, fault in (*operators.problems(graph), *_too_many_dimensions(graph)):
        faults_by_layer.setdefault(node.name, []).append((node, fault))
    reasons = {
        layer: _reason(traced.kinds.get(layer, ""), faults)
        for layer, faults in faults_by_layer.items()
    }
    reasons |= traced.refusals
    if reasons:
        raise refusal(name, [f"{_title(traced, layer)} {why}" for layer, why in reasons.items()])


def refusal(name: str, sentences: Sequence[str]) -> InputError:
    """The one error for all the layers that cannot run, with a sentence for each."""
    return InputError(
        f"{name} has {len(sentences)} {'layer' if len(sentences) == 1 else 'layers'} "
        "that TFLite Micro cannot run in int8",
        evidence=sentences,
        hint="Replace these layers, and train again if that changes the model.",
    )


def _too_many_dimensions(graph: Graph) -> Iterator[tuple[Node, str]]:
    """Our engine takes any rank, but every file that we write must run in TFLite Micro too."""
    for node in graph.nodes:
        most = operators.traits_of(node.kind).most_dimensions
        ranks = [len(tensor.shape) for tensor in (*node.inputs, *node.outputs) if tensor]
        if most is not None and max(ranks) > most:
            yield node, f"has more than {most} dimensions"


def _title(traced: Traced, layer: str) -> str:
    return f"{layer} ({traced.kinds.get(layer, 'layer')})"


def _reason(keras_class: str, faults: Sequence[tuple[Node, str]]) -> str:
    """Words that follow a layer's name: a clause for each cause, and then the remedy."""
    missing: list[str] = []
    clauses: list[str] = []
    spoilt: set[Tensor] = set()
    for node, fault in faults:
        kind = node.kind.removeprefix("CUSTOM ")
        if node.kind not in OPERATORS:
            missing.append(kind)
        elif spoilt.isdisjoint(node.inputs):
            # An operator that is fed by a refused one would only repeat the complaint.
            clauses.append(f"uses {kind}, which {fault}")
        spoilt.update(node.outputs)
    if missing:
        kinds = list(dict.fromkeys(missing))
        verb = "has" if len(kinds) == 1 else "have"
        clauses.insert(0, f"needs {_listed(kinds)}, which {verb} no int8 kernel")
    causes = "; it also ".join(dict.fromkeys(clauses))
    return f"{causes}; {_replacement(keras_class, causes)}"


def _listed(words: Sequence[str]) -> str:
    if len(words) == 1:
        return words[0]
    return f"{', '.join(words[:-1])} and {words[-1]}"


def _replacement(keras_class: str, causes: str) -> str:
    for clue, replacement in _REPLACEMENTS.items():
        if clue in keras_class or clue in causes:
            return replacement
    return _OTHERWISE
