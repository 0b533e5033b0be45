"""Times a run of tasks that take turns on bands of rows, and estimates its RAM and cycles."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tinykiln.arithmetic import divide_up, round_up
from tinykiln.engines.aot.plan.model import Problem, RowAccess, Slot, TaskOption

#: What the generated loop pays to ask a task whether its turn has come.
_POLL_CYCLES = 4
#: The ticks for each row of the first task. They leave room for tasks with more rows than it has.
_FIRST_TICKS_PER_ROW = 16
#: A taller tensor is never scattered, which keeps the table of its rows small.
MOST_SCATTERED_ROWS = 256


class _TaskPace(NamedTuple):
    """A task makes `band` of its `height` rows every `period` ticks."""

    band: int
    period: int
    height: int


@lru_cache(maxsize=1 << 14)
def _least_lag(writer: _TaskPace, reader: _TaskPace, stride: int, reach: int) -> int:
    """How many ticks after a writer its reader can start, and never miss a row.

    The last input row that the reader's row y needs is `y * stride + reach`.
    """
    calls = np.arange(divide_up(reader.height, reader.band))
    last_row_made = np.minimum((calls + 1) * reader.band, reader.height) - 1
    last_row_needed = np.clip(last_row_made * stride + reach, 0, writer.height - 1)
    ready_at = last_row_needed // writer.band * writer.period
    return int((ready_at - calls * reader.period).max())


@lru_cache(maxsize=1 << 14)
def _ring_depth(writer: _TaskPace, reader: _TaskPace, stride: int, pad: int, lag: int) -> int:
    """The most rows that lie between a writer's newest and the oldest that its reader needs."""
    calls = np.arange(divide_up(writer.height, writer.band))
    rows_written = np.minimum((calls + 1) * writer.band, writer.height)
    reader_calls_done = np.maximum(np.ceil((calls * writer.period - lag) / reader.period), 0)
    next_row = reader_calls_done * reader.band
    oldest_needed = np.where(
        next_row < reader.height, np.maximum(next_row * stride - pad, 0), writer.height
    )
    return max(writer.band, int((rows_written - oldest_needed).max()))


class Ring(NamedTuple):
    """A buffer that holds only the few rows that are between its writer and its readers."""

    rows: int
    #: How many rows at a time must be contiguous.
    unit: int
    #: The bytes that lie idle for part of each turn, and that scattering the rows would free.
    idle: int


