"""Follows a recurrent layer's state back to the model's inputs, and on to its outputs."""

from collections.abc import Collection, Mapping
from typing import Any

import tensorflow as tf

#: TensorFlow's operators that leave values as they are.
_RESHAPING = ("Identity", "Cast", "Reshape", "Squeeze", "ExpandDims")
#: Several states may be cut out of one input, and joined into one output.
_CUTTING = (*_RESHAPING, "Slice", "StridedSlice", "Split", "SplitV", "Unpack")
_JOINING = (*_RESHAPING, "ConcatV2", "Pack")


class Carried:
    """The states that a model's layers return, each with the state that its layer started from."""

    def __init__(self) -> None:
        self._first_of: dict[Any, Any] = {}

    def add(self, first: Any, last: Any) -> None:
        """Takes two tensors, or two like nests of them."""
        for before, after in zip(tf.nest.flatten(first), tf.nest.flatten(last), strict=True):
            if tf.is_symbolic_tensor(before) and tf.is_symbolic_tensor(after):
                # A cell that is called several times carries its state through all the calls.
                self._first_of[after.ref()] = self._first_of.get(before.ref(), before)

    def pairs(self, inputs: Mapping[str, Any], outputs: list[Any]) -> dict[str, int]:
        """For each input that comes out again as a layer's state, the position of that output.

        A layer's result may be the same tensor as its state. The state is the later of the two.
        """
        names = {tensor.ref(): name for name, tensor in inputs.items()}
        found = {}
        for position, output in enumerate(outputs):
            lasts = _origins(output, _JOINING, self._first_of)
            if not lasts <= self._first_of.keys():
                continue
            sources: set[Any] = set()
            for last in lasts:
                sources |= _origins(self._first_of[last], _CUTTING, names)
            name = names.get(sources.pop()) if len(sources) == 1 else None
            if name is None or not inputs[name].dtype.is_floating:
                continue
            if inputs[name].shape.num_elements() == output.shape.num_elements():
                found[name] = position
        return found


def _origins(tensor: Any, through: Collection[str], ends: Collection[Any]) -> set[Any]:
    """References to the tensors whose values reach `tensor` through only these operators."""
    if tensor.ref() in ends or not tf.is_symbolic_tensor(tensor) or tensor.op.type not in through:
        return {tensor.ref()}
    found: set[Any] = set()
    for source in tensor.op.inputs:
        # The integer inputs are shapes and axes.
        if source.dtype.is_floating:
            found |= _origins(source, through, ends)
    return found
