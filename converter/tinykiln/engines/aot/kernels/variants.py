"""Kernels, their variants, and what it costs to call them.

A kernel computes one layer. Each call of it makes a band: a few consecutive rows of the output. Its
variants are the ways to do that, with their costs, and the planner chooses one of them.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from tinykiln.arithmetic import divide_up
from tinykiln.cpus import Cpu
from tinykiln.engines.aot.kernels.formats import WeightFormat
from tinykiln.engines.aot.kernels.prices import work_cycles
from tinykiln.model.graph import Tensor
from tinykiln.model.layers import MOST_DILATION, Code, Rows, Work

#: What a kernel in C takes on a Cortex-M4 to receive its arguments, and to save and restore
#: registers.
_FRAME_CYCLES = 25
#: The heights of band that are offered. The last two are for long sequences of few channels, where
#: even 32 rows do not repay a call.
_BANDS = (1, 2, 4, 8, 16, 32, 256, 1024)
#: The code of a typical kernel that is written in C.
TYPICAL_CODE_BYTES = 200


class AssemblyFunction(Protocol):
    """A function in the library's assembly file. Equal functions are written once."""

    @property
    def name(self) -> str: ...

    @property
    def parameters(self) -> tuple[str, ...]:
        """The parameters of its C declaration."""


@dataclass(frozen=True, eq=False, kw_only=True)
class AssemblyCode(Code):
    """The body of a C function that calls assembly functions, or one that unpacks its weights."""

    functions: tuple[AssemblyFunction, ...]
    unpacks: WeightFormat | None = None


class Storage(NamedTuple):
    """How a variant packs its weights."""

    #: In a few words, for reports.
    description: str
    #: The bytes that this saves, against one for each weight.
    saved_bytes: int


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelVariant:
    #: What sets it apart from the kernel's other variants, in a few words.
    method: str
    #: How many output rows each call makes.
    band: int
    #: An estimate for the whole layer, calls included.
    cycles: int
    #: The bytes of the arena that it works in during a call.
    scratch: int
    #: The bytes of its constants, and an estimate of those of its code.
    flash: int
    #: The bytes of its weights that `init` copies to RAM for good, so that it reads no flash.
    resident: int = 0
    #: Called only for the variant that is chosen, since packing weights takes time.
    code: Callable[[], Code]
    #: What it does within its calls, if its cycles were estimated from that.
    work: Work | None = None
    #: None unless it has packed weights.
    storage: Storage | None = None
    #: The bytes of its array of plain weights, if its cycles count the stalls of reading them.
    priced_bytes: int = 0
    #: If its largest array is in external flash: about the bytes of that, which `flash` leaves out.
    external: int = 0


@dataclass(frozen=True, eq=False)
class Kernel:
    name: str
    #: What it does, in a few words, for people who read the generated code.
    summary: str
    inputs: tuple[Tensor, ...]
    #: Which rows of each input a band needs.
    reads: tuple[Rows, ...]
    output: Tensor
    #: How many rows its calls cover in all.
    height: int
    variants: tuple[KernelVariant, ...]
    #: A kernel that reduces its input's rows to one result keeps accumulators between its calls.
    #: This is their size in bytes, and 0 for any other kernel.
    accumulators: int = 0
    #: Kernels that have the same weights have the same number here, and others have None.
    weights_id: int | None = None
    #: If the model's file has its weights in four bits: further variants, which keep them so.
    int4_variants: tuple[KernelVariant, ...] = ()
    #: Whether the default plan must take one of those. It need not where they save little.
    stays_packed: bool = False
    #: Gives the variants that pack the weights further than the file does. It is called only when
    #: flash is short, since finding them takes time.
    last_resorts: Callable[[], tuple[KernelVariant, ...]] = tuple
    #: Likewise gives the variants, plain and packed, that read their weights from external flash.
    external_variants: Callable[[], tuple[KernelVariant, ...]] = tuple


class PointerRun(NamedTuple):
    """Consecutive entries of an array of row pointers, which point at consecutive rows."""

    #: The index of the first entry.
    at: int
    rows: int
    #: The input row that the first entry points at when the band starts at output row 0.
    first: int


def pointer_count(read: Rows, band: int) -> int:
    """How many row pointers a band needs. An input that has none is read through one pointer."""
    if read.from_start or not read.window:
        return 0
    return (band - 1) * read.window.stride + read.window.closed_up.span


