"""Replays a plan byte by byte. It shares no logic with the planner, only the plan's meaning."""

import itertools
from collections.abc import Iterator

import numpy as np

from tinykiln.engines.aot.plan.model import ALIGNMENT, Plan, Problem, Slot

#: Arena bytes from and to, and the mark that says which bytes of which block they hold.
_Piece = tuple[int, int, int]


class UnsafePlanError(AssertionError):
    """A fault in the planner, never in the model."""


class _Replay:
    def __init__(self, problem: Problem, plan: Plan) -> None:
        self.problem, self.plan = problem, plan
        self.arena = np.full(plan.arena, -1, np.int64)

    def piece(self, block: int, address: int, size: int, position: int = 0) -> _Piece:
        if address < 0 or address + size > self.plan.arena:
            raise UnsafePlanError(f"block {block} leaves the arena")
        return address, address + size, ((block + 1) << 32) + position - address

    def rows(self, buffer: int, height: int = 1, first: int = 0, end: int = 1) -> Iterator[_Piece]:
        ring, row = self.plan.rings.get(buffer, height), self.problem.sizes[buffer] // height
        first, end = max(first, 0), min(end, height)
        if buffer in self.plan.scattered:
            addresses = self.plan.scattered[buffer][first : max(first, end)]
        elif buffer in self.plan.rings:
            addresses = tuple(self.plan.offsets[buffer] + y % ring * row for y in range(first, end))
        else:
            if first < end:
                address = self.plan.offsets[buffer] + first * row
                yield self.piece(buffer, address, (end - first) * row, first * row)
            return
        for _, adjoining in itertools.groupby(enumerate(addresses), lambda at: at[1] - at[0] * row):
            (y, address), *others = adjoining
            yield self.piece(buffer, address, (1 + len(others)) * row, (first + y) * row)

    def whole(self, buffers: frozenset[int]) -> list[_Piece]:
        if not buffers.isdisjoint([*self.plan.rings, *self.plan.scattered]):
            raise UnsafePlanError("a buffer that outlasts an invoke is not held whole")
        return [piece for buffer in buffers for piece in self.rows(buffer)]

    def write(self, pieces: list[_Piece]) -> None:
        for start, end, mark in pieces:
            self.arena[start:end] = mark

    def expect(self, pieces: list[_Piece], when: str) -> None:
        for start, end, mark in pieces:
            if (self.arena[start:end] != mark).any():
                raise UnsafePlanError(f"arena bytes {start} to {end} are wrong {when}")

    def call(self, slot: Slot, first: int) -> None:
        task, plan = self.problem.tasks[slot.task], self.plan
        end = min(first + slot.option.band, task.height)
        needed = []
        for read in task.reads:
            top, bottom = first * read.stride, (end - 1) * read.stride + read.size
            pieces = list(self.rows(read.buffer, read.height, top - read.pad, bottom - read.pad))
            if read.adjoining and len(pieces) > 1:
                raise UnsafePlanError(f"the rows that task {slot.task} reads wrap")
            needed += pieces
        blocks = len(self.problem.sizes) + 2 * slot.task
        sums = [self.piece(blocks, plan.sums[slot.task], task.sums)]
        scratch = [self.piece(blocks + 1, plan.scratch[slot.task], slot.option.scratch)]
        if task.sums:
            output = list(self.rows(task.output)) if end == task.height else []
        else:
            output = list(self.rows(task.output, task.height, first, end))
        if len(output) > 1:
            raise UnsafePlanError(f"the rows that task {slot.task} writes wrap")
        self.expect(needed + (sums if first else []), f"before task {slot.task}, row {first}")
        self.write(written := output + sums + scratch)
        self.expect(needed + written, f"during task {slot.task}, row {first}")


def check(problem: Problem, plan: Plan) -> None:
    """Proves that every row is made once and before it is read, and that no live byte is lost."""
    slots = list(itertools.chain.from_iterable(plan.segments))
    if [slot.task for slot in slots] != list(range(len(problem.tasks))):
        raise UnsafePlanError("the plan does not run each task once")
    if any(offset % ALIGNMENT for offset in plan.offsets + plan.scratch + plan.sums):
        raise UnsafePlanError("a block is not aligned")
    replay = _Replay(problem, plan)
    replay.write(given := replay.whole(problem.inputs | problem.state))
    replay.expect(given, "at the start")
    for segment in plan.segments:
        calls = sorted(
            (slot.start + call * slot.period, position, first)
            for position, slot in enumerate(segment)
            for call, first in enumerate(
                range(0, problem.tasks[slot.task].height, slot.option.band)
            )
        )
        for _, position, first in calls:
            replay.call(segment[position], first)
    kept = problem.state | (problem.inputs if problem.keep_inputs else frozenset())
    replay.expect(replay.whole(problem.outputs | kept), "at the end")
    for buffer in problem.inputs:
        start, size = plan.offsets[buffer], problem.sizes[buffer]
        if start % problem.input_line:
            raise UnsafePlanError("an input does not start a cache line")
        replay.write([replay.piece(buffer, start, size + -size % problem.input_line)])
    safe = problem.state | (problem.outputs if problem.separate_edges else frozenset())
    replay.expect(replay.whole(safe), "once the next inputs are written")
