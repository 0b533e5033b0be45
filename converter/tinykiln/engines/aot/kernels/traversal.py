"""The order in which a filter visits its output pixels, and how tiles cover them.

A tile is a few neighbouring pixels that are computed together, so that they share loads.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Literal, Self

from tinykiln.model.layers import WHOLE, Axis, Conv, Filter, Rows


@dataclass(frozen=True)
class Traversal:
    #: How the pixels of a tile lie.
    #:
    #: - "across": side by side in a row. This is the usual case.
    #: - "down": one above the other, in a tensor that is one pixel wide.
    #: - "along": as for "down", but the input is all there and is read as one run of bytes.
    #: - "flat": each output pixel has its own inputs, so a band is one long line of pixels.
    kind: Literal["across", "down", "flat", "along"]
    #: The size of the output, in pixels.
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
        reads = (Rows(layer.source.height, layer.y),)
        is_column = width == layer.source.width == layer.x.size == 1 and layer.x.pad == 0
        return cls("down" if is_column else "across", height, width, reads)

    @property
    def pixels(self) -> int:
        return self.height * self.width

    def line_pixels(self, band: int) -> int:
        """How many pixels lie in one line, and so could share a tile."""
        return self.width if self.kind == "across" else band * self.width

    def tiling(self, size: int, band: int) -> Counter[int]:
        """How many tiles of each size cover the layer. A line may end in a smaller tile."""
        if self.kind == "across":
            lines = [(self.width, self.height)]
        else:
            full_bands, last_rows = divmod(self.height, band)
            lines = [(band * self.width, full_bands), (last_rows * self.width, 1)]
        tiles = Counter[int]()
        for pixels, line_count in lines:
            full_tiles, last_pixels = divmod(pixels, size)
            if full_tiles:
                tiles[size] += full_tiles * line_count
            if last_pixels:
                tiles[last_pixels] += line_count
        return tiles
