import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.commands import attempt, fields
from tests.support.firmware import heavy_dense, small_cnn, wide_cnn

AVR = "m.tflite --board atmega328p"
WORKFLOW = Path(__file__).parents[2] / "examples/ci/tinykiln.yml"


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.tflite").write_bytes(small_cnn())


def test_reserved_space_comes_off_the_limit_to_the_byte():
    line = f"check {AVR} --optimize flash"
    spare = 16384 - fields(line)["flash"]["used"]
    report = fields(f"{line} --max-flash 16KiB --reserve-flash {spare} --reserve-ram 25%")
    assert (report["ram"]["limit"], report["ram"]["reserved"]) == (1536, 512)
    assert not fields(f"{line} --max-flash 16KiB --reserve-flash {spare + 1}", 1)["fits"]


def test_one_board_of_several_fails_the_check_and_every_report_is_still_written():
    Path("m.tflite").write_bytes(heavy_dense(256, 600))
    files = "--save out/r.json --junit r.xml --markdown r.md --html r.html"
    report = fields(f"check m.tflite --board host,atmega328p --board HOST {files}", status=1)
    assert [(each["target"], each["fits"]) for each in report["boards"]] == [
        ("host", True),
        ("atmega328p", False),
    ]
    assert json.loads(Path("out/r.json").read_text()) | {"error": report["error"]} == report
    assert len(ElementTree.parse("r.xml").findall(".//failure")) == 1
    assert all("heavy" in Path(name).read_text() for name in ("r.md", "r.html"))


def test_any_chip_is_checked_by_its_core_and_memories():
    report = fields("check m.tflite --cpu avr --max-flash 32K --max-ram 2K")
    assert (report["linked"], report["flash"]["limit"]) == (True, 32768)


def test_check_gates_on_the_estimated_cycles():
    cycles = fields(f"check {AVR}")["time"]["cycles"]
    assert fields(f"check {AVR} --max-cycles {cycles:,}")["fits"]
    assert "estimated" in fields(f"check {AVR} --max-cycles {cycles - 1}", 1)["error"]["message"]
    assert fields(f"check {AVR} --max-cycles 2.5M")["time"]["limit"] == 2_500_000


def test_a_missed_limit_on_cycles_points_to_the_fastest_plan():
    fastest = fields(f"check {AVR} --optimize speed")["time"]["cycles"]
    limited = f"check {AVR} --max-cycles {fastest}"
    assert "--optimize speed" in fields(f"{limited} --optimize flash", 1)["error"]["hint"]
    assert fields(f"{limited} --optimize speed")["fits"]


def test_check_gives_milliseconds_at_the_boards_clock_in_every_form():
    time = fields(f"check {AVR} --html r.html --markdown r.md --junit r.xml")["time"]
    assert time["milliseconds"] == pytest.approx(time["cycles"] / 16_000)
    duration = f"{time['milliseconds']:.3g} ms at 16 MHz"
    for report in ("r.html", "r.md", "r.xml"):
        (line,) = [each for each in Path(report).read_text().split("</div>") if duration in each]
        assert "estimated" in line


@pytest.mark.parametrize(
    ("target", "has_clock"),
    [
        ("--cpu cortex-m4 --max-flash 256K --max-ram 64K", False),
        ("--board host", False),
        ("--board without.toml", False),
        ("--board with.toml", True),
    ],
)
def test_no_time_is_given_at_a_clock_that_nobody_stated(target, has_clock):
    chip = 'core = "cortex-m4"\nflash.size = "256 KiB"\nram.size = "64 KiB"\n'
    Path("without.toml").write_text(chip)
    Path("with.toml").write_text(f"{chip}clock_hz = 80_000_000")
    time = fields(f"check m.tflite {target}")["time"]
    assert time["milliseconds"] == (pytest.approx(time["cycles"] / 80_000) if has_clock else None)


def test_a_slower_plan_that_fits_ram_does_not_slip_through():
    Path("m.tflite").write_bytes(wide_cnn())
    line = "check m.tflite --board stm32f7"
    free = fields(line)
    limits = f"--max-cycles {free['time']['cycles']} --max-ram {free['ram']['used'] - 1}"
    report = fields(f"{line} {limits}", status=1)
    assert report["ram"]["used"] <= report["ram"]["limit"]
    assert "Fitting the limits added" in report["error"]["hint"]


def test_validate_holds_the_devices_own_count_to_the_limit():
    line = f"validate {AVR} --emulate --samples 1"
    over = fields(f"{line} --max-cycles 1 --html r.html", status=1)
    assert (over["passed"], over["wrong_bytes"]) == (False, 0)
    assert over["time"] == {
        "cycles": over["cycles"],
        "milliseconds": pytest.approx(over["cycles"] / 16_000),
        "limit": 1,
        "measured": True,
    }
    assert f"emulated <b>{over['cycles']:,}</b>" in Path("r.html").read_text()
    assert fields(f"{line} --max-cycles {over['cycles']}")["passed"]


def test_validate_falls_back_on_the_estimate_where_nothing_counts_cycles():
    report = fields("validate m.tflite --board host --max-cycles 1", status=1)
    assert (report["passed"], report["time"]["measured"]) == (False, False)


