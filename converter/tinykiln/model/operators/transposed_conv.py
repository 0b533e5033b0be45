"""TRANSPOSE_CONV.

With a stride of s, every s-th output row sees the same s-th of the weights, and likewise for
columns. So it is a few ordinary convolutions of stride 1, whose outputs are interleaved.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, product

import numpy as np

from tinykiln.arithmetic import Ints, divide_up
from tinykiln.model.graph import Array, Tensor
from tinykiln.model.layers import Axis, Conv, Layer, Shape
from tinykiln.model.operators.base import INPUT, Dimensions, operator, rule, setting
from tinykiln.model.operators.moves import join, select
from tinykiln.model.operators.quantization import known_activation, sane_scales
from tinykiln.model.operators.routine import like
from tinykiln.model.operators.traits import Traits, WeightedOperands
from tinykiln.model.operators.weighted import (
    BIAS,
    WEIGHTS,
    Weighted,
    exact_float,
    image_weights,
    matching_bias,
    symmetric_weights,
)
from tinykiln.model.operators.window import (
    LEAST_PRODUCTS_PER_TAP,
    Slide,
    each_image,
    images,
    slide,
    small_batch,
    taps,
)


@dataclass(frozen=True)
class _Phases:
    """Neighbouring outputs that read the same window of inputs."""

    window: Axis
    #: For each of them, the weight at each place in the window, or -1 for none.
    weights: Ints


def _phases(axis: Axis) -> list[_Phases]:
    """Groups the phases along one axis by the inputs that they read.

    Output `i * stride + phase` reads inputs near input `i`. Which ones, and with which weights,
    depends only on the phase.
    """

    def inputs(phase: int) -> tuple[int, int]:
        """The first and the last input that a phase reads, counted from input `i`."""
        first = divide_up(phase + axis.pad - (axis.size - 1), axis.stride)
        last = (phase + axis.pad) // axis.stride
        # The window always includes input `i`, so that its padding is never negative.
        return min(first, 0), last

    groups = []
    for (first, last), phases in groupby(range(axis.stride), inputs):
        input_positions = np.arange(first, last + 1) * axis.stride
        places = np.subtract.outer(list(phases), input_positions) + axis.pad
        window = Axis(size=last - first + 1, pad=-first)
        groups.append(_Phases(window, np.where(places < axis.size, places, -1)))
    return groups


@rule("SAME or VALID padding, and strides from 1 to 32")
def _plain_window(op: "TransposedConv") -> bool:
    return op.option("padding") in ("SAME", "VALID") and all(0 < s <= 32 for s in op.strides)


@rule("an output shape from which a convolution would give the input's")
def _inverse(op: "TransposedConv") -> bool:
    batch, height, width, channels = op.input.shape
    return (
        tuple(op.integers(0)) == op.output.shape
        and op.output.shape[0] == batch
        and op.output.shape[3] == op.channels
        and op.filter.shape[3] == channels
        and op.vertical.positions == height
        and op.horizontal.positions == width
    )


@operator("TRANSPOSE_CONV")
class TransposedConv(Weighted):
    """Enlarges an image: each input pixel adds its products to a window of the output."""

    traits = Traits(weighted=(WeightedOperands(weights=1, source=2, bias=3, channel_axis=0),))
    takes = (setting("output shape"), WEIGHTS, INPUT, BIAS)
    rules = (
        images,
        small_batch,
        image_weights,
        _plain_window,
        _inverse,
        symmetric_weights,
        matching_bias,
        known_activation,
        sane_scales,
    )

    @property
    def strides(self) -> tuple[int, int]:
        return self.option("stride_h"), self.option("stride_w")

    @cached_property
    def vertical(self) -> Slide:
        """How the convolution that this is the transpose of slides down this one's output."""
        height = self.output.shape[1]
        return slide(height, self.filter.shape[1], self.strides[0], 1, self.option("padding"))

    @cached_property
    def horizontal(self) -> Slide:
        """How that convolution slides across it."""
        width = self.output.shape[2]
        return slide(width, self.filter.shape[2], self.strides[1], 1, self.option("padding"))

    def shapes(self) -> Sequence[Dimensions]:
        return [self.output.shape]

    def products(self) -> int:
        each_tap = max(self.input.size * self.channels, LEAST_PRODUCTS_PER_TAP)
        return each_tap * math.prod(self.filter.shape[1:3])

    @cached_property
    def _matrices(self) -> Array:
        return exact_float(np.moveaxis(self.constant(1), 0, 3), self.filter.size // self.channels)

    def reference(self, image: Array) -> Ints:
        image = image.astype(self._matrices.dtype) - self.input.zero_point
        sums = np.zeros(self.output.shape, image.dtype)
        rows = taps(self.vertical.axis, sums.shape[1], self.vertical.positions)
        columns = taps(self.horizontal.axis, sums.shape[2], self.horizontal.positions)
        for (y, from_y, to_y), (x, from_x, to_x) in product(rows, columns):
            sums[:, to_y, to_x] += image[:, from_y, from_x] @ self._matrices[y, x]
        return self.requantize(sums)

    def lower(self) -> Iterator[Layer]:
        return each_image(self, self._lower_image)

    def _lower_image(self, source: Tensor, output: Tensor) -> Iterator[Layer]:
        down, across = self.strides
        _, height, width, _ = output.shape
        # The output is a grid of blocks, each of `down` by `across` pixels.
        grid = (1, divide_up(height, down), divide_up(width, across))

        # A stripe holds some whole rows of every block, and each convolution some of its columns.
        stripes = []
        for rows in _phases(self.vertical.axis):
            convs = []
            for columns in _phases(self.horizontal.axis):
                convs.append(self._conv(source, grid, rows, columns))
            stripe = like(output, (*grid, len(rows.weights), across * self.channels))
            yield from convs
            yield from join(self.name, [conv.output for conv in convs], stripe, stripe.shape[:4])
            stripes.append(stripe)

        # The stripes are joined into blocks, which are laid out as an image and cropped.
        blocks = like(output, (*grid, down, across * self.channels))
        yield from join(self.name, stripes, blocks, grid)
        uncropped = like(output, (1, grid[1] * down, grid[2] * across, self.channels))
        yield select(self.name, blocks, uncropped, lambda x: x.swapaxes(2, 3))
        yield select(self.name, uncropped, output, lambda x: x[:, :height, :width])

    def _conv(self, source: Tensor, grid: Dimensions, rows: _Phases, columns: _Phases) -> Conv:
        """Makes the convolution that has a set of output channels for each of these phases."""
        # Index -1 finds the zeros that this adds.
        weights = np.pad(self.constant(1), [(0, 0), (0, 1), (0, 1), (0, 0)])
        weights = weights[:, rows.weights]
        weights = weights[:, :, :, columns.weights]
        # This orders them by row phase, column phase, output channel, y, x and input channel.
        weights = weights.transpose(1, 3, 0, 2, 4, 5)
        channels = np.tile(np.arange(self.channels), len(rows.weights) * len(columns.weights))
        return Conv(
            name=self.name,
            inputs=(source,),
            output=like(self.output, (*grid, len(channels))),
            source=Shape(*source.shape[1:]),
            target=Shape(grid[1], grid[2], len(channels)),
            y=rows.window,
            x=columns.window,
            weights=np.ascontiguousarray(weights).reshape(-1, *weights.shape[3:]),
            bias=self.bias[channels],
            zero_point=source.zero_point,
            rescale=self.rescale.select(channels),
        )
