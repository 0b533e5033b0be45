"""A `.tflite` file as the quantizer takes it, with LiteRT's run of that file as the measure."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from tinykiln.conversion import importers
from tinykiln.conversion.accuracy import Form
from tinykiln.conversion.accuracy.measured import sample_shape
from tinykiln.conversion.inputs import InputOptions
from tinykiln.conversion.job import Conversion, Job
from tinykiln.conversion.playback import read_for
from tinykiln.conversion.quantize import cleanups, leading, pipeline, refusals
from tinykiln.conversion.quantize.original import FloatInterpreter, Traced, one_at_a_time
from tinykiln.conversion.quantize.rewrites import rewrite
from tinykiln.conversion.runtimes import explained, litert_interpreter, litert_model
from tinykiln.conversion.samples import Dataset, Preprocessing, Shapes, dequantize
from tinykiln.conversion.samples.preprocessing import input_tensor
from tinykiln.conversion.samples.source import DataKind
from tinykiln.conversion.states import find_states
from tinykiln.conversion.tflite import cells, fusions, lstm, svdf
from tinykiln.conversion.tflite.dequantize import dequantized, is_quantized
from tinykiln.conversion.tflite.static import made_static
from tinykiln.conversion.unquantized import list_operation, refuse_custom_operators
from tinykiln.model import graph as graphs
from tinykiln.model.graph import Array, Graph, Tensor
from tinykiln.model.operators import tflite_of

_CORRUPT = importers.TFLITE.after_a_crash


def convert(job: Job) -> Conversion:
    model = TfliteOriginal(job.model.name, graphs.read(job.model.path))
    shapes = job.inputs.shapes(model.shapes)
    with explained(f"cannot make sense of the layers of {model.name}", _CORRUPT):
        # A graph from a file may be malformed in any way, until it has passed this check.
        traced = model.trace(shapes)
        floats = rewrite(traced.graph)
        refusals.check(model.name, traced, floats)
    takes_sequences = lstm.takes_whole_sequences(floats)
    model.starts_from_zero = takes_sequences
    takes_integers = any(map(is_quantized, model.stored.inputs.values()))
    if (takes_sequences or takes_integers) and _has_whole_samples(job):
        # The file leaves something open, which the form of the samples settles.
        data = read_for(job.data, shapes, floats, find_states(floats, {}), job.inputs.headings)
        model.starts_from_zero = takes_sequences and not data.windowed
        job = replace(job, inputs=_for_quantized_samples(job.inputs, model.stored, data, shapes))
    return pipeline.convert(model, job)


def _has_whole_samples(job: Job) -> bool:
    """Whether the data is arrays or images that go into the model as they are."""
    kind, _ = job.data.contents()
    is_stream = job.inputs.window.is_for_sound or job.inputs.window.is_made
    return kind in (DataKind.ARRAYS, DataKind.IMAGES) and not is_stream


def _for_quantized_samples(
    options: InputOptions, stored: Graph, data: Dataset, shapes: Shapes
) -> InputOptions:
    """Samples of a quantized input's own type are what the file takes, as uint8 pixels are.

    Unless the options say otherwise, they stay the raw values, and the input's scale and zero point
    become the preprocessing.
    """
    given = options.preprocessing({name: shapes[name] for name in data.columns})
    scales = dict(options.scale)
    offsets = dict(options.offset)
    for name, samples in data.columns.items():
        tensor = stored.inputs[name]
        has_own_type = np.asarray(samples[0]).dtype == tensor.dtype
        if name not in given and is_quantized(tensor) and has_own_type:
            scales[name] = (tensor.scale,)
            offsets[name] = (-tensor.zero_point * tensor.scale,)
    return replace(options, scale=scales, offset=offsets)


class TfliteOriginal:
    """Its methods are those of `quantize.original.Original`. It runs only once it is traced."""

    def __init__(self, name: str, stored: Graph) -> None:
        self._name = name
        #: The graph as the file has it.
        self.stored = stored
        #: Whether its fused LSTMs are reset before each invoke.
        self.starts_from_zero = False
        self._shapes: Shapes = {}
        self._floats: Graph | None = None
        #: The file that LiteRT runs, to measure the int8 model against.
        self._measure = stored
        self._running: Any = None

    @property
    def name(self) -> str:
        return self._name

    @cached_property
    def shapes(self) -> Mapping[str, tuple[int | None, ...] | None]:
        """A file gives a free dimension the size 1, and -1 in the input's signature."""
        with explained(f"LiteRT cannot load {self.name}", _CORRUPT):
            details = litert_model(self.stored.source).get_input_details()
        shapes = {}
        for (name, tensor), detail in zip(self.stored.inputs.items(), details, strict=True):
            free = np.flatnonzero(detail["shape_signature"] < 0).tolist()
            sizes = [
                None if axis in free and size == 1 else size
                for axis, size in enumerate(tensor.shape)
            ]
            shapes[name] = tuple(sizes[_batch_axes(tensor) :])
        return shapes

    @property
    def logits(self) -> Form | None:
        return None

    def trace(self, shapes: Shapes, *, without_leading: bool = False) -> Traced:
        if self._floats is None or shapes != self._shapes:
            self._shapes = shapes
            self._running = None
            unrolled = self._unrolled()
            self._floats = fusions.fused(cells.with_fused_lstms(svdf.without_svdfs(unrolled)))
            if any(map(list_operation, self.stored.nodes)):
                # Only TensorFlow runs tensor lists, so the same steps are run without them.
                self._measure = graphs.parse(tflite_of(unrolled).content, limited=False)
        graph = lstm.starting_from_zero(self._floats) if self.starts_from_zero else self._floats
        layers, without = leading.split_off(graph)
        return Traced(
            graph=without if without_leading else graph,
            kinds=_kinds(self.stored),
            leading=layers,
        )

    def _input_shapes(self) -> dict[str, tuple[int, ...]]:
        return {
            name: (1,) * _batch_axes(tensor) + self._shapes[name]
            for name, tensor in self.stored.inputs.items()
        }

    def _unrolled(self) -> Graph:
        @cache
        def subgraph(number: int) -> Graph:
            stored = graphs.parse(self.stored.source, subgraph=number) if number else self.stored
            refuse_custom_operators(self.name, stored)
            return cleanups.without_unused_nodes(dequantized(stored))

        static = made_static(subgraph(0), self._input_shapes(), subgraph)
        return cleanups.without_unused_nodes(static)

    def _interpreter(self) -> Any:
        if self._running is None:
            self._running = litert_model(self._measure.source)
            for name, shape in self._input_shapes().items():
                tensor = self._measure.inputs[name]
                if shape != tensor.shape:
                    self._running.resize_tensor_input(tensor.index, shape)
            self._running.allocate_tensors()
        return self._running

    def predict(self, inputs: Sequence[Array]) -> list[Array]:
        return one_at_a_time(self, inputs)

    def step(self, inputs: Sequence[Array]) -> list[Array]:
        interpreter = self._interpreter()
        if self.starts_from_zero:
            interpreter.reset_all_variables()
        ports = zip(self._measure.inputs.values(), self._input_shapes().values(), strict=True)
        for (tensor, shape), values in zip(ports, inputs, strict=True):
            typed = input_tensor(values, Preprocessing(), replace(_port(tensor), shape=shape))
            interpreter.set_tensor(tensor.index, typed)
        interpreter.invoke()
        outputs = []
        for tensor in self._measure.outputs.values():
            values = dequantize(np.asarray(interpreter.get_tensor(tensor.index)), _port(tensor))
            outputs.append(values.reshape(sample_shape(replace(tensor, shape=values.shape))))
        return outputs

    def reset(self) -> None:
        # Only a new interpreter initializes resource variables again.
        self._running = None

    def interpreter(self, content: bytes) -> FloatInterpreter:
        ready: FloatInterpreter = litert_interpreter(content)
        return ready


def _kinds(graph: Graph) -> dict[str, str]:
    """The operator of each layer that has only one. A file does not tell a layer's class."""
    kinds: dict[str, set[str]] = {}
    for node in graph.nodes:
        kinds.setdefault(node.name, set()).add(node.kind)
    return {name: found.pop() for name, found in kinds.items() if len(found) == 1}


def _batch_axes(tensor: Tensor) -> int:
    """1 for a tensor that starts with a batch of 1. Any other is one sample as a whole."""
    return len(tensor.shape) - len(sample_shape(tensor))


def _port(tensor: Tensor) -> Tensor:
    """An input or an output, without the scale that old converters gave even to a float."""
    return tensor if is_quantized(tensor) else Tensor(tensor.name, tensor.shape, tensor.dtype)
