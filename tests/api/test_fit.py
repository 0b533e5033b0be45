import json
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

import tinykiln
from tests.support.applications import one_tensorflow, stripes  # noqa: F401
from tinykiln.apps.zoo import FAMILIES
from tinykiln.cli import app
from tinykiln.conversion import training_record
from tinykiln.conversion.samples import Preprocessing
from tinykiln.cpus import GENERIC
from tinykiln.engines import compile_graph

pytestmark = pytest.mark.usefixtures("one_tensorflow")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fit(line, status):
    result = CliRunner().invoke(app, f"fit {line} --json".split(), catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return json.loads(result.stdout)


def test_the_published_xception_validates_on_the_emulated_stm32f7():
    choice = tinykiln.fit("xception", (256, 144, 3), 8, "stm32f7", size=0.25)
    assert choice.chosen.keras.count_params() == 622_160
    assert tinykiln.flash(choice.model, "stm32f7", emulate=True, samples=1).passed
    steps = compile_graph(choice.model.graph, GENERIC).steps
    assert all(step.channels is None for step in steps), "random weights left dead channels"


def test_the_choice_is_the_last_that_fits_a_budget_of_ram(monkeypatch):
    few = replace(FAMILIES["posture-pooled"], sizes=(0.05, 0.15, 1))
    monkeypatch.setitem(FAMILIES, few.name, few)
    report = fit("posture-pooled --input 32x32x3 --classes 2 --max-ram 4500 -o m.keras", 0)
    rows = {row["size"]: row for row in report["candidates"]}
    chosen = report["chosen"]
    assert (chosen["measured"], report["fits"]) == ("converted", True)
    assert chosen["ram"] <= 4500 < rows[1]["ram"]
    assert chosen["size"] == 0.15
    images = np.random.default_rng(0).random((8, 32, 32, 3))
    assert tinykiln.flash("m.keras", "host", data=images, samples=1).passed


def test_the_published_posture_cnn_is_refused_with_its_dense_layer_named(tmp_path):
    report = fit("posture --size 1 --input 256x256x3 --classes 2 --board stm32f7", 1)
    assert ["98%", "dense"] in [line.split()[-2:] for line in report["error"]["evidence"]]
    assert (report["fits"], list(tmp_path.iterdir())) == (False, [])


def test_an_input_larger_than_the_ram_is_explained():
    report = fit("yolov4-tiny --input 416x416x3 --classes 2 --board stm32f7", 1)
    assert "input alone, 519,168 bytes, exceeds the RAM" in report["error"]["message"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("posture --input 32x32x3", "something to fit"),
        ("posture --input big --board stm32f7", "cannot read --input"),
        ("posture --input 32x32x3 --max-ram 50%", "no board"),
        ("posture --input 32x32x3 --board stm32f7 -o m.h5", "must end in .keras"),
        ("posture --input 32x32x3 --board stm32f7 --finalists 2", "goes with --data"),
        ("posture,yolov4-tiny --input 32x32x3 --board stm32f7", "of one kind"),
    ],
)
def test_bad_options_are_refused(line, cause):
    assert cause in fit(f"{line} --classes 2", 2)["error"]["message"]


def test_the_winner_keeps_its_scaling_and_is_held_to_the_floor(tmp_path):
    images, labels = stripes(side=16)

    def choose(labels, **conversion):
        return tinykiln.fit(
            "posture-pooled",
            (16, 16, 3),
            2,
            "stm32f7",
            "m.keras",
            size=0.1,
            data=(images, labels),
            training=tinykiln.TrainOptions(epochs=1),
            conversion=tinykiln.ConvertOptions(**conversion),
        )

    with pytest.raises(tinykiln.GateError, match="--min-accuracy is 100"):
        choose(np.sort(labels), min_accuracy=100)
    assert not list(tmp_path.iterdir())
    choose(labels, input_range=(-1, 1))
    assert training_record.recall("m.keras").preprocessing == Preprocessing.of_range(-1, 1)


def test_a_network_for_sound_must_keep_up_with_it(monkeypatch):
    monkeypatch.setitem(FAMILIES, "ds-cnn", replace(FAMILIES["ds-cnn"], sizes=(0.05, 1)))
    report = fit(
        "ds-cnn --input 20x10 --classes 3 --features mfcc --stride 1 --board nrf52840dk", 0
    )
    assert [row["fits"] for row in report["candidates"]] == [True, False]
    assert report["time"]["push"]["keeps_up"]
    assert training_record.recall("ds-cnn.keras").window.front_end.kind == "mfcc"


def test_without_data_the_input_and_the_classes_must_be_given():
    assert "--input and --classes" in fit("tcn --board stm32f7", 2)["error"]["message"]


def test_speed_is_given_up_for_flash_only_if_nothing_fits_otherwise(monkeypatch, caplog):
    def choose(sizes, max_flash=None):
        monkeypatch.setitem(FAMILIES, "ds-cnn", replace(FAMILIES["ds-cnn"], sizes=sizes))
        options = tinykiln.BuildOptions(max_flash=max_flash)
        return tinykiln.fit("ds-cnn", (8, 8), 2, "nrf52840dk", options=options).chosen

    limit = choose((0.1,)).budget.flash.used - 300
    ordinary = choose((0.04, 0.1), limit)
    assert (ordinary.variant.size, ordinary.budget.slowdown) == (0.04, 0)
    squeezed = choose((0.1, 1), limit)
    assert squeezed.variant.size == 0.1
    assert squeezed.budget.slowdown > 0
    assert "too few samples" not in caplog.text


def test_a_network_that_is_trained_for_an_uno_leaves_room_for_arduino():
    images = np.random.default_rng(0).integers(0, 256, (20, 30, 60, 1), np.uint8)
    np.savez("images.npz", x=images, y=np.arange(20) % 2)
    error = fit("posture-pooled --data images.npz --board atmega328p", 1)["error"]
    assert "1,800 bytes, exceeds the RAM of 1,792 bytes" in error["message"]
