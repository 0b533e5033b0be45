"""`--external-flash` from the gate to a board. OpenOCD only parses, and no probe is opened."""

import json
import logging
import shutil
import sys
from functools import cache
from pathlib import Path

import pytest

import tinykiln
from tests.support.commands import fields, run
from tests.support.firmware import board_from, fake_program, heavy_dense, with_wrong_weight
from tinykiln import BuildOptions, InputError, device, load_board
from tinykiln.api.gate import gate
from tinykiln.device import Unit
from tinykiln.device.emulators import renode
from tinykiln.device.failures import ExternalFlashError
from tinykiln.device.programmers import programmer_for
from tinykiln.errors import ToolError
from tinykiln.model.graph import parse
from tinykiln.rendering import render
from tinykiln.tools import tool

#: The layer `heavy` has 70,000 weights, which take two sectors of the external flash.
OPTIONS = BuildOptions(max_flash="16KiB", external_flash=True)
FLAGS = "--max-flash 16KiB --external-flash"


def model():
    return tinykiln.Model("heavy", parse(heavy_dense(700, 100)))


@cache
def firmware():
    return gate(model(), load_board("stm32f7"), OPTIONS).require()


@pytest.fixture(autouse=True)
def _desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.tflite").write_bytes(heavy_dense(700, 100))


def test_it_is_never_used_unasked_and_the_refusal_names_it():
    refused = fields("check m.tflite --board stm32f7 --max-flash 16KiB", status=1)
    assert refused["external_flash"]["used"] == 0
    assert "With --external-flash" in refused["error"]["hint"]
    hopeless = fields("check m.tflite --board stm32f7 --max-flash 1KiB", status=1)
    assert "not fit even with --external-flash" in hopeless["error"]["hint"]
    elsewhere = fields("check m.tflite --board nucleo_f767zi --max-flash 16KiB", status=1)
    assert "--external-flash" not in elsewhere["error"]["hint"]


def test_a_model_that_fits_leaves_it_alone():
    files = fields("build m.tflite --board stm32f7 --external-flash -o out")["files"]
    assert not [name for name in files if "external" in name]
    assert "quadspi" not in Path("out/model.map").read_text()


def test_build_writes_a_binary_for_each_memory_and_the_elf_measures_the_same():
    built = fields(f"build m.tflite --board stm32f7 {FLAGS} -o out")
    external = built["external_flash"]["used"]
    assert 70_000 < external == Path("out/model_external.bin").stat().st_size
    assert built["flash"]["used"] <= Path("out/model.bin").stat().st_size <= 16 * 1024
    assert ":0200000490006A" in Path("out/model.hex").read_text()

    measured = fields("check --elf out/model.elf --board stm32f7 --external-flash")
    assert measured["external_flash"]["used"] == external
    unasked = fields("check --elf out/model.elf --board stm32f7")
    assert unasked["flash"] == measured["flash"]
    assert "not counted without --external-flash" in " ".join(unasked["notes"])


def test_every_report_shows_it_and_its_growth_is_gated():
    Path("tinykiln.toml").write_text("external_flash = true")
    run("check m.tflite --board stm32f7 --save old.json")
    old = json.loads(Path("old.json").read_text())
    # Baselines of earlier releases lack these keys.
    del old["external_flash"]
    for layer in old["layers"]:
        del layer["external_flash_bytes"]
    Path("old.json").write_text(json.dumps(old))

    result = run(
        "check m.tflite --board stm32f7 --max-flash 16KiB --baseline old.json --max-growth 1KiB "
        "--save new.json --html r.html --markdown r.md --junit r.xml",
        status=1,
    )
    new = json.loads(Path("new.json").read_text())
    used = new["external_flash"]["used"]
    assert new["baseline"]["external_flash"] == {"before": 0, "growth": used, "limit": 1024}
    assert f"external flash by {used:,} bytes" in result.stderr
    assert "erases 0x90000000 to 0x9001ffff" in result.stdout
    for text in (result.stdout, *(Path(f"r.{end}").read_text() for end in ("html", "md", "xml"))):
        assert "external flash" in text
        assert f"{used:,}" in text


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("check m.tflite --board nucleo_f767zi", "declares none"),
        ("export m.tflite --cpu cortex-m7 -o out", "needs a --board"),
        ("check m.tflite --board stm32f7 --engine tflm", "needs the aot engine"),
    ],
)
def test_it_is_refused_where_it_could_do_nothing(line, cause):
    assert cause in run(f"{line} --external-flash", status=2).stderr


def test_of_several_boards_only_those_that_have_it_use_it():
    boards = fields(f"check m.tflite --board stm32f7,nucleo_f767zi {FLAGS}", status=1)["boards"]
    assert [board["fits"] for board in boards] == [True, False]


def test_weights_stop_short_of_a_sector_with_something_protected(tmp_path):
    protected = "[{ name = 'fonts', origin = 0x9001_F000, size = '4 KiB' }]"
    board_from(tmp_path, f"extends = 'stm32f7'\nexternal_flash.protected = {protected}")
    error = run(f"flash m.tflite --board mine.toml {FLAGS} --emulate", status=1).stderr
    assert "of 65,536" in error
    assert "would erase the fonts" in error


EXTERNAL = "external_flash = { origin = 0x9000_0000, size = '8 MiB', clock_hz = 50_000_000 }"


