"""Finds runs of like calls, such as the time steps of an unrolled RNN, and rolls them into loops.

It looks only at the calls, so it does not matter who unrolled the model or how its tensors are
named. Each node gets a number for its shape, and a loop is a tandem repeat in those numbers.
"""

import heapq
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tinykiln.arithmetic import Ints
from tinykiln.engines.aot.schedule.tree import Call, RolledLoop, Schedule, Stream, each_call

#: Bounding the nodes in a loop's body keeps the search linear in the number of nodes.
LONGEST_BODY = 512
#: The counter is an `int`, which may have 16 bits.
MOST_PASSES = 32767
#: With fewer passes, or with fewer calls left out of the code, a loop's tables outweigh its gain.
_FEWEST_PASSES = 3
_FEWEST_CALLS_SAVED = 5


class _Repeat(NamedTuple):
    """From `start` to before `end`, each node is like the one `period` nodes before it."""

    start: int
    end: int
    period: int

    @property
    def passes(self) -> int:
        return min((self.end - self.start) // self.period, MOST_PASSES)

    @property
    def nodes_saved(self) -> int:
        return (self.passes - 1) * self.period


def roll_loops(nodes: Sequence[Call | Stream]) -> Schedule:
    """Takes the repeats that save most first, and then what is left of the others."""
    if not nodes:
        return ()
    numbers: dict[Hashable, int] = {}
    shapes = np.array([numbers.setdefault(_shape(node), len(numbers)) for node in nodes])
    queue = [(-repeat.nodes_saved, repeat) for repeat in _repeats(shapes)]
    heapq.heapify(queue)

    loops: dict[int, RolledLoop] = {}
    free = np.ones(len(nodes), bool)
    while queue:
        _, repeat = heapq.heappop(queue)
        if free[repeat.start : repeat.end].all():
            end = repeat.start + repeat.passes * repeat.period
            firsts = range(repeat.start, end, repeat.period)
            loop = RolledLoop(
                tuple(tuple(nodes[first : first + repeat.period]) for first in firsts)
            )
            if not _saves_code(loop):
                continue
            loops[repeat.start] = loop
            free[repeat.start : end] = False
        for start, end in _runs(free[repeat.start : repeat.end], _FEWEST_PASSES * repeat.period):
            rest = _Repeat(repeat.start + start, repeat.start + end, repeat.period)
            heapq.heappush(queue, (-rest.nodes_saved, rest))

    schedule: list[Call | Stream | RolledLoop] = []
    for position, node in enumerate(nodes):
        if position in loops:
            schedule.append(loops[position])
        elif free[position]:
            schedule.append(node)
    return tuple(schedule)


def _shape(node: Call | Stream) -> Hashable:
    """What the passes of a loop must agree on.

    The kernel's function is not part of it. Where every time step has its own scales, a cheap form
    of some arithmetic may be exact for most steps and not for the rest, so a loop may choose.
    """
    if isinstance(node, Stream):
        return tuple((_shape(call), call.start, call.period) for call in node.calls)
    kernel = node.kernel
    layouts = tuple(node.layouts.items())
    places = (node.output_bytes, layouts, tuple(node.offsets), node.external_arrays)
    return kernel.summary, kernel.height, kernel.accumulators, node.variant.band, places


def _repeats(shapes: Ints) -> Iterator[_Repeat]:
    """Every run of enough passes that cannot be made longer, with its shortest period."""
    seen = set()
    for period in range(1, min(len(shapes) // _FEWEST_PASSES, LONGEST_BODY) + 1):
        like_next_pass = shapes[:-period] == shapes[period:]
        for start, end in _runs(like_next_pass, (_FEWEST_PASSES - 1) * period):
            if (start, end + period) not in seen:
                seen.add((start, end + period))
                yield _Repeat(start, end + period, period)


def _runs(flags: NDArray[np.bool_], shortest: int) -> list[list[int]]:
    """The start and end of each run of at least `shortest` true flags."""
    changes = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    runs = changes.reshape(-1, 2)
    long_runs: list[list[int]] = runs[runs[:, 1] - runs[:, 0] >= shortest].tolist()
    return long_runs


def _saves_code(loop: RolledLoop) -> bool:
    """The body has one call for each different kernel at each position."""
    unrolled = sum(1 for _ in each_call([loop]))
    rolled = sum(len({call.definition.name for call in calls}) for calls in loop.positions)
    return unrolled - rolled >= max(_FEWEST_CALLS_SAVED, rolled)
