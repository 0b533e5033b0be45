"""Names every Keras layer that cannot run in int8, with something to use instead."""

import numpy as np

from tinykiln.conversion.keras.trace import Traced
from tinykiln.conversion.quantize import flatbuffer, ranges
from tinykiln.conversion.quantize.int8 import to_int8
from tinykiln.errors import InputError
from tinykiln.model import operators
from tinykiln.model.graph import Graph, parse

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
#: Our engine takes any rank, but every file that we write must run in TFLite Micro too.
_MOST_DIMENSIONS = {
    **dict.fromkeys(("L2_NORMALIZATION", "STRIDED_SLICE"), 4),
    **dict.fromkeys(("BATCH_MATMUL", "BROADCAST_TO", "PAD", "PADV2", "SLICE", "TRANSPOSE"), 5),
}
_OTHERWISE = "compute it outside the model, or build it from what docs/operators.md lists"


def check(name: str, traced: Traced, graph: Graph) -> None:
    """Tries the graph with made-up ranges, so that nothing of it has to run first."""
    if not graph.nodes:
        raise InputError(f"{name} computes nothing: its outputs are its inputs, or constants")
    computed = (*graph.inputs.values(), *(t for n in graph.nodes for t in (*n.inputs, *n.outputs)))
    trial, _ = to_int8(graph, dict.fromkeys(ranges.floats(computed), np.array([[-1.0, 1.0]])))
    runnable(name, traced, parse(flatbuffer.write(trial)[0]))


def runnable(name: str, traced: Traced, graph: Graph) -> None:
    needs: dict[str, dict[str, None]] = {}
    deep = [
        (node, f"has more than {most} dimensions")
        for node in graph.nodes
        if (most := _MOST_DIMENSIONS.get(node.kind))
        and any(tensor and len(tensor.shape) > most for tensor in (*node.inputs, *node.outputs))
    ]
    for node, fault in (*operators.problems(graph), *deep):
        kind = node.kind.removeprefix("CUSTOM ")
        need = kind if fault.startswith("is not supported") else f"{kind}, which {fault}"
        needs.setdefault(node.name, {})[need] = None
    reasons = {
        layer: f"needs {', '.join(kinds)}; {_replacement(traced.kinds.get(layer, ''), *kinds)}"
        for layer, kinds in needs.items()
    } | traced.refusals
    if reasons:
        raise InputError(
            f"{name} has {len(reasons)} {'layer' if len(reasons) == 1 else 'layers'} "
            "that TFLite Micro cannot run in int8",
            evidence=[
                f"{layer} ({traced.kinds.get(layer, 'layer')}) {reason}"
                for layer, reason in reasons.items()
            ],
            hint="Replace these layers, and train again if that changes the model.",
        )


def _replacement(*clues: str) -> str:
    found = (text for key, text in _REPLACEMENTS.items() for clue in clues if key in clue)
    return next(found, _OTHERWISE)
