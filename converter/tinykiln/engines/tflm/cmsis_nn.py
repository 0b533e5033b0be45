"""The layers for which TFLite Micro's CMSIS-NN kernels do not give the reference's bytes.

Nearly all of them report success, so the generated code refuses to work with those kernels.
"""

from collections.abc import Container, Iterator, Mapping

from tinykiln.model.graph import Graph, Node, Tensor
from tinykiln.model.operators.conv import int4_hazard
from tinykiln.model.operators.quantization import clamp_of

#: CMSIS-NN's kernels for these take at most four dimensions.
_FOUR_DIMENSIONAL = ("BATCH_MATMUL", "MAXIMUM", "MINIMUM", "PAD", "PADV2", "TRANSPOSE")
#: The CMSIS-NN function that each kernel calls. Generated code looks for it in the linked program.
_FUNCTIONS = {
    "BATCH_MATMUL": "arm_batch_matmul_s8",
    "CONV_2D": "arm_convolve_wrapper_s8",
    "DEPTHWISE_CONV_2D": "arm_depthwise_conv_wrapper_s4",
    "MAXIMUM": "arm_maximum_s8",
    "MINIMUM": "arm_minimum_s8",
    "PAD": "arm_pad_s8",
    "PADV2": "arm_pad_s8",
    "SVDF": "arm_svdf_s8",
    "TRANSPOSE": "arm_transpose_s8",
    "TRANSPOSE_CONV": "arm_transpose_conv_wrapper_s8",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "arm_lstm_unidirectional_s8",
}


def wrong_with_cmsis_nn(graph: Graph) -> Mapping[str, str]:
    """Maps a description of each such layer to the CMSIS-NN function that is to blame."""
    written = {tensor for node in graph.nodes for tensor in node.outputs}
    return {
        f"{node.name}: {node.kind} {fault}": _FUNCTIONS[node.kind]
        for node in graph.nodes
        for fault in _faults(node, written)
    }


def _faults(node: Node, written: Container[Tensor]) -> Iterator[str]:
    inputs = [tensor for tensor in node.inputs if tensor is not None]
    output = node.outputs[0]
    states = [tensor for tensor in inputs if tensor.initial is not None]
    if node.kind in _FOUR_DIMENSIONAL and len(output.shape) > 4:
        yield "of more than 4 dimensions"
    if any(tensor.is_int4 for tensor in inputs) and (hazard := int4_hazard(node)):
        yield f"{hazard}, with int4 weights"
    match node.kind:
        case "CONV_2D" if len(inputs) < 3 and inputs[0].shape[-1] != inputs[1].shape[-1]:
            yield "in groups and without a bias"
        case "MAXIMUM" | "MINIMUM" if any(_is_column(tensor, output) for tensor in inputs):
            yield "that broadcasts along the width and not the height"
        case "SVDF" if any(state.zero_points.any() for state in states):
            yield "whose state has a zero point"
        case "TRANSPOSE" if inputs[1].data is not None and inputs[1].data.tolist() == [0, 1]:
            yield "that leaves a matrix as it is"
        case "TRANSPOSE_CONV":
            yield from _transposed_conv(node, inputs[1], inputs[2])
        case "UNIDIRECTIONAL_SEQUENCE_LSTM" if any(state not in written for state in states):
            # It starts afresh each time, which is right only where the model resets the state too.
            yield "that carries its state from one invoke to the next"


def _is_column(tensor: Tensor, output: Tensor) -> bool:
    """Whether a tensor has rows of its own, and is broadcast along the output's width."""
    padded_shape = (1, 1, 1, *tensor.shape)
    height, width, _ = padded_shape[-3:]
    return height > 1 and width < output.shape[-2]


def _transposed_conv(node: Node, weights: Tensor, source: Tensor) -> Iterator[str]:
    output = node.outputs[0]
    _, height, width, _ = weights.shape
    stride_h = node.options["stride_h"]
    stride_w = node.options["stride_w"]
    rows = (source.shape[1] - 1) * stride_h + max(height, stride_h)
    columns = (source.shape[2] - 1) * stride_w + max(width, stride_w)
    if output.shape[1] > rows or output.shape[2] > columns:
        yield "whose output reaches past the last window"
    if stride_w > max(width, stride_h):
        yield "whose horizontal stride overruns the scratch buffer"
    if clamp_of(output, node.options.get("fused_activation_function", "NONE")) != (-128, 127):
        yield "whose activation cuts into its output's range"
