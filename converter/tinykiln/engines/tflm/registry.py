"""TFLite Micro's operators: how each is registered, the memory it takes, and its limits."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tinykiln.engines.tflm.program import TflmProgram
from tinykiln.errors import InputError
from tinykiln.model.graph import Graph, Tensor
from tinykiln.model.graph.schema import CUSTOM
from tinykiln.model.graph.stored import StoredOperator
from tinykiln.model.operators import traits_of


class KernelFacts(NamedTuple):
    #: The name of the resolver's method that registers it, without the `Add`.
    method: str
    #: The bytes of its parsed options and of its kernel's own data, on a 32-bit target. This is the
    #: larger of the reference kernel's and CMSIS-NN's.
    state_bytes: int
    #: The flash that its larger kernel adds to a Cortex-M7 program, at -O2 with error messages.
    code_kib: int
    #: The header that declares `Register_<kind>_INT8`, if there is one.
    int8_header: str | None = None
    #: How many times `Prepare` makes a `TfLiteTensor` of each operand before that memory is reused.
    passes: int = 1


REGISTRY: Mapping[str, KernelFacts] = {
    "ABS": KernelFacts("Abs", 32, 6),
    "ADD": KernelFacts("Add", 68, 15, int8_header="add"),
    "ARG_MAX": KernelFacts("ArgMax", 4, 3),
    "ARG_MIN": KernelFacts("ArgMin", 4, 3),
    "ASSIGN_VARIABLE": KernelFacts("AssignVariable", 16, 2),
    "AVERAGE_POOL_2D": KernelFacts("AveragePool2D", 88, 7, int8_header="pooling", passes=2),
    "BATCH_MATMUL": KernelFacts("BatchMatMul", 116, 15, int8_header="batch_matmul"),
    "BATCH_TO_SPACE_ND": KernelFacts("BatchToSpaceNd", 0, 3),
    "BROADCAST_TO": KernelFacts("BroadcastTo", 0, 3),
    "CALL_ONCE": KernelFacts("CallOnce", 20, 1),
    "CAST": KernelFacts("Cast", 8, 3),
    "CONCATENATION": KernelFacts("Concatenation", 40, 7, passes=2),
    "CONV_2D": KernelFacts("Conv2D", 92, 17, int8_header="conv", passes=2),
    "CUSTOM SignalEnergy": KernelFacts("Energy", 8, 1),
    "CUSTOM SignalFftAutoScale": KernelFacts("FftAutoScale", 0, 1),
    "CUSTOM SignalFilterBank": KernelFacts("FilterBank", 48, 2),
    "CUSTOM SignalFilterBankLog": KernelFacts("FilterBankLog", 8, 1),
    "CUSTOM SignalFilterBankSpectralSubtraction": KernelFacts(
        "FilterBankSpectralSubtraction", 48, 2
    ),
    "CUSTOM SignalFilterBankSquareRoot": KernelFacts("FilterBankSquareRoot", 0, 1),
    "CUSTOM SignalPCAN": KernelFacts("PCAN", 4, 1),
    # It has a transform for each of three types, and works out their twiddles in double precision.
    "CUSTOM SignalRfft": KernelFacts("Rfft", 32, 26),
    "CUSTOM SignalWindow": KernelFacts("Window", 8, 1),
    "DEPTHWISE_CONV_2D": KernelFacts(
        "DepthwiseConv2D", 92, 15, int8_header="depthwise_conv", passes=2
    ),
    "DEPTH_TO_SPACE": KernelFacts("DepthToSpace", 36, 4),
    "DEQUANTIZE": KernelFacts("Dequantize", 32, 4),
    "DIV": KernelFacts("Div", 32, 12),
    "ELU": KernelFacts("Elu", 256, 4),
    "EMBEDDING_LOOKUP": KernelFacts("EmbeddingLookup", 32, 5),
    "EXPAND_DIMS": KernelFacts("ExpandDims", 0, 3),
    "FILL": KernelFacts("Fill", 0, 3),
    "FULLY_CONNECTED": KernelFacts("FullyConnected", 88, 19, int8_header="fully_connected"),
    "GATHER": KernelFacts("Gather", 40, 4),
    "HARD_SWISH": KernelFacts("HardSwish", 32, 6),
    "L2_NORMALIZATION": KernelFacts("L2Normalization", 16, 4),
    "LEAKY_RELU": KernelFacts("LeakyRelu", 36, 6),
    "LOGISTIC": KernelFacts("Logistic", 16, 10),
    "LOG_SOFTMAX": KernelFacts("LogSoftmax", 32, 11),
    "MAXIMUM": KernelFacts("Maximum", 0, 8, int8_header="maximum_minimum"),
    "MAX_POOL_2D": KernelFacts("MaxPool2D", 88, 7, int8_header="pooling"),
    "MEAN": KernelFacts("Mean", 48, 10, passes=2),
    "MINIMUM": KernelFacts("Minimum", 0, 8, int8_header="maximum_minimum"),
    "MIRROR_PAD": KernelFacts("MirrorPad", 36, 2),
    "MUL": KernelFacts("Mul", 52, 14, int8_header="mul"),
    "PACK": KernelFacts("Pack", 8, 2),
    "PAD": KernelFacts("Pad", 64, 7, int8_header="pad"),
    "PADV2": KernelFacts("PadV2", 64, 7),
    "PRELU": KernelFacts("Prelu", 32, 9),
    "QUANTIZE": KernelFacts("Quantize", 32, 7),
    "READ_VARIABLE": KernelFacts("ReadVariable", 0, 1),
    "REDUCE_MAX": KernelFacts("ReduceMax", 48, 7, passes=2),
    "REDUCE_MIN": KernelFacts("ReduceMin", 48, 7, passes=2),
    "RELU": KernelFacts("Relu", 32, 6),
    "RELU6": KernelFacts("Relu6", 16, 4),
    "RESHAPE": KernelFacts("Reshape", 36, 3),
    "RESIZE_BILINEAR": KernelFacts("ResizeBilinear", 4, 5),
    "RESIZE_NEAREST_NEIGHBOR": KernelFacts("ResizeNearestNeighbor", 4, 5),
    "REVERSE_V2": KernelFacts("ReverseV2", 0, 7),
    "RSQRT": KernelFacts("Rsqrt", 32, 7),
    "SHAPE": KernelFacts("Shape", 4, 1),
    "SLICE": KernelFacts("Slice", 0, 5),
    "SOFTMAX": KernelFacts("Softmax", 68, 12, int8_header="softmax"),
    "SPACE_TO_BATCH_ND": KernelFacts("SpaceToBatchNd", 16, 4),
    "SPACE_TO_DEPTH": KernelFacts("SpaceToDepth", 36, 4),
    "SPLIT": KernelFacts("Split", 4, 3),
    "SPLIT_V": KernelFacts("SplitV", 4, 3),
    "SQUARED_DIFFERENCE": KernelFacts("SquaredDifference", 112, 12),
    "SQUEEZE": KernelFacts("Squeeze", 36, 2),
    "STRIDED_SLICE": KernelFacts("StridedSlice", 120, 14),
    "SUB": KernelFacts("Sub", 64, 17),
    "SUM": KernelFacts("Sum", 48, 10, passes=2),
    "SVDF": KernelFacts("Svdf", 56, 15, int8_header="svdf"),
    "TANH": KernelFacts("Tanh", 16, 10, passes=2),
    "TRANSPOSE": KernelFacts("Transpose", 0, 4, int8_header="transpose"),
    "TRANSPOSE_CONV": KernelFacts("TransposeConv", 96, 17, int8_header="transpose_conv", passes=2),
    # Its int8 registration asserts that the weights are int16, which they never are.
    "UNIDIRECTIONAL_SEQUENCE_LSTM": KernelFacts("UnidirectionalSequenceLSTM", 928, 21),
    "UNPACK": KernelFacts("Unpack", 8, 2),
    "VAR_HANDLE": KernelFacts("VarHandle", 24, 2),
    "ZEROS_LIKE": KernelFacts("ZerosLike", 0, 2),
}
#: The reference kernel divides by the sum of the exponentials with a shift, and checks, even in a
#: release build, that the shift is below 32. For an int8 output, a sum of 512 breaks that.
_SOFTMAX_ABORTS_FROM = 512


class Registration(NamedTuple):
    """How the resolver registers one kind of operator."""

    kind: str
    method: str
    #: The header of its int8 registration, or None to use the one that takes every type.
    int8_header: str | None

    @property
    def argument(self) -> str:
        """What to pass to the method. With nothing, it registers the kernel for every type."""
        return f"tflite::Register_{self.kind}_INT8()" if self.int8_header else ""

    @property
    def key(self) -> str:
        """What the resolver finds it by. That is a name for a custom operator."""
        if self.kind.startswith(CUSTOM):
            return f'"{self.kind.removeprefix(CUSTOM)}"'
        return f"tflite::BuiltinOperator_{self.kind}"


def registrations(program: TflmProgram) -> Sequence[Registration]:
    """A resolver has one for each kind, which must then serve every operator of that kind."""
    kinds = {operation.kind for operation in program.operations}
    not_only_int8 = {operation.kind for operation in program.operations if not _is_int8(operation)}
    found = []
    for kind in sorted(kinds):
        facts = REGISTRY[kind]
        int8_header = None if kind in not_only_int8 else facts.int8_header
        found.append(Registration(kind, facts.method, int8_header))
    return found


def _is_int8(operation: StoredOperator) -> bool:
    """Whether an int8 registration serves it. That allows wider biases and state, but no int4."""
    for operand in operation.operands:
        is_constant = operand.data.size > 0
        if operand.type == "INT4":
            return False
        if operand.type != "INT8" and not is_constant and not operand.variable:
            return False
    return True


def partly_undefined(graph: Graph) -> set[Tensor]:
    """The tensors in which TFLite Micro leaves whatever its arena held, so that none is compared.

    SignalEnergy writes only a range of its bins. An operator that keeps every value passes the
    others on, and one that has fewer values or more is taken to have dropped them.
    """
    found: set[Tensor] = set()
    for node in graph.nodes:
        output = node.outputs[0]
        if node.kind == "CUSTOM SignalEnergy":
            if node.options["end_index"] - node.options["start_index"] < output.size:
                found.add(output)
        elif any(each in found and each.size == output.size for each in node.inputs if each):
            found.add(output)
    return found


def check(graph: Graph, program: TflmProgram) -> None:
    """Refuses what the compiled engine runs and TFLite Micro does not."""
    layer_names = {tensor.index: node.name for node in graph.nodes for tensor in node.outputs}
    evidence = []
    for operation in program.operations:
        if operation.operands and (problem := _problem(operation)):
            layer = layer_names.get(operation.operands[-1].index, "a layer")
            evidence.append(f"{layer}: {operation.kind} {problem}")
    if evidence:
        raise InputError(
            "TFLite Micro cannot run this model", evidence=evidence, hint="Use --engine aot."
        )


def _problem(operation: StoredOperator) -> str | None:
    if operation.kind not in REGISTRY:
        return "has no kernel there for these types"
    traits = traits_of(operation.kind)
    rank = max(len(operand.shape) for operand in operation.operands)
    if traits.most_dimensions is not None and rank > traits.most_dimensions:
        return f"takes up to {traits.most_dimensions} dimensions there, not {rank}"
    if traits.most_inputs is not None and len(operation.inputs) > traits.most_inputs:
        return f"takes up to {traits.most_inputs} inputs there, not {len(operation.inputs)}"
    for operand in operation.operands:
        if operand.type == "INT4" and traits.int4_version is None:
            return "takes no int4 values there"
        if operand.type == "INT4" and len(operand.scales) > 1 and not traits.int4_by_channel:
            return "takes int4 weights there only with one scale, not one for each channel"
    if operation.kind == "SOFTMAX" and operation.outputs[0].type == "INT8":
        classes = math.prod(operation.outputs[0].shape[-1:])
        if classes >= _SOFTMAX_ABORTS_FROM:
            return (
                f"of {classes:,} classes aborts there when its inputs are nearly equal; "
                f"it is safe below {_SOFTMAX_ABORTS_FROM}, or the model can end ahead of it"
            )
    return None
