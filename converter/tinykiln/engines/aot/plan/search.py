"""Finds where to cut the list of tasks into segments: a shortest path, under a limit on RAM."""

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tinykiln.engines.aot.plan.model import Problem, Task, TaskOption
from tinykiln.engines.aot.plan.segment import SegmentBuilder

#: Bounding a segment's length keeps the search linear in the number of tasks.
LONGEST_SEGMENT = 64
#: No saving of RAM is worth more than this share of a task's cost, plus this of the whole cost.
_MOST_EXTRA_FOR_TASK = 0.6
_MOST_EXTRA_FOR_ALL = 0.01
#: A streamed segment is tried at several prices of RAM between these. A price is the share of the
#: whole cost that it is worth to save as many bytes as the model's input and a few of its
#: widest rows hold.
_TYPICAL_ROWS = 4
_LOWEST_RAM_PRICE = 0.01
_HIGHEST_RAM_PRICE = 3.0
#: There are this many prices divided by the number of tasks, within bounds, which bounds the time.
_SEARCH_EFFORT = 240
_FEWEST_PRICES = 4
_MOST_PRICES = 30
#: The sizes of shared scratch that are compared are each this many times the last.
_SCRATCH_STEP = 1.2
#: They go down to this many bytes.
_NEGLIGIBLE_SCRATCH = 32


class Segment(NamedTuple):
    """The tasks from `first` to just before `end`, with estimates of what they take."""

    first: int
    end: int
    options: tuple[TaskOption, ...]
    cycles: int
    flash: int
    cost: float
    #: The arena bytes in use while it runs.
    peak: int
    #: An output that could be made in place, over the rows that an input has finished with.
    in_place_output: int | None
    in_place_peak: int


@dataclass(frozen=True)
class Partition:
    """All the tasks, cut into segments. Two are equal if they promise the same result."""

    segments: tuple[Segment, ...] = field(compare=False)
    #: The outputs that must be made in place for the segments to fit their limit.
    in_place: frozenset[int]
    cycles: int
    flash: int
    #: The least limit that the segments are estimated to fit.
    estimate: int = field(compare=False)


class _Path(NamedTuple):
    """The segments up to some cut, as a list that is linked from its end."""

    cost: float
    flash: int
    last: Segment | None
    before: "_Path | None"
    #: Whether the last segment makes its output in place.
    in_place: bool


_NO_PATH = _Path(math.inf, 0, None, None, in_place=False)


def _cheaper(first: _Path, second: _Path) -> _Path:
    return second if (second.cost, second.flash) < (first.cost, first.flash) else first


def _unbeaten(segments: list[Segment]) -> list[Segment]:
    """Drops each segment that a cheaper one of the same tasks matches in RAM."""
    kept: dict[int, list[Segment]] = defaultdict(list)
    for segment in sorted(segments, key=lambda each: (each.cost, each.flash, each.peak)):
        rivals = kept[segment.first]
        if not any(
            rival.peak <= segment.peak and rival.in_place_peak <= segment.in_place_peak
            for rival in rivals
        ):
            rivals.append(segment)
    return list(itertools.chain.from_iterable(kept.values()))


