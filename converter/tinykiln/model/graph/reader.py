"""Reads a `.tflite` file, and trusts nothing in it."""

import math
import struct
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import tflite

from tinykiln.errors import InputError
from tinykiln.model.graph import limits, schema
from tinykiln.model.graph.model import Array, Graph, Node, Tensor
from tinykiln.model.graph.names import layer_name, port_name
from tinykiln.model.graph.variables import resolve_variables

#: A signature's names by tensor index, last first. An RNN's output and state are one tensor.
_Names = dict[int, list[str]]

_SCHEMA_VERSION = 3
_AGAIN = "Copy or convert the model again."
#: The custom operators that accelerators' compilers leave in place of a model's layers, each with
#: the accelerator and the compiler.
_ACCELERATORS = {
    "CUSTOM ethos-u": ("an Arm Ethos-U", "Vela"),
    "CUSTOM edgetpu-custom-op": ("a Coral Edge TPU", "edgetpu_compiler"),
    "CUSTOM NeutronGraph": ("an NXP Neutron NPU", "neutron-converter"),
}


def read(path: str | PathLike[str]) -> Graph:
    """The model in a file. Any fault in it is an `InputError` that names the file."""
    try:
        with Path(path).open("rb") as file:
            limits.FILE_BYTES.enforce(Path(path).stat().st_size)
            return parse(file.read(limits.FILE_BYTES.most + 1))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except InputError as error:
        raise InputError(
            f"{path}: {error.message}", evidence=error.evidence, hint=error.hint
        ) from error


def parse(data: bytes) -> Graph:
    """The model in the bytes of a `.tflite` file."""
    limits.FILE_BYTES.enforce(len(data))
    if not data:
        raise InputError("the model is empty", hint=_AGAIN)
    if data[4:8] != b"TFL3":
        raise InputError(
            "not a TFLite model",
            evidence=[f"it starts with {data[:24]!r}"],
            hint="Give a .tflite file, or make one from a Keras model with `tinykiln convert`.",
        )
    try:
        return _Reader(bytes(data)).graph()
    except (struct.error, TypeError, ValueError) as error:
        # These are how the flatbuffers package reports an offset that leaves the file.
        raise _corrupt(f"it points outside its {len(data):,} bytes") from error


def _corrupt(cause: str) -> InputError:
    return InputError("the model is truncated or corrupt", evidence=[cause], hint=_AGAIN)


def _vector(value: Array | int) -> Array:
    """The generated accessors give 0 for a vector that is absent."""
    return np.zeros(0, np.int32) if isinstance(value, int) else value


