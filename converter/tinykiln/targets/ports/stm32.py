"""ST's STM32 families. They share pins and UARTs, and differ in how their clocks start."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar, NamedTuple

from msgspec import structs

from tinykiln.cpus import CORTEX_M0PLUS, CORTEX_M4, CORTEX_M7, Cpu
from tinykiln.targets.memory import ExternalFlash
from tinykiln.targets.ports import stm32_uarts
from tinykiln.targets.ports.base import ChipMemory, CortexM, span
from tinykiln.targets.ports.clocks import MHZ, Pll, uart_divisor
from tinykiln.targets.ports.stm32_quadspi import QuadSpiPins
from tinykiln.targets.sizes import KIB, MIB

_SHARED = (*CortexM.sources, "ports/stm32.h", "ports/stm32.c")
_L1_CACHES = "instruction and data caches on"
_MIN_HSE_HZ = 4 * MHZ
#: The fastest clock signal that can take the place of a crystal.
_MAX_BYPASS_HZ = 48 * MHZ
#: The values that the BRR register can take, in a UART and in an LPUART.
_UART_DIVISORS = range(16, 1 << 16)
_LPUART_DIVISORS = range(0x300, 1 << 20)
#: Where the external memory controller (FMC) maps SRAM and SDRAM.
_FMC_BANKS = range(0x6000_0000, 0xE000_0000)


class _Bus(NamedTuple):
    """One of the peripheral buses, APB1 and APB2."""

    #: What divides the core's clock to make its own.
    divider: int
    #: The offset in RCC of the register that enables the clocks of its peripherals.
    enable_register: int


class _Stm32(CortexM, frozen=True):
    flash_origin = 0x0800_0000

    uarts: ClassVar[Mapping[str, stm32_uarts.Stm32Uart]]
    pll: ClassVar[Pll]
    #: The internal oscillator (HSI).
    hsi_hz: ClassVar[int] = 16 * MHZ
    #: The fastest crystal that can be its external clock (HSE).
    max_hse_hz: ClassVar[int] = 48 * MHZ
    #: How much of the core's clock each wait state of the flash allows, at 2.7 V or more.
    hz_per_wait_state: ClassVar[int]
    buses: ClassVar[Mapping[int, _Bus]]
    #: The memories of the family's largest members.
    largest: ClassVar[ChipMemory]
    #: The addresses that the shared C needs.
    blocks: ClassVar[Mapping[str, int]]

    uart: str
    tx: str
    rx: str
    #: The external clock. Without one, the PLL runs from the internal oscillator.
    hse_hz: int = 0
    #: Whether that is a clock signal and not a crystal.
    hse_bypass: bool = False

    def chip_memory(self) -> ChipMemory:
        return self.largest

    def settings(self, clock_hz: int, baud: int) -> dict[str, int]:
        most = _MAX_BYPASS_HZ if self.hse_bypass else self.max_hse_hz
        if self.hse_hz and not _MIN_HSE_HZ <= self.hse_hz <= most:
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
        bus = self.buses[uart.bus]
        multiple = 256 if uart.is_low_power else 1
        divisors = _LPUART_DIVISORS if uart.is_low_power else _UART_DIVISORS
        settings = {
            "UART": uart.address,
            "UART_IS_LOW_POWER": int(uart.is_low_power),
            "UART_IRQ": uart.irq,
            "UART_ENABLE": self.blocks["RCC"] + bus.enable_register,
            "UART_ENABLE_BIT": uart.enable_bit,
            "UART_HZ": clock_hz // bus.divider,
            "UART_DIVISOR": uart_divisor(multiple * clock_hz / bus.divider, baud, divisors),
            # For reporting that a clock did not start, from the oscillator that always does.
            "HSI_HZ": self.hsi_hz,
            "HSI_UART_DIVISOR": round(multiple * self.hsi_hz / baud),
        }
        for role, pin, functions in (("TX", self.tx, uart.tx), ("RX", self.rx, uart.rx)):
            if pin not in functions:
                choices = ", ".join(functions)
                raise ValueError(f"port.{role.lower()} of {self.uart} must be one of {choices}")
            settings |= stm32_uarts.pin_settings(role, pin, functions[pin])
        return settings


class Stm32f4(_Stm32, frozen=True):
    cores: ClassVar[tuple[Cpu, ...]] = (CORTEX_M4,)
    sources = (*_SHARED, "cortex_m/caches.h", "cortex_m/m7.h", "ports/stm32f4_f7.c")
    caches: ClassVar[str] = "flash accelerator on"

    uarts = stm32_uarts.F4_AND_F7
    # Some members go down to a VCO of 100 MHz, but all of them work from 192.
    pll = Pll(
        m=range(2, 64),
        input_mhz=(1, 2),
        n=range(50, 433),
        vco_mhz=(192, 432),
        p=(2, 4, 6, 8),
        output_mhz=(24, 180),
    )
    max_hse_hz = 26 * MHZ
    hz_per_wait_state = 30 * MHZ
    buses: ClassVar = {1: _Bus(4, 0x40), 2: _Bus(2, 0x44)}
    blocks: ClassVar = {
        "RCC": 0x4002_3800,
        "RCC_CFGR": 0x4002_3808,
        "GPIO_ENABLE": 0x4002_3830,
        "GPIO": 0x4002_0000,
        "FLASH_ACR": 0x4002_3C00,
    }
    over_drive_above_hz: ClassVar[int] = 168 * MHZ
    #: Whether it has the older design of UART, and a flash accelerator in place of caches.
    is_f4: ClassVar[bool] = True
    external_ram = _FMC_BANKS
    largest = ChipMemory(
        "any STM32F4",
        flash_bytes=2 * MIB,
        ram=(
            span(0x2000_0000, 320 * KIB),
            span(0x1000_0000, 64 * KIB),  # Core-coupled memory
            span(0x4002_4000, 4 * KIB),  # Backup SRAM
        ),
    )

    def settings(self, clock_hz: int, baud: int) -> dict[str, int]:
        settings = super().settings(clock_hz, baud)
        return settings | {
            "STM32F4": int(self.is_f4),
            # Nothing here uses the PLL's second output, but it must not pass 48 MHz.
            "PLL_Q": math.ceil(clock_hz * settings["PLL_P"] / (48 * MHZ)),
            "OVER_DRIVE": int(clock_hz > self.over_drive_above_hz),
        }


class Stm32f7(Stm32f4, frozen=True):
    cores = (CORTEX_M7,)
    caches = _L1_CACHES

    pll = replace(Stm32f4.pll, output_mhz=(24, 216))
    over_drive_above_hz = 180 * MHZ
    is_f4 = False
    largest = ChipMemory(
        "any STM32F7",
        flash_bytes=2 * MIB,
        ram=(
            span(0x2000_0000, 512 * KIB),
            span(0x0000_0000, 16 * KIB),  # ITCM
            span(0x4002_4000, 4 * KIB),  # Backup SRAM
        ),
    )
    external_flash_sources = ("ports/stm32f7_quadspi.c",)

    #: The pins of the external flash, if the board has any.
    quadspi: QuadSpiPins | None = None

    def external_flash_settings(self, memory: ExternalFlash, clock_hz: int) -> dict[str, int]:
        if self.quadspi is None:
            raise ValueError("[port.quadspi] is needed, to give its pins")
        for pin in (self.tx, self.rx):
            if pin in structs.astuple(self.quadspi):
                raise ValueError(f"QUADSPI and {self.uart} both have the pin {pin}")
        return self.quadspi.settings(memory, clock_hz)


class Stm32h743(_Stm32, frozen=True):
    """Also the H742, H750 and H753. Other H7s have other power supplies, which this would upset."""

    cores = (CORTEX_M7,)
    sources = (*_SHARED, "cortex_m/caches.h", "cortex_m/m7.h", "ports/stm32h743.c")
    caches = _L1_CACHES

    uarts = stm32_uarts.H743
    # 400 MHz is what every revision of the chip can do.
    pll = Pll(
        m=range(1, 64),
        input_mhz=(2, 4),
        n=range(4, 513),
        vco_mhz=(192, 836),
        p=range(2, 129, 2),
        output_mhz=(24, 400),
    )
    hsi_hz = 64 * MHZ
    # The flash runs at half of the core's clock.
    hz_per_wait_state = 2 * 70 * MHZ
    buses: ClassVar = {1: _Bus(4, 0xE8), 2: _Bus(4, 0xF0)}
    blocks: ClassVar = {
        "RCC": 0x5802_4400,
        "RCC_CFGR": 0x5802_4410,
        "GPIO_ENABLE": 0x5802_44E0,
        "GPIO": 0x5802_0000,
        "FLASH_ACR": 0x5200_2000,
    }
    external_ram = _FMC_BANKS
    largest = ChipMemory(
        "an STM32H743",
        flash_bytes=2 * MIB,
        ram=(
            span(0x2000_0000, 128 * KIB),  # DTCM
            span(0x2400_0000, 512 * KIB),  # AXI SRAM
            span(0x3000_0000, 288 * KIB),  # SRAM1 to SRAM3
            span(0x1000_0000, 288 * KIB),  # Their mirror
            span(0x3800_0000, 64 * KIB),  # SRAM4
            span(0x0000_0000, 64 * KIB),  # ITCM
            span(0x3880_0000, 4 * KIB),  # Backup SRAM
        ),
    )


class Stm32g0(_Stm32, frozen=True):
    cores = (CORTEX_M0PLUS,)
    sources = (*_SHARED, "ports/stm32g0.c")
    caches = "flash cache and prefetch on"

    uarts = stm32_uarts.G0
    # The divider that the core's clock comes through is R here.
    pll = Pll(
        m=range(1, 9),
        input_mhz=(4, 8),
        n=range(8, 87),
        vco_mhz=(96, 344),
        p=range(2, 9),
        output_mhz=(12, 64),
    )
    hz_per_wait_state = 24 * MHZ
    buses: ClassVar = {1: _Bus(1, 0x3C), 2: _Bus(1, 0x40)}
    blocks: ClassVar = {
        "RCC": 0x4002_1000,
        "RCC_CFGR": 0x4002_1008,
        "GPIO_ENABLE": 0x4002_1034,
        "GPIO": 0x5000_0000,
        "FLASH_ACR": 0x4002_2000,
    }
    largest = ChipMemory("any STM32G0", flash_bytes=512 * KIB, ram=(span(0x2000_0000, 144 * KIB),))


class Stm32l4r(_Stm32, frozen=True):
    """The STM32L4R and STM32L4S. Other L4s have no boost mode, and other wait states."""

    cores = (CORTEX_M4,)
    sources = (*_SHARED, "ports/stm32l4r.c")
    caches = "flash caches and prefetch on"

    uarts = stm32_uarts.L4R
    # The divider that the core's clock comes through is R here.
    pll = Pll(
        m=range(1, 17),
        input_mhz=(4, 8),
        n=range(8, 128),
        vco_mhz=(96, 344),
        p=(2, 4, 6, 8),
        output_mhz=(12, 120),
    )
    hz_per_wait_state = 20 * MHZ
    boost_above_hz: ClassVar[int] = 80 * MHZ
    # APB1 has a second register of enable bits, which stands here as a third bus.
    buses: ClassVar = {1: _Bus(1, 0x58), 2: _Bus(1, 0x60), 3: _Bus(1, 0x5C)}
    blocks: ClassVar = {
        "RCC": 0x4002_1000,
        "RCC_CFGR": 0x4002_1008,
        "GPIO_ENABLE": 0x4002_104C,
        "GPIO": 0x4800_0000,
        "FLASH_ACR": 0x4002_2000,
    }
    external_ram = range(0x6000_0000, 0xA000_0000)
    largest = ChipMemory(
        "any STM32L4R",
        flash_bytes=2 * MIB,
        ram=(
            span(0x2000_0000, 640 * KIB),
            span(0x1000_0000, 64 * KIB),  # The mirror of SRAM2
        ),
    )

    def settings(self, clock_hz: int, baud: int) -> dict[str, int]:
        return super().settings(clock_hz, baud) | {"BOOST": int(clock_hz > self.boost_above_hz)}
