from dataclasses import fields as fields_of
from importlib import metadata
from pathlib import Path

import pytest

import tinykiln
from tests.support.commands import fields, run
from tests.support.firmware import small_cnn
from tinykiln.cli import COMMANDS
from tinykiln.options import declared_by

GROUPS = [
    tinykiln.BuildOptions,
    tinykiln.ConvertOptions,
    tinykiln.TrainOptions,
    tinykiln.MonitorOptions,
]


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.tflite").write_bytes(small_cnn())


@pytest.mark.parametrize("group", GROUPS)
def test_every_field_of_the_api_is_a_flag(group):
    names = {field.name for field in fields_of(group)}
    assert set(declared_by(group)) == names
    assert any(names <= command.options.keys() for command in COMMANDS)


def test_build_options_keep_their_positional_order():
    assert [field.name for field in fields_of(tinykiln.BuildOptions)][:11] == [
        *("name", "optimize", "keep_input", "max_flash", "max_ram", "dma_inputs", "engine"),
        *("tflm", "reserve_flash", "reserve_ram", "max_cycles"),
    ]


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)
def test_help_shows_each_option_under_its_heading(command):
    text = run(f"{command.name} --help").stdout
    for declared in command.options.values():
        section = text.split(f"\n{declared.option.heading.value}:\n")[1].split("\n\n")[0]
        assert declared.label in section


def test_version_is_that_of_the_package():
    assert run("--version").stdout == f"tinykiln {metadata.version('tinykiln')}\n"


@pytest.mark.parametrize(
    ("line", "flag"),
    [
        ("monitor m.tflite -o out --max-ram 1K", "--max-ram"),
        ("monitor m.tflite -o out --min-score 0.25", "--min-score"),
        ("fit posture --input 8x8x1 --classes 2 --epochs 30", "--epochs"),
        ("monitor m.tflite -o out --emulate", "--emulate"),
        ("check --board host --elf a.elf --optimize ram", "--optimize"),
        ("check --board host --elf a.elf --data a.npz", "--data"),
        ("check m.tflite --board host --label-column last", "--label-column"),
        ("check m.tflite --board host --custom-layers a.py", "--custom-layers"),
        ("check m.tflite --board host --engine aot --tflm tree", "--tflm"),
        ("check m.tflite --board host --project a.toml --no-project", "--project"),
        ("export m.tflite --cpu avr -o out --chip-ram 1K", "--chip-ram"),
        ("fit posture --input 8x8x1 --classes 2 --size 1 --finalists 2", "--finalists"),
        ("fit posture --input 8x8x1 --classes 2 --resize", "--resize"),
    ],
)
def test_a_flag_that_would_have_no_effect_is_refused(line, flag):
    assert fields(line, status=2)["error"]["message"].startswith(flag)
    assert list(Path().iterdir()) == [Path("m.tflite")]


@pytest.mark.parametrize(
    "words",
    ["--input-scale 1/0", "--min-accuracy most", "--samples 1.5"],
)
def test_a_value_that_cannot_be_read_is_shown_with_an_example(words):
    error = fields(f"flash m.tflite --board host {words}", status=2)["error"]
    assert error["message"] == f"cannot read {words}"
    assert error["hint"].startswith("Write it like")


def test_a_word_that_is_no_choice_is_met_with_the_choices():
    choices = "Use balanced, speed, ram or flash."
    assert fields("check m.tflite --optimize size", status=2)["error"]["hint"] == choices
    Path("tinykiln.toml").write_text('optimize = "size"')
    assert choices in fields("check m.tflite", status=2)["error"]["evidence"][0]
