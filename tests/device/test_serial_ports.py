"""Ports that another program holds, or that may not be opened."""

import errno
import fcntl
import os
import threading
from pathlib import Path

import pytest

import tinykiln
from tests.support.bootloaders import Uno
from tests.support.firmware import firmware_of, small_cnn
from tinykiln import device
from tinykiln.device import failures, link, serial_ports
from tinykiln.targets import load_board


@pytest.fixture
def port():
    ends = os.openpty()
    yield os.ttyname(ends[1])
    for end in ends:
        os.close(end)


def refuse(monkeypatch, port, code, times):
    """Makes opening the port fail as the kernel does for all but root, whom it never refuses."""
    real_open = os.open
    codes = [code] * times

    def refusing(path, *arguments, **keywords):
        if path == port and codes:
            raise OSError(codes.pop(), os.strerror(code))
        return real_open(path, *arguments, **keywords)

    monkeypatch.setattr(os, "open", refusing)
    return codes


def test_a_port_that_modemmanager_holds_is_waited_for(port, monkeypatch, caplog):
    caplog.set_level("INFO", "tinykiln")
    refuse(monkeypatch, port, errno.EBUSY, times=3)
    with device.open_port(port, load_board("stm32f7")) as line:
        assert line.stream.is_open
    assert caplog.text.count("Waiting for") == 1


def test_a_port_that_is_locked_is_waited_for_but_not_for_ever(port, monkeypatch):
    with Path(port).open("rb", buffering=0) as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        with monkeypatch.context() as patch:
            patch.setattr(serial_ports, "BUSY_SECONDS", 0.2)
            with pytest.raises(failures.BusyError, match="another program still holds"):
                serial_ports.open_serial(port, 115_200)
        threading.Timer(0.2, fcntl.flock, [holder, fcntl.LOCK_UN]).start()
        with serial_ports.open_serial(port, 115_200) as stream:
            assert stream.is_open


def test_avrdude_is_started_only_once_the_port_is_free(monkeypatch):
    firmware = firmware_of(small_cnn(), "atmega328p")
    with Uno() as chip:
        refusals_left = refuse(monkeypatch, chip.port, errno.EBUSY, times=3)
        device.program(firmware, device.Unit(chip.port), "digits")
    assert refusals_left == []


def test_a_port_that_is_denied_names_the_group_that_it_belongs_to(port, monkeypatch):
    refuse(monkeypatch, port, errno.EACCES, times=1)
    monkeypatch.setattr(Path, "group", lambda _: "plugdev")
    with pytest.raises(failures.MissingBoardError, match=r"(?s)permission denied.*-aG plugdev"):
        serial_ports.open_serial(port, 115_200)


def test_silence_after_flashing_is_not_blamed_on_not_having_flashed(port, tmp_path, monkeypatch):
    monkeypatch.setattr(link, "PATIENCE", 0.1)
    (tmp_path / "m.tflite").write_bytes(small_cnn())
    bench = tmp_path / "bench.toml"
    bench.write_text(f'[one]\nboard = "stm32f7"\nport = "{port}"\nprogram = ["true"]')
    with pytest.raises(failures.NoFirmwareError, match=r"was written.*clock"):
        tinykiln.flash(tmp_path / "m.tflite", "stm32f7", bench=bench)
    with pytest.raises(failures.NoFirmwareError, match="flash` first"):
        tinykiln.validate(tmp_path / "m.tflite", "stm32f7", bench=bench)
