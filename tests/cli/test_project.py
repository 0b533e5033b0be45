from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from tests.support.commands import fields
from tests.support.firmware import small_cnn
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
