"""What an ONNX graph's inputs are: their batch, their layout, and which of them are state."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np
from onnx import GraphProto, NodeProto, ValueInfoProto, helper

from tinykiln.conversion.onnx.topology import all_nodes, downstream
from tinykiln.errors import InputError

_RECURRENT = ("DynamicQuantizeLSTM", "GRU", "LSTM", "RNN")
#: The positions of the state among the inputs of those operators, and among their outputs.
_STATES = ((5, 1), (6, 2))
_SELECTING = ("Cast", "Identity", "Slice", "Split")
_RESHAPING = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_WINDOWED = ("Conv", "ConvInteger", "ConvTranspose", "QLinearConv", "AveragePool", "MaxPool")
#: After these operators, an axis no longer means what it did.
_NEW_AXES = (*_RESHAPING, *_RECURRENT, "Gather", "Gemm", "MatMul", "Shape", "Transpose")
#: The channels of a grey or a colour image.
_IMAGE_CHANNELS = (1, 3)


@dataclass(frozen=True)
class InputPort:
    name: str
    dtype: np.dtype[Any]
    #: The shape of one sample in the model's own layout, as far as the file fixes it.
    shape: tuple[int | None, ...] | None
    #: Where the model's input has an axis for the batch, if it has one.
    batch_axis: int | None
    #: The size of batch that the file was exported with, or 1 if that is free.
    batch: int = 1
    #: The axes of `shape` that the file leaves free.
    free_axes: tuple[int, ...] = ()
    #: The order that those of `shape` must have on the device, if a stream dictates one.
    order: tuple[int, ...] | None = None

    @property
    def sample(self) -> tuple[int, ...]:
        """`shape`, once it is fixed."""
        assert self.shape is not None
        return tuple(size for size in self.shape if size is not None)

    def with_batch(self, size: int) -> tuple[int, ...]:
        """The shape of the model's input, for a batch of this size."""
        if self.batch_axis is None:
            return self.sample
        return (*self.sample[: self.batch_axis], size, *self.sample[self.batch_axis :])

    def without_batch(self) -> Self:
        """The port if what looked like a batch is a part of each sample."""
        if self.batch == 1:
            return self
        assert self.shape is not None
        shape = (*self.shape[: self.batch_axis], self.batch, *self.shape[self.batch_axis :])
        return replace(self, shape=shape, batch_axis=None, batch=1, free_axes=())


def input_ports(graph: GraphProto) -> list[InputPort]:
    ports = [_port(graph, each) for each in graph.input]
    if len({port.batch for port in ports if port.batch_axis is not None}) > 1:
        # The inputs of a batch would all be equally long.
        return [port.without_batch() for port in ports]
    return ports


def _port(graph: GraphProto, given: ValueInfoProto) -> InputPort:
    declared = given.type.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(declared.elem_type) if declared.elem_type else None
    if dtype is None or dtype.kind not in "biuf":
        raise InputError(
            f"input '{given.name}' is not a tensor of numbers",
            hint="Turn text and the like into numbers ahead of the model.",
        )
    if not declared.HasField("shape"):
        return InputPort(given.name, dtype, None, 0)
    dimensions = declared.shape.dim
    sizes = [each.dim_value if each.dim_value > 0 else None for each in dimensions]
    named = [axis for axis, each in enumerate(dimensions) if "batch" in each.dim_param.lower()]
    if not sizes or (len(sizes) == 1 and sizes[0] is not None):
        return InputPort(given.name, dtype, tuple(sizes), None)
    if len(sizes) == 3 and _has_batch_second(graph, given.name):
        axis = 1
    else:
        axis = named[0] if named else 0
    batch = sizes.pop(axis)
    free_axes = tuple(each for each, size in enumerate(sizes) if size is None)
    return InputPort(given.name, dtype, tuple(sizes), axis, batch or 1, free_axes)


def _has_batch_second(graph: GraphProto, name: str) -> bool:
    """So it is with the sequence and the state of a recurrent layer, unless it is batch-first."""
    parts = downstream(graph.node, name, lambda node: node.op_type in _SELECTING)
    return any(
        not parts.isdisjoint(node.input) and not _attribute(node, "layout")
        for node in graph.node
        if node.op_type in _RECURRENT
    )


def _attribute(node: NodeProto, name: str) -> Any:
    found = (helper.get_attribute_value(each) for each in node.attribute if each.name == name)
    return next(found, None)


def has_channels(graph: GraphProto) -> bool:
    """Whether any layer shows which axis of a value is its channels."""
    return any(node.op_type in (*_WINDOWED, *_RECURRENT) for node in all_nodes(graph.node))


def is_recurrent(graph: GraphProto) -> bool:
    return any(node.op_type in _RECURRENT for node in all_nodes(graph.node))


def seems_channels_first(graph: GraphProto, port: InputPort) -> bool:
    """Whether a convolution reads the input as it is, or it has the shape of such an image."""
    alike = downstream(graph.node, port.name, lambda node: node.op_type not in _NEW_AXES)
    readers = {node.op_type for node in graph.node if node.input and node.input[0] in alike}
    if not readers.isdisjoint(_WINDOWED):
        return True
    shape = port.sample
    is_image = len(shape) == 3 and shape[0] in _IMAGE_CHANNELS and shape[2] > max(_IMAGE_CHANNELS)
    return is_image and "Transpose" not in readers


def carried_states(graph: GraphProto) -> dict[str, str]:
    """For each input that a recurrent layer starts from, the output that is its last state."""
    moving = (*_SELECTING, *_RESHAPING, "Concat", "Gather", "Transpose")

    @cache
    def moved(name: str) -> set[str]:
        return downstream(graph.node, name, lambda node: node.op_type in moving)

    # A layer that runs backwards ends at its first step, from which nothing goes on.
    layers = [
        node
        for node in graph.node
        if node.op_type in _RECURRENT and _attribute(node, "direction") in (None, b"forward")
    ]
    carried = {}
    for port in graph.input if layers else ():
        parts = moved(port.name)
        ends = [
            moved(node.output[last])
            for node in layers
            for first, last in _STATES
            if _named(node.input, first) in parts and _named(node.output, last)
        ]
        outputs = [each.name for each in graph.output if all(each.name in end for end in ends)]
        if ends and outputs:
            carried[port.name] = outputs[-1]
    return carried


def _named(names: Sequence[str], position: int) -> str:
    return names[position] if position < len(names) else ""