class Search:
    """Prices every segment that could be of use, and then finds paths through them."""

    def __init__(self, problem: Problem, flash_price: float = 0.0) -> None:
        self._problem = problem
        self._flash_price = flash_price
        self._least_costs = [min(map(self._option_cost, task.options)) for task in problem.tasks]
        self._options = self._affordable_options()
        self._live = _live_bytes(problem)
        #: For each task, the segments that end with it.
        self._ending = [list(self._single_segments(index)) for index in range(len(problem.tasks))]
        for segment in list(self._streamed_segments()):
            self._ending[segment.end - 1].append(segment)
        self._ending = list(map(_unbeaten, self._ending))
        peaks = {0}
        for segment in itertools.chain.from_iterable(self._ending):
            peaks.update((segment.peak, segment.in_place_peak))
        #: The limits at which the cheapest partition may change, in ascending order.
        self.limits = sorted(peaks)
        #: The shortest paths that have been found, by how many of `limits` they were allowed.
        self._paths: dict[int, _Path] = {}
        if problem.receives:
            self._forbid_whole_input()

    def cost(self, cycles: int, flash: int) -> float:
        return cycles + self._flash_price * flash

    @property
    def least_cost(self) -> float:
        """The cost of the cheapest partition when RAM is no object."""
        return self._path_within(self.limits[-1]).cost

    def least_limit(self, cost: float) -> int:
        """The least estimate of RAM at which some partition costs less than `cost`."""
        position = bisect.bisect(
            self.limits, False, key=lambda limit: self._path_within(limit).cost < cost
        )
        return self.limits[position]

    def cheapest(
        self, limit: int, excused: Collection[Segment] = (), penalty: float = 0
    ) -> Partition | None:
        """The cheapest partition that is estimated to fit in `limit` bytes, if any is.

        The `excused` segments may be used whatever their estimates. `penalty` is added to the cost
        of each segment that passes only by that excuse, or by making its output in place.
        """
        if excused or penalty:
            path = self._shortest_path(limit, excused, penalty)
        else:
            path = self._path_within(limit)
        if path is _NO_PATH:
            return None
        segments = []
        in_place = set()
        estimate = 0
        while path.last and path.before:
            segments.append(path.last)
            estimate = max(estimate, path.last.in_place_peak if path.in_place else path.last.peak)
            if path.in_place and path.last.in_place_output is not None:
                in_place.add(path.last.in_place_output)
            path = path.before
        return Partition(
            segments=tuple(reversed(segments)),
            in_place=frozenset(in_place),
            cycles=sum(segment.cycles for segment in segments),
            flash=sum(segment.flash for segment in segments),
            estimate=estimate,
        )

    def _forbid_whole_input(self) -> None:
        """An input that arrives by rows is never held whole, unless that takes the least RAM."""
        problem = self._problem
        least = self.least_limit(math.inf)
        last_reader = max(problem.lifetimes[problem.tasks[0].output].last, 1)
        with_whole_input = self._ending
        self._ending = [
            [each for each in segments if each.first > 0 or each.end > last_reader]
            for segments in with_whole_input
        ]
        if self._shortest_path(least) is _NO_PATH:
            self._ending = with_whole_input
        self._paths.clear()

    def _path_within(self, limit: int) -> _Path:
        position = bisect.bisect(self.limits, limit)
        if position not in self._paths:
            self._paths[position] = self._shortest_path(limit)
        return self._paths[position]

    def _shortest_path(
        self, limit: int, excused: Collection[Segment] = (), penalty: float = 0
    ) -> _Path:
        """The cheapest way to cover the tasks with segments that each fit the limit.

        An output that is made in place lies below its input, so a chain of them would creep
        down the arena. Such a segment may therefore only follow a plain one, and each cut keeps
        two paths: the cheapest of those that end in a plain segment, and the cheapest of all.
        """
        start = _Path(0.0, 0, None, None, in_place=False)
        plain_paths = [start]
        best_paths = [start]
        for ending in self._ending:
            plain = _NO_PATH
            in_place_path = _NO_PATH
            for segment in ending:
                if segment.in_place_peak > limit and segment not in excused:
                    continue
                is_over = segment.peak > limit
                in_place = is_over and segment.peak > segment.in_place_peak
                before = (plain_paths if in_place else best_paths)[segment.first]
                cost = before.cost + segment.cost + (penalty if is_over else 0)
                if before is _NO_PATH or cost > (in_place_path if in_place else plain).cost:
                    continue
                path = _Path(cost, before.flash + segment.flash, segment, before, in_place)
                if in_place:
                    in_place_path = _cheaper(in_place_path, path)
                else:
                    plain = _cheaper(plain, path)
            plain_paths.append(plain)
            best_paths.append(_cheaper(plain, in_place_path))
        return best_paths[-1]

    def _option_cost(self, option: TaskOption) -> float:
        return self.cost(option.cycles, option.flash)

    def _affordable_options(self) -> list[list[TaskOption]]:
        """For each task, the options that are cheap enough to be chosen for the RAM they save."""
        allowance = sum(self._least_costs) * _MOST_EXTRA_FOR_ALL
        affordable = []
        for task, least in zip(self._problem.tasks, self._least_costs, strict=True):
            most = least * (1 + _MOST_EXTRA_FOR_TASK) + allowance
            options = [option for option in task.options if self._option_cost(option) <= most]
            affordable.append(options)
        return affordable

    def _priced(self, builder: SegmentBuilder) -> Segment:
        slots = builder.slots
        peak = builder.peak
        cycles = builder.cycles
        output, saving = builder.in_place_saving()
        return Segment(
            first=slots[0].task,
            end=slots[-1].task + 1,
            options=tuple(slot.option for slot in slots),
            cycles=cycles,
            flash=builder.flash,
            cost=self.cost(cycles, builder.flash),
            peak=peak,
            in_place_output=output,
            in_place_peak=peak - saving,
        )

    def _single_segments(self, index: int) -> Iterator[Segment]:
        for option in self._options[index]:
            builder = SegmentBuilder(self._problem, self._live[index])
            builder.add(index, option)
            yield self._priced(builder)

    def _streamed_segments(self) -> Iterator[Segment]:
        # Streaming is slower than whole layers, so it is of use only where it is smaller, and
        # only around a task that needs more than the inputs or outputs do by themselves.
        peaks = [max(segment.peak for segment in ending) for ending in self._ending]
        ceiling = max(peaks, default=0)
        floor = max(self._live[0], self._live[-1])
        starts = {0} if self._problem.receives else set()
        for index, peak in enumerate(peaks):
            if peak > floor:
                starts.update(range(max(index - LONGEST_SEGMENT + 1, 0), index + 1))
        count = min(max(_SEARCH_EFFORT // max(len(peaks), 1), _FEWEST_PRICES), _MOST_PRICES)
        prices = np.geomspace(_LOWEST_RAM_PRICE, _HIGHEST_RAM_PRICE, count).tolist()
        choices = dict.fromkeys(map(self._options_for_streaming, prices))
        for options, first in itertools.product(choices, sorted(starts)):
            yield from self._segments_from(first, options, ceiling)

    def _segments_from(
        self, first: int, options: Sequence[TaskOption], ceiling: int
    ) -> Iterator[Segment]:
        """Grows one segment, and gives it each time that it has shrunk another buffer to a ring."""
        builder = SegmentBuilder(self._problem, self._live[first])
        builder.add(first, options[first])
        for index in range(first + 1, min(first + LONGEST_SEGMENT, len(options))):
            if index == self._problem.cut or builder.floor >= ceiling or not builder.accepts(index):
                return
            rings_before = len(builder.rings)
            builder.add(index, options[index])
            if len(builder.rings) > rings_before:
                yield self._priced(builder)

    def _options_for_streaming(self, share: float) -> tuple[TaskOption, ...]:
        """The option for each task that is cheapest, counting RAM at a price.

        Each task pays for the rows that its band holds. All the tasks of a segment use the same
        scratch, so that is paid for once, and any task may then fill it.
        """
        tasks = self._problem.tasks
        row_bytes = [_bytes_for_each_row(self._problem, task) for task in tasks]
        typical_bytes = self._live[0] + _TYPICAL_ROWS * max(row_bytes)
        price = share * sum(self._least_costs) / max(typical_bytes, 1)
        # For each task, its options from the cheapest up, each with less scratch than the last.
        frontiers: list[list[tuple[float, TaskOption]]] = []
        for task, options, each_row in zip(tasks, self._options, row_bytes, strict=True):
            costs = {
                option: self._option_cost(option)
                + self._problem.refill * task.calls(option.band)
                + price * each_row * option.band
                for option in options
            }
            frontier: list[tuple[float, TaskOption]] = []
            for option in sorted(options, key=costs.__getitem__):
                if not frontier or option.scratch < frontier[-1][1].scratch:
                    frontier.append((costs[option], option))
            frontiers.append(frontier)

        def within(scratch: float) -> list[tuple[float, TaskOption]]:
            """A task that has no option so small takes its smallest."""
            return [
                next((pair for pair in frontier if pair[1].scratch <= scratch), frontier[-1])
                for frontier in frontiers
            ]

        sizes = [float(max(frontier[0][1].scratch for frontier in frontiers))]
        while sizes[-1] > _NEGLIGIBLE_SCRATCH:
            sizes.append(sizes[-1] / _SCRATCH_STEP)
        best = min(sizes, key=lambda size: sum(cost for cost, _ in within(size)) + price * size)
        return tuple(option for _, option in within(best))


def _live_bytes(problem: Problem) -> list[int]:
    """The bytes that are live just before each task, and then after the last."""
    changes = [0] * (len(problem.tasks) + 2)
    for size, lifetime in zip(problem.sizes, problem.lifetimes, strict=True):
        changes[lifetime.first + 1] += size
        changes[lifetime.last + 1] -= size
    return list(itertools.accumulate(changes[:-1]))


def _bytes_for_each_row(problem: Problem, task: Task) -> int:
    """The bytes of input and output that one more row in a task's band makes it hold."""
    total = sum(problem.sizes[read.buffer] // read.height * read.stride for read in task.reads)
    if not task.accumulators:
        total += problem.sizes[task.output] // task.height
    return total
