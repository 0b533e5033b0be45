"""Nordic's nRF52840."""

from typing import Annotated

from msgspec import Meta

from tinykiln.cpus import CORTEX_M4
from tinykiln.targets.ports.base import CortexM
from tinykiln.targets.ports.clocks import MHZ

_Pin = Annotated[str, Meta(pattern=r"^P(0\.([0-2]?\d|3[01])|1\.(0?\d|1[0-5]))\Z")]
_BAUDS = (9600, 19_200, 38_400, 57_600, 115_200, 230_400, 250_000, 460_800, 921_600, 1_000_000)


class Nrf52840(CortexM, frozen=True):
    cores = (CORTEX_M4,)
    sources = (*CortexM.sources, "ports/nrf52840.c")
    flash_origin = 0
    caches = "instruction cache on"

    tx: _Pin
    rx: _Pin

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
    return 32 * int(pin[1]) + int(pin[3:])
