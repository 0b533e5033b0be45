"""Gives each row of a ring a place of its own, wherever the arena is free during its short life.

A ring keeps room for its next row all the time, and cannot move into the bytes that an input has
finished with. Scattered rows do neither, at the price of a table of offsets.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tinykiln.engines.aot.plan.packing import lowest_outside
from tinykiln.engines.aot.plan.usage import NEVER, Range


class Rows(NamedTuple):
    """A buffer to scatter, `unit` adjoining rows at a time."""

    needed: Range
    height: int
    row_bytes: int
    unit: int


class _Piece(NamedTuple):
    size: int
    born: int
    dies: int
    buffer: int
    row: int


def _pieces(buffer: int, rows: Rows) -> Iterator[_Piece]:
    firsts = np.arange(0, rows.height, rows.unit)
    starts, ends = (
        firsts * rows.row_bytes,
        (firsts + rows.unit).clip(max=rows.height) * rows.row_bytes,
    )
    oldest = np.minimum.accumulate(rows.needed.low[::-1])[::-1]
    births, deaths = (
        np.searchsorted(rows.needed.high, starts, "right"),
        np.searchsorted(oldest, ends),
    )
    for size, born, dies, row in np.stack([ends - starts, births, deaths, firsts], axis=1).tolist():
        yield _Piece(size, born, dies, buffer, row)


def scatter(
    buffers: Mapping[int, Rows], placed: Sequence[Range]
) -> tuple[int, dict[int, tuple[int, ...]]]:
    """The end of the highest row, and each row's offset, around the arena bytes in `placed`."""
    lows = np.array([np.where(low < high, low, NEVER) for low, high in placed])
    highs = np.array([np.where(low < high, high, -NEVER) for low, high in placed])
    pieces = [piece for buffer, rows in buffers.items() for piece in _pieces(buffer, rows)]
    pieces.sort(key=lambda piece: (-piece.size, piece.born))
    sizes, births, deaths, *_ = np.array(pieces).T
    starts = np.zeros_like(sizes)
    offsets = {buffer: [0] * rows.height for buffer, rows in buffers.items()}
    for index, (size, born, dies, buffer, row) in enumerate(pieces):
        others = np.flatnonzero((births[:index] < dies) & (deaths[:index] > born))
        low = np.concatenate([lows[:, born:dies].min(axis=1), starts[others]])
        high = np.concatenate([highs[:, born:dies].max(axis=1), starts[others] + sizes[others]])
        starts[index] = start = lowest_outside(
            zip((low - size).tolist(), high.tolist(), strict=True)
        )
        addresses = range(start, start + size, buffers[buffer].row_bytes)
        offsets[buffer][row : row + len(addresses)] = addresses
    return int((starts + sizes).max()), {buffer: tuple(rows) for buffer, rows in offsets.items()}
