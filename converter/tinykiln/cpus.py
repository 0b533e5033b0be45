"""One record for each CPU that code is generated for. All that differs between them is here."""

from dataclasses import astuple, dataclass, replace
from enum import Enum, auto
from functools import cache
from typing import Literal


class Architecture(Enum):
    """A family of CPUs that share a compiler, start-up code and a way to bound the stack."""

    CORTEX_M = auto()
    RV32 = auto()
    AVR = auto()
    NATIVE = auto()


@dataclass(frozen=True, kw_only=True)
class MemoryPrices:
    """The cycles that a chip stalls for its memory. By default, memory never waits."""

    #: What each load from flash costs, and what it costs more if its line is not in the cache.
    flash_read: float = 0
    flash_miss: float = 0
    #: The cache of constants, and the bytes in a line of either cache.
    cache_bytes: int = 0
    line_bytes: int = 16
    #: The cache of instructions, and what it costs to fetch a line that is not in it.
    code_cache_bytes: int = 0
    code_miss: float = 0
    #: The start of the arena that never waits, and what it costs to fetch a line of the rest.
    fast_ram_bytes: int = 0
    ram_miss: float = 0

    def __post_init__(self) -> None:
        if not all(0 <= value < 2**24 for value in astuple(self)) or self.line_bytes < 1:
            raise ValueError("prices and sizes of caches must not be negative, nor a line empty")

    def miss_cycles(self, size: float) -> float:
        """What it adds to reading `size` bytes of flash that none of them are in the cache."""
        return size / self.line_bytes * self.flash_miss

    def read_cycles(self, size: float, passes: float = 1, load_bytes: int = 4) -> float:
        """The stalls of reading `size` bytes of flash from end to end, `passes` times running."""
        loads = passes * size / load_bytes
        fetches = 1 if size <= self.cache_bytes else passes
        return loads * self.flash_read + fetches * self.miss_cycles(size)

    def fetch_cycles(self, size: float, passes: float = 1) -> float:
        """The stalls of running `size` bytes of code from end to end, `passes` times running."""
        fetches = 1 if size <= self.code_cache_bytes else passes
        return fetches * size / self.line_bytes * self.code_miss

    def arena_cycles(self, size: int) -> float:
        """The stalls of reading once all that an arena of `size` bytes has in slower RAM."""
        return max(size - self.fast_ram_bytes, 0) / self.line_bytes * self.ram_miss


