"""Collects the nodes of the float graph, and lays values out as its operators need them."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from tinykiln.conversion.onnx.values import ComputedValue, KnownValue, Order, Value, shape_in
from tinykiln.conversion.quantize.original import STEP
from tinykiln.conversion.quantize.tables import LOOKED_UP, TABLE
from tinykiln.model.graph import FLOAT, Array, Node, Tensor, constant, limits
from tinykiln.model.operators import traits_of
from tinykiln.model.operators.traits import Scaling

INDEX = np.dtype(np.int32)
#: An option of the nodes that only put a value in the order that the next operator needs.
REORDERS = "reorders"


def integers(values: Sequence[int] | Sequence[Sequence[int]] | Array | int) -> Tensor:
    """A constant that holds a shape, axes or indices."""
    return constant(values, INDEX)


class GraphBuilder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        #: The name that new nodes get.
        self.layer = ""
        self.tally = limits.Tally()
        #: The dense layer for each matrix of weights, which the steps of a loop then share.
        self.dense_layers: dict[Value, Callable[[Value], Value]] = {}
        self._makers: dict[Tensor, Node] = {}
        self._moved: dict[tuple[Value, Order], Tensor] = {}
        self._counting: dict[int, Array] = {}
        #: A new tensor is named by this prefix, and by how many nodes were added since `_start`.
        self._prefix = ""
        self._start = 0

    def require_room(self, count: int) -> None:
        """Refuses a tensor of this many values before any memory is taken for it."""
        limits.COMPUTED_VALUES.enforce(count, f"'{self.layer}'")

    def new_tensor(self, shape: Sequence[int], dtype: np.dtype[Any] = FLOAT) -> Tensor:
        """A tensor that is not a constant. It counts against the limits on a model's size."""
        sizes = tuple(map(int, shape)) or (1,)
        if min(sizes) < 1:
            raise ValueError(f"its result would have the shape {sizes}")
        limits.RANK.enforce(len(sizes), f"'{self.layer}'")
        self.require_room(math.prod(sizes))
        self.tally.add(limits.ALL_VALUES, math.prod(sizes))
        return Tensor(f"{self._prefix}{len(self.nodes) - self._start}", sizes, dtype)

    def add(
        self,
        kind: str,
        *inputs: Tensor | None,
        shape: Sequence[int],
        dtype: np.dtype[Any] = FLOAT,
        **options: Any,
    ) -> Tensor:
        """Adds a node, and returns its output."""
        output = self.new_tensor(shape, dtype)
        self._append(Node(kind, self.layer, inputs, (output,), options))
        return output

    def _append(self, node: Node) -> None:
        self.tally.add(limits.OPERATORS, 1)
        self.tally.add(limits.USED_VALUES, sum(each.size for each in node.inputs if each))
        self.nodes.append(node)
        self._makers[node.outputs[0]] = node

    def maker(self, tensor: Tensor) -> Node | None:
        """The node that computes a tensor, unless it is an input."""
        return self._makers.get(tensor)

    @contextmanager
    def step(self, role: str, number: int) -> Iterator[None]:
        """Names the tensors of one step of an unrolled loop, so that all steps get like scales."""
        outer = self._prefix, self._start
        # Whatever follows a semicolon is no part of a tensor's own name.
        self._prefix = f"{role.replace(';', '_')}/{STEP}{number}/"
        self._start = len(self.nodes)
        try:
            yield
        finally:
            self._prefix, self._start = outer

    def view(
        self, tensor: Tensor, order: Order | None = None, shape: Sequence[int] | None = None
    ) -> ComputedValue:
        """The value that a tensor holds with its axes in `order`, or else as they are.

        The value's `shape` is needed if the tensor has more or fewer axes of size 1 than it does.
        """
        if tensor.size not in self._counting:
            self._counting[tensor.size] = np.arange(tensor.size, dtype=INDEX)
        positions = self._counting[tensor.size].reshape(tensor.shape)
        if order is None:
            return ComputedValue(tensor, positions)
        if shape is not None or not order:
            positions = positions.reshape([(shape or ())[axis] for axis in order])
        return ComputedValue(tensor, positions.transpose(np.argsort(order).tolist()))

    def laid_out(self, value: Value, order: Order | None = None) -> Tensor:
        """A tensor that holds the value with its axes in `order`, or else as they are."""
        order = tuple(range(len(value.shape))) if order is None else order
        if isinstance(value, KnownValue):
            data = value.data.transpose(order)
            return constant(data.copy(), INDEX if data.dtype.kind in "iu" else FLOAT)
        if value.lies_in(order):
            return self.reshape(value.tensor, shape_in(value, order))
        if (value, order) not in self._moved:
            moved = self._reorder(value.tensor, value.positions.transpose(order).ravel())
            self._moved[value, order] = self.reshape(moved, shape_in(value, order))
        return self._moved[value, order]

    def reshape(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        if tensor.shape == (tuple(shape) or (1,)):
            return tensor
        return self.copy(tensor, shape)

    def copy(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        """Another tensor with the same bytes. The engines give the two one place in memory."""
        return self.add("RESHAPE", tensor, integers(shape or (1,)), shape=shape, dtype=tensor.dtype)

    def unary(self, kind: str, x: ComputedValue, **options: Any) -> ComputedValue:
        """A function of each element, which does not care how they lie."""
        if kind in LOOKED_UP:
            options[TABLE] = LOOKED_UP[kind]
        return replace(x, tensor=self.add(kind, x.tensor, shape=x.tensor.shape, **options))

    def with_range(self, x: ComputedValue, scaling: Scaling) -> ComputedValue:
        """The value rounded to int8 at this scaling, which the quantizer then keeps."""
        steps = replace(
            self.new_tensor(x.tensor.shape, np.dtype(np.int8)),
            scales=np.array([scaling.scale], np.float32),
            zero_points=np.array([scaling.zero_point]),
        )
        self._append(Node("QUANTIZE", self.layer, (x.tensor,), (steps,), {}))
        return replace(x, tensor=self.add("DEQUANTIZE", steps, shape=steps.shape))

    def range_of(self, x: ComputedValue) -> Scaling | None:
        """The scaling that `with_range` gave to a value, if it did."""
        maker = self.maker(x.tensor)
        steps = maker.inputs[0] if maker and maker.kind == "DEQUANTIZE" else None
        return None if steps is None else Scaling(steps.scale, steps.zero_point)

    def _reorder(self, tensor: Tensor, positions: Array) -> Tensor:
        """A tensor that has the elements at these `positions` of another."""
        note = {REORDERS: True}
        runs = _runs(positions)
        most_runs = traits_of("TRANSPOSE").most_dimensions or limits.RANK.most
        if runs is None or len(runs) > most_runs:
            flat = self.reshape(tensor, [tensor.size])
            picks = integers(positions)
            return self.add("GATHER", flat, picks, shape=flat.shape, dtype=tensor.dtype, **note)
        stored = sorted(runs, key=lambda run: -run[1])
        return self.add(
            "TRANSPOSE",
            self.reshape(tensor, [length for length, _ in stored]),
            integers([stored.index(run) for run in runs]),
            shape=[length for length, _ in runs],
            dtype=tensor.dtype,
            **note,
        )


def _runs(positions: Array) -> list[tuple[int, int]] | None:
    """The length and stride of each nested loop that visits `positions`, the outermost first.

    The result is None if no loops do, so that the positions are not those of a transposition.
    """
    runs = []
    while len(positions) > 1:
        stride = int(positions[1] - positions[0])
        breaks = np.flatnonzero(np.diff(positions) != stride)
        length = int(breaks[0]) + 1 if len(breaks) else len(positions)
        if stride < 0 or len(positions) % length:
            return None
        rows = positions.reshape(-1, length)
        if (np.diff(rows) != stride).any():
            return None
        runs.append((length, stride))
        positions = rows[:, 0]
    return runs[::-1]
