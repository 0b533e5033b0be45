"""Builds ONNX models as exporters write them, and holds their float graphs to ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from tinykiln.conversion.inputs import InputOptions
from tinykiln.conversion.onnx.load import load
from tinykiln.conversion.onnx.original import open_model
from tinykiln.conversion.options import ConvertOptions
from tinykiln.conversion.quantize import refusals
from tinykiln.conversion.quantize.rewrites import rewrite
from tinykiln.conversion.samples import Record
from tinykiln.model.operators import tflite_of


class OnnxSketch:
    """Values are names. `sketch.Relu(x)` adds a node, whose array inputs become weights."""

    def __init__(self, seed=0, opset=20):
        self.rng = np.random.default_rng(seed)
        self.opset = opset
        self.nodes = []
        self.inputs = []
        self.weights = []
        #: Put ahead of the names of nodes and values, as those of a subgraph need.
        self.prefix = ""

    def input(self, shape, name="x", dtype=np.float32):
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, code, shape))
        return name

    def random(self, *shape, fan_in=None):
        """Weights that keep values near the size that they had."""
        fan_in = fan_in or np.prod(shape[1:])
        return (self.rng.normal(size=shape) / np.sqrt(fan_in)).astype(np.float32)

    def constant(self, value):
        """Python's floats become float32, and its integers int64."""
        array = np.asarray(value)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        name = f"{self.prefix}w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(array, name))
        return name

    def node(self, kind, *inputs, outputs=1, name=None, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        results = [f"{self.prefix}v{len(self.nodes)}_{number}" for number in range(outputs)]
        name = name or f"{self.prefix}{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, results, name, **attributes))
        return results[0] if outputs == 1 else results

    def __getattr__(self, kind):
        if not kind[0].isupper():
            raise AttributeError(kind)
        return lambda *inputs, **attributes: self.node(kind, *inputs, **attributes)

    def conv(self, x, depth, channels, *kernel, **attributes):
        weights = self.random(channels, depth // attributes.get("group", 1), *kernel)
        return self.Conv(x, weights, self.random(channels, fan_in=10), **attributes)

    def linear(self, x, depth, units, **attributes):
        bias = self.random(units, fan_in=10)
        return self.Gemm(x, self.random(units, depth), bias, transB=1, **attributes)

    def batch_norm(self, x, channels):
        gain, variance = self.rng.uniform(0.5, 1.5, (2, channels))
        return self.BatchNormalization(
            x, gain, self.random(channels), self.random(channels), variance
        )

    def recurrent(self, kind, x, depth, units, *state, **attributes):
        """The outputs are the sequence, and then each part of the last state."""
        count = 2 if attributes.get("direction") == "bidirectional" else 1
        rows = {"RNN": 1, "GRU": 3, "LSTM": 4}[kind] * units
        return self.node(
            kind,
            x,
            self.random(count, rows, depth, fan_in=depth),
            self.random(count, rows, units, fan_in=units),
            self.random(count, 2 * rows, fan_in=20),
            "",
            *state,
            outputs=3 if kind == "LSTM" else 2,
            hidden_size=units,
            **attributes,
        )

    def graph(self, *outputs):
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        return helper.make_graph(self.nodes, "sketch", self.inputs, results, self.weights)

    def model(self, *outputs):
        versions = {"": self.opset, "ai.onnx.ml": 3, "com.microsoft": 1}
        opsets = [helper.make_opsetid(*each) for each in versions.items()]
        return helper.make_model(self.graph(*outputs), opset_imports=opsets, ir_version=10)

    def save(self, folder, *outputs, **options):
        path = folder / "net.onnx"
        onnx.save(self.model(*outputs), path, **options)
        return path


def opened(path, **options):
    given = InputOptions.of(ConvertOptions(**options))
    return open_model(load(path, path.name).proto, path.name, given)


def run_file(path, feeds):
    """What ONNX Runtime itself makes of the file, by the name of each output."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    names = [each.name for each in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def run_graph(original, graph, inputs):
    """The outputs of a float graph, as LiteRT computes them."""
    content, indices = tflite_of(graph)
    interpreter = original.interpreter(content)
    for tensor, values in zip(graph.inputs.values(), inputs, strict=True):
        interpreter.set_tensor(indices[tensor], values)
    interpreter.invoke()
    return [interpreter.get_tensor(indices[tensor]) for tensor in graph.outputs.values()]


def assert_maps(path, tolerance=1e-4, feeds=None, **options):
    """The float graph gives what the file gives, and can run in int8. Returns that graph.

    `feeds` are the inputs as the file takes them. By default they are noise, in a batch of 1.
    """
    original = opened(path, **options)
    traced = original.trace(original.shapes)
    graph = traced.graph
    layouts = Record.of(graph).layouts
    if feeds is None:
        rng = np.random.default_rng(0)
        feeds = {
            each.name: rng.normal(size=[d.dim_value or 1 for d in each.type.tensor_type.shape.dim])
            for each in onnx.load(path).graph.input
        }
        feeds = {name: values.astype(np.float32) for name, values in feeds.items()}
    wanted = run_file(path, feeds)

    def on_device(name, values, tensor):
        if name in layouts:
            values = layouts[name].to_device(values.reshape(layouts[name].own))
        return np.ascontiguousarray(values.reshape(tensor.shape), tensor.dtype)

    samples = [on_device(name, feeds[name], tensor) for name, tensor in graph.inputs.items()]
    results = run_graph(original, graph, samples)
    stepped = original.step([values[0] for values in samples])
    for (name, tensor), actual, measure in zip(
        graph.outputs.items(), results, stepped, strict=True
    ):
        expected = on_device(name, wanted[name], tensor)
        error = tolerance * max(np.abs(expected).max(), 1)
        assert actual.shape == tensor.shape
        np.testing.assert_allclose(actual, expected, atol=error)
        np.testing.assert_allclose(measure, expected[0], atol=1e-5)
    refusals.check(path.name, traced, rewrite(graph))
    return graph


def kinds(graph):
    """The operators that do any work."""
    return [node.kind for node in graph.nodes if node.kind != "RESHAPE"]
