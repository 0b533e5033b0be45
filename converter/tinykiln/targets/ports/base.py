"""What every chip family says about itself."""

from enum import Enum
from typing import ClassVar

import msgspec

from tinykiln.cpus import GENERIC, RV32IMAC, Cpu
from tinykiln.cpus import Architecture as Architecture


class Emulator(Enum):
    RENODE = "Renode"
    SIMAVR = "simavr"
    PROCESS = "a host process"


class Port(
    msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag_field="family", tag=str.lower
):
    """The `[port]` table of a board file. Its `family` is the name of a subclass."""

    architecture: ClassVar[Architecture]
    emulator: ClassVar[Emulator]
    cores: ClassVar[tuple[Cpu, ...]]
    #: Its files in `firmware/`.
    sources: ClassVar[tuple[str, ...]]
    #: Whether they count cycles and paint the stack.
    measures: ClassVar[bool] = True
    #: Where the family has its flash, from which sectors are counted.
    flash_origin: ClassVar[int | None] = None
    #: The caches that its firmware turns on, since timings depend on them.
    caches: ClassVar[str] = "no cache"

    @property
    def family(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def platform(self) -> str:
        """Its description for Renode, in `templates/firmware/renode/`."""
        return f"{self.family}.repl.j2"

    @property
    def flags(self) -> tuple[str, ...]:
        """Compiler flags that follow from the chip, rather than from its core."""
        return ()

    def settings(self, clock_hz: int, baud: int) -> dict[str, int]:
        """The `BOARD_` macros for its C. Raises ValueError for what the chip cannot do."""
        return {}


class CortexM(Port, frozen=True):
    architecture = Architecture.CORTEX_M
    emulator = Emulator.RENODE
    sources: ClassVar[tuple[str, ...]] = (
        "cortex_m/cortex_m.h",
        "cortex_m/startup.c",
        "cortex_m/cycles.c",
        "memory.h",
        "registers.h",
        "paint.c",
    )


class Rv32(Port, frozen=True):
    architecture = Architecture.RV32
    emulator = Emulator.RENODE
    cores = (RV32IMAC, GENERIC)
    sources: ClassVar[tuple[str, ...]] = ("rv32/startup.c", "memory.h", "registers.h", "paint.c")
