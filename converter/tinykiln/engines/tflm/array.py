"""Writes a program as the smallest `.tflite` file that TFLite Micro runs alike."""

from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
import tflite

from tinykiln.engines.tflm.program import OFFLINE_PLAN, Operand, Operation, Program, Subgraph
from tinykiln.model.graph import Array, schema

#: What the schema asks of constants, so that kernels can load them by words and vectors.
_ALIGNMENT = 16
_LAST_BYTE_CODE = tflite.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES


def pack(program: Program) -> bytes:
    """No names, ranges, signatures or unread metadata, and equal vectors stored once."""
    return _Writer().model(program)


class _Writer:
    def __init__(self) -> None:
        self._builder = flatbuffers.Builder(1 << 16)
        self._vectors: dict[tuple[str, bytes], int] = {}
        #: The number of each buffer, by its vector. The first is empty by convention.
        self._buffers: dict[int | None, int] = {None: 0}
        self._kinds: dict[str, int] = {}

    def model(self, program: Program) -> bytes:
        subgraphs = self._list([self._subgraph(each) for each in program.subgraphs])
        metadata = None
        if program.offline_plan is not None:
            name = self._builder.CreateString(OFFLINE_PLAN)
            buffer = self._buffer(program.offline_plan.view(np.uint8))
            metadata = self._list([self._table("Metadata", Name=name, Buffer=buffer)])
        root = self._table(
            "Model",
            Version=3,
            OperatorCodes=self._list([self._code(kind) for kind in self._kinds]),
            Subgraphs=subgraphs,
            Buffers=self._list([self._table("Buffer", Data=data) for data in self._buffers]),
            Metadata=metadata,
        )
        self._builder.Finish(root, b"TFL3")
        return bytes(self._builder.Output())

    def _table(self, table: str, **fields: object) -> int:
        getattr(tflite, f"{table}Start")(self._builder)
        for field, value in fields.items():
            if value is not None:
                getattr(tflite, f"{table}Add{field}")(self._builder, value)
        return int(self._builder.EndObject())

    def _list(self, tables: Sequence[int]) -> int:
        self._builder.StartVector(4, len(tables), 4)
        for table in reversed(tables):
            self._builder.PrependUOffsetTRelative(table)
        return int(self._builder.EndVector())

    def _vector(self, values: Array) -> int:
        key = values.dtype.str, values.tobytes()
        if key not in self._vectors:
            if values.dtype == np.uint8:
                self._builder.Prep(_ALIGNMENT, values.nbytes)
            self._vectors[key] = self._builder.CreateNumpyVector(values)
        return self._vectors[key]

    def _integers(self, values: Sequence[int]) -> int:
        return self._vector(np.array(values, np.int32))

    def _indices(self, operands: Sequence[Operand | None]) -> int:
        return self._integers([operand.index if operand else -1 for operand in operands])

    def _buffer(self, data: Array) -> int:
        vector = self._vector(data) if data.size else None
        return self._buffers.setdefault(vector, len(self._buffers))

    def _code(self, kind: str) -> int:
        code = getattr(tflite.BuiltinOperator, kind)
        return self._table(
            "OperatorCode", BuiltinCode=code, DeprecatedBuiltinCode=min(code, _LAST_BYTE_CODE)
        )

    def _subgraph(self, subgraph: Subgraph) -> int:
        return self._table(
            "SubGraph",
            Tensors=self._list([self._tensor(tensor) for tensor in subgraph.tensors]),
            Inputs=self._indices(subgraph.inputs),
            Outputs=self._indices(subgraph.outputs),
            Operators=self._list([self._operator(each) for each in subgraph.operations]),
        )

    def _tensor(self, tensor: Operand) -> int:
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
            Quantization=quantization,
            Type=getattr(tflite.TensorType, tensor.type),
            IsVariable=tensor.variable,
        )

    def _operator(self, operation: Operation) -> int:
        table = operation.table
        return self._table(
            "Operator",
            OpcodeIndex=self._kinds.setdefault(operation.kind, len(self._kinds)),
            Inputs=self._indices(operation.inputs),
            Outputs=self._indices(operation.outputs),
            BuiltinOptions=self._options(table, operation.options) if table else None,
            BuiltinOptionsType=getattr(tflite.BuiltinOptions, table or "NONE"),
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
            return self._builder.CreateString(value)
        return self._vector(value) if isinstance(value, np.ndarray) else value
