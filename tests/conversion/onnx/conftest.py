"""Most tests run the worker's code in this process, to save its start."""

import pytest

from tests.support.onnx_models import OnnxSketch
from tests.support.oracle import assert_reference_is_exact
from tinykiln.api.convert import ConvertOptions, load_model
from tinykiln.conversion import runner
from tinykiln.conversion.onnx import original


@pytest.fixture
def s():
    return OnnxSketch()


@pytest.fixture
def quantize(monkeypatch):
    """Converts a model, and holds the result to be int8 and to run in TFLite Micro itself."""
    monkeypatch.setattr(runner, "run", lambda job, _: original.convert(job))

    def call(path, data, **options):
        model = load_model(path, data, ConvertOptions(**options))
        tensors = [t for node in model.graph.nodes for t in (*node.inputs, *node.outputs) if t]
        assert all(tensor.dtype.kind == "i" for tensor in tensors)
        assert_reference_is_exact(model.graph, [sample.inputs for sample in model.samples(3)])
        return model

    return call
