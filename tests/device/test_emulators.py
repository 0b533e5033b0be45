import pytest

from tests.support.builder import random_inputs
from tests.support.firmware import (
    firmware_of,
    small_cnn,
    validate_on,
    with_invoke,
)
from tests.support.random_graphs import random_model
from tinykiln import device
from tinykiln.errors import ToolError


def invoke(firmware):
    with device.emulate(firmware) as line:
        return device.connect(line, firmware).run(random_inputs(firmware.library.graph)[0])


@pytest.mark.parametrize("board", ["atmega2560", "mps3_an547"])
@pytest.mark.parametrize("seed", range(5))
def test_the_stack_bound_of_a_random_model_is_never_below_the_painted_mark(seed, board):
    model = random_model(seed, length=4, size=6, channels=4)
    firmware = firmware_of(model, board, optimize="ram")
    with device.emulate(firmware) as line:
        assert validate_on(line, firmware).passed
        session = device.connect(line, firmware)
        # Sending a layer from inside the trace hook is the deepest that the firmware goes.
        for step in range(len(firmware.library.steps)):
            session.run(random_inputs(firmware.library.graph)[0], watch=step)
        assert firmware.stack_bytes / 4 < session.stack_peak() <= firmware.stack_bytes


def test_the_bound_holds_through_libgccs_shared_prologue():
    divide = "static volatile long long a = -(1LL << 50), b = 77; a = a / b"
    firmware = with_invoke(firmware_of(small_cnn(), "atmega328p"), divide)
    with device.emulate(firmware) as line:
        session = device.connect(line, firmware)
        session.run(random_inputs(firmware.library.graph)[0])
        assert session.stack_peak() <= firmware.stack_bytes


def test_the_avr_counter_counts_true_cycles_past_its_16_bits():
    delay = "__builtin_avr_delay_cycles(200000)"
    cycles = invoke(with_invoke(firmware_of(small_cnn(), "atmega328p"), delay)).cycles
    assert 200_000 < cycles < 200_200


def test_the_m0plus_counter_counts_past_its_24_bits():
    # Renode runs 1,000 instructions a microsecond, in which SysTick counts 64.
    loop = ".syntax unified; ldr r3, =140000000; 1: subs r3, #1; bne 1b"
    delay = f'__asm__ volatile("{loop}" ::: "r3")'
    cycles = invoke(with_invoke(firmware_of(small_cnn(), "nucleo_g071rb"), delay)).cycles
    assert cycles == pytest.approx(2 * 140e6 * 64 / 1000, rel=0.01)


@pytest.mark.parametrize(
    ("board", "body", "report"),
    [
        ("stm32f7", "__builtin_trap()", "(?s)crashed at 0x8.*model_invoke"),
        ("stm32f7", "*(volatile int *)0x20050000 = 1", "(?s)fault.*0x20050000"),
        ("nucleo_g071rb", "__builtin_trap()", "(?s)crashed at 0x8.*model_invoke"),
        ("mps3_an547", "__builtin_trap()", "(?s)crashed at 0x.*model_invoke"),
        ("mps3_an547", "*(volatile int *)0x30080000 = 1", "(?s)crashed at 0x.*model_invoke"),
        ("hifive1", '__asm__ volatile("unimp")', "(?s)crashed at 0x2001.*model_invoke"),
        ("host", "__builtin_trap()", "stopped|lost the connection"),
    ],
)
def test_a_crash_is_reported_instead_of_hanging(board, body, report):
    with pytest.raises(ToolError, match=report):
        invoke(with_invoke(firmware_of(small_cnn(), board), body))
