"""Replays a plan byte by byte. It shares no logic with the planner, only the plan's meaning."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tinykiln.arithmetic import round_up
from tinykiln.engines.aot.plan.model import ALIGNMENT, Plan, Problem, Slot


class UnsafePlanError(AssertionError):
    """A fault in the planner, never in the model."""


class _Extent(NamedTuple):
    """Contiguous bytes of the arena, and a tag that says what they should hold."""

    start: int
    end: int
    #: It names the owner of the bytes, and how far they lie from their position in that owner.
    tag: int


class _Replay:
    """An arena in which each byte holds the tag of what was last written to it."""

    def __init__(self, problem: Problem, plan: Plan) -> None:
        self.problem = problem
        self.plan = plan
        self.arena = np.full(plan.arena, -1, np.int64)

    def extent(self, owner: int, address: int, size: int, position: int = 0) -> _Extent:
        if address < 0 or address + size > self.plan.arena:
            raise UnsafePlanError(f"allocation {owner} leaves the arena")
        return _Extent(address, address + size, ((owner + 1) << 32) + position - address)

    def rows(self, buffer: int, height: int = 1, first: int = 0, end: int = 1) -> list[_Extent]:
        """Where those of the rows from `first` to before `end` lie that the buffer has."""
        plan = self.plan
        row_bytes = self.problem.sizes[buffer] // height
        rows = range(max(first, 0), min(end, height))
        if not rows:
            return []
        if buffer in plan.scattered:
            addresses = [plan.scattered[buffer][y] for y in rows]
        elif buffer in plan.rings:
            addresses = [plan.offsets[buffer] + y % plan.rings[buffer] * row_bytes for y in rows]
        else:
            position = rows.start * row_bytes
            size = len(rows) * row_bytes
            return [self.extent(buffer, plan.offsets[buffer] + position, size, position)]
        extents: list[_Extent] = []
        for y, address in zip(rows, addresses, strict=True):
            row = self.extent(buffer, address, row_bytes, y * row_bytes)
            if extents and extents[-1].end == row.start:
                row = row._replace(start=extents.pop().start)
            extents.append(row)
        return extents

    def part(self, buffer: int, part: range) -> list[_Extent]:
        """Where some bytes are of a buffer, which must be held whole."""
        (whole,) = self.whole(frozenset([buffer]))
        if whole.start + part.stop > whole.end:
            raise UnsafePlanError(f"a part of buffer {buffer} leaves it")
        return [whole._replace(start=whole.start + part.start, end=whole.start + part.stop)]

    def whole(self, buffers: frozenset[int]) -> list[_Extent]:
        if not buffers.isdisjoint([*self.plan.rings, *self.plan.scattered]):
            raise UnsafePlanError("a buffer that is needed whole is not held whole")
        return [extent for buffer in buffers for extent in self.rows(buffer)]

    def write(self, extents: Iterable[_Extent]) -> None:
        for extent in extents:
            self.arena[extent.start : extent.end] = extent.tag

    def expect(self, extents: Iterable[_Extent], when: str) -> None:
        for start, end, tag in extents:
            if (self.arena[start:end] != tag).any():
                raise UnsafePlanError(f"arena bytes {start} to {end} are wrong {when}")

    def run_segment(self, segment: tuple[Slot, ...]) -> None:
        calls = []
        for position, slot in enumerate(segment):
            first_rows = range(0, self.problem.tasks[slot.task].height, slot.option.band)
            for call, first_row in enumerate(first_rows):
                calls.append((slot.start + call * slot.period, position, first_row))
        for _tick, position, first_row in sorted(calls):
            self.run_call(segment[position], first_row)

    def run_call(self, slot: Slot, first: int) -> None:
        task = self.problem.tasks[slot.task]
        end = min(first + slot.option.band, task.height)
        inputs = []
        for read in task.reads:
            if read.part:
                inputs += self.part(read.buffer, read.part)
                continue
            top = first * read.stride - read.pad
            bottom = (end - 1) * read.stride - read.pad + read.size
            extents = self.rows(read.buffer, read.height, top, bottom)
            if read.contiguous and len(extents) > 1:
                raise UnsafePlanError(f"the rows that task {slot.task} reads wrap")
            inputs += extents

        if task.output_part:
            output = self.part(task.output, task.output_part)
        elif not task.accumulators:
            output = self.rows(task.output, task.height, first, end)
        elif end == task.height:
            output = self.rows(task.output)
        else:
            output = []
        if len(output) > 1:
            raise UnsafePlanError(f"the rows that task {slot.task} writes wrap")

        # The buffers are the first owners, and each task has two more.
        owner = len(self.problem.sizes) + 2 * slot.task
        accumulators = self.extent(owner, self.plan.accumulators[slot.task], task.accumulators)
        scratch = self.extent(owner + 1, self.plan.scratch[slot.task], slot.option.scratch)
        carried = [accumulators] if first > 0 else []
        self.expect(inputs + carried, f"before task {slot.task}, row {first}")
        written = [*output, accumulators, scratch]
        self.write(written)
        self.expect(inputs + written, f"during task {slot.task}, row {first}")


def _check_arrival(problem: Problem, segment: tuple[Slot, ...]) -> None:
    """A row is gathered between calls, and the caller may start again after any of them."""
    receiver = segment[0]
    if receiver.option.band != 1 or receiver.start != 0 or any(slot.start < 0 for slot in segment):
        raise UnsafePlanError("the segment that receives rows does not start with one row")
    for slot in segment:
        if not (problem.inputs | problem.state).isdisjoint(problem.tasks[slot.task].buffers):
            raise UnsafePlanError(f"task {slot.task} uses an input or state while rows arrive")


def check(problem: Problem, plan: Plan) -> None:
    """Proves that every row is made once and before it is read, and that no live byte is lost."""
    order = [slot.task for segment in plan.segments for slot in segment]
    if order != list(range(len(problem.tasks))):
        raise UnsafePlanError("the plan does not run each task once")
    if any(offset % ALIGNMENT for offset in plan.offsets + plan.scratch + plan.accumulators):
        raise UnsafePlanError("an allocation is not aligned")
    if problem.receives:
        _check_arrival(problem, plan.segments[0])

    replay = _Replay(problem, plan)
    given = replay.whole(problem.inputs | problem.state)
    replay.write(given)
    replay.expect(given, "at the start")
    for number, segment in enumerate(plan.segments):
        replay.run_segment(segment)
        if problem.receives and number == 0:
            replay.expect(given, "once the rows have arrived")
    replay.expect(replay.whole(problem.kept), "at the end")

    for buffer in problem.inputs:
        start = plan.offsets[buffer]
        if start % problem.input_line:
            raise UnsafePlanError("an input does not start a cache line")
        size = round_up(problem.sizes[buffer], problem.input_line)
        replay.write([replay.extent(buffer, start, size)])
    untouched = problem.state | problem.outputs if problem.separate_edges else problem.state
    replay.expect(replay.whole(untouched), "once the next inputs are written")
