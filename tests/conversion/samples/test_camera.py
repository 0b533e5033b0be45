from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

from tinykiln.conversion.samples import Camera, DataSource
from tinykiln.errors import InputError

COLOURS = {
    "rgb565be": ([0xF8, 0x00, 0x07, 0xE0], [[255, 0, 0], [0, 255, 0]]),
    "rgb565le": ([0x00, 0xF8, 0x1F, 0x00], [[255, 0, 0], [0, 0, 255]]),
    "yuyv": ([76, 85, 76, 255], [[254, 0, 0], [254, 0, 0]]),
    "uyvy": ([128, 0, 128, 255], [[0, 0, 0], [255, 255, 255]]),
    "rgb888": ([1, 2, 3, 4, 5, 6], [[1, 2, 3], [4, 5, 6]]),
    "gray": ([7, 200], [[7, 7, 7], [200, 200, 200]]),
}


def picture(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


@pytest.mark.parametrize("name", COLOURS)
def test_known_bytes_give_known_colours(name):
    frame, colours = COLOURS[name]
    view = Camera.of(f"2x1:{name}", None).view((1, 2, 3))
    assert view.pixels(np.array(frame, np.uint8)).tolist() == [colours]


def test_each_pixel_is_the_rounded_mean_of_its_box():
    frame = picture(19, 23)
    pixels = Camera.of("23x19:rgb888", "17x13+4+5").view((5, 7, 3)).pixels(frame)
    for y, x, channel in np.ndindex(pixels.shape):
        rows = slice(5 + y * 13 // 5, 5 + (y + 1) * 13 // 5)
        columns = slice(4 + x * 17 // 7, 4 + (x + 1) * 17 // 7)
        box = frame[rows, columns, channel]
        assert pixels[y, x, channel] == int(Fraction(int(box.sum()), box.size) + Fraction(1, 2))


def test_colours_are_converted_as_pillow_converts_them():
    image = Image.fromarray(picture(8, 8).repeat(2, axis=1))
    grey = Camera.of("16x8:rgb888", None).view((8, 16, 1)).pixels(np.array(image))
    assert np.array_equal(grey[..., 0], image.convert("L"))

    camera = Camera.of("16x8:yuyv", None)
    frame = camera.frame_of(np.array(image))
    yuv = camera.components(frame)
    assert np.abs(yuv - np.array(image.convert("YCbCr"))).max() <= 1
    theirs = Image.frombytes("YCbCr", (16, 8), yuv.astype(np.uint8).tobytes()).convert("RGB")
    assert np.abs(camera.view((8, 16, 3)).pixels(frame) - np.array(theirs, int)).max() <= 1


def test_the_default_crop_is_the_largest_middle_of_the_models_proportions():
    camera = Camera.of(" 320 X 240 : RGB565BE", None)
    assert str(camera.view((96, 96, 3)).crop) == "240x240+40+0"
    assert str(camera.view((48, 128, 1)).crop) == "320x120+0+60"
    assert str(Camera.of("320x240:grey", "100x120").crop) == "100x120+110+60"


@pytest.mark.parametrize(
    ("camera", "crop", "shape", "cause"),
    [
        ("320x240", None, (8, 8, 3), "cannot read --camera"),
        ("320x240:rgb565", None, (8, 8, 3), "which byte comes first"),
        ("320x240:bayer", None, (8, 8, 3), "no format"),
        ("0x240:grey", None, (8, 8, 3), "from 1 to"),
        ("321x240:yuyv", None, (8, 8, 3), "odd"),
        (None, "8x8", (8, 8, 3), "needs --camera"),
        ("32x24:grey", "8,8", (8, 8, 3), "cannot read --crop"),
        ("32x24:grey", "30x30", (8, 8, 3), "does not lie in"),
        ("32x24:grey", "8x8+30+0", (8, 8, 3), "does not lie in"),
        ("32x24:grey", "0x0", (8, 8, 3), "smaller than"),
        ("32x24:grey", None, (30, 30, 3), "smaller than"),
        ("32x24:grey", None, (64,), "needs an image"),
        ("4096x4096:grey", None, (8, 8, 3), "can be summed"),
    ],
)
def test_a_camera_that_cannot_be_is_refused_with_the_cause(camera, crop, shape, cause):
    with pytest.raises(InputError) as raised:
        Camera.of(camera, crop).view(shape)
    assert cause in raised.value.message + raised.value.hint


def test_data_is_seen_through_the_camera_in_every_form(tmp_path):
    camera = Camera.of("40x30:rgb565be", None)
    large = picture(30, 40)
    frame = camera.frame_of(large)
    seen = camera.view((8, 8, 3)).pixels(frame)
    Image.fromarray(large).save(tmp_path / "0.png")
    for data in (tmp_path, large[None], frame[None], frame.reshape(1, -1)):
        dataset = DataSource.of(data, camera=camera).read({"image": (8, 8, 3)})
        assert np.array_equal(dataset[0][0], seen)
        assert np.array_equal(dataset.columns["image"].frame(0), frame)


def test_an_image_of_the_models_size_loses_only_what_the_format_cannot_hold(tmp_path):
    small = picture(8, 8)
    Image.fromarray(small).save(tmp_path / "0.png")
    for name, tolerance in (("rgb888", 0), ("rgb565le", 7)):
        source = DataSource.of(tmp_path, camera=Camera.of(f"45x30:{name}", None))
        (seen,) = source.read({"image": (8, 8, 3)})[0]
        assert np.abs(seen.astype(int) - small).max() <= tolerance


def test_scaled_samples_and_images_of_another_size_are_refused(tmp_path):
    camera = Camera.of("40x30:grey", None)
    shapes = {"image": (8, 8, 3)}
    with pytest.raises(InputError, match="not whole numbers from 0 to 255"):
        DataSource.of(picture(8, 8)[None] / 255, camera=camera).read(shapes)[0]
    with pytest.raises(InputError, match="wrong shape"):
        DataSource.of(picture(9, 9)[None], camera=camera).read(shapes)
    Image.fromarray(picture(9, 9)).save(tmp_path / "0.png")
    with pytest.raises(InputError, match="30x40 through --camera"):
        DataSource.of(tmp_path, camera=camera).read(shapes)[0]
    assert DataSource.of(tmp_path, camera=camera, resize=True).read(shapes)[0][0].shape == (8, 8, 3)
