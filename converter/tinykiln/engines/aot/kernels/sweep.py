"""The order in which a filter visits its output pixels, and how tiles cover them."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from tinykiln.model.graph import Array
from tinykiln.model.layers import WHOLE, Axis, Conv, Filter, Rows


@dataclass(frozen=True)
class Sweep:
    #: Tiles lie "across" a row; or "down" a tensor that is one pixel wide; or, where each output
    #: has an input of its own, along a band as if it were "flat"; or "along" a whole sequence.
    kind: Literal["across", "down", "flat", "along"]
    height: int
    width: int
    reads: tuple[Rows, ...]

    @classmethod
    def of(cls, layer: Filter) -> Self:
        height, width, _ = layer.target
        if isinstance(layer, Conv) and layer.is_global:
            return cls("flat", 1, 1, (WHOLE,))
        pointwise = layer.y == layer.x == Axis() and layer.source[:2] == (height, width)
        if isinstance(layer, Conv) and pointwise:
            return cls("flat", height, width, (Rows(height),))
        column = width == layer.source.width == layer.x.size == 1 and not layer.x.pad
        return cls(
            "down" if column else "across", height, width, (Rows(layer.source.height, layer.y),)
        )

    def pixels(self, band: int) -> int:
        """How many pixels lie in line."""
        return self.width if self.kind == "across" else band * self.width

    def tiling(self, size: int, band: int) -> Counter[int]:
        """How many tiles of each size the layer takes."""
        full, rest = divmod(self.height, 1 if self.kind == "across" else band)
        tiles = Counter[int]()
        for rows, lines in ((band, full), (rest, rest > 0)):
            count, left = divmod(self.pixels(rows), size)
            tiles.update({size: count * lines, left: bool(left) * lines})
        return +tiles

    def tile_sizes(self, size: int, band: int) -> list[int]:
        return sorted(self.tiling(size, band), reverse=True)


def general_scales(layer: Filter) -> dict[str, Array]:
    """The constants that the `finish` macro reads, which suits any layer."""
    return {
        "biases": layer.folded_bias.astype(np.int32),
        "multipliers": layer.rescale.multiplier.astype(np.int32),
        "shifts": layer.rescale.shift.astype(np.int8),
    }
