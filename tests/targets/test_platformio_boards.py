"""`pio:ID` boards, from manifests with the keys and the oddities of the stock platforms' own."""

import json
import shutil

import pytest
from platformio.cache import ContentCache

from tests.support.commands import run
from tests.support.firmware import small_cnn
from tests.support.platformio import BOARDS, install_platform, manifest, offline_core
from tinykiln.errors import InputError, ToolError
from tinykiln.targets import load_board
from tinykiln.tools import platformio


@pytest.fixture
def core(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_HASTY_RETRIES", "1")
    with offline_core(tmp_path / "core", monkeypatch) as folder:
        yield folder


def board_with(core, facts):
    install_platform(core, "other", {"Some-Board": facts})
    return load_board("PIO:some-board")


@pytest.mark.parametrize(
    ("chip", "named_cpu", "cpu", "has_counter"),
    [
        ("atmega32u4", "", "avr", False),
        ("at90usb1286", "", "avr", False),
        ("samd21g18a", "cortex-m0plus", "cortex-m0plus", False),
        ("stm32f103c8t6", "cortex-m3", "cortex-m0plus", True),
        ("samd51j19a", "cortex-m4", "cortex-m4", True),
        ("stm32u575zit6", "cortex-m33", "cortex-m4", True),
        ("imxrt1062", "cortex-m7", "cortex-m7", True),
        ("stm32n657", "cortex-m55", "cortex-m4", True),
        ("nrf52840", "", "cortex-m4", True),
        ("esp32s3", "", "generic", True),
        ("esp32c3", "", "rv32imac", True),
        ("esp8266", "", "generic", True),
        ("K210", "", "generic", False),
    ],
)
def test_a_board_gets_the_best_kernels_that_its_core_can_build(
    core, chip, named_cpu, cpu, has_counter
):
    named = {"cpu": named_cpu} if named_cpu else {}
    board = board_with(core, manifest(chip, 48, 262_144, 32_768, **named))
    assert (board.name, board.cpu.name) == ("pio:Some-Board", cpu)
    assert (board.clock_hz, board.flash.usable, board.ram.usable) == (48_000_000, 262_144, 32_768)
    assert board.port.times_by_micros != has_counter


def test_an_esp32_has_only_the_ram_that_variables_can_go_to(core):
    assert load_board("pio:esp32dev").ram.usable == 124_580 + 8192
    with_psram = manifest("esp32s3", 240, 4 << 20, 8_716_288)
    assert board_with(core, with_psram).ram.usable == 327_680


@pytest.mark.parametrize(
    ("flags", "defines"),
    [
        ([], ("ARDUINO_USB_CDC_ON_BOOT=1", "ARDUINO_USB_MODE=1")),
        (["-DARDUINO_USB_MODE=0"], ("ARDUINO_USB_CDC_ON_BOOT=1",)),
        ("-DARDUINO_USB_CDC_ON_BOOT=0", ()),
    ],
)
def test_a_later_esp32_starts_its_usb_port_unless_its_manifest_decides(core, flags, defines):
    board = board_with(core, manifest("esp32s3", 240, 4 << 20, 327_680, extra_flags=flags))
    assert board.port.defines == defines
    assert {"303a:1001", "10c4:ea60"} <= set(board.serial.usb)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"frameworks": ["zephyr"]}, "has no Arduino framework"),
        ({"upload": {"maximum_size": 4096}}, "has no upload.maximum_ram_size"),
        ({"build": {"mcu": "atmega8", "f_cpu": []}}, "cannot read PlatformIO's manifest"),
    ],
)
def test_a_manifest_that_cannot_serve_says_why(core, change, cause):
    with pytest.raises((InputError, ToolError), match=cause):
        board_with(core, BOARDS["atmelavr"]["uno"] | change)


def test_the_latest_version_of_a_platform_counts_and_so_does_a_linked_one(core, tmp_path):
    install_platform(tmp_path, "atmelavr", {"uno": manifest("atmega328p", 8, 99, 99)}, "1.10.0")
    shutil.copytree(core / "platforms/atmelavr", core / "platforms/atmelavr@1.0.0")
    link = {"cwd": str(tmp_path), "spec": {"uri": "symlink://platforms/atmelavr"}}
    (core / "platforms/mine.pio-link").write_text(json.dumps(link))
    assert load_board("pio:uno").clock_hz == 8_000_000


