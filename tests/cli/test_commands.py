import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

import tinykiln
from tests.support.builder import Builder
from tests.support.commands import attempt, fields
from tests.support.firmware import (
    board_text,
    fake_program,
    firmware_of,
    heavy_dense,
    small_cnn,
    wide_cnn,
    with_wrong_weight,
)
from tinykiln import device


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.tflite").write_bytes(small_cnn())
    monkeypatch.setattr(device.ports, "comports", list)


def test_check_gates_to_the_byte():
    line = "check m.tflite --board atmega328p --optimize flash"
    report = fields(f"{line} --max-ram 75%")
    assert (report["fits"], report["flash"]["limit"], report["ram"]["limit"]) == (True, 32256, 1536)
    limit = report["flash"]["used"] - 1
    over = fields(f"{line} --max-flash {limit}", status=1)
    assert (over["fits"], over["flash"]["used"]) == (False, limit + 1)


def test_a_limit_cannot_make_a_board_larger():
    assert fields("check m.tflite --board atmega328p --max-ram 1MiB")["ram"]["limit"] == 2048


@pytest.mark.parametrize("command", ["build -o out", "export -o out", "flash --port none"])
def test_over_budget_exits_1_with_its_figures_before_anything_is_written(command):
    Path("m.tflite").write_bytes(heavy_dense(256, 600))
    report = fields(f"{command} m.tflite --board atmega328p", status=1)
    assert report["flash"]["used"] > report["flash"]["limit"]
    assert "heavy" in report["error"]["evidence"][1]
    assert not Path("out").exists()


def test_build_and_export_share_a_folder_under_one_name():
    built = fields("build m.tflite --board atmega328p --name kws -o out")["files"]
    assert [Path(path).name for path in built] == ["kws.bin", "kws.elf", "kws.hex", "kws.map"]
    exported = fields("export m.tflite --board atmega328p --name kws -o out")["files"]
    assert "kws_invoke" in Path("out/kws.h").read_text()
    assert all(Path(path).is_file() for path in built + exported)


def test_changing_engine_removes_the_stale_files():
    fields("export m.tflite --cpu cortex-m4 -o out")
    array = fields("export m.tflite --engine tflm -o out")["files"]
    assert sorted(map(str, Path("out").glob("[!.]*"))) == sorted(array)


def test_export_falls_back_to_a_slower_plan_and_says_what_that_costs():
    Path("m.tflite").write_bytes(wide_cnn())
    used = fields("export m.tflite --cpu cortex-m7 -o out")["ram"]["used"]
    tight = attempt(f"export m.tflite --cpu cortex-m7 -o out --max-ram {used - 1}")
    assert "more cycles" in tight.stdout


@pytest.mark.parametrize("command", ["flash", "validate"])
def test_simavr_gives_cycles_and_marks_them_as_emulated(command):
    line = f"{command} m.tflite --board atmega328p --emulate --samples 3"
    report = fields(line)
    assert (report["passed"], report["samples"], report["wrong_bytes"]) == (True, 3, 0)
    assert report["emulated"]
    assert f"{report['cycles']:,}" in attempt(line).stdout.split("(emulated)")[0]


def test_a_running_board_is_validated_through_its_port_and_timed_with_idle_hooks():
    plain = fields("validate m.tflite --board atmega328p --emulate --samples 1")["cycles"]
    with device.emulate(firmware_of(small_cnn(), "atmega328p")) as line:
        line.stream.close()
        report = fields(f"validate m.tflite --board atmega328p --port {line.stream.port}")
    assert report["passed"]
    assert plain < report["cycles"] < 1.05 * plain


def test_a_wrong_byte_exits_1_and_names_its_layer(tmp_path):
    firmware = with_wrong_weight(firmware_of(small_cnn(), "host"), "middle", tmp_path / "copy")
    with device.emulate(firmware) as line:
        line.stream.close()
        report = fields(f"validate m.tflite --board host --port {line.stream.port}", status=1)
    assert (report["passed"], report["mismatch"]["layer"]) == (False, "middle")
    assert report["wrong_bytes"] > 0


def test_flash_programs_before_it_validates(tmp_path, monkeypatch):
    fake_program(tmp_path / "bin", "avrdude", f'cp firmware.hex "{tmp_path}/written.hex"')
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    firmware = firmware_of(small_cnn(), "atmega328p")
    with device.emulate(firmware) as line:
        line.stream.close()
        assert fields(f"flash m.tflite --board atmega328p --port {line.stream.port}")["passed"]
    assert Path("written.hex").read_text() == (firmware.folder / "firmware.hex").read_text()


def test_a_users_own_board_file_sets_the_chip_and_its_memory():
    text = board_text("atmega328p").replace("328p", "168").replace("32 KiB", "16 KiB")
    Path("mine.toml").write_text(text.replace("2 KiB", "1 KiB"))
    report = fields("flash m.tflite --board mine.toml --emulate --samples 2")
    assert (report["passed"], report["ram"]["limit"]) == (True, 1024)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("flash m.tflite --board stm32f7", "no probe"),
        ("validate m.tflite --board stm32f7 --port missing", "cannot open"),
    ],
)
def test_a_missing_board_exits_3_and_is_never_emulated_instead(line, cause):
    report = fields(line, status=3)
    assert cause in report["error"]["message"]
    assert not report["passed"]


