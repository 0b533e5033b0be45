"""Microchip's ATmega family."""

from typing import Annotated

from msgspec import Meta

from tinykiln.cpus import AVR
from tinykiln.targets.ports.base import Architecture, Emulator, Port
from tinykiln.targets.ports.clocks import uart_divisor


class Atmega(Port, frozen=True):
    architecture = Architecture.AVR
    emulator = Emulator.SIMAVR
    cores = (AVR,)
    sources = ("ports/atmega.c", "ports/atmega_startup.S", "paint.c")
    flash_origin = 0

    chip: Annotated[str, Meta(pattern=r"^atmega\w+\Z")]

    @property
    def flags(self) -> tuple[str, ...]:
        return (f"-mmcu={self.chip}",)

    def settings(self, clock_hz: int, baud: int) -> dict[str, int]:
        # At double speed a bit lasts 8 * (UBRR + 1) cycles.
        return {"UART_DIVISOR": uart_divisor(clock_hz / 8, baud, range(1, 4097)) - 1}
