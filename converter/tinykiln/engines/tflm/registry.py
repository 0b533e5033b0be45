"""TFLite Micro's operators: how each is registered, what it keeps, and where it stops."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tinykiln.engines.tflm.program import TflmProgram
from tinykiln.errors import InputError
from tinykiln.model.graph import Graph
from tinykiln.model.graph.stored import StoredOperator


class Entry(NamedTuple):
    #: The resolver's method, less `Add`.
    method: str
    #: Its parsed options and its kernel's own data, on a 32-bit target: the larger of the
    #: reference kernel's and CMSIS-NN's.
    state_bytes: int
    #: The flash that its larger kernel adds to a Cortex-M7 program, at -O2 with error messages.
    code_kib: int
    #: The header of `Register_<kind>_INT8`, if there is one.
    int8: str | None = None
    #: How often `Prepare` has each operand described, without the memory being reused.
    passes: int = 1
    #: The most dimensions that its reference kernel takes.
    rank: int = 6


REGISTRY: Mapping[str, Entry] = {
    "ABS": Entry("Abs", 32, 6),
    "ADD": Entry("Add", 68, 15, "add"),
    "ARG_MAX": Entry("ArgMax", 4, 3),
    "ARG_MIN": Entry("ArgMin", 4, 3),
    "ASSIGN_VARIABLE": Entry("AssignVariable", 16, 2),
    "AVERAGE_POOL_2D": Entry("AveragePool2D", 88, 7, "pooling", passes=2),
    "BATCH_MATMUL": Entry("BatchMatMul", 116, 15, "batch_matmul", rank=5),
    "BATCH_TO_SPACE_ND": Entry("BatchToSpaceNd", 0, 3, rank=4),
    "BROADCAST_TO": Entry("BroadcastTo", 0, 3, rank=5),
    "CALL_ONCE": Entry("CallOnce", 20, 1),
    "CAST": Entry("Cast", 8, 3),
    "CONCATENATION": Entry("Concatenation", 40, 7, passes=2),
    "CONV_2D": Entry("Conv2D", 92, 17, "conv", passes=2),
    "DEPTHWISE_CONV_2D": Entry("DepthwiseConv2D", 92, 15, "depthwise_conv", passes=2),
    "DEPTH_TO_SPACE": Entry("DepthToSpace", 36, 4),
    "DEQUANTIZE": Entry("Dequantize", 32, 4),
    "DIV": Entry("Div", 32, 12),
    "ELU": Entry("Elu", 256, 4),
    "EMBEDDING_LOOKUP": Entry("EmbeddingLookup", 32, 5),
    "EXPAND_DIMS": Entry("ExpandDims", 0, 3),
    "FILL": Entry("Fill", 0, 3),
    "FULLY_CONNECTED": Entry("FullyConnected", 88, 19, "fully_connected"),
    "GATHER": Entry("Gather", 40, 4),
    "HARD_SWISH": Entry("HardSwish", 32, 6),
    "L2_NORMALIZATION": Entry("L2Normalization", 16, 4, rank=4),
    "LEAKY_RELU": Entry("LeakyRelu", 36, 6),
    "LOGISTIC": Entry("Logistic", 16, 10),
    "LOG_SOFTMAX": Entry("LogSoftmax", 32, 11),
    "MAXIMUM": Entry("Maximum", 0, 8, "maximum_minimum"),
    "MAX_POOL_2D": Entry("MaxPool2D", 88, 7, "pooling"),
    "MEAN": Entry("Mean", 48, 10, passes=2),
    "MINIMUM": Entry("Minimum", 0, 8, "maximum_minimum"),
    "MIRROR_PAD": Entry("MirrorPad", 36, 2),
    "MUL": Entry("Mul", 52, 14, "mul"),
    "PACK": Entry("Pack", 8, 2),
    "PAD": Entry("Pad", 64, 7, "pad", rank=5),
    "PADV2": Entry("PadV2", 64, 7, rank=5),
    "PRELU": Entry("Prelu", 32, 9),
    "QUANTIZE": Entry("Quantize", 32, 7),
    "READ_VARIABLE": Entry("ReadVariable", 0, 1),
    "REDUCE_MAX": Entry("ReduceMax", 48, 7, passes=2),
    "REDUCE_MIN": Entry("ReduceMin", 48, 7, passes=2),
    "RELU": Entry("Relu", 32, 6),
    "RELU6": Entry("Relu6", 16, 4),
    "RESHAPE": Entry("Reshape", 36, 3),
    "RESIZE_BILINEAR": Entry("ResizeBilinear", 4, 5),
    "RESIZE_NEAREST_NEIGHBOR": Entry("ResizeNearestNeighbor", 4, 5),
    "REVERSE_V2": Entry("ReverseV2", 0, 7),
    "RSQRT": Entry("Rsqrt", 32, 7),
    "SHAPE": Entry("Shape", 4, 1),
    "SLICE": Entry("Slice", 0, 5, rank=5),
    "SOFTMAX": Entry("Softmax", 68, 12, "softmax"),
    "SPACE_TO_BATCH_ND": Entry("SpaceToBatchNd", 16, 4, rank=4),
    "SPACE_TO_DEPTH": Entry("SpaceToDepth", 36, 4),
    "SPLIT": Entry("Split", 4, 3),
    "SPLIT_V": Entry("SplitV", 4, 3),
    "SQUARED_DIFFERENCE": Entry("SquaredDifference", 112, 12),
    "SQUEEZE": Entry("Squeeze", 36, 2),
    "STRIDED_SLICE": Entry("StridedSlice", 120, 14, rank=4),
    "SUB": Entry("Sub", 64, 17),
    "SUM": Entry("Sum", 48, 10, passes=2),
    "SVDF": Entry("Svdf", 56, 15, "svdf"),
    "TANH": Entry("Tanh", 16, 10, passes=2),
    "TRANSPOSE": Entry("Transpose", 0, 4, "transpose", rank=5),
    "TRANSPOSE_CONV": Entry("TransposeConv", 96, 17, "transpose_conv", passes=2),
    # Its int8 registration asserts that the weights are int16, which they never are.
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Entry("UnidirectionalSequenceLSTM", 928, 21),
    "UNPACK": Entry("Unpack", 8, 2),
    "VAR_HANDLE": Entry("VarHandle", 24, 2),
    "ZEROS_LIKE": Entry("ZerosLike", 0, 2),
}
_CONCATENATED = 10
#: The reference kernel divides by the sum of the exponentials with a shift, and checks, even in a
#: release build, that the shift is below 32. For an int8 output, a sum of 512 breaks that.
_SOFTMAX_ABORTS_FROM = 512


class Registration(NamedTuple):
    kind: str
    method: str
    #: The header of its int8 registration, or None for the one that takes every type.
    int8: str | None


def registrations(program: TflmProgram) -> Sequence[Registration]:
    """A resolver has one for each kind, which must then serve every operator of that kind."""
    mixed = {each.kind for each in program.operations if not _is_int8(each)}
    return [
        Registration(kind, REGISTRY[kind].method, None if kind in mixed else REGISTRY[kind].int8)
        for kind in sorted({each.kind for each in program.operations})
    ]


def _is_int8(operation: StoredOperator) -> bool:
    """Wider constants are biases and the like. 4-bit weights have registrations of their own."""
    return all(
        operand.type == "INT8" or operand.variable or (operand.data.size and operand.type != "INT4")
        for operand in operation.operands
    )


def check(graph: Graph, program: TflmProgram) -> None:
    """Refuses what the compiled engine runs and TFLite Micro does not."""
    names = {tensor.index: node.name for node in graph.nodes for tensor in node.outputs}
    evidence = [
        f"{names.get(each.operands[-1].index, 'a layer')}: {each.kind} {problem}"
        for each in program.operations
        if each.operands and (problem := _problem(each))
    ]
    if evidence:
        raise InputError(
            "TFLite Micro cannot run this model", evidence=evidence, hint="Use --engine aot."
        )


def _problem(operation: StoredOperator) -> str | None:
    entry = REGISTRY.get(operation.kind)
    if entry is None:
        return "has no kernel there for these types"
    if (rank := max(len(operand.shape) for operand in operation.operands)) > entry.rank:
        return f"takes up to {entry.rank} dimensions there, not {rank}"
    if operation.kind == "CONCATENATION" and len(operation.inputs) > _CONCATENATED:
        return f"takes up to {_CONCATENATED} inputs there, not {len(operation.inputs)}"
    if operation.kind == "SOFTMAX" and operation.outputs[0].type == "INT8":
        classes = math.prod(operation.outputs[0].shape[-1:])
        if classes >= _SOFTMAX_ABORTS_FROM:
            return (
                f"of {classes:,} classes aborts there when its inputs are nearly equal; "
                f"it is safe below {_SOFTMAX_ABORTS_FROM}, or the model can end ahead of it"
            )
    return None
