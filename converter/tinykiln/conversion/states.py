"""Finds the outputs that are state, which a caller gives back to the model at the next invoke.

Shapes cannot show this, since an autoencoder's output has the shape of its input too. Either a
recurrent layer starts from the input and ends in the output, which the model's importer reports,
or the names of both say that they are the same state.
"""

import re
from collections.abc import Collection, Mapping

from tinykiln.conversion.samples import Shapes
from tinykiln.model.graph import FLOAT, Graph, Tensor

_STATE_WORDS = {"state", "states", "hidden", "cell", "memory", "cache", "buffer", "h", "c"}
#: These tell a state's input from its output, and are no part of its name.
_DIRECTIONS = {"in", "input", "old", "prev", "previous", "out", "output", "new", "next"}


def state_name(port: str) -> tuple[str, ...] | None:
    """The words that `h_in` and `new_h` have in common, or None if no word says "state"."""
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", port)]
    if _STATE_WORDS.isdisjoint(words):
        return None
    return tuple(word for word in words if word not in _DIRECTIONS)


def find_states(graph: Graph, recurrent: Mapping[str, str]) -> dict[str, str]:
    """For each input that is state, its output. `recurrent` has those that layers carry."""
    states = dict(recurrent)
    for name, tensor in graph.inputs.items():
        if name in states or state_name(name) is None or tensor.dtype != FLOAT:
            continue
        dependents = _computed_from(graph, tensor)
        matches = [
            output
            for output, result in graph.outputs.items()
            if state_name(output) == state_name(name)
            and (result.shape, result.dtype) == (tensor.shape, tensor.dtype)
            and result in dependents
            and output not in states.values()
        ]
        if len(matches) == 1:
            states[name] = matches[0]
    # A model that takes nothing else has no samples to run a loop on.
    if len(states) == len(graph.inputs):
        return {}
    return {name: states[name] for name in graph.inputs if name in states}


def without_states(shapes: Shapes, states: Collection[str]) -> Shapes:
    """The inputs that take samples. Only these are preprocessed, since state comes as bytes."""
    return {name: shape for name, shape in shapes.items() if name not in states}


def _computed_from(graph: Graph, source: Tensor) -> set[Tensor]:
    reached = {source}
    for node in graph.nodes:
        if not reached.isdisjoint(node.inputs):
            reached.update(node.outputs)
    return reached
