"""What convolution and pooling share: a window that slides over an image."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import Any

from tinykiln.model.graph import Tensor
from tinykiln.model.layers import Axis, Layer, Shape
from tinykiln.model.operators.base import Dimensions, Operator, rule
from tinykiln.model.operators.moves import cut, join
from tinykiln.model.operators.routine import like

Region = tuple[slice, slice, slice]


def slide(length: int, size: int, stride: int, dilation: int, padding: str) -> tuple[Axis, int]:
    """The window along a dimension of `length`, and how many positions it takes."""
    span = (size - 1) * dilation + 1
    count = -(-(length if padding == "SAME" else length - span + 1) // stride)
    pad = max((count - 1) * stride + span - length, 0) // 2
    return Axis(size, stride, dilation, pad), count


def taps(axis: Axis, length: int, count: int) -> Iterator[tuple[int, slice, slice]]:
    """Each place in the window, the outputs for which it is in the input, and what it sees."""
    for tap in range(axis.size):
        offset = tap * axis.dilation - axis.pad
        first = max(-(offset // axis.stride), 0)
        last = min((length - 1 - offset) // axis.stride, count - 1)
        if first <= last:
            start, stop = first * axis.stride + offset, last * axis.stride + offset + 1
            yield tap, slice(first, last + 1), slice(start, stop, axis.stride)


class Sliding(Operator):
    """An operator on a batch of NHWC images."""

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
    def _slides(self) -> list[tuple[Axis, int]]:
        settings = zip(self.source, self.size, self.strides, self.dilations, strict=False)
        return [slide(*setting, self.option("padding")) for setting in settings]

    @property
    def y(self) -> Axis:
        return self._slides[0][0]

    @property
    def x(self) -> Axis:
        return self._slides[1][0]

    @property
    def target(self) -> Shape:
        return Shape(self._slides[0][1], self._slides[1][1], self.channels)

    def shapes(self) -> Sequence[Dimensions]:
        return [(self.input.shape[0], *self.target)]

    def products(self) -> int:
        # NumPy spends as long on starting each tap as on some thousands of values.
        return max(self.output.size, 2**14) * self.y.size * self.x.size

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
    def lower_image(self, source: Tensor, output: Tensor) -> Iterable[Layer]: ...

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
        yield (image := cut(op.name, op.input, (slice(index, index + 1),)))
        yield from lower(image.output, result)
    yield from join(op.name, results, op.output, ())
