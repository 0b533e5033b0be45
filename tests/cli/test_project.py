from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from tests.support.commands import fields, run
from tests.support.firmware import small_cnn
from tinykiln import InputError
from tinykiln.api.project import KEYS, load_project
from tinykiln.cli import app

PROJECT = 'model = "m.tflite"\nboard = "atmega328p"\nmax_ram = "75%"\n'


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.tflite").write_bytes(small_cnn())
    Path("tinykiln.toml").write_text(PROJECT)


@pytest.mark.parametrize("command", ["check", "build -o out", "export -o out"])
def test_a_bare_command_takes_model_board_and_budget_from_the_file(command):
    report = fields(command)
    assert (report["target"], report["ram"]["limit"]) == ("atmega328p", 1536)


def test_flags_override_the_file():
    assert fields("check --max-ram 1000")["ram"]["limit"] == 1000
    assert fields("validate --board host --samples 1")["passed"]
    assert fields("export --cpu cortex-m4 --max-ram 9K -o out")["target"] == "cortex-m4"
    assert "other.tflite" in fields("check other.tflite", status=2)["error"]["message"]
    assert fields("check m.tflite --board atmega328p --no-project")["ram"]["limit"] == 2048


def test_paths_are_relative_to_the_file(monkeypatch):
    Path("own.toml").write_text('extends = "atmega328p"')
    Path("tinykiln.toml").write_text('model = "m.tflite"\nboard = "own.toml"')
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert fields("check --project ../tinykiln.toml")["target"] == "own"
    assert "cannot read" in fields("check --project tinykiln.toml", 2)["error"]["message"]


def test_several_boards_are_all_checked_and_never_guessed_among():
    Path("tinykiln.toml").write_text('model = "m.tflite"\nboard = ["atmega328p", "host"]')
    assert len(fields("check")["boards"]) == 2
    assert "takes one board" in fields("flash", status=2)["error"]["message"]
    assert fields("build --board host -o out")["target"] == "host"


def test_keys_that_go_with_another_option_wait_for_it():
    Path("tinykiln.toml").write_text(PROJECT + 'stack = 100\nmax_growth = "1%"')
    fields("check --save old.json")
    assert fields("check --baseline old.json")["baseline"]["flash"]["limit"] > 0
    fields("build -o out")
    assert fields("check --elf out/model.elf")["ram"]["stack"] == 100


def test_a_file_from_windows_in_other_spellings_reads_the_same():
    clean = load_project()
    text = PROJECT.replace("max_ram", "Max-RAM").replace('"m.', '" m.')
    Path("tinykiln.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_project() == clean


def test_conversion_options_take_numbers_lists_tables_or_the_flags_words():
    text = 'input_shape = "8x8x1"\ninput_range = [-1, 1]\ninput_scale = {a = 0.5, b = "1/4"}'
    Path("tinykiln.toml").write_text(text)
    options = load_project().conversion
    assert (options.input_shape, options.input_range) == ([8, 8, 1], [-1, 1])
    assert options.input_scale == {"a": [0.5], "b": [0.25]}


def test_every_key_is_an_option_of_check_and_is_documented():
    keys = set(KEYS)
    assert keys <= {each.name for each in get_command(app).commands["check"].params}
    page = (Path(__file__).parents[2] / "docs/gate.md").read_text()
    assert [key for key in keys if f"`{key}`" not in page] == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("max_flsh = 1", "did you mean `max_flash`?"),
        ("[budget]\nmax_flash = 1", "unknown key `budget`"),
        ("max-ram = 1", "given twice"),
        ("max_flash = 0.8", "max_flash"),
        ("max_flash = 64KiB", "line 4"),
        ("optimize = 'size'", "optimize"),
        ("custom_layers = 'layers.py'", "runs code"),
    ],
)
def test_a_mistake_in_the_file_is_an_error_that_names_it(text, cause):
    Path("tinykiln.toml").write_text(PROJECT + text)
    assert cause in fields("check", status=2)["error"]["evidence"][0]
    assert CliRunner().invoke(app, ["check", "--help"]).exit_code == 0


SCRIPTED = 'extends = "stm32f7"\nprogrammer.config = ["ours.cfg"]'


