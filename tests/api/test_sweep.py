from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
import soundfile

import tinykiln
from tests.support.builder import Builder
from tests.support.commands import fields, run
from tinykiln import ConvertOptions, InputError, MonitorOptions
from tinykiln.conversion.samples import sample_of

RATE = 8000
#: A step of the input is a step of probability.
AS_PROBABILITY = {"input_scale": 1 / 256}
#: A beep is longer than the window, and so than the default quiet period.
ONCE_A_BEEP = MonitorOptions(quiet_period=10)


def loudest(path, shape, quantization):
    """A model whose one score is the greatest value in its window."""
    b = Builder()
    x = b.flatten(b.input(shape, quantization=quantization))
    path.write_bytes(b.build(b.move("REDUCE_MAX", [x, b.constant([1])], (1, 1), keep_dims=True)))
    return path


@pytest.fixture
def knocks(tmp_path):
    """The model, and an hour of readings at 1 Hz with three knocks and two bumps."""
    values = np.zeros((3600, 2), int)
    labels = np.full(3600, "idle", "U5")
    for start, height in ((100, 250), (1000, 200), (3596, 100)):
        values[start + 1, 0] = height
        labels[start : start + 4] = "knock"
    values[[500, 2000], 1] = 150, 60
    lines = (f"{a},{b},{label}\n" for (a, b), label in zip(values, labels, strict=True))
    (tmp_path / "log.csv").write_text("a,b,label\n" + "".join(lines))
    path = loudest(tmp_path / "m.tflite", (1, 4, 2), (1 / 256, -128))
    model = tinykiln.load_model(path, None, ConvertOptions(stride=1, **AS_PROBABILITY))
    return model, tmp_path / "log.csv"


@pytest.fixture
def beeps(tmp_path):
    """The model, and a folder with 20 s of sound that has beeps at 0, 5 and 12 s."""
    time = np.arange(20 * RATE) / RATE
    beeping = sum((start <= time) & (time < start + 0.25) for start in (0, 5, 12))
    (tmp_path / "sound").mkdir()
    soundfile.write(tmp_path / "sound/room.wav", 0.5 * beeping * np.sin(6000 * time), RATE)
    path = loudest(tmp_path / "m.tflite", (1, 10, 8), (0.1, -128))
    options = ConvertOptions(features="logmel", sample_rate=RATE)
    return tinykiln.load_model(path, None, options), tmp_path / "sound"


def errors(sweep, threshold):
    [point] = (each for each in sweep.points if each.threshold == threshold)
    return point.misses, point.false_alarms


def test_each_threshold_gets_its_misses_and_false_alarms(knocks):
    sweep = tinykiln.sweep_thresholds(*knocks, rate=1, settings=MonitorOptions(threshold=0.55))
    found = {each: errors(sweep, each) for each in (0.2, 0.3, 0.55, 0.6, 0.8, 0.99)}
    assert found == {0.2: (0, 2), 0.3: (0, 1), 0.55: (1, 1), 0.6: (1, 0), 0.8: (2, 0), 0.99: (3, 0)}
    # Each knock takes 4 s and stays 4 s more in the window, but for the last, which ends the log.
    assert (sweep.points[0].events, sweep.points[0].hours) == (3, pytest.approx(3580 / 3600))


def test_the_suggested_threshold_makes_the_fewest_mistakes(knocks):
    sweep = tinykiln.sweep_thresholds(*knocks, rate=1)
    # At 0.3 there is one mistake too, but that is a false alarm.
    assert (sweep.suggested.threshold, *errors(sweep, 0.6)) == (0.6, 1, 0)
    finding_nothing = tuple(point for point in sweep.points if point.misses == point.events)
    assert finding_nothing and replace(sweep, points=finding_nothing).suggested is None


def test_without_a_quiet_period_one_bump_is_a_false_alarm_in_every_window(knocks):
    sweep = tinykiln.sweep_thresholds(*knocks, rate=1, settings=MonitorOptions(quiet_period=0))
    assert errors(sweep, 0.3) == (0, 4)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("room.txt", "0.000000\t0.250000\tbeep\n\\\t900.0\t1000.0\n5.0\t5.2\tbeep\n9\t9.5\tbeep\n"),
        ("room.TXT", "0\t0,25\t\r\n5\t5,2\t\r\n9\t9,5\t\r\n"),
        ("room.csv", "Room\n\nLabel;End (s);Start (s)\nb;0,25;0\nnoise;13;12\nb;9,5;9\nb;5,2;5\n"),
        ("room.wav.csv", "\ufeffonset,duration,class\n0,0.25,1\n5,0.2,1\n9,0.5,1\n"),
    ],
)
def test_a_label_file_gives_the_events_of_the_sound_beside_it(beeps, name, text):
    model, folder = beeps
    (folder / name).write_text(text, encoding="utf-8")
    assert errors(tinykiln.sweep_thresholds(model, folder, settings=ONCE_A_BEEP), 0.5) == (1, 1)


