"""A layer as a core runs it, with the variants that the planner may choose from."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tinykiln.cpus import Cpu
from tinykiln.model.graph import Tensor
from tinykiln.model.layers import MOST_DILATION, Code, Rows

_CALL_CYCLES, _POINTER_CYCLES = 45, 9
#: The last two are for long sequences of few channels, where even 32 rows do not repay a call.
_BANDS = (1, 2, 4, 8, 16, 32, 256, 1024)


@dataclass(frozen=True, eq=False)
class Variant:
    band: int
    cycles: int
    scratch: int
    #: Called only for the variant that is chosen, since packing weights takes time.
    code: Callable[[], Code]


@dataclass(frozen=True, eq=False)
class Kernel:
    name: str
    #: What it does, in a few words, for people who read the generated code.
    summary: str
    inputs: tuple[Tensor, ...]
    reads: tuple[Rows, ...]
    output: Tensor
    height: int
    variants: tuple[Variant, ...]
    #: If it takes its input's rows to one result: the bytes of `sums`, kept between its calls.
    sums: int = 0


def c_cycles(core: Cpu, m4_cycles: float) -> int:
    return round(m4_cycles * core.c_pace)


def pointers(read: Rows, band: int) -> int:
    """How many row pointers a band needs."""
    if read.from_start or not read.window:
        return 0
    return (band - 1) * read.window.stride + read.window.closed_up.span


class Run(NamedTuple):
    """`rows` row pointers from index `at` on. For output row 0, the first points at row `first`."""

    at: int
    rows: int
    first: int


def pointer_runs(read: Rows, band: int) -> tuple[Run, ...]:
    """One run for all of a window, or if it has been closed up, one for each tap."""
    window, count = read.window, pointers(read, band)
    if not (window and count):
        return ()
    if window == window.closed_up:
        return (Run(0, count, -window.pad),)
    rows = (band - 1) * window.stride + 1
    return tuple(
        Run(tap * MOST_DILATION, rows, tap * window.dilation - window.pad)
        for tap in range(window.size)
    )


def call_cycles(core: Cpu, height: int, band: int, reads: Iterable[Rows]) -> int:
    rows = sum(run.rows for read in reads for run in pointer_runs(read, band))
    return c_cycles(core, -(-height // band) * (_CALL_CYCLES + _POINTER_CYCLES * rows))


def bands(height: int, reads: tuple[Rows, ...]) -> Iterator[int]:
    """Those that add few row pointers to the stack: no more than fit between two taps."""
    for band in (*(band for band in _BANDS if band < height), height):
        if all(pointers(read, band) < pointers(read, 1) + MOST_DILATION for read in reads):
            yield band


def timed_variants(
    core: Cpu,
    code: Callable[[], Code],
    height: int,
    reads: tuple[Rows, ...],
    cycles: float | Callable[[int], float],
    scratch: int = 0,
) -> tuple[Variant, ...]:
    """The variants of code that takes `cycles` on this core, which may depend on the band."""

    def total(band: int) -> int:
        work = cycles(band) if callable(cycles) else cycles
        return round(work) + call_cycles(core, height, band, reads)

    return tuple(Variant(band, total(band), scratch, code) for band in bands(height, reads))


def plain_variants(
    core: Cpu,
    code: Code,
    height: int,
    reads: tuple[Rows, ...],
    cycles: float,
    scratch: int = 0,
    per_call: int = 0,
) -> tuple[Variant, ...]:
    """The variants of C that takes `cycles` on a Cortex-M4, and `per_call` more for each band."""

    def work(band: int) -> int:
        return c_cycles(core, cycles + per_call * -(-height // band))

    return timed_variants(core, lambda: code, height, reads, work, scratch)
