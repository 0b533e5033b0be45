"""Reads an ONNX file and the weights that it keeps beside itself, within the limits on size."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, NodeProto, TensorProto, inliner, version_converter

from tinykiln.conversion import importers
from tinykiln.conversion.onnx.topology import all_nodes, names_read, needed_nodes, subgraphs
from tinykiln.conversion.runtimes import explained
from tinykiln.errors import InputError
from tinykiln.model.graph import limits

CORRUPT = importers.ONNX.after_a_crash
#: The names of ONNX's own set of operators.
STANDARD_DOMAINS = ("", "ai.onnx")
#: ONNX Runtime has no kernels for an older operator set, so such a model is brought up to this.
_OLDEST_OPSET = 7
_UPGRADED_OPSET = 9
#: A model in an older format must list its weights among its inputs.
_OLDEST_FORMAT = 4


class LoadedModel(NamedTuple):
    """A model that holds all its weights, calls no functions, and has no node that is unused."""

    proto: ModelProto
    #: The files that its weights were read from.
    weight_files: tuple[Path, ...]


def load(path: Path, name: str) -> LoadedModel:
    tally = limits.Tally()
    try:
        tally.add(limits.FILE_BYTES, path.stat().st_size)
        model = ModelProto.FromString(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from error
    except (DecodeError, UnicodeDecodeError) as error:
        raise _not_whole(name) from error
    # The list of operator sets follows the graph, so a file that is cut between the two parses.
    if not (model.graph.output and model.opset_import):
        raise _not_whole(name)
    with explained(f"cannot make sense of {name}", CORRUPT):
        _check_size(model)
        files = {
            _read_weights(tensor, path.parent, name, tally)
            for tensor in _tensors(model)
            if tensor.data_location == TensorProto.EXTERNAL
        }
        if model.functions:
            model = inliner.inline_local_functions(model)
        if 0 < opset_of(model) < _OLDEST_OPSET:
            model = _upgraded(model, name)
        _simplify(model)
    limits.PORTS.enforce(len(model.graph.input) + len(model.graph.output))
    return LoadedModel(model, tuple(sorted(files)))


def opset_of(model: ModelProto, domain: str = "") -> int:
    """The version of a set of operators that the model uses, or 0 if it does not use that set."""
    names = STANDARD_DOMAINS if domain in STANDARD_DOMAINS else (domain,)
    return max((each.version for each in model.opset_import if each.domain in names), default=0)


def _upgraded(model: ModelProto, name: str) -> ModelProto:
    message = f"{name} has operator set {opset_of(model)}, which is too old for ONNX Runtime"
    with explained(message, f"Export it again, with operator set {_OLDEST_OPSET} or a later one."):
        # A step may need shapes, which ONNX can tell only once the step before it is done.
        for version in range(opset_of(model) + 1, _UPGRADED_OPSET + 1):
            model = version_converter.convert_version(model, version)
    return model


def _not_whole(name: str) -> InputError:
    return InputError(
        f"{name} is empty, truncated or not an ONNX model", hint="Copy or export the model again."
    )


def _check_size(model: ModelProto) -> None:
    """Functions that call one another can make a small file stand for a huge graph."""
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}

    def count(node: NodeProto) -> int:
        key = (node.domain, node.op_type, node.overload)
        return count_function(key) if key in functions else 1

    @cache
    def count_function(key: tuple[str, str, str]) -> int:
        return 1 + sum(map(count, all_nodes(functions[key].node)))

    nodes = list(all_nodes(model.graph.node))
    limits.OPERATORS.enforce(sum(map(count, nodes)))
    limits.OPERANDS.enforce(sum(len(node.input) + len(node.output) for node in nodes))
    graph = model.graph
    limits.TENSORS.enforce(len(graph.initializer) + len(graph.input) + len(graph.output))


def _tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Every tensor that the file stores, wherever it is."""
    bodies = [model.graph.node, *(function.node for function in model.functions)]
    nodes = [node for body in bodies for node in all_nodes(body)]
    attributes = [attribute for node in nodes for attribute in node.attribute]
    attributes += [each for function in model.functions for each in function.attribute_proto]
    sparse = []
    for graph in (model.graph, *(graph for node in nodes for graph in subgraphs(node))):
        yield from graph.initializer
        sparse += graph.sparse_initializer
    for attribute in attributes:
        yield from (attribute.t, *attribute.tensors)
        sparse += [attribute.sparse_tensor, *attribute.sparse_tensors]
    for each in sparse:
        yield from (each.values, each.indices)


def _read_weights(tensor: TensorProto, folder: Path, name: str, tally: limits.Tally) -> Path:
    """Moves a tensor's values from the file that it names into the tensor, and returns the file."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location: str = entries.get("location", "")
    path = folder / location
    if not path.resolve().is_relative_to(folder.resolve()):
        raise InputError(
            f"{name} points to external data outside its folder: {location}",
            hint="tinykiln reads no such file. Export the model again, with its weights beside it.",
        )
    if not path.is_file():
        raise InputError(
            f"{name} keeps its weights in {location}, which is not beside it",
            hint="Copy both files, or export with external_data=False to get only one.",
        )
    offset = int(entries.get("offset", 0))
    available = path.stat().st_size - offset
    length = int(entries.get("length", available))
    if offset < 0 or not 0 <= length <= available:
        raise InputError(
            f"{location} is truncated: it ends before the weights '{tensor.name}' of {name} do",
            hint="Copy or export the model again.",
        )
    tally.add(limits.FILE_BYTES, length)
    with path.open("rb") as file:
        file.seek(offset)
        tensor.raw_data = file.read(length)
    tensor.data_location = TensorProto.DEFAULT
    tensor.ClearField("external_data")
    return path


def _simplify(model: ModelProto) -> None:
    """Leaves the graph with what a device can take and give: tensors of numbers."""
    graph = model.graph
    outputs = {output.name: output for output in graph.output}
    for node in graph.node:
        # scikit-learn's classifiers give their probabilities as a dictionary of the classes.
        if node.op_type == "ZipMap" and node.output[0] in outputs:
            outputs[node.output[0]].ClearField("type")
            node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output, node.name))
    numeric = [
        each for each in graph.output if each.type.tensor_type.elem_type != TensorProto.STRING
    ]
    nodes = needed_nodes(graph.node, [each.name for each in numeric])
    read = {name for node in nodes for name in names_read(node)} | set(outputs)
    weights = {each.name for each in graph.initializer}
    # Old files list their weights among their inputs.
    inputs = [each for each in graph.input if each.name in read and each.name not in weights]
    for field, kept in (("input", inputs), ("output", numeric), ("node", nodes)):
        graph.ClearField(field)
        getattr(graph, field).extend(kept)
    model.ir_version = max(model.ir_version, _OLDEST_FORMAT)
