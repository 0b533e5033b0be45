"""What convolution and pooling share: a window that slides over an image."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

from tinykiln.arithmetic import divide_up
from tinykiln.model.graph import Tensor
from tinykiln.model.layers import Axis, Layer, Shape
from tinykiln.model.operators.base import Dimensions, Operator, rule
from tinykiln.model.operators.moves import cut, join
from tinykiln.model.operators.routine import like

#: An index into a batch of images, by image, row and column.
Region = tuple[slice, slice, slice]

#: NumPy takes as long to start on one tap of a window as to do about this many products.
LEAST_PRODUCTS_PER_TAP = 2**14


class Slide(NamedTuple):
    """A window along one dimension, and how many positions it takes there."""

    axis: Axis
    positions: int


def slide(length: int, size: int, stride: int, dilation: int, padding: str) -> Slide:
    """Works out TFLite's SAME or VALID padding along a dimension of `length`."""
    span = (size - 1) * dilation + 1
    starts = length if padding == "SAME" else length - span + 1
    positions = divide_up(starts, stride)
    overhang = max((positions - 1) * stride + span - length, 0)
    # Where the overhang is odd, the extra padding goes at the end.
    return Slide(Axis(size, stride, dilation, pad=overhang // 2), positions)


def taps(axis: Axis, length: int, count: int) -> Iterator[tuple[int, slice, slice]]:
    """Yields each tap of the window, with a slice of the outputs and one of the inputs.

    A tap is one position in the window. The outputs are those, of `count`, for which the tap falls
    inside the input and not on padding. The inputs are those that it then reads.
    """
    for tap in range(axis.size):
        offset = tap * axis.dilation - axis.pad
        first = max(divide_up(-offset, axis.stride), 0)
        last = min((length - 1 - offset) // axis.stride, count - 1)
        if first <= last:
            start = first * axis.stride + offset
            stop = last * axis.stride + offset + 1
            yield tap, slice(first, last + 1), slice(start, stop, axis.stride)


class Sliding(Operator):
    """An operator that slides a window over each of a batch of NHWC images."""

    @property
    def size(self) -> tuple[int, int]:
        return self.option("filter_height"), self.option("filter_width")

    @property
    def strides(self) -> tuple[int, int]:
        return self.option("stride_h"), self.option("stride_w")

    @property
    def dilations(self) -> tuple[int, int]:
        return self.option("dilation_h_factor", 1), self.option("dilation_w_factor", 1)

    @property
    def channels(self) -> int:
        return self.source.channels

    @property
    def source(self) -> Shape:
        return Shape(*self.input.shape[1:])

    @cached_property
    def _vertical(self) -> Slide:
        padding = self.option("padding")
        return slide(self.source.height, self.size[0], self.strides[0], self.dilations[0], padding)

    @cached_property
    def _horizontal(self) -> Slide:
        padding = self.option("padding")
        return slide(self.source.width, self.size[1], self.strides[1], self.dilations[1], padding)

    @property
    def y(self) -> Axis:
        return self._vertical.axis

    @property
    def x(self) -> Axis:
        return self._horizontal.axis

    @property
    def target(self) -> Shape:
        return Shape(self._vertical.positions, self._horizontal.positions, self.channels)

    def shapes(self) -> Sequence[Dimensions]:
        return [(self.input.shape[0], *self.target)]

    def products(self) -> int:
        return max(self.output.size, LEAST_PRODUCTS_PER_TAP) * self.y.size * self.x.size

    def taps(self) -> Iterator[tuple[int, int, Region, Region]]:
        """Each position in the window, with the outputs that it adds to and the inputs it reads."""
        rows = taps(self.y, self.source.height, self.target.height)
        columns = taps(self.x, self.source.width, self.target.width)
        for (y, to_y, from_y), (x, to_x, from_x) in product(rows, columns):
            yield y, x, (slice(None), to_y, to_x), (slice(None), from_y, from_x)

    def lower(self) -> Iterable[Layer]:
        if self.y.span == self.y.stride and self.source.height % self.y.stride == 0:
            # No window crosses from one image to the next, so a batch is one tall image.
            return self.lower_image(self.input, self.output)
        return each_image(self, self.lower_image)

    @abstractmethod
    def lower_image(self, source: Tensor, output: Tensor) -> Iterable[Layer]:
        """Gives the layers that make one image of the output from one of the input."""

    def window(self, source: Tensor, output: Tensor) -> dict[str, Any]:
        """The fields of a `Windowed` layer, which may see only some channels or images."""
        batch, height, width, channels = source.shape
        return {
            "name": self.name,
            "inputs": (source,),
            "output": output,
            "source": Shape(batch * height, width, channels),
            "target": Shape(batch * self.target.height, self.target.width, output.shape[3]),
            "y": self.y,
            "x": self.x,
        }


@rule("4-D tensors")
def images(op: Operator) -> bool:
    return len(op.input.shape) == len(op.output.shape) == 4


@rule("SAME or VALID padding, and a window, strides and dilations from 1 to 32,767")
def plain_window(op: Sliding) -> bool:
    return (
        op.option("padding") in ("SAME", "VALID")
        and all(0 < value < 2**15 for value in (*op.size, *op.strides, *op.dilations))
        and max(op.y.span, op.x.span) < 2**15
    )


@rule("a batch of at most 1,024, and at most 2^26 for batch times weights")
def small_batch(op: Operator) -> bool:
    constants = sum(tensor.size for tensor in op.inputs if tensor and tensor.data is not None)
    return op.input.shape[0] <= min(1024, 2**26 // max(constants, 1))


def each_image(op: Operator, lower: Callable[[Tensor, Tensor], Iterable[Layer]]) -> Iterator[Layer]:
    """Lowers a batch as its images, one after another."""
    batch, *target = op.shapes()[0]
    if batch == 1:
        yield from lower(op.input, op.output)
        return
    results = [like(op.output, (1, *target)) for _ in range(batch)]
    for index, result in enumerate(results):
        image = cut(op.name, op.input, (slice(index, index + 1),))
        yield image
        yield from lower(image.output, result)
    yield from join(op.name, results, op.output, ())
