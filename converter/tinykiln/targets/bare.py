"""What is assumed of a chip that is known only by its core, flash and RAM."""

from typing import Any

from tinykiln.cpus import Architecture, Cpu
from tinykiln.targets.ports.atmega import Atmega

#: For each size of flash, an ATmega that makes calls and reads constants in the way that it needs.
_ATMEGAS = ("atmega328p", "atmega644p", "atmega1284p", "atmega2560")
#: The port that links firmware for each other architecture, so that it can be measured.
_STAND_INS = {
    Architecture.CORTEX_M: "cortex-m",
    Architecture.RV32: "rv32",
    Architecture.NATIVE: "native",
}
_USUAL_RAM_ORIGIN = 0x2000_0000
_USUAL_CLOCK_HZ = 16_000_000


def assumed_tables(cpu: Cpu, flash_bytes: int) -> dict[str, Any]:
    """The tables that the file of such a chip leaves out."""
    if cpu.architecture in _STAND_INS:
        port = {"family": _STAND_INS[cpu.architecture]}
        ram_origin = _USUAL_RAM_ORIGIN
    else:
        atmega = _atmega_with(flash_bytes)
        port = {"family": atmega.family, "chip": atmega.chip}
        ram_origin = atmega.chip_memory().ram[0].start
    return {"bare": True, "clock_hz": _USUAL_CLOCK_HZ, "ram": {"origin": ram_origin}, "port": port}


def _atmega_with(flash_bytes: int) -> Atmega:
    atmegas = [Atmega(chip) for chip in _ATMEGAS]
    for atmega in atmegas:
        if flash_bytes <= atmega.chip_memory().flash_bytes:
            return atmega
    return atmegas[-1]