def test_the_users_elf_needs_no_model_and_has_no_stack_unless_declared():
    fields(f"build {AVR} -o out")
    image_bytes = Path("out/model.bin").stat().st_size
    line = "check --board atmega328p --elf out/model.elf"
    report = fields(f"{line} --save elf.json --html r.html --markdown r.md --junit r.xml")
    assert (report["flash"]["used"], report["ram"]["stack"]) == (image_bytes, None)
    assert "stack is unknown" in attempt(line).stdout
    grown = fields(f"{line} --stack 2K --baseline elf.json", status=1)
    assert (grown["baseline"]["ram"]["growth"], grown["baseline"]["changed"]) == (2048, ["stack"])
    assert not fields(f"{line} m.tflite --max-cycles 1", status=1)["fits"]
    assert "with --elf" in attempt(f"check {AVR} --baseline elf.json").stderr


def test_a_baseline_passes_until_the_model_grows():
    Path("m.tflite").write_bytes(heavy_dense(16, 8))
    assert fields(f"check {AVR} --baseline old.json --save old.json")["baseline"] is None
    line = f"check {AVR} --baseline old.json"
    same = fields(f"{line} --max-growth 0")["baseline"]
    assert (same["changed"], same["layers"]) == ([], [])
    assert "not checked" in attempt(f"{line} --board host --max-growth 0").stdout

    Path("m.tflite").write_bytes(heavy_dense(16, 64))
    assert fields(line)["baseline"]["changed"] == ["model", "plan"]
    result = attempt(f"{line} --max-growth 5%")
    assert result.exit_code == 1
    assert "heavy" in result.stdout.partition("Growth")[2]


def test_a_report_on_standard_output_has_it_to_itself():
    assert ElementTree.fromstring(attempt(f"check {AVR} --junit -").stdout).tag == "testsuites"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("m.tflite", "needs a board"),
        ("--board host", "needs a MODEL"),
        ("m.tflite --cpu avr", "--max-flash and --max-ram"),
        (f"{AVR} --reserve-ram 2K", "on atmega328p, --reserve-ram 2K leaves nothing"),
        (f"{AVR} --max-cycles 1.5", "cannot read --max-cycles"),
        ("m.tflite --board stm32f7 --engine tflm --max-cycles 1M", "needs an estimate"),
        (f"{AVR} --stack 1K", "goes with --elf"),
        (f"{AVR} --max-growth 1%", "needs a --baseline"),
        (f"{AVR} --baseline none.json", "cannot read the baseline"),
        (f"{AVR} --elf m.tflite", "not an ELF"),
        (f"{AVR} --html m.tflite", "not a report"),
        (f"{AVR} --html r --junit ./r", "same place"),
        (f"{AVR} --markdown -", "same place"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(line, cause):
    assert cause in fields(f"check {line}", status=2)["error"]["message"]
    assert [path.name for path in Path().iterdir()] == ["m.tflite"]


def test_the_workflow_fails_a_pull_request_that_grows(tmp_path):
    def shell(script):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        variables = {"RUNNER_TEMP": str(tmp_path / "run"), "GITHUB_STEP_SUMMARY": "summary"}
        variables |= {"PATH": path, "MAX_GROWTH": "2%", "GIT_CONFIG_GLOBAL": os.devnull}
        return subprocess.run(["bash", "-ec", script], env=os.environ | variables).returncode

    commit = "git init -q; git add .; git -c user.name=t -c user.email=t@t commit -qm change"
    Path("wake word").mkdir()
    Path("wake word/steady.tflite").write_bytes(small_cnn())
    Path("wake word/tinykiln.toml").write_text('model = "steady.tflite"\nboard = "host"')
    Path("tinykiln.toml").write_text('model = "m.tflite"\nboard = "atmega328p"')
    for units in 8, 64:
        Path("m.tflite").write_bytes(heavy_dense(16, units))
        assert shell(commit) == 0
    _, _, *steps = WORKFLOW.read_text().split("run: |\n")
    assert [shell(textwrap.dedent(step.split("\n\n")[0])) for step in steps] == [0, 1]
    summary = Path("summary").read_text()
    assert "`heavy` | changed" in summary and "`steady` is within budget" in summary
    report = json.loads(Path("run/budget/wake word/report.json").read_text())
    assert report["baseline"]["flash"]["growth"] == 0


def test_a_project_may_be_named_by_its_folder():
    Path("sub").mkdir()
    Path("sub/tinykiln.toml").write_text('model = "../m.tflite"\nboard = "host"')
    assert attempt("check --project sub").stdout.endswith("m is within budget\n")


def test_a_check_that_failed_on_growth_fails_again():
    line = f"check {AVR} --baseline old.json --save ./old.json --max-growth 5%"
    Path("m.tflite").write_bytes(heavy_dense(16, 8))
    fields(line)
    Path("m.tflite").write_bytes(heavy_dense(16, 64))
    assert [attempt(line).exit_code for _ in range(2)] == [1, 1]
    Path("old.json").unlink()
    assert fields(line)["passed"]


def test_a_bank_that_is_named_ram_does_not_hide_the_ram_limit():
    banks = '[{ name = "SDRAM", origin = 0x6000_0000, size = "1 MiB" }]'
    Path("ours.toml").write_text(f'extends = "stm32f7"\nram.banks = {banks}')
    fields("build m.tflite --board ours.toml -o out")
    for subject in ("m.tflite", "--elf out/model.elf"):
        fields(f"check {subject} --board ours.toml --max-ram 20 --junit r.xml", status=1)
        assert len(ElementTree.parse("r.xml").findall(".//failure")) == 1
