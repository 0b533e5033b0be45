"""TensorFlow is slow to start, so most tests run the worker's code in this process."""

import warnings
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from tests.support.oracle import assert_reference_is_exact
from tinykiln.api.convert import ConvertOptions, load_model
from tinykiln.conversion import runner

EXAMPLE = Path(__file__).parents[3] / "examples" / "digits"


def seeded(package):
    keras = import_module(package)
    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    return keras


@pytest.fixture(autouse=True)
def _without_tensorflows_noise():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="tensorflow|keras|tf_keras")
        yield


@pytest.fixture
def keras():
    return seeded("keras")


@pytest.fixture
def keras2():
    return seeded("tf_keras")


@pytest.fixture(params=["keras", "tf_keras"])
def either_keras(request):
    return seeded(request.param)


@pytest.fixture
def digits():
    """The example's model file, raw samples and labels."""
    with np.load(EXAMPLE / "samples.npz") as samples:
        return EXAMPLE / "digits.keras", samples["x"], samples["y"]


@pytest.fixture
def quantize(monkeypatch):
    """Converts a model, and holds the result to be int8 and to run in TFLite Micro itself."""
    original = import_module("tinykiln.conversion.keras.original")
    monkeypatch.setattr(runner, "run", lambda job, _: original.convert(job))

    def call(source, data=None, **options):
        if data is None:
            rng = np.random.default_rng(0)
            data = tuple(rng.normal(size=(24, *each.shape[1:])) for each in source.inputs)
        model = load_model(source, data, ConvertOptions(**options))
        tensors = [t for node in model.graph.nodes for t in (*node.inputs, *node.outputs) if t]
        assert all(tensor.dtype.kind == "i" for tensor in tensors)
        assert_reference_is_exact(model.graph, [sample.inputs for sample in model.samples(3)])
        return model

    return call
