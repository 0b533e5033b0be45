"""Which bytes of each block of memory a segment needs, call by call."""

from typing import NamedTuple

import numpy as np

from tinykiln.arithmetic import Ints
from tinykiln.engines.aot.plan.model import Problem, Slot

NEVER = 1 << 40


class Block(NamedTuple):
    #: "buffer", or a task's "scratch" or "sums".
    kind: str
    number: int


class Range(NamedTuple):
    """At each call of a segment, the bytes from `low` up to `high`, if there are any."""

    low: Ints
    high: Ints

    @property
    def live(self) -> Ints:
        return np.flatnonzero(self.low < self.high)


def ranges(problem: Problem, segment: tuple[Slot, ...]) -> dict[Block, Range]:
    """For each block that the segment touches, as if every buffer were held whole."""
    times = [
        (slot.start + slot.period * np.arange(problem.tasks[slot.task].calls(slot.option.band)))
        * len(segment)
        + position
        for position, slot in enumerate(segment)
    ]
    clock = np.sort(np.concatenate(times))
    zero = np.zeros_like(clock)
    found: dict[Block, Range] = {}
    for slot, own in zip(segment, times, strict=True):
        task, band = problem.tasks[slot.task], slot.option.band
        finished, begun = np.searchsorted(own, clock), np.searchsorted(own, clock, "right")
        running, unfinished = begun > finished, finished < len(own)
        found[Block("scratch", slot.task)] = Range(zero, running * slot.option.scratch)
        found[Block("sums", slot.task)] = Range(zero, ((begun > 0) & unfinished) * task.sums)
        for read in task.reads:
            block, size = Block("buffer", read.buffer), problem.sizes[read.buffer]
            row = np.maximum(finished * band * read.stride - read.pad, 0)
            unread = np.where(unfinished, row * (size // read.height), NEVER)
            low, high = found.get(block, (zero + NEVER, zero + size))
            found[block] = Range(np.minimum(low, unread), high)
        size = problem.sizes[task.output]
        if task.sums or task.output in problem.state:
            writing, high = zero, (begun == len(own)) * size
        else:
            writing = finished * band * (size // task.height)
            high = np.minimum(begun * band, task.height) * (size // task.height)
        found[Block("buffer", task.output)] = Range(np.where(running, writing, NEVER), high)
    for block, (_, high) in found.items():
        if block.kind == "buffer" and problem.lifetimes[block.number][1] > segment[-1].task:
            earlier = problem.lifetimes[block.number][0] < segment[0].task
            found[block] = Range(zero, zero + problem.sizes[block.number] if earlier else high)
    return found
