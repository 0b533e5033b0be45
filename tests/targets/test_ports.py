"""No emulator checks a clock or a pin, so register values are held to the vendors' own."""

import pytest

from tests.support.firmware import board_from
from tinykiln.errors import InputError
from tinykiln.targets import load_board


@pytest.mark.parametrize(
    ("board", "expected"),
    [
        # ST's Templates_LL projects and Zephyr's board files, where they run at the same clock.
        ("stm32f7", {"PLL_M": 25, "PLL_N": 432, "PLL_Q": 9, "WAIT_STATES": 7, "OVER_DRIVE": 1}),
        ("nucleo_f767zi", {"PLL_M": 4, "PLL_N": 216, "PLL_P": 2, "PLL_Q": 9, "UART_HZ": 54e6}),
        ("nucleo_f446re", {"WAIT_STATES": 5, "OVER_DRIVE": 1, "UART_HZ": 45e6, "TX_FUNCTION": 7}),
        ("nucleo_h743zi", {"PLL_M": 2, "PLL_P": 2, "WAIT_STATES": 2, "UART_HZ": 100e6}),
        ("nucleo_l4r5zi", {"WAIT_STATES": 5, "BOOST": 1, "UART_DIVISOR": 266_667, "TX_PORT": 6}),
        ("nucleo_g071rb", {"HSE": 0, "PLL_P": 2, "WAIT_STATES": 2, "TX_FUNCTION": 1}),
        ("nrf52840dk", {"UART_RATE": 0x01D7_E000, "TX_PIN": 6, "RX_PIN": 8}),
        ("hifive1", {"PLL": 1 << 10 | 39 << 4 | 1, "UART_PINS": 0x30000}),
        ("atmega2560", {"UART_DIVISOR": 16}),
    ],
)
def test_register_values_are_the_vendors(board, expected):
    assert load_board(board).settings().items() >= expected.items()


@pytest.mark.parametrize("board", ["nucleo_f446re", "stm32f7", "nucleo_h743zi", "nucleo_g071rb"])
@pytest.mark.parametrize("source_mhz", [8, 12, 16, 24, 25])
def test_every_whole_clock_is_exact_or_refused(board, source_mhz):
    pll = load_board(board).port.pll
    made = 0
    for mhz in range(pll.output_mhz[0], pll.output_mhz[1] + 1):
        try:
            m, n, p = pll.solve(source_mhz * 10**6, mhz * 10**6)
        except ValueError:
            continue
        assert source_mhz * n == mhz * m * p
        assert pll.vco_mhz[0] <= source_mhz * n / m <= pll.vco_mhz[1]
        made += 1
    assert made > 30


def test_a_pin_brings_its_own_alternate_function(tmp_path):
    text = 'extends = "nucleo_g071rb"\nport = { uart = "usart1", tx = "pb6", rx = "pa10" }'
    settings = board_from(tmp_path, text).settings()
    assert (settings["TX_FUNCTION"], settings["RX_FUNCTION"]) == (0, 1)


@pytest.mark.parametrize(
    ("parent", "text", "cause"),
    [
        ("nucleo_f446re", 'port.tx = "PA9"', "port.tx of USART2 must be one of PA2, PD5"),
        ("nucleo_f446re", 'port.uart = "UART9"', "port.uart must be one of"),
        ("nucleo_f446re", "clock_hz = 216_000_000", "24 to 180 MHz"),
        ("nucleo_f446re", "clock_hz = 100_000_001", "cannot make exactly"),
        ("nucleo_f446re", "port.hse_hz = 8", "hse_hz must be"),
        ("nucleo_f446re", 'fpu = "fpv5-d16"', "has no fpv5-d16 FPU"),
        ("nucleo_g071rb", 'fpu = "fpv4-sp-d16"', "has no fpv4-sp-d16 FPU"),
        ("nrf52840dk", "clock_hz = 48_000_000", "64 MHz"),
        ("nrf52840dk", 'port.tx = "P1.16"', "port.tx"),
        ("nrf52840dk", 'port.tx = "P0.8"', "the same pin"),
        ("nrf52840dk", "serial.baud = 100_000", "100000 baud"),
        ("hifive1", "clock_hz = 20_000_000", "48 to 320"),
        ("nucleo_f999", "", "extends 'nucleo_f999'"),
    ],
)
def test_what_the_chip_cannot_do_is_refused(tmp_path, parent, text, cause):
    with pytest.raises(InputError, match=cause):
        board_from(tmp_path, f'extends = "{parent}"\n{text}')