def test_a_board_file_can_extend_one(core, tmp_path):
    file = tmp_path / "mine.toml"
    file.write_text('extends = "pio:uno"\nport.defines = ["A=1"]\nprogrammer.baud = 57600\n')
    board = load_board(file)
    assert (board.name, board.port.id, board.port.defines) == ("mine", "uno", ("A=1",))
    assert (board.programmer.protocol, board.programmer.baud) == ("arduino", 57_600)


@pytest.mark.parametrize(
    "line",
    [
        'port.defines = ["A\\n!touch x"]',
        'port.defines = ["A=${sysenv.HOME}"]',
        'port.id = "uno\\nextra_scripts = x.py"',
        'programmer.protocol = "custom\\nupload_command = x"',
        "serial.baud = 1200",
    ],
)
def test_no_text_of_a_board_file_can_add_to_platformio_ini_or_start_a_bootloader(
    core, tmp_path, line
):
    (tmp_path / "mine.toml").write_text(f'extends = "pio:uno"\n{line}\n')
    with pytest.raises(InputError, match="is not valid"):
        load_board(tmp_path / "mine.toml")


@pytest.mark.parametrize("name", ["pio:", "pio:../uno", "pio:uno\nx", "pio:${x}", "pio:-h"])
def test_what_cannot_be_an_id_never_reaches_platformio(core, name):
    with pytest.raises(InputError, match="is not the id"):
        load_board(name)


def test_the_bare_id_of_an_installed_board_points_to_it(core):
    with pytest.raises(InputError, match="--board pio:native_usb"):
        load_board("native_usb")


def test_a_slip_in_an_id_gets_the_nearest_ones_even_offline(core):
    with pytest.raises(InputError, match=r"(?s)out of reach.*nearest are pio:esp32dev"):
        load_board("pio:esp23dev")


def test_a_board_that_only_the_registry_could_know_is_not_called_wrong_offline(core):
    with pytest.raises(ToolError, match=r"(?s)cannot reach its registry.*pio:esp32-c3-devkitm-1"):
        load_board("pio:esp32-c3-devkitc-02")


def test_a_pico_has_the_clock_that_its_core_sets_and_not_the_manifests(core):
    assert load_board("pio:pico").clock_hz == 125_000_000


def test_a_download_is_named_while_it_runs_and_a_hung_command_is_stopped(
    tmp_path, monkeypatch, caplog
):
    script = tmp_path / "pio"
    lines = ["Platform Manager: Installing teensy", "Tool Manager: Installing owner/tool-x @ ~1.2"]
    script.write_text("#!/bin/sh\n" + "".join(f"echo '{line}'\n" for line in lines) + "sleep 60\n")
    script.chmod(0o755)
    monkeypatch.setattr(platformio, "location", lambda: script)
    with caplog.at_level("INFO", "tinykiln"), pytest.raises(ToolError, match="did not finish"):
        platformio.run(failure="cannot build", timeout=2)
    assert caplog.messages == [
        f"PlatformIO is downloading teensy. {platformio.OFFLINE_NOTE}",
        "PlatformIO is downloading tool-x.",
    ]


def test_a_platform_that_cannot_be_downloaded_is_status_3(core, tmp_path):
    # PlatformIO keeps the registry's list of boards for a day.
    with ContentCache("http") as cache:
        assert cache.cache_dir.startswith(str(core))
        listed = [{"id": "sipeed-maix-go", "name": "MAIX GO", "platform": "kendryte210"}]
        cache.set(cache.key_from_args("get", "/v2/boards", None, None), json.dumps(listed), "1d")
    (tmp_path / "net.tflite").write_bytes(small_cnn())
    result = run(f"check {tmp_path}/net.tflite --board pio:sipeed-maix-go", status=3)
    assert "cannot download PlatformIO's platform kendryte210" in result.stderr


def test_platformio_is_run_without_telemetry_or_the_settings_of_another_project(core, monkeypatch):
    monkeypatch.setenv("PLATFORMIO_SETTING_ENABLE_TELEMETRY", "yes")
    monkeypatch.setenv("PLATFORMIO_SRC_DIR", "elsewhere")
    settings = platformio.settings()
    assert settings["PLATFORMIO_SETTING_ENABLE_TELEMETRY"] == "no"
    assert settings["PLATFORMIO_DISABLE_UPGRADE_CHECK"] == "true"
    assert "PLATFORMIO_SRC_DIR" not in settings


def test_without_platformio_the_error_says_how_to_get_it(core, monkeypatch):
    monkeypatch.setattr(platformio.importlib.util, "find_spec", lambda _: None)
    monkeypatch.setenv("PATH", str(core))
    with pytest.raises(ToolError, match="pip install platformio"):
        load_board("pio:uno")
