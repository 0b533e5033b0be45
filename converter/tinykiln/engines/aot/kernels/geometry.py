"""The numbers about a layer's window and channels that its template needs."""

import itertools
from dataclasses import dataclass
from typing import Self

from tinykiln.model.layers import Axis, Filter, Windowed


@dataclass(frozen=True)
class WindowGeometry:
    """A window, and the input that it slides over. Positions are in pixels."""

    y: Axis
    x: Axis
    #: The width and the channels of the input.
    width: int
    channels: int
    #: The column at which the window starts, for each output pixel of a row.
    lefts: range
    #: Whether some window reaches above or below the input, or past its sides.
    rows_overhang: bool
    columns_overhang: bool
    #: The byte that a filter's padding holds.
    fill: int

    @classmethod
    def of(cls, layer: Windowed) -> Self:
        x = layer.x
        return cls(
            y=layer.y,
            x=x,
            width=layer.source.width,
            channels=layer.source.channels,
            lefts=range(-x.pad, layer.target.width * x.stride - x.pad, x.stride),
            rows_overhang=layer.y.overhangs(layer.source.height, layer.target.height),
            columns_overhang=x.overhangs(layer.source.width, layer.target.width),
            fill=layer.zero_point if isinstance(layer, Filter) else 0,
        )

    @property
    def rows(self) -> range:
        """The rows of the window that have taps."""
        return range(0, self.y.span, self.y.dilation)

    @property
    def taps(self) -> list[tuple[int, int]]:
        """The row and column of each tap within the window."""
        return list(itertools.product(self.rows, range(0, self.x.span, self.x.dilation)))

    @property
    def line_bytes(self) -> int:
        """The inputs of one row of the window."""
        return self.x.size * self.channels

    @property
    def patch_bytes(self) -> int:
        """The inputs of the whole window."""
        return self.y.size * self.line_bytes

    @property
    def inner_lefts(self) -> int:
        """A window that starts at a column from 0 up to this lies wholly inside the row."""
        return self.width - self.x.span + 1

    @property
    def has_whole_lines(self) -> bool:
        """Whether a row of the window can be one run of the input's bytes."""
        return self.x.dilation == 1 and self.inner_lefts > 0

    @property
    def has_few_whole_rows(self) -> bool:
        """Whether the rows are few, and never padding, so that they need no loop."""
        return self.y.size <= 3 and not self.rows_overhang


def channel_groups(channels: int, size: int, last_size: int | None = None) -> list[range]:
    """Where the groups of `size` channels start, and then those for the rest, as ranges.

    The step of each range is the size of its groups. By default the rest are one group.
    """
    rest = channels % size
    groups = [range(0, channels - rest, size)]
    if rest:
        groups.append(range(channels - rest, channels, last_size or rest))
    return [starts for starts in groups if starts]
