"""Which board PlatformIO is let write, and which port is then taken for it."""

import os
from types import SimpleNamespace

import pytest

from tests.support.native_usb import listed
from tests.support.platformio import install_platform, manifest, offline_core
from tinykiln import device
from tinykiln.device import ports, returning, serial_ports
from tinykiln.device.failures import BusyError, MissingBoardError
from tinykiln.device.programmers import programmer_for
from tinykiln.errors import InputError, ToolError
from tinykiln.targets import load_board
from tinykiln.tools.platformio import PlatformIoError

PICO = "2e8a:00c0"
TEENSY = "16c0:0483"


@pytest.fixture(autouse=True)
def core(tmp_path, monkeypatch):
    monkeypatch.setattr(returning, "SETTLE_SECONDS", 0.12)
    monkeypatch.setattr(returning, "RETURN_SECONDS", 1.0)
    monkeypatch.setattr(ports, "USB_DEVICES", tmp_path / "usb")
    (tmp_path / "usb").mkdir()
    with offline_core(tmp_path / "core", monkeypatch) as folder:
        yield folder


def attach(monkeypatch, *moments):
    """Each look at the ports sees the next of these lists, and then the last for good."""
    rest = list(moments)
    monkeypatch.setattr(ports, "comports", lambda: rest.pop(0) if len(rest) > 1 else rest[0])


def hold_bootsel(socket):
    (ports.USB_DEVICES / socket).mkdir()
    (ports.USB_DEVICES / socket / "idVendor").write_text("2e8a\n")
    (ports.USB_DEVICES / socket / "idProduct").write_text("0003\n")


def port_afterwards(monkeypatch, before, *moments, port="COM1"):
    board = load_board("pio:pico")
    attach(monkeypatch, before)
    unit = device.locate_to_program(board, port, None)
    others = device.other_ports(unit, board)
    attach(monkeypatch, *moments)
    return device.after_programming(unit, board, others).port


def test_a_board_is_followed_by_its_socket_even_if_another_takes_its_name(monkeypatch):
    before = [listed("COM1", PICO, "1-2:1.0", "A")]
    bootloader = listed("COM7", "2e8a:0005", "1-2:1.0")
    thief = listed("COM1", PICO, "1-2.1:1.0", "A")
    back = listed("COM2", PICO, "1-2:1.0", "B")
    assert port_afterwards(monkeypatch, before, [bootloader], [], [thief], [thief, back]) == "COM2"


def test_without_sockets_a_board_is_followed_by_its_serial_number(monkeypatch):
    twin = listed("COM5", PICO, None, "A")
    before = [listed("COM1", PICO, None, "A"), twin]
    after = [twin, listed("COM1", PICO, None, "B"), listed("COM2", PICO, None, "A")]
    assert port_afterwards(monkeypatch, before, [twin], after) == "COM2"


def test_another_board_is_never_taken_for_one_that_does_not_come_back(monkeypatch):
    with pytest.raises(MissingBoardError, match="did not come back"):
        before = [listed("COM1", PICO, "1-2:1.0", "A")]
        port_afterwards(monkeypatch, before, [listed("COM1", PICO, "1-3:1.0", "B")])


def test_a_run_that_waited_for_a_board_finds_it_where_the_last_one_left_it(monkeypatch):
    monkeypatch.setenv("TINYKILN_LOCK_WAIT", "0")
    board = load_board("pio:pico")
    attach(monkeypatch, [listed("COM1", PICO, "1-2:1.0")])
    unit = device.locate(board)
    attach(monkeypatch, [listed("COM1", PICO, "1-3:1.0"), listed("COM2", PICO, "1-2:1.0")])
    renamed = device.after_waiting(unit, board)
    assert renamed.port == "COM2"
    with device.reserve([unit]), pytest.raises(BusyError), device.reserve([renamed]):
        pass


def test_a_new_pico_is_written_though_it_has_no_port_yet(monkeypatch):
    board = load_board("pio:pico")
    uno = listed("COM1", "2341:0043", "1-1:1.0")
    attach(monkeypatch, [uno])
    with pytest.raises(MissingBoardError, match="no serial port of pio:pico"):
        device.locate_to_program(board, None, None)

    hold_bootsel("1-2")
    assert upload(board, device.locate_to_program(board, None, None)) == (os.devnull, {})
    after = [uno, listed("COM2", PICO, "1-2:1.0")]
    assert port_afterwards(monkeypatch, [uno], after, port=None) == "COM2"


def test_a_pico_with_other_firmware_is_shown_with_the_way_to_its_bootloader(monkeypatch):
    attach(monkeypatch, [listed("COM1", "2e8a:0005", "1-2:1.0")])
    with pytest.raises(MissingBoardError, match=r"(?s)COM1 is 2e8a:0005.*BOOTSEL"):
        device.locate_to_program(load_board("pio:pico"), None, None)


