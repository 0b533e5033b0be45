"""The options and the record of a model that takes a stream, and the raw values of its samples."""

import zipfile
from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import tinykiln
from tests.support.builder import Builder
from tinykiln import ConvertOptions, InputError
from tinykiln.conversion.int8_inputs import with_options
from tinykiln.conversion.quantize import feed
from tinykiln.conversion.samples import Preprocessing, Record, Windowing, sample_of, stream_samples
from tinykiln.conversion.training_record import TrainingRecord, recall
from tinykiln.features.settings import FrontEnd
from tinykiln.model.graph import parse

PCM = np.random.default_rng(0).integers(-9000, 9000, (3, 2000)).astype(np.int16)


@pytest.fixture
def load(tmp_path):
    def load(shape, data=None, **options):
        b = Builder()
        x = b.input((1, *shape), quantization=(1 / 8, -128), name="x")
        (tmp_path / "m.tflite").write_bytes(b.build(b.softmax(b.dense(b.flatten(x), 2))))
        return tinykiln.load_model(tmp_path / "m.tflite", data, ConvertOptions(**options))

    return load


@pytest.fixture
def log(tmp_path):
    rows = np.random.default_rng(0).uniform(0, 4, (6, 40, 3)).round(2)
    blocks = [
        "".join(f"{x},{y},{z},{'ab'[number % 2]}\n" for x, y, z in block)
        for number, block in enumerate(rows)
    ]
    (tmp_path / "log.csv").write_text("x,y,z,label\n" + "\n".join(blocks))
    return tmp_path / "log.csv"


@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        ((8, 10, 1), {"features": "mfcc"}, Windowing(10, 2, FrontEnd.of("mfcc", bands=10))),
        ((80,), {"features": "logmel", "stride": 7}, Windowing(40, 7, FrontEnd.of("logmel"))),
        (
            (80,),
            {"features": "logmel", "input_shape": (8, 10), "sample_rate": 8000, "hop": 10},
            Windowing(10, 2, FrontEnd("logmel", 8000, 240, 80, 10)),
        ),
        ((8, 3), {"stride": 2}, Windowing(3, 2, decimals=True)),
        ((24,), {"stride": 2, "input_scale": (0.001, 0.002, 0.003)}, Windowing(3, 2)),
    ],
)
def test_a_model_from_elsewhere_takes_its_windows_from_the_options(load, shape, options, expected):
    assert Record.of(load(shape, **options).graph).window == expected


def test_a_model_with_none_of_the_options_records_no_window(load, log):
    model = load((8, 3), log)
    assert Record.KEY not in model.graph.metadata
    assert next(model.samples(1)).raw is None
    assert b"window" not in Record().encode()


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((8, 10), {"hop": 10}, "needs --features"),
        ((8, 10), {"stride": 0}, "--stride runs from 1"),
        ((50,), {"features": "logmel"}, "not a whole number of rows of 40"),
        ((24,), {"stride": 2}, "length of a reading is unknown"),
        ((8, 10), {"features": "logmel", "input_scale": 2}, "features as they are"),
        ((2, 3), {"stride": 1, "input_scale": (1, 2, 3, 4, 5, 6)}, "a reading has 3 channels"),
        ((8, 3), {"class_names": ("a", "b", "c")}, "the model has 2 classes"),
    ],
)
def test_options_that_do_not_suit_the_model_are_refused(load, shape, options, message):
    with pytest.raises(InputError, match=message):
        load(shape, **options)


def test_a_recorded_front_end_may_be_repeated_and_not_changed(load):
    options = {"features": "logmel", "sample_rate": 22050, "frame": 25}
    graph = load((8, 10), **options).graph
    for same in ({}, options, {"frame": 25}, {"hop": 20}):
        assert with_options(graph, ConvertOptions(**same), "m") is graph
    assert Record.of(with_options(graph, ConvertOptions(stride=5), "m")).window.stride == 5
    for other in ({"features": "mfcc"}, {"sample_rate": 16000}, {"hop": 10}):
        with pytest.raises(InputError, match="records another front end"):
            with_options(graph, ConvertOptions(**other), "m")


@pytest.mark.parametrize(
    "window",
    [
        '{"width":0,"stride":1}',
        '{"width":3,"stride":1}',
        '{"width":2,"stride":0}',
        '{"width":2,"stride":1,"front_end":{"kind":"logmel","sample_rate":1,"frame":1,"hop":1,'
        '"bands":2}}',
    ],
)
def test_a_window_that_makes_no_sense_is_damage(window):
    b = Builder()
    graph = parse(b.build(b.dense(b.input((1, 4)), 2)))
    with pytest.raises(InputError, match="metadata is corrupt"):
        Record.of(replace(graph, metadata={Record.KEY: b'{"window":%s}' % window.encode()}))