class SegmentBuilder:
    """Grows one task at a time, so that the search prices every length for the cost of one."""

    def __init__(self, problem: Problem, live_bytes: int = 0) -> None:
        """`live_bytes` is the bytes that are live when the segment starts."""
        self.problem = problem
        self.slots: list[Slot] = []
        #: The buffers that are made and used up here, and so need not be held whole.
        self.rings: dict[int, Ring] = {}
        self.flash = 0
        #: The bytes that are live from the segment's start to its end.
        self._held_bytes = live_bytes
        self._writers: dict[int, Slot] = {}
        self._readers: dict[int, list[tuple[Slot, RowAccess]]] = {}
        #: The buffers that are made here and that later tasks need.
        self._live_out: set[int] = set()
        #: The buffers that were made earlier and are read for the last time here.
        self._dying: list[int] = []
        #: The shared buffers that a task here uses.
        self._shared: set[int] = set()
        #: For each slot, the bytes that are live while it runs but not from one tick to the next.
        self._transient: list[int] = []
        #: For each slot, the bytes of the rings' newest bands that are live while it runs.
        self._newest: list[int] = []
        self._kernel_cycles = 0
        self._calls = 0
        self._last_tick = 0
        #: Every call falls on a multiple of this many ticks.
        self._tick_step = 0

    def accepts(self, index: int) -> bool:
        """Whether the task can run on rows as they are made, and in any order with the others."""
        tasks = self.problem.tasks
        if not self._shared.isdisjoint(tasks[index].buffers):
            return False
        if self.problem.receives and self.slots[0].task == 0 and not self._is_fed_here(index):
            return False
        for read in tasks[index].reads:
            if writer := self._writers.get(read.buffer):
                source = tasks[writer.task]
                if source.accumulators or read.height != source.height or not read.streams:
                    return False
        return True

    def add(self, index: int, option: TaskOption, not_before: int = 0) -> None:
        task = self.problem.tasks[index]
        slot = self._earliest_slot(index, option, not_before)
        self.slots.append(slot)
        self.flash += option.flash
        self._transient.append(option.scratch)
        self._newest.append(0)
        self._shared |= self.problem.shared.intersection(task.buffers)
        self._held_bytes += task.accumulators
        self._kernel_cycles += option.cycles
        self._calls += task.calls(option.band)
        self._last_tick = max(self._last_tick, self._last_tick_of(slot))
        self._tick_step = math.gcd(self._tick_step, slot.start, slot.period)
        for read in task.reads:
            self._readers.setdefault(read.buffer, []).append((slot, read))
        if self.problem.lifetimes[task.output].first == index:
            self._held_bytes += self.problem.sizes[task.output]
        if task.output not in self.problem.shared:
            self._writers[task.output] = slot
            self._live_out.add(task.output)
        for buffer in {read.buffer for read in task.reads}:
            if self.problem.lifetimes[buffer].last != index:
                continue
            if buffer in self._live_out:
                self._live_out.remove(buffer)
                self._shrink_to_ring(buffer)
            else:
                self._dying.append(buffer)

    @property
    def cycles(self) -> int:
        if len(self.slots) == 1:
            return self._kernel_cycles
        ticks = self._last_tick // self._tick_step + 1
        polling = _POLL_CYCLES * ticks * len(self.slots)
        return self._kernel_cycles + self.problem.refill * self._calls + polling

    @property
    def peak(self) -> int:
        """The bytes needed if rows are scattered, and no output is made in place."""
        return self._held_bytes + max(self._transient) + max(self._newest)

    @property
    def idle(self) -> int:
        """The bytes that plain rings would add to the peak."""
        return sum(ring.idle for ring in self.rings.values()) - max(self._newest)

    @property
    def floor(self) -> int:
        """The bytes that stay needed however far the segment grows."""
        return self._held_bytes - sum(self.problem.sizes[buffer] for buffer in self._live_out)

    def in_place_saving(self) -> tuple[int | None, int]:
        """The largest output, and the bytes saved if it overwrites the largest dying input."""
        problem = self.problem
        if not self._live_out or not self._dying:
            return None, 0
        output = max(sorted(self._live_out), key=problem.sizes.__getitem__)
        source = max(self._dying, key=problem.sizes.__getitem__)
        if problem.separate_edges and output in problem.outputs and source in problem.inputs:
            return None, 0
        # Writing and reading each go at a steady rate, so the lead is greatest at one end.
        first_write = self._writers[output].start
        last_read = max(self._last_tick_of(slot) for slot, _ in self._readers[source])
        lead = max(
            0,
            self._lead(output, source, first_write),
            self._lead(output, source, max(last_read, first_write)),
        )
        return output, min(problem.sizes[source], problem.sizes[output] - lead)

    def possible_delays(self) -> Iterator[tuple[int, int]]:
        """Each task that could start a turn later with no reader waiting for it, and that start."""
        for writer in self.slots:
            readers = self._readers.get(self.problem.tasks[writer.task].output, [])
            start = writer.start + writer.period
            if readers and all(
                start + self._lag(writer, self._pace(reader), read) <= reader.start
                for reader, read in readers
            ):
                yield writer.task, start

    def timing(self) -> tuple[Slot, ...]:
        """The slots, with their ticks counted from 0 in the longest steps that serve them all."""
        first = min(slot.start for slot in self.slots)
        step = self._tick_step
        return tuple(
            Slot(slot.task, slot.option, (slot.start - first) // step, slot.period // step)
            for slot in self.slots
        )

    def _is_fed_here(self, index: int) -> bool:
        """Whether a task has inputs, takes them all from this segment, and changes no state."""
        task = self.problem.tasks[index]
        fed = [read.buffer in self._writers for read in task.reads]
        return bool(fed) and all(fed) and task.output not in self.problem.state

    def _pace(self, slot: Slot) -> _TaskPace:
        return _TaskPace(slot.option.band, slot.period, self.problem.tasks[slot.task].height)

    def _last_tick_of(self, slot: Slot) -> int:
        calls = self.problem.tasks[slot.task].calls(slot.option.band)
        return slot.start + (calls - 1) * slot.period

    def _lag(self, writer: Slot, reader: _TaskPace, read: RowAccess) -> int:
        return _least_lag(self._pace(writer), reader, read.stride, read.size - 1 - read.pad)

    def _earliest_slot(self, index: int, option: TaskOption, start: int) -> Slot:
        """A task keeps pace with the slowest of the tasks here that feed it."""
        tasks = self.problem.tasks
        task = tasks[index]
        feeds = [
            (read, self._writers[read.buffer])
            for read in task.reads
            if read.buffer in self._writers
        ]
        if not feeds:
            # It takes about as long as the first task. A power of two divides well for its readers.
            first_height = tasks[self.slots[0].task].height if self.slots else task.height
            exponent = round(math.log2(_FIRST_TICKS_PER_ROW * first_height / task.height))
            return Slot(index, option, start, 2 ** max(exponent, 0) * option.band)
        ticks_per_row = max(
            writer.period // writer.option.band * read.stride for read, writer in feeds
        )
        pace = _TaskPace(option.band, ticks_per_row * option.band, task.height)
        for read, writer in feeds:
            start = max(start, writer.start + self._lag(writer, pace, read))
        return Slot(index, option, start, pace.period)

    def _shrink_to_ring(self, buffer: int) -> None:
        """Holds only some rows of a buffer, if that saves any. All its readers must be known."""
        writer = self._writers[buffer]
        pace = self._pace(writer)
        depth = pace.band
        unit = pace.band
        in_lockstep = True
        for reader, read in self._readers[buffer]:
            lag = reader.start - writer.start
            depth = max(depth, _ring_depth(pace, self._pace(reader), read.stride, read.pad, lag))
            if read.contiguous:
                unit = math.lcm(unit, reader.option.band)
            if lag != 0 or reader.period != writer.period:
                in_lockstep = False
        rows = round_up(depth, unit)
        if rows >= pace.height:
            return

        # Some of a ring's bytes are live only from the writer's call to the last reader's.
        row_bytes = self.problem.sizes[buffer] // pace.height
        if in_lockstep and depth == pace.band:
            brief_bytes = rows * row_bytes
            by_slot = self._transient
            self.rings[buffer] = Ring(rows, unit, idle=0)
        else:
            brief_bytes = pace.band * row_bytes if pace.height <= MOST_SCATTERED_ROWS else 0
            by_slot = self._newest
            self.rings[buffer] = Ring(rows, unit, idle=brief_bytes)
        self._held_bytes += rows * row_bytes - brief_bytes - self.problem.sizes[buffer]
        for position in range(writer.task - self.slots[0].task, len(self.slots)):
            by_slot[position] += brief_bytes

    def _lead(self, output: int, source: int, tick: int) -> int:
        """The bytes of `output` written by the end of a tick, less those of `source` then dead."""
        writer = self._writers[output]
        task = self.problem.tasks[writer.task]
        rows_written = ((tick - writer.start) // writer.period + 1) * writer.option.band
        written_share = 1.0 if task.accumulators else min(rows_written / task.height, 1.0)
        dead_share = 1.0
        for reader, read in self._readers[source]:
            next_row = divide_up(tick - reader.start, reader.period) * reader.option.band
            dead_rows = max(next_row * read.stride - read.pad, 0)
            dead_share = min(dead_share, dead_rows / read.height)
        sizes = self.problem.sizes
        return round(sizes[output] * written_share - sizes[source] * dead_share)
