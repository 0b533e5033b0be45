"""How much a kernel has to do, counted without regard to the CPU that does it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

#: A Cortex-M4 or M7 copies up to this many bytes in line, and calls `copy_bytes` for more.
_LONGEST_INLINE_COPY = 64
#: The bytes that one turn of the main loop of `copy_bytes` moves.
_COPY_BLOCK = 32
#: The extra bus cycles of a word's load or store, by the remainder of its address over 4.
_EXTRA_ACCESSES = (0, 2, 1, 2)


class Scan(NamedTuple):
    """A constant of `size` bytes is read from end to end, `passes` times."""

    size: int
    passes: float = 1
    load_bytes: int = 4


class TableReads(NamedTuple):
    """A table of `size` bytes is read `loads` times, wherever the data leads."""

    size: int
    loads: float


@dataclass(frozen=True)
class Work:
    #: How often each thing is done. `engines/aot/kernels/prices.py` has the names and their cycles.
    counts: Mapping[str, float] = field(default_factory=dict)
    flash_reads: tuple[Scan | TableReads, ...] = ()

    def __add__(self, other: "Work") -> "Work":
        counts = Counter(self.counts)
        counts.update(other.counts)
        return Work(counts, self.flash_reads + other.flash_reads)

    def __mul__(self, times: float) -> "Work":
        """The same work so many times over. Reads from flash state their own passes."""
        assert not self.flash_reads
        return Work({name: count * times for name, count in self.counts.items()})


class Places(NamedTuple):
    """Where some runs of bytes lie: the first at `start`, and each `step` beyond the last."""

    start: int = 0
    step: int = 0

    def extra_accesses(self, runs: int) -> float:
        """The average extra bus cycles for a word. The alignments repeat after four runs."""
        starts = [self.start + run * self.step for run in range(min(max(runs, 1), 4))]
        return sum(_EXTRA_ACCESSES[start % 4] for start in starts) / len(starts)


def copy_work(runs: int, size: int, source: Places, target: Places, *, inline: bool = True) -> Work:
    """Copying `runs` runs of `size` bytes each. `inline` says that short ones need no call."""
    words, odd_bytes = divmod(size, 4)
    extra_accesses = source.extra_accesses(runs) + target.extra_accesses(runs)
    if inline and size <= _LONGEST_INLINE_COPY:
        each = {"short copy": 1, "short copy: move": words + odd_bytes.bit_count()}
    else:
        each = {
            "long copy": 1,
            "long copy: block": size // _COPY_BLOCK,
            "long copy: word": size % _COPY_BLOCK // 4,
            "long copy: byte": odd_bytes,
        }
    counts: dict[str, float] = {name: runs * count for name, count in each.items()}
    # A core with no unaligned access calls memcpy, which then takes a byte at a time.
    counts["copy of several bytes"] = runs if size > 1 else 0
    counts["copied byte"] = runs * size
    counts["unaligned access"] = runs * words * extra_accesses
    return Work(counts)
