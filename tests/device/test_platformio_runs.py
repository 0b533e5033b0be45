"""`pio:` boards from build to verdict, with the real `pio`, Debian's AVR core and real avrdude."""

import os
import re

import pytest

import tinykiln
from tests.support.bootloaders import OLD_BYTE, RunningUno
from tests.support.commands import fields, run
from tests.support.firmware import heavy_dense, small_cnn
from tests.support.native_usb import NativeUsbBoard
from tests.support.platformio import offline_core
from tests.support.projects import behind_a_port, write
from tinykiln.api.build import DEFAULTS
from tinykiln.api.gate import gate
from tinykiln.device import Session, ports
from tinykiln.tools import platformio


@pytest.fixture(scope="module")
def core(tmp_path_factory):
    with (
        pytest.MonkeyPatch.context() as patch,
        offline_core(tmp_path_factory.mktemp("platformio"), patch) as folder,
    ):
        patch.setenv("TINYKILN_CACHE", str(tmp_path_factory.mktemp("my cache")))
        yield folder


@pytest.fixture(autouse=True)
def _in_a_project(core, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ports, "comports", list)
    write(tmp_path, {"net.tflite": small_cnn()})


def forbid_platformio(monkeypatch):
    monkeypatch.setattr(platformio, "run", lambda *_, **__: pytest.fail("PlatformIO was started"))


def test_an_uno_is_built_uploaded_validated_and_profiled(core, tmp_path, monkeypatch):
    with RunningUno(tmp_path) as uno:
        write(
            tmp_path,
            {
                "tinykiln.toml": 'model = "net.tflite"\nboard = "pio:uno"\n',
                "bench.toml": f'[left]\nboard = "pio:uno"\nport = "{uno.port}"\n',
            },
        )
        result = fields("flash --samples 2 --bench bench.toml")
        assert result["passed"] and result["layer_checksums"] >= 3
        assert result["cycles_from_micros"] and result["time"]["from_micros"]
        assert 0.8 < result["cycles"] / fields("check")["time"]["cycles"] < 1.3
        assert "The stack is an allowance" in result["estimates"][0]
        assert 30 < result["stack_peak"] < result["ram"]["stack"] < result["stack_peak"] + 200
        # The core's serial buffers alone take this much.
        assert result["ram"]["variables"] > 128

        with monkeypatch.context() as patch:
            forbid_platformio(patch)
            assert "from micros()" in run(f"profile --port {uno.port}").stdout
            run("build -o out")
        assert uno.flash.startswith(image_of(tmp_path / "out/model.hex"))

    manifest = core / "platforms/atmelavr/boards/uno.json"
    manifest.write_text(manifest.read_text())
    forbid_platformio(monkeypatch)
    with pytest.raises(pytest.fail.Exception, match="was started"):
        run("check")


def image_of(intel_hex):
    records = intel_hex.read_text().split()
    return bytes.fromhex("".join(record[9:-2] for record in records if record[7:9] == "00"))


def test_a_board_with_native_usb_is_followed_through_its_bootloader_and_back(tmp_path, monkeypatch):
    with NativeUsbBoard(tmp_path) as board:
        monkeypatch.setattr(ports, "comports", board.comports)
        monkeypatch.setenv("TEST_USB_PORTS", str(board.listing))
        result = run("flash net.tflite --board pio:native_usb --samples 2")
    assert "Validation passed on pio:native_usb" in result.stdout
    assert len(set(board.names)) == 3
    assert [set(each.flash) for each in board.bystanders] == [{OLD_BYTE}, {OLD_BYTE}]


def test_an_uno_is_emulated_and_takes_pushed_readings():
    result = fields("flash net.tflite --board pio:uno --stride 3 --emulate --samples 2")
    assert result["passed"] and result["emulator"] == "simavr"
    assert result["raw"] and result["row_cycles"] > 0


def test_a_board_that_cannot_be_emulated_names_one_that_can():
    result = run("flash net.tflite --board pio:teensy40 --emulate", status=2)
    assert "--board nucleo_h743zi" in result.stderr


def test_an_esp32_feeds_its_watchdog_flushes_and_answers_on_the_port_that_is_used(
    tmp_path, monkeypatch
):
    run("build net.tflite --board pio:esp32dev -o out")
    with behind_a_port(tmp_path / "out/model.elf") as port:
        line = f"validate net.tflite --board pio:esp32dev --port {port} --samples 2"
        result = fields(line)
        # A stack that has used up all its paint is still short of the size of its thread.
        monkeypatch.setattr(Session, "stack_peak", lambda _: 8192 - 1536)
        assert "the stack reached 6,656 bytes" in run(line).stderr
    assert result["passed"] and result["cycles"] and not result["cycles_from_micros"]
    assert result["stack_peak"] < result["ram"]["stack"] == 8192
    assert "plain C on a Cortex-M4" in result["estimates"][-1]


def test_the_linker_script_has_the_last_word_on_room_and_a_threads_stack_counts_once(tmp_path):
    budget = fields("check net.tflite --board pio:pico --reserve-ram 1000")
    assert (budget["flash"]["limit"], budget["ram"]["limit"]) == (48 << 10, (16 << 10) - 1000)
    assert (budget["ram"]["stack"], budget["ram"]["heap"]) == (4096, 4096)
    assert budget["ram"]["variables"] < 2048


def test_a_probes_serial_number_and_a_chips_name_reach_the_uploader():
    board = tinykiln.load_board("pio:pico")
    firmware = gate(tinykiln.load_model("net.tflite"), board, DEFAULTS).require()
    variables = {"TINYKILN_PROBE": "N1", "TINYKILN_UPLOAD_CHIP": "TEENSY41"}
    said = firmware.sketch.upload(os.devnull, variables, timeout=120)
    assert "<-c><adapter serial N1><-mmcu=TEENSY41>" in said


def test_firmware_that_the_linker_refuses_is_still_measured(tmp_path, monkeypatch):
    write(tmp_path, {"large.tflite": heavy_dense(20_000, 4)})
    line = "check large.tflite --board pio:pico"
    budget = fields(line, status=1)
    assert budget["linked"] and budget["ram"]["arena"] > 20_000 > budget["ram"]["limit"]
    assert budget["flash"]["used"] > 80_000 > budget["flash"]["limit"]
    assert 0 < budget["ram"]["variables"] < 2048


def test_a_teensy_4_keeps_its_weights_in_flash_also_when_they_are_exported(tmp_path):
    write(tmp_path, {"large.tflite": heavy_dense(100, 200)})
    budget = fields("export large.tflite --board pio:teensy40 --format arduino -o out")
    assert budget["ram"]["variables"] < 2048 and budget["flash"]["constants"] > 20_000
    assert budget["ram"]["limit"] == (512 - 32) << 10
    assert re.search(
        r'MODEL_WEIGHTS_SECTION ".progmem"', (tmp_path / "out/src/model.h").read_text()
    )

    board = tinykiln.load_board("pio:teensy40")
    firmware = gate(tinykiln.load_model("large.tflite"), board, DEFAULTS).require()
    own = fields(f"check --board pio:teensy40 --elf {firmware.elf.rename(tmp_path / 'own.elf')}")
    assert own["flash"]["used"] == budget["flash"]["used"]
    assert budget["ram"]["arena"] < own["ram"]["used"] < 20_000
