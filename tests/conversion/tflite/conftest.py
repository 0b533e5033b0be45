"""Most tests run the worker's code in this process, which is quicker."""

import numpy as np
import pytest

from tests.support.oracle import assert_reference_is_exact
from tinykiln.api.convert import ConvertOptions, load_model
from tinykiln.conversion import runner
from tinykiln.conversion.tflite import original
from tinykiln.model.graph import read


@pytest.fixture
def in_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runner, "run", lambda job, _: original.convert(job))


@pytest.fixture
def quantize(in_process, tmp_path):
    """Converts a file's bytes, and holds the result to be int8 and to run in TFLite Micro."""

    def call(content, data=None, **options):
        path = tmp_path / "model.tflite"
        path.write_bytes(content)
        if data is None:
            [tensor] = read(path).inputs.values()
            data = np.random.default_rng(0).normal(size=(24, *tensor.shape[1:]))
        model = load_model(path, data, ConvertOptions(**options))
        tensors = [t for node in model.graph.nodes for t in (*node.inputs, *node.outputs) if t]
        assert all(tensor.dtype.kind == "i" for tensor in tensors)
        assert_reference_is_exact(model.graph, [sample.inputs for sample in model.samples(3)])
        return model

    return call
