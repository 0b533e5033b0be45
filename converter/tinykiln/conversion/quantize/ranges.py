"""Chooses the scale and zero point of every computed tensor."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from tinykiln.conversion.playback import States
from tinykiln.conversion.quantize.calibrate import Extents
from tinykiln.conversion.quantize.original import STEP
from tinykiln.model.graph import FLOAT, Array, Graph, Node, Tensor
from tinykiln.model.graph.variables import ASSIGN
from tinykiln.model.operators import traits_of
from tinykiln.model.operators.traits import Scaling

#: The least and the greatest of some real values.
_Span = tuple[float, float]

_EVERYTHING = (-math.inf, math.inf)
#: An untrained model's values can vanish, and TFLite Micro needs ReLU6's 6 / scale in an int32.
_LEAST_SCALE = 2.0**-28
_STEP = re.compile(rf"{STEP}\d+")


def spanning(low: float, high: float, least_scale: float = 0.0) -> Scaling:
    """Fits int8 to a range. Zero is always in it, and exact, because padding is made of zeros."""
    low = min(low, 0.0)
    high = max(high, 0.0)
    scale = float(np.float32(max((high - low) / 255, least_scale, _LEAST_SCALE)))
    return Scaling(scale, round(-128 - low / scale))


def scaling_of(tensor: Tensor) -> Scaling | None:
    """That of an int8 tensor, or the one that training learnt for a float tensor."""
    return Scaling(tensor.scale, tensor.zero_point) if len(tensor.scales) else None


def floats(tensors: Iterable[Tensor | None]) -> list[Tensor]:
    """The float tensors that are computed, and so need a range."""
    return [each for each in tensors if each and each.dtype == FLOAT and each.data is None]


def _float_constants(tensors: Iterable[Tensor | None]) -> list[Array]:
    return [each.data for each in tensors if each and each.dtype == FLOAT and each.data is not None]


def choose(
    graph: Graph, extents: Extents, states: States, *, rescales_joins: bool = False
) -> Mapping[Tensor, Scaling]:
    """Tensors that must share a scale form a group, which spans what all of them need.

    With `rescales_joins`, the inputs of a concatenation do not share the scale of its output.
    """
    loops = list(_state_loops(graph, states))
    fixed = _fixed_around_loops(graph, loops)
    groups = _Groups()
    for tensors in (*_alike(graph, rescales_joins), *loops):
        groups.join([tensor for tensor in tensors if tensor not in fixed])
    spans: dict[Tensor, _Span] = {}
    for tensor, span in _needed(graph, extents).items():
        leader = groups.leader(tensor)
        spans[leader] = _union(span, spans.get(leader, span))
    least_scales: dict[Tensor, float] = {}

    def scaling(tensor: Tensor) -> Scaling:
        if tensor in fixed:
            return fixed[tensor]
        leader = groups.leader(tensor)
        return spanning(*spans[leader], least_scales.get(leader, 0.0))

    def require(tensors: list[Tensor], least_scale: float) -> None:
        for tensor in tensors:
            leader = groups.leader(tensor)
            least_scales[leader] = max(least_scales.get(leader, 0.0), least_scale)

    for node in graph.nodes:
        require(floats(node.inputs), traits_of(node.kind).least_input_scale)
    for node in graph.nodes:
        if not traits_of(node.kind).keeps_scale:
            input_scales = [scaling(tensor).scale for tensor in floats(node.inputs)]
            require(floats(node.outputs), _least_output_scale(node, input_scales))
    return {tensor: scaling(tensor) for tensor in extents}


def _union(*spans: _Span) -> _Span:
    return min(low for low, _ in spans), max(high for _, high in spans)


def _least_output_scale(node: Node, input_scales: list[float]) -> float:
    """With a finer scale than this, the kernel's multipliers would leave their range."""
    traits = traits_of(node.kind)
    constant_scales = [float(abs(data).max()) / 127 for data in _float_constants(node.inputs[:2])]
    scales = input_scales + constant_scales
    exact_step = max(scales, default=0) if traits.additive else math.prod(scales[:2])
    return exact_step / traits.most_gain


def _state_loops(graph: Graph, states: States) -> Iterator[list[Tensor]]:
    """For each state, the tensor that one invoke leaves and the one that the next starts from.

    The two get the same scale, so that the bytes of the first can be copied to the second.
    """
    for name, output in states.items():
        yield [graph.outputs[output], graph.inputs[name]]
    for node in graph.nodes:
        if node.kind == ASSIGN:
            yield floats((*node.inputs, *node.outputs))


def with_narrower_state(graph: Graph, extents: Extents, states: States, share: float) -> Extents:
    """Clips each state to a share of its reach. The result is `extents` itself if none can be.

    A state is rounded at every step, so the errors add up. Its largest values often matter little,
    as in an LSTM's cell, and without them it gets finer steps.
    """
    narrowed = {}
    for last, first in _state_loops(graph, states):
        reach = float(abs(extents[last]).max())
        # A state that a sigmoid or tanh has bounded needs all of its range.
        if reach > 1:
            for tensor in {last, *_carrying(graph, first)}:
                narrowed[tensor] = np.clip(extents[tensor], -share * reach, share * reach)
    return {**extents, **narrowed} if narrowed else extents


