"""What the planner is given and what it returns. It knows nothing about operators."""

from dataclasses import dataclass
from functools import cached_property

ALIGNMENT = 4


@dataclass(frozen=True)
class Read:
    """Output row y needs `size` of the buffer's `height` rows, from `y * stride - pad` on."""

    buffer: int
    height: int
    size: int = 1
    stride: int = 1
    pad: int = 0
    #: Whether the rows of one call must adjoin, so that a ring may not wrap between them.
    adjoining: bool = True
    #: Whether it can begin before the buffer is complete.
    streams: bool = True


@dataclass(frozen=True)
class Option:
    """One way to run a task: `band` rows a call, and `cycles` for all the calls together."""

    band: int
    cycles: int
    scratch: int = 0


@dataclass(frozen=True)
class Task:
    reads: tuple[Read, ...]
    output: int
    height: int
    options: tuple[Option, ...]
    #: A task with sums counts rows of its input. It keeps this many bytes between calls, and
    #: writes its whole output on the last.
    sums: int = 0

    @cached_property
    def buffers(self) -> tuple[int, ...]:
        return (self.output, *(read.buffer for read in self.reads))

    def calls(self, band: int) -> int:
        return -(-self.height // band)


@dataclass(frozen=True)
class Problem:
    #: The bytes of each buffer.
    sizes: tuple[int, ...]
    #: In an order in which they could run one after another.
    tasks: tuple[Task, ...]
    inputs: frozenset[int]
    outputs: frozenset[int]
    #: Buffers that last from one invoke to the next, and that any task may change.
    state: frozenset[int] = frozenset()
    keep_inputs: bool = False
    #: Each input starts a cache line of this many bytes, and its last line holds nothing else.
    input_line: int = 1
    #: The cycles that a call pays to bring its code back into a cache after other kernels.
    refill: int = 0

    @cached_property
    def lifetimes(self) -> tuple[tuple[int, int], ...]:
        """The first and last task of each buffer: -1 is before all, and `len(tasks)` after."""
        first, last = [-1] * len(self.sizes), [-1] * len(self.sizes)
        for index, task in enumerate(self.tasks):
            first[task.output] = last[task.output] = index
            for read in task.reads:
                last[read.buffer] = index
        for buffer in self.state:
            first[buffer] = -1
        for buffer in self.outputs | self.state | (self.inputs if self.keep_inputs else set()):
            last[buffer] = len(self.tasks)
        return tuple(zip(first, last, strict=True))

    @property
    def separate_edges(self) -> bool:
        """Whether outputs stay clear of inputs, so that a caller can copy state back."""
        return len(self.inputs) > 1 and len(self.outputs) > 1


@dataclass(frozen=True)
class Slot:
    """A task's turn: call c runs at tick `start + c * period`, after the slots before it."""

    task: int
    option: Option
    start: int
    period: int


@dataclass(frozen=True)
class Plan:
    #: Each segment finishes before the next starts.
    segments: tuple[tuple[Slot, ...], ...]
    #: Where each buffer is, and by task, where its scratch and its sums are.
    offsets: tuple[int, ...]
    scratch: tuple[int, ...]
    sums: tuple[int, ...]
    #: The buffers that hold only so many rows. Row y is at place y modulo that.
    rings: dict[int, int]
    #: The buffers that have no one place, and the offset of each of their rows.
    scattered: dict[int, tuple[int, ...]]
    #: The bytes in use during each segment.
    usage: tuple[int, ...]
    arena: int
    cycles: int
