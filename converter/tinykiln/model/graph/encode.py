"""Makes a `.tflite` file of a `Graph`."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tinykiln.model.graph import schema, signal
from tinykiln.model.graph.model import FLOAT, Array, Graph, Node, Tensor
from tinykiln.model.graph.stored import StoredModel, StoredOperator, StoredSubgraph, StoredTensor
from tinykiln.model.graph.variables import with_resource_variables
from tinykiln.model.graph.writer import pack


class Encoded(NamedTuple):
    content: bytes
    #: The index that each of the graph's tensors has in the file.
    indices: Mapping[Tensor, int]


def encode(graph: Graph, version_of: Callable[[Node], int]) -> Encoded:
    """`version_of` gives the version that the file is to state for each node."""
    nodes, initializer = with_resource_variables(
        [signal.without_kept_noise(node) for node in graph.nodes]
    )
    main, indices = _subgraph(nodes, graph.inputs, graph.outputs, version_of)
    subgraphs = [main]
    if initializer:
        subgraphs.append(_subgraph(initializer, {}, {}, version_of)[0])
    model = StoredModel(
        tuple(subgraphs),
        graph.metadata,
        input_names=[(name, indices[tensor]) for name, tensor in graph.inputs.items()],
        output_names=[(name, indices[tensor]) for name, tensor in graph.outputs.items()],
    )
    return Encoded(pack(model), indices)


def _subgraph(
    nodes: Sequence[Node],
    inputs: Mapping[str, Tensor],
    outputs: Mapping[str, Tensor],
    version_of: Callable[[Node], int],
) -> tuple[StoredSubgraph, Mapping[Tensor, int]]:
    names = {tensor: name for name, tensor in (*outputs.items(), *inputs.items())}
    used = list(inputs.values())
    for node in nodes:
        used += [tensor for tensor in node.inputs if tensor is not None]
        used += [*node.intermediates, *node.outputs]
        for tensor in node.outputs:
            # In this form, a reader finds the layer's name as it does in any other file.
            names[tensor] = f"{node.name}/{node.kind}"
    used += outputs.values()
    stored = {
        tensor: _tensor(tensor, index, names.get(tensor, ""))
        for index, tensor in enumerate(dict.fromkeys(used))
    }
    subgraph = StoredSubgraph(
        tensors=tuple(stored.values()),
        inputs=tuple(stored[tensor] for tensor in inputs.values()),
        outputs=tuple(stored[tensor] for tensor in outputs.values()),
        operations=tuple(_operator(node, stored, version_of(node)) for node in nodes),
    )
    return subgraph, {tensor: each.index for tensor, each in stored.items()}


def _tensor(tensor: Tensor, index: int, name: str) -> StoredTensor:
    if tensor.data is None:
        content = b""
    elif tensor.dtype.hasobject:
        # A graph does not keep the text of a string, only that it is a constant.
        content = bytes(1)
    elif tensor.is_int4:
        content = _in_pairs(tensor.data)
    else:
        content = tensor.data.tobytes()
    # A float tensor may carry the scale that training learnt, which is not for a runtime to use.
    scale_count = 0 if tensor.dtype == FLOAT else len(tensor.scales)
    return StoredTensor(
        index=index,
        name=name,
        type="INT4" if tensor.is_int4 else schema.type_of(tensor.dtype),
        shape=tensor.shape,
        data=np.frombuffer(content, np.uint8),
        scales=tensor.scales[:scale_count].astype(np.float32),
        zero_points=tensor.zero_points[:scale_count].astype(np.int64),
        quantized_axis=tensor.quantized_axis,
        variable=tensor.initial is not None,
    )


def _in_pairs(values: Array) -> bytes:
    """Packs two 4-bit values in each byte, the first in its low half. Rows are not padded."""
    halves = np.pad(values.ravel(), (0, values.size % 2)).view(np.uint8) & 0x0F
    return bytes(halves[0::2] | halves[1::2] << 4)


def _operator(node: Node, stored: Mapping[Tensor, StoredTensor], version: int) -> StoredOperator:
    table = schema.options_table(node.kind)
    # Options that the schema does not know are notes from one of tinykiln's steps to the next.
    known = schema.fields(table) if table else {}
    if signal.is_signal(node.kind):
        known = node.options
    return StoredOperator(
        kind=node.kind,
        inputs=tuple(None if tensor is None else stored[tensor] for tensor in node.inputs),
        outputs=tuple(stored[tensor] for tensor in node.outputs),
        table=table,
        options={name: value for name, value in node.options.items() if name in known},
        intermediates=tuple(stored[tensor] for tensor in node.intermediates),
        version=version,
    )
