"""Starts ONNX Runtime."""

from typing import Any

import onnxruntime
from onnx import ModelProto

#: ONNX Runtime's level of logging at which it prints only what is fatal.
_SILENT = 4
#: The newest format that every supported ONNX Runtime reads. Later ones only add types.
_NEWEST_FORMAT = 10


def session(model: ModelProto) -> Any:
    """The model is not optimized, so that it computes just what the file says."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = _SILENT
    loosened = _loosened(model)
    return onnxruntime.InferenceSession(
        loosened.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
    )


def _loosened(model: ModelProto) -> ModelProto:
    """A copy that may be run on a batch of another size than the one that the file declares."""
    loosened = ModelProto()
    loosened.CopyFrom(model)
    loosened.ir_version = min(model.ir_version, _NEWEST_FORMAT)
    graph = loosened.graph
    graph.ClearField("value_info")
    for port in (*graph.input, *graph.output):
        for dimension in port.type.tensor_type.shape.dim:
            dimension.Clear()
    return loosened
