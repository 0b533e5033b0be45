"""What every chip family says about itself."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from tinykiln.cpus import GENERIC, RV32IMAC, Architecture, Cpu
from tinykiln.targets.memory import Bank, ExternalFlash, Flash, Ram, contains, overlap
from tinykiln.targets.sizes import describe_size
from tinykiln.targets.tables import Table


def span(origin: int, size: int) -> range:
    return range(origin, origin + size)


@dataclass(frozen=True)
class ChipMemory:
    """The most memory that a chip has, or that any member of a family has."""

    #: What messages call the chip, such as `an atmega168`.
    chip: str
    flash_bytes: int
    #: Every range of addresses at which it has RAM, mirrors included.
    ram: tuple[range, ...]


class Port(Table, frozen=True, tag_field="family", tag=str.lower):
    """The `[port]` table of a board file. Its `family` is the name of a subclass."""

    #: None if a framework builds its firmware, with a toolchain and a memory map of its own.
    architecture: ClassVar[Architecture | None]
    cores: ClassVar[tuple[Cpu, ...]]
    #: Its files in `firmware/`.
    sources: ClassVar[tuple[str, ...]]
    #: Whether they count cycles and paint the stack.
    measures: ClassVar[bool] = True
    #: Whether its firmware is only ever linked to be measured, and cannot run.
    is_stand_in: ClassVar[bool] = False
    #: Whether its firmware is a process on the computer that builds it.
    is_this_computer: ClassVar[bool] = False
    #: The caches that its firmware turns on, since timings depend on them.
    caches: ClassVar[str] = "no cache"
    #: The default of `serial.quiet_seconds`.
    quiet_seconds: ClassVar[float] = 0
    #: Whether a board's serial port may go away as it is programmed, and return as another.
    may_change_port: ClassVar[bool] = False

    #: Where the family has its flash, from which sectors are counted.
    flash_origin: ClassVar[int | None] = None
    #: Whether its linker script can put the arena in another bank of RAM than the first.
    has_banks: ClassVar[bool] = False
    #: What the start of each bank of RAM, and the top of the stack, must be multiples of.
    bank_alignment: ClassVar[int] = 1
    stack_alignment: ClassVar[int] = 1
    #: Where a memory controller maps RAM that is outside the chip.
    external_ram: ClassVar[range] = range(0)
    #: Whether its linker script can put weights in external flash.
    maps_external_flash: ClassVar[bool] = False
    #: The further files of firmware that starts that.
    external_flash_sources: ClassVar[tuple[str, ...]] = ()
    #: Where an unaligned access faults, unless firmware has said that the memory is ordinary.
    device_memory: ClassVar[range] = range(0)

    @property
    def family(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def chip_name(self) -> str:
        """The most exact name of the chip that the table gives."""
        return self.family

    @property
    def times_by_micros(self) -> bool:
        """Whether its cycles are not counted, but worked out from microseconds and the clock."""
        return False

    @property
    def flags(self) -> tuple[str, ...]:
        """Compiler flags that follow from the chip, rather than from its core."""
        return ()

    def settings(self, clock_hz: int, baud: int) -> dict[str, int]:
        """The `BOARD_` macros for its C. Raises ValueError for what the chip cannot do."""
        return {}

    def external_flash_settings(self, memory: ExternalFlash, clock_hz: int) -> dict[str, int]:
        """The `BOARD_` macros for starting it. Raises ValueError, to say why that cannot be."""
        raise ValueError(f"the port of the {self.family} family has no driver for it")

    def chip_memory(self) -> ChipMemory | None:
        """None where the family is no real chip, and so can have any memory."""
        return None

    def loading_steps(self, image: Path) -> tuple[str, ...]:
        """How a user loads a binary image by hand, where the family has no programmer."""
        return ()

    def is_external(self, bank: Bank) -> bool:
        return contains(self.external_ram, bank.span)

    def is_device_memory(self, bank: Bank) -> bool:
        return overlap(self.device_memory, bank.span)

    def check_layout(self, flash: Flash, ram: Ram) -> None:
        """Raises ValueError for memories that the family's firmware cannot be linked for."""
        if self.flash_origin is not None and flash.origin != self.flash_origin:
            raise ValueError(
                f"the flash of the {self.family} family starts at {self.flash_origin:#010x}: "
                "to put firmware further on, set load_address"
            )
        if ram.banks and not self.has_banks:
            raise ValueError(f"the {self.family} family has only one bank of RAM")
        if any(bank.origin % self.bank_alignment for bank in ram.all_banks):
            raise ValueError(f"RAM must start at a multiple of {self.bank_alignment}")

    def check_chip_has(self, flash: Flash, ram: Ram) -> None:
        """Raises ValueError for memories that the chip does not have."""
        limits = self.chip_memory()
        if limits is None:
            return
        faults = []
        if flash.size > limits.flash_bytes:
            most = describe_size(limits.flash_bytes)
            faults.append(f"flash.size is {describe_size(flash.size)}, and it has at most {most}")
        for bank in ram.all_banks:
            if self.is_external(bank) or any(contains(area, bank.span) for area in limits.ram):
                continue
            nearest = min(limits.ram, key=lambda area: _distance(area, bank.origin))
            faults.append(
                f"{bank.name} is {_describe_area(bank.span)}, "
                f"and it has at most {_describe_area(nearest)}"
            )
        if faults:
            raise ValueError(f"these are not the memories of {limits.chip}: {'; '.join(faults)}")


def _describe_area(area: range) -> str:
    return f"{describe_size(len(area))} from {area.start:#x}"


def _distance(area: range, address: int) -> int:
    return 0 if address in area else abs(area.start - address)


class _Port32(Port, frozen=True):
    """A family whose firmware is linked by `32_bit.ld`."""

    has_banks = True
    maps_external_flash = True
    # A line of the Cortex-M7's cache, and the stack alignment of RISC-V's calling convention.
    bank_alignment = 32
    stack_alignment = 16


class CortexM(_Port32, frozen=True):
    architecture = Architecture.CORTEX_M
    sources: ClassVar[tuple[str, ...]] = (
        "cortex_m/cortex_m.h",
        "cortex_m/startup.c",
        "cortex_m/cycles.c",
        "memory.h",
        "registers.h",
        "paint.c",
    )
    # The two Device regions of the architecture's default memory map.
    device_memory = range(0xA000_0000, 0xE000_0000)


class Rv32(_Port32, frozen=True):
    architecture = Architecture.RV32
    cores = (RV32IMAC, GENERIC)
    sources: ClassVar[tuple[str, ...]] = ("rv32/startup.c", "memory.h", "registers.h", "paint.c")
