"""Names the nodes of an ONNX graph after the layers that the user wrote."""

import itertools
import re
from collections.abc import Sequence

from onnx import NodeProto

from tinykiln.model.graph.names import layer_name

#: PyTorch's newer exporter lists here the modules that a node is in, and then the node's own name.
_SCOPES = "pkg.torch.onnx.name_scopes"
_LONGEST = 200


class LayerNames:
    """A node of a PyTorch module with no modules inside it gets that module's path."""

    def __init__(self, nodes: Sequence[NodeProto]) -> None:
        paths = {_place(node)[0] for node in nodes}
        self._containers = {path[:dot] for path in paths for dot in _dots(path)}

    def of(self, node: NodeProto) -> str:
        path, own = _place(node)
        name = path or own
        if path in self._containers:
            # A function that a module's `forward` calls has no name of its own.
            name = f"{path}.{own}"
        if re.fullmatch(r"[\d.]+", name):
            # A Sequential numbers its modules, and a path of numbers would read as a figure.
            name = f"model.{name}"
        # These characters divide a tensor's name in a `.tflite` file.
        return re.sub(r"[/;\s]", "_", name)


def _dots(path: str) -> list[int]:
    return [match.start() for match in re.finditer(r"\.", path)]


def _place(node: NodeProto) -> tuple[str, str]:
    """The path of the module that a node is in, if the file tells it, and the node's own name."""
    for entry in node.metadata_props:
        scopes = re.findall(r"'([^']*)'", entry.value) if entry.key == _SCOPES else []
        if len(scopes) > 1:
            path, own = scopes[-2:]
            if node.op_type != "BatchNormalization" and "batch_norm" in own:
                # The exporter has folded a normalization into this layer, and kept the wrong path.
                weights = (each for each in node.input if each.endswith(".weight"))
                path = next(weights, path).removesuffix(".weight")
            return path[:_LONGEST], own[:_LONGEST]
    name = node.name[:_LONGEST]
    if name.startswith("/"):
        # The older exporter writes `layer1.0.conv` as `/layer1/layer1.0/conv/Conv`.
        _, *scopes, own = name.split("/")
        pairs = itertools.pairwise([*scopes, ""])
        return ".".join(outer for outer, inner in pairs if not inner.startswith(f"{outer}.")), own
    # A file from tf2onnx has TensorFlow's names.
    return "", layer_name("", [name]) or name or f"{node.op_type}_{node.output[0][:_LONGEST]}"