def test_a_board_whose_port_cannot_start_it_can_still_export(tmp_path):
    board = board_from(tmp_path, f"extends = 'nucleo_f446re'\n{EXTERNAL}")
    written = tinykiln.export(model(), "out", board=board, format="cmake", options=OPTIONS)
    assert written.budget.external_flash.used
    assert "model_external.c" in Path("out/CMakeLists.txt").read_text()
    with pytest.raises(InputError, match="cannot use the external flash"):
        tinykiln.build(model(), board, "firmware", options=OPTIONS)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("port.tx = 'PB6'", "both have the pin PB6"),
        ("external_flash.size = '32 MiB'", "16 MiB"),
        ("external_flash.origin = 0x7000_0000", "0x90000000"),
        ("external_flash.origin = 0x2000_0000", "overlaps RAM"),
        ("external_flash.clock_hz = 216_000_000", "108 MHz"),
        ("external_flash.sectors = []", "sectors"),
        ("external_flash = { sectors = [100], load_address = 0x9000_0064 }", "multiple of 32"),
    ],
)
def test_a_file_whose_external_flash_cannot_work_is_refused_only_on_use(tmp_path, change, cause):
    board = board_from(tmp_path, f"extends = 'stm32f7'\n{change}")
    with pytest.raises(InputError, match=cause):
        board.external_flash_settings()


def test_a_pin_that_quadspi_cannot_have_is_refused(tmp_path):
    with pytest.raises(InputError, match="io2 must be one of PE2, PF7"):
        board_from(tmp_path, "extends = 'stm32f7'\nport.quadspi.io2 = 'PA0'")


#: In place of opening a probe, makes these commands print. Any other that needs one is an error.
NO_PROBE = """proc init {} {
    foreach name {
        reset verify_image "flash write_image" "flash erase_address" "flash verify_image"
    } {
        proc $name args [format {echo "> %s $args"} $name]
    }
}"""


def test_the_real_openocd_would_erase_the_named_sectors_and_no_others(tmp_path):
    board = board_from(tmp_path, "extends = 'stm32f7'\nexternal_flash.load_address = 0x9010_0000")
    openocd, *options = programmer_for(board).command(Unit("uart"), external_bytes=70_000)
    banks = "foreach bank [flash list] { echo [format {bank %#x} [dict get $bank base]] }"
    options[-1] = f"{banks}; {options[-1]}"
    output = tool.run([openocd, "-c", NO_PROBE, *options], failure="OpenOCD refused")
    assert "bank 0x90000000" in output.splitlines()
    assert [line[2:].strip() for line in output.splitlines() if line.startswith("> ")] == [
        "reset init",
        "flash write_image erase firmware.bin 0x8000000",
        "verify_image firmware.bin 0x8000000",
        "reset run",
        "reset init",
        "flash erase_address 0x90100000 0x20000",
        "flash write_image firmware_external.bin 0x90100000 bin",
        "flash verify_image firmware_external.bin 0x90100000 bin",
        "reset run",
    ]


def test_a_failure_after_much_output_still_says_that_the_weights_were_not_written(
    tmp_path, monkeypatch
):
    chatty = 'proc "flash erase_address" args { foreach n [lrepeat 20 1] { echo Info }; error bad }'
    Path("probe.cfg").write_text(NO_PROBE.removesuffix("}") + chatty + "}")
    real = shutil.which("openocd")
    fake_program(tmp_path, "openocd", f'exec {real} -f {tmp_path}/probe.cfg "$@"')
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    with pytest.raises(ToolError, match="but not its weights") as raised:
        device.program(firmware(), Unit("uart", probe="A1"), "heavy")
    assert "bad" in raised.value.evidence
    assert not [line for line in raised.value.evidence if "firmware_external.bin" in line]


def test_the_erase_is_announced_before_openocd_runs(tmp_path, monkeypatch, caplog):
    refusal = "Error: address range 0x90000000 .. 0x9001ffff is not sector-aligned"
    fake_program(tmp_path, "openocd", f"echo \"$@\" > {tmp_path}/run; echo '{refusal}'; exit 1")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    with caplog.at_level(logging.INFO), pytest.raises(ToolError, match="none of it was erased"):
        device.program(firmware(), Unit("uart", probe="A1"), "heavy")
    last = 0x9000_0000 + firmware().library.external_bytes - 1
    assert f"QSPI flash: 0x90000000 to {last:#x}, erasing up to 0x9001ffff" in caplog.text
    assert "flash erase_address 0x90000000 0x20000" in Path("run").read_text()


def test_a_benchs_command_is_given_the_external_image(tmp_path):
    script = "import shutil, sys; shutil.copy(sys.argv[1], 'copy.bin')"
    unit = Unit("uart", program=(sys.executable, "-c", script, "{external}"), folder=tmp_path)
    device.program(firmware(), unit, "heavy")
    assert Path("copy.bin").stat().st_size == firmware().library.external_bytes


def test_firmware_starts_a_chip_that_was_left_in_another_mode_and_validates():
    flashed = fields(f"flash m.tflite --board stm32f7 {FLAGS} --emulate --samples 2")
    assert flashed["passed"]
    assert flashed["all_layers"]
    assert flashed["external_flash"]["used"] > 70_000


def with_chip_from(manufacturer, monkeypatch):
    def changed(template, **values):
        text = render(template, **values)
        return text.replace("manufacturer = MICRON", f"manufacturer = {manufacturer}")

    monkeypatch.setattr(renode, "render", changed)


def test_a_winbond_chip_is_started_too_and_one_wrong_bit_in_it_is_named(tmp_path, monkeypatch):
    with_chip_from("WINBOND", monkeypatch)
    damaged = with_wrong_weight(firmware(), "heavy", tmp_path / "damaged")
    with device.emulate(damaged) as line, pytest.raises(ExternalFlashError, match="stale or"):
        device.connect(line, damaged).reset()


def test_a_chip_of_another_maker_is_not_read(monkeypatch):
    with_chip_from("0xC2", monkeypatch)
    with device.emulate(firmware()) as line, pytest.raises(ExternalFlashError, match="not start"):
        device.connect(line, firmware())
