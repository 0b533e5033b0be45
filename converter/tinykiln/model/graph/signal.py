"""How a file stores TFLite Micro's Signal operators, which are custom ones.

Their options are a FlexBuffers map, their integers have no scales, and one of them keeps state
that the file does not mention. In a `Graph` they look like any other operator.
"""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from flatbuffers import flexbuffers

from tinykiln.model.graph import schema
from tinykiln.model.graph.model import Node, Tensor
from tinykiln.model.graph.stored import StoredSubgraph

#: The kind of every Signal operator starts with this.
SIGNAL = schema.CUSTOM + "Signal"
SPECTRAL_SUBTRACTION = SIGNAL + "FilterBankSpectralSubtraction"
#: No Signal operator has half as many bytes of options, or half as many options.
_MOST_OPTION_BYTES = 1024
_MOST_OPTIONS = 20


def is_signal(kind: str) -> bool:
    return kind.startswith(SIGNAL)


def unpack_options(content: memoryview) -> Mapping[str, int]:
    """The options in a map of whole numbers. Anything else has none, so its operator is refused."""
    if len(content) > _MOST_OPTION_BYTES:
        return {}
    try:
        entries = flexbuffers.GetRoot(bytes(content)).AsMap
        if len(entries) > _MOST_OPTIONS:
            return {}
        options = {}
        for position, key in enumerate(entries.Keys):
            value = entries[position]
            if not (value.IsInt or value.IsBool):
                return {}
            options[key.AsKey] = value.Value
        return options
    except (IndexError, KeyError, TypeError, ValueError, struct.error):
        return {}


def pack_options(options: Mapping[str, object]) -> bytes:
    """Only numbers are stored. Any other option is a note from one of tinykiln's steps."""
    numbers = {name: value for name, value in options.items() if isinstance(value, int)}
    return bytes(flexbuffers.Dumps(numbers))


def with_plain_integers(subgraph: StoredSubgraph, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Gives a scale of 1 to the narrow integers that stand for themselves, and so have none.

    These are the operands of a CAST, and any int16 tensor in a model that has Signal operators.
    """
    plain: set[int] = set()
    for operation in subgraph.operations:
        if operation.kind == "CAST":
            plain.update(operand.index for operand in operation.operands)
    if any(is_signal(operation.kind) for operation in subgraph.operations):
        plain.update(each.index for each in subgraph.tensors if each.type == "INT16")

    def scaled(tensor: Tensor) -> Tensor:
        is_narrow = tensor.dtype in (np.int8, np.int16)
        if tensor.index not in plain or len(tensor.scales) or not is_narrow:
            return tensor
        return replace(tensor, scales=np.ones(1, np.float32), zero_points=np.zeros(1, np.int64))

    return [scaled(tensor) for tensor in tensors]


def with_kept_noise(node: Node) -> Node:
    """Makes the noise estimate that spectral subtraction keeps into its last input."""
    if node.kind != SPECTRAL_SUBTRACTION or not node.outputs:
        return node
    zeros = np.zeros(node.outputs[0].shape, np.uint32)
    noise = Tensor(f"{node.name}/noise", zeros.shape, zeros.dtype, initial=zeros)
    return replace(node, inputs=(*node.inputs, noise))


def without_kept_noise(node: Node) -> Node:
    """The node as a file has it."""
    return replace(node, inputs=node.inputs[:1]) if node.kind == SPECTRAL_SUBTRACTION else node