def test_a_clip_in_a_folder_of_its_class_is_one_event_however_short(beeps):
    model, folder = beeps
    for name in ("background", "beep"):
        (folder / name).mkdir()
    (folder / "room.wav").rename(folder / "background/room.wav")
    soundfile.write(folder / "beep/short.wav", 0.5 * np.sin(np.arange(800)), RATE)
    sweep = tinykiln.sweep_thresholds(model, folder, settings=ONCE_A_BEEP)
    assert (sweep.points[0].events, errors(sweep, 0.5)) == (1, (0, 3))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0\t250\tbeep\n", "line 1 ends at 250, and the sound lasts 20.0 s"),
        ("1\t2\tbeep\n5\t4\tbeep\n", "line 2 has no start and later end"),
        ("1\t2\tbeep\n4\t5\tcough\n", "not a class of the model"),
    ],
)
def test_labels_that_would_mislead_are_refused(beeps, text, cause):
    model, folder = beeps
    (folder / "room.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        tinykiln.sweep_thresholds(model, folder)


def test_an_hourly_rate_needs_the_rate_of_the_readings(knocks):
    with pytest.raises(InputError, match="rate of the recordings"):
        tinykiln.sweep_thresholds(*knocks)


def test_an_autoencoder_gets_thresholds_that_part_its_normal_scores_from_its_faults(tmp_path):
    b = Builder()
    x = b.input((1, 4, 2), quantization=(0.1, 0))
    (tmp_path / "m.tflite").write_bytes(b.build(b.move("RELU", [x], x.shape)))
    frames = np.random.default_rng(0).integers(-10, 0, (200, 4, 2), np.int8)
    labels = np.arange(200) % 50 == 7
    frames[labels] = -100
    data = (frames, labels.astype(int))
    sweep = tinykiln.sweep_thresholds(tmp_path / "m.tflite", data, rate=10)
    found = [(point.misses, point.false_alarms) for point in sweep.points]
    assert found[0][1] > 50
    assert (0, 0) in found

    settings = MonitorOptions(threshold=sweep.points[found.index((0, 0))].threshold)
    watched = tinykiln.watch(
        tmp_path / "m.tflite", "atmega328p", data=frames[:9], settings=settings, emulate=True
    )
    assert (watched.passed, watched.behaviours) == (True, [(7, "anomaly")])
    assert watched.reports[7].score == pytest.approx(100)


def test_a_board_hears_a_whole_recording_as_the_host_does(beeps):
    model, folder = beeps
    watched = tinykiln.watch(model, "host", data=folder, settings=MonitorOptions(threshold=0.5))
    assert watched.passed
    assert len(watched.behaviours) >= 3


def test_the_command_prints_json_and_plots_over_no_file_but_its_own(knocks, tmp_path):
    plot = tmp_path / "<a&b>.svg"
    log = knocks[1].rename(tmp_path / "<&>.csv")
    command = f"monitor {tmp_path}/m.tflite --stride 1 --input-scale 1/256"
    command += f" --recordings {log} --rate 1 --plot {plot}"
    for _ in range(2):
        point = fields(command)["thresholds"][1]
    assert (point["threshold"], point["missed_share"], point["false_alarms"]) == (0.2, 0, 2)
    assert len(ElementTree.parse(plot).findall(".//{*}circle")) == 22
    plot.write_text("mine")
    run(command, status=2)
    assert plot.read_text() == "mine"


def test_a_vibration_log_has_its_own_labels_and_gravity_is_no_blow(tmp_path):
    values = np.tile([0, 0, 16384], (3000, 1))
    labels = np.full(3000, "idle", "U5")
    for start in (1000, 2900):
        values[start : start + 100, 1] = 9000 * np.sin(2.5 * np.arange(100))
        labels[start : start + 100] = "shake"
    lines = (f"{x},{y},{z},{label}\n" for (x, y, z), label in zip(values, labels, strict=True))
    (tmp_path / "log.csv").write_text("x,y,z,label\n" + "".join(lines))
    path = loudest(tmp_path / "m.tflite", (1, 2, 12), (0.1, -128))
    options = ConvertOptions(features="spectrum", sample_rate=100)
    model = tinykiln.load_model(path, tmp_path / "log.csv", options)
    assert tinykiln.sweep_thresholds(model, tmp_path / "log.csv").points[0].events == 2
    # The window reaches past both ends of a short clip.
    clip = sample_of(values[:40].astype(np.int16), model.graph)
    assert set(clip.raw[2::3]) == {16384}
