"""Chooses the scale and zero point of every computed tensor."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tinykiln.conversion.keras.substitutes import STEP
from tinykiln.conversion.quantize.calibrate import Extents
from tinykiln.conversion.quantize.flatbuffer import FLOAT
from tinykiln.conversion.quantize.rewrites import LSTM
from tinykiln.model.graph import Array, Graph, Node, Tensor


class Scaling(NamedTuple):
    scale: float
    zero_point: int

    @classmethod
    def spanning(cls, low: float, high: float, least: float = 0.0) -> "Scaling":
        """Zero is always in the range, and exact, because padding is made of it."""
        low, high = min(low, 0.0), max(high, 0.0)
        scale = float(np.float32(max((high - low) / 255, least, _LEAST_SCALE)))
        return cls(scale, round(-128 - low / scale))


#: Operators whose outputs are some of their inputs' values, and so have their scale.
_SELECTING = frozenset(
    """BATCH_TO_SPACE_ND BROADCAST_TO CONCATENATION DEPTH_TO_SPACE EMBEDDING_LOOKUP EXPAND_DIMS
    GATHER MAXIMUM MAX_POOL_2D MINIMUM MIRROR_PAD PACK PAD PADV2 REDUCE_MAX REDUCE_MIN RELU6 RESHAPE
    RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SLICE SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQUEEZE
    STRIDED_SLICE TRANSPOSE UNPACK""".split()  # noqa: SIM905
)
ONE_SCALE = _SELECTING | {"AVERAGE_POOL_2D", "RESIZE_BILINEAR"}
_FIXED = {
    "LOGISTIC": Scaling(1 / 256, -128),
    "SOFTMAX": Scaling(1 / 256, -128),
    "LOG_SOFTMAX": Scaling(1 / 16, 127),
    "TANH": Scaling(1 / 128, 0),
    "L2_NORMALIZATION": Scaling(1 / 128, 0),
}
_EVERYTHING = (-math.inf, math.inf)
#: Outside these inputs, an operator's int8 output no longer changes.
_DOMAINS = {
    "LOGISTIC": (-6.5, 6.5),
    "TANH": (-3.25, 3.25),
    "RELU": (0.0, math.inf),
    "HARD_SWISH": (-3.0, math.inf),
    "ELU": (-8.0, math.inf),
}
#: An untrained model's values can vanish, and TFLite Micro needs ReLU6's 6 / scale in an int32.
_LEAST_SCALE = 2.0**-28
#: TFLite Micro's curves need an input scale above this, however small the values are.
_LEAST_CURVE_SCALE = 2.0**-19
_CURVES = ("LOGISTIC", "LOG_SOFTMAX", "SOFTMAX", "TANH", "HARD_SWISH")
#: How much finer than its inputs' an output's scale may be, before multipliers leave their range.
_MOST_GAIN = {"ADD": 2**16, "SUB": 2**16, "HARD_SWISH": 2**6}
_STEP = re.compile(rf"{STEP}\d+")


def floats(tensors: tuple[Tensor | None, ...]) -> list[Tensor]:
    """The ones that are computed, and so need a scale."""
    return [t for t in tensors if t and t.dtype == FLOAT and t.data is None]


def choose(graph: Graph, extents: Extents) -> Mapping[Tensor, Scaling]:
    """Tensors that must share a scale form a group, which spans what all of them need."""
    fixed, groups = _fixed(graph), _Groups()
    for tensors in _alike(graph):
        groups.join([tensor for tensor in tensors if tensor not in fixed])
    spans: dict[Tensor, tuple[float, float]] = {}
    for tensor, (low, high) in _needed(graph, extents).items():
        before = spans.get(leader := groups.leader(tensor), (low, high))
        spans[leader] = min(low, before[0]), max(high, before[1])
    least: dict[Tensor, float] = {}

    def scaling(tensor: Tensor) -> Scaling:
        leader = groups.leader(tensor)
        return fixed.get(tensor) or Scaling.spanning(*spans[leader], least.get(leader, 0.0))

    def require(tensors: list[Tensor], scale: float) -> None:
        for leader in map(groups.leader, tensors):
            least[leader] = max(least.get(leader, 0.0), scale)

    for node in graph.nodes:
        if node.kind in _CURVES:
            require(floats(node.inputs), _LEAST_CURVE_SCALE)
    for node in graph.nodes:
        if node.kind not in ONE_SCALE:
            scales = [scaling(tensor).scale for tensor in floats(node.inputs)]
            peaks = [float(abs(data).max()) / 127 for data in _constants(node.inputs[:2])]
            steps = scales + peaks
            finest = max(steps, default=0) if node.kind in _MOST_GAIN else math.prod(steps[:2])
            require(floats(node.outputs), finest / _MOST_GAIN.get(node.kind, 2**16))
    return {tensor: scaling(tensor) for tensor in extents}


def _constants(tensors: tuple[Tensor | None, ...]) -> list[Array]:
    return [t.data for t in tensors if t and t.dtype == FLOAT and t.data is not None]


def _fixed(graph: Graph) -> dict[Tensor, Scaling]:
    """The scales that an operator dictates, or that training learnt."""

    def learnt(tensor: Tensor) -> Scaling | None:
        return Scaling(tensor.scale, tensor.zero_point) if len(tensor.scales) else None

    fixed = {t: scaling for t in floats(tuple(graph.inputs.values())) if (scaling := learnt(t))}
    for node in graph.nodes:
        shared = {fixed.get(tensor) for tensor in floats(node.inputs)}
        whole = len(shared) == 1 and not _constants(node.inputs)
        passed = shared.pop() if node.kind in ONE_SCALE and whole else None
        for tensor in floats(node.outputs):
            if scaling := _FIXED.get(node.kind) or passed or learnt(tensor):
                fixed[tensor] = scaling
    # The converter may have moved a learnt range from a layer to the reshape after it.
    readers = Counter(tensor for node in graph.nodes for tensor in node.inputs)
    for node in reversed(graph.nodes):
        for tensor in floats(node.inputs) if node.kind in ONE_SCALE else ():
            if node.outputs[0] in fixed and readers[tensor] == 1:
                fixed.setdefault(tensor, fixed[node.outputs[0]])
    return fixed


def _alike(graph: Graph) -> Iterator[list[Tensor]]:
    roles: dict[tuple[str, str, int], list[Tensor]] = {}
    for node in graph.nodes:
        if node.kind in ONE_SCALE:
            yield floats((*node.inputs, *node.outputs))
        elif node.kind == LSTM:
            yield floats((node.inputs[18], *node.outputs))
        # With one scale for every step of an unrolled layer, the steps share their constants.
        role, count = _STEP.subn("", node.outputs[0].name.partition(";")[0])
        for position, tensor in enumerate(floats(node.outputs) if count else ()):
            roles.setdefault((role, node.kind, position), []).append(tensor)
    yield from roles.values()


def _needed(graph: Graph, extents: Extents) -> dict[Tensor, tuple[float, float]]:
    """The values that were seen, less those that make no difference to any reader."""
    wanted = dict.fromkeys((*graph.inputs.values(), *graph.outputs.values()), _EVERYTHING)

    def needed(tensor: Tensor) -> tuple[float, float]:
        seen = extents[tensor][:, 0].min(), extents[tensor][:, 1].max()
        low, high = np.clip(seen, *wanted.get(tensor, _EVERYTHING))
        return float(low), float(high)

    for node in reversed(graph.nodes):
        low, high = _domain(node, [needed(tensor) for tensor in floats(node.outputs)])
        for tensor in floats(node.inputs):
            before = wanted.get(tensor, (low, high))
            wanted[tensor] = min(low, before[0]), max(high, before[1])
    return {tensor: needed(tensor) for tensor in extents}


def _domain(node: Node, outputs: list[tuple[float, float]]) -> tuple[float, float]:
    if node.kind in _SELECTING and outputs:
        return min(low for low, _ in outputs), max(high for _, high in outputs)
    return _DOMAINS.get(node.kind, _EVERYTHING)


class _Groups:
    def __init__(self) -> None:
        self._parents: dict[Tensor, Tensor] = {}

    def leader(self, tensor: Tensor) -> Tensor:
        while (parent := self._parents.get(tensor, tensor)) is not tensor:
            self._parents[tensor] = tensor = self._parents.get(parent, parent)
        return tensor

    def join(self, tensors: list[Tensor]) -> None:
        for tensor in tensors[1:]:
            self._parents[self.leader(tensor)] = self.leader(tensors[0])
