import numpy as np
import pytest

from tests.support.monitors import graph_of, in_c, random_frames
from tinykiln import InputError
from tinykiln.apps.decisions import PIXEL, Box, Detector, Monitor, MonitorOptions, Status, Tracker


def yolo(classes=2):
    return graph_of((64, 96, 3), (2, 3, 15 + 3 * classes), (4, 6, 15 + 3 * classes))


@pytest.mark.parametrize("seed", range(8))
def test_c_finds_the_boxes_statuses_and_behaviours_that_the_reference_does(seed, tmp_path):
    random = np.random.default_rng(seed)
    heads, each, classes = random.integers(1, 4, 3).tolist()
    side = int(random.choice([48, 2040]))
    shapes = [(cells, cells // 2, each * (5 + classes)) for cells in (2, 6, 4)[:heads]]
    quantization = random.choice([0.02, 0.1, 3]), random.integers(-20, 40)
    graph = graph_of((side, side // 2, 1), *shapes, quantization=quantization)
    options = MonitorOptions(
        lengths=random.integers(1, 4, 4).tolist(),
        origin=tuple(random.uniform(0, 2047, 2)),
        epsilon=random.uniform(0.1, side / 8),
        anchors=random.uniform(1, side, (heads * each, 2)).tolist(),
        min_score=(0.25, 0, 0.5, 0.6)[seed % 4],
        max_overlap=(0.45, 0, 1)[seed % 3],
        quiet_period=seed % 3,
        max_boxes=int(random.choice([1, 5, 20])),
    )
    monitor, frames = Monitor.of(graph, options), random_frames(graph, random)
    expected = list(monitor.run(frames))
    assert any(report.boxes for report in expected)
    assert in_c(monitor, frames, tmp_path) == expected


@pytest.mark.parametrize(("size", "quantization"), [(5, (0.1, 3)), (1, (1 / 256, -128))])
def test_c_steadies_a_classifier_as_the_reference_does(size, quantization, tmp_path):
    graph = graph_of((4,), (size,), quantization=quantization)
    monitor = Monitor.of(graph, MonitorOptions(lengths=2))
    frames = random_frames(graph, np.random.default_rng(0), 100)
    expected = list(monitor.run(frames))
    assert {report.behaviour for report in expected} >= {None, 0, 1}
    assert in_c(monitor, frames, tmp_path) == expected


def test_a_box_decodes_as_yolo_defines_it():
    outputs = [np.full(each.shape, -128, np.int8) for each in yolo().outputs.values()]
    outputs[1][0, 2, 5, 14:21] = 10, -10, 5, -5, 20, -30, 30
    [box] = Detector.of(yolo())(outputs)
    sigmoid = 1 / (1 + np.exp([-1, 1, -2, -3]))
    size = np.array([37 * 96, 58 * 64]) / 416 * np.exp([0.5, -0.5])
    wanted = [16 * (5 + sigmoid[0]), 16 * (2 + sigmoid[1]), *size]
    np.testing.assert_allclose(np.array(box[:4]) / PIXEL, wanted, atol=0.1)
    assert (box.score / 2**15, box.label) == (pytest.approx(sigmoid[2] * sigmoid[3], abs=1e-3), 1)


def test_only_a_better_box_of_the_same_class_suppresses():
    graph = graph_of((32, 32, 1), (2, 2, 21))
    output = np.full((1, 2, 2, 21), -128, np.int8)
    output[0, 0, 0] = [0, 0, 0, 0, 20, 50, 0, 0, 0, 0, 0, 40, 50, 0, 0, 0, 0, 0, 30, 0, 50]
    boxes = Detector.of(graph, [(10, 10), (11, 11), (12, 12)])([output])
    assert [(box.width / PIXEL, box.label) for box in boxes] == [(11, 0), (12, 1)]


def test_overlap_is_intersection_over_union():
    assert Box(5, 5, 10, 10, 0, 0).overlap(Box(10, 5, 10, 10, 0, 0)) * 3 == 1
    assert Box(5, 5, 0, 0, 0, 0).overlap(Box(5, 5, 0, 0, 0, 0)) == 0


def test_a_status_is_a_change_of_at_least_epsilon_since_the_last_box():
    tracker = Tracker((10, 10), 5)
    points = [(10, 10), (13, 14), (10, 19), None, (10, 30), (25, 10), (10, 21)]
    assert [tracker.status(point) for point in points] == [0, 1, 0, Status.NO_BOX, 1, -1, 0]


@pytest.mark.parametrize(
    ("graph", "options", "cause"),
    [
        (yolo(), {"lengths": [1, 2]}, "one number or 4"),
        (yolo(), {"window": 14}, "never fill"),
        (yolo(), {"window": 61}, "from 15 to 60"),
        (yolo(), {"threshold": 0.5}, "--threshold is for a classifier"),
        (yolo(), {"quiet_period": -1}, "--quiet-period"),
        (yolo(), {"epsilon": 0}, "--epsilon"),
        (yolo(), {"origin": (-1, 0)}, "--origin"),
        (yolo(), {"min_score": 25}, "--min-score"),
        (yolo(), {"max_boxes": 0}, "--max-boxes"),
        (yolo(), {"anchors": [(1, 2), (3,)]}, "a width and a height"),
        (yolo(), {"anchors": [(1, 2)] * 4}, "not YOLO heads"),
        (graph_of((8, 8, 1), (8, 8, 2)), {}, "not YOLO heads"),
        (graph_of((8,), (3,), (3,)), {}, "neither a classifier"),
    ],
)
def test_settings_that_cannot_work_are_refused(graph, options, cause):
    with pytest.raises(InputError, match=cause):
        Monitor.of(graph, MonitorOptions(**options))
