"""The shortened examples. Any command in one that fails, validation included, raises."""

import re
from importlib import import_module
from pathlib import Path
from xml.etree import ElementTree

import pytest

import tinykiln
from examples.bed_exit.delays import delay
from tests.support.applications import one_tensorflow  # noqa: F401
from tinykiln.conversion import training_record
from tinykiln.conversion.samples import Record


@pytest.fixture
def run(one_tensorflow, tmp_path, monkeypatch, capsys):  # noqa: F811
    def run(name):
        monkeypatch.chdir(tmp_path)
        import_module(f"examples.{name}.__main__").run(quick=True)
        text = capsys.readouterr().out
        return text, float(re.search(r"([\d.]+)% test", text)[1])

    return run


def test_robot_vacuum_picks_the_more_accurate_family(run):
    text, accuracy = run("robot_vacuum")
    scores = dict(re.findall(r"^  (\S+) .* trained +yes +([\d.]+)%", text, re.MULTILINE))
    assert len(scores) == 2
    assert float(scores[re.search(r"Chose (\S+)", text)[1]]) == max(map(float, scores.values()))
    assert accuracy >= 40  # Chance is 12.5%.
    assert "(chosen)" in "".join(ElementTree.parse(Path("vacuum.svg")).getroot().itertext())


def test_sleep_posture_gives_both_confusion_matrices(run):
    text, accuracy = run("sleep_posture")
    assert accuracy >= 75  # Chance is 50%.
    assert "float confusion" in text
    assert "int8 confusion" in text


def test_bed_exit_follows_the_figure_on_the_board(run):
    text, accuracy = run("bed_exit")
    assert accuracy >= 50  # Never seeing anyone scores 20%.
    behaviours = re.findall(r"frame +\d+  (.+)", text)
    assert [*dict.fromkeys(behaviours)] == ["on bed", "off bed", "nobody", "return"]


def test_a_window_above_the_length_shortens_the_delay_of_missed_boxes():
    assert delay(15, 0) == delay(30, 0) == 15
    assert delay(30, 0.1) < 17 < 35 < delay(15, 0.1)


@pytest.mark.parametrize(
    ("name", "pushed", "names"),
    [
        ("keywords", "PCM of one channel, at 16,000 Hz", ("background", "no", "stop", "yes")),
        ("gestures", "6 channels", ("circle", "knock", "still", "twist", "wave")),
    ],
)
def test_raw_files_become_firmware_that_is_validated_on_raw_values(run, name, pushed, names):
    text, _ = run(name)
    assert pushed in re.search(r"  pushed +(.+)", text)[1]
    # These are files that training never saw. Chance is at most 25%.
    assert float(re.search(r"([\d.]+)% on the device", text)[1]) >= 60
    trained = training_record.recall(f"{name}.keras")
    recorded = Record.of(tinykiln.load_model(f"{name}.tflite").graph)
    assert trained.window == recorded.window
    assert trained.classes == recorded.classes == names