def _within(index: int, count: int, what: str) -> int:
    if not 0 <= index < count:
        raise _corrupt(f"it refers to {what} {index}, and has {count}")
    return index


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._model = tflite.Model.GetRootAs(data)
        # Tables can share their contents, so a small file can describe a great deal.
        self._totals: Counter[limits.Limit] = Counter()

    def graph(self) -> Graph:
        if (version := self._model.Version()) != _SCHEMA_VERSION:
            raise _corrupt(f"its schema version is {version}, not {_SCHEMA_VERSION}")
        main = self._subgraph(0)
        tensors = self._tensors(main)
        input_names, output_names = self._signature()
        owners = {index: names[-1] for index, names in output_names.items()}
        inputs = self._ports(main.InputsAsNumpy(), tensors, input_names, "input")
        outputs = self._ports(main.OutputsAsNumpy(), tensors, output_names, "output")
        nodes = self._nodes(main, tensors, owners)
        _refuse_accelerator_code(nodes)
        _check_order(nodes, inputs.values(), outputs.values())
        nodes = resolve_variables(nodes, self._initializer)
        return Graph(nodes, inputs, outputs, self._data, self._metadata())

    def _count(self, limit: limits.Limit, count: int) -> None:
        self._totals[limit] += count
        limit.enforce(self._totals[limit])

    def _text(self, raw: bytes | None) -> str:
        self._count(limits.DESCRIPTION_BYTES, len(raw or b""))
        return (raw or b"").decode(errors="replace")

    def _subgraph(self, index: int) -> Any:
        return self._model.Subgraphs(_within(index, self._model.SubgraphsLength(), "subgraph"))

    def _buffer(self, index: int) -> Array:
        buffer = self._model.Buffers(_within(index, self._model.BuffersLength(), "buffer"))
        if buffer.Offset() > 1:
            return np.frombuffer(self._data, np.uint8)[buffer.Offset() :][: buffer.Size()]
        return _vector(buffer.DataAsNumpy())

    def _metadata(self) -> Mapping[str, bytes]:
        self._count(limits.TENSORS, count := self._model.MetadataLength())
        entries = {}
        for entry in map(self._model.Metadata, range(count)):
            content = self._buffer(entry.Buffer())
            self._count(limits.DESCRIPTION_BYTES, len(content))
            entries[self._text(entry.Name())] = content.tobytes()
        return entries

    def _initializer(self, index: int) -> Sequence[Node]:
        subgraph = self._subgraph(index)
        return self._nodes(subgraph, self._tensors(subgraph), {})

    def _signature(self) -> tuple[_Names, _Names]:
        def names(entry: Any, count: int) -> _Names:
            self._count(limits.OPERANDS, count)
            found: _Names = {}
            for port in map(entry, reversed(range(count))):
                found.setdefault(port.TensorIndex(), []).append(self._text(port.Name()))
            return found

        self._count(limits.OPERANDS, count := self._model.SignatureDefsLength())
        for signature in map(self._model.SignatureDefs, range(count)):
            if signature.SubgraphIndex() == 0:
                inputs = names(signature.Inputs, signature.InputsLength())
                return inputs, names(signature.Outputs, signature.OutputsLength())
        return {}, {}

    def _indices(self, vector: Array | int) -> list[int]:
        self._count(limits.OPERANDS, len(_vector(vector)))
        return [int(index) for index in _vector(vector)]

    def _ports(
        self, vector: Array | int, tensors: Sequence[Tensor], names: _Names, role: str
    ) -> Mapping[str, Tensor]:
        ports: dict[str, Tensor] = {}
        for position, index in enumerate(self._indices(vector)):
            tensor = tensors[_within(index, len(tensors), "tensor")]
            name = (names.get(index) or [""]).pop()
            self._count(limits.DESCRIPTION_BYTES, len(tensor.name) + len(name))
            name = name or port_name(tensor.name) or f"{role}_{position}"
            while name in ports:
                name += f"_{position}"
            ports[name] = tensor
        if not ports:
            raise _corrupt(f"it has no {role}")
        return ports

    def _tensors(self, subgraph: Any) -> Sequence[Tensor]:
        self._count(limits.TENSORS, count := subgraph.TensorsLength())
        return [self._tensor(subgraph.Tensors(index), index) for index in range(count)]

    def _tensor(self, table: Any, index: int) -> Tensor:
        name = self._text(table.Name())
        subject = f"tensor '{name[:80]}'" if name else f"tensor {index}"
        dimensions = _vector(table.ShapeAsNumpy())
        limits.RANK.enforce(len(dimensions), subject)
        shape: tuple[int, ...] = tuple(dimensions.tolist())
        if min(shape, default=0) < 0:
            raise InputError(
                f"{subject} has a free dimension: {shape}",
                hint="Convert the model with a fixed input shape and a batch of 1.",
            )
        scales, zero_points, axis = self._quantization(table.Quantization(), subject)
        if table.Sparsity() is not None:
            raise InputError(f"{subject} is sparse", hint="Convert the model without sparsity.")
        size = math.prod(max(dimension, 1) for dimension in shape)
        self._count(limits.ALL_VALUES, size)
        data = self._constant(table, shape, subject)
        dtype = schema.dtype_of(table.Type()) if data is None else data.dtype
        initial = None
        if data is None or table.IsVariable():
            limits.COMPUTED_VALUES.enforce(size, subject)
        if table.IsVariable():
            # TFLite Micro resets int8 state to its zero point, and any other to zero bytes.
            fill = zero_points[:1].sum() if dtype == np.int8 else np.int64(0)
            data, initial = None, np.full(shape, fill.astype(dtype), dtype)
        return Tensor(name, shape, dtype, scales, zero_points, axis, data, index, initial)

    def _quantization(self, table: Any, subject: str) -> tuple[Array, Array, int]:
        if table is None:
            return np.zeros(0, np.float32), np.zeros(0, np.int64), 0
        if table.DetailsType():
            raise InputError(
                f"{subject} has custom or block-wise quantization",
                hint="Convert the Keras model with `tinykiln convert`.",
            )
        scales, zero_points = _vector(table.ScaleAsNumpy()), _vector(table.ZeroPointAsNumpy())
        self._count(limits.DESCRIPTION_BYTES, scales.nbytes + zero_points.nbytes)
        if not len(scales) or not len(zero_points):
            return self._quantization(None, subject)
        if len(zero_points) not in (1, len(scales)):
            raise _corrupt(f"{subject} has {len(scales)} scales and {len(zero_points)} zero points")
        return scales.copy(), np.resize(zero_points, len(scales)), table.QuantizedDimension()

    def _constant(self, table: Any, shape: tuple[int, ...], subject: str) -> Array | None:
        raw, size = self._buffer(table.Buffer()), math.prod(shape)
        dtype = schema.dtype_of(table.Type())
        if size and not len(raw):
            return None
        if table.Type() == tflite.TensorType.INT4:
            packed = raw[: (size + 1) // 2].view(np.int8)
            raw, dtype = (np.stack([packed << 4, packed], axis=1) >> 4).ravel(), packed.dtype
        if dtype.hasobject:
            return np.empty(shape, dtype)
        if len(raw) < size * dtype.itemsize:
            raise _corrupt(f"{subject} has {len(raw)} bytes for {size} values of {dtype}")
        return np.require(raw[: size * dtype.itemsize].view(dtype).reshape(shape), None, "A")

    def _nodes(
        self, subgraph: Any, tensors: Sequence[Tensor], output_names: Mapping[int, str]
    ) -> Sequence[Node]:
        def tensor(index: int) -> Tensor:
            return tensors[_within(index, len(tensors), "tensor")]

        self._count(limits.OPERATORS, count := subgraph.OperatorsLength())
        nodes = []
        for position, table in enumerate(map(subgraph.Operators, range(count))):
            kind, options = self._kind(table.OpcodeIndex()), schema.options_of(table)
            sources, targets = map(self._indices, (table.InputsAsNumpy(), table.OutputsAsNumpy()))
            inputs = tuple(None if index == -1 else tensor(index) for index in sources)
            outputs = tuple(map(tensor, targets))
            constants = [each for each in inputs[:3] if each and each.data is not None]
            clues = [each.name for each in (*outputs[:1], *reversed(constants))]
            texts = [*clues, *(value for value in options.values() if isinstance(value, bytes))]
            self._count(limits.DESCRIPTION_BYTES, sum(map(len, texts)))
            name = layer_name(kind, clues) or (output_names.get(targets[0]) if targets else None)
            nodes.append(Node(kind, name or f"{kind.lower()}_{position}", inputs, outputs, options))
        return nodes

    def _kind(self, index: int) -> str:
        count = self._model.OperatorCodesLength()
        table = self._model.OperatorCodes(_within(index, count, "operator code"))
        code = max(table.BuiltinCode(), table.DeprecatedBuiltinCode())
        if code == tflite.BuiltinOperator.CUSTOM:
            return f"CUSTOM {self._text(table.CustomCode())[:80]}"
        return schema.KINDS.get(code, f"OPERATOR_{code}")


def _refuse_accelerator_code(nodes: Iterable[Node]) -> None:
    for node in nodes:
        if node.kind in _ACCELERATORS:
            accelerator, compiler = _ACCELERATORS[node.kind]
            raise InputError(
                f"the model was compiled for {accelerator}, and tinykiln runs models on the CPU",
                evidence=[f"its layers were replaced by the operator {node.kind}"],
                hint=f"Give the .tflite file that went into {compiler}.",
            )


def _check_order(
    nodes: Iterable[Node], inputs: Iterable[Tensor], outputs: Iterable[Tensor]
) -> None:
    """No tensor is written twice, or read before it has a value."""
    written: set[Tensor] = set()

    def has_value(tensor: Tensor) -> bool:
        return tensor in written or tensor.data is not None or tensor.initial is not None

    def need(tensors: Iterable[Tensor | None]) -> None:
        for tensor in tensors:
            if tensor and not has_value(tensor):
                raise _corrupt(f"tensor {tensor.index} is read before it is written")

    def write(tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            if tensor.size and (tensor in written or tensor.data is not None):
                raise _corrupt(f"tensor {tensor.index} gets its value twice")
            written.add(tensor)

    write(inputs)
    for node in nodes:
        # A custom operator may list its scratch memory among its inputs.
        if not node.kind.startswith("CUSTOM "):
            need(node.inputs)
        write(node.outputs)
    need(outputs)
