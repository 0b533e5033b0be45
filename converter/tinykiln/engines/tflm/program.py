"""The parts of a `.tflite` file that TFLite Micro reads.

A `Graph` will not do for this: it unpacks 4-bit weights and resolves variables, and leaves out
tensors and operators that the interpreter spends memory on.
"""

import math
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tflite

from tinykiln.errors import InputError
from tinykiln.model.graph import Array, Graph, schema

#: The one metadata entry that the runtime reads: arena offsets that another tool chose.
OFFLINE_PLAN = "OfflineMemoryAllocation"
_PLAN_HEADER_WORDS = 3


@dataclass(frozen=True, eq=False)
class Operand:
    #: Its position in its subgraph.
    index: int
    type: str
    shape: tuple[int, ...]
    #: Empty unless it is a constant.
    data: Array
    scales: Array
    zero_points: Array
    quantized_axis: int
    variable: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * schema.dtype_of(getattr(tflite.TensorType, self.type)).itemsize


@dataclass(frozen=True, eq=False)
class Operation:
    kind: str
    inputs: tuple[Operand | None, ...]
    outputs: tuple[Operand, ...]
    #: The schema's table of the options, if there are any.
    table: str | None
    options: Mapping[str, Any]

    @property
    def operands(self) -> tuple[Operand, ...]:
        return (*filter(None, self.inputs), *self.outputs)


@dataclass(frozen=True)
class Subgraph:
    tensors: tuple[Operand, ...]
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    operations: tuple[Operation, ...]


@dataclass(frozen=True)
class Program:
    #: The main one, and then those that it calls to initialize variables.
    subgraphs: tuple[Subgraph, ...]
    offline_plan: Array | None

    @property
    def operations(self) -> Iterator[Operation]:
        return (each for subgraph in self.subgraphs for each in subgraph.operations)

    @property
    def offline_offsets(self) -> Mapping[Operand, int]:
        if self.offline_plan is None:
            return {}
        offsets = self.offline_plan[_PLAN_HEADER_WORDS:].tolist()
        pairs = zip(self.subgraphs[0].tensors, offsets, strict=True)
        return {tensor: offset for tensor, offset in pairs if offset >= 0}


def program_of(graph: Graph) -> Program:
    """The reader has vetted all that this looks at, and other signatures' subgraphs stay behind."""
    model = tflite.Model.GetRootAs(graph.source)
    main = _subgraph(graph.source, model, 0)
    numbers = {0: 0}

    def renumbered(operation: Operation) -> Operation:
        if operation.kind != "CALL_ONCE":
            return operation
        number = numbers.setdefault(operation.options.get("init_subgraph_index", 0), len(numbers))
        return replace(operation, options={"init_subgraph_index": number})

    main = replace(main, operations=tuple(map(renumbered, main.operations)))
    try:
        called = [_subgraph(graph.source, model, index) for index in numbers if index]
    except (struct.error, TypeError, ValueError, IndexError) as error:
        # The reader has no use for an initializer's inputs and outputs.
        raise InputError("the subgraph that initializes the model's state is corrupt") from error
    return Program((main, *called), None if called else _offline_plan(graph, len(main.tensors)))


def _offline_plan(graph: Graph, tensors: int) -> Array | None:
    """A plan that is for other tensors than these is dropped: the interpreter makes its own."""
    content = graph.metadata.get(OFFLINE_PLAN, b"")
    if len(content) != 4 * (_PLAN_HEADER_WORDS + tensors):
        return None
    words = np.frombuffer(content, "<i4")
    return words if words[_PLAN_HEADER_WORDS - 1] == tensors and words.min() >= -1 else None


def _vector(value: Array | int) -> Array:
    """The generated accessors give 0 for a vector that is absent."""
    return np.zeros(0, np.int32) if isinstance(value, int) else value


def _subgraph(source: bytes, model: Any, index: int) -> Subgraph:
    table = model.Subgraphs(index)
    tensors = tuple(
        _operand(source, model, table.Tensors(at), at) for at in range(table.TensorsLength())
    )

    def pick(indices: Array | int) -> tuple[Operand, ...]:
        return tuple(tensors[at] for at in _vector(indices))

    def operation(operator: Any) -> Operation:
        code = model.OperatorCodes(operator.OpcodeIndex())
        options = schema.options_of(operator)
        return Operation(
            schema.KINDS[max(code.BuiltinCode(), code.DeprecatedBuiltinCode())],
            tuple(None if at < 0 else tensors[at] for at in _vector(operator.InputsAsNumpy())),
            pick(operator.OutputsAsNumpy()),
            schema.OPTION_TABLES[operator.BuiltinOptionsType()] if options else None,
            options,
        )

    operations = tuple(operation(table.Operators(at)) for at in range(table.OperatorsLength()))
    return Subgraph(tensors, pick(table.InputsAsNumpy()), pick(table.OutputsAsNumpy()), operations)


def _operand(source: bytes, model: Any, table: Any, index: int) -> Operand:
    buffer, quantization = model.Buffers(table.Buffer()), table.Quantization()
    data = _vector(buffer.DataAsNumpy())
    if buffer.Offset() > 1:
        # TFLite Micro cannot find constants that are stored behind the flatbuffer.
        data = np.frombuffer(source, np.uint8)[buffer.Offset() :][: buffer.Size()]
    scales = zero_points = _vector(0)
    if quantization and quantization.ScaleLength() and quantization.ZeroPointLength():
        scales, zero_points = quantization.ScaleAsNumpy(), quantization.ZeroPointAsNumpy()
    return Operand(
        index,
        schema.TYPES.get(table.Type(), "VARIANT"),
        tuple(_vector(table.ShapeAsNumpy()).tolist()),
        data,
        scales,
        # Older releases read a zero point for each scale, however many there are.
        np.resize(zero_points, len(scales)),
        quantization.QuantizedDimension() if quantization else 0,
        bool(table.IsVariable()),
    )
