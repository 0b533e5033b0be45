"""The QUADSPI controller of an STM32F7, which maps one serial flash chip to addresses."""

from msgspec import structs

from tinykiln.targets.memory import ExternalFlash
from tinykiln.targets.ports.clocks import MHZ
from tinykiln.targets.ports.stm32_uarts import pin_settings
from tinykiln.targets.sizes import KIB, MIB
from tinykiln.targets.tables import Table

#: The pins that each signal of the first bank can have, with their alternate functions.
_FUNCTIONS = {
    "clk": {"PB2": 9, "PF10": 9},
    "ncs": {"PB6": 10, "PB10": 9},
    "io0": {"PC9": 9, "PD11": 9, "PF8": 10},
    "io1": {"PC10": 9, "PD12": 9, "PF9": 10},
    "io2": {"PE2": 9, "PF7": 9},
    "io3": {"PA1": 9, "PD13": 9, "PF6": 9},
}
_WINDOW_ORIGIN = 0x9000_0000
#: The driver sends addresses of three bytes, which reach this far.
_MOST_BYTES = 16 * MIB
_LEAST_BYTES = 64 * KIB
_MAX_CLOCK_HZ = 108 * MHZ
_MAX_DIVIDER = 256


class QuadSpiPins(Table, frozen=True):
    """The `[port.quadspi]` table of a board file, with ST's names for the signals."""

    clk: str
    ncs: str
    io0: str
    io1: str
    io2: str
    io3: str

    def __post_init__(self) -> None:
        for signal, pin in structs.asdict(self).items():
            if pin not in _FUNCTIONS[signal]:
                raise ValueError(f"{signal} must be one of {', '.join(_FUNCTIONS[signal])}")

    def settings(self, memory: ExternalFlash, core_hz: int) -> dict[str, int]:
        """The `BOARD_` macros of the driver. Raises ValueError for a memory that it cannot map."""
        size = memory.size
        divider = memory.divider(core_hz)
        if memory.origin != _WINDOW_ORIGIN:
            raise ValueError(f"QUADSPI maps it at {_WINDOW_ORIGIN:#x}, which must be its origin")
        if size.bit_count() != 1 or not _LEAST_BYTES <= size <= _MOST_BYTES:
            raise ValueError("its size must be a power of two, from 64 KiB to 16 MiB")
        if memory.bits_per_clock != 4:
            raise ValueError("the driver reads four bits with each clock")
        if core_hz > divider * _MAX_CLOCK_HZ or divider > _MAX_DIVIDER:
            raise ValueError(
                f"its clock_hz must be from 1/{_MAX_DIVIDER} of the core's to "
                f"{_MAX_CLOCK_HZ // MHZ} MHz"
            )
        settings = {
            "QUADSPI_DIVIDER": divider,
            "QUADSPI_ADDRESS_BITS": size.bit_length() - 1,
            "CORE_MHZ": core_hz // MHZ,
        }
        for signal, pin in structs.asdict(self).items():
            settings |= pin_settings(signal.upper(), pin, _FUNCTIONS[signal][pin])
        return settings
