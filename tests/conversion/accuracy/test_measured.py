import numpy as np
import pytest

from tests.support.builder import Builder
from tests.support.commands import run
from tests.support.firmware import small_cnn
from tinykiln import ConvertOptions, InputError, load_model
from tinykiln.accuracy import AccuracyError
from tinykiln.model.graph import parse
from tinykiln.model.reference import Reference


def outputs_of(content, inputs):
    graph = parse(content)
    [output] = graph.outputs.values()
    return np.concatenate([Reference(graph).run([row])[output] for row in inputs])


@pytest.fixture
def labelled(tmp_path, monkeypatch):
    """Writes m.tflite, and gives 20 samples of which it gets 15 right."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.tflite").write_bytes(small_cnn())
    x = np.random.default_rng(0).integers(-128, 128, (20, 12, 12, 1), np.int8)
    y = outputs_of(small_cnn(), x).argmax(axis=1)
    y[:5] = (y[:5] + 1) % 5
    return x, y


def test_an_int8_model_has_an_accuracy_and_names_the_data_that_it_is_of(labelled):
    x, y = labelled
    accuracy = load_model("m.tflite", labelled).accuracy
    assert (accuracy.correct, accuracy.samples, accuracy.share) == (15, 20, 0.75)
    same = load_model("m.tflite", (x.copy(), y.astype(np.uint8))).accuracy
    assert (same.correct, same.data) == (accuracy.correct, accuracy.data)
    for other in ((x, y[::-1]), (x // 2, y)):
        assert load_model("m.tflite", other).accuracy.data != accuracy.data


def test_the_floor_holds_for_a_file_and_for_a_loaded_model(labelled):
    model = load_model("m.tflite", labelled, ConvertOptions(min_accuracy=75))
    with pytest.raises(AccuracyError, match=r"gets 75\.0% right") as failure:
        load_model(model, options=ConvertOptions(min_accuracy=76, accept=["all"]))
    assert failure.value.accuracy == model.accuracy


@pytest.mark.parametrize(
    "command", ["convert -o out.tflite", "export --cpu cortex-m4 -o out", "check --board stm32f7"]
)
def test_any_command_fails_under_the_floor_and_writes_nothing(labelled, tmp_path, command):
    np.savez("data.npz", x=labelled[0], y=labelled[1])
    result = run(f"{command} m.tflite --data data.npz --min-accuracy 80", status=1)
    assert "--min-accuracy is 80%" in result.stderr
    assert not list(tmp_path.glob("out*"))


def test_a_floor_without_usable_labels_is_refused(labelled, caplog):
    x, y = labelled
    for data in (None, x, (x, y + 5)):
        with pytest.raises(InputError, match="needs labelled samples"):
            load_model("m.tflite", data, ConvertOptions(min_accuracy=0))
    assert "are not used: they do not fit the 5 classes" in caplog.text


def test_a_mask_is_scored_pixel_by_pixel(tmp_path):
    b = Builder()
    content = b.build(b.softmax(b.input((1, 4, 4, 3))))
    (tmp_path / "m.tflite").write_bytes(content)
    x = np.random.default_rng(0).integers(-128, 128, (5, 4, 4, 3), np.int8)
    masks = outputs_of(content, x).argmax(axis=-1)
    masks[0] = (masks[0] + 1) % 3
    accuracy = load_model(tmp_path / "m.tflite", (x, masks)).accuracy
    assert (accuracy.correct, accuracy.total, accuracy.samples) == (64, 80, 5)
