"""SiFive's FE310, with a 16 MHz crystal."""

from typing import Literal, NamedTuple

from tinykiln.targets.ports.base import ChipMemory, Rv32, span
from tinykiln.targets.ports.clocks import MHZ, Pll, uart_divisor
from tinykiln.targets.sizes import KIB, MIB

_CRYSTAL_HZ = 16 * MHZ
_PLL = Pll(
    m=(2,),
    input_mhz=(6, 12),
    n=range(2, 129, 2),
    vco_mhz=(384, 768),
    p=(2, 4, 8),
    output_mhz=(48, 320),
)
_PLL_BYPASS = 1 << 18


class Fe310Uart(NamedTuple):
    address: int
    irq: int
    #: Its fixed GPIOs, as a mask.
    pins: int


_UARTS = {
    "UART0": Fe310Uart(0x1001_3000, irq=3, pins=1 << 16 | 1 << 17),
    "UART1": Fe310Uart(0x1002_3000, irq=4, pins=1 << 18 | 1 << 23),
}


class Fe310(Rv32, frozen=True):
    sources = (*Rv32.sources, "ports/fe310.c")
    flash_origin = 0x2000_0000
    caches = "instruction cache on"

    uart: Literal["UART0", "UART1"]

    def chip_memory(self) -> ChipMemory:
        # The flash is a chip of its own, which the FE310 maps into a window of this size.
        data_memory = span(0x8000_0000, 16 * KIB)
        instruction_memory = span(0x0800_0000, 8 * KIB)
        return ChipMemory("an FE310", 512 * MIB, (data_memory, instruction_memory))

    def settings(self, clock_hz: int, baud: int) -> dict[str, int]:
        pll = _PLL_BYPASS
        if clock_hz != _CRYSTAL_HZ:
            m, n, p = _PLL.solve(_CRYSTAL_HZ, clock_hz)
            # The three fields of PLLCFG, by their names in SiFive's manual.
            pllr = m - 1
            pllf = n // 2 - 1
            pllq = p.bit_length() - 1
            pll = pllq << 10 | pllf << 4 | pllr
        uart = _UARTS[self.uart]
        return {
            "PLL": pll,
            "UART": uart.address,
            "UART_IRQ": uart.irq,
            "UART_PINS": uart.pins,
            "UART_DIVISOR": uart_divisor(clock_hz, baud, range(16, 1 << 16)) - 1,
        }
