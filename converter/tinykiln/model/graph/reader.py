"""Reads the tables of a `.tflite` file, and trusts nothing in them."""

import math
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tflite

from tinykiln.errors import InputError
from tinykiln.model.graph import limits, schema, signal, sparse
from tinykiln.model.graph.model import Array
from tinykiln.model.graph.stored import (
    SignaturePorts,
    StoredModel,
    StoredOperator,
    StoredSubgraph,
    StoredTensor,
)

_AGAIN = "Copy or convert the model again."
_LONGEST_QUOTED_NAME = 80


def unpack(data: bytes, tally: limits.Tally, subgraph: int = 0) -> StoredModel:
    """Reads one subgraph, by default the main one, and those that initialize its variables."""
    tally.check(limits.FILE_BYTES, len(data))
    if not data:
        raise InputError("the model is empty", hint=_AGAIN)
    if data[4:8] != schema.IDENTIFIER:
        raise InputError(
            "not a TFLite model",
            evidence=[f"it starts with {data[:24]!r}"],
            hint="Give a .tflite, .keras, .h5 or .onnx file, or C source with a model's array.",
        )
    try:
        return _GraphReader(data, tally).model(subgraph)
    except (struct.error, TypeError, ValueError) as error:
        # These are how the flatbuffers package reports an offset that leaves the file.
        raise corrupt(f"it points outside its {len(data):,} bytes") from error


def corrupt(cause: str) -> InputError:
    return InputError("the model is truncated or corrupt", evidence=[cause], hint=_AGAIN)


def describe_tensor(name: str, index: int) -> str:
    """What messages call a tensor."""
    return f"tensor '{name[:_LONGEST_QUOTED_NAME]}'" if name else f"tensor {index}"


def _vector(value: Array | int) -> Array:
    """The generated accessors give 0 for a vector that is absent."""
    return np.zeros(0, np.int32) if isinstance(value, int) else value


def _within(index: int, count: int, what: str) -> int:
    if not 0 <= index < count:
        raise corrupt(f"it refers to {what} {index}, and has {count}")
    return index


