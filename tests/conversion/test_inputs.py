from dataclasses import replace

import numpy as np
import pytest

from tests.support.builder import Builder
from tinykiln import ConvertOptions, InputError
from tinykiln.conversion.int8_inputs import with_options
from tinykiln.conversion.sample_checks import check_samples
from tinykiln.conversion.samples import DataSource, Preprocessing, Record
from tinykiln.model.graph import parse

UNIT = Preprocessing.of_range(0, 1)
NORMALIZATION = Preprocessing((2.0,), (-1.0,))


def model(record=None):
    """Its input holds 0 to 1. With no record, it is a model from elsewhere."""
    b = Builder()
    graph = parse(b.build(b.dense(b.input((1, 2), quantization=(1 / 255, -128), name="x"), 2)))
    return graph if record is None else replace(graph, metadata={Record.KEY: record})


def recording(step):
    return model(Record({"x": step}).encode())


@pytest.mark.parametrize(
    "graph",
    [
        model(Record().encode()),
        model(b'{"preprocessing":{},"classes":[]}'),
        recording(Preprocessing.of_range(-1, 1)),
        recording(Preprocessing().then(NORMALIZATION)),
    ],
)
def test_a_converted_model_takes_no_other_preprocessing_even_if_it_has_none(graph):
    with pytest.raises(InputError, match="records other preprocessing"):
        with_options(graph, ConvertOptions(input_range=(0, 1)), "m.tflite")


@pytest.mark.parametrize("step", [UNIT, UNIT.then(NORMALIZATION)])
@pytest.mark.parametrize("options", [{"input_range": (0, 1)}, {"input_scale": 1 / 255}])
def test_the_options_that_a_model_was_converted_with_may_be_repeated(step, options):
    graph = recording(step)
    assert with_options(graph, ConvertOptions(**options), "m.tflite") is graph


def test_a_model_from_elsewhere_takes_the_options():
    graph = with_options(model(), ConvertOptions(input_range=(0, 1)), "m.tflite")
    assert Record.of(graph).step("x") == UNIT


def check(graph, samples):
    check_samples(graph, DataSource.of(samples).read({"x": (2,)}))


def test_samples_that_are_scaled_already_are_not_scaled_again():
    with pytest.raises(InputError, match="not whole numbers from 0 to 255"):
        check(recording(UNIT), np.array([[0.25, 0.5]]))


def test_int8_samples_are_quantized_ones_only_for_a_model_from_elsewhere(caplog):
    quantized = np.array([[-128, 127], [-50, 3]], np.int8)
    check(model(), quantized)
    assert not caplog.text
    with pytest.raises(InputError, match="quantized already"):
        check(model(Record().encode()), quantized)
    check(recording(Preprocessing((1 / 255,), (128 / 255,))), quantized)
    assert "read as raw" in caplog.text
