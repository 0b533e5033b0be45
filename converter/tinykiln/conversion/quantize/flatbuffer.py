"""Graphs to and from `.tflite`, for editing. A node's options are the schema's own table."""

from collections.abc import Mapping
from typing import Any

import flatbuffers
import numpy as np
from tensorflow.lite.python import schema_py_generated as schema

from tinykiln.model.graph import Array, Graph, Node, Tensor
from tinykiln.model.graph.names import layer_name
from tinykiln.model.graph.schema import KINDS, TYPES, dtype_of

FLOAT = np.dtype(np.float32)

#: Desktop TFLite looks an operator up by version. TFLite Micro does not.
_VERSIONS = {"BROADCAST_TO": 3, "CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 5}


def options(table: str, **fields: Any) -> Mapping[str, Any]:
    """The options of a new node."""
    result = getattr(schema, f"{table}OptionsT")()
    vars(result).update(fields)
    return {"table": result}


def constant(values: Any, dtype: Any = FLOAT) -> Tensor:
    data = np.asarray(values, dtype)
    return Tensor("", data.shape, data.dtype, data=data)


def scope_of(node: Node) -> str | None:
    tensors = (*node.outputs[:1], *(t for t in node.inputs if t and t.data is not None))
    return layer_name(node.kind, (tensor.name for tensor in tensors))


def read(content: bytes) -> Graph:
    """The converter's output. Inputs and outputs go by the names of their tensors."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    main = model.subgraphs[0]
    tensors = [_read_tensor(table, model.buffers[table.buffer].data) for table in main.tensors]
    nodes = []
    for op in main.operators or ():
        code = model.operatorCodes[op.opcodeIndex]
        kind = KINDS.get(max(code.builtinCode, code.deprecatedBuiltinCode), "CUSTOM")
        kind = (code.customCode or b"").decode() or kind
        inputs = tuple(None if index < 0 else tensors[index] for index in op.inputs)
        outputs = tuple(tensors[index] for index in op.outputs)
        nodes.append(Node(kind, "", inputs, outputs, {"table": op.builtinOptions}))
    sources = {tensors[index].name: tensors[index] for index in main.inputs}
    targets = {str(position): tensors[index] for position, index in enumerate(main.outputs)}
    return Graph(tuple(nodes), sources, targets, content)


def _read_tensor(table: Any, raw: Array | None) -> Tensor:
    shape = () if table.shape is None else tuple(map(int, table.shape))
    name, dtype, scaling = (
        table.name.decode(),
        dtype_of(TYPES.get(table.type, "")),
        table.quantization,
    )
    data = None if raw is None or dtype.hasobject else raw.view(dtype).reshape(shape)
    if scaling is None or scaling.scale is None:
        return Tensor(name, shape, dtype, data=data)
    return Tensor(
        name, shape, dtype, scaling.scale, scaling.zeroPoint, scaling.quantizedDimension, data
    )


class _AlignedBuffer(schema.BufferT):  # type: ignore[misc]
    def Pack(self, builder: Any) -> Any:  # noqa: N802
        # The schema asks for this, and the generated Python does not see to it.
        builder.Prep(16, len(self.data))
        return super().Pack(builder)


def write(graph: Graph) -> tuple[bytes, Mapping[Tensor, int]]:
    """The file, and where each tensor is in it. Equal constants share their bytes."""
    names = {tensor: name for name, tensor in (*graph.outputs.items(), *graph.inputs.items())}
    for node in graph.nodes:
        # In this form, a reader finds the layer's name as it does in any other file.
        names.update(dict.fromkeys(node.outputs, f"{node.name}/{node.kind}"))
    used = (t for node in graph.nodes for t in (*node.inputs, *_inner(node), *node.outputs) if t)
    tensors = dict.fromkeys((*graph.inputs.values(), *used, *graph.outputs.values()))
    indices = {tensor: index for index, tensor in enumerate(tensors)}
    buffers = {b"": 0}
    kinds = list(dict.fromkeys(node.kind for node in graph.nodes))

    def buffer(content: bytes) -> int:
        return buffers.setdefault(content, len(buffers))

    def positions(group: Any) -> list[int]:
        return [indices[tensor] if tensor else -1 for tensor in group]

    def ports(group: Mapping[str, Tensor]) -> list[Any]:
        return [schema.TensorMapT(name, indices[tensor]) for name, tensor in group.items()]

    main = schema.SubGraphT(
        tensors=[
            _tensor(t, names.get(t, ""), buffer(b"" if t.data is None else t.data.tobytes()))
            for t in tensors
        ],
        inputs=positions(graph.inputs.values()),
        outputs=positions(graph.outputs.values()),
        operators=[
            schema.OperatorT(
                opcodeIndex=kinds.index(node.kind),
                inputs=positions(node.inputs),
                outputs=positions(node.outputs),
                intermediates=positions(_inner(node)) or None,
                builtinOptions=(table := node.options.get("table")),
                builtinOptionsType=getattr(schema.BuiltinOptions, type(table).__name__[:-1], 0),
            )
            for node in graph.nodes
        ],
        name="main",
    )
    model = schema.ModelT(
        version=3,
        operatorCodes=list(map(_operator_code, kinds)),
        subgraphs=[main],
        description="tinykiln",
        metadata=[schema.MetadataT(key, buffer(value)) for key, value in graph.metadata.items()],
        signatureDefs=[
            schema.SignatureDefT(ports(graph.inputs), ports(graph.outputs), "serving_default")
        ],
    )
    contents = [np.frombuffer(content, np.uint8) for content in buffers]
    model.buffers = [schema.BufferT(), *map(_AlignedBuffer, contents[1:])]
    builder = flatbuffers.Builder(sum(map(len, buffers)) + 1024)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output()), indices


def _inner(node: Node) -> tuple[Tensor, ...]:
    return tuple(node.options.get("intermediates", ()))


def _tensor(tensor: Tensor, name: str, buffer: int) -> Any:
    table = schema.TensorT(
        shape=list(tensor.shape),
        type=getattr(schema.TensorType, tensor.dtype.name.upper(), schema.TensorType.VARIANT),
        buffer=buffer,
        name=name,
        isVariable=tensor.initial is not None,
    )
    if len(tensor.scales) and tensor.dtype != FLOAT:
        table.quantization = schema.QuantizationParametersT(
            scale=tensor.scales.astype(np.float32),
            zeroPoint=tensor.zero_points.astype(np.int64),
            quantizedDimension=tensor.quantized_axis,
        )
    return table


def _operator_code(kind: str) -> Any:
    custom = schema.BuiltinOperator.CUSTOM
    code = getattr(schema.BuiltinOperator, kind, custom)
    return schema.OperatorCodeT(
        deprecatedBuiltinCode=min(code, 127),
        builtinCode=code,
        customCode=kind if code == custom else None,
        version=_VERSIONS.get(kind, 1),
    )
