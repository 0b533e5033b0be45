"""Recovers Keras layer names from the tensor names that the converter leaves.

A tensor's name lists every TensorFlow operation that was fused into it, such as
`model/re_lu/Relu;model/conv2d/BiasAdd;model/conv2d/Conv2D`.
"""

import re
from collections.abc import Iterable, Sequence

from tinykiln.model.graph.model import Tensor

#: The operations that name a fused layer best. A bias is surest, because the converter merges
#: equal constants of different layers, and lists them all.
_TELLING = {
    "CONV_2D": ("BiasAdd", "convolution", "Conv2D", "separable_conv2d"),
    "DEPTHWISE_CONV_2D": ("BiasAdd", "depthwise"),
    "FULLY_CONNECTED": ("BiasAdd", "MatMul"),
    "TRANSPOSE_CONV": ("BiasAdd", "conv_transpose", "conv2d_transpose"),
}
_READ = re.compile(r"/(Cast/)?ReadVariableOp.*")
_INNER_SCOPE = re.compile(
    r"batchnorm|moments|Tensordot|einsum|while|resize|convolution|separable_conv2d|depthwise"
    r"|Conv1D|conv1d_transpose|\w+_cell(_\d+)?"
)


def naming_clues(inputs: Sequence[Tensor | None], outputs: Sequence[Tensor]) -> list[str]:
    """The tensor names that may tell a node's layer: its output's, its bias's, its weights'."""
    constants = [tensor for tensor in inputs[:3] if tensor is not None and tensor.data is not None]
    return [tensor.name for tensor in (*outputs[:1], *reversed(constants))]


def layer_name(kind: str, tensor_names: Iterable[str]) -> str | None:
    """The layer that the first of `tensor_names` to mention one comes from."""
    for name in tensor_names:
        paths = [_READ.sub("", part).split("/") for part in name.split(";") if "/" in part]
        if not paths:
            continue
        *scopes, _operation = _most_telling(kind, paths)
        while len(scopes) > 2 and _INNER_SCOPE.fullmatch(scopes[-1]):
            scopes.pop()
        if scopes and scopes[-1]:
            return scopes[-1]
    return None


def _most_telling(kind: str, paths: Sequence[list[str]]) -> list[str]:
    """Picks, from the operations that were fused into one, the one that names the layer best."""
    for operation in _TELLING.get(kind, ()):
        for path in reversed(paths):
            if path[-1].startswith(operation):
                return path
    return paths[0]


def port_name(tensor_name: str) -> str:
    """The name of an input or output in a file that has no signature."""
    return layer_name("", [tensor_name]) or re.sub(r"^serving_default_|:0$", "", tensor_name)
