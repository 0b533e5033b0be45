"""`.tflite` files, to and from `Graph`. Neither direction needs TensorFlow.

A file is handled in two steps, with a `StoredModel` between them that mirrors its tables:

    bytes -> reader -> StoredModel -> decode -> Graph
    bytes <- writer <- StoredModel <- encode <- Graph
"""

from tinykiln.model.graph.decode import parse, read
from tinykiln.model.graph.encode import Encoded, encode
from tinykiln.model.graph.model import FLOAT, Array, Graph, Node, Tensor, constant

__all__ = [
    "FLOAT",
    "Array",
    "Encoded",
    "Graph",
    "Node",
    "Tensor",
    "constant",
    "encode",
    "parse",
    "read",
]
