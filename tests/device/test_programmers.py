"""No probe or board is ever opened here: OpenOCD only parses, and avrdude talks to a pty."""

import logging
import termios
from dataclasses import replace

import pytest

from tests.support.bootloaders import OLD_BYTE, Mega, Uno
from tests.support.firmware import board_from, fake_program, firmware_of, small_cnn
from tests.support.remote import usb_port
from tinykiln.device import Unit, locate, ports, program
from tinykiln.device.programmers import programmer_for
from tinykiln.errors import InputError, ToolError
from tinykiln.targets import list_boards, load_board
from tinykiln.targets.programmers import OpenOcdSettings
from tinykiln.tools.tool import run


def attach(monkeypatch, *numbers):
    found = [usb_port(f"/dev/port{number}", number) for number in numbers]
    monkeypatch.setattr(ports, "comports", lambda: found)


def test_a_port_is_found_only_when_there_is_no_doubt(monkeypatch):
    board = load_board("stm32f7")
    attach(monkeypatch)
    with pytest.raises(ToolError, match="no probe"):
        locate(board)
    attach(monkeypatch, "A1")
    assert locate(board).port == "/dev/portA1"
    attach(monkeypatch, "A1", "B2")
    with pytest.raises(InputError, match=r"(?s)portA1.*portB2"):
        locate(board)


#: In place of opening a probe, makes these commands print. Any other that needs one is an error.
NO_PROBE = """proc init {} {
    foreach name {halt reset poll verify_image "flash write_image" "flash protect" "jlink jtag"} {
        proc $name args [format {echo "> %s $args"} $name]
    }
}"""
OPENOCD_BOARDS = [board for board in list_boards() if isinstance(board.programmer, OpenOcdSettings)]


@pytest.mark.parametrize("board", OPENOCD_BOARDS, ids=lambda board: board.name)
def test_the_real_openocd_would_only_write_and_verify_the_image(board):
    openocd, *options, last = programmer_for(board).command(Unit("uart", probe="683123456"))
    assert options.index("adapter serial 683123456") < options.index("-f")
    banks = "foreach bank [flash list] { echo [format {bank %d} [dict get $bank base]] }"
    output = run([openocd, "-c", NO_PROBE, *options, banks, "-c", last], failure="OpenOCD refused")
    # Its driver for the F4 and F7 takes 0 to mean "wherever the chip has it".
    assert {f"bank {board.flash.origin}", "bank 0"} & set(output.splitlines())
    # For SPI flash, `protect` changes only a flag in OpenOCD itself.
    steps = [line[2:].strip() for line in output.splitlines() if line.startswith("> ")]
    assert [step for step in steps if step.startswith(("flash", "verify"))] == [
        *["flash protect 0 1 last off"] * (board.name == "hifive1"),
        "flash write_image erase firmware.elf",
        "verify_image firmware.elf",
    ]
    assert steps[-1] == "reset run"


def test_of_several_probes_the_one_that_owns_the_port_is_used(monkeypatch):
    attach(monkeypatch, "A1", "B2")
    assert "adapter serial B2" in programmer_for(load_board("stm32f7")).command(Unit("/dev/portB2"))


def test_what_will_be_written_is_said_first_and_a_missing_probe_is_named(
    tmp_path, monkeypatch, caplog
):
    firmware = firmware_of(small_cnn(), "stm32f7")
    attach(monkeypatch)
    fake_program(tmp_path, "openocd", "echo 'Error: open failed'; exit 1")
    monkeypatch.setenv("PATH", str(tmp_path))
    with caplog.at_level(logging.INFO), pytest.raises(ToolError, match="no probe"):
        program(firmware, Unit("uart"), "digits")
    span = f"0x08000000 to {0x0800_0000 + firmware.flash_bytes - 1:#010x}, erasing up to 0x08007fff"
    assert caplog.messages == [f"Writing digits to stm32f7 through the ST-LINK (port uart): {span}"]


@pytest.mark.parametrize(("board", "bootloader"), [("atmega328p", Uno), ("atmega2560", Mega)])
def test_the_real_avrdude_writes_the_image_and_erases_nothing_else(board, bootloader):
    firmware = firmware_of(small_cnn(), board)
    image = (firmware.folder / "firmware.bin").read_bytes()
    with bootloader() as chip:
        program(firmware, Unit(chip.port), "digits")
    assert chip.flash.startswith(image)
    assert set(chip.flash[firmware.board.flash.erased(len(image)).stop :]) == {OLD_BYTE}
    assert not chip.destructive_commands


def test_an_older_bootloader_is_reached_by_the_speed_that_the_failure_suggests(tmp_path):
    firmware = firmware_of(small_cnn(), "atmega328p")
    advice = r"(?s)not in sync.*programmer.baud = 57600"
    with Uno(termios.B57600) as chip, pytest.raises(ToolError, match=advice):
        program(firmware, Unit(chip.port), "digits")

    nano = board_from(tmp_path, 'extends = "atmega328p"\nprogrammer.baud = 57600')
    with Uno(termios.B57600) as chip:
        program(replace(firmware, board=nano), Unit(chip.port), "digits")
    assert chip.flash.startswith((firmware.folder / "firmware.bin").read_bytes())