def test_a_missing_compiler_exits_3_and_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PLATFORMIO_CORE_DIR", str(tmp_path))
    error = fields("check m.tflite --board stm32f7", status=3)["error"]
    assert "arm-none-eabi-gcc" in error["message"]
    assert error["hint"].startswith("Run")


def float_model():
    b = Builder()
    return b.build(b.op("RELU", [b.input((1, 4), "float32")]))


def unsupported_model():
    b = Builder()
    return b.build(b.op("RANDOM_UNIFORM", [b.input((1, 4))]))


@pytest.mark.parametrize("command", ["export -o out", "build -o out", "check", "flash --emulate"])
@pytest.mark.parametrize(
    ("content", "words", "cause"),
    [
        (small_cnn, "absent.tflite", "absent.tflite"),
        (bytes, "m.tflite", "empty"),
        (lambda: small_cnn()[:700], "m.tflite", "m.tflite"),
        (float_model, "m.tflite", "float"),
        (unsupported_model, "m.tflite", "RANDOM_UNIFORM"),
        (small_cnn, "m.tflite --board pdp11", "unknown board"),
        (small_cnn, "m.tflite --name 2-class", "2-class"),
        (small_cnn, "m.tflite --max-ram lots", "--max-ram"),
    ],
)
def test_bad_input_exits_2_with_its_cause_and_writes_nothing(command, content, words, cause):
    Path("m.tflite").write_bytes(content())
    result = attempt(f"{command} --board host {words}")
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.startswith("error: ")
    assert cause in result.stderr
    assert list(Path().iterdir()) == [Path("m.tflite")]


def test_boards_lists_those_that_load():
    names = [board["name"] for board in fields("boards")["boards"]]
    assert {"stm32f7", "atmega328p", "host"} <= set(names)


def test_every_public_name_can_be_imported():
    assert [getattr(tinykiln, name).__name__ for name in tinykiln.__all__] == tinykiln.__all__


@pytest.mark.parametrize(
    ("words", "module"), [("--help", "numpy"), ("flash m.tflite --board host", "tensorflow")]
)
def test_heavy_modules_are_not_imported_and_a_pipe_gets_no_progress(words, module):
    command = [sys.executable, "-X", "importtime", "-m", "tinykiln", *words.split()]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(line.startswith("import time:") for line in result.stderr.splitlines())
    assert f" {module}\n" not in result.stderr


def running_in(folder):
    """The processes that work in a folder, as emulators do in their temporary ones."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            found += [process] * (process / "cwd").readlink().is_relative_to(folder)
    return found


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("board", "stop"), [("stm32f7", signal.SIGINT), ("atmega328p", signal.SIGKILL)]
)
def test_stopping_the_command_leaves_no_emulator_running(tmp_path, board, stop):
    scratch = tmp_path / "scratch space"
    scratch.mkdir()
    words = f"flash m.tflite --board {board} --emulate --samples 1000000".split()
    with subprocess.Popen(
        [sys.executable, "-m", "tinykiln", *words],
        env=os.environ | {"TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        try:
            wait_until(lambda: running_in(scratch))
        finally:
            command.send_signal(stop)
        assert b"Traceback" not in command.stderr.read()
    wait_until(lambda: not running_in(scratch))


@pytest.mark.parametrize("line", ["flash m.tflite", "check --bord host", "chek", "--json boards"])
def test_a_mistyped_command_line_is_one_json_object_too(line):
    assert fields(line, status=2)["error"]["status"] == 2


def test_an_unforeseen_exception_is_no_verdict_on_the_model(monkeypatch):
    monkeypatch.setattr(tinykiln, "list_boards", lambda: 1 / 0)
    assert "ZeroDivisionError" in fields("boards", status=3)["error"]["message"]


def test_a_reader_that_leaves_does_not_change_the_exit_status():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        subprocess.run([sys.executable, "-m", "tinykiln", "boards"], stdout=pipe, check=True)


def test_firmware_that_only_stands_in_for_a_port_is_never_written():
    Path("chip.toml").write_text('core = "avr"\nflash = "32 KiB"\nram = "2 KiB"')
    Path("bench.toml").write_text(
        '[one]\nboard = "chip.toml"\nport = "loop://"\nprogram = ["touch", "written"]'
    )
    report = fields("flash m.tflite --board chip --bench bench.toml", status=2)
    assert (report["passed"], report["samples"], report["cycles"]) == (False, 0, None)
    assert not Path("written").exists()


def test_export_takes_a_core_by_the_name_that_check_does():
    assert fields("export m.tflite --cpu Cortex-M33 -o out")["target"] == "cortex-m4"


def test_validate_refuses_firmware_whose_arena_is_not_the_one_it_gated():
    firmware = firmware_of(small_cnn(), "host")
    smaller = replace(firmware.library, arena_bytes=firmware.library.arena_bytes - 16)
    with device.emulate(firmware) as line, pytest.raises(tinykiln.ToolError, match="other options"):
        device.connect(line, replace(firmware, library=smaller))


def test_an_arduino_library_leaves_room_for_the_arduino_core():
    line = "export m.tflite --board atmega328p --format arduino -o out"
    assert fields(line)["ram"]["limit"] == 2048 - 256
    assert fields(f"{line} --reserve-ram 500")["ram"]["limit"] == 2048 - 500