@pytest.mark.parametrize("kind", ["sound", "log"])
def test_pushing_the_raw_values_of_a_sample_gives_its_input(load, log, kind):
    if kind == "sound":
        model = load((5, 10), PCM, features="logmel")
    else:
        model = load((24,), log, stride=3, input_scale=(1, 2, 3))
    samples = list(model.samples(3))
    assert len(samples) == 3
    for sample in samples:
        [pushed] = stream_samples(sample.raw, model.graph)
        assert sample.first
        assert len(np.unique(sample.inputs[0])) > 4
        assert pushed.inputs[0].tolist() == sample.inputs[0].tolist()
        assert sample_of(sample.raw, model.graph).inputs[0].tolist() == sample.inputs[0].tolist()


def test_random_samples_are_one_stream(load):
    model = load((5, 10), features="logmel", stride=2)
    samples = list(model.samples(3))
    assert [(each.first, len(each.raw)) for each in samples] == [
        (True, 480 + 4 * 320),
        (False, 640),
        (False, 640),
    ]
    assert samples[1].inputs[0][0, :3].tolist() == samples[0].inputs[0][0, 2:].tolist()


def test_calibration_and_measuring_share_no_recording(load, log):
    dataset = load((8, 3), log, stride=1).dataset
    calibration, evaluation, held_out = feed.split_samples(dataset, None, 1000)
    assert held_out
    for recording in dataset.recordings:
        assert set(recording).isdisjoint(calibration.indices) != set(recording).isdisjoint(
            evaluation.indices
        )


def test_recordings_are_given_uncut_with_a_label_for_each_line(load, log):
    model = load((8, 3), log, stride=1, class_names=("b", "a"))
    first, second, *_ = model.recordings()
    assert first.values.shape == (40, 3)
    assert [second.classes[label] for label in second.labels] == ["b"] * 40
    assert model.dataset.label(0) == 1


def test_convert_records_the_options_in_a_model_from_elsewhere_and_keeps_its_bytes(load, tmp_path):
    original = load((5, 10)).graph.source
    options = ConvertOptions(features="mfcc", class_names=("off", "on"))
    tinykiln.convert(tmp_path / "m.tflite", None, tmp_path / "a.tflite", options)
    tinykiln.convert(tmp_path / "a.tflite", None, tmp_path / "b.tflite", ConvertOptions(stride=4))

    graph = tinykiln.load_model(tmp_path / "b.tflite").graph
    assert Record.of(graph).window == Windowing(10, 4, FrontEnd.of("mfcc", bands=10))
    assert Record.of(graph).classes == ("off", "on")
    assert graph.source.index(original) % 16 == 0
    Interpreter(model_content=graph.source).allocate_tensors()
    with pytest.raises(InputError, match="is not a model that tinykiln converted"):
        tinykiln.convert(tmp_path / "m.tflite", None, tmp_path / "m.tflite", options)


def test_the_record_of_a_model_that_an_earlier_release_trained_still_opens(tmp_path):
    with zipfile.ZipFile(tmp_path / "old.keras", "w") as archive:
        archive.writestr(
            "tinykiln.json",
            '{"preprocessing":{"scale":[0.5],"offset":[0.0],"eight_bit":false,"stated":null},'
            '"headings":["a","b"]}',
        )
    expected = TrainingRecord(Preprocessing((0.5,)), ("a", "b"))
    assert recall(tmp_path / "old.keras") == expected


def test_a_project_file_gives_the_options_with_or_without_their_units(load, tmp_path):
    load((5, 10))
    (tmp_path / "tinykiln.toml").write_text(
        'model = "m.tflite"\nfeatures = "MFCC"\nsample-rate = "8 kHz"\nframe = "32ms"\n'
        'hop = 12.5\nstride = 3\nclass_names = ["off", "on"]\n'
    )
    record = Record.of(tinykiln.load_project(tmp_path / "tinykiln.toml").load_model().graph)
    assert record.window == Windowing(10, 3, FrontEnd("mfcc", 8000, 256, 100, 10))
    assert record.classes == ("off", "on")


@pytest.mark.parametrize(
    ("kind", "low", "high"),
    [("logmel", -80, 0), ("logmel", -14, 5), ("logmel", 0, 1), ("mfcc", -123, 26)],
)
def test_a_model_that_was_calibrated_on_other_features_is_refused(tmp_path, kind, low, high):
    b = Builder()
    scale = (high - low) / 255
    x = b.input((1, 5, 10), quantization=(scale, round(-128 - low / scale)))
    path = tmp_path / "m.tflite"
    path.write_bytes(b.build(b.dense(b.flatten(x), 2)))
    with pytest.raises(tinykiln.GateError, match="trained on other features"):
        tinykiln.load_model(path, options=ConvertOptions(features=kind))
    assert tinykiln.load_model(path, options=ConvertOptions(features=kind, accept=("range",)))


def test_a_front_end_is_doubted_until_the_model_records_it(load, caplog):
    graph = load((5, 10), features="logmel").graph
    assert "does not record what features" in caplog.text
    caplog.clear()
    with_options(graph, ConvertOptions(features="logmel"), "m")
    assert not caplog.text
