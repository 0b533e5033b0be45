"""Functions of one value that have no int8 kernel, as a lookup of their 256 results."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tinykiln.model.graph import Node, constant

#: The option by which an importer asks for a lookup. It holds the node's function in NumPy.
TABLE = "table"
#: The functions that TFLite Micro has only for floats, by their operators.
LOOKED_UP: dict[str, np.ufunc] = {
    "CEIL": np.ceil,
    "COS": np.cos,
    "EXP": np.exp,
    "FLOOR": np.floor,
    "LOG": np.log,
    "ROUND": np.rint,
    "SIN": np.sin,
    "SQRT": np.sqrt,
}
_INT8 = np.iinfo(np.int8)


def looked_up(node: Node) -> Iterator[Node]:
    """The nodes that take the place of one whose tensors are int8, and that has a `TABLE`."""
    [x] = node.inputs
    [y] = node.outputs
    assert x is not None
    inputs = (np.arange(_INT8.min, _INT8.max + 1) - x.zero_point) * x.scale
    with np.errstate(all="ignore"):
        # Calibration saw no input that has no result, so such a one is below all that have.
        results = np.nan_to_num(node.options[TABLE](inputs), nan=-np.inf)
        steps = np.clip(np.round(results / y.scale) + y.zero_point, _INT8.min, _INT8.max)
    table = replace(y, shape=steps.shape, data=steps.astype(np.int8))
    # The same bytes under another zero point count from 0, and so become indices as int32.
    counted = replace(x, zero_points=np.array([_INT8.min]))
    indices = replace(x, dtype=np.dtype(np.int32), zero_points=np.array([0]))
    yield Node("RESHAPE", node.name, (x, constant(x.shape, np.int32)), (counted,), {})
    yield Node("QUANTIZE", node.name, (counted,), (indices,), {})
    yield Node("GATHER", node.name, (table, indices), (y,), {"axis": 0})
