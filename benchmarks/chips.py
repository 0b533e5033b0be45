"""The two chips whose caches and flash the benchmarks model.

These prices are for each event that a run counts. Those in `tinykiln.cpus` are what the compiler
estimates with, and are kept apart so that the one can be checked against the other.

M4 cycles follow the instruction timings of the core's Technical Reference Manual, with two for each
taken branch. M7 cycles come from LLVM 19's dual-issue model, one basic block at a time, with every
branch predicted. Both add the extra bus cycles of unaligned accesses. The chip's caches start
empty, and follow every fetch, load and store. The M4 is an STM32L4R5 at 120 MHz with single-bank
flash, and the M7 is an STM32F746 at 216 MHz. These are their stalls, in cycles:

- A load from flash costs the M4 1, or 4 if it misses the 256-byte cache. It costs the M7 9 if it
  misses the 4 KiB cache.
- A miss of the instruction cache costs the M4 1, or 4 after a jump (1 KiB). It costs the M7 9 (4
  KiB).
- A 32-bit instruction across two words costs the M4 0.18. It costs the M7 nothing.
- A miss in RAM costs the M4 nothing. It costs the M7 3, beyond the stack and the arena's first 64
  KiB.

These rules were fitted to the firmware that ST and Bosch published with their MLPerf Tiny results.
On the STM32L4R5 they are within 2% of the published times of 12 images, and 5.5% low on one with
its weights in RAM. On the STM32F746 they are 1 to 5% high on 4 convolutional images, and 14 to 19%
high on 3 of `ad`. The error on other code may be larger, most of all on the M7, where ours pairs
more instructions than those images do. Bus contention, interrupts and mispredicted branches are
left out. `tinykiln profile` measures a real board.
"""

from dataclasses import dataclass
from typing import NamedTuple

from tinykiln.cpus import CORTEX_M4, CORTEX_M7, CORTEX_M55


class CacheShape(NamedTuple):
    """A set-associative cache that replaces the line that was used longest ago."""

    line_bytes: int
    sets: int
    ways: int


@dataclass(frozen=True, kw_only=True)
class Chip:
    name: str
    fpu: str
    code_cache: CacheShape
    data_cache: CacheShape
    #: The stall of a load from flash that finds its line in the data cache, and of one that misses.
    flash_hit: int
    flash_miss: int
    #: The stall of a miss of the instruction cache in straight code, and just after a jump.
    code_miss: int
    jump_miss: int
    #: The average stall of a 32-bit instruction that lies across two words.
    straddle: float = 0
    #: The stack and this much of the arena never stall. The rest is behind the data cache.
    fast_arena_bytes: int | None = None
    ram_miss: int = 0


#: At 120 MHz, with its flash in a single bank.
STM32L4R5 = Chip(
    name="STM32L4R5",
    fpu="fpv4-sp-d16",
    code_cache=CacheShape(line_bytes=16, sets=1, ways=64),
    data_cache=CacheShape(line_bytes=16, sets=1, ways=16),
    flash_hit=1,
    flash_miss=4,
    code_miss=1,
    jump_miss=4,
    straddle=0.18,
)
#: At 216 MHz, with the stack and the start of the arena in its tightly coupled memory.
STM32F746 = Chip(
    name="STM32F746",
    fpu="fpv5-sp-d16",
    code_cache=CacheShape(line_bytes=32, sets=64, ways=2),
    data_cache=CacheShape(line_bytes=32, sets=32, ways=4),
    flash_hit=0,
    flash_miss=9,
    code_miss=9,
    jump_miss=9,
    fast_arena_bytes=64 * 1024,
    ram_miss=3,
)

CHIPS = {CORTEX_M4: STM32L4R5, CORTEX_M7: STM32F746}
#: What is modelled for each core whose cycles can be measured.
MODELLED = {cpu: chip.name for cpu, chip in CHIPS.items()}
MODELLED[CORTEX_M55] = "Cortex-M55 with all memory tightly coupled"
