"""The tables of a board file."""

from typing import Annotated, Literal

from msgspec import Meta

from tinykiln.cpus import Cpu, cpu_named
from tinykiln.errors import InputError
from tinykiln.targets.memory import Flash, Ram
from tinykiln.targets.ports import AnyPort, Architecture
from tinykiln.targets.ports.stand_ins import AnyCortexM, AnyRv32
from tinykiln.targets.programmers import AnyProgrammer
from tinykiln.targets.tables import Positive, Table, Word


class Serial(Table, frozen=True):
    baud: Positive = 115_200
    #: The vendor and product ids by which its port is found.
    usb: tuple[Annotated[str, Meta(pattern=r"^[0-9a-fA-F]{4}:[0-9a-fA-F]{4}$")], ...] = ()


class PlatformIo(Table, frozen=True):
    """The board's names in PlatformIO's registry."""

    platform: Word
    board: Word | None = None


class Board(Table, frozen=True):
    name: str
    #: The name of its CPU.
    core: str
    clock_hz: Positive
    flash: Flash
    ram: Ram
    port: AnyPort
    description: str = ""
    fpu: Literal["fpv4-sp-d16", "fpv5-sp-d16", "fpv5-d16"] | None = None
    serial: Serial = Serial()
    programmer: AnyProgrammer | None = None
    platformio: PlatformIo | None = None
    #: Its file gave no `[port]`, so `port` only stands in for one, to measure firmware by.
    bare: bool = False

    def __post_init__(self) -> None:
        if self.cpu not in self.port.cores:
            raise ValueError(f"the {self.port.family} family has no {self.core} core")
        if self.fpu and self.fpu not in self.cpu.fpus:
            raise ValueError(f"the {self.core} core has no {self.fpu} FPU")
        self._check_memory()
        self.settings()

    @property
    def cpu(self) -> Cpu:
        return cpu_named(self.core)

    @property
    def user_scripts(self) -> tuple[str, ...]:
        """The scripts that programming this board would run and that its user supplied.

        A script can do anything that the user can. No built-in board has one.
        """
        return self.programmer.user_scripts if self.programmer else ()

    def settings(self) -> dict[str, int]:
        return self.port.settings(self.clock_hz, self.serial.baud)

    def require_port(self) -> None:
        """For whatever would run our firmware, rather than only measure it."""
        if self.bare or isinstance(self.port, AnyCortexM | AnyRv32):
            raise InputError(
                f"{self.name} has no [port] table, so it serves only `check` and `export`",
                hint="Start its file with `extends` and a built-in board of the same family.",
            )

    def _check_memory(self) -> None:
        flash, architecture = self.flash, self.port.architecture
        if self.port.flash_origin not in (None, flash.origin):
            raise ValueError(
                f"the flash of the {self.port.family} family starts at "
                f"{self.port.flash_origin:#010x}: to put firmware further on, set load_address"
            )
        moved = flash.start != flash.origin
        if self.programmer and not flash.sectors and (moved or flash.protected or flash.reserved):
            raise ValueError("flash.sectors is needed, to know what a write would erase")
        if architecture is Architecture.AVR and moved:
            raise ValueError("an AVR starts at address 0, so it takes no load_address")
        if architecture in (Architecture.AVR, Architecture.NATIVE):
            if self.ram.banks:
                raise ValueError(f"the {self.port.family} family has only one bank of RAM")
        elif any(bank.origin % 32 for bank in self.ram.all_banks):
            raise ValueError("RAM must start at a multiple of 32")
        elif self.ram.end % 16 and not self.bare:
            raise ValueError("RAM must end at a multiple of 16, since the stack starts there")
