"""The nodes of a schedule. They hold plain numbers and arrays, and no C."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tinykiln.arithmetic import divide_up
from tinykiln.engines.aot.kernels import Kernel, KernelVariant, PointerRun
from tinykiln.engines.aot.symbols import Definition
from tinykiln.model.graph import Array


class RowLayout(NamedTuple):
    """How a call finds the rows of one of its tensors, wherever in the arena that starts."""

    height: int
    #: The bytes from one row to the next, or 0 if every band is given the tensor's start.
    row_bytes: int
    #: How many rows a ring buffer keeps, or 0 if the tensor is not in one.
    ring: int
    #: Whether each row has its own offset, which a table gives.
    scattered: bool
    #: For an input that is read through an array of row pointers: the array's length, the runs
    #: of rows that fill it, and how many rows they move down for each output row.
    pointers: int = 0
    runs: tuple[PointerRun, ...] = ()
    stride: int = 1


class FlashArray(NamedTuple):
    """A constant argument, before it has a name."""

    values: Array
    #: Whether it is read through an address that reaches all of an AVR's flash.
    far: bool = False
    #: What it holds, for people who read the generated code.
    layout: str = ""
    #: Whether it lies in external flash.
    external: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Call:
    """One step: the calls of a kernel that make all the bands of one layer."""

    #: The number that the trace hook is given.
    step: int
    kernel: Kernel
    variant: KernelVariant
    definition: Definition
    #: In a stream, the tick of its first band and the ticks between its bands.
    start: int
    period: int
    output_bytes: int
    #: These three go by the names of the kernel's parameters: `in0`, `out`, `scratch` and so on.
    layouts: Mapping[str, RowLayout]
    offsets: Mapping[str, int]
    row_tables: Mapping[str, FlashArray]
    #: The kernel's own arguments.
    args: Mapping[str, int | FlashArray]

    @property
    def bands(self) -> int:
        return divide_up(self.kernel.height, self.variant.band)

    @property
    def last_tick(self) -> int:
        return self.start + (self.bands - 1) * self.period

    @property
    def row_pointers(self) -> int:
        return sum(layout.pointers for layout in self.layouts.values())

    @property
    def arrays(self) -> dict[str, FlashArray]:
        """All the constants that it reads, each under a name of its own."""
        arrays = {f"{name}_rows": table for name, table in self.row_tables.items()}
        for name, value in self.args.items():
            if isinstance(value, FlashArray):
                arrays[name] = value
        return arrays

    @property
    def external_arrays(self) -> tuple[str, ...]:
        """The names of those that lie in external flash."""
        return tuple(name for name, array in self.arrays.items() if array.external)

    @property
    def resident_arrays(self) -> dict[str, FlashArray]:
        """The arrays that it reads from a copy in the arena, at the offsets of the same names."""
        return {name: array for name, array in self.arrays.items() if name in self.offsets}

    @property
    def largest_count(self) -> int:
        """The most that an `int` reaches in counting its ticks and rows."""
        counts = [self.last_tick + 1, self.bands * self.variant.band]
        for layout in self.layouts.values():
            last_top = (self.kernel.height - 1) * layout.stride
            counts.append(layout.height)
            counts += [last_top + run.first + run.rows for run in layout.runs]
        return max(counts)


@dataclass(frozen=True, eq=False)
class Stream:
    """Calls that take turns on bands of rows."""

    calls: tuple[Call, ...]
    #: Whether its first call stands for the arrival of a row, so that push runs it in parts.
    receives: bool = False


@dataclass(frozen=True, eq=False)
class RolledLoop:
    """Passes that differ only in their offsets and arguments, and at times in a kernel."""

    passes: tuple[tuple[Call | Stream, ...], ...]

    @property
    def positions(self) -> list[tuple[Call, ...]]:
        """For each call of the loop's body, the one that each pass makes there."""
        return list(zip(*map(each_call, self.passes), strict=True))


Schedule = tuple[Call | Stream | RolledLoop, ...]


def each_call(nodes: Iterable[Call | Stream | RolledLoop]) -> Iterator[Call]:
    """Gives the calls in the order of their steps."""
    for node in nodes:
        match node:
            case Call():
                yield node
            case Stream():
                yield from node.calls
            case RolledLoop():
                for nodes_of_pass in node.passes:
                    yield from each_call(nodes_of_pass)
