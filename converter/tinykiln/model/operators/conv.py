"""CONV_2D and DEPTHWISE_CONV_2D."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from tinykiln.arithmetic import Ints
from tinykiln.model.graph import Array, Node, Tensor
from tinykiln.model.layers import Conv, Depthwise, Filter, Layer
from tinykiln.model.operators.base import operator, rule
from tinykiln.model.operators.moves import cut, join
from tinykiln.model.operators.quantization import known_activation, sane_scales
from tinykiln.model.operators.routine import like
from tinykiln.model.operators.traits import Traits, WeightedOperands
from tinykiln.model.operators.weighted import (
    Weighted,
    exact_float,
    image_weights,
    matching_bias,
    symmetric_weights,
)
from tinykiln.model.operators.window import (
    LEAST_PRODUCTS_PER_TAP,
    Sliding,
    images,
    plain_window,
    small_batch,
)

_RULES = (
    images,
    small_batch,
    image_weights,
    plain_window,
    symmetric_weights,
    matching_bias,
    known_activation,
    sane_scales,
)


class Convolution(Weighted, Sliding):
    """What CONV_2D and DEPTHWISE_CONV_2D share: weights in a window that slides over an image."""

    @property
    def size(self) -> tuple[int, int]:
        return self.filter.shape[1], self.filter.shape[2]

    def layer(
        self,
        kind: type[Filter],
        source: Tensor,
        output: Tensor,
        weights: Array,
        first: int = 0,
    ) -> Filter:
        """Makes the layer that computes as many channels as `output` has, from `first` on."""
        channels = np.arange(first, first + output.shape[3])
        return kind(
            **self.window(source, output),
            weights=np.ascontiguousarray(weights[channels]),
            weight_bits=self.filter.bits,
            bias=self.bias[channels],
            zero_point=source.zero_point,
            rescale=self.rescale.select(channels),
        )


@rule("input and output channels that fall into equal groups")
def _whole_groups(op: "Conv2D") -> bool:
    return op.source.channels % op.filter.shape[3] == 0 and op.channels % op.groups == 0


@operator("CONV_2D")
class Conv2D(Convolution):
    """A convolution in which each output channel reads all the input channels of its group."""

    traits = Traits(
        weighted=(WeightedOperands(weights=1, source=0, bias=2, channel_axis=0),),
        version=3,
        int4_version=7,
    )
    rules = (*_RULES, _whole_groups)

    @property
    def groups(self) -> int:
        return self.source.channels // self.filter.shape[3]

    def products(self) -> int:
        each_tap = max(self.output.size * self.filter.shape[3], LEAST_PRODUCTS_PER_TAP)
        return each_tap * self.y.size * self.x.size

    @cached_property
    def _matrices(self) -> Array:
        """The weights as floats, indexed by y, x, group, input channel and output channel."""
        weights = self.constant(1).reshape(self.groups, -1, *self.filter.shape[1:])
        return exact_float(weights.transpose(2, 3, 0, 4, 1), self.filter.size // self.channels)

    def reference(self, image: Array) -> Ints:
        image = image.astype(self._matrices.dtype) - self.input.zero_point
        sums = np.zeros((len(image), *self.target), image.dtype)
        for y, x, outputs, inputs in self.taps():
            pixels = image[inputs].reshape(-1, self.groups, self.filter.shape[3]).swapaxes(0, 1)
            products = (pixels @ self._matrices[y, x]).swapaxes(0, 1)
            sums[outputs] += products.reshape(sums[outputs].shape)
        return self.requantize(sums)

    def lower_image(self, source: Tensor, output: Tensor) -> Iterator[Layer]:
        weights = self.constant(1)
        depth = self.filter.shape[3]
        if self.groups == 1 or depth == 1:
            kind = Conv if self.groups == 1 else Depthwise
            yield self.layer(kind, source, output, weights)
            return
        # Each group becomes a convolution of its own, on its share of the input's channels.
        pixels = output.shape[:3]
        width = self.channels // self.groups
        parts = [like(output, (*pixels, width)) for _ in range(self.groups)]
        for group, part in enumerate(parts):
            share = cut(self.name, source, np.s_[:, :, :, group * depth : (group + 1) * depth])
            yield share
            yield self.layer(Conv, share.output, part, weights, group * width)
        yield from join(self.name, parts, output, pixels)


@rule("`depth_multiplier` output channels for each input channel")
def _whole_multiplier(op: "DepthwiseConv2D") -> bool:
    channels = op.source.channels * op.option("depth_multiplier")
    return op.filter.shape[0] == 1 and op.channels == channels


@operator("DEPTHWISE_CONV_2D")
class DepthwiseConv2D(Convolution):
    """A convolution in which each output channel reads only one input channel."""

    traits = Traits(
        weighted=(WeightedOperands(weights=1, source=0, bias=2, channel_axis=3),),
        version=3,
        int4_version=7,
    )
    rules = (*_RULES, _whole_multiplier)

    def reference(self, image: Array) -> Ints:
        weights = self.constant(1)[0].astype(np.int32)
        image = image.astype(np.int32) - self.input.zero_point
        image = image.repeat(self.channels // self.source.channels, axis=3)
        sums = np.zeros((len(image), *self.target), np.int32)
        for y, x, outputs, inputs in self.taps():
            sums[outputs] += image[inputs] * weights[y, x]
        return self.requantize(sums)

    def lower_image(self, source: Tensor, output: Tensor) -> Iterator[Layer]:
        # On one channel the two are the same sum, and Conv reuses each input that it loads.
        kind = Conv if self.source.channels == 1 else Depthwise
        yield self.layer(kind, source, output, self.constant(1).swapaxes(0, 3))


def int4_hazard(node: Node) -> str | None:
    """What about a node, if anything, can make CMSIS-NN's int4 kernels give wrong bytes."""
    if node.kind == "CONV_2D" and Conv2D(node).groups > 1:
        return "in groups"
    if node.kind == "DEPTHWISE_CONV_2D":
        op = DepthwiseConv2D(node)
        # These go to its general kernel, which is right for only some shapes.
        if op.channels != op.source.channels or op.dilations != (1, 1) or op.input.shape[0] > 1:
            return "that has a depth multiplier, dilation or a batch"
    return None
