"""Tells the `.tflite` files that must be quantized from those that are taken as they are."""

import re
from collections.abc import Iterator

from tinykiln.errors import InputError
from tinykiln.model import operators
from tinykiln.model.graph import Graph, Node, schema
from tinykiln.model.operators.refusals import unknown

#: These only change a tensor's type, as they do at the edges of an int8 model.
CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")
_CONVERTIBLE = ("float16", "float32", "float64", "uint8")
#: The operators of TensorFlow itself that a converter lets through have kinds that start so.
_FLEX = f"{schema.CUSTOM}Flex"
#: A recurrent layer that was converted with a free batch size has these. Unrolling removes them.
_LIST_OPERATOR = re.compile(
    rf"{schema.CUSTOM}(?:Flex)?TensorList(FromTensor|GetItem|Reserve|SetItem|Stack)"
)


def layers(graph: Graph) -> list[Node]:
    """The nodes that cannot run as they are, because they compute on floats or on uint8.

    A model with int16 activations has none. Its maker needed more than int8, so it is refused.
    """
    suspects = {node for node in graph.nodes if _is_convertible(node)}
    if not suspects or any(map(_has_int16_activations, graph.nodes)):
        return []
    return [node for node, _ in operators.problems(graph) if node in suspects]


def description(graph: Graph) -> str:
    """Says how a model that has `layers` was made, in words that follow its name."""
    found = layers(graph)
    others = set(graph.nodes).difference(found)
    if any(node.kind not in CONVERSIONS and "int8" in _computed_types(node) for node in others):
        return f"is int8 only in part, since {found[0].name} ({found[0].kind}) is not"
    if any(set(_computed_types(node)) == {"uint8"} for node in found):
        return "has TensorFlow 1's uint8 quantization"
    operands = [tensor for node in found for tensor in node.inputs if tensor is not None]
    if any(tensor.data is not None and tensor.dtype.name == "int8" for tensor in operands):
        return "is a hybrid model, with int8 weights and float activations"
    return "is a float model"


def list_operation(node: Node) -> str | None:
    """What the node does to one of TensorFlow's tensor lists, such as "Stack", if anything."""
    match = _LIST_OPERATOR.fullmatch(node.kind)
    return match[1] if match else None


def refuse_custom_operators(name: str, graph: Graph) -> None:
    """Quantizing cannot help a model that has any, so this need not wait for samples."""
    custom = [node for node in graph.nodes if node.kind.startswith(schema.CUSTOM)]
    custom = [node for node in custom if not list_operation(node)]
    if any(node.kind.startswith(_FLEX) for node in custom):
        raise InputError(
            f"{name} needs operators of TensorFlow itself, which no microcontroller has",
            evidence=dict.fromkeys(f"{node.name} ({node.kind})" for node in custom),
            hint="Give the Keras model instead. Or convert that again without SELECT_TF_OPS.",
        )
    if custom:
        raise InputError(
            f"{name} has custom operators, which cannot be quantized",
            evidence=dict.fromkeys(f"{node.name} ({node.kind}) {unknown(node)}" for node in custom),
            hint="Compute these layers outside the model.",
        )


def _is_convertible(node: Node) -> bool:
    types = set(_computed_types(node))
    if node.kind in CONVERSIONS:
        # An int8 model may start from floats, and no other model does so with these types.
        return node.kind == "QUANTIZE" and types == {"float32", "uint8"}
    return not types.isdisjoint(_CONVERTIBLE)


def _computed_types(node: Node) -> Iterator[str]:
    for tensor in (*node.inputs, *node.outputs):
        if tensor is not None and tensor.data is None:
            yield tensor.dtype.name


def _has_int16_activations(node: Node) -> bool:
    has_weights = bool(operators.traits_of(node.kind).weighted)
    return has_weights and any(tensor.dtype.name == "int16" for tensor in node.outputs)
