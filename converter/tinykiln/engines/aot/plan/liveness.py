"""Works out which bytes of each allocation are live at each call of a segment."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tinykiln.arithmetic import Ints
from tinykiln.engines.aot.plan.model import Problem, Slot

#: An offset beyond any arena. It stands for infinity in arrays of integers.
BEYOND = 1 << 40


class Allocation(NamedTuple):
    """Something that needs a place in the arena."""

    kind: Literal["buffer", "scratch", "accumulators"]
    #: The number of the buffer, or of the task that has the scratch or accumulators.
    number: int


class LiveBytes(NamedTuple):
    """At each call of a segment, the bytes from `low` up to `high` are live, if there are any."""

    low: Ints
    high: Ints

    @property
    def any_live(self) -> NDArray[np.bool_]:
        return self.low < self.high

    def moved(self, offset: int) -> "LiveBytes":
        return LiveBytes(self.low + offset, self.high + offset)


def live_bytes(problem: Problem, segment: tuple[Slot, ...]) -> dict[Allocation, LiveBytes]:
    """Covers each allocation that the segment touches, as if every buffer were held whole."""
    # Calls are put in order by their tick, and within a tick by their slot's position.
    times_by_slot = []
    for position, slot in enumerate(segment):
        calls = np.arange(problem.tasks[slot.task].calls(slot.option.band))
        times_by_slot.append((slot.start + slot.period * calls) * len(segment) + position)
    all_times = np.sort(np.concatenate(times_by_slot))
    zero = np.zeros_like(all_times)

    found: dict[Allocation, LiveBytes] = {}
    for slot, times in zip(segment, times_by_slot, strict=True):
        task = problem.tasks[slot.task]
        band = slot.option.band
        # At each call of the segment, how many of this slot's calls have finished and begun.
        finished = np.searchsorted(times, all_times, "left")
        begun = np.searchsorted(times, all_times, "right")
        running = begun > finished
        unfinished = finished < len(times)

        scratch = np.where(running, slot.option.scratch, 0)
        found[Allocation("scratch", slot.task)] = LiveBytes(zero, scratch)
        accumulators = np.where((begun > 0) & unfinished, task.accumulators, 0)
        found[Allocation("accumulators", slot.task)] = LiveBytes(zero, accumulators)

        for read in task.reads:
            source = Allocation("buffer", read.buffer)
            size = problem.sizes[read.buffer]
            oldest_row = np.maximum(finished * band * read.stride - read.pad, 0)
            oldest_byte = np.where(unfinished, oldest_row * (size // read.height), BEYOND)
            so_far = found.get(source, LiveBytes(zero + BEYOND, zero + size))
            found[source] = LiveBytes(np.minimum(so_far.low, oldest_byte), so_far.high)

        size = problem.sizes[task.output]
        if task.accumulators or task.output in problem.shared:
            writing_from = zero
            written = np.where(begun == len(times), size, 0)
        else:
            row_bytes = size // task.height
            writing_from = finished * band * row_bytes
            written = np.minimum(begun * band, task.height) * row_bytes
        output = Allocation("buffer", task.output)
        found[output] = LiveBytes(np.where(running, writing_from, BEYOND), written)

    # A buffer that a later segment needs keeps all its bytes.
    for allocation, live in found.items():
        if allocation.kind != "buffer":
            continue
        lifetime = problem.lifetimes[allocation.number]
        if lifetime.last <= segment[-1].task:
            continue
        if lifetime.first < segment[0].task:
            found[allocation] = LiveBytes(zero, zero + problem.sizes[allocation.number])
        else:
            found[allocation] = LiveBytes(zero, live.high)
    return found
