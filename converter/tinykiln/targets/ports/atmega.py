"""Microchip's ATmega family."""

import re
from typing import Annotated

from msgspec import Meta

from tinykiln.cpus import AVR, Architecture
from tinykiln.targets.memory import Flash, Ram
from tinykiln.targets.ports.base import ChipMemory, Port, span
from tinykiln.targets.ports.clocks import uart_divisor
from tinykiln.targets.sizes import KIB

#: The KiB of flash, the first address of RAM, the bytes of RAM, and the chips that have these.
_MEMORIES = (
    (4, 0x100, 512, "48"),
    (8, 0x60, 512, "8515 8535"),
    (8, 0x60, 1024, "8"),
    (8, 0x100, 512, "8hva 8u2"),
    (8, 0x100, 1024, "88"),
    (8, 0x3C00, 1024, "808 809"),
    (16, 0x60, 1024, "16 161 163"),
    (16, 0x100, 512, "16hva 16u2"),
    (16, 0x100, 1024, "162 164 165 168 169 16hva2 16hvb 16hvbrevb 16m1"),
    (16, 0x100, 1280, "16u4"),
    (16, 0x3800, 2048, "1608 1609"),
    (32, 0x60, 2048, "32 323"),
    (32, 0x100, 1024, "32u2"),
    (32, 0x100, 2048, "324 325 3250 328 329 3290 32c1 32hvb 32hvbrevb 32m1"),
    (32, 0x100, 2560, "32u4 32u6"),
    (32, 0x3000, 4096, "3208 3209"),
    (40, 0x100, 2048, "406"),
    (48, 0x2800, 6144, "4808 4809"),
    (64, 0x100, 4096, "64 644 645 6450 649 6490 64c1 64hve 64hve2 64m1"),
    (64, 0x200, 8192, "640 644rfr2 64rfr2"),
    (128, 0x60, 4000, "103"),
    (128, 0x100, 4096, "128"),
    (128, 0x100, 16384, "1284"),
    (128, 0x200, 8192, "1280 1281"),
    (128, 0x200, 16384, "1284rfr2 128rfa1 128rfr2"),
    (256, 0x200, 8192, "2560 2561"),
    (256, 0x200, 32768, "2564rfr2 256rfr2"),
)
#: The letters that mark a later or low-power version of a chip, with the same memories.
_VERSION = re.compile(r"(?<=\d)(a|p|pa|pb)\Z")


class Atmega(Port, frozen=True):
    architecture = Architecture.AVR
    cores = (AVR,)
    sources = ("ports/atmega.c", "ports/atmega_startup.S", "paint.c")
    flash_origin = 0
    # Opening its port resets an Arduino. The Mega's bootloader then listens for about a second,
    # and any byte in that time keeps it from starting the firmware until 5 s pass with none.
    quiet_seconds = 2

    chip: Annotated[str, Meta(pattern=r"^atmega\w+\Z")]

    @property
    def chip_name(self) -> str:
        return self.chip

    @property
    def flags(self) -> tuple[str, ...]:
        return (f"-mmcu={self.chip}",)

    def settings(self, clock_hz: int, baud: int) -> dict[str, int]:
        # At double speed a bit lasts 8 * (UBRR + 1) cycles, and UBRR has 12 bits.
        return {"UART_DIVISOR": uart_divisor(clock_hz / 8, baud, range(1, 4097)) - 1}

    def chip_memory(self) -> ChipMemory:
        memory = _memory_of(self.chip)
        if memory is None:
            raise ValueError(f"port.chip is {self.chip}, which is not the name of an ATmega")
        return memory

    def check_layout(self, flash: Flash, ram: Ram) -> None:
        super().check_layout(flash, ram)
        if flash.start != flash.origin:
            raise ValueError("an AVR starts at address 0, so it takes no load_address")


def atmega_of_part(part: str) -> Atmega | None:
    """The ATmega that avrdude knows by this name, in which `m168` is short for `atmega168`."""
    chip = re.sub(r"\Am(?=\d)", "atmega", part)
    return Atmega(chip) if _memory_of(chip) else None


def _memory_of(chip: str) -> ChipMemory | None:
    number = _VERSION.sub("", chip.removeprefix("atmega"))
    for flash_kib, ram_origin, ram_bytes, numbers in _MEMORIES:
        if number in numbers.split():
            return ChipMemory(f"an {chip}", flash_kib * KIB, (span(ram_origin, ram_bytes),))
    return None
