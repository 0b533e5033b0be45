"""What the planner is given and what it returns. It knows nothing about operators.

A *task* is one layer, and a *buffer* is one tensor, seen as a stack of equal rows. Each call of a
task makes a *band* of rows. A *segment* is a run of tasks that take turns, timed in *ticks*.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tinykiln.arithmetic import divide_up

#: Everything in the arena starts at a multiple of this many bytes.
ALIGNMENT = 4


@dataclass(frozen=True)
class RowAccess:
    """Output row y needs `size` of the buffer's `height` rows, from `y * stride - pad` on."""

    buffer: int
    height: int
    size: int = 1
    stride: int = 1
    pad: int = 0
    #: Whether the rows of one call must be contiguous, so that a ring may not wrap between them.
    contiguous: bool = True
    #: Whether reading can begin before the buffer is complete.
    streams: bool = True
    #: If it needs only these bytes of a buffer that it sees as one row. The rest may be unwritten.
    part: range | None = None


@dataclass(frozen=True)
class TaskOption:
    """One way to run a task, and what it costs."""

    #: The rows that each call makes.
    band: int
    #: The cycles of all its calls together.
    cycles: int
    #: The arena bytes that it needs during a call, and not between calls.
    scratch: int = 0
    #: The bytes of its code and constants.
    flash: int = 0


@dataclass(frozen=True)
class Task:
    reads: tuple[RowAccess, ...]
    output: int
    height: int
    options: tuple[TaskOption, ...]
    #: The bytes that a reduction keeps between its calls. The `height` of such a task counts the
    #: rows of its input, and it writes its whole output on its last call.
    accumulators: int = 0
    #: If a task of one call writes only these bytes of its output, and other tasks the rest.
    output_part: range | None = None

    @cached_property
    def buffers(self) -> tuple[int, ...]:
        return (self.output, *(read.buffer for read in self.reads))

    def calls(self, band: int) -> int:
        return divide_up(self.height, band)


class Lifetime(NamedTuple):
    """The first and the last of the tasks, or of the segments, during which something is live.

    -1 stands for the time before the invoke, and the number of tasks or segments for that after.
    """

    first: int
    last: int


class SlowRam(NamedTuple):
    """The part of the arena, from `start` on, that is behind a cache."""

    start: int = 0
    cache_bytes: int = 0
    miss_cycles: float = 0


@dataclass(frozen=True)
class Problem:
    #: The bytes of each buffer.
    sizes: tuple[int, ...]
    #: The tasks, in an order in which they could run one after another.
    tasks: tuple[Task, ...]
    inputs: frozenset[int]
    outputs: frozenset[int]
    #: Buffers that last from one invoke to the next, and that any task may change.
    state: frozenset[int] = frozenset()
    keep_inputs: bool = False
    #: The first so many tasks run at other times than the rest, so no segment has some of each.
    cut: int = 0
    #: Whether the first task is the arrival of an input from outside, one row at a time. Its
    #: segment runs as the rows come, and may be abandoned, so it must use nothing but those rows.
    receives: bool = False
    #: Each input starts a cache line of this many bytes, and its last line holds nothing else.
    input_line: int = 1
    #: The cycles that a call pays to bring its code back into a cache after other kernels.
    refill: int = 0
    #: Decides where scratch is best placed. By default, no part of RAM is slower than another.
    slow_ram: SlowRam = field(default_factory=SlowRam)

    @cached_property
    def kept(self) -> frozenset[int]:
        """The buffers that must still be whole when the invoke returns."""
        if self.keep_inputs:
            received = {self.tasks[0].output} if self.receives else set()
            return self.outputs | self.state | self.inputs | received
        return self.outputs | self.state

    @cached_property
    def shared(self) -> frozenset[int]:
        """The buffers that several tasks may write. Tasks that use one never take turns."""
        return self.state | {task.output for task in self.tasks if task.output_part}

    @cached_property
    def lifetimes(self) -> tuple[Lifetime, ...]:
        """The lifetime of each buffer, in tasks."""
        first = [-1] * len(self.sizes)
        last = [-1] * len(self.sizes)
        for index, task in enumerate(self.tasks):
            if first[task.output] < 0:
                first[task.output] = index
            for buffer in task.buffers:
                last[buffer] = index
        for buffer in self.state:
            first[buffer] = -1
        for buffer in self.kept:
            last[buffer] = len(self.tasks)
        return tuple(map(Lifetime, first, last))

    @property
    def separate_edges(self) -> bool:
        """Whether outputs stay clear of inputs, so that a caller can copy state back."""
        return len(self.inputs) + self.receives > 1 and len(self.outputs) > 1


@dataclass(frozen=True)
class Slot:
    """When a task runs: its call c is at tick `start + c * period`, after the slots before it."""

    task: int
    option: TaskOption
    start: int
    period: int


@dataclass(frozen=True, eq=False)
class Plan:
    #: Each segment finishes before the next starts.
    segments: tuple[tuple[Slot, ...], ...]
    #: The arena offset of each buffer.
    offsets: tuple[int, ...]
    #: The arena offsets of each task's scratch and of its accumulators.
    scratch: tuple[int, ...]
    accumulators: tuple[int, ...]
    #: The buffers that hold only so many rows. Row y is at place y modulo that number.
    rings: dict[int, int]
    #: The buffers that have no one place, and the offset of each of their rows.
    scattered: dict[int, tuple[int, ...]]
    #: The bytes in use during each segment.
    usage: tuple[int, ...]
    arena: int
    cycles: int
    #: The sum of its options' flash. What several tasks share is counted for each of them.
    flash: int
