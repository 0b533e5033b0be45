"""Every board in its emulator. Renode is slow to start, so each test asks several things of it."""

import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from tests.support.builder import Builder, random_inputs
from tests.support.firmware import board_from, firmware_of, heavy_dense, validate_on, with_invoke
from tinykiln import device
from tinykiln.cli import reports
from tinykiln.device.emulators import renode
from tinykiln.device.failures import ClockError
from tinykiln.linking.elf import symbols
from tinykiln.rendering import render
from tinykiln.targets import list_boards
from tinykiln.tools.tool import run

CHIPS = [board.name for board in list_boards() if board.port.measures]


@cache
def varied_cnn():
    """Reaches each tuned kernel, and the compiler's own routines where floats are soft."""
    b = Builder(1)
    x = b.op("QUANTIZE", [b.input((1, 8, 8, 2), np.float32)], dtype=np.int8, quantization=(0.05, 0))
    x = b.conv(b.depthwise(b.conv(x, 8, size=3), size=3, stride=2), 8, size=1)
    x = b.softmax(b.dense(b.flatten(x), 5))
    return b.build(b.op("DEQUANTIZE", [x], dtype=np.float32))


def assert_runs_within_its_stack(firmware):
    (sample,) = random_inputs(firmware.library.graph, 1)
    with device.emulate(firmware) as line:
        # No DMA controller is mapped, so firmware that passes has bypassed no cache.
        validation = validate_on(line, firmware)
        assert validation.passed
        session = device.connect(line, firmware)
        # Sending a layer from inside the trace hook is the deepest that the firmware goes.
        for step in range(len(firmware.library.steps)):
            assert session.run(sample, watch=step).watched
        assert firmware.stack_bytes / 3 < session.stack_peak() <= firmware.stack_bytes
    return validation


@pytest.mark.parametrize("board", CHIPS)
def test_each_board_validates_and_its_stack_bound_is_not_below_the_painted_mark(board):
    assert_runs_within_its_stack(firmware_of(varied_cnn(), board))


def test_a_users_board_runs_with_its_own_clock_pins_load_address_and_bank(tmp_path):
    board = board_from(
        tmp_path,
        """
        extends = "nucleo_h743zi"
        clock_hz = 200_000_000
        flash.load_address = 0x0804_0000
        flash.protected = [{ name = "bootloader", origin = 0x0800_0000, size = "200 KiB" }]
        ram.reserved = "127 KiB"
        port = { hse_hz = 25_000_000, hse_bypass = false, uart = "USART1", tx = "PB14", rx = "PB7" }
        """,
    )
    firmware = firmware_of(varied_cnn(), board)
    addresses = {name: span.start for name, span in symbols(firmware.elf)}
    assert (addresses["vectors"], addresses["arena"]) == (0x0804_0000, 0x2400_0000)
    assert addresses["__stack_top"] == 0x2000_0400
    timed = replace(assert_runs_within_its_stack(firmware), cycles=200_000)
    lines, _ = reports.validation(timed, board)
    assert "1.00 ms at 200 MHz, instruction and data caches on" in "\n".join(lines)


def test_the_atmega2560_reads_weights_past_64_kib_and_arrays_past_32():
    firmware = firmware_of(heavy_dense(256, 300), "atmega2560")
    assert firmware.flash_bytes > 256 * 300
    assert_runs_within_its_stack(firmware)


def test_the_atmega2560_runs_code_that_lies_past_128_kib():
    # libgcc's division jumps through a pointer, which has only 16 bits.
    body = "static volatile long long a = -(1LL << 50), b = 1LL << 48; *(char *)arena = a / b;"
    for index in range(5):
        body += f"""static const char pad{index}[30000] __attribute__((progmem)) = {{{index + 1}}};
            __asm__("" : : "r"(pad{index}));"""
    firmware = with_invoke(firmware_of(varied_cnn(), "atmega2560"), body)
    assert dict(symbols(firmware.elf))["model_invoke"].start > 128 * 1024
    with device.emulate(firmware) as line:
        result = device.connect(line, firmware).run(random_inputs(firmware.library.graph)[0])
    assert result.outputs[0][:1] == (-4).to_bytes(signed=True)


def test_the_hifive1_starts_at_the_byte_that_its_bootloader_jumps_to():
    assert dict(symbols(firmware_of(varied_cnn(), "hifive1").elf))["reset"].start == 0x2001_0000


@pytest.mark.parametrize("board", ["stm32f7", "nucleo_g071rb"])
def test_the_instruction_after_each_sleep_is_an_isb(board):
    firmware = firmware_of(varied_cnn(), board)
    listing = run(["arm-none-eabi-objdump", "-d", firmware.elf], failure="cannot disassemble")
    assert set(re.findall(r"\twfi\n.*\t.*\t(\w+)\t", listing)) == {"isb"}


def test_a_crystal_that_never_starts_is_named(monkeypatch):
    def with_a_dead_crystal(template, **values):
        # RCC keeps what is written to it, so HSI is ready, as it is after a reset, and HSE never.
        rcc = "rcc: Memory.ArrayMemory @ sysbus 0x40023800\n    size: 0x100\n"
        rcc += "    init:\n        WriteDoubleWord 0 0x83\n"
        return re.sub(r"rcc: .*\n.*\n", rcc, render(template, **values))

    monkeypatch.setattr(renode, "render", with_a_dead_crystal)
    firmware = firmware_of(varied_cnn(), "stm32f7")
    with device.emulate(firmware) as line, pytest.raises(ClockError, match=r"(?s)HSE.*hse_hz = 0"):
        device.connect(line, firmware)
