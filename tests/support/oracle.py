"""What TFLite Micro computes. It runs in another process, because it aborts on what it dislikes."""

import atexit
import pickle
import subprocess
import sys
import tempfile
from functools import cache
from importlib import util
from pathlib import Path

import numpy as np

from tinykiln.model.reference import Reference


class OracleError(Exception):
    """TFLite Micro refused the model, or crashed."""


class _Worker:
    def __init__(self):
        if util.find_spec("tflite_micro") is None:
            raise ModuleNotFoundError("No module named 'tflite_micro'")
        self.log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        command = [sys.executable, "-P", Path(__file__).with_name("oracle_worker.py")]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.log
        )
        atexit.register(self.close)

    def close(self):
        with self.process, self.log:
            self.process.kill()

    def ask(self, request):
        self.log.truncate(0)
        pickle.dump(request, self.process.stdin)
        self.process.stdin.flush()
        try:
            return pickle.load(self.process.stdout)
        except EOFError:
            self.log.seek(0)
            message = self.log.read().decode(errors="replace")
            raise OracleError(f"status {self.process.wait()}: {message}") from None


_worker = cache(_Worker)


def oracle(graph, samples):
    """For each sample in turn, with state carried over: every computed tensor's value."""
    tensors = [t for node in graph.nodes for t in node.outputs if t.initial is None and t.size]
    arena = 2**22 + 16 * sum(tensor.size + 256 for tensor in tensors)
    shaped = [
        [np.reshape(x, t.shape) for x, t in zip(sample, graph.inputs.values(), strict=True)]
        for sample in samples
    ]
    try:
        runs = _worker().ask((graph.source, arena, shaped, [tensor.index for tensor in tensors]))
    except OracleError:
        _worker.cache_clear()
        raise
    return [
        {tensor: value.reshape(tensor.shape) for tensor, value in zip(tensors, run, strict=True)}
        for run in runs
    ]


def assert_reference_is_exact(graph, samples):
    """Our reference equals TFLite Micro on every tensor. A failure names the first layer."""
    reference = Reference(graph)
    for sample, expected in zip(samples, oracle(graph, samples), strict=True):
        actual = reference.run(sample)
        for node in graph.nodes:
            for tensor in filter(expected.__contains__, node.outputs):
                np.testing.assert_array_equal(
                    actual[tensor], expected[tensor], f"{node.name}: {node.options}", strict=True
                )
