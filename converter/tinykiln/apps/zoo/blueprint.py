"""A network as plain data, so that it can be sized without importing TensorFlow."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from tinykiln.model.operators.window import slide

Shape = tuple[int, ...]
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
class Block:
    """One operation, then a batch normalization and an activation if it has them."""

    kind: Kind
    name: str
    inputs: tuple["Block", ...] = field(repr=False)
    #: Of its output, without the batch.
    shape: Shape
    kernel: int = 1
    stride: int = 1
    padding: Padding = "same"
    bias: bool = False
    norm: bool = False
    activation: Activation = None

    @property
    def channels(self) -> int:
        return self.shape[-1]

    @property
    def depth(self) -> int:
        """The products in each output value."""
        if self.kind in ("conv", "dense"):
            return self.kernel**2 * self.inputs[0].channels
        return self.kernel**2 if self.kind == "depthwise" else 0


@dataclass(frozen=True)
class Blueprint:
    #: In the order that they run, the input first.
    blocks: tuple[Block, ...]
    outputs: tuple[Block, ...]

    @property
    def parameters(self) -> int:
        """As Keras counts them, with the four of each normalized channel."""
        return sum((each.depth + each.bias + 4 * each.norm) * each.channels for each in self.blocks)

    @property
    def weights(self) -> int:
        """The bytes of flash that no int8 build can do without."""
        return sum(block.depth * block.channels for block in self.blocks)

    @property
    def macs(self) -> int:
        return sum(block.depth * math.prod(block.shape) for block in self.blocks)


class Draft:
    """Names blocks and works out their shapes. `settings` are a `Block`'s fields."""

    def __init__(self, shape: Shape) -> None:
        self.image = Block("input", "image", (), shape)
        self._blocks = [self.image]
        self._counts: Counter[Kind] = Counter()

    def conv(self, x: Block, filters: int, kernel: int, **settings: Any) -> Block:
        return self._sliding("conv", x, filters, kernel, **settings)

    def depthwise(self, x: Block, kernel: int, **settings: Any) -> Block:
        return self._sliding("depthwise", x, x.channels, kernel, **settings)

    def max_pool(self, x: Block, kernel: int, padding: Padding = "valid") -> Block:
        return self._sliding("max_pool", x, x.channels, kernel, stride=2, padding=padding)

    def average_pool(self, x: Block) -> Block:
        return self._sliding("average_pool", x, x.channels, 2, stride=2, padding="valid")

    def dense(self, x: Block, units: int, activation: Activation, name: str = "") -> Block:
        return self._block("dense", [x], (units,), name, bias=True, activation=activation)

    def identity(self, x: Block, **settings: Any) -> Block:
        return self._block("identity", [x], x.shape, **settings)

    def global_pool(self, x: Block) -> Block:
        return self._block("global_pool", [x], (x.channels,))

    def flatten(self, x: Block) -> Block:
        return self._block("flatten", [x], (math.prod(x.shape),))

    def dropout(self, x: Block) -> Block:
        return self._block("dropout", [x], x.shape)

    def add(self, x: Block, y: Block) -> Block:
        return self._block("add", [x, y], x.shape)

    def concatenate(self, x: Block, y: Block) -> Block:
        return self._block("concatenate", [x, y], (*x.shape[:2], x.channels + y.channels))

    def second_half(self, x: Block) -> Block:
        return self._block("second_half", [x], (*x.shape[:2], x.channels // 2))

    def upsample(self, x: Block) -> Block:
        return self._block("upsample", [x], (2 * x.shape[0], 2 * x.shape[1], x.channels))

    def finish(self, *outputs: Block) -> Blueprint:
        return Blueprint(tuple(self._blocks), outputs)

    def _sliding(
        self,
        kind: Kind,
        x: Block,
        channels: int,
        kernel: int,
        stride: int = 1,
        padding: Padding = "same",
        **settings: Any,
    ) -> Block:
        sides = [slide(side, kernel, stride, 1, padding.upper())[1] for side in x.shape[:2]]
        if min(sides) < 1:
            raise VanishedError
        window: dict[str, Any] = {"kernel": kernel, "stride": stride, "padding": padding}
        return self._block(kind, [x], (*sides, channels), **window, **settings)

    def _block(
        self, kind: Kind, inputs: list[Block], shape: Shape, name: str = "", **settings: Any
    ) -> Block:
        count = self._counts[kind]
        self._counts[kind] += 1
        name = name or (f"{kind}_{count}" if count else kind)
        self._blocks.append(Block(kind, name, tuple(inputs), shape, **settings))
        return self._blocks[-1]
