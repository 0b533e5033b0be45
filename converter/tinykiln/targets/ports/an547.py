"""Arm's Corstone-300, as the FPGA image AN547 for the MPS3 board."""

from pathlib import Path

from tinykiln.cpus import CORTEX_M55
from tinykiln.targets.memory import Flash, Ram
from tinykiln.targets.ports.base import ChipMemory, CortexM, span
from tinykiln.targets.ports.clocks import MHZ, uart_divisor
from tinykiln.targets.sizes import KIB, MIB

_CORE_HZ = 32 * MHZ
_PERIPHERAL_HZ = 25 * MHZ
#: The DTCM, the subsystem's SRAM and the FPGA's SRAM, at their Non-secure addresses.
_RAM = (span(0x2000_0000, 512 * KIB), span(0x2100_0000, 4 * MIB), span(0x0100_0000, 2 * MIB))
#: Each memory has a Secure address too, which is this much higher.
_SECURE_OFFSET = 0x1000_0000


class An547(CortexM, frozen=True):
    cores = (CORTEX_M55,)
    sources = (*CortexM.sources, "cortex_m/caches.h", "ports/an547.c")
    flash_origin = 0
    caches = "loop, instruction and data caches on"

    def chip_memory(self) -> ChipMemory:
        secure = [span(area.start + _SECURE_OFFSET, len(area)) for area in _RAM]
        return ChipMemory("an AN547", 512 * KIB, (*_RAM, *secure))

    def check_layout(self, flash: Flash, ram: Ram) -> None:
        super().check_layout(flash, ram)
        if flash.start != flash.origin:
            raise ValueError("an AN547 starts from address 0, so it can have no other load_address")

    def settings(self, clock_hz: int, baud: int) -> dict[str, int]:
        if clock_hz != _CORE_HZ:
            raise ValueError("clock_hz must be 32 MHz, the clock of an AN547")
        return {"UART_DIVISOR": uart_divisor(_PERIPHERAL_HZ, baud, range(16, 1 << 20))}

    def loading_steps(self, image: Path) -> tuple[str, ...]:
        return (
            f"1. Copy {image} to the folder SOFTWARE on the board's SD card, the drive V2M-MPS3.",
            "2. Make the [IMAGES] section of MB/HBI0309C/AN547/images.txt there read:",
            "     TOTALIMAGES: 1",
            "     IMAGE0UPDATE: AUTO",
            "     IMAGE0ADDRESS: 0x00000000",
            f"     IMAGE0FILE: \\SOFTWARE\\{image.name}",
            "3. Eject the drive and reset the board. UART0 is the second of its four serial ports.",
        )
