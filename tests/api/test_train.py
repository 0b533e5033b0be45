from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tinykiln
from tests.support.applications import one_tensorflow, stripes  # noqa: F401
from tinykiln.apps.training import TrainingData, archive
from tinykiln.apps.training.loop import Trainer
from tinykiln.apps.training.scaling import unit_inputs
from tinykiln.apps.zoo.quiet import keras
from tinykiln.conversion.samples import DataSource, Preprocessing, Record

pytestmark = pytest.mark.usefixtures("one_tensorflow")

OPTIONS = tinykiln.TrainOptions(epochs=4, learning_rate=0.01, batch_size=8)
RANGE = tinykiln.ConvertOptions(input_range=(0, 1))


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keras.utils.set_random_seed(0)
    layers = keras.layers.Flatten(), keras.layers.Dropout(0.2, seed=1), keras.layers.Dense(3)
    keras.Sequential([keras.Input((8, 8, 3)), *layers]).save("m.keras")


def train(output="out.keras"):
    images, labels = stripes(classes=3)
    data = images, np.array(["ant", "bee", "cat"])[labels]
    return tinykiln.train("m.keras", data, output, options=OPTIONS, conversion=RANGE)


def test_an_interrupted_run_carries_on_to_the_same_model_which_flashes(monkeypatch, tmp_path):
    whole, epoch, begun = train(None), Trainer._epoch, []

    def interrupted_once(trainer, number):
        begun.append(number)
        if len(begun) == 3:
            raise KeyboardInterrupt
        return epoch(trainer, number)

    monkeypatch.setenv("TINYKILN_CACHE", str(tmp_path / "another"))
    monkeypatch.setattr(Trainer, "_epoch", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        train()
    assert not Path("out.keras").exists()
    resumed = train()
    assert begun == [1, 2, 3, 3, 4]
    assert resumed.epochs == whole.epochs
    np.testing.assert_equal(
        keras.saving.load_model("out.keras").get_weights(), whole.keras.get_weights()
    )

    scores = resumed.model.report.classification
    assert scores.classes == ("ant", "bee", "cat")
    assert scores.float_confusion == scores.int8_confusion == ((2, 0, 0), (0, 2, 0), (0, 0, 2))
    assert tinykiln.flash("out.tflite", "host", data=stripes()[0], samples=2).passed

    Path("out.keras").unlink()
    with pytest.raises(tinykiln.InputError, match="did not come from"):
        train()


def test_a_trained_model_keeps_its_scaling_and_takes_no_other():
    trained = train()
    images, _ = stripes(classes=3)
    for model, options in (("out.keras", None), ("out.keras", RANGE), (trained.keras, None)):
        graph = tinykiln.load_model(model, images, options).graph
        assert Record.of(graph).preprocessing == Record.of(trained.model.graph).preprocessing
    with pytest.raises(tinykiln.InputError, match="records other preprocessing"):
        tinykiln.load_model("out.keras", images, tinykiln.ConvertOptions(input_range=(-1, 1)))
    with pytest.raises(tinykiln.InputError, match="not whole numbers"):
        tinykiln.load_model("out.keras", images / 255)

    again = tinykiln.train("out.keras", stripes(classes=3), options=replace(OPTIONS, epochs=1))
    assert Record.of(again.model.graph).preprocessing == Record.of(graph).preprocessing


def test_both_files_keep_the_camera_that_a_model_was_trained_for():
    data = stripes(classes=3)
    options = replace(OPTIONS, epochs=1)
    camera = replace(RANGE, camera="16x12:rgb565be", crop="10x10")
    first = tinykiln.train("m.keras", data, "one.keras", options=options, conversion=camera)
    assert str(first.model.camera.crop) == "10x10+3+1"
    tinykiln.train("one.keras", data, "two.keras", options=options)
    assert tinykiln.load_model("two.tflite").camera == first.model.camera
    assert tinykiln.load_model("two.keras", data).camera == first.model.camera


def test_a_model_reads_later_tables_by_the_headings_that_it_was_trained_on():
    values = np.random.default_rng(0).normal(size=(120, 2))
    table = np.column_stack([values, values[:, 0] > 0])
    np.savetxt("first.csv", table, delimiter=",", header="volts,amps,label")
    np.savetxt("later.csv", table[:, ::-1], delimiter=",", header="label,amps,volts")
    network = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, "softmax")])
    network.save("plain.keras")
    lenient = tinykiln.ConvertOptions(accept=("all",))
    tinykiln.convert("plain.keras", "first.csv", "plain.tflite", lenient)
    options = replace(OPTIONS, epochs=1)
    tinykiln.train(network, "first.csv", "out.keras", options=options, conversion=lenient)
    for model in (
        tinykiln.load_model("plain.tflite", "later.csv"),
        tinykiln.load_model("out.tflite", "later.csv"),
        tinykiln.load_model("out.keras", "later.csv", lenient),
    ):
        np.testing.assert_allclose(model.dataset[0][0], values[0], rtol=1e-6)


