"""Writes the tables of a `.tflite` file."""

from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
import tflite

from tinykiln.model.graph import schema, signal
from tinykiln.model.graph.model import Array
from tinykiln.model.graph.stored import (
    SignaturePorts,
    StoredModel,
    StoredOperator,
    StoredSubgraph,
    StoredTensor,
)

#: What the schema asks of constants, so that kernels can load them by words and vectors.
ALIGNMENT = 16
OFFSET_BYTES = 4
#: Old runtimes read an operator's code from a field of one byte, in which this means "too large".
_LAST_BYTE_CODE = tflite.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES


def pack(model: StoredModel) -> bytes:
    """The file's bytes. Equal vectors, such as constants and shapes, are stored once."""
    return _Writer().model(model)


def list_of_tables(builder: flatbuffers.Builder, tables: Sequence[int]) -> int:
    builder.StartVector(OFFSET_BYTES, len(tables), OFFSET_BYTES)
    for table in reversed(tables):
        builder.PrependUOffsetTRelative(table)
    return int(builder.EndVector())


class _Writer:
    """Each of its private methods adds something to the file, and returns where that is."""

    def __init__(self) -> None:
        self._builder = flatbuffers.Builder(1 << 16)
        self._vectors: dict[tuple[str, bytes], int] = {}
        #: The number of each buffer, by its vector. The first is empty by convention.
        self._buffers: dict[int | None, int] = {None: 0}
        #: The number of each operator code, by its kind and version.
        self._codes: dict[tuple[str, int], int] = {}

    def model(self, model: StoredModel) -> bytes:
        subgraphs = self._list([self._subgraph(each) for each in model.subgraphs])
        entries = [self._entry(name, content) for name, content in model.metadata.items()]
        metadata = self._list(entries) if entries else None
        signatures = self._list([self._signature(model)]) if model.output_names else None
        root = self._table(
            "Model",
            Version=schema.VERSION,
            OperatorCodes=self._list([self._code(kind, version) for kind, version in self._codes]),
            Subgraphs=subgraphs,
            Buffers=self._list([self._table("Buffer", Data=data) for data in self._buffers]),
            Metadata=metadata,
            SignatureDefs=signatures,
        )
        self._builder.Finish(root, schema.IDENTIFIER)
        return bytes(self._builder.Output())

    def _table(self, table: str, **fields: object) -> int:
        """Fields that are None, or that have the schema's default value, are left out."""
        getattr(tflite, f"{table}Start")(self._builder)
        for field, value in fields.items():
            if value is not None:
                getattr(tflite, f"{table}Add{field}")(self._builder, value)
        return int(self._builder.EndObject())

    def _list(self, tables: Sequence[int]) -> int:
        return list_of_tables(self._builder, tables)

    def _string(self, text: str | bytes) -> int:
        return int(self._builder.CreateString(text))

    def _vector(self, values: Array) -> int:
        key = (values.dtype.str, values.tobytes())
        if key not in self._vectors:
            if values.dtype == np.uint8:
                self._builder.Prep(ALIGNMENT, values.nbytes)
            self._vectors[key] = self._builder.CreateNumpyVector(values)
        return self._vectors[key]

    def _integers(self, values: Sequence[int]) -> int:
        return self._vector(np.array(values, np.int32))

    def _indices(self, tensors: Sequence[StoredTensor | None]) -> int:
        return self._integers([schema.ABSENT if each is None else each.index for each in tensors])

    def _buffer(self, data: Array) -> int:
        vector = self._vector(data) if data.size else None
        return self._buffers.setdefault(vector, len(self._buffers))

    def _entry(self, name: str, content: bytes) -> int:
        return self._table(
            "Metadata",
            Name=self._string(name),
            Buffer=self._buffer(np.frombuffer(content, np.uint8)),
        )

    def _signature(self, model: StoredModel) -> int:
        return self._table(
            "SignatureDef",
            Inputs=self._ports(model.input_names),
            Outputs=self._ports(model.output_names),
            SignatureKey=self._string("serving_default"),
        )

    def _ports(self, ports: SignaturePorts) -> int:
        tables = [
            self._table("TensorMap", Name=self._string(name), TensorIndex=index)
            for name, index in ports
        ]
        return self._list(tables)

    def _code(self, kind: str, version: int) -> int:
        if kind.startswith(schema.CUSTOM):
            code = tflite.BuiltinOperator.CUSTOM
            custom_code = self._string(kind.removeprefix(schema.CUSTOM))
        else:
            code = schema.code_of(kind)
            custom_code = None
        return self._table(
            "OperatorCode",
            BuiltinCode=code,
            DeprecatedBuiltinCode=min(code, _LAST_BYTE_CODE),
            CustomCode=custom_code,
            Version=version,
        )

    def _subgraph(self, subgraph: StoredSubgraph) -> int:
        return self._table(
            "SubGraph",
            Tensors=self._list([self._tensor(tensor) for tensor in subgraph.tensors]),
            Inputs=self._indices(subgraph.inputs),
            Outputs=self._indices(subgraph.outputs),
            Operators=self._list([self._operator(each) for each in subgraph.operations]),
        )

    def _tensor(self, tensor: StoredTensor) -> int:
        quantization = None
        if tensor.scales.size:
            quantization = self._table(
                "QuantizationParameters",
                Scale=self._vector(tensor.scales),
                ZeroPoint=self._vector(tensor.zero_points),
                QuantizedDimension=tensor.quantized_axis,
            )
        return self._table(
            "Tensor",
            Shape=self._integers(tensor.shape),
            Buffer=self._buffer(tensor.data),
            Name=self._string(tensor.name) if tensor.name else None,
            Quantization=quantization,
            Type=getattr(tflite.TensorType, tensor.type),
            IsVariable=tensor.variable,
        )

    def _operator(self, operation: StoredOperator) -> int:
        table = operation.table
        intermediates = operation.intermediates
        code = (operation.kind, operation.version)
        custom_options = None
        if signal.is_signal(operation.kind):
            content = signal.pack_options(operation.options)
            custom_options = self._vector(np.frombuffer(content, np.uint8))
        return self._table(
            "Operator",
            OpcodeIndex=self._codes.setdefault(code, len(self._codes)),
            Inputs=self._indices(operation.inputs),
            Outputs=self._indices(operation.outputs),
            Intermediates=self._indices(intermediates) if intermediates else None,
            BuiltinOptions=self._options(table, operation.options) if table else None,
            BuiltinOptionsType=getattr(tflite.BuiltinOptions, table or "NONE"),
            CustomOptions=custom_options,
        )

    def _options(self, table: str, options: Mapping[str, Any]) -> int:
        accessors = schema.fields(table)
        fields = {accessors[name]: self._option(name, value) for name, value in options.items()}
        return self._table(table, **fields)

    def _option(self, field: str, value: object) -> object:
        """An absent vector has been read as 0, which the builder leaves out again."""
        if isinstance(value, str):
            return next(code for code, name in schema.ENUMERATIONS[field].items() if name == value)
        if isinstance(value, bytes):
            return self._string(value)
        if isinstance(value, np.ndarray):
            return self._vector(value)
        return value
