"""No probe or board is ever opened here: OpenOCD only parses, and avrdude talks to a pty."""

import logging
import termios
from dataclasses import replace

import pytest

from tests.support.bootloaders import OLD_BYTE, Mega, Uno
from tests.support.firmware import board_from, fake_program, firmware_of, small_cnn, validate_on
from tests.support.remote import usb_port
from tinykiln.device import Unit, connect, link, locate, open_port, ports, program
from tinykiln.device.failures import NoFirmwareError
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


def test_text_stays_one_word_in_the_real_openocds_tcl():
    hostile = 'A1; echo [set x "$y"] {\\\n'
    command = programmer_for(load_board("stm32f7")).command(Unit("uart", probe=hostile))
    (step,) = [word for word in command if word.startswith("adapter serial")]
    printing = step.replace("adapter serial ", "echo <") + ">"
    assert f"<{hostile}>" in run([command[0], "-c", printing, "-c", "shutdown"], failure="refused")


def test_a_script_whose_name_would_be_run_as_tcl_is_refused(tmp_path):
    board = board_from(tmp_path, "extends = 'stm32f7'\nprogrammer.config = ['a}; echo {b']")
    with pytest.raises(InputError, match="brace"):
        programmer_for(board).command(Unit("uart"))


def openocd_that(script, tmp_path, monkeypatch):
    """Returns a file with a line for each time that it was run."""
    attach(monkeypatch, "A1")
    fake_program(tmp_path, "openocd", f'echo "$@" >> {tmp_path}/runs\n{script}')
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    return tmp_path / "runs"


#: As OpenOCD 0.12 and libjaylink print them.
DENIED = {
    "stm32f7": "Error: libusb_open() failed with LIBUSB_ERROR_ACCESS\nError: open failed",
    "nrf52840dk": "Warn : Failed to open device: LIBUSB_ERROR_ACCESS\n"
    "Error: No J-Link device found",
}
INIT_FAILED = "echo \"in procedure 'program'\n** OpenOCD init failed **\nshutdown command invoked\""
NO_TARGET = f"echo 'Error: init mode failed (unable to connect to the target)'; {INIT_FAILED}"


@pytest.mark.parametrize("board", DENIED)
def test_a_probe_that_may_not_be_opened_is_not_called_absent(tmp_path, monkeypatch, board):
    runs = openocd_that(f"echo '{DENIED[board]}'; {INIT_FAILED}; exit 1", tmp_path, monkeypatch)
    with pytest.raises(ToolError, match=r"(?s)permission.*plug it in again.*plugdev") as error:
        program(firmware_of(small_cnn(), board), Unit("/dev/portA1"), "digits")
    assert "no probe" not in str(error.value)
    assert len(runs.read_text().splitlines()) == 1


def test_a_chip_that_shuts_the_probe_out_is_written_under_reset(tmp_path, monkeypatch):
    script = f'case "$*" in *connect_assert_srst*) exit 0;; esac; {NO_TARGET}; exit 1'
    runs = openocd_that(script, tmp_path, monkeypatch)
    program(firmware_of(small_cnn(), "stm32f7"), Unit("/dev/portA1"), "digits")
    assert ["connect_assert_srst" in line for line in runs.read_text().splitlines()] == [
        False,
        True,
    ]


@pytest.mark.parametrize(("output", "tries"), [(NO_TARGET, 2), ("echo '** Verify Failed **'", 1)])
def test_only_a_failure_to_connect_is_tried_again_and_only_once(
    tmp_path, monkeypatch, output, tries
):
    runs = openocd_that(f"{output}; exit 1", tmp_path, monkeypatch)
    with pytest.raises(ToolError, match="power"):
        program(firmware_of(small_cnn(), "stm32f7"), Unit("/dev/portA1"), "digits")
    assert len(runs.read_text().splitlines()) == tries


@pytest.mark.parametrize("board", OPENOCD_BOARDS, ids=lambda board: board.name)
def test_the_real_openocd_takes_the_settings_for_connecting_under_reset(board):
    openocd, *options, _ = programmer_for(board).command(Unit("uart"), under_reset=True)
    report = "echo [reset_config]; shutdown"
    output = run([openocd, "-c", NO_PROBE, *options, report], failure="OpenOCD refused")
    assert {"srst_only", "srst_nogate", "connect_assert_srst"} <= set(output.split())


def assert_only_the_image_was_written(chip, firmware):
    image = (firmware.folder / "firmware.bin").read_bytes()
    assert chip.flash.startswith(image)
    assert set(chip.flash[firmware.board.flash.erased(len(image)).stop :]) == {OLD_BYTE}


def test_the_real_avrdude_writes_an_uno_and_erases_nothing_else():
    firmware = firmware_of(small_cnn(), "atmega328p")
    with Uno() as chip:
        program(firmware, Unit(chip.port), "digits")
    assert_only_the_image_was_written(chip, firmware)
    assert not chip.destructive_commands


def test_a_mega_is_flashed_through_its_real_bootloader_and_then_answers():
    firmware = firmware_of(small_cnn(), "atmega2560")
    with Mega() as chip:
        program(firmware, Unit(chip.port), "digits")
        with open_port(chip.port, firmware.board) as line:
            assert validate_on(line, firmware).passed
    assert_only_the_image_was_written(chip, firmware)


def test_a_mega_that_is_greeted_at_once_stays_in_its_bootloader(tmp_path, monkeypatch):
    monkeypatch.setattr(link, "PATIENCE", 1.5)
    firmware = firmware_of(small_cnn(), "atmega2560")
    hasty = board_from(tmp_path, 'extends = "atmega2560"\nserial.quiet_seconds = 0')
    with (
        Mega((firmware.folder / "firmware.bin").read_bytes()) as chip,
        open_port(chip.port, hasty) as line,
        pytest.raises(NoFirmwareError),
    ):
        connect(line, firmware)


def test_an_older_bootloader_is_reached_by_the_speed_that_the_failure_suggests(tmp_path):
    firmware = firmware_of(small_cnn(), "atmega328p")
    advice = r"(?s)not in sync.*programmer.baud = 57600"
    with Uno(termios.B57600) as chip, pytest.raises(ToolError, match=advice):
        program(firmware, Unit(chip.port), "digits")

    nano = board_from(tmp_path, 'extends = "atmega328p"\nprogrammer.baud = 57600')
    with Uno(termios.B57600) as chip:
        program(replace(firmware, board=nano), Unit(chip.port), "digits")
    assert chip.flash.startswith((firmware.folder / "firmware.bin").read_bytes())
