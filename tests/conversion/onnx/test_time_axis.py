"""Sound and readings reach a model in the order of axes that it was trained on."""

import numpy as np
import pytest

from tests.conversion.onnx.test_convert import assert_near_the_file, noise
from tests.support.onnx_models import kinds
from tinykiln.api.convert import ConvertOptions, load_model
from tinykiln.conversion.samples import Record
from tinykiln.errors import InputError

SOUND = {"features": "logmel", "sample_rate": 8000}


def network(s, folder, *shape):
    """A convolution whose window tells its two axes apart, or for two axes a Linear layer."""
    x = s.input([1, *shape])
    if len(shape) == 2:
        return s.save(folder, s.linear(s.Flatten(x), shape[0] * shape[1], 3))
    return s.save(folder, s.Flatten(s.GlobalMaxPool(s.conv(x, shape[0], 4, 2, 3))))


def clips():
    loudness = np.exp(noise(8, 40, 1)).repeat(100, axis=2).reshape(8, -1)
    return (500 * loudness * noise(8, 4000)).clip(-30_000, 30_000).astype(np.int16)


def device_shape(model):
    return model.graph.inputs["x"].shape[1:]


@pytest.mark.parametrize("shape", [(3, 16), (16, 3), (1, 3, 16), (1, 16, 3)], ids=str)
def test_the_channels_of_a_log_tell_which_axis_is_time(s, tmp_path, quantize, shape):
    readings = noise(320, 3)
    np.savetxt(tmp_path / "log.csv", readings, delimiter=",", header="x,y,z", comments="")
    path = network(s, tmp_path, *shape)
    model = quantize(path, tmp_path / "log.csv")
    assert device_shape(model)[:2] == (16, 3)
    assert "TRANSPOSE" not in kinds(model.graph)
    windows = readings.reshape(20, 16, 3)
    own = windows.swapaxes(1, 2) if shape[-1] == 16 else windows
    assert_near_the_file(model, path, own.reshape(20, *shape))


@pytest.mark.parametrize(
    ("shape", "given", "bands"),
    [
        ((1, 40, 12), None, 40),
        ((1, 12, 40), None, 40),
        ((1, 20, 12), (12, 20), 20),
        ((1, 12, 20), (12, 20), 20),
        ((1, 12, 12), (12, 12), 12),
        ((1, 20, "time"), (1, 20, 12), 20),
    ],
    ids=str,
)
def test_a_front_end_fills_the_axis_of_bands(s, tmp_path, quantize, shape, given, bands):
    model = quantize(network(s, tmp_path, *shape), clips(), input_shape=given, **SOUND)
    assert device_shape(model) == (12, bands, 1)
    assert Record.of(model.graph).window.front_end.bands == bands


def test_a_1d_convolution_shows_that_its_channels_are_bands(s, tmp_path, quantize):
    path = s.save(tmp_path, s.Flatten(s.GlobalMaxPool(s.conv(s.input([1, 12, 20]), 12, 4, 3))))
    assert device_shape(quantize(path, clips(), **SOUND)) == (20, 12)


@pytest.mark.parametrize("shape", [(1, 20, 12), (1, 40, 40), (20, 12)], ids=str)
def test_a_shape_that_cannot_tell_is_refused(s, tmp_path, quantize, shape):
    path = network(s, tmp_path, *shape)
    with pytest.raises(InputError, match=r"(?s)which axis is time.*--input-shape"):
        quantize(path, clips(), **SOUND)
    with pytest.raises(InputError, match="which axis is time"):
        quantize(path, noise(12, *shape), stride=2)


def test_a_model_that_was_converted_as_an_image_gets_no_front_end_later(s, tmp_path, quantize):
    model = quantize(network(s, tmp_path, 1, 40, 12), 15 * abs(noise(12, 1, 40, 12)) / 4)
    (tmp_path / "net.tflite").write_bytes(model.graph.source)
    with pytest.raises(InputError, match="first axis may not be time"):
        load_model(tmp_path / "net.tflite", None, ConvertOptions(**SOUND))
