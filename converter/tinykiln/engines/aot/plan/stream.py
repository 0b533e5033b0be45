"""A run of tasks that take turns on bands of rows, and the RAM and time that it would take."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tinykiln.engines.aot.plan.model import Option, Problem, Read, Slot

#: What the schedule's loop pays to ask a task whether its turn has come.
_POLL_CYCLES = 4
#: Ticks to a row of the first task, which leaves room for tasks with more rows than that one.
_FIRST_PACE = 16
#: A taller tensor is never scattered, which keeps the table of its rows small.
_MOST_SCATTERED_ROWS = 256

#: A task's band, period and height.
_Turn = tuple[int, int, int]
#: A read's size, stride and pad.
_Window = tuple[int, int, int]


@lru_cache(maxsize=1 << 14)
def _lag(writer: _Turn, reader: _Turn, window: _Window) -> int:
    """How many ticks after a writer its reader can start, and never miss a row."""
    (band, period, height), (read_band, read_period, read_height) = writer, reader
    size, stride, pad = window
    calls = np.arange(-(-read_height // read_band))
    last = np.minimum((calls + 1) * read_band, read_height) - 1
    needed = np.clip(last * stride - pad + size - 1, 0, height - 1)
    return int((needed // band * period - calls * read_period).max())


@lru_cache(maxsize=1 << 14)
def _depth(writer: _Turn, reader: _Turn, window: _Window, lag: int) -> int:
    """The most rows that lie between a writer's newest and the oldest that its reader needs."""
    (band, period, height), (read_band, read_period, read_height) = writer, reader
    _, stride, pad = window
    calls = np.arange(-(-height // band))
    next_row = np.maximum(-((lag - calls * period) // read_period), 0) * read_band
    oldest = np.where(next_row < read_height, np.maximum(next_row * stride - pad, 0), height)
    return max(band, int((np.minimum((calls + 1) * band, height) - oldest).max()))


def _window(read: Read) -> _Window:
    return read.size, read.stride, read.pad


class Ring(NamedTuple):
    rows: int
    #: How many rows at a time must adjoin.
    unit: int
    #: The bytes that lie idle for part of each turn, and that scattering the rows would free.
    idle: int


class Stream:
    """Grows one task at a time, so that the search prices every length for the cost of one."""

    def __init__(self, problem: Problem, resident: int = 0) -> None:
        self.problem = problem
        self.slots: list[Slot] = []
        #: The buffers that are made and used up here, and so need not be held whole.
        self.rings: dict[int, Ring] = {}
        #: Bytes that are held from start to finish, beginning with those that came before.
        self._held = resident
        self._writers: dict[int, Slot] = {}
        self._readers: dict[int, list[tuple[Slot, Read]]] = {}
        #: Buffers made here that later tasks need, and earlier buffers that are used up here.
        self._made: set[int] = set()
        self._spent: list[int] = []
        #: State that a task here may change.
        self._state: set[int] = set()
        #: By slot: bytes that are needed only within a tick, and the newest rows of rings.
        self._passing: list[int] = []
        self._newest: list[int] = []
        self._work = self._calls = self._last_tick = self._tick = 0

    def _turn(self, slot: Slot) -> _Turn:
        return slot.option.band, slot.period, self.problem.tasks[slot.task].height

    def accepts(self, index: int) -> bool:
        """Whether the task can run on rows as they are made, and in any order with the others."""
        tasks = self.problem.tasks
        if not self._state.isdisjoint(tasks[index].buffers):
            return False
        for read in tasks[index].reads:
            if writer := self._writers.get(read.buffer):
                source = tasks[writer.task]
                if source.sums or read.height != source.height or not read.streams:
                    return False
        return True

    def add(self, index: int, option: Option, not_before: int = 0) -> None:
        task, lifetimes = self.problem.tasks[index], self.problem.lifetimes
        slot = self._earliest(index, option, not_before)
        self.slots.append(slot)
        self._passing.append(option.scratch)
        self._newest.append(0)
        self._state |= self.problem.state.intersection(task.buffers)
        self._held += task.sums
        self._work += option.cycles
        calls = task.calls(option.band)
        self._calls += calls
        self._last_tick = max(self._last_tick, slot.start + (calls - 1) * slot.period)
        self._tick = math.gcd(self._tick, slot.start, slot.period)
        for read in task.reads:
            self._readers.setdefault(read.buffer, []).append((slot, read))
        if task.output not in self.problem.state:
            self._writers[task.output] = slot
            self._made.add(task.output)
            self._held += self.problem.sizes[task.output]
        for buffer in {read.buffer for read in task.reads}:
            if lifetimes[buffer][1] == index:
                if buffer in self._made:
                    self._close(buffer)
                else:
                    self._spent.append(buffer)

    def _earliest(self, index: int, option: Option, start: int) -> Slot:
        tasks = self.problem.tasks
        task = tasks[index]
        feeds = [(r, self._writers[r.buffer]) for r in task.reads if r.buffer in self._writers]
        if not feeds:
            ratio = tasks[self.slots[0].task].height / task.height if self.slots else 1
            pace = 1 << max(0, round(math.log2(_FIRST_PACE * ratio)))
            return Slot(index, option, start, pace * option.band)
        period = max(w.period // w.option.band * r.stride for r, w in feeds) * option.band
        for read, writer in feeds:
            lag = _lag(self._turn(writer), (option.band, period, task.height), _window(read))
            start = max(start, writer.start + lag)
        return Slot(index, option, start, period)

    def _close(self, buffer: int) -> None:
        """Shrinks a buffer to a ring, now that all its readers are known."""
        self._made.remove(buffer)
        writer, size = self._writers[buffer], self.problem.sizes[buffer]
        band, _, height = turn = self._turn(writer)
        depth, unit, in_step = band, band, True
        for slot, read in self._readers[buffer]:
            lag = slot.start - writer.start
            depth = max(depth, _depth(turn, self._turn(slot), _window(read), lag))
            unit = math.lcm(unit, slot.option.band) if read.adjoining else unit
            in_step &= lag == 0 and slot.period == writer.period
        rows = -(-depth // unit) * unit
        if rows >= height:
            return
        passing = in_step and depth == band
        brief = size // height * (rows if passing else band * (height <= _MOST_SCATTERED_ROWS))
        self.rings[buffer] = Ring(rows, unit, 0 if passing else brief)
        self._held += size // height * rows - brief - size
        by_slot = self._passing if passing else self._newest
        for position in range(writer.task - self.slots[0].task, len(self.slots)):
            by_slot[position] += brief

    @property
    def cycles(self) -> int:
        if len(self.slots) == 1:
            return self._work
        polls = (self._last_tick // self._tick + 1) * len(self.slots)
        return self._work + self.problem.refill * self._calls + _POLL_CYCLES * polls

    @property
    def peak(self) -> int:
        """The bytes needed if rows are scattered, and no output overlaps an input."""
        return self._held + max(self._passing) + max(self._newest)

    @property
    def idle(self) -> int:
        """The bytes that plain rings would add to the peak."""
        return sum(ring.idle for ring in self.rings.values()) - max(self._newest)

    @property
    def floor(self) -> int:
        """Bytes that stay needed however far this grows."""
        return self._held - sum(self.problem.sizes[buffer] for buffer in self._made)

    def overlap(self) -> tuple[int, int]:
        """The largest output, and the bytes saved if it follows the largest input's used rows."""
        problem, sizes = self.problem, self.problem.sizes
        if not (self._made and self._spent):
            return -1, 0
        made = max(sorted(self._made), key=sizes.__getitem__)
        spent = max(self._spent, key=sizes.__getitem__)
        if problem.separate_edges and made in problem.outputs and spent in problem.inputs:
            return -1, 0
        writer, readers = self._writers[made], self._readers[spent]
        task = problem.tasks[writer.task]

        def lead(tick: int) -> int:
            rows = ((tick - writer.start) // writer.period + 1) * writer.option.band
            share = 1 if task.sums else min(rows / task.height, 1)
            unread = min(
                max(-((slot.start - tick) // slot.period) * slot.option.band * r.stride - r.pad, 0)
                / r.height
                for slot, r in readers
            )
            return round(sizes[made] * share - sizes[spent] * min(unread, 1))

        last_read = max(
            slot.start + (problem.tasks[slot.task].calls(slot.option.band) - 1) * slot.period
            for slot, _ in readers
        )
        ahead = max(0, lead(writer.start), lead(max(last_read, writer.start)))
        return made, min(sizes[spent], sizes[made] - ahead)

    def delays(self) -> Iterator[tuple[int, int]]:
        """Each task that could start a turn later with no reader waiting for it, and that start."""
        for writer in self.slots:
            readers = self._readers.get(self.problem.tasks[writer.task].output, [])
            start = writer.start + writer.period
            if readers and all(
                start + _lag(self._turn(writer), self._turn(slot), _window(read)) <= slot.start
                for slot, read in readers
            ):
                yield writer.task, start

    def schedule(self) -> tuple[Slot, ...]:
        """The slots, with no tick wasted."""
        first = min(slot.start for slot in self.slots)
        return tuple(
            Slot(s.task, s.option, (s.start - first) // self._tick, s.period // self._tick)
            for s in self.slots
        )
