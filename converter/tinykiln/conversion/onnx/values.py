"""What a name in an ONNX graph stands for: a constant, or a view of a tensor on the device.

A view says where each of its elements lies in the tensor. So Transpose, Reshape and Flatten only
make another view, and cost nothing. An operator that needs its operand in a certain order asks the
builder for that, which moves bytes only if they do not lie in that order already.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar, cast

import numpy as np

from tinykiln.model.graph import Array, Tensor
from tinykiln.model.operators.traits import Scaling

#: The axes of a value, from the one that varies slowest in memory to the one that varies fastest.
Order = tuple[int, ...]


def channels_last(rank: int) -> Order:
    """The order in which the device holds a value whose axes are batch, channels and space."""
    return (0, *range(2, rank), 1) if rank > 1 else tuple(range(rank))


@dataclass(frozen=True, eq=False)
class KnownValue:
    """A constant."""

    data: Array
    #: For weights that the file holds as integers, the size of one step at each element.
    steps: Array | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def size(self) -> int:
        return self.data.size

    def rearranged(self, move: Callable[[Array], Array]) -> Self:
        """The same elements, in the places where `move` puts those of an array."""
        steps = None if self.steps is None else move(self.steps)
        return replace(self, data=move(self.data), steps=steps)


@dataclass(frozen=True, eq=False)
class ComputedValue:
    """A view of a tensor that the device computes. It holds each of the tensor's elements once."""

    tensor: Tensor
    #: It has the value's shape, and gives the index of each element in the flat tensor.
    positions: Array
    #: If ONNX holds the value as quantized integers, their scaling. The tensor has real values.
    integers: Scaling | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.positions.shape

    @property
    def size(self) -> int:
        return self.positions.size

    def rearranged(self, move: Callable[[Array], Array]) -> Self:
        """The same elements, in the places where `move` puts those of an array."""
        return replace(self, positions=move(self.positions))

    def lies_in(self, order: Order) -> bool:
        """Whether the tensor holds the value with its axes in this order."""
        flat = self.positions.transpose(order).ravel()
        return bool((flat[1:] > flat[:-1]).all())

    def along(self, axis: int) -> Array:
        """The positions of the first line of elements along an axis."""
        return np.asarray(np.moveaxis(self.positions, axis, -1)[(0,) * (len(self.shape) - 1)])

    def stored_order(self) -> Order:
        """The order of axes that is nearest to how the tensor holds the value."""
        rank = len(self.shape)
        long_axes = [axis for axis in range(rank) if self.shape[axis] > 1]
        long_axes.sort(key=lambda axis: -self.along(axis)[1])
        # An axis of size 1 may be put anywhere, so the usual orders are tried first.
        usual = [
            order
            for order in (tuple(range(rank)), channels_last(rank))
            if [axis for axis in order if axis in long_axes] == long_axes
        ]
        for order in usual:
            if shape_in(self, order)[-1:] == self.tensor.shape[-1:]:
                return order
        short_axes = [axis for axis in range(rank) if axis not in long_axes]
        return usual[0] if usual else (*short_axes, *long_axes)

    def order_ending_in(self, *axes: int) -> Order:
        """The stored order, with these axes moved to its end."""
        stored = self.stored_order()
        return (*(axis for axis in stored if axis not in axes), *axes)

    def sorted_along(self, axis: int) -> tuple[Self, Array]:
        """The view that has an axis in the tensor's sequence, and the indices that it picks.

        A sum of products along that axis is the same if its weights are picked likewise. That is
        how a Linear layer after Flatten reads a channels-last tensor as it lies.
        """
        picks = np.argsort(self.along(axis))
        return self.rearranged(lambda positions: positions.take(picks, axis)), picks


Value = KnownValue | ComputedValue
_Value = TypeVar("_Value", bound=Value)


def known(data: object, dtype: type[np.generic] = np.float32) -> KnownValue:
    return KnownValue(np.asarray(data, dtype))


def shape_in(value: Value, order: Order) -> tuple[int, ...]:
    return tuple(value.shape[axis] for axis in order)


def reshaped(value: _Value, shape: Sequence[int]) -> _Value:
    return cast(_Value, value.rearranged(lambda array: array.reshape(shape)))


def transposed(value: _Value, order: Sequence[int]) -> _Value:
    return cast(_Value, value.rearranged(lambda array: array.transpose(order)))


def with_rank(value: _Value, rank: int) -> _Value:
    """The value with leading axes of size 1, as broadcasting sees it."""
    return reshaped(value, (1,) * (rank - len(value.shape)) + value.shape)
