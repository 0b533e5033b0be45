"""Gives each allocation an offset in the arena.

At each call, one range of an allocation's bytes is live, or none. That gives each pair the least
distance at which one can lie above the other. Sharing between short-lived rows, and outputs that
are made in place, both follow from those distances.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tinykiln.arithmetic import round_up
from tinykiln.engines.aot.plan.liveness import BEYOND, Allocation, LiveBytes
from tinykiln.engines.aot.plan.model import ALIGNMENT, Lifetime

#: How many orders of placing are tried.
_ROUNDS = 12
#: A packing within this multiple of the goal ends the search for a better one.
_GOOD_ENOUGH = 1.005


class Packing(NamedTuple):
    size: int
    offsets: dict[Allocation, int]


def lowest_outside(barred: Iterable[tuple[int, int]], alignment: int = ALIGNMENT) -> int:
    """The lowest aligned offset that is strictly inside none of the intervals."""
    offset = 0
    for low, high in sorted(barred):
        if offset <= low:
            break
        if high > offset:
            offset = round_up(high, alignment)
    return offset


class Packer:
    def __init__(
        self,
        sizes: Mapping[Allocation, int],
        lifetimes: Mapping[Allocation, Lifetime],
        alignments: Mapping[Allocation, int],
    ) -> None:
        """Lifetimes count segments. `alignments` has those that differ from the usual one."""
        self._sizes = sizes
        self._lifetimes = lifetimes
        self._alignments = alignments
        #: If b is above a, it starts at least `gaps[a][b]` bytes after the start of a. A pair
        #: that has no entry may overlap in any way.
        self._gaps: dict[Allocation, dict[Allocation, int]] = {each: {} for each in sizes}
        for a, b in self._coexisting():
            self.keep_apart(a, b)

    def keep_apart(self, a: Allocation, b: Allocation) -> None:
        self._gaps[a][b] = self._sizes[a]
        self._gaps[b][a] = self._sizes[b]

    def tighten(self, segment: Mapping[Allocation, LiveBytes]) -> None:
        """Works out the true gaps of the pairs that meet in this segment alone."""
        lows = np.array([np.where(live.any_live, live.low, BEYOND) for live in segment.values()])
        for a, live in segment.items():
            calls = np.flatnonzero(live.any_live)
            gaps = (live.high[calls] - lows[:, calls]).max(axis=1, initial=-BEYOND)
            for b, gap in zip(segment, gaps.tolist(), strict=True):
                if a == b or not self._meet_in_one_segment(a, b):
                    continue
                # The gap is then `-BEYOND`, give or take some offset within a buffer.
                never_live_together = gap <= -BEYOND // 2
                if never_live_together:
                    del self._gaps[a][b]
                else:
                    self._gaps[a][b] = gap

    def pack(
        self, in_place: Collection[Allocation], goal: int, lowest: Collection[Allocation] = ()
    ) -> Packing:
        """Places large allocations first, and tries again with the highest one placed sooner.

        Those that are made `in_place` must lie below their inputs, so they go before the others.
        Only those that are to be the `lowest` go before them.
        """
        order = sorted(self._sizes, key=self._sizes.__getitem__, reverse=True)
        packings = []
        for _ in range(_ROUNDS):
            order.sort(key=lambda each: (each not in lowest, each not in in_place))
            offsets = self._first_fit(order)
            size, highest = max((offsets[each] + self._sizes[each], each) for each in order)
            packings.append(Packing(size, offsets))
            if size <= goal * _GOOD_ENOUGH:
                break
            # It moves ahead of half of the allocations that were in its way.
            position = order.index(highest)
            obstacles = [at for at in range(position) if order[at] in self._gaps[highest]]
            sooner = obstacles[len(obstacles) // 2] if obstacles else 0
            order.insert(sooner, order.pop(position))
        return min(packings, key=lambda packing: packing.size)

    def pack_from_both_ends(self, goal: int) -> Packing:
        """Puts each buffer in turn as near as it can go to either end of `goal` bytes.

        The tensors of a chain then alternate between the ends, and leave one gap for the scratch.
        """
        top = goal - goal % ALIGNMENT
        always = Lifetime(-1, max(lifetime.last for lifetime in self._lifetimes.values()))
        # What is always live goes first, and the lower end is above it.
        offsets = self._first_fit(each for each in self._sizes if self._lifetimes[each] == always)
        bottom = max((offset + self._sizes[each] for each, offset in offsets.items()), default=0)
        bottom = round_up(bottom, ALIGNMENT)
        others = [each for each in self._sizes if each not in offsets]
        others.sort(key=lambda each: (each.kind != "buffer", self._lifetimes[each].first))
        for allocation in others:
            barred = self._barred(allocation, offsets)
            offset = lowest_outside(barred, self._alignments.get(allocation, ALIGNMENT))
            at_top = top - round_up(self._sizes[allocation], ALIGNMENT)
            from_top = lowest_outside((at_top - high, at_top - low) for low, high in barred)
            is_nearer_top = from_top < offset - bottom and offset <= at_top - from_top
            if is_nearer_top and allocation not in self._alignments:
                offset = at_top - from_top
            offsets[allocation] = offset
        return Packing(max(offsets[each] + size for each, size in self._sizes.items()), offsets)

    def _coexisting(self) -> Iterator[tuple[Allocation, Allocation]]:
        live: list[Allocation] = []
        for allocation in sorted(self._sizes, key=self._lifetimes.__getitem__):
            birth = self._lifetimes[allocation].first
            live = [other for other in live if self._lifetimes[other].last >= birth]
            for other in live:
                yield other, allocation
            live.append(allocation)

    def _meet_in_one_segment(self, a: Allocation, b: Allocation) -> bool:
        first = max(self._lifetimes[a].first, self._lifetimes[b].first)
        last = min(self._lifetimes[a].last, self._lifetimes[b].last)
        return first == last

    def _first_fit(self, order: Iterable[Allocation]) -> dict[Allocation, int]:
        offsets: dict[Allocation, int] = {}
        for allocation in order:
            alignment = self._alignments.get(allocation, ALIGNMENT)
            offsets[allocation] = lowest_outside(self._barred(allocation, offsets), alignment)
        return offsets

    def _barred(
        self, allocation: Allocation, offsets: Mapping[Allocation, int]
    ) -> list[tuple[int, int]]:
        """The intervals that its offset may not be strictly inside, given those placed so far."""
        return [
            (offsets[other] - gap, offsets[other] + self._gaps[other][allocation])
            for other, gap in self._gaps[allocation].items()
            if other in offsets
        ]
