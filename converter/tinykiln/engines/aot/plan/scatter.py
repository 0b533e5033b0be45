"""Gives each row of a ring a place of its own, wherever the arena is free during its short life.

A ring keeps room for its next row all the time, and cannot move into the bytes that an input has
finished with. Scattered rows have neither drawback, at the price of a table of offsets.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tinykiln.engines.aot.plan.liveness import BEYOND, LiveBytes
from tinykiln.engines.aot.plan.packing import lowest_outside


class ScatteredBuffer(NamedTuple):
    live: LiveBytes
    height: int
    row_bytes: int
    #: How many rows at a time must be contiguous.
    unit: int


class _RowGroup(NamedTuple):
    """Contiguous rows, which are live from call `birth` of the segment until before `death`."""

    buffer: int
    first_row: int
    size: int
    birth: int
    death: int


def _row_groups(number: int, buffer: ScatteredBuffer) -> Iterator[_RowGroup]:
    first_rows = np.arange(0, buffer.height, buffer.unit)
    starts = first_rows * buffer.row_bytes
    ends = np.minimum(first_rows + buffer.unit, buffer.height) * buffer.row_bytes
    # At each call, the lowest byte that this call or any later one needs.
    still_needed = np.minimum.accumulate(buffer.live.low[::-1])[::-1]
    births = np.searchsorted(buffer.live.high, starts, "right")
    deaths = np.searchsorted(still_needed, ends, "left")
    for fields in np.column_stack([first_rows, ends - starts, births, deaths]).tolist():
        yield _RowGroup(number, *fields)


def scatter(
    buffers: Mapping[int, ScatteredBuffer], taken: Sequence[LiveBytes], tight: bool
) -> dict[int, tuple[int, ...]]:
    """Gives the offset of each row of each buffer, clear of the arena bytes that are `taken`.

    Large rows are placed first. A `tight` placement also tries them from the last to the first,
    since the last rows have the least room when an output has grown beside them.
    """
    groups = [group for number, each in buffers.items() for group in _row_groups(number, each)]
    orders = [sorted(groups, key=lambda group: (-group.size, group.birth))]
    if tight:
        orders.append(sorted(groups, key=lambda group: (-group.size, -group.death)))
    placements = [_first_fit(order, taken) for order in orders]
    starts = min(placements, key=lambda each: max(each[group] + group.size for group in groups))

    offsets = {number: [0] * buffer.height for number, buffer in buffers.items()}
    for group, start in starts.items():
        addresses = range(start, start + group.size, buffers[group.buffer].row_bytes)
        offsets[group.buffer][group.first_row : group.first_row + len(addresses)] = addresses
    return {number: tuple(rows) for number, rows in offsets.items()}


def _first_fit(groups: Sequence[_RowGroup], taken: Sequence[LiveBytes]) -> dict[_RowGroup, int]:
    """Gives each group in turn the lowest offset that is free for all its life."""
    taken_lows = np.array([np.where(live.any_live, live.low, BEYOND) for live in taken])
    taken_highs = np.array([np.where(live.any_live, live.high, -BEYOND) for live in taken])
    sizes = np.array([group.size for group in groups])
    births = np.array([group.birth for group in groups])
    deaths = np.array([group.death for group in groups])
    starts = np.zeros_like(sizes)

    for index, group in enumerate(groups):
        life = slice(group.birth, group.death)
        others = np.flatnonzero((births[:index] < group.death) & (deaths[:index] > group.birth))
        lows = np.concatenate([taken_lows[:, life].min(axis=1), starts[others]])
        highs = np.concatenate([taken_highs[:, life].max(axis=1), starts[others] + sizes[others]])
        barred = zip((lows - group.size).tolist(), highs.tolist(), strict=True)
        starts[index] = lowest_outside(barred)
    return dict(zip(groups, starts.tolist(), strict=True))
