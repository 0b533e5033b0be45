"""A board, as its file describes it."""

from dataclasses import replace
from typing import Annotated, Literal, Self

from msgspec import Meta, structs

from tinykiln.cpus import Cpu, MemoryPrices, cpu_named, with_prices
from tinykiln.errors import InputError
from tinykiln.targets.emulators import AnyEmulator
from tinykiln.targets.memory import (
    AnyMemory,
    Bank,
    ExternalFlash,
    Flash,
    Ram,
    check_regions,
    describe_span,
    overlap,
)
from tinykiln.targets.ports import AnyPort
from tinykiln.targets.ports.stand_ins import AnyRv32
from tinykiln.targets.programmers import AnyProgrammer, PlatformIoSettings
from tinykiln.targets.sizes import Size
from tinykiln.targets.tables import Positive, Table, Word

_UsbId = Annotated[str, Meta(pattern=r"^[0-9a-fA-F]{4}:[0-9a-fA-F]{4}$")]
#: What a library aligns its weights in external flash to.
_EXTERNAL_ALIGNMENT = 32


class Serial(Table, frozen=True):
    baud: Positive = 115_200
    #: The vendor and product ids by which its port is found.
    usb: tuple[_UsbId, ...] = ()
    #: How long to send nothing after opening the port. By default the family decides.
    quiet_seconds: Annotated[float, Meta(ge=0, le=60)] | None = None
    #: Whether to turn DTR and RTS off, for a board that they would otherwise hold in reset.
    release_lines: bool = False


class PlatformIo(Table, frozen=True):
    """The board's names in PlatformIO's registry."""

    platform: Word
    board: Word | None = None


