"""Arrays of Python strings, which is how NumPy saves a column of text from pandas.

NumPy pickles such an array, and loading a pickle can run any code. So this reader builds none of
the objects that the file names. It takes only the plain list of values from the array's state.
"""

import pickle
from typing import IO, Any

import numpy as np

from tinykiln.model.graph import Array


class _Placeholder:
    """Stands for every class and function that a pickle names, and keeps the state given to it."""

    state: Any = None

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[_Placeholder]:
        return _Placeholder


def read_plain_objects(file: IO[bytes]) -> Array | None:
    """The object array of an `.npy` file, or None unless it is all text or all numbers."""
    if np.lib.format.read_magic(file) != (1, 0):
        return None
    shape, _, _ = np.lib.format.read_array_header_1_0(file)
    try:
        # The state of an array is its version, shape, type, order and values.
        values = _InertUnpickler(file).load().state[-1]
        kinds = set(map(type, values))
    except Exception:  # A damaged pickle can raise any exception.
        return None
    if kinds == {str} or kinds <= {bool, int, float}:
        return np.array(values).reshape(shape)
    return None
