"""The kinds of layer.

`Routine` is all that most operators need: a C template and its values. The other kinds are those
that passes rewrite, or that have tuned kernels. Every layer has one output.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from tinykiln.arithmetic import ADD_LEFT_SHIFT, Int8Array, Ints, Rescale
from tinykiln.model.graph import Array, Tensor
from tinykiln.model.layers.work import Work

#: A kernel gets a pointer to each row that its window spans, and the pointers are on the stack.
#: So where the taps are further apart than this, some of the rows between them are left out.
MOST_DILATION = 16


class Shape(NamedTuple):
    """The size of one image, whose channels are adjoining in memory."""

    height: int
    width: int
    channels: int


def height_of(shape: tuple[int, ...]) -> int:
    """How many rows a tensor has: its first dimension above 1, unless that is its last."""
    for size in shape[:-1]:
        if size > 1:
            return size
    return 1


@dataclass(frozen=True)
class Axis:
    """A sliding window along one dimension, with `pad` positions ahead of the first element."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    pad: int = 0

    @property
    def span(self) -> int:
        """How many elements lie from the window's first tap to its last, inclusive."""
        return (self.size - 1) * self.dilation + 1

    @property
    def closed_up(self) -> Self:
        """The window as it is in an array of row pointers, where taps are never far apart."""
        return replace(self, dilation=min(self.dilation, MOST_DILATION))

    def overhangs(self, source: int, target: int) -> bool:
        """Whether any of `target` windows reaches outside `source` elements."""
        return self.pad > 0 or (target - 1) * self.stride - self.pad + self.span > source


@dataclass(frozen=True)
class Rows:
    """How a kernel reads an input that it sees as `height` equal rows.

    Without a window, output row y reads input row y, and the kernel gets one pointer to as many
    adjoining rows as it is to make. With one, it gets an array of row pointers that starts at the
    top of the first output row's window, and holds NULL for rows outside the tensor. In that
    array, a window's taps are at most `MOST_DILATION` apart.
    """

    height: int
    window: Axis | None = None
    #: If so, the tensor is all there, and the kernel gets one pointer to its start. The window
    #: then only says which rows it has finished with.
    from_start: bool = False


#: Every call reads the whole tensor.
WHOLE = Rows(1, Axis(stride=0), from_start=True)


@dataclass(frozen=True, eq=False)
class Code:
    """The body of a C function, from the template `kernels/<template>.c.j2`, and its signature.

    The function's parameters are `in0`, `in1` and so on for the layer's inputs, `out` for the first
    row to make, those that `takes` names, and one for each of `args`. The body must use them all.
    """

    template: str
    #: Rendered into the code. Layers whose code comes out equal share one function.
    params: Mapping[str, object] = field(default_factory=dict)
    #: Passed on each call. A number arrives as `int32_t`. An array is in flash, so it is read
    #: through `read_i8` and the like.
    args: Mapping[str, int | Array] = field(default_factory=dict)
    _: KW_ONLY
    #: A bound on the body's stack, even unoptimized: one slot for each variable that it declares,
    #: and two for each conditional expression.
    stack_slots: int
    #: Any of `count` (how many rows to make), `row` (the first of them), `scratch` (working memory,
    #: aligned to 4 bytes) and `accumulators` (memory that is kept from one call to the next).
    takes: tuple[str, ...] = ("count",)
    #: The arrays among `args` that only assembly reads, which may be too large for a C pointer.
    far_args: tuple[str, ...] = ()
    #: The arrays among `args` that `init` copies to the arena, where the function then reads them.
    resident_args: tuple[str, ...] = ()
    #: For arrays among `args` whose order is not plain: what they hold, in words.
    layouts: Mapping[str, str] = field(default_factory=dict)

    @property
    def constant_bytes(self) -> int:
        return sum(value.nbytes for value in self.args.values() if not isinstance(value, int))


@dataclass(frozen=True, eq=False, kw_only=True)
class Layer:
    """One step of the network, which computes one tensor from some others."""

    name: str
    inputs: tuple[Tensor, ...]
    output: Tensor


@dataclass(frozen=True, eq=False, kw_only=True)
class Routine(Layer):
    """Portable C that makes a band of the output's `height` rows on each call.

    Constant inputs are copied to the arena for it. An input or output that has `initial` values
    is state: it is read `WHOLE`, and the code may write to it through that pointer.
    """

    code: Code
    height: int
    reads: tuple[Rows, ...]
    #: What the whole layer has to do, from which its cycles are estimated.
    work: Work
    scratch: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Absorbing(Routine):
    """A routine of one input, which may be able to do the work of the layer that makes it."""

    def after(self, source: Layer) -> Layer | None:
        """One layer that does the work of `source` and then its own, or None if there is none."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class View(Layer):
    """Gives the same bytes another shape. It generates no code."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Excerpt(Routine):
    """Copies adjoining bytes of its input, from `start` on.

    A later pass removes the copy if its readers can use the bytes where they are.
    """

    start: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Join(Routine):
    """Copies all of each input, end to end.

    A later pass removes the copy if the inputs can be written straight into the output.
    """


