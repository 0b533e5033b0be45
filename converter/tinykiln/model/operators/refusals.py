"""Words for a model that cannot run: the cause, the layers, and the remedy."""

from collections.abc import Container, Sequence

from tinykiln.errors import InputError
from tinykiln.model.graph import Graph, Node, Tensor
from tinykiln.model.graph.signal import is_signal
from tinykiln.model.operators.base import ANY_INPUT, ANY_OUTPUT

Problem = tuple[Node, str]

_QUANTIZE = "Quantize the float model with `tinykiln convert MODEL --data SAMPLES`."
_UNROLL = "unroll the recurrent layer, as `tinykiln convert` does"
_REMEDIES = {
    "GELU": "use swish or ReLU",
    "SQUARE": "multiply the tensor by itself",
    "NEG": "multiply by -1",
    "EXP": "compute it from the model's output instead",
    "LOG": "compute it ahead of the model instead",
    "TILE": "for UpSampling2D, convert with `tinykiln convert`, which makes it a resize",
    "WHILE": _UNROLL,
    "CONV_3D": "use Conv2D, with depth as channels",
    "CUSTOM SignalFramer": "start the model at a whole frame, or use `--features`",
    "CUSTOM SignalStacker": "end the model at one row of features, or use `--features`",
    "CUSTOM TFLite_Detection_PostProcess": "end the model ahead of it, and decode boxes in C",
}


def unknown(node: Node) -> str:
    """Says that a node's kind is not supported, and what to use in its place if that is known."""
    remedy = _REMEDIES.get(node.kind)
    floats = any(tensor.dtype.kind == "f" for tensor in node.outputs)
    cause = "is not supported, and stayed float" if floats else "is not supported"
    return f"{cause}; {remedy}" if remedy else cause


def _foreign_scheme(graph: Graph) -> tuple[str, Node] | None:
    """How the whole model was quantized, if not to int8, and the first layer that shows it."""
    if any(is_signal(node.kind) for node in graph.nodes):
        return None
    inner: list[tuple[Node, str]] = []
    for node in graph.nodes:
        if node.kind in ("QUANTIZE", "DEQUANTIZE", "CAST") or not node.outputs:
            continue
        dtype = node.outputs[0].dtype.name
        if dtype in ("int8", "uint8", "int16", "float16", "float32", "float64"):
            inner.append((node, dtype))
    if not inner or any(dtype == "int8" for _, dtype in inner):
        return None
    first, dtype = inner[0]
    if dtype == "uint8":
        return "it has TensorFlow 1's uint8 quantization, which TFLite Micro dropped", first
    if dtype == "int16":
        return "its activations are int16", first
    for node, _ in inner:
        if any(tensor.dtype.name == "int8" for tensor in node.inputs if tensor):
            return "it is hybrid, with int8 weights but float activations", first
    return "it is a float model", first


def refusal(graph: Graph, faults: Sequence[Problem]) -> InputError:
    """Makes the one error that reports all of a model's faults."""
    if scheme := _foreign_scheme(graph):
        cause, first = scheme
        return InputError(
            f"the model is not fully int8: {cause}",
            evidence=[f"{first.name} ({first.kind}) is the first {first.outputs[0].dtype} layer"],
            hint=_QUANTIZE,
        )
    hint = "Replace these layers. docs/operators.md lists what each operator accepts."
    if any("float" in fault for _, fault in faults):
        hint = f"Replace the layers that stayed float. {_QUANTIZE}"
    elif any(node.kind in ("SHAPE", "SPACE_TO_BATCH_ND") for node in graph.nodes):
        hint += " A free batch size can cause this; `tinykiln convert` fixes it at 1."
    return InputError(
        f"the model has {len(faults)} unsupported {'layer' if len(faults) == 1 else 'layers'}",
        evidence=[f"{node.name} ({node.kind}) {fault}" for node, fault in faults],
        hint=hint,
    )


def check_edges(graph: Graph, folded: Container[Tensor]) -> None:
    """Checks the model's own inputs and outputs, since no operator may have checked them."""
    ports = [(name, ANY_INPUT, tensor) for name, tensor in graph.inputs.items()]
    ports += [(name, ANY_OUTPUT, tensor) for name, tensor in graph.outputs.items()]
    for name, operand, tensor in ports:
        fault = operand.fault(tensor)
        if fault is None and (tensor.data is not None or tensor in folded):
            fault = f"has a constant {operand.role}"
        if fault is not None:
            raise InputError(f"at '{name}', the model {fault}", hint="Remove it from the model.")
