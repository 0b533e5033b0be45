"""Makes a `Graph` of a `.tflite` file, and refuses one whose operators cannot run in order."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from tinykiln.errors import InputError
from tinykiln.model.graph import c_array, limits, schema, signal
from tinykiln.model.graph.model import Array, Graph, Node, Tensor
from tinykiln.model.graph.names import layer_name, naming_clues, port_name
from tinykiln.model.graph.reader import corrupt, describe_tensor, unpack
from tinykiln.model.graph.stored import SignaturePorts, StoredSubgraph, StoredTensor
from tinykiln.model.graph.variables import resolve_variables
from tinykiln.model.graph.writer import pack

#: The custom operators that accelerators' compilers leave in place of a model's layers, each with
#: the accelerator and the compiler.
_ACCELERATORS = {
    "CUSTOM ethos-u": ("an Arm Ethos-U", "Vela"),
    "CUSTOM edgetpu-custom-op": ("a Coral Edge TPU", "edgetpu_compiler"),
    "CUSTOM NeutronGraph": ("an NXP Neutron NPU", "neutron-converter"),
}


def read(path: str | PathLike[str]) -> Graph:
    """The model in a `.tflite` file, or in C source that has its bytes as an array.

    Any fault in it is an `InputError` that names the file.
    """
    try:
        with Path(path).open("rb") as file:
            limits.FILE_BYTES.enforce(Path(path).stat().st_size)
            data = file.read(limits.FILE_BYTES.most + 1)
        limits.FILE_BYTES.enforce(len(data))
        return parse(_model_in(data, Path(path).suffix))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except InputError as error:
        raise InputError(
            f"{path}: {error.message}", evidence=error.evidence, hint=error.hint
        ) from error


def _model_in(data: bytes, suffix: str) -> bytes:
    """The bytes of the model that a file holds. Those of an unknown file are left to the reader."""
    if not data or data[4:8] == schema.IDENTIFIER:
        return data
    if content := c_array.model_in(data):
        return content
    if suffix.lower() in c_array.SUFFIXES:
        raise InputError(
            "it has no array that holds a TFLite model",
            evidence=["the fifth to eighth bytes of a model are 0x54, 0x46, 0x4c, 0x33"],
            hint="If this file only declares the array, give the one that defines it.",
        )
    return data


def parse(data: bytes, *, limited: bool = True, subgraph: int = 0) -> Graph:
    """The model in the bytes of a `.tflite` file, or another `subgraph`, such as a loop's body.

    The limits on size may be lifted only for a file that this process has just made, such as a
    float graph that is four times as large as the int8 one to which the limits will apply.
    """
    data = bytes(data)
    tally = limits.Tally(enforced=limited)
    stored = unpack(data, tally, subgraph)
    main = stored.subgraphs[0]
    # TFLite Micro needs a dense file. One that calls other subgraphs is converted before that.
    if stored.was_sparse and not any(each.kind in ("IF", "WHILE") for each in main.operations):
        data = pack(stored)
    tensors = signal.with_plain_integers(main, [_tensor(each) for each in main.tensors])
    inputs = _ports(main.inputs, tensors, stored.input_names, "input", tally)
    outputs = _ports(main.outputs, tensors, stored.output_names, "output", tally)
    # Of the names that one output tensor has, the first is given to the layer that makes it.
    output_names = {index: name for name, index in reversed(stored.output_names)}
    nodes = _nodes(main, tensors, output_names, tally)
    _refuse_accelerator_code(nodes)
    _check_order(nodes, inputs.values(), outputs.values())

    def initializer(number: int) -> list[Node]:
        subgraph = stored.subgraphs[number]
        return _nodes(subgraph, [_tensor(each) for each in subgraph.tensors], {}, tally)

    return Graph(resolve_variables(nodes, initializer), inputs, outputs, data, stored.metadata)


def _tensor(stored: StoredTensor) -> Tensor:
    data = _values(stored)
    dtype = stored.dtype if data is None else data.dtype
    initial = None
    if stored.variable:
        # TFLite Micro resets int8 state to its zero point, and any other to zero bytes.
        quantized = dtype == np.int8 and len(stored.zero_points) > 0
        fill = stored.zero_points[0] if quantized else np.int64(0)
        initial = np.full(stored.shape, fill.astype(dtype), dtype)
        data = None
    return Tensor(
        name=stored.name,
        shape=stored.shape,
        dtype=dtype,
        scales=stored.scales,
        zero_points=stored.zero_points,
        quantized_axis=stored.quantized_axis,
        data=data,
        index=stored.index,
        initial=initial,
        is_int4=stored.type == "INT4" and data is not None,
    )


def _values(stored: StoredTensor) -> Array | None:
    """The values of a constant, or None for any other tensor."""
    raw = stored.data
    dtype = stored.dtype
    size = stored.size
    if size > 0 and len(raw) == 0:
        return None
    if stored.type == "INT4":
        # Each byte holds two values, the low half first. Shifting right extends their signs.
        pairs = raw[: (size + 1) // 2].view(np.int8)
        raw = (np.stack([pairs << 4, pairs], axis=1) >> 4).ravel()
        dtype = pairs.dtype
    if dtype.hasobject:
        return np.empty(stored.shape, dtype)
    if len(raw) < size * dtype.itemsize:
        subject = describe_tensor(stored.name, stored.index)
        raise corrupt(f"{subject} has {len(raw)} bytes for {size} values of {dtype}")
    values = raw[: size * dtype.itemsize].view(dtype).reshape(stored.shape)
    return np.require(values, requirements=["ALIGNED"])


def _ports(
    stored: Sequence[StoredTensor],
    tensors: Sequence[Tensor],
    signature: SignaturePorts,
    role: str,
    tally: limits.Tally,
) -> Mapping[str, Tensor]:
    """The inputs or the outputs, each under a name of its own."""
    if not stored:
        raise corrupt(f"it has no {role}")
    # One tensor may be several ports, as an RNN's output and its state are.
    unused_names: dict[int, list[str]] = {}
    for name, index in reversed(signature):
        unused_names.setdefault(index, []).append(name)
    ports: dict[str, Tensor] = {}
    for position, port in enumerate(stored):
        names = unused_names.get(port.index)
        name = names.pop() if names else ""
        tally.add(limits.DESCRIPTION_BYTES, len(port.name) + len(name))
        name = name or port_name(port.name) or f"{role}_{position}"
        while name in ports:
            name += f"_{position}"
        ports[name] = tensors[port.index]
    return ports


def _nodes(
    subgraph: StoredSubgraph,
    tensors: Sequence[Tensor],
    output_names: Mapping[int, str],
    tally: limits.Tally,
) -> list[Node]:
    nodes = []
    for position, operation in enumerate(subgraph.operations):
        inputs = tuple(None if each is None else tensors[each.index] for each in operation.inputs)
        outputs = tuple(tensors[each.index] for each in operation.outputs)
        clues = naming_clues(inputs, outputs)
        tally.add(limits.DESCRIPTION_BYTES, sum(len(clue) for clue in clues))
        name = layer_name(operation.kind, clues)
        if not name and outputs:
            name = output_names.get(operation.outputs[0].index)
        name = name or f"{operation.kind.lower()}_{position}"
        node = Node(operation.kind, name, inputs, outputs, operation.options)
        nodes.append(signal.with_kept_noise(node))
    return nodes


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
    """Refuses a graph in which a tensor is written twice, or read before it has a value."""
    written: set[Tensor] = set()

    def has_value(tensor: Tensor) -> bool:
        return tensor in written or tensor.data is not None or tensor.initial is not None

    def need(tensors: Iterable[Tensor | None]) -> None:
        for tensor in tensors:
            if tensor is not None and not has_value(tensor):
                raise corrupt(f"tensor {tensor.index} is read before it is written")

    def write(tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            if tensor.size > 0 and (tensor in written or tensor.data is not None):
                raise corrupt(f"tensor {tensor.index} gets its value twice")
            written.add(tensor)

    write(inputs)
    for node in nodes:
        # A custom operator may list its scratch memory among its inputs.
        if signal.is_signal(node.kind) or not node.kind.startswith(schema.CUSTOM):
            need(node.inputs)
        write(node.outputs)
    need(outputs)
