"""`.tflite` to `Graph`."""

from tinykiln.model.graph.model import Array, Graph, Node, Tensor
from tinykiln.model.graph.reader import parse, read

__all__ = ["Array", "Graph", "Node", "Tensor", "parse", "read"]
