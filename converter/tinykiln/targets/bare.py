"""What is assumed of a chip that is known only by its core, flash and RAM."""

from typing import Any

from tinykiln.cpus import Architecture, Cpu
from tinykiln.targets.sizes import parse_size

#: For each size of flash, an ATmega that calls and reads constants in the same way, and its RAM.
_ATMEGAS = {
    32 << 10: ("atmega328p", 0x100),
    64 << 10: ("atmega644p", 0x100),
    128 << 10: ("atmega1284p", 0x100),
    256 << 10: ("atmega2560", 0x200),
}
#: The port that links firmware for the other architectures, so that it can be measured.
_STAND_INS = {
    Architecture.CORTEX_M: "cortex-m",
    Architecture.RV32: "rv32",
    Architecture.NATIVE: "native",
}


def assumed(cpu: Cpu, flash_size: Any) -> dict[str, Any]:
    """The tables that such a file leaves out."""
    if cpu.architecture is Architecture.AVR:
        size = min(parse_size(flash_size), max(_ATMEGAS))
        chip, ram = next(atmega for most, atmega in _ATMEGAS.items() if size <= most)
        port = {"family": "atmega", "chip": chip}
    else:
        port, ram = {"family": _STAND_INS[cpu.architecture]}, 0x2000_0000
    return {"bare": True, "clock_hz": 16_000_000, "ram": {"origin": ram}, "port": port}
