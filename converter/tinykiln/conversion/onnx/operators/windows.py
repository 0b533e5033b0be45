"""What convolution and pooling share: ONNX's sliding window, and TFLite's padding for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from tinykiln.arithmetic import divide_up
from tinykiln.conversion.onnx.builder import GraphBuilder
from tinykiln.conversion.onnx.operation import Operation, UnmappableError
from tinykiln.conversion.onnx.parts import padded
from tinykiln.conversion.onnx.values import (
    ComputedValue,
    Value,
    channels_last,
    reshaped,
    transposed,
)
from tinykiln.model.graph import Tensor
from tinykiln.model.operators.window import slide

#: How the device holds an image.
IMAGE = channels_last(4)
#: Swaps an image's height and width, and those of a convolution's weights.
_TURNED = (0, 1, 3, 2)
_BY_DIMENSION = ("dilations", "kernel_shape", "output_padding", "output_shape", "strides")


def either_way_round(mapper: Callable[[Operation], Value]) -> Callable[[Operation], Value]:
    """Lets a window read an image whose columns lie as rows, by turning the window instead.

    So it is with a spectrogram that comes a time step at a time, and that the model transposes.
    """

    def mapped(op: Operation) -> Value:
        x = op.x
        if len(x.shape) != 4 or x.lies_in(IMAGE) or not transposed(x, _TURNED).lies_in(IMAGE):
            return mapper(op)
        inputs = [
            transposed(each, _TURNED) if each and len(each.shape) == 4 else each
            for each in op.inputs
        ]
        attributes = dict(op.attributes)
        for name in attributes.keys() & _BY_DIMENSION:
            attributes[name] = attributes[name][:-3:-1]
        if "pads" in attributes:
            top, left, bottom, right = attributes["pads"]
            attributes["pads"] = [left, top, right, bottom]
        return transposed(mapper(replace(op, inputs=inputs, attributes=attributes)), _TURNED)

    return mapped


class WindowAxis(NamedTuple):
    """A window along one dimension of `length` values, with the padding that the node gives."""

    length: int
    size: int
    stride: int
    dilation: int
    before: int
    after: int
    #: How many positions it takes.
    places: int

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def overhang(self) -> int:
        """How far its last position reaches beyond the input. It may not need all of `after`."""
        return max((self.places - 1) * self.stride + self.span - self.before - self.length, 0)

    def has_padding(self, name: str) -> bool:
        """Whether TFLite's padding of this name puts the window in the same places."""
        axis, count = slide(self.length, self.size, self.stride, self.dilation, name)
        return (axis.pad, count) == (self.before, self.places)


def spatial(op: Operation, name: str, default: int) -> list[int]:
    """An attribute with a value for each dimension in space. A sequence is an image of one row."""
    count = len(op.x.shape) - 2
    if count not in (1, 2):
        raise UnmappableError(f"works in {count} dimensions; use 2, with depth as channels")
    values = list(op.attribute(name) or [default] * count)
    if len(values) != count or min(values) < default:
        raise ValueError(f"its {name} are {values}")
    return [default] * (2 - count) + values


def margins(op: Operation) -> list[tuple[int, int]]:
    """The attribute `pads`, as the padding before and after each of an image's two dimensions."""
    count = len(op.x.shape) - 2
    pads = op.attribute("pads") or [0] * 2 * count
    if min(pads) < 0:
        raise ValueError(f"its pads are {pads}")
    return [(0, 0)] * (2 - count) + list(zip(pads[:count], pads[count:], strict=True))


def split_evenly(total: int, auto_pad: str) -> tuple[int, int]:
    """The padding before and after. SAME_UPPER puts an odd one at the end."""
    half = total // 2
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)


def as_image(x: ComputedValue) -> ComputedValue:
    return x if len(x.shape) == 4 else reshaped(x, (*x.shape[:2], 1, -1))


def like_input(op: Operation, image: ComputedValue) -> ComputedValue:
    """Makes a sequence of an image of one row, if the operation was given a sequence."""
    return image if len(op.x.shape) == 4 else reshaped(image, (*image.shape[:2], -1))


@dataclass(frozen=True)
class SlidingWindow:
    rows: WindowAxis
    columns: WindowAxis

    @classmethod
    def of(cls, op: Operation, sizes: Sequence[int]) -> Self:
        """The window of an operation, which has these `sizes` in height and width."""
        auto_pad = op.attribute("auto_pad", "NOTSET")
        strides = spatial(op, "strides", 1)
        dilations = spatial(op, "dilations", 1)
        axes = []
        for length, size, stride, dilation, (before, after) in zip(
            as_image(op.x).shape[2:], sizes, strides, dilations, margins(op), strict=True
        ):
            span = (size - 1) * dilation + 1
            if auto_pad.startswith("SAME"):
                total = (divide_up(length, stride) - 1) * stride + span - length
                before, after = split_evenly(max(total, 0), auto_pad)
            room = before + length + after - span
            count = room // stride + 1
            # With `ceil_mode` there is one more position, if it starts within the input.
            if op.attribute("ceil_mode") and room % stride and count * stride < before + length:
                count += 1
            axes.append(WindowAxis(length, size, stride, dilation, before, after, count))
        return cls(*axes)

    @property
    def padding(self) -> str | None:
        """TFLite's name for the padding, if it has one."""
        for name in ("VALID", "SAME"):
            if self.rows.has_padding(name) and self.columns.has_padding(name):
                return name
        return None

    def padded(self, builder: GraphBuilder, image: ComputedValue, fill: float = 0.0) -> Tensor:
        """The image with all its padding, for a VALID window. The compiler merges the two."""
        padding = [(axis.before, axis.overhang) for axis in (self.rows, self.columns)]
        stored = builder.view(builder.laid_out(image, IMAGE))
        return builder.laid_out(padded(builder, stored, [(0, 0), *padding, (0, 0)], fill))

    def options(self, padding: str | None) -> dict[str, Any]:
        """Those of TFLite's convolutions and pools together. None is padding done beforehand."""
        return {
            "padding": padding or "VALID",
            "stride_h": self.rows.stride,
            "stride_w": self.columns.stride,
        }

    def result_shape(self, source: Tensor, channels: int) -> tuple[int, ...]:
        return source.shape[0], self.rows.places, self.columns.places, channels
