"""The UARTs of each STM32 family, and their pins. From ST's headers and open pin data."""

from collections.abc import Mapping
from typing import NamedTuple


class Stm32Uart(NamedTuple):
    address: int
    irq: int
    #: Its key in the family's `buses`, and its bit in the register that enables clocks there.
    bus: int
    enable_bit: int
    #: The pins that can be its own, each with the alternate function that makes it so.
    tx: Mapping[str, int]
    rx: Mapping[str, int]
    #: Whether it is an LPUART, which divides its clock in 256ths.
    is_low_power: bool = False


def _pins(function: int, names: str) -> dict[str, int]:
    return dict.fromkeys(names.split(), function)


F4_AND_F7 = {
    "USART1": Stm32Uart(
        0x4001_1000, irq=37, bus=2, enable_bit=4, tx=_pins(7, "PA9 PB6"), rx=_pins(7, "PA10 PB7")
    ),
    "USART2": Stm32Uart(
        0x4000_4400, irq=38, bus=1, enable_bit=17, tx=_pins(7, "PA2 PD5"), rx=_pins(7, "PA3 PD6")
    ),
    "USART3": Stm32Uart(
        0x4000_4800,
        irq=39,
        bus=1,
        enable_bit=18,
        tx=_pins(7, "PB10 PC10 PD8"),
        rx=_pins(7, "PB11 PC11 PD9"),
    ),
    "UART4": Stm32Uart(
        0x4000_4C00, irq=52, bus=1, enable_bit=19, tx=_pins(8, "PA0 PC10"), rx=_pins(8, "PA1 PC11")
    ),
    "UART5": Stm32Uart(
        0x4000_5000, irq=53, bus=1, enable_bit=20, tx=_pins(8, "PC12"), rx=_pins(8, "PD2")
    ),
    "USART6": Stm32Uart(
        0x4001_1400, irq=71, bus=2, enable_bit=5, tx=_pins(8, "PC6 PG14"), rx=_pins(8, "PC7 PG9")
    ),
}

H743 = F4_AND_F7 | {
    "USART1": F4_AND_F7["USART1"]._replace(
        tx={"PA9": 7, "PB6": 7, "PB14": 4}, rx={"PA10": 7, "PB7": 7, "PB15": 4}
    ),
    "USART6": F4_AND_F7["USART6"]._replace(tx=_pins(7, "PC6 PG14"), rx=_pins(7, "PC7 PG9")),
}

# PA14 could send for USART2, but it is the probe's clock.
G0 = {
    "USART1": Stm32Uart(
        0x4001_3800,
        irq=27,
        bus=2,
        enable_bit=14,
        tx={"PA9": 1, "PB6": 0, "PC4": 1},
        rx={"PA10": 1, "PB7": 0, "PC5": 1},
    ),
    "USART2": Stm32Uart(
        0x4000_4400,
        irq=28,
        bus=1,
        enable_bit=17,
        tx={"PA2": 1, "PD5": 0},
        rx={"PA3": 1, "PA15": 1, "PD6": 0},
    ),
    "USART3": Stm32Uart(
        0x4000_4800,
        irq=29,
        bus=1,
        enable_bit=18,
        tx=_pins(4, "PA5 PB2 PB8 PB10") | _pins(0, "PC4 PC10 PD8"),
        rx=_pins(4, "PB0 PB9 PB11") | _pins(0, "PC5 PC11 PD9"),
    ),
    "USART4": Stm32Uart(
        0x4000_4C00,
        irq=29,
        bus=1,
        enable_bit=19,
        tx={"PA0": 4, "PC10": 1},
        rx={"PA1": 4, "PC11": 1},
    ),
}

L4R = {
    "USART1": Stm32Uart(
        0x4001_3800,
        irq=37,
        bus=2,
        enable_bit=14,
        tx=_pins(7, "PA9 PB6 PG9"),
        rx=_pins(7, "PA10 PB7 PG10"),
    ),
    "USART2": F4_AND_F7["USART2"]._replace(rx={"PA3": 7, "PA15": 3, "PD6": 7}),
    "USART3": F4_AND_F7["USART3"]._replace(
        tx=_pins(7, "PB10 PC4 PC10 PD8"), rx=_pins(7, "PB11 PC5 PC11 PD9")
    ),
    "LPUART1": Stm32Uart(
        0x4000_8000,
        irq=70,
        bus=3,
        enable_bit=0,
        tx=_pins(8, "PA2 PB11 PC1 PG7"),
        rx=_pins(8, "PA3 PB10 PC0 PG8"),
        is_low_power=True,
    ),
}


def pin_settings(role: str, pin: str, function: int) -> dict[str, int]:
    """The `BOARD_` macros of a pin. One such as PB7 is number 7 of port B, and A is the first."""
    return {
        f"{role}_PORT": ord(pin[1]) - ord("A"),
        f"{role}_PIN": int(pin[2:]),
        f"{role}_FUNCTION": function,
    }