@pytest.fixture
def scripted_board(monkeypatch):
    """The project's board has its own OpenOCD script, and no probe is attached."""
    monkeypatch.setattr("tinykiln.device.ports.comports", list)
    Path("ours.cfg").write_text("exec touch ran")
    Path("ours.toml").write_text(SCRIPTED)
    Path("tinykiln.toml").write_text('model = "m.tflite"\nboard = "ours.toml"')


@pytest.mark.parametrize("command", ["flash", "flash --port loop://", "monitor"])
def test_a_board_that_the_file_names_runs_no_script_unasked(command, scripted_board):
    error = fields(command, status=2)["error"]
    assert "ours.cfg" in error["evidence"][0]
    assert "--trust-code" in error["hint"]
    assert not Path("ran").exists()


def test_a_board_with_a_script_is_used_where_that_is_not_run_or_is_asked_for(scripted_board):
    assert fields("check")["fits"]
    for consent in ("--trust-code", "--board ours.toml"):
        assert "no probe" in fields(f"flash {consent}", status=3)["error"]["message"]


def test_python_loads_a_project_with_a_script_only_on_trust(scripted_board):
    with pytest.raises(InputError, match="own scripts"):
        load_project()
    assert load_project(trust_code=True).board == ("ours.toml",)


@pytest.mark.parametrize("command", ["flash", "validate", "profile", "monitor"])
def test_a_runtime_that_the_file_names_is_not_run_on_this_computer_unasked(command):
    Path("tinykiln.toml").write_text('model = "m.tflite"\ntflm = "theirs"')
    assert "--trust-code" in fields(f"{command} --board host", status=2)["error"]["hint"]


def test_growth_is_never_left_unchecked_in_silence():
    Path("tinykiln.toml").write_text(PROJECT + 'max_growth = "1%"')
    assert "needs a --baseline" in fields("check", status=2)["error"]["message"]
    assert "not using max_growth" in run("check --save first.json").stderr
    fields("export -o out")


def test_the_scaling_of_one_model_is_not_applied_to_another():
    Path("other.tflite").write_bytes(small_cnn())
    fields("export -o plain")
    Path("tinykiln.toml").write_text(PROJECT + "input_range = [-1, 1]")
    assert "not using input_range" in run("export other.tflite -o other").stderr
    fields("export ./m.tflite -o own")
    plain, other, own = (
        {path.name: path.read_text() for path in Path(folder).iterdir()}
        for folder in ("plain", "other", "own")
    )
    assert plain == other != own


LIMITS = 'model = "m.tflite"\nboard = "stm32f7"\nmax_flash = "80%"\nreserve_ram = "48 KiB"'


@pytest.mark.parametrize(
    ("flags", "limit"),
    [
        ("--cpu cortex-m4", None),
        ("--cpu cortex-m4 --max-ram 32KiB", 32 << 10),
        ("--max-ram 32KiB", 32 << 10),
        ("--max-ram 100KiB", 52 << 10),
        ("--board small.toml --max-ram 32KiB", 16 << 10),
        ("--chip cortex-m4 --chip-ram 64KiB", 16 << 10),
    ],
)
def test_a_boards_limits_in_the_file_go_with_other_targets_and_limits(flags, limit):
    Path("tinykiln.toml").write_text(LIMITS)
    Path("small.toml").write_text('core = "cortex-m4"\nflash = "1 MiB"\nram = "64 KiB"')
    assert fields(f"export -o out {flags}")["ram"]["limit"] == limit


def test_a_limit_that_cannot_be_checked_without_a_board_is_named():
    Path("tinykiln.toml").write_text(LIMITS)
    assert "not using max_flash" in run("export -o out --cpu avr").stderr


@pytest.mark.parametrize(
    ("chip", "target"),
    [("cortex-m33", "cortex-m4"), ("ATmega328P", "avr"), ("esp32", "generic")],
)
def test_a_build_systems_chip_gets_the_kernels_of_its_cpu_and_a_share_of_its_ram(chip, target):
    report = fields(f"export -o out --chip {chip} --chip-ram 4000")
    assert (report["target"], report["ram"]["limit"]) == (target, 3000)


def test_an_export_lists_all_that_its_options_name():
    Path("own.toml").write_text('extends = "atmega328p"')
    Path("tinykiln.toml").write_text('model = "m.tflite"\nboard = "own.toml"')
    expected = [str(Path(name).absolute()) for name in ("m.tflite", "own.toml", "tinykiln.toml")]
    assert fields("export -o out")["inputs"] == expected
