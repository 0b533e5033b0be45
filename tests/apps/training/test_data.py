import numpy as np
import pytest

from tests.support.applications import stripes
from tinykiln import InputError, TrainOptions
from tinykiln.apps.decisions import PIXEL, Detector
from tinykiln.apps.training import TrainingData, night_vision, split
from tinykiln.conversion.samples import DataSource
from tinykiln.model.graph import Graph, Tensor

HEADS = [(2, 3, 21), (4, 6, 21)]


def prepared(data, outputs=((2,),), shape=(8, 8, 3), **options):
    return TrainingData.of(DataSource.of(data), {"image": shape}, outputs, TrainOptions(**options))


def with_boxes(boxes):
    images = np.zeros((len(boxes), 64, 96, 1), np.uint8)
    return prepared({"x": images, "boxes": np.array(boxes)}, HEADS, (64, 96, 1))


def test_each_class_is_split_70_20_10_by_the_seed():
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [200, 50, 3]))
    parts = split(labels, 1)
    counts = [np.bincount(labels[list(part)]).tolist() for part in parts]
    assert counts == [[140, 35, 1], [40, 10, 1], [20, 5, 1]]
    assert sorted(sum(parts, ())) == list(range(253))
    assert parts == split(labels, 1) != split(labels, 2)


def test_an_image_and_its_night_copy_stay_on_one_side_of_the_split():
    made = prepared(stripes(), night_vision=True)
    assert made.split == prepared(stripes()).split
    for part, indices in zip((made.training, made.validation, made.test), made.split, strict=True):
        assert sorted(part.indices) == sorted(2 * indices)
    training = {image.tobytes() for image in made.training.raw()}
    assert {image.tobytes() for image in made.calibration} <= training
    assert not {image.tobytes() for image in made.evaluation[0]} & training


@pytest.mark.parametrize("white", [np.uint8(255), np.float32(1)])
def test_night_vision_is_grey_and_dim_in_the_range_of_the_original(white):
    day = np.full((9, 9, 3), white)
    night = night_vision(day, np.random.default_rng(0), float(white))
    assert (night.dtype, night.shape) == (day.dtype, day.shape)
    assert (night == night[..., :1]).all()
    assert 0 < night[0, 0, 0] < night[4, 4, 0] < white


def test_box_targets_decode_to_the_boxes_that_they_came_from():
    random = np.random.default_rng(0)
    boxes = np.column_stack([np.arange(30) % 2, random.uniform(0.05, 0.95, (30, 4))])
    task, scales = with_boxes(boxes).task, (np.array([0.04], "f"), np.array([0]))
    image, *heads = (Tensor("", (1, *s), np.dtype("b"), *scales) for s in [(64, 96, 1), *HEADS])
    graph = Graph((), {"image": image}, dict(zip("ab", heads, strict=True)), b"")
    for index, (label, *place) in enumerate(boxes):
        outputs = []
        for target in task.targets([index]):
            shares = target.clip(0.01, 0.99)
            logits = np.log(shares / (1 - shares))
            logits[..., 2:4] = target[..., 2:4]
            outputs.append((logits / 0.04).round().astype(np.int8))
        [box] = Detector.of(graph)(outputs)
        assert box.label == label
        np.testing.assert_allclose(
            np.divide(box[:4], PIXEL), place * np.tile((96, 64), 2), 0.03, 0.5
        )
        assert task.judge(graph)(outputs, index)
        assert not task.judge(graph)(outputs, index ^ 1)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: prepared(stripes()[0]), "no class labels"),
        (lambda: prepared(stripes(classes=3)), "do not fit the model's 2 classes"),
        (lambda: prepared(stripes(each=2)), "2 samples of class 0"),
        (lambda: prepared(stripes(), [(3,)]), "0 samples of class 2"),
        (lambda: prepared(stripes(), [(8, 8, 2)]), "a classifier or a YOLOv4-tiny"),
        (lambda: prepared((-np.ones((9, 8, 8, 3)), np.arange(9) % 2), night_vision=True), "black"),
        (lambda: prepared(np.zeros((9, 64, 96, 1)), HEADS, (64, 96, 1)), "no boxes"),
        (lambda: with_boxes([[0, 30, 30, 8, 8]] * 9), "sample 0 has the box"),
        (lambda: with_boxes([[2, 0.5, 0.5, 0.1, 0.1]] * 9), "has 2 classes"),
        (lambda: with_boxes([[0, 0.5, 0.5, 0.1, 0.1]] * 2), "too few"),
        (lambda: TrainOptions(epochs=0), "--epochs"),
    ],
)
def test_data_that_cannot_teach_the_model_is_refused(make, cause):
    with pytest.raises(InputError, match=cause):
        make()