class _GraphReader:
    def __init__(self, data: bytes, tally: limits.Tally) -> None:
        self._data = data
        self._model = tflite.Model.GetRootAs(data)
        self._tally = tally
        self._was_sparse = False

    def model(self, subgraph: int) -> StoredModel:
        version = self._model.Version()
        if version != schema.VERSION:
            raise corrupt(f"its schema version is {version}, not {schema.VERSION}")
        main = self._subgraph(subgraph)
        # The subgraphs that are kept are numbered again, in the order in which they are called.
        new_numbers = {subgraph: 0}
        operations = []
        for operation in main.operations:
            if operation.kind == "CALL_ONCE":
                old_number = operation.options.get("init_subgraph_index", 0)
                number = new_numbers.setdefault(old_number, len(new_numbers))
                operation = replace(operation, options={"init_subgraph_index": number})
            operations.append(operation)
        main = replace(main, operations=tuple(operations))
        called = [self._subgraph(number) for number in new_numbers if number != subgraph]
        input_names, output_names = self._signature(subgraph)
        subgraphs = (main, *called)
        return StoredModel(subgraphs, self._metadata(), input_names, output_names, self._was_sparse)

    def _text(self, raw: bytes | None) -> str:
        raw = raw or b""
        self._tally.add(limits.DESCRIPTION_BYTES, len(raw))
        return raw.decode(errors="replace")

    def _tables(self, entry: Callable[[int], Any], count: int, limit: limits.Limit) -> list[Any]:
        """A vector of tables, whose length is checked before any of them is read."""
        self._tally.add(limit, count)
        return [entry(position) for position in range(count)]

    def _buffer(self, index: int) -> Array:
        buffer = self._model.Buffers(_within(index, self._model.BuffersLength(), "buffer"))
        # A large model keeps its constants behind the flatbuffer. Offsets 0 and 1 mean none.
        if buffer.Offset() > 1:
            return np.frombuffer(self._data, np.uint8)[buffer.Offset() :][: buffer.Size()]
        return _vector(buffer.DataAsNumpy())

    def _metadata(self) -> Mapping[str, bytes]:
        model = self._model
        entries = {}
        for entry in self._tables(model.Metadata, model.MetadataLength(), limits.TENSORS):
            content = self._buffer(entry.Buffer())
            self._tally.add(limits.DESCRIPTION_BYTES, len(content))
            entries[self._text(entry.Name())] = content.tobytes()
        return entries

    def _signature(self, subgraph: int) -> tuple[SignaturePorts, SignaturePorts]:
        def ports(entry: Callable[[int], Any], count: int) -> SignaturePorts:
            tables = self._tables(entry, count, limits.OPERANDS)
            return [(self._text(port.Name()), port.TensorIndex()) for port in tables]

        count = self._model.SignatureDefsLength()
        for signature in self._tables(self._model.SignatureDefs, count, limits.OPERANDS):
            if signature.SubgraphIndex() == subgraph:
                inputs = ports(signature.Inputs, signature.InputsLength())
                outputs = ports(signature.Outputs, signature.OutputsLength())
                return inputs, outputs
        return (), ()

    def _subgraph(self, index: int) -> StoredSubgraph:
        table = self._model.Subgraphs(_within(index, self._model.SubgraphsLength(), "subgraph"))
        tensor_tables = self._tables(table.Tensors, table.TensorsLength(), limits.TENSORS)
        tensors = tuple(self._tensor(each, at) for at, each in enumerate(tensor_tables))
        inputs = self._operands(table.InputsAsNumpy(), tensors)
        outputs = self._operands(table.OutputsAsNumpy(), tensors)
        operator_tables = self._tables(table.Operators, table.OperatorsLength(), limits.OPERATORS)
        operations = tuple(self._operator(each, tensors) for each in operator_tables)
        subgraph = StoredSubgraph(tensors, inputs, outputs, operations)
        return sparse.without_densify(subgraph) if self._was_sparse else subgraph

    def _indices(self, vector: Array | int) -> list[int]:
        indices = _vector(vector)
        self._tally.add(limits.OPERANDS, len(indices))
        return [int(index) for index in indices]

    def _operands(
        self, vector: Array | int, tensors: Sequence[StoredTensor]
    ) -> tuple[StoredTensor, ...]:
        return tuple(_look_up(tensors, index) for index in self._indices(vector))

    def _tensor(self, table: Any, index: int) -> StoredTensor:
        name = self._text(table.Name())
        subject = describe_tensor(name, index)
        dimensions = _vector(table.ShapeAsNumpy())
        self._tally.check(limits.RANK, len(dimensions), subject)
        shape: tuple[int, ...] = tuple(dimensions.tolist())
        if min(shape, default=0) < 0:
            raise InputError(
                f"{subject} has a free dimension: {shape}",
                hint="Convert the model with a fixed input shape and a batch of 1.",
            )
        scales, zero_points, axis = self._quantization(table.Quantization(), subject)
        # An empty dimension does not excuse the others from the limits.
        size = math.prod(max(dimension, 1) for dimension in shape)
        self._tally.add(limits.ALL_VALUES, size)
        data = self._buffer(table.Buffer())
        variable = bool(table.IsVariable())
        if variable or (len(data) == 0 and 0 not in shape):
            self._tally.check(limits.COMPUTED_VALUES, size, subject)
        kind = schema.TYPES.get(table.Type(), "VARIANT")
        tensor = StoredTensor(index, name, kind, shape, data, scales, zero_points, axis, variable)
        if table.Sparsity() is None:
            return tensor
        self._was_sparse = True
        self._tally.add(limits.FILE_BYTES, size * tensor.dtype.itemsize)
        try:
            return sparse.dense(tensor, table.Sparsity())
        except ValueError as error:
            raise corrupt(f"{subject} is sparse, and {error}") from error

    def _quantization(self, table: Any, subject: str) -> tuple[Array, Array, int]:
        """The scales, a zero point for each, and the axis along which they apply."""
        if table is None:
            return np.zeros(0, np.float32), np.zeros(0, np.int64), 0
        if table.DetailsType():
            raise InputError(
                f"{subject} has custom or block-wise quantization",
                hint="Quantize the float model with `tinykiln convert`.",
            )
        scales = _vector(table.ScaleAsNumpy())
        zero_points = _vector(table.ZeroPointAsNumpy())
        self._tally.add(limits.DESCRIPTION_BYTES, scales.nbytes + zero_points.nbytes)
        if len(scales) == 0 or len(zero_points) == 0:
            return self._quantization(None, subject)
        if len(zero_points) not in (1, len(scales)):
            raise corrupt(f"{subject} has {len(scales)} scales and {len(zero_points)} zero points")
        return scales.copy(), np.resize(zero_points, len(scales)), table.QuantizedDimension()

    def _operator(self, table: Any, tensors: Sequence[StoredTensor]) -> StoredOperator:
        kind = self._kind(table.OpcodeIndex())
        options = schema.options_of(table)
        for value in options.values():
            if isinstance(value, bytes):
                self._tally.add(limits.DESCRIPTION_BYTES, len(value))
        inputs = tuple(
            None if index == schema.ABSENT else _look_up(tensors, index)
            for index in self._indices(table.InputsAsNumpy())
        )
        outputs = self._operands(table.OutputsAsNumpy(), tensors)
        if signal.is_signal(kind):
            content = _vector(table.CustomOptionsAsNumpy()).data.cast("B")
            return StoredOperator(kind, inputs, outputs, None, signal.unpack_options(content))
        options_table = schema.OPTION_TABLES[table.BuiltinOptionsType()] if options else None
        return StoredOperator(kind, inputs, outputs, options_table, options)

    def _kind(self, index: int) -> str:
        count = self._model.OperatorCodesLength()
        table = self._model.OperatorCodes(_within(index, count, "operator code"))
        code = max(table.BuiltinCode(), table.DeprecatedBuiltinCode())
        if code == tflite.BuiltinOperator.CUSTOM:
            return schema.CUSTOM + self._text(table.CustomCode())[:_LONGEST_QUOTED_NAME]
        return schema.KINDS.get(code, f"OPERATOR_{code}")


def _look_up(tensors: Sequence[StoredTensor], index: int) -> StoredTensor:
    return tensors[_within(index, len(tensors), "tensor")]
