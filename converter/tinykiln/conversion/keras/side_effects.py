"""Finds the operators of a SavedModel that can reach outside it, as `WriteFile` does.

A SavedModel is a program, and loading it runs parts of it. So its graph is read as data first.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tensorflow.core.framework import types_pb2
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.framework import op_def_registry

#: Operators that have state or take text, and that touch only the memory of the model.
_HARMLESS = re.compile(
    r"Assert|Assign\w*|ReadVariableOp|VarHandleOp|VarIsInitializedOp|Variable\w*"
    r"|DisableCopyOnRead|ResourceGather\w*|ResourceScatter\w+|ResourceStridedSliceAssign"
    r"|Case|If|While|StatefulPartitionedCall|TensorArray\w*|CheckNumerics\w*|CudnnRNN\w*"
    r"|Random(Uniform|UniformInt|StandardNormal|Shuffle)|TruncatedNormal|Multinomial|RngReadAndSkip"
)
#: These name a file in an attribute, though they have no state and take no text.
_NAMES_A_FILE = re.compile(r"Debug\w+|ImmutableConst")


def operators_with_side_effects(folder: Path) -> list[str]:
    """The kinds of such operator that loading or calling the model could run."""
    saved = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    kinds: set[str] = set()
    for meta_graph in saved.meta_graphs:
        kinds |= _kinds_reached(meta_graph.graph_def, _entry_points(meta_graph))
        if not meta_graph.HasField("object_graph_def"):
            # A model from TensorFlow 1 reads its own weights.
            restoring = _kinds_reached(meta_graph.graph_def, [meta_graph.saver_def.restore_op_name])
            kinds |= restoring - {"RestoreV2"}
    return sorted(kind for kind in kinds if _has_side_effects(kind))


def _has_side_effects(kind: str) -> bool:
    definition = op_def_registry.get(kind)
    if definition is None or _HARMLESS.fullmatch(kind):
        # What is not registered is a call of one of the model's own functions.
        return False
    # Text is how an operator is given the name of a file.
    takes_text = any(argument.type == types_pb2.DT_STRING for argument in definition.input_arg)
    return bool(definition.is_stateful or takes_text or _NAMES_A_FILE.fullmatch(kind))


def _entry_points(meta_graph: Any) -> Iterator[str]:
    """Every model also has a graph that saves its weights, which nothing here leads to."""
    for node in meta_graph.object_graph_def.nodes:
        yield from node.function.concrete_functions
        yield node.bare_concrete_function.concrete_function_name
    for signature in meta_graph.signature_def.values():
        for output in signature.outputs.values():
            yield output.name
    for collection in meta_graph.collection_def.values():
        yield from collection.node_list.value


def _kinds_reached(graph: Any, entry_points: Iterable[str]) -> set[str]:
    """The kinds of operator that some functions, nodes or tensors of a graph depend on."""
    nodes_by_name: dict[str, list[Any]] = {}
    for node in graph.node:
        nodes_by_name.setdefault(node.name, []).append(node)
    for function in graph.library.function:
        nodes_by_name.setdefault(function.signature.name, []).extend(function.node_def)

    kinds = set()
    pending = list(entry_points)
    while pending:
        reference = pending.pop()
        # A tensor is written `node:0`, and a control dependency `^node`.
        for name in (reference, reference.removeprefix("^").partition(":")[0]):
            for node in nodes_by_name.pop(name, []):
                kinds.add(node.op)
                pending += [node.op, *node.input, *_functions_in(node.attr)]
    return kinds


def _functions_in(attributes: Any) -> Iterator[str]:
    for value in attributes.values():
        for function in (value.func, *value.list.func):
            yield function.name
            yield from _functions_in(function.attr)
