"""An autoencoder's anomaly score: the mean squared difference between its input and output."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from tinykiln.conversion.samples import Record, describe
from tinykiln.errors import InputError
from tinykiln.model.graph import Array, Graph

#: Differences are in eighths of the coarser tensor's step. The largest is 510 steps, so a square
#: is under 2**24, and the sum of 255 frames' scores fits 32 bits.
_FRACTION_BITS = 3
#: The multiplier of the coarser tensor is 2 to this power.
_MULTIPLIER_BITS = 15


@dataclass(frozen=True)
class AnomalyScorer:
    classes: ClassVar[tuple[str, ...]] = ("normal", "anomaly")
    top_score: ClassVar[int] = (510 << _FRACTION_BITS) ** 2
    shift: ClassVar[int] = _MULTIPLIER_BITS - _FRACTION_BITS

    count: int
    #: These two are for the output and then the input.
    zero_points: tuple[int, int]
    multipliers: tuple[int, int]
    #: The sum of squares is shifted right by this, in place of a division by `count`.
    mean_shift: int
    #: The mean squared error that one step of a score stands for.
    scale: float

    @classmethod
    def of(cls, graph: Graph) -> Self:
        tensors = [*graph.outputs.values(), *graph.inputs.values()]
        if not _ends_match(graph):
            shapes = (f"{each.dtype} {describe(each.shape)}" for each in tensors)
            raise InputError(
                "an anomaly score needs one int8 input, and one int8 output of the same size",
                evidence=[f"the model's outputs and inputs are {', '.join(shapes)}"],
            )
        given, taken = tensors
        step = max(given.scale, taken.scale)
        given_multiplier, taken_multiplier = (
            round(each.scale / step * 2**_MULTIPLIER_BITS) for each in tensors
        )
        mean_shift = (given.size - 1).bit_length()
        return cls(
            given.size,
            (given.zero_point, taken.zero_point),
            (given_multiplier, taken_multiplier),
            mean_shift,
            (step / 2**_FRACTION_BITS) ** 2 * 2**mean_shift / given.size,
        )

    def scores(self, tensors: Sequence[Array]) -> Array:
        """From the model's output and then its input. Only the second class has a score."""
        given, taken = (
            (values.ravel().astype(np.int64) - zero_point) * multiplier
            for values, zero_point, multiplier in zip(
                tensors, self.zero_points, self.multipliers, strict=True
            )
        )
        differences = (np.abs(given - taken) + 2 ** (self.shift - 1)) >> self.shift
        return np.array([0, np.square(differences).sum() >> self.mean_shift])


def is_autoencoder(graph: Graph) -> bool:
    """A classifier may have as many classes as inputs, so equal sizes are not enough."""
    if not _ends_match(graph) or Record.of(graph).classes:
        return False
    [output] = graph.outputs.values()
    if output.size > max(output.shape):
        return True
    if any(node.kind in ("SOFTMAX", "LOG_SOFTMAX") for node in graph.nodes):
        return False
    computed = [tensor for node in graph.nodes for tensor in node.outputs]
    return any(tensor.dtype == np.int8 and tensor.size < output.size for tensor in computed)


def _ends_match(graph: Graph) -> bool:
    if len(graph.inputs) != 1 or len(graph.outputs) != 1:
        return False
    [taken] = graph.inputs.values()
    [given] = graph.outputs.values()
    return given.size == taken.size and given.dtype == taken.dtype == np.int8
