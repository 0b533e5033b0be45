"""Where to cut the list of tasks into segments: a shortest path, under a limit on RAM."""

import bisect
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from tinykiln.engines.aot.plan.model import Option, Problem, Task
from tinykiln.engines.aot.plan.stream import Stream

#: Bounding a segment's length keeps the search linear in the number of tasks.
LONGEST_SEGMENT = 64
#: A streamed segment is tried with each of these shares of time given up for smaller bands.
_THRIFTS = (0.005, 0.02, 0.06, 0.18)


class Segment(NamedTuple):
    """Tasks from `first` to just before `end`, with estimates of their cycles and bytes."""

    first: int
    end: int
    #: An option for each task from `skip` on.
    options: tuple[Option, ...]
    skip: int
    cycles: int
    peak: int
    #: The buffer that may overlap an input, and the peak if it does.
    follower: int
    overlapped_peak: int


class Route(NamedTuple):
    segments: tuple[Segment, ...]
    #: The buffers that must overlap an input.
    followers: frozenset[int]
    cycles: float


def _thrifty(problem: Problem, task: Task, thrift: float, typical: float) -> Option:
    """The option that holds the fewest bytes, among those that are nearly the quickest."""
    row = sum(problem.sizes[read.buffer] // read.height * read.stride for read in task.reads)
    row += 0 if task.sums else problem.sizes[task.output] // task.height
    costs = {o: o.cycles + problem.refill * task.calls(o.band) for o in task.options}
    best = min(costs.values())
    return min(
        (option for option, cost in costs.items() if cost <= best + thrift * max(best, typical)),
        key=lambda option: (option.band * row + option.scratch, option.cycles),
    )


class Search:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        tasks = problem.tasks
        changes = [0] * (len(tasks) + 2)
        for size, (first, last) in zip(problem.sizes, problem.lifetimes, strict=True):
            changes[first + 1] += size
            changes[last + 1] -= size
        self._resident = list(itertools.accumulate(changes))
        self._ending: list[list[Segment]] = [[] for _ in tasks]
        for segment in itertools.chain(self._singles(), self._streams()):
            self._ending[segment.end - 1].append(segment)
        segments = itertools.chain.from_iterable(self._ending)
        self.limits = sorted({0, *(p for s in segments for p in (s.peak, s.overlapped_peak))})

    @staticmethod
    def _segment(stream: Stream, options: tuple[Option, ...], skip: int) -> Segment:
        follower, saving = stream.overlap()
        first, end, peak = stream.slots[0].task, stream.slots[-1].task + 1, stream.peak
        return Segment(first, end, options, skip, stream.cycles, peak, follower, peak - saving)

    def _singles(self) -> Iterator[Segment]:
        for index, task in enumerate(self._problem.tasks):
            for option in task.options:
                stream = Stream(self._problem, self._resident[index])
                stream.add(index, option)
                yield self._segment(stream, (option,), index)

    def _streams(self) -> Iterator[Segment]:
        problem, tasks = self._problem, self._problem.tasks
        # Streaming is slower than whole layers, so it is of use only where it is smaller, and
        # only around a task that needs more than the inputs or outputs do by themselves.
        peaks = [max(segment.peak for segment in ending) for ending in self._ending]
        ceiling, floor = max(peaks, default=0), max(self._resident[0], self._resident[-2])
        large = [index for index, peak in enumerate(peaks) if peak > floor]
        firsts = {
            i for index in large for i in range(max(index - LONGEST_SEGMENT + 1, 0), index + 1)
        }
        work = sum(min(option.cycles for option in task.options) for task in tasks)
        typical = work / max(len(tasks), 1) / 4
        choices = (
            tuple(_thrifty(problem, t, thrift, typical) for t in tasks) for thrift in _THRIFTS
        )
        for options in dict.fromkeys(choices):
            for first in sorted(firsts):
                stream = Stream(problem, self._resident[first])
                stream.add(first, options[first])
                for index in range(first + 1, min(first + LONGEST_SEGMENT, len(tasks))):
                    if stream.floor >= ceiling or not stream.accepts(index):
                        break
                    rings = len(stream.rings)
                    stream.add(index, options[index])
                    if len(stream.rings) > rings:
                        yield self._segment(stream, options, 0)

    def fastest(self, limit: int) -> Route:
        """The quickest route whose estimate fits. If none does, its cycles are infinite.

        An output that overlaps its input lies below it, so a chain of them would creep down the
        arena. Each cut therefore has two states: reached plainly, and reached by an overlap.
        """
        cycles = [[0.0, math.inf]]
        came: list[list[tuple[Segment, int] | None]] = []
        for ending in self._ending:
            best = [math.inf, math.inf]
            by: list[tuple[Segment, int] | None] = [None, None]
            for segment in ending:
                if segment.overlapped_peak <= limit:
                    before = cycles[segment.first]
                    overlaps = segment.peak > limit
                    state = int(not overlaps and before[1] < before[0])
                    if before[state] + segment.cycles < best[overlaps]:
                        best[overlaps] = before[state] + segment.cycles
                        by[overlaps] = (segment, state)
            cycles.append(best)
            came.append(by)
        segments, followers = [], set()
        end, state = len(came), int(cycles[-1][1] < cycles[-1][0])
        while end and (step := came[end - 1][state]):
            segments.append(step[0])
            if state:
                followers.add(step[0].follower)
            end, state = step[0].first, step[1]
        return Route(tuple(reversed(segments)), frozenset(followers), min(cycles[-1]))

    def least_limit(self, cycles: float) -> int:
        """The least RAM estimate at which some route takes under `cycles`."""
        at = bisect.bisect(
            self.limits, False, key=lambda limit: self.fastest(limit).cycles < cycles
        )
        return self.limits[at]