def pointer_runs(read: Rows, band: int) -> tuple[PointerRun, ...]:
    """A window is one run, unless its taps are so far apart that each has a run of its own."""
    window = read.window
    count = pointer_count(read, band)
    if window is None or count == 0:
        return ()
    if window == window.closed_up:
        return (PointerRun(0, count, -window.pad),)
    rows = (band - 1) * window.stride + 1
    return tuple(
        PointerRun(tap * MOST_DILATION, rows, tap * window.dilation - window.pad)
        for tap in range(window.size)
    )


def bands(height: int, reads: tuple[Rows, ...]) -> Iterator[int]:
    """The heights of band to offer. Row pointers are on the stack, so a band may add only a few."""
    lower = [band for band in _BANDS if band < height]
    for band in (*lower, height):
        added = [pointer_count(read, band) - pointer_count(read, 1) for read in reads]
        if max(added, default=0) < MOST_DILATION:
            yield band


def even_bands(height: int) -> list[int]:
    """Those for a kernel whose calls must all take the same number of rows."""
    divisors = [size for size in range(1, height + 1) if height % size == 0]
    return sorted({min(size for size in divisors if size >= band) for band in bands(height, ())})


def c_cycles(cpu: Cpu, m4_cycles: float) -> int:
    """What plain C takes on a CPU, given what it takes on a Cortex-M4."""
    return round(m4_cycles * cpu.c_pace)


def call_cycles(cpu: Cpu, height: int, band: int, reads: Iterable[Rows]) -> int:
    """What all the calls of a layer take, on both sides, without the work that they do."""
    frames = c_cycles(cpu, _FRAME_CYCLES * divide_up(height, band))
    return frames + round(work_cycles(cpu, calls_work(height, band, reads)))


def calls_work(height: int, band: int, reads: Iterable[Rows]) -> Work:
    """What the schedule does to call a layer's kernel for each of its bands."""
    calls = divide_up(height, band)
    runs = [run for read in reads for run in pointer_runs(read, band)]
    counts = {
        "schedule: call": calls,
        "schedule: band": calls if calls > 1 or runs else 0,
        "schedule: run of row pointers": calls * len(runs),
        "schedule: row pointer": calls * sum(run.rows for run in runs),
    }
    return Work(counts)


def timed_variants(
    cpu: Cpu,
    code: Callable[[], Code],
    height: int,
    reads: tuple[Rows, ...],
    *,
    method: str,
    cycles: float | Callable[[int], float],
    flash: int,
    scratch: int = 0,
) -> Iterator[KernelVariant]:
    """A variant for each band. `cycles` is the layer's work on this CPU, or gives it by band."""
    for band in bands(height, reads):
        work = cycles(band) if callable(cycles) else cycles
        yield KernelVariant(
            method=method,
            band=band,
            cycles=round(work) + call_cycles(cpu, height, band, reads),
            scratch=scratch,
            flash=flash,
            code=code,
        )


def c_variants(
    cpu: Cpu,
    code: Code,
    height: int,
    reads: tuple[Rows, ...],
    m4_cycles: float,
    *,
    scratch: int = 0,
    m4_cycles_per_call: int = 0,
) -> Iterator[KernelVariant]:
    """A variant for each band, of plain C whose time is known only for a Cortex-M4."""

    def work(band: int) -> int:
        return c_cycles(cpu, m4_cycles + m4_cycles_per_call * divide_up(height, band))

    flash = code.constant_bytes + TYPICAL_CODE_BYTES
    return timed_variants(
        cpu, lambda: code, height, reads, method="C", cycles=work, flash=flash, scratch=scratch
    )


def work_variants(
    cpu: Cpu,
    code: Code,
    height: int,
    reads: tuple[Rows, ...],
    work: Work | Callable[[int], Work],
    *,
    method: str = "C",
    scratch: int = 0,
    code_bytes: int = TYPICAL_CODE_BYTES,
) -> Iterator[KernelVariant]:
    """A variant for each band, of code whose `work` is counted, for all bands or by band."""
    flash = code.constant_bytes + code_bytes
    untimed = timed_variants(
        cpu, lambda: code, height, reads, method=method, cycles=0, flash=flash, scratch=scratch
    )
    return repriced(cpu, untimed, height, reads, work)


def repriced(
    cpu: Cpu,
    variants: Iterable[KernelVariant],
    height: int,
    reads: tuple[Rows, ...],
    work: Work | Callable[[int], Work],
) -> Iterator[KernelVariant]:
    """The same variants, with their cycles estimated from `work`."""
    for variant in variants:
        band = variant.band
        inside = work(band) if callable(work) else work
        inside += Work({"kernel: call": divide_up(height, band), "kernel: row": height})
        outside = calls_work(height, band, reads)
        cycles = work_cycles(cpu, inside) + work_cycles(cpu, outside)
        yield replace(variant, cycles=round(cycles), work=inside)
