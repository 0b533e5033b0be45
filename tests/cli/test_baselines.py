"""What `--baseline` and `--save` keep, and how accuracy is held to a baseline."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import tinykiln
from tests.support.builder import Builder
from tests.support.commands import fields, run
from tests.support.firmware import heavy_dense
from tinykiln.model.graph import parse
from tinykiln.model.reference import Reference
from tinykiln.reports import read_baseline

ROLLING = "check m.tflite --baseline b.json --save b.json"
LABELLED = "check m.tflite --board host --data d.npz"


def classifier(seed):
    b = Builder(seed)
    return b.build(b.softmax(b.dense(b.input((1, 8), quantization=(0.02, 0)), 4)))


def write_data(path, seed):
    """Samples that `classifier(0)` gets all right."""
    graph = parse(classifier(0))
    (output,) = graph.outputs.values()
    x = np.random.default_rng(seed).integers(-100, 100, (40, 8), np.int8)
    y = [Reference(graph).run([row[None]])[output].argmax() for row in x]
    np.savez(path, x=x * np.float32(0.02), y=y)


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.tflite").write_bytes(classifier(0))
    write_data("d.npz", seed=0)


def saved():
    return json.loads(Path("b.json").read_text())


def test_updating_one_board_keeps_the_others():
    fields(f"{ROLLING} --board host")
    fields(f"{ROLLING} --board atmega328p")
    host, uno = saved()["boards"]
    Path("m.tflite").write_bytes(heavy_dense(16, 8))
    report = fields(f"{ROLLING} --board atmega328p")
    assert saved()["boards"][0] == host
    assert saved()["boards"][1]["flash"] == report["flash"] != uno["flash"]


@pytest.mark.parametrize(
    "command",
    ["check --junit", "check --markdown", "check --baseline b.json --html", "flash --html"],
)
def test_no_other_form_of_report_replaces_a_baseline(command):
    fields(f"{ROLLING} --board host")
    before = saved()
    error = fields(f"{command} b.json m.tflite --board host", status=2)["error"]
    assert "may be a baseline" in error["message"]
    assert saved() == before


def test_a_check_that_fails_neither_makes_nor_changes_its_baseline():
    fields(f"{ROLLING} --board host --max-flash 10", status=1)
    assert not Path("b.json").exists()
    fields(f"{ROLLING} --board host")
    before = Path("b.json").read_bytes()
    fields(f"{ROLLING} --board host --max-flash 10 --junit r.xml", status=1)
    assert Path("b.json").read_bytes() == before
    assert Path("r.xml").exists()


def test_a_saved_report_tells_of_its_own_run_and_still_serves_as_the_baseline_it_replaced():
    fields("check m.tflite --board host,atmega328p --save b.json")
    before = read_baseline(Path("b.json"))
    Path("m.tflite").write_bytes(heavy_dense(16, 8))
    for _ in range(2):
        fields("check m.tflite --board host --max-flash 10 --save b.json", status=1)
        assert (saved()["target"], saved()["passed"]) == ("host", False)
        assert read_baseline(Path("b.json")) == before
    fields("check m.tflite --board host --save b.json")
    after = read_baseline(Path("b.json"))
    assert after["atmega328p"] == before["atmega328p"]
    assert after["host"] != before["host"]


def test_a_first_report_that_is_over_budget_can_be_compared_with():
    fields("check m.tflite --board host --max-flash 10 --save b.json", status=1)
    report = fields("check m.tflite --board host --baseline b.json --max-growth 0")
    assert "records a check that failed" in report["notes"][0]


def test_a_fall_in_accuracy_fails_and_every_report_shows_it():
    assert fields(f"{LABELLED} --save b.json")["int8_accuracy"]["share"] == 1
    line = f"{LABELLED} --baseline b.json"
    assert fields(line)["baseline"]["accuracy"]["points"] == 0

    Path("m.tflite").write_bytes(classifier(1))
    report = fields(f"{line} --junit r.xml --markdown r.md --html r.html", status=1)
    share = f"{report['int8_accuracy']['share']:.1%}"
    assert (report["fits"], report["passed"]) == (True, False)
    assert f"fallen from 100.0% to {share}" in report["error"]["message"]
    assert share in ElementTree.parse("r.xml").find(".//*[@name='accuracy']/failure").text
    assert all(f"100.0% to {share}" in Path(name).read_text() for name in ("r.md", "r.html"))

    fall = -report["baseline"]["accuracy"]["points"]
    assert fields(f"{line} --max-accuracy-fall {fall}")["passed"]
    fields(f"{line} --max-accuracy-fall {fall - 0.1}", status=1)


def test_a_missed_floor_is_a_verdict_with_reports():
    Path("m.tflite").write_bytes(classifier(1))
    report = fields(f"{LABELLED} --min-accuracy 99 --junit r.xml", status=1)
    assert "--min-accuracy is 99%" in report["error"]["message"]
    assert ElementTree.parse("r.xml").find("testsuite").get("failures") == "1"


def test_accuracies_that_cannot_be_compared_are_named():
    write_data("other.npz", seed=1)
    fields("check m.tflite --board host --save none.json")
    fields(f"{LABELLED} --save b.json")
    Path("m.tflite").write_bytes(classifier(1))
    assert "records no accuracy" in run(f"{LABELLED} --baseline none.json").stdout
    line = "check m.tflite --board host --baseline b.json"
    assert "measured on other data" in run(f"{line} --data other.npz").stdout
    assert "no labelled data" in run(line).stdout
    assert "labelled" in fields(f"{line} --max-accuracy-fall 1", 2)["error"]["message"]


def test_a_fall_in_accuracy_fails_across_a_change_of_how_the_data_is_seen():
    b = Builder(0)
    image = b.input((1, 4, 4, 1), quantization=(1 / 128, 0))
    Path("m.tflite").write_bytes(b.build(b.dense(b.flatten(image), 4)))
    x = np.random.default_rng(0).integers(0, 256, (40, 8, 8, 1), np.uint8)
    options = tinykiln.ConvertOptions(camera="8x8:grey", input_range=(-1, 1))
    seen = tinykiln.load_model("m.tflite", x, options)
    reference = Reference(seen.graph)
    (output,) = seen.graph.outputs.values()
    y = [reference.run(sample.inputs)[output].argmax() for sample in seen.samples(40)]
    np.savez("d.npz", x=x, y=y)
    line = f"{LABELLED} --camera 8x8:grey --input-range=-1:1"
    assert fields(f"{line} --save b.json")["int8_accuracy"]["share"] == 1
    report = fields(f"{line} --crop 4x4+0+0 --baseline b.json", status=1)
    assert "fallen from 100.0%" in report["error"]["message"]


def test_an_update_without_data_keeps_the_accuracy_to_beat():
    fields(f"{ROLLING} --board host --data d.npz")
    Path("m.tflite").write_bytes(classifier(1))
    fields(f"{ROLLING} --board host")
    fields(f"{ROLLING} --board host --data d.npz", status=1)


def test_python_checks_a_project_and_moves_its_baseline_on():
    keys = 'model = "m.tflite"\ndata = "d.npz"\nboard = "host"\nbaseline = "b.json"\nmax_growth = 0'
    Path("tinykiln.toml").write_text(keys)
    project = tinykiln.load_project()
    assert project.report(update_baseline=True).passed
    before = Path("b.json").read_bytes()
    Path("m.tflite").write_bytes(classifier(1))
    assert not project.report(update_baseline=True).passed
    assert Path("b.json").read_bytes() == before


def test_a_baseline_of_the_first_release_keeps_its_board_when_another_is_added():
    first_release = Path(__file__).parents[1] / "reports/format_1.json"
    Path("b.json").write_bytes(first_release.read_bytes())
    fields(f"{ROLLING} --board host --data d.npz")
    assert read_baseline(Path("b.json"))["atmega328p"] == read_baseline(first_release)["atmega328p"]