class Gain(keras.layers.Layer):
    factor = 1.0

    def call(self, x):
        return x * self.factor


def test_a_checkpoint_is_resumed_only_if_it_is_whole_and_nothing_has_changed(
    monkeypatch, tmp_path, caplog
):
    monkeypatch.setenv("TINYKILN_CACHE", str(tmp_path / "cache"))
    caplog.set_level("INFO", "tinykiln")
    options = replace(OPTIONS, epochs=1)
    data = TrainingData.of(DataSource.of(stripes(classes=3)), {"x": (8, 8, 3)}, [(3,)], options)
    saved = keras.saving.load_model("m.keras")
    keras.Sequential([keras.Input((8, 8, 3)), Gain(), saved]).save("custom.keras")

    def resumes():
        caplog.clear()
        model = keras.saving.load_model("custom.keras", {"Gain": Gain})
        Trainer(model, data, Preprocessing.of_range(0, 1), options).run()
        return "carrying on" in caplog.text

    assert [resumes(), resumes()] == [False, True]
    [checkpoint] = (tmp_path / "cache" / "training").iterdir()
    checkpoint.write_bytes(checkpoint.read_bytes()[:-1])
    assert not resumes()
    monkeypatch.setattr(Gain, "factor", 2.0)
    assert not resumes()


def test_raw_pixels_train_at_unit_scale_and_the_model_still_takes_them_raw():
    model, images = tinykiln.Variant("posture", 0.1, (16, 16, 3), 2).build(), stripes(side=16)[0]
    for _ in ("untrained", "trained"):
        before = model(images)
        with unit_inputs(model, Preprocessing(), images) as step:
            assert 0.5 < step(images).max() <= 1
            start = model(step(images))
            model(step(images), training=True)
            end = model(step(images))
        np.testing.assert_allclose(model(images), end, 1e-5)
    np.testing.assert_allclose(start, before, 1e-5)


@pytest.mark.parametrize("name", ["out.keras", "out.tflite"])
def test_a_file_from_elsewhere_is_never_replaced(name):
    Path(name).write_bytes(theirs := Path("m.keras").read_bytes())
    with pytest.raises(tinykiln.InputError, match=f"{name} exists"):
        train()
    assert Path(name).read_bytes() == theirs


def test_an_untrained_model_never_replaces_a_trained_one():
    archive.save(keras.saving.load_model("m.keras"), Path("out.keras"), trained=True)
    with pytest.raises(tinykiln.InputError, match="holds a trained model"):
        tinykiln.fit("posture", (32, 32, 3), 2, "stm32f7", "out.keras")


def test_a_run_that_diverges_says_so_and_writes_nothing():
    images, labels = stripes(classes=3)
    options = tinykiln.TrainOptions(optimizer="sgd", learning_rate=10)
    with pytest.raises(tinykiln.GateError, match="diverged"):
        tinykiln.train("m.keras", (images * 1e30, labels), "out.keras", options=options)
    assert not Path("out.keras").exists()
