"""A replay of TFLite Micro's `GreedyMemoryPlanner`, which places the tensors in the arena."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tinykiln.arithmetic import round_up
from tinykiln.engines.tflm.buffers import KernelBuffers, KernelBuild
from tinykiln.engines.tflm.program import TflmProgram
from tinykiln.model.graph import Array
from tinykiln.model.graph.stored import StoredOperator, StoredSubgraph, StoredTensor

#: Every buffer in the arena starts at a multiple of this.
ALIGNMENT = 16
#: The time of a tensor that no operator uses.
_NEVER = -1


class PlannedBuffer(NamedTuple):
    size: int
    #: The times of its first and last use.
    first: int
    last: int
    #: Its place, if an offline plan has chosen one.
    offset: int | None = None


def aligned(size: int) -> int:
    return round_up(size, ALIGNMENT)


class Lifetimes:
    """Numbers the operators in the order that they run, and notes when each tensor is in use."""

    def __init__(self, program: TflmProgram) -> None:
        self.times: dict[StoredOperator, int] = {}
        self._program = program
        self._first: dict[StoredTensor, int] = {}
        self._last: dict[StoredTensor, int] = {}
        self._now = 0
        self._walk(program.subgraphs[0])

    def _walk(self, subgraph: StoredSubgraph) -> None:
        self._use(subgraph.inputs)
        for operation in subgraph.operations:
            self._now += 1
            self.times[operation] = self._now
            if operation.kind == "CALL_ONCE":
                self._now += 1
                self._walk(self._program.subgraphs[operation.options["init_subgraph_index"]])
            self._use(operation.operands)
        self._use(subgraph.outputs)

    def _use(self, tensors: Iterable[StoredTensor]) -> None:
        for tensor in tensors:
            self._first.setdefault(tensor, self._now)
            self._last[tensor] = self._now

    def buffers(self, needs: Mapping[StoredOperator, KernelBuffers]) -> tuple[PlannedBuffer, ...]:
        """Lists what the planner is given, in its order: tensors, and then scratch buffers."""
        offsets = self._program.offline_offsets
        buffers = []
        for tensor in self._program.tensors:
            if _is_planned(tensor, has_offline_offset=tensor in offsets):
                first = self._first.get(tensor, _NEVER)
                last = self._last.get(tensor, _NEVER)
                size = aligned(tensor.nbytes)
                buffers.append(PlannedBuffer(size, first, last, offsets.get(tensor)))
        for operation, need in needs.items():
            time = self.times[operation]
            buffers += [PlannedBuffer(aligned(size), time, time) for size in need.scratch]
        return tuple(buffers)

    def bytes_in_use(self, buffers: Sequence[PlannedBuffer]) -> dict[StoredOperator, int]:
        """Adds up the buffers that are alive while each operator runs."""
        changes = np.zeros(self._now + 2, np.int64)
        for buffer in buffers:
            if buffer.first != _NEVER:
                changes[buffer.first] += buffer.size
                changes[buffer.last + 1] -= buffer.size
        alive = changes.cumsum()
        return {operation: int(alive[time]) for operation, time in self.times.items()}


def _is_planned(tensor: StoredTensor, *, has_offline_offset: bool) -> bool:
    if tensor.size == 0:
        return False
    if tensor.variable:
        # Other variable tensors are allocated for good, at the tail of the arena.
        return has_offline_offset
    is_constant = tensor.data.size > 0
    return not is_constant and tensor.type != "RESOURCE"


# Most builds ask for the same buffers, so the last few results are kept.
@lru_cache(maxsize=len(KernelBuild))
def planned_bytes(buffers: tuple[PlannedBuffer, ...]) -> int:
    """Places each buffer in the lowest gap that holds it, and returns where the highest one ends.

    Those with an offline offset go first. The others go from the largest to the smallest, and of
    two that are equal, the later goes first.
    """
    fixed = [buffer for buffer in buffers if buffer.offset is not None]
    free = [buffer for buffer in reversed(buffers) if buffer.offset is None]
    order = fixed + sorted(free, key=lambda buffer: -buffer.size)
    firsts = np.array([buffer.first for buffer in order], np.int64)
    lasts = np.array([buffer.last for buffer in order], np.int64)
    starts = np.zeros(len(order), np.int64)
    ends = np.zeros(len(order), np.int64)
    for placed, buffer in enumerate(order):
        offset = buffer.offset
        if offset is None:
            alive = (firsts[:placed] <= buffer.last) & (lasts[:placed] >= buffer.first)
            offset = _lowest_gap(starts[:placed][alive], ends[:placed][alive], buffer.size)
        starts[placed] = offset
        ends[placed] = offset + buffer.size
    return int(ends.max(initial=0))


def _lowest_gap(starts: Array, ends: Array, size: int) -> int:
    """Returns the lowest offset at which `size` bytes overlap none of these ranges."""
    by_address = np.argsort(starts)
    # A gap begins where everything below it has ended. The last gap, above them all, has no end.
    gap_starts = np.maximum.accumulate(np.append(0, ends[by_address]))
    gap_sizes = starts[by_address] - gap_starts[:-1]
    fits = np.append(gap_sizes >= size, True)
    return int(gap_starts[fits.argmax()])