@dataclass(frozen=True, eq=False, kw_only=True)
class Lookup(Layer):
    """Replaces each byte with its entry in a table, which is indexed by the byte as unsigned."""

    table: Int8Array


@dataclass(frozen=True, eq=False, kw_only=True)
class Pad(Layer):
    """Puts the input, seen as `source`, at `before` in a `target` that is otherwise `fill`."""

    source: Shape
    target: Shape
    before: Shape
    fill: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Windowed(Layer):
    """Slides a window over the input, seen as `source`, to make `target`."""

    source: Shape
    target: Shape
    y: Axis = Axis()
    x: Axis = Axis()

    @property
    def padded(self) -> bool:
        """Whether any window reaches outside the input."""
        vertically = self.y.overhangs(self.source.height, self.target.height)
        horizontally = self.x.overhangs(self.source.width, self.target.width)
        return vertically or horizontally

    @property
    def is_global(self) -> bool:
        """Whether there is one window, which is the whole input."""
        one_window = self.target.height == 1 and self.target.width == 1
        covers_input = self.y.size == self.source.height and self.x.size == self.source.width
        return one_window and covers_input and not self.padded


@dataclass(frozen=True, eq=False, kw_only=True)
class Filter(Windowed):
    """Computes `rescale(bias + sum(weights * (input - zero_point)))`. Padding adds nothing."""

    #: Output channel, y, x, input channel.
    weights: Int8Array
    #: How many bits each weight had in the model's file. With 4, the weights are from -8 to 7.
    weight_bits: int = 8
    bias: Ints
    zero_point: int
    rescale: Rescale

    @property
    def folded_bias(self) -> Ints:
        """The bias for sums over raw input bytes, where padding holds the zero point."""
        totals: Ints = self.weights.sum(axis=(1, 2, 3), dtype=np.int64)
        return self.bias - self.zero_point * totals

    def sum_range(self, low: ArrayLike = -128, high: ArrayLike = 127) -> tuple[Ints, Ints]:
        """Each channel's least and greatest sum, for inputs from `low` to `high`.

        The bounds may differ by channel: they broadcast to (output channels, input channels).
        """
        positive = np.maximum(self.weights, 0).sum(axis=(1, 2), dtype=np.int64)
        negative = np.minimum(self.weights, 0).sum(axis=(1, 2), dtype=np.int64)
        bias = self.bias - self.zero_point * (positive + negative).sum(axis=1)
        least = positive * np.asarray(low) + negative * np.asarray(high)
        greatest = positive * np.asarray(high) + negative * np.asarray(low)
        return bias + least.sum(axis=1), bias + greatest.sum(axis=1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Conv(Filter):
    """Each output channel reads every input channel. Dense is a 1x1 window on a column."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Depthwise(Filter):
    """Output channel c reads input channel c // multiplier, so the weights' last axis is 1."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Pool(Windowed):
    """The maximum, or the average rounded half away from zero, of the pixels inside the input."""

    kind: Literal["max", "average"]
    low: int = -128
    high: int = 127
    #: What a maximum sees outside the input.
    fill: int = -128


@dataclass(frozen=True, eq=False, kw_only=True)
class Reduce(Layer):
    """Takes all the pixels of `source` to one, as they arrive.

    A sum gives `rescale(bias + sum)`. An average rounds as `Pool` does, and like a maximum, it
    takes only the clamp from `rescale`.
    """

    source: Shape
    kind: Literal["sum", "average", "max"]
    rescale: Rescale
    bias: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Add(Layer):
    """`rescale(sum(signs[i] * scalings[i]((inputs[i] - zero_point) << ADD_LEFT_SHIFT)))`.

    Here and in `Mul`, the two inputs broadcast by their shapes, and either may be constant.
    """

    scalings: tuple[Rescale, Rescale]
    rescale: Rescale
    signs: tuple[int, int] = (1, 1)

    def term(self, index: int, values: ArrayLike) -> Ints:
        """What one input contributes to the sum, for these values of it."""
        centred = np.asarray(values, np.int64) - self.inputs[index].zero_point
        return self.signs[index] * self.scalings[index](centred << ADD_LEFT_SHIFT)

    def __call__(self, a: ArrayLike, b: ArrayLike) -> Ints:
        return self.rescale(self.term(0, a) + self.term(1, b))


@dataclass(frozen=True, eq=False, kw_only=True)
class Mul(Layer):
    """Multiplies the inputs, each less its zero point, and rescales the product."""

    rescale: Rescale

    def term(self, index: int, values: ArrayLike) -> Ints:
        return np.asarray(values, np.int64) - self.inputs[index].zero_point

    def __call__(self, a: ArrayLike, b: ArrayLike) -> Ints:
        return self.rescale(self.term(0, a) * self.term(1, b))


@dataclass(frozen=True, eq=False, kw_only=True)
class Chain(Layer):
    """Runs elementwise layers in one loop, so that the tensors between them never exist.

    Each link after the first reads only the link before it, and constants.
    """

    links: tuple[Add | Mul | Lookup, ...]
