import numpy as np
import pytest
from PIL import ExifTags, Image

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


@pytest.mark.parametrize(
    "folders",
    [
        ("Train/cat", "Train/dog", "test/cat"),
        ("training_set/cat", "training_set/dog", "test_set/cat"),
        ("seg_train/cat", "seg_train/dog", "extra/bird"),
        ("monday/cat", "monday/dog", "tuesday/cat"),
        ("pets/cat", "pets/dog"),
        ("train2017", "val2017"),
    ],
)
def test_the_parts_of_a_data_set_are_not_taken_for_classes(tmp_path, folders):
    for folder in folders:
        put(tmp_path, f"{folder}/1.png")
    with pytest.raises(InputError, match=r"(?s)not classes.*--label-column"):
        DataSource.of(tmp_path).read({"x": (4, 6, 3)})


@pytest.mark.parametrize(
    ("level", "classes"), [("1", ("day", "night")), ("2", ("cat", "dog")), ("none", ())]
)
def test_the_level_that_names_the_classes_can_be_given(tmp_path, level, classes):
    for folder in ("day/cat", "day/dog", "night/cat"):
        put(tmp_path, f"{folder}/1.png")
    assert DataSource.of(tmp_path, label_column=level).read({"x": (4, 6, 3)}).classes == classes


def test_a_train_may_be_a_class(tmp_path):
    put(tmp_path, "train/1.png")
    put(tmp_path, "bus/1.png")
    assert DataSource.of(tmp_path).read({"x": (4, 6, 3)}).classes == ("bus", "train")


def test_resizing_keeps_the_fractions_of_a_float_image(tmp_path):
    shares = PIXELS[..., 0] / np.float32(255)
    put(tmp_path, "depth.tiff", shares.repeat(2, axis=0).repeat(2, axis=1))
    [resized] = DataSource.of(tmp_path, resize=True).read({"x": (4, 6)})[0]
    np.testing.assert_allclose(resized, shares, 1e-6)


def test_a_photograph_is_turned_the_way_up_that_its_camera_recorded(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(PIXELS).save(tmp_path / "portrait.jpg", exif=exif)
    with Image.open(tmp_path / "portrait.jpg") as stored:
        upright = np.rot90(np.array(stored), -1)
    np.testing.assert_array_equal(DataSource.of(tmp_path).read({"x": (6, 4, 3)})[0][0], upright)


def test_a_single_subfolder_is_no_class(tmp_path):
    put(tmp_path, "images/1.png")
    assert DataSource.of(tmp_path).read({"x": (4, 6, 3)}).labels is None


def test_a_channels_first_model_gets_planes(tmp_path):
    put(tmp_path, "1.png")
    [planes] = DataSource.of(tmp_path).read({"x": (3, 4, 6)})[0]
    np.testing.assert_array_equal(planes, PIXELS.transpose(2, 0, 1))


def test_postscript_under_an_images_name_never_reaches_its_decoder(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "drawing.png", format="EPS")
    dataset = DataSource.of(tmp_path).read({"x": (4, 6, 3)})
    with pytest.raises(InputError) as refusal:
        dataset[0]
    assert "cannot identify image file" in refusal.value.evidence[0]
