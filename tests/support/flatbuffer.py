"""Writes nodes as a `.tflite` file, with TFLite Micro's own schema classes."""

import re
import runpy
from importlib import import_module, util
from pathlib import Path
from types import SimpleNamespace

import flatbuffers
import numpy as np


def _schema():
    """Where there is no wheel of TFLite Micro, TensorFlow's copy serves. It is not imported."""
    tensorflow = util.find_spec("tensorflow")
    if util.find_spec("tflite_micro") or tensorflow is None:
        return import_module("tflite_micro.tensorflow.lite.micro.python.schema_py_generated")
    path = Path(tensorflow.origin).parent / "lite/python/schema_py_generated.py"
    return SimpleNamespace(**runpy.run_path(str(path)))


schema = _schema()

_TABLES = {
    "AVERAGE_POOL_2D": "Pool2D",
    "MAX_POOL_2D": "Pool2D",
    **dict.fromkeys(["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"], "Reducer"),
    "L2_NORMALIZATION": "L2Norm",
    "BATCH_MATMUL": "BatchMatMul",
}
_ENUMERATIONS = {
    "fused_activation_function": schema.ActivationFunctionType,
    "mode": schema.MirrorPadMode,
    "padding": schema.Padding,
    "weights_format": schema.FullyConnectedOptionsWeightsFormat,
}


def _object(cls, **fields):
    made = cls()
    for name, value in fields.items():
        assert hasattr(made, name), f"{cls.__name__} has no {name}"
        setattr(made, name, value)
    return made


def _options(node):
    if not node.options:
        return {}
    wanted = _TABLES.get(node.kind, node.kind).replace("_", "").lower() + "options"
    table = next(name for name in vars(schema.BuiltinOptions) if name.lower() == wanted)
    fields = {
        re.sub(r"_(.)", lambda match: match[1].upper(), name): (
            getattr(_ENUMERATIONS[name], value) if name in _ENUMERATIONS else value
        )
        for name, value in node.options.items()
    }
    return {
        "builtinOptionsType": getattr(schema.BuiltinOptions, table),
        "builtinOptions": _object(getattr(schema, f"{table}T"), **fields),
    }


class _File:
    def __init__(self):
        self.buffers = [schema.BufferT()]
        self.kinds = {}

    def tensor(self, tensor):
        if tensor.data is not None:
            content = np.frombuffer(tensor.data.tobytes(), np.uint8)
            if tensor.is_int4:
                bits = np.unpackbits(content[:, None], axis=1, count=4, bitorder="little")
                content = np.packbits(bits, bitorder="little")
            self.buffers.append(_object(schema.BufferT, data=content))
        quantization = _object(
            schema.QuantizationParametersT,
            scale=tensor.scales,
            zeroPoint=tensor.zero_points,
            quantizedDimension=tensor.quantized_axis,
        )
        kind = "RESOURCE" if tensor.dtype == object else tensor.dtype.name.upper()
        return _object(
            schema.TensorT,
            name=tensor.name,
            shape=list(tensor.shape),
            type=getattr(schema.TensorType, "INT4" if tensor.is_int4 else kind),
            buffer=0 if tensor.data is None else len(self.buffers) - 1,
            quantization=quantization if len(tensor.scales) else None,
            isVariable=tensor.initial is not None,
        )

    def subgraph(self, nodes, inputs, outputs):
        tensors = {}

        def indices(operands):
            return [-1 if t is None else tensors.setdefault(t, len(tensors)) for t in operands]

        graph = _object(schema.SubGraphT, inputs=indices(inputs), outputs=indices(outputs))
        graph.operators = [
            _object(
                schema.OperatorT,
                opcodeIndex=self.kinds.setdefault(node.kind, len(self.kinds)),
                inputs=indices(node.inputs),
                outputs=indices(node.outputs),
                **_options(node),
            )
            for node in nodes
        ]
        graph.tensors = [self.tensor(tensor) for tensor in tensors]
        return graph


def pack(model):
    """The bytes of a `schema.ModelT`."""
    builder = flatbuffers.Builder(1024)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def unpack(data):
    """A `schema.ModelT`, to change and `pack` again."""
    return schema.ModelT.InitFromPackedBuf(bytearray(data))


def serialize(nodes, inputs, outputs, initializer=()):
    """The nodes of `initializer`, if any, are subgraph 1."""
    file = _File()
    subgraphs = [file.subgraph(nodes, inputs, outputs)]
    if initializer:
        subgraphs.append(file.subgraph(initializer, [], []))
    codes = [
        _object(schema.OperatorCodeT, builtinCode=code, deprecatedBuiltinCode=min(code, 127))
        for code in (getattr(schema.BuiltinOperator, kind) for kind in file.kinds)
    ]
    return pack(
        _object(
            schema.ModelT, version=3, subgraphs=subgraphs, operatorCodes=codes, buffers=file.buffers
        )
    )
