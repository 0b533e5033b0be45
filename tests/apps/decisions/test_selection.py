from dataclasses import replace

import numpy as np
import pytest

from tests.support.builder import Builder
from tests.support.monitors import graph_of, in_c, random_frames
from tinykiln import InputError
from tinykiln.apps.decisions import Monitor, MonitorOptions
from tinykiln.apps.decisions.anomaly import is_autoencoder
from tinykiln.conversion.samples import Record
from tinykiln.model.graph import Graph, parse

PROBABILITY = (1 / 256, -128)


def classifier(*names, size=None, quantization=PROBABILITY):
    graph = graph_of((4,), (size or len(names),), quantization=quantization)
    return replace(graph, metadata={Record.KEY: Record(classes=names).encode()})


def autoencoder(taken=(0.05, 3), given=(0.04, -7), shape=(1, 6, 5)):
    b = Builder()
    x, y = (b.tensor(shape, quantization=each) for each in (taken, given))
    return Graph((), {"x": x}, {"y": y}, b"")


def frames_of(*probabilities):
    values = np.minimum(np.round(np.array(probabilities) * 256) - 128, 127).astype(np.int8)
    return [[np.atleast_1d(each)] for each in values]


def behaviours(graph, frames, **options):
    return [report.behaviour for report in Monitor.of(graph, MonitorOptions(**options)).run(frames)]


def test_a_word_is_reported_once_when_its_mean_score_reaches_the_threshold():
    yes = [0, 1, 0, 0, 0.75, 0.75, 0.75, 1, 1, 0.5, 1, 1]
    frames = frames_of(*[(1 - each, each) for each in yes])
    found = behaviours(
        classifier("_silence_", "yes"), frames, threshold=0.75, smoothing=2, quiet_period=5
    )
    assert found == [None] * 5 + [1] + [None] * 5 + [1]


def test_a_threshold_under_a_half_is_not_hidden_by_the_background():
    graph = classifier("Background Noise", "go", "stop")
    assert behaviours(graph, frames_of((0.6, 0.1, 0.3)), threshold=0.25) == [2]
    assert behaviours(graph, frames_of((0.6, 0.1, 0.3)), threshold=0.25, background=["none"]) == [0]


def test_one_score_detects_whichever_class_is_not_background():
    frames = frames_of(0.1, 0.9, 1)
    assert behaviours(classifier(size=1), frames, threshold=0.8) == [None, 1, 1]
    assert behaviours(classifier(size=1), frames, threshold=1) == [None, None, 1]
    assert behaviours(classifier("hey", "other", size=1), frames, threshold=0.8) == [0, None, None]


def test_frames_below_the_threshold_take_their_place_in_the_window():
    frames = frames_of(0, 0, 1, 0, 1, 1, 1, 0, 0, 1, 1)
    found = behaviours(classifier(size=1), frames, threshold=0.5, lengths=3, window=4)
    assert [frame for frame, each in enumerate(found) if each is not None] == [5]


@pytest.mark.parametrize("size", [1, 2, 7])
def test_the_threshold_is_a_probability_even_for_logits(size):
    graph = classifier(size=size, quantization=(0.06, 11))
    frames = random_frames(graph, np.random.default_rng(size), 50)
    monitor = Monitor.of(graph, MonitorOptions(threshold=0.5, background=["none"]))
    for [logits], report in zip(frames, monitor.run(frames), strict=True):
        powers = np.exp(0.06 * (logits.ravel() - 11.0))
        powers = np.append(powers, 1) if size == 1 else powers
        assert report.score == pytest.approx(powers.max() / powers.sum(), abs=1.1 / 256)


@pytest.mark.parametrize("given", [(0.04, -7), (0.5, -128), (0.001, 127)])
def test_the_anomaly_score_is_the_mean_squared_error(given):
    graph = autoencoder(given=given)
    y, x = np.random.default_rng(0).integers(-128, 128, (2, 30), np.int8)
    [report] = Monitor.of(graph, MonitorOptions(threshold=0.1)).run([[y, x]])
    error = np.mean((given[0] * (y - float(given[1])) - 0.05 * (x - 3.0)) ** 2)
    assert (report.behaviour, report.score) == (1, pytest.approx(error, rel=1e-3))


@pytest.mark.parametrize("seed", range(12))
def test_c_decides_as_the_reference_does(seed, tmp_path):
    random = np.random.default_rng(seed)
    options = MonitorOptions(
        threshold=random.uniform(0.2, 0.5),
        smoothing=(1, 2, 5)[seed % 3],
        lengths=int(random.integers(1, 3)),
        quiet_period=int(random.integers(0, 4)),
    )
    if seed < 10:
        quantization = (PROBABILITY, (0.07, 5))[seed % 2]
        names = ("a", "noise", "b") if seed % 4 < 2 else ()
        graph = classifier(*names, size=len(names) or 1, quantization=quantization)
        frames = random_frames(graph, random, 200)
        if seed >= 8:
            options = replace(options, threshold=None)
    else:
        graph = autoencoder((0.05, 127), (0.05, -128))
        frames = list(random.integers(-128, 128, (200, 2, 30), np.int8))
        frames += [np.int8([[127] * 30, [-128] * 30])] * 300
        options = replace(options, threshold=200, smoothing=(1, 255)[seed % 2])
    monitor = Monitor.of(graph, options)
    expected = list(monitor.run(frames))
    assert len({report.behaviour for report in expected}) > 1
    assert in_c(monitor, frames, tmp_path) == expected


def test_a_uint8_score_is_read_as_one(tmp_path):
    graph = classifier(size=1, quantization=(1 / 256, 0))
    graph = replace(graph, outputs={"y": replace(graph.outputs["0"], dtype=np.dtype(np.uint8))})
    monitor = Monitor.of(graph, MonitorOptions(threshold=0.75))
    frames = [[np.uint8([value])] for value in (0, 191, 192, 255)]
    assert [report.behaviour for report in in_c(monitor, frames, tmp_path)] == [None, None, 1, 1]
    assert in_c(monitor, frames, tmp_path) == list(monitor.run(frames))


@pytest.mark.parametrize(("hidden", "wanted"), [(2, True), (16, False)])
def test_only_a_bottleneck_makes_a_vector_of_the_inputs_size_a_reconstruction(hidden, wanted):
    b = Builder()
    graph = parse(b.build(b.dense(b.dense(b.input((1, 3)), hidden), 3)))
    assert is_autoencoder(graph) == wanted


@pytest.mark.parametrize(
    ("graph", "options", "cause"),
    [
        (classifier("a", "b"), {"threshold": 80}, "a probability"),
        (classifier("a", "b"), {"threshold": float("nan")}, "a probability"),
        (classifier("a", "b"), {"smoothing": 0}, "--smoothing"),
        (classifier("a", "b"), {"background": ["a"]}, "goes with --threshold"),
        (classifier("a", "b"), {"threshold": 0.5, "background": ["c"]}, "not a class"),
        (classifier("a", "b"), {"threshold": 0.5, "background": ["A", "1"]}, "every class"),
        (classifier("a", "b"), {"score": "anomaly"}, "output of the same size"),
        (autoencoder(), {}, "needs a --threshold"),
        (autoencoder(), {"threshold": 1, "max_boxes": 2}, "this model is an autoencoder"),
    ],
)
def test_settings_that_cannot_work_are_refused(graph, options, cause):
    with pytest.raises(InputError, match=cause):
        Monitor.of(graph, MonitorOptions(**options))
