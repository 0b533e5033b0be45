"""Inputs and outputs whose axes are in another order on the device than in the original model.

PyTorch puts the channels first. The device has them last, as a camera or a sensor gives them.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from tinykiln.conversion.samples.dataset import describe, is_sample_shape
from tinykiln.model.graph import Array

#: An array may count batches and recordings ahead of its samples.
_MOST_LEADING_AXES = 3


@dataclass(frozen=True)
class Layout:
    #: The shape of one sample in the original model.
    own: tuple[int, ...]
    #: For each axis on the device, the axis of `own` that it is.
    order: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one sample on the device."""
        return tuple(self.own[axis] for axis in self.order)

    @property
    def is_usable(self) -> bool:
        """Whether a layout that was read from a file names each of its axes once."""
        return sorted(self.order) == list(range(len(self.own)))

    def __str__(self) -> str:
        """A sentence for the header of the exported library."""
        shapes = f"{describe(self.shape)}, where the original model has {describe(self.own)}"
        if self.order == (*range(1, len(self.own)), 0):
            return f"It is channels-last: {shapes}."
        return f"It is {shapes}: these are its axes {', '.join(map(str, self.order))}."

    def to_device(self, array: Array) -> Array:
        """Moves the last axes of `array`, which are one sample's, into the device's order."""
        leading = array.ndim - len(self.order)
        return array.transpose(*range(leading), *(leading + axis for axis in self.order))

    def arranged(self, array: Array) -> Array:
        """Samples in either layout, as samples in the device's.

        Where their shape cannot tell, because they are flat or their axes are equally long, they
        are taken to be in the model's own. An array that fits neither is returned as it is.
        """
        for leading in range(1, min(array.ndim, _MOST_LEADING_AXES + 1)):
            sample = array.shape[leading:]
            if sample == self.shape and sample != self.own:
                break
            if is_sample_shape(sample, self.own):
                return self.to_device(array.reshape(*array.shape[:leading], *self.own))
        return array


#: By the name of an input or output. One that is the same on the device has no entry.
Layouts = Mapping[str, Layout]


def arranged(array: Array, port: str, layouts: Layouts) -> Array:
    """The samples for an input, in the device's layout."""
    return layouts[port].arranged(array) if port in layouts else array
