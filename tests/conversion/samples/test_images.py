import numpy as np
import pytest
from PIL import Image

from tinykiln.conversion.samples import DataSource
from tinykiln.errors import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)


def put(folder, name, pixels=PIXELS):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(folder / name)


def test_subfolders_are_classes_in_sorted_order_and_clutter_is_ignored(tmp_path):
    for name in ("dog/1.PNG", "cat/2.bmp", "cat/1.png", ".thumbnails/1.png", "cat/._1.png"):
        put(tmp_path, name)
    (tmp_path / "README.txt").write_text("Photographs")
    dataset = DataSource.of(tmp_path).read({"x": (4, 6, 3)})
    assert (dataset.classes, dataset.labels.tolist()) == (("cat", "dog"), [0, 0, 1])
    np.testing.assert_array_equal(dataset[2][0], PIXELS)


def test_deep_pixels_keep_their_values(tmp_path):
    put(tmp_path, "thermal.png", counts := PIXELS[..., 0] * np.uint16(100))
    np.testing.assert_array_equal(DataSource.of(tmp_path).read({"x": (4, 6)})[0][0], counts)


def test_an_image_of_another_size_is_stretched_only_on_request(tmp_path):
    put(tmp_path, "large.png", PIXELS.repeat(2, axis=0).repeat(2, axis=1))
    with pytest.raises(InputError, match=r"large\.png is 8x12x3, and the model takes 4x6x3"):
        DataSource.of(tmp_path).read({"x": (4, 6, 3)})[0]
    dataset = DataSource.of(tmp_path, resize=True).read({"x": (4, 6, 3)})
    np.testing.assert_array_equal(dataset[0][0], PIXELS)


def test_a_broken_image_is_named(tmp_path):
    (tmp_path / "broken.jpg").write_bytes(b"\xff\xd8\xff")
    with pytest.raises(InputError, match=r"broken\.jpg"):
        DataSource.of(tmp_path).read({"x": (4, 6, 3)})[0]


def test_an_image_outside_every_class_is_refused(tmp_path):
    put(tmp_path, "cat/1.png")
    put(tmp_path, "stray.png")
    with pytest.raises(InputError, match=r"stray\.png has no class"):
        DataSource.of(tmp_path).read({"x": (4, 6, 3)})


def test_train_and_test_folders_are_not_taken_for_two_classes(tmp_path):
    for name in ("Train/cat/1.png", "Train/dog/1.png", "test/cat/1.png"):
        put(tmp_path, name)
    with pytest.raises(InputError, match="not classes: Train, test"):
        DataSource.of(tmp_path).read({"x": (4, 6, 3)})


def test_a_single_subfolder_is_no_class(tmp_path):
    put(tmp_path, "images/1.png")
    assert DataSource.of(tmp_path).read({"x": (4, 6, 3)}).labels is None


def test_a_channels_first_model_gets_planes(tmp_path):
    put(tmp_path, "1.png")
    [planes] = DataSource.of(tmp_path).read({"x": (3, 4, 6)})[0]
    np.testing.assert_array_equal(planes, PIXELS.transpose(2, 0, 1))
