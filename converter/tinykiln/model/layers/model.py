"""The kinds of layer.

`Routine` is all that most operators need: a C template and its values. The other kinds are those
that passes rewrite, or that have tuned kernels. Every layer has one output.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from tinykiln.arithmetic import Int8Array, Ints, Rescale
from tinykiln.model.graph import Array, Tensor
from tinykiln.model.layers.work import Work

#: Row pointers are on the stack, so those between taps that lie further apart are left out.
MOST_DILATION = 16


class Shape(NamedTuple):
    height: int
    width: int
    channels: int


def height_of(shape: tuple[int, ...]) -> int:
    """How many rows a tensor has: its first dimension above 1, unless that is its last."""
    return next((size for size in shape[:-1] if size > 1), 1)


@dataclass(frozen=True)
class Axis:
    """A sliding window along one dimension, with `pad` positions ahead of the first element."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    pad: int = 0

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def closed_up(self) -> Self:
        """The window as it lies in an array of row pointers."""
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
    #: aligned to 4 bytes) and `sums` (memory that is kept from one call to the next).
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
class View(Layer):
    """The same bytes under another shape."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Excerpt(Routine):
    """Copies adjoining bytes of its input, from `start` on. A pass may find that it need not."""

    start: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Join(Routine):
    """Copies all of each input, end to end. A pass may find that they can be made in place."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Lookup(Layer):
    """One byte to one byte. The table is indexed by the input byte, read as unsigned."""

    table: Int8Array


@dataclass(frozen=True, eq=False, kw_only=True)
class Pad(Layer):
    """Surrounds the input, seen as `source`, with `fill`, from `before` on, to make `target`."""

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
        return self.y.overhangs(self.source.height, self.target.height) or self.x.overhangs(
            self.source.width, self.target.width
        )

    @property
    def is_global(self) -> bool:
        """Whether there is one window, which is the whole input."""
        sizes = (self.y.size, self.x.size)
        return self.target[:2] == (1, 1) and sizes == self.source[:2] and not self.padded


@dataclass(frozen=True, eq=False, kw_only=True)
class Filter(Windowed):
    """`rescale(bias + sum(weights * (input - zero_point)))`, where padding adds nothing."""

    #: Output channel, y, x, input channel.
    weights: Int8Array
    bias: Ints
    zero_point: int
    rescale: Rescale

    @property
    def folded_bias(self) -> Ints:
        """The bias for sums over raw input bytes, where padding holds the zero point."""
        totals: Ints = self.weights.sum(axis=(1, 2, 3), dtype=np.int64)
        return self.bias - self.zero_point * totals

    def sum_range(self, low: ArrayLike = -128, high: ArrayLike = 127) -> tuple[Ints, Ints]:
        """Each channel's least and greatest sum. The bounds broadcast as weights[:, 0, 0] does."""
        up = np.maximum(self.weights, 0).sum(axis=(1, 2), dtype=np.int64)
        down = np.minimum(self.weights, 0).sum(axis=(1, 2), dtype=np.int64)
        bias = self.bias - self.zero_point * (up + down).sum(axis=1)
        return (
            bias + (up * np.asarray(low) + down * np.asarray(high)).sum(axis=1),
            bias + (up * np.asarray(high) + down * np.asarray(low)).sum(axis=1),
        )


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
    """`rescale(sum(signs[i] * scalings[i]((inputs[i] - zero_point) << 20)))`.

    Here and in `Mul`, the two inputs broadcast by their shapes, and either may be constant.
    """

    scalings: tuple[Rescale, Rescale]
    rescale: Rescale
    signs: tuple[int, int] = (1, 1)

    def term(self, index: int, values: ArrayLike) -> Ints:
        centred = np.asarray(values, np.int64) - self.inputs[index].zero_point
        return self.signs[index] * self.scalings[index](centred << 20)

    def __call__(self, a: ArrayLike, b: ArrayLike) -> Ints:
        return self.rescale(self.term(0, a) + self.term(1, b))


@dataclass(frozen=True, eq=False, kw_only=True)
class Mul(Layer):
    """`rescale` of the product of the inputs, each less its zero point."""

    rescale: Rescale

    def term(self, index: int, values: ArrayLike) -> Ints:
        return np.asarray(values, np.int64) - self.inputs[index].zero_point

    def __call__(self, a: ArrayLike, b: ArrayLike) -> Ints:
        return self.rescale(self.term(0, a) * self.term(1, b))


@dataclass(frozen=True, eq=False, kw_only=True)
class Chain(Layer):
    """Elementwise layers in one loop. Each later link takes the one before, and constants."""

    links: tuple[Add | Mul | Lookup, ...]
