"""Takes the batch out of a model that was exported with a fixed one.

The graph is built for one sample. But the exporter has written the size of its batch into the
targets of reshapes, and has repeated constants for each sample. So the shape that each value would
have for the whole batch is followed too, and such constants are changed where they meet a value.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from onnx import ModelProto, NodeProto, numpy_helper

from tinykiln.conversion.onnx.folding import result_types
from tinykiln.conversion.onnx.ports import InputPort
from tinykiln.conversion.onnx.values import ComputedValue, KnownValue, Value, known
from tinykiln.model.graph import Array

#: The operators whose operands line up, axis for axis, from the last.
_ALIGNED = ("Add", "Concat", "Div", "Max", "Min", "Mul", "Sub", "Sum", "Where")
_Inputs = Sequence[Value | None]


class FixedBatch:
    def __init__(self, model: ModelProto, ports: Sequence[InputPort]) -> None:
        self._model = model
        self._size = max((port.batch for port in ports), default=1)
        #: The shape of each computed value for the whole batch, by its name.
        self._shapes: dict[str, Sequence[int]] = {
            port.name: port.with_batch(port.batch) for port in ports
        }
        #: A reshape may merge the batch into the middle of an axis. For the length of each such
        #: axis, this is the product of the sizes that were merged ahead of the batch.
        self._merged_ahead: dict[int, int] = {}
        #: The constants that were changed, by the output of their node and their place in it.
        self._constants: dict[tuple[str, int], Array] = {}

    def inputs(self, node: NodeProto, given: _Inputs) -> _Inputs:
        """The node's inputs as they would be had the model been exported with a batch of 1."""
        if self._size == 1 or not any(isinstance(each, ComputedValue) for each in given):
            return given
        changed = self._changed(node, given)
        for position, (old, new) in enumerate(zip(given, changed, strict=False)):
            if new is not old and isinstance(new, KnownValue):
                self._constants[node.output[0], position] = new.data
        return changed

    def for_one_sample(self) -> ModelProto:
        """A copy of the model that has the constants which `inputs` has given so far."""
        model = ModelProto()
        model.CopyFrom(self._model)
        for node in model.graph.node:
            for position in range(len(node.input)):
                if (data := self._constants.get((node.output[0], position))) is not None:
                    node.input[position] = f"{node.output[0]}/one sample/{position}"
                    model.graph.initializer.append(
                        numpy_helper.from_array(data, node.input[position])
                    )
        return model

    def _changed(self, node: NodeProto, given: _Inputs) -> _Inputs:
        wholes = [self._whole(*pair) for pair in zip(node.input, given, strict=True)]
        if node.op_type in ("Shape", "Size"):
            return wholes
        # ONNX cannot tell the shapes of other vendors' operators.
        with suppress(Exception):
            for name, result in result_types(self._model, node, wholes).items():
                self._shapes[name] = result.shape

        batched = (
            (whole.shape, axis)
            for value, whole in zip(given, wholes, strict=True)
            if value and whole
            for axis, size in enumerate(value.shape)
            if whole.shape[axis] == size * self._size > 0
        )
        shape, axis = next(batched, ((), 0))
        result_shape = self._shapes.get(node.output[0])
        if not (shape and result_shape):
            return given
        if node.op_type in _ALIGNED:
            return [self._unrepeated(each, axis - len(shape), shape[axis]) for each in given]
        if node.op_type == "Reshape":
            return [given[0], self._reshape_target(shape, axis, list(result_shape))]
        if node.op_type == "Expand":
            target = list(result_shape)
            target[axis - len(shape)] = 1
            return [given[0], known(target, np.int64)]
        return given

    def _whole(self, name: str, value: Value | None) -> Value | None:
        """For a computed value, a stand-in that has only its shape for the whole batch."""
        if not isinstance(value, ComputedValue):
            return value
        shape = self._shapes.get(name, ())
        if len(shape) != len(value.shape):
            is_batch_first = value.shape[:1] == (1,)
            shape = (self._size, *value.shape[1:]) if is_batch_first else value.shape
        return replace(value, positions=np.broadcast_to(0, shape))

    def _reshape_target(self, source: Sequence[int], axis: int, target: list[int]) -> KnownValue:
        """The batch goes to the first axis that reaches beyond all that was ahead of it."""
        ahead = math.prod(source[:axis]) * self._merged_ahead.get(source[axis], 1)
        new_axis = int(np.argmax(np.cumprod(target) > ahead))
        self._merged_ahead[target[new_axis]] = ahead // math.prod(target[:new_axis])
        target[new_axis] //= self._size
        return known(target, np.int64)

    def _unrepeated(self, value: Value | None, axis: int, length: int) -> Value | None:
        """The first sample's part of a constant that has this `length`. `axis` is negative."""
        if not isinstance(value, KnownValue) or len(value.shape) < -axis:
            return value
        if value.shape[axis] != length:
            return value
        return value.rearranged(lambda array: array.take(range(length // self._size), axis))
