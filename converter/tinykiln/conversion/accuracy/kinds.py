"""The kinds of value in an output.

Nothing says which axis tells one quantity from another: a detector's scores may be a column, a row
or every sixth value. So each axis is tried, and each index along it is a kind.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tinykiln.model.graph import Array

#: In an output this small, each single value is a kind too, whatever its shape.
_FEW_VALUES = 64


@dataclass(frozen=True)
class Kinds:
    """One way to divide an output into kinds."""

    #: The shape of the output for one sample.
    shape: tuple[int, ...]
    #: The axis of `shape` that counts the kinds, or None if each value is a kind.
    axis: int | None

    @property
    def is_last(self) -> bool:
        """Whether the kinds are the columns or channels of the output, or its single values."""
        return self.axis in (None, len(self.shape) - 1)

    def split(self, values: Array) -> Array:
        """The values by sample, kind, and position within the kind."""
        if self.axis is None:
            return values.reshape(len(values), -1, 1)
        moved = np.moveaxis(values.reshape(-1, *self.shape), self.axis + 1, 1)
        return moved.reshape(len(values), self.shape[self.axis], -1)

    def name(self, output: str, kind: int) -> str:
        """Written as NumPy would index it, such as `boxes[:, 4]`."""
        if self.shape == (1,):
            return output
        if self.axis is None:
            indices = [str(index) for index in np.unravel_index(kind, self.shape)]
        else:
            indices = [":"] * len(self.shape)
            indices[self.axis] = str(kind)
        return f"{output}[{', '.join(indices)}]"


def divisions(shape: tuple[int, ...]) -> Iterator[Kinds]:
    """The ways to divide an output, from the fewest kinds to the most."""
    axes = [axis for axis, size in enumerate(shape) if size > 1 or axis == len(shape) - 1]
    if len(axes) > 1:
        for axis in sorted(axes, key=lambda axis: shape[axis]):
            yield Kinds(shape, axis)
    if len(axes) <= 1 or np.prod(shape) <= _FEW_VALUES:
        yield Kinds(shape, None)


def within_unit_range(by_kind: Array) -> Array:
    """Which kinds stay between 0 and 1, as a probability does."""
    return np.asarray((by_kind.min(axis=(0, 2)) >= 0) & (by_kind.max(axis=(0, 2)) <= 1))
