"""Arena offsets for blocks of memory.

At each call, a block needs one range of its bytes, or none. That gives each pair of blocks the
least distance at which one can lie above the other. Sharing between short-lived rows, and outputs
that overlap their inputs, both follow from those distances.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np

from tinykiln.engines.aot.plan.model import ALIGNMENT
from tinykiln.engines.aot.plan.usage import NEVER, Block, Range

_ROUNDS = 12


def lowest_outside(barred: Iterable[tuple[int, int]], alignment: int = ALIGNMENT) -> int:
    """The lowest aligned offset that is strictly inside none of the intervals."""
    offset = 0
    for low, high in sorted(barred):
        if offset <= low:
            break
        offset = max(offset, high + -high % alignment)
    return offset


class Packing:
    def __init__(self, sizes: Mapping[Block, int], spans: Mapping[Block, tuple[int, int]]) -> None:
        """`spans` has the first and last segment of each block."""
        self._sizes, self._spans = sizes, spans
        #: For blocks that need more than the usual alignment.
        self.alignments: dict[Block, int] = {}
        #: If b is above a, it starts at least `gaps[a][b]` bytes after the start of a.
        self._gaps: dict[Block, dict[Block, int]] = {block: {} for block in sizes}
        for a, b in self._coexisting():
            self.keep_apart(a, b)

    def keep_apart(self, a: Block, b: Block) -> None:
        self._gaps[a][b], self._gaps[b][a] = self._sizes[a], self._sizes[b]

    def _coexisting(self) -> Iterator[tuple[Block, Block]]:
        live: list[Block] = []
        for block in sorted(self._sizes, key=self._spans.__getitem__):
            live = [other for other in live if self._spans[other][1] >= self._spans[block][0]]
            yield from ((other, block) for other in live)
            live.append(block)

    def tighten(self, ranges: Mapping[Block, Range]) -> None:
        """Works out the true gaps of the pairs that meet in one segment alone."""
        lows = np.array([np.where(low < high, low, NEVER) for low, high in ranges.values()])
        for a, own in ranges.items():
            gaps = (own.high[own.live] - lows[:, own.live]).max(axis=1, initial=-NEVER)
            for b, gap in zip(ranges, gaps.tolist(), strict=True):
                (a_first, a_last), (b_first, b_last) = self._spans[a], self._spans[b]
                if a != b and max(a_first, b_first) == min(a_last, b_last):
                    if gap > -NEVER // 2:
                        self._gaps[a][b] = gap
                    else:
                        del self._gaps[a][b]

    def _place(self, order: Iterable[Block]) -> dict[Block, int]:
        offsets: dict[Block, int] = {}
        for block in order:
            barred = (
                (offsets[other] - gap, offsets[other] + self._gaps[other][block])
                for other, gap in self._gaps[block].items()
                if other in offsets
            )
            offsets[block] = lowest_outside(barred, self.alignments.get(block, ALIGNMENT))
        return offsets

    def pack(self, lowest: Collection[Block], goal: int) -> tuple[int, dict[Block, int]]:
        """Tries large blocks first, then again with the one that ended highest brought forward."""
        order = sorted(self._sizes, key=lambda block: -self._sizes[block])
        best: tuple[int, dict[Block, int]] = (NEVER, {})
        for _ in range(_ROUNDS):
            order.sort(key=lambda block: block not in lowest)
            offsets = self._place(order)
            end, top = max(
                (offset + self._sizes[block], block) for block, offset in offsets.items()
            )
            best = min(best, (end, offsets), key=lambda packed: packed[0])
            if end <= goal * 1.005:
                break
            position = order.index(top)
            before = [at for at in range(position) if order[at] in self._gaps[top]]
            order.insert(before[len(before) // 2] if before else 0, order.pop(position))
        return best
