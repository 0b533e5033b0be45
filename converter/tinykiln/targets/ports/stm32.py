"""ST's STM32 families. They share pins and UARTs, and differ in how their clocks start."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from tinykiln.cpus import CORTEX_M0PLUS, CORTEX_M4, CORTEX_M7, Cpu
from tinykiln.targets.ports import stm32_uarts
from tinykiln.targets.ports.base import CortexM
from tinykiln.targets.ports.clocks import MHZ, Pll, uart_divisor

_SHARED = (*CortexM.sources, "ports/stm32.h", "ports/stm32.c")
_L1_CACHES = "instruction and data caches on"


class _Stm32(CortexM, frozen=True):
    flash_origin = 0x0800_0000

    uarts: ClassVar[Mapping[str, stm32_uarts.Uart]]
    pll: ClassVar[Pll]
    #: The internal oscillator, and the fastest crystal.
    hsi_hz: ClassVar[int] = 16 * MHZ
    max_hse_hz: ClassVar[int] = 48 * MHZ
    #: How much of the core's clock each wait state of the flash allows, at 2.7 V or more.
    hz_per_wait_state: ClassVar[int]
    #: For APB1 and APB2: what divides the core's clock, and the register that enables theirs.
    buses: ClassVar[Mapping[int, tuple[int, int]]]
    #: The addresses that the shared C needs.
    blocks: ClassVar[Mapping[str, int]]

    uart: str
    tx: str
    rx: str
    #: Without one, the PLL runs from the internal oscillator.
    hse_hz: int = 0
    hse_bypass: bool = False

    def settings(self, clock_hz: int, baud: int) -> dict[str, int]:
        most = 48 * MHZ if self.hse_bypass else self.max_hse_hz
        if self.hse_hz and not 4 * MHZ <= self.hse_hz <= most:
            raise ValueError(f"hse_hz must be from 4 to {most // MHZ} MHz, or 0 for none")
        m, n, p = self.pll.solve(self.hse_hz or self.hsi_hz, clock_hz)
        return {
            **self.blocks,
            "HSE": int(self.hse_hz != 0),
            "HSE_BYPASS": int(self.hse_bypass),
            "PLL_M": m,
            "PLL_N": n,
            "PLL_P": p,
            "WAIT_STATES": (clock_hz - 1) // self.hz_per_wait_state,
            **self._uart_settings(clock_hz, baud),
        }

    def _uart_settings(self, clock_hz: int, baud: int) -> dict[str, int]:
        if self.uart not in self.uarts:
            raise ValueError(f"port.uart must be one of {', '.join(self.uarts)}")
        uart = self.uarts[self.uart]
        divider, enable = self.buses[uart.bus]
        settings = {
            "UART": uart.address,
            "UART_IRQ": uart.irq,
            "UART_ENABLE": self.blocks["RCC"] + enable,
            "UART_ENABLE_BIT": uart.enable_bit,
            "UART_HZ": clock_hz // divider,
            "UART_DIVISOR": uart_divisor(clock_hz / divider, baud, range(16, 1 << 16)),
        }
        for role, pin, functions in (("TX", self.tx, uart.tx), ("RX", self.rx, uart.rx)):
            if pin not in functions:
                choices = ", ".join(functions)
                raise ValueError(f"port.{role.lower()} of {self.uart} must be one of {choices}")
            settings[f"{role}_PORT"] = ord(pin[1]) - ord("A")
            settings[f"{role}_PIN"] = int(pin[2:])
            settings[f"{role}_FUNCTION"] = functions[pin]
        return settings


class Stm32f4(_Stm32, frozen=True):
    cores: ClassVar[tuple[Cpu, ...]] = (CORTEX_M4,)
    sources = (*_SHARED, "cortex_m/m7.h", "ports/stm32f4_f7.c")
    caches: ClassVar[str] = "flash accelerator on"

    uarts = stm32_uarts.F4_AND_F7
    # Some members go down to a VCO of 100 MHz, but all of them work from 192.
    pll = Pll(range(2, 64), (1, 2), range(50, 433), (192, 432), (2, 4, 6, 8), (24, 180))
    max_hse_hz = 26 * MHZ
    hz_per_wait_state = 30 * MHZ
    buses: ClassVar = {1: (4, 0x40), 2: (2, 0x44)}
    blocks: ClassVar = {
        "RCC": 0x4002_3800,
        "RCC_CFGR": 0x4002_3808,
        "GPIO_ENABLE": 0x4002_3830,
        "GPIO": 0x4002_0000,
        "FLASH_ACR": 0x4002_3C00,
    }
    over_drive_above_hz: ClassVar[int] = 168 * MHZ

    @property
    def platform(self) -> str:
        return "stm32f4_f7.repl.j2"

    def settings(self, clock_hz: int, baud: int) -> dict[str, int]:
        settings = super().settings(clock_hz, baud)
        return settings | {
            "STM32F4": int(CORTEX_M4 in self.cores),
            # Nothing here uses the PLL's second output, but it must not pass 48 MHz.
            "PLL_Q": math.ceil(clock_hz * settings["PLL_P"] / (48 * MHZ)),
            "OVER_DRIVE": int(clock_hz > self.over_drive_above_hz),
        }


class Stm32f7(Stm32f4, frozen=True):
    cores = (CORTEX_M7,)
    caches = _L1_CACHES

    pll = replace(Stm32f4.pll, output_mhz=(24, 216))
    over_drive_above_hz = 180 * MHZ


class Stm32h743(_Stm32, frozen=True):
    """Also the H742, H750 and H753. Other H7s have other power supplies, which this would upset."""

    cores = (CORTEX_M7,)
    sources = (*_SHARED, "cortex_m/m7.h", "ports/stm32h743.c")
    caches = _L1_CACHES

    uarts = stm32_uarts.H743
    # 400 MHz is what every revision of the chip can do.
    pll = Pll(range(1, 64), (2, 4), range(4, 513), (192, 836), range(2, 129, 2), (24, 400))
    hsi_hz = 64 * MHZ
    # The flash runs at half of the core's clock.
    hz_per_wait_state = 2 * 70 * MHZ
    buses: ClassVar = {1: (4, 0xE8), 2: (4, 0xF0)}
    blocks: ClassVar = {
        "RCC": 0x5802_4400,
        "RCC_CFGR": 0x5802_4410,
        "GPIO_ENABLE": 0x5802_44E0,
        "GPIO": 0x5802_0000,
        "FLASH_ACR": 0x5200_2000,
    }


class Stm32g0(_Stm32, frozen=True):
    cores = (CORTEX_M0PLUS,)
    sources = (*_SHARED, "ports/stm32g0.c")
    caches = "flash cache and prefetch on"

    uarts = stm32_uarts.G0
    # The divider that the core's clock comes through is R here.
    pll = Pll(range(1, 9), (4, 8), range(8, 87), (96, 344), range(2, 9), (12, 64))
    hz_per_wait_state = 24 * MHZ
    buses: ClassVar = {1: (1, 0x3C), 2: (1, 0x40)}
    blocks: ClassVar = {
        "RCC": 0x4002_1000,
        "RCC_CFGR": 0x4002_1008,
        "GPIO_ENABLE": 0x4002_1034,
        "GPIO": 0x5000_0000,
        "FLASH_ACR": 0x4002_2000,
    }