def _carrying(graph: Graph, state: Tensor) -> set[Tensor]:
    """The state, and what is computed from it without weights or a curve, and so has its size."""
    found = {state}
    for node in graph.nodes:
        traits = traits_of(node.kind)
        if not (traits.weighted or traits.output_scaling or found.isdisjoint(node.inputs)):
            found.update(floats(node.outputs))
    return found


def _fixed_around_loops(graph: Graph, loops: Sequence[list[Tensor]]) -> dict[Tensor, Scaling]:
    """A scale that is fixed at one end of a loop holds at the other, and may reach another loop."""
    given: dict[Tensor, Scaling] = {}
    while True:
        fixed = _fixed(graph, given)
        known = len(given)
        for loop in loops:
            scalings = [fixed[tensor] for tensor in loop if tensor in fixed]
            if scalings:
                given = dict.fromkeys(loop, scalings[0]) | given
        if len(given) == known:
            return fixed


def _fixed(graph: Graph, given: Mapping[Tensor, Scaling]) -> dict[Tensor, Scaling]:
    """The scales that are `given`, that an operator dictates, or that training learnt."""
    fixed = dict(given)
    for tensor in floats(graph.inputs.values()):
        if learnt := scaling_of(tensor):
            fixed.setdefault(tensor, learnt)
    for node in graph.nodes:
        dictated = traits_of(node.kind).output_scaling or _passed_on(node, fixed)
        for tensor in floats(node.outputs):
            if scaling := dictated or scaling_of(tensor):
                fixed.setdefault(tensor, scaling)
    # The converter may have moved a learnt range from a layer to the reshape after it.
    readers = Counter(tensor for node in graph.nodes for tensor in node.inputs)
    for node in reversed(graph.nodes):
        if traits_of(node.kind).keeps_scale and node.outputs[0] in fixed:
            for tensor in floats(node.inputs):
                if readers[tensor] == 1:
                    fixed.setdefault(tensor, fixed[node.outputs[0]])
    return fixed


def _passed_on(node: Node, fixed: Mapping[Tensor, Scaling]) -> Scaling | None:
    """The one fixed scale of all the node's inputs, if its operator keeps their scale."""
    if not traits_of(node.kind).keeps_scale or _float_constants(node.inputs):
        return None
    scalings = {fixed.get(tensor) for tensor in floats(node.inputs)}
    return scalings.pop() if len(scalings) == 1 else None


def _alike(graph: Graph, rescales_joins: bool) -> Iterator[list[Tensor]]:
    """The sets of tensors that are to have one scale."""
    by_role: dict[tuple[str, str, int], list[Tensor]] = {}
    for node in graph.nodes:
        traits = traits_of(node.kind)
        if traits.keeps_scale and not (rescales_joins and node.kind == "CONCATENATION"):
            yield floats((*node.inputs, *node.outputs))
        elif traits.hidden_state is not None:
            yield floats((node.inputs[traits.hidden_state], *node.outputs))
        # With one scale for every step of an unrolled layer, the steps share their constants.
        role, is_step = _STEP.subn("", node.outputs[0].name.partition(";")[0])
        if is_step:
            for position, tensor in enumerate(floats(node.outputs)):
                by_role.setdefault((role, node.kind, position), []).append(tensor)
    yield from by_role.values()


def _needed(graph: Graph, extents: Extents) -> dict[Tensor, _Span]:
    """The values that were seen, less those that make no difference to any reader."""
    wanted = dict.fromkeys((*graph.inputs.values(), *graph.outputs.values()), _EVERYTHING)

    def needed(tensor: Tensor) -> _Span:
        seen = (extents[tensor][:, 0].min(), extents[tensor][:, 1].max())
        low, high = np.clip(seen, *wanted.get(tensor, _EVERYTHING))
        return float(low), float(high)

    for node in reversed(graph.nodes):
        traits = traits_of(node.kind)
        outputs = floats(node.outputs)
        useful = traits.useful_inputs
        if traits.selects and outputs:
            useful = _union(*(needed(tensor) for tensor in outputs))
        for tensor in floats(node.inputs):
            wanted[tensor] = _union(useful, wanted.get(tensor, useful))
    return {tensor: needed(tensor) for tensor in extents}


class _Groups:
    """Disjoint sets of tensors (union-find), each of which is known by its leader."""

    def __init__(self) -> None:
        self._parents: dict[Tensor, Tensor] = {}

    def leader(self, tensor: Tensor) -> Tensor:
        path = []
        while tensor in self._parents:
            path.append(tensor)
            tensor = self._parents[tensor]
        self._parents.update(dict.fromkeys(path, tensor))
        return tensor

    def join(self, tensors: list[Tensor]) -> None:
        leaders = list(dict.fromkeys(self.leader(tensor) for tensor in tensors))
        for leader in leaders[1:]:
            self._parents[leader] = leaders[0]
