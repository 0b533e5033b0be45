"""Nordic's nRF52840."""

from typing import Annotated

from msgspec import Meta

from tinykiln.cpus import CORTEX_M4
from tinykiln.targets.ports.base import ChipMemory, CortexM, span
from tinykiln.targets.ports.clocks import MHZ
from tinykiln.targets.sizes import KIB, MIB

_Pin = Annotated[str, Meta(pattern=r"^P(0\.([0-2]?\d|3[01])|1\.(0?\d|1[0-5]))\Z")]
_BAUDS = (9600, 19_200, 38_400, 57_600, 115_200, 230_400, 250_000, 460_800, 921_600, 1_000_000)


class Nrf52840(CortexM, frozen=True):
    cores = (CORTEX_M4,)
    sources = (*CortexM.sources, "ports/nrf52840.c")
    flash_origin = 0
    caches = "instruction cache on"

    tx: _Pin
    rx: _Pin

    def chip_memory(self) -> ChipMemory:
        # The same RAM is on the data bus and, at the second address, on the code bus.
        ram = (span(0x2000_0000, 256 * KIB), span(0x0080_0000, 256 * KIB))
        return ChipMemory("an nRF52840", 1 * MIB, ram)

    def settings(self, clock_hz: int, baud: int) -> dict[str, int]:
        if clock_hz != 64 * MHZ:
            raise ValueError("clock_hz must be 64 MHz, the only clock of an nRF52840")
        if baud not in _BAUDS:
            raise ValueError(f"the UART cannot make {baud} baud, only {_BAUDS}")
        if _number(self.tx) == _number(self.rx):
            raise ValueError("tx and rx are the same pin")
        return {
            # A fraction of 16 MHz, of which only the upper 20 bits count.
            "UART_RATE": round(baud * (1 << 20) / (16 * MHZ)) << 12,
            "TX_PIN": _number(self.tx),
            "RX_PIN": _number(self.rx),
        }


def _number(pin: str) -> int:
    """The number by which registers know a pin such as `P1.06`. Each port has 32."""
    port, index = pin.removeprefix("P").split(".")
    return 32 * int(port) + int(index)