#: An STM32L4R5 at 120 MHz with single-bank flash, and an STM32F746 at 216 MHz.
_STM32L4R5 = MemoryPrices(
    flash_read=1, flash_miss=3, cache_bytes=256, line_bytes=16, code_cache_bytes=1024, code_miss=1
)
_STM32F746 = MemoryPrices(
    flash_miss=9,
    cache_bytes=4096,
    line_bytes=32,
    code_cache_bytes=4096,
    code_miss=9,
    fast_ram_bytes=64 * 1024,
    ram_miss=3,
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Cpu:
    #: What `--cpu` and the `core` of a board file call it.
    name: str
    #: Other spellings of the name, and other CPUs that are given this one's code.
    aliases: tuple[str, ...] = ()
    #: How the names of its chips begin, where build systems name the chip and not the CPU.
    chip_prefixes: tuple[str, ...] = ()
    architecture: Architecture
    #: The folder of `engines/aot/backends/` that has its kernels.
    backend: str
    #: What GCC needs to generate code for it. An AVR's flags name the chip, so its board has them.
    flags: tuple[str, ...] = ()
    #: The optimization flag that an exported library asks the user's build for.
    optimization: str = "-O2"
    #: The Arduino architectures on which its code can be built.
    arduino_architectures: str = "*"
    #: The floating-point units that a chip may have, by their names in GCC's `-mfpu`.
    fpus: tuple[str, ...] = ()
    #: Whether it has Arm's vector extension, which shares the floating-point registers.
    has_helium: bool = False
    #: Whether it has the cycle counter of Arm's DWT unit.
    has_dwt_counter: bool = False
    #: Whether its cache of constants is the core's own, and so serves external memory too.
    has_data_cache: bool = False
    #: Whether it can start two instructions in one cycle.
    dual_issue: bool = False
    #: The column of the table of kernels' prices that it goes by.
    price_column: Literal["m0", "m4", "m7"] = "m4"
    #: The cycles that plain C takes on it, as a multiple of those on a Cortex-M4.
    c_pace: float = 1.0
    #: What it takes beyond that to divide two 32-bit numbers, if it has no instruction for it.
    division_cycles: int = 0
    #: The cycles lost to flash wait states when one kernel takes over from another.
    refill_cycles: int = 0
    #: The memory prices of a typical chip with this CPU. A board may have its own.
    prices: MemoryPrices = MemoryPrices()
    #: The RAM to leave for Arduino's core with `Serial`: its buffers, its other variables and an
    #: interrupt's stack. It is 0 where chips have many such cores, so that no one figure is right.
    arduino_ram_bytes: int = 0

    def __str__(self) -> str:
        return self.name


CORTEX_M4 = Cpu(
    name="cortex-m4",
    aliases=("cortex-m4f", "cortex-m33"),
    architecture=Architecture.CORTEX_M,
    backend="armv7em",
    flags=("-mthumb", "-mcpu=cortex-m4"),
    fpus=("fpv4-sp-d16",),
    has_dwt_counter=True,
    refill_cycles=80,
    prices=_STM32L4R5,
)
CORTEX_M7 = Cpu(
    name="cortex-m7",
    architecture=Architecture.CORTEX_M,
    backend="armv7em",
    flags=("-mthumb", "-mcpu=cortex-m7"),
    fpus=("fpv5-sp-d16", "fpv5-d16"),
    has_dwt_counter=True,
    has_data_cache=True,
    dual_issue=True,
    price_column="m7",
    c_pace=0.6,
    refill_cycles=50,
    prices=_STM32F746,
)
CORTEX_M55 = Cpu(
    name="cortex-m55",
    aliases=("cortex-m85",),
    architecture=Architecture.CORTEX_M,
    backend="helium",
    # Helium uses the floating-point registers, which GCC's default calling convention turns off.
    flags=("-mthumb", "-mcpu=cortex-m55", "-mfloat-abi=softfp"),
    # The last is the M4's, a subset of the others, which a board file may name for this core too.
    fpus=("fpv5-d16", "fpv5-sp-d16", "fpv4-sp-d16"),
    has_helium=True,
    has_dwt_counter=True,
    c_pace=0.8,
)
CORTEX_M0PLUS = Cpu(
    name="cortex-m0plus",
    aliases=("cortex-m0", "cortex-m0+", "cortex-m3", "cortex-m23"),
    architecture=Architecture.CORTEX_M,
    backend="armv6m",
    flags=("-mthumb", "-mcpu=cortex-m0plus"),
    price_column="m0",
    c_pace=1.5,
    division_cycles=55,
    refill_cycles=50,
)
AVR = Cpu(
    name="avr",
    chip_prefixes=("atmega", "at90"),
    architecture=Architecture.AVR,
    backend="avr",
    optimization="-Os",
    arduino_architectures="avr",
    c_pace=4.0,
    division_cycles=640,
    arduino_ram_bytes=256,
)
RV32IMAC = Cpu(
    name="rv32imac",
    architecture=Architecture.RV32,
    backend="portable",
    # In version 2.2 of the ISA, the instructions for control registers are part of "i".
    flags=("-march=rv32imac", "-mabi=ilp32", "-misa-spec=2.2"),
)
GENERIC = Cpu(name="generic", architecture=Architecture.NATIVE, backend="portable")

CPUS = (CORTEX_M4, CORTEX_M7, CORTEX_M55, CORTEX_M0PLUS, AVR, RV32IMAC, GENERIC)


@cache
def with_prices(cpu: Cpu, prices: MemoryPrices) -> Cpu:
    """The same CPU in a chip whose memory has these prices."""
    return cpu if prices == cpu.prices else replace(cpu, prices=prices)


def cpu_named(name: str) -> Cpu:
    """Finds a CPU by its name or an alias, in either case. Raises `ValueError` if there is none."""
    known = {each: cpu for cpu in CPUS for each in (cpu.name, *cpu.aliases)}
    if name.lower() not in known:
        raise ValueError(f"the core {name!r} is none of {', '.join(known)}")
    return known[name.lower()]


def cpu_of_chip(name: str) -> Cpu:
    """The CPU for a build system's name of a chip or its core. An unknown one gets portable C."""
    name = name.lower()
    for cpu in CPUS:
        if name in (cpu.name, *cpu.aliases) or name.startswith(cpu.chip_prefixes):
            return cpu
    return GENERIC
