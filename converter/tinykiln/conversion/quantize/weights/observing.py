"""What the sums of a dense layer or a convolution read, on some samples."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tinykiln.conversion.quantize.weights.lockstep import Lockstep
from tinykiln.model.graph import Array
from tinykiln.model.layers import Axis
from tinykiln.model.operators.conv import Convolution, DepthwiseConv2D
from tinykiln.model.operators.weighted import Weighted

#: The most observations of one layer, and the most input values in all of them.
_MOST_OBSERVATIONS = 2**14
_MOST_VALUES = 2**23


class Observed(NamedTuple):
    """Arrays by group of channels, observation and then input or output channel."""

    #: The integers that the layer is given, less their zero point.
    inputs: Array
    #: What its sums of real weights times those lack, because of the errors of earlier layers.
    shortfalls: Array
    #: The real size of one step of the inputs.
    scale: float


def _groups(op: Weighted) -> int:
    """How many sets of inputs there are, each of which some of the output channels read."""
    if isinstance(op, DepthwiseConv2D):
        return op.source.channels
    return op.source.channels // op.filter.shape[3] if isinstance(op, Convolution) else 1


def observe(
    op: Weighted, rows: Array, original: Lockstep, changed: Lockstep, uses: int
) -> Observed:
    """A seeded choice of the sums that the layer computes on the samples.

    `rows` are its real weights, and `uses` says how many nodes share them and the memory allowed.
    """
    groups = _groups(op)
    sums = len(original) * op.output.size // op.channels
    most = min(_MOST_OBSERVATIONS, _MOST_VALUES // (groups * rows.shape[1])) // uses
    count = min(max(most, 2), sums)
    chosen = np.sort(np.random.default_rng(0).choice(sums, count, replace=False))

    def inputs(samples: Lockstep) -> Array:
        values = _summed_inputs(op, samples.values(op.input), chosen)
        # This orders them by group, observation, tap and channel within the group.
        by_group = values.reshape(count, values.shape[1], groups, -1).transpose(2, 0, 1, 3)
        centred = by_group.astype(np.float32, order="C") - op.input.zero_point
        return centred.reshape(groups, count, -1)

    actual = inputs(changed)
    weights = rows.reshape(groups, -1, rows.shape[1]).astype(np.float32)
    return Observed(actual, (inputs(original) - actual) @ weights.mT, op.input.scale)


def _summed_inputs(op: Weighted, values: Array, chosen: Array) -> Array:
    """What the chosen sums read, by sum, tap and input channel. Sums count through the samples."""
    if not isinstance(op, Convolution):
        return np.asarray(values.reshape(-1, 1, op.filter.shape[1])[chosen])
    images = values.reshape(-1, *op.source)
    image, y, x = np.unravel_index(chosen, (len(images), op.target.height, op.target.width))
    taps = []
    for row in _tap_positions(y, op.y):
        for column in _tap_positions(x, op.x):
            inside = (
                (row >= 0) & (row < op.source.height) & (column >= 0) & (column < op.source.width)
            )
            pixels = images[image, row * inside, column * inside]
            taps.append(np.where(inside[:, None], pixels, np.int8(op.input.zero_point)))
    return np.stack(taps, axis=1)


def _tap_positions(outputs: Array, axis: Axis) -> Iterator[Array]:
    """For each tap of a window, where in the input it falls for each of these outputs."""
    for tap in range(axis.size):
        yield outputs * axis.stride + tap * axis.dilation - axis.pad
