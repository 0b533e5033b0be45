"""Finds the roundings by which a model imitates 8-bit integers, and which int8 makes needless.

An integer network scales each layer's sums, rounds them and clips them to a byte. So does a network
that was trained with such rounding written into it. The int8 model rounds the clipped values to
steps that are about as fine, so it leaves the model's own roundings out.
"""

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, numpy_helper

from tinykiln.conversion.onnx.topology import names_read

#: A clip that spans less than half of a byte has steps that int8 would not hide.
_LEAST_SPAN = 127
_MOST_SPAN = 256
_Constants = Mapping[str, TensorProto]


def needless_roundings(graph: GraphProto) -> set[str]:
    """The outputs of the roundings that move a value by at most one step of a clip to a byte."""
    constants = {each.name: each for each in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            constants[node.output[0]] = node.attribute[0].t
    # By how many of those steps a change of 1 in each value shows. It is infinite for a value that
    # anything else depends on.
    effects: dict[str, float] = defaultdict(float)
    effects.update((output.name, math.inf) for output in graph.output)
    needless = set()
    for node in reversed(graph.node):
        result = node.output[0]
        if _rounds(node) and effects[result] <= 1:
            needless.add(result)
        effect = _effect_of_inputs(node, effects[result], constants)
        for name in names_read(node):
            effects[name] = max(effects[name], effect)
    return needless


def _rounds(node: NodeProto) -> bool:
    if node.op_type == "Cast":
        return not any(each.name == "to" and each.i == TensorProto.BOOL for each in node.attribute)
    return node.op_type in ("Ceil", "Floor", "Round")


def _effect_of_inputs(node: NodeProto, effect: float, constants: _Constants) -> float:
    """`effect` is that of the node's output."""
    if node.op_type == "Clip":
        return 1 if _LEAST_SPAN <= _span(node, constants) <= _MOST_SPAN else math.inf
    if _rounds(node) or node.op_type in ("Add", "Sub"):
        return effect
    if node.op_type not in ("Div", "Mul") or effect == math.inf:
        return math.inf
    for name in node.input if node.op_type == "Mul" else node.input[1:]:
        if name in constants:
            sizes = np.abs(numpy_helper.to_array(constants[name]).astype(np.float64))
            with np.errstate(divide="ignore"):
                return effect * float(np.max(sizes if node.op_type == "Mul" else 1 / sizes))
    return math.inf


def _span(clip: NodeProto, constants: _Constants) -> float:
    """Older operator sets give the bounds as attributes, and newer ones as inputs."""
    bounds = {each.name: each.f for each in clip.attribute}
    for end, name in zip(("min", "max"), clip.input[1:], strict=False):
        if name in constants:
            bounds[end] = numpy_helper.to_array(constants[name]).item()
    return float(bounds.get("max", math.inf) - bounds.get("min", -math.inf))