def upload(board, unit, output="", failures=(), flash_bytes=50_000):
    """The port and the variables that PlatformIO would be given. It first fails as it is told."""
    given = []

    def note(port, variables, _timeout):
        given.append((port, variables))
        if len(given) <= len(failures):
            raise PlatformIoError("cannot program it", failures[len(given) - 1])
        return output

    programmer = programmer_for(board)
    programmer.route(unit)
    firmware = SimpleNamespace(sketch=SimpleNamespace(upload=note), flash_bytes=flash_bytes)
    programmer.write(firmware, unit)
    return given[0]


@pytest.fixture
def ptys():
    pairs = [os.openpty() for _ in range(2)]
    yield [os.ttyname(terminal) for _, terminal in pairs]
    for pair in pairs:
        for end in pair:
            os.close(end)


def test_an_uploader_that_takes_the_first_board_it_finds_is_not_let_choose(monkeypatch, ptys):
    pico = load_board("pio:pico")
    attach(monkeypatch, [listed(name, PICO, f"1-{at}:1.0") for at, name in enumerate(ptys)])
    unit = device.locate(pico, ptys[1])
    assert upload(pico, unit) == (ptys[1], {"TINYKILN_USB_SOCKET": "1-1"})
    hold_bootsel("1-9")
    with pytest.raises(InputError, match="cannot be told which one"):
        upload(pico, unit)

    teensy = load_board("pio:teensy40")
    attach(monkeypatch, [listed(name, TEENSY, f"1-{at}:1.0") for at, name in enumerate(ptys)])
    with pytest.raises(InputError, match="teensy-cli uploader cannot be told"):
        upload(teensy, device.locate(teensy, ptys[1]))


def test_a_teensy_that_was_still_erasing_is_written_once_more(monkeypatch, ptys):
    board = load_board("pio:teensy40")
    attach(monkeypatch, [])
    unit = device.locate(board, ptys[0])
    erasing = "Programming...error writing to Teensy"
    assert upload(board, unit, failures=[erasing]) == (ptys[0], {})
    for failures in ([erasing, erasing], ["error reading intel hex file"]):
        with pytest.raises(ToolError, match=failures[0]):
            upload(board, unit, failures=failures)


def test_the_teensy_loader_is_told_of_a_4_1_for_more_than_a_4_0_holds(monkeypatch, ptys):
    board = load_board("pio:teensy40")
    attach(monkeypatch, [])
    _, variables = upload(board, device.locate(board, ptys[0]), flash_bytes=3 << 20)
    assert variables == {"TINYKILN_UPLOAD_CHIP": "TEENSY41"}


@pytest.mark.parametrize(("name", "opens_usb"), [("pio:pico", True), ("pio:uno", False)])
def test_a_failed_upload_points_to_udev_rules_if_the_uploader_needs_them(
    monkeypatch, ptys, name, opens_usb
):
    monkeypatch.setattr("sys.platform", "linux")
    board = load_board(name)
    attach(monkeypatch, [])
    with pytest.raises(ToolError) as raised:
        upload(board, device.locate(board, ptys[0]), failures=["........"])
    assert ("99-platformio-udev.rules /etc/udev/rules.d" in raised.value.hint) == opens_usb


def test_one_of_several_st_links_is_named_by_its_serial_number(monkeypatch, core, ptys):
    facts = manifest("stm32f401ret6", 84, 524_288, 98_304, {"protocol": "stlink"})
    install_platform(core, "ststm32", {"nucleo_f401re": facts})
    board = load_board("pio:nucleo_f401re")
    attach(monkeypatch, [listed(name, "0483:374b", None, f"N{at}") for at, name in enumerate(ptys)])
    assert upload(board, device.locate(board, ptys[1])) == (ptys[1], {"TINYKILN_PROBE": "N1"})


def test_a_ports_name_never_reaches_platformios_shell_as_more_than_a_name(
    monkeypatch, ptys, tmp_path
):
    board = load_board("pio:uno")
    attach(monkeypatch, [])
    link = tmp_path / "my $(port); *"
    link.symlink_to(ptys[0])
    assert upload(board, device.locate(board, str(link)))[0] == ptys[0]
    for port in (f"{link}.none", "socket://127.0.0.1:1"):
        with pytest.raises(InputError, match=r"cannot be given the port|remote port"):
            upload(board, device.locate(board, port))


def test_an_upload_that_fails_with_status_0_is_still_a_failure(monkeypatch, ptys):
    board = load_board("pio:uno")
    attach(monkeypatch, [])
    with pytest.raises(ToolError, match="cannot program pio:uno"):
        upload(board, device.locate(board, ptys[0]), "Failed to upgrade target. Error is: ...")


@pytest.mark.parametrize("release", [False, True])
def test_dtr_and_rts_stay_on_unless_they_would_hold_the_board_in_reset(ptys, release):
    with serial_ports.open_serial(ptys[0], 115_200, release) as port:
        assert (port.dtr, port.rts) == (not release, not release)
