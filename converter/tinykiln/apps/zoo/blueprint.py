"""A network as plain data, so that it can be sized without importing TensorFlow."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from tinykiln.model.operators.window import slide

Shape = tuple[int, ...]
#: A size along the height and along the width, or one for both.
Sides = int | tuple[int, int]
Activation = Literal["relu", "leaky_relu", "sigmoid", "softmax"] | None
Padding = Literal["same", "valid"]
Kind = Literal[
    "input",
    "conv",
    "depthwise",
    "dense",
    "identity",
    "max_pool",
    "average_pool",
    "global_pool",
    "flatten",
    "reshape",
    "dropout",
    "add",
    "concatenate",
    "second_half",
    "upsample",
]

LEAK = 0.1


class VanishedError(ValueError):
    """Strides have shrunk the image to nothing."""


@dataclass(frozen=True, eq=False)
class NetworkBlock:
    """One operation, then a batch normalization and an activation if it has them."""

    kind: Kind
    name: str
    inputs: tuple["NetworkBlock", ...] = field(repr=False)
    #: The shape of its output, without the batch.
    shape: Shape
    kernel: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    #: Along the height, which for a sequence is time.
    dilation: int = 1
    padding: Padding = "same"
    bias: bool = False
    norm: bool = False
    activation: Activation = None

    @property
    def channels(self) -> int:
        return self.shape[-1]

    @property
    def fan_in(self) -> int:
        """The number of products in each output value."""
        if self.kind in ("conv", "dense"):
            return math.prod(self.kernel) * self.inputs[0].channels
        return math.prod(self.kernel) if self.kind == "depthwise" else 0

    @property
    def parameters(self) -> int:
        """As Keras counts them."""
        per_channel = self.fan_in
        if self.bias:
            per_channel += 1
        if self.norm:
            # Its gamma, beta, moving mean and moving variance.
            per_channel += 4
        return per_channel * self.channels


@dataclass(frozen=True)
class Blueprint:
    #: In the order that they run, the input first.
    blocks: tuple[NetworkBlock, ...]
    outputs: tuple[NetworkBlock, ...]

    @property
    def parameters(self) -> int:
        return sum(block.parameters for block in self.blocks)

    @property
    def weights(self) -> int:
        """The bytes of flash that no int8 build can do without."""
        return sum(block.fan_in * block.channels for block in self.blocks)

    @property
    def macs(self) -> int:
        return sum(block.fan_in * math.prod(block.shape) for block in self.blocks)


def input_name(shape: Shape) -> str:
    return "window" if len(shape) == 2 else "image"


def _pair(sides: Sides) -> tuple[int, int]:
    return (sides, sides) if isinstance(sides, int) else sides


class Draft:
    """Names a blueprint's blocks and works out their shapes. `settings` are a block's fields."""

    def __init__(self, shape: Shape) -> None:
        self.image = NetworkBlock("input", input_name(shape), (), shape)
        self._blocks = [self.image]
        self._counts: Counter[Kind] = Counter()

    def conv(self, x: NetworkBlock, filters: int, kernel: Sides, **settings: Any) -> NetworkBlock:
        return self._sliding("conv", x, filters, kernel, **settings)

    def depthwise(self, x: NetworkBlock, kernel: int, **settings: Any) -> NetworkBlock:
        return self._sliding("depthwise", x, x.channels, kernel, **settings)

    def max_pool(self, x: NetworkBlock, kernel: int, padding: Padding = "valid") -> NetworkBlock:
        return self._sliding("max_pool", x, x.channels, kernel, stride=2, padding=padding)

    def average_pool(self, x: NetworkBlock) -> NetworkBlock:
        return self._sliding("average_pool", x, x.channels, 2, stride=2, padding="valid")

    def dense(
        self, x: NetworkBlock, units: int, activation: Activation, name: str = ""
    ) -> NetworkBlock:
        return self._block("dense", [x], (units,), name, bias=True, activation=activation)

    def identity(self, x: NetworkBlock, **settings: Any) -> NetworkBlock:
        return self._block("identity", [x], x.shape, **settings)

    def global_pool(self, x: NetworkBlock) -> NetworkBlock:
        return self._block("global_pool", [x], (x.channels,))

    def flatten(self, x: NetworkBlock) -> NetworkBlock:
        return self._block("flatten", [x], (math.prod(x.shape),))

    def reshape(self, x: NetworkBlock, shape: Shape) -> NetworkBlock:
        return x if x.shape == shape else self._block("reshape", [x], shape)

    def dropout(self, x: NetworkBlock) -> NetworkBlock:
        return self._block("dropout", [x], x.shape)

    def add(self, x: NetworkBlock, y: NetworkBlock) -> NetworkBlock:
        return self._block("add", [x, y], x.shape)

    def concatenate(self, x: NetworkBlock, y: NetworkBlock) -> NetworkBlock:
        return self._block("concatenate", [x, y], (*x.shape[:2], x.channels + y.channels))

    def second_half(self, x: NetworkBlock) -> NetworkBlock:
        return self._block("second_half", [x], (*x.shape[:2], x.channels // 2))

    def upsample(self, x: NetworkBlock) -> NetworkBlock:
        return self._block("upsample", [x], (2 * x.shape[0], 2 * x.shape[1], x.channels))

    def finish(self, *outputs: NetworkBlock) -> Blueprint:
        return Blueprint(tuple(self._blocks), outputs)

    def _sliding(
        self,
        kind: Kind,
        x: NetworkBlock,
        channels: int,
        kernel: Sides,
        stride: Sides = 1,
        padding: Padding = "same",
        dilation: int = 1,
        **settings: Any,
    ) -> NetworkBlock:
        kernel = _pair(kernel)
        stride = _pair(stride)
        axes = zip(x.shape[:2], kernel, stride, (dilation, 1), strict=True)
        sides = [slide(*axis, padding.upper()).positions for axis in axes]
        if min(sides) < 1:
            raise VanishedError
        window: dict[str, Any] = {"kernel": kernel, "stride": stride, "padding": padding}
        return self._block(kind, [x], (*sides, channels), dilation=dilation, **window, **settings)

    def _block(
        self, kind: Kind, inputs: list[NetworkBlock], shape: Shape, name: str = "", **settings: Any
    ) -> NetworkBlock:
        count = self._counts[kind]
        self._counts[kind] += 1
        name = name or (f"{kind}_{count}" if count else kind)
        self._blocks.append(NetworkBlock(kind, name, tuple(inputs), shape, **settings))
        return self._blocks[-1]