class Board(Table, frozen=True):
    name: str
    #: The name of its CPU.
    core: str
    clock_hz: Positive
    #: Its regions of flash and RAM. Banks of RAM are in the order in which the arena tries them.
    memories: tuple[AnyMemory, ...]
    port: AnyPort
    description: str = ""
    fpu: Literal["fpv4-sp-d16", "fpv5-sp-d16", "fpv5-d16"] | None = None
    serial: Serial = Serial()
    programmer: AnyProgrammer | None = None
    emulator: AnyEmulator | None = None
    platformio: PlatformIo | None = None
    #: What its memory's stalls cost. Any that its file does not give are those of its CPU.
    prices: MemoryPrices | None = None
    #: Whether its file gave no `[port]`. Then `port` is a stand-in, used only to measure firmware.
    bare: bool = False
    #: Whether such a file gave no `clock_hz` either, so that it too is a stand-in.
    clock_is_assumed: bool = False

    def __post_init__(self) -> None:
        family = self.port.family
        if self.cpu not in self.port.cores:
            raise ValueError(f"the {family} family has no {self.core} core")
        if self.fpu and self.fpu not in self.cpu.fpus:
            raise ValueError(f"the {self.core} core has no {self.fpu} FPU")
        if self.emulator and family not in self.emulator.families:
            raise ValueError(f"the emulator {self.emulator.tool} cannot run the {family} family")
        if isinstance(self.programmer, PlatformIoSettings) and family != "arduino":
            raise ValueError("only a pio: board can be programmed by PlatformIO")
        self._check_memories()
        self.settings()

    @property
    def cpu(self) -> Cpu:
        return cpu_named(self.core)

    @property
    def priced_cpu(self) -> Cpu:
        """Its CPU as the compiler sees it, with this board's prices."""
        return with_prices(self.cpu, self.prices or self.cpu.prices)

    @property
    def flash(self) -> Flash:
        """The region that firmware runs from."""
        return next(memory for memory in self.memories if isinstance(memory, Flash))

    @property
    def external_flash(self) -> ExternalFlash | None:
        """The region that weights may go to, if the user allows it."""
        return next((each for each in self.memories if isinstance(each, ExternalFlash)), None)

    @property
    def ram(self) -> Ram:
        """All the regions of RAM."""
        return Ram.of([memory for memory in self.memories if isinstance(memory, Bank)])

    @property
    def quiet_seconds(self) -> float:
        """How long the host must send nothing after it opens the board's serial port."""
        if self.serial.quiet_seconds is None:
            return self.port.quiet_seconds
        return self.serial.quiet_seconds

    @property
    def user_scripts(self) -> tuple[str, ...]:
        """The scripts that programming this board would run and that its user supplied.

        A script can do anything that the user can. No built-in board has one.
        """
        return self.programmer.user_scripts if self.programmer else ()

    @property
    def known_clock_hz(self) -> int | None:
        """The clock that turns cycles into time. This computer has none that we know."""
        return None if self.clock_is_assumed or self.port.is_this_computer else self.clock_hz

    @property
    def has_known_instructions(self) -> bool:
        """Whether code can be compiled as it will be for this board, and so be measured.

        The core `generic` stands for any chip, so it says that only together with a `[port]`.
        """
        return not (self.bare and self.port.is_this_computer)

    def settings(self) -> dict[str, int]:
        """The `BOARD_` macros of its firmware."""
        return self.port.settings(self.clock_hz, self.serial.baud)

    def require_external_flash(self) -> ExternalFlash:
        """Raises unless it has external flash that weights can be linked for.

        A file may inherit a region that does not suit it, so this is checked only on use.
        """
        memory = self.external_flash
        if memory is None:
            raise InputError(
                f"--external-flash needs external flash, and the file of {self.name} declares none",
                hint="If the board has some, add [external_flash] to a board file that `extends` "
                "it, as docs/boards.md describes.",
            )
        if not self.for_measuring().port.maps_external_flash:
            raise InputError(f"the {self.port.family} family cannot map external flash")
        for other in self.memories:
            if other is not memory and overlap(other.span, memory.span):
                raise InputError(
                    f"{memory.name} ({describe_span(memory.span)}) overlaps {other.name}",
                    hint="Give each the `origin` at which the chip maps it.",
                )
        if memory.start % _EXTERNAL_ALIGNMENT:
            # The linker would move the weights on, away from where their binary is written.
            raise InputError(
                f"weights would start at {memory.start:#010x} in {memory.name}, which is not a "
                f"multiple of {_EXTERNAL_ALIGNMENT}",
                hint="Give it a `load_address` that starts a sector.",
            )
        return memory

    def external_prices(self) -> MemoryPrices:
        """What reading its external flash costs: the core waits until all of a line has come."""
        prices = self.priced_cpu.prices
        cycles_per_byte = self.require_external_flash().cycles_per_byte(self.clock_hz)
        try:
            return replace(
                prices,
                flash_miss=prices.line_bytes * cycles_per_byte,
                cache_bytes=prices.cache_bytes if self.cpu.has_data_cache else 0,
            )
        except ValueError:
            raise InputError(
                f"the external flash of {self.name} is too slow to be of use",
                hint="Its clock_hz is in hertz, such as 108_000_000.",
            ) from None

    def external_flash_settings(self) -> dict[str, int]:
        """The further `BOARD_` macros of firmware that starts it. Raises if ours cannot."""
        memory = self.require_external_flash()
        try:
            if self.programmer and not memory.sectors:
                raise ValueError("it has no `sectors`, to say what a write would erase")
            return self.port.external_flash_settings(memory, self.clock_hz)
        except ValueError as error:
            raise InputError(
                f"tinykiln's firmware cannot use the external flash of {self.name}: {error}",
                hint="`check` and `export` can. Use `export --with-runner` in firmware of your "
                "own, as docs/fitting.md describes, and then `validate`.",
            ) from None

    def for_measuring(self) -> Self:
        """The board to link firmware for: this one, or a 32-bit stand-in if its CPU is unknown."""
        if self.has_known_instructions:
            return self
        port = AnyRv32()
        bank = self.ram.all_banks[0]
        aligned = Size(bank.origin - bank.origin % port.bank_alignment)
        memories: tuple[AnyMemory, ...] = (self.flash, structs.replace(bank, origin=aligned))
        if self.external_flash:
            memories += (self.external_flash,)
        return structs.replace(self, port=port, memories=memories, emulator=None)

    def with_memories_of(self, flash_bytes: int, ram_bytes: int) -> Self:
        """A board like this one, with a flash and one bank of RAM of these sizes."""
        flash = structs.replace(self.flash, size=Size(flash_bytes))
        ram = structs.replace(self.ram.all_banks[0], size=Size(ram_bytes))
        return structs.replace(self, memories=(flash, ram))

    def require_port(self) -> None:
        """Raises unless our firmware can run on this board, and not only be measured for it."""
        if self.bare or self.port.is_stand_in:
            raise InputError(
                f"{self.name} has no [port] table, so it serves only `check` and `export`",
                hint="Start its file with `extends` and a built-in board of the same family.",
            )

    def require_on_chip(self, arena_bank: Bank) -> None:
        """Raises if our firmware would use RAM that works only once a controller is set up."""
        for bank in (self.ram.all_banks[0], arena_bank):
            if self.port.is_external(bank):
                raise InputError(
                    f"the model needs {bank.name} ({describe_span(bank.span)}), which is outside "
                    f"the chip, and tinykiln's firmware for {self.name} does not start it",
                    hint="Keep the arena on the chip with --max-ram. Or use `export --with-runner` "
                    "in firmware of your own, as docs/boards.md describes, and then `validate`.",
                )

    def _check_memories(self) -> None:
        check_regions(self.memories)
        flash = self.flash
        keeps_something = flash.start != flash.origin or flash.protected or flash.reserved
        if self.programmer and keeps_something and not flash.sectors:
            raise ValueError("flash.sectors is needed, to know what a write would erase")
        self.port.check_layout(flash, self.ram)
        if self.ram.end % self.port.stack_alignment and not self.bare:
            raise ValueError(
                f"RAM must end at a multiple of {self.port.stack_alignment}, "
                "since the stack starts there"
            )
