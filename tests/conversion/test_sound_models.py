"""Models that were made elsewhere, and are measured on labelled sound."""

import numpy as np
import pytest

import tinykiln
from tests.support.onnx_models import OnnxSketch
from tests.support.rare_steps import streaming
from tests.support.steps import RandomBuilder
from tinykiln import ConvertOptions
from tinykiln.conversion import runner
from tinykiln.conversion.onnx import original

LABELS = np.arange(24) % 2


def bursts(length, burst):
    """Faint noise, which in the clips of class 1 is loud for a while."""
    clips = np.random.default_rng(0).normal(0, 4, (len(LABELS), length))
    clips[LABELS == 1, burst] *= 1000
    return clips.astype(np.int16), LABELS


def test_a_wake_word_counts_if_the_model_fires_at_any_moment_of_the_clip(tmp_path):
    b = RandomBuilder(0, extreme=0, size=1, channels=4)
    x = b.input((1, 1, 1, 4), quantization=(1 / 16, -128))
    streaming(b, x)
    # The mean of the features, less a level between those of the quiet and of the burst.
    weights = b.constant(np.full((1, 4), 64), np.int8, (1 / 256, 0))
    bias = b.constant([-9 * 4096], np.int32, (1 / 4096, 0))
    inputs = [b.flatten(x), weights, bias]
    score = b.logistic(b.op("FULLY_CONNECTED", inputs, (1, 1), quantization=(1 / 16, 0)))
    (tmp_path / "m.tflite").write_bytes(b.build(score))

    data = bursts(2400, slice(600, 1200))
    model = tinykiln.load_model(tmp_path / "m.tflite", data, ConvertOptions(features="logmel"))
    assert model.accuracy.share == 1
    with tinykiln.deploy(model, "host") as device:
        assert device.validate(len(model.dataset)).accuracy.share == 1


def test_a_float_model_that_does_not_know_the_features_is_refused(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(runner, "run", lambda job, _: original.convert(job))

    def load(threshold):
        s = OnnxSketch()
        weights = np.outer([-1, 1], np.full(12, 1 / 12)).astype(np.float32)
        bias = np.array([threshold, -threshold], np.float32)
        scores = s.Softmax(s.Gemm(s.Flatten(s.input([1, 3, 4])), weights, bias, transB=1))
        data = bursts(1120, slice(None))
        options = ConvertOptions(features="logmel", input_shape=(3, 4))
        return tinykiln.load_model(s.save(tmp_path, scores), data, options)

    assert load(threshold=9).accuracy.share == 1
    assert "does not record" not in caplog.text
    # In decibels below full scale, as librosa gives them, loud sound starts here.
    with pytest.raises(tinykiln.GateError, match="only 50% right on logmel"):
        load(threshold=-40)
