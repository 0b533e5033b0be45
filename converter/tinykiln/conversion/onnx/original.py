"""An ONNX model as the quantizer takes it. ONNX Runtime's run of the file is the measure."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from onnx import ModelProto

from tinykiln.conversion.accuracy import Form
from tinykiln.conversion.inputs import InputOptions
from tinykiln.conversion.job import Conversion, Job
from tinykiln.conversion.onnx import runtime
from tinykiln.conversion.onnx.load import CORRUPT, load
from tinykiln.conversion.onnx.ports import InputPort, carried_states, input_ports
from tinykiln.conversion.onnx.reading import OutputPort, read
from tinykiln.conversion.onnx.time_axis import with_time_first
from tinykiln.conversion.quantize import leading, pipeline
from tinykiln.conversion.quantize.original import FloatInterpreter, Traced, one_at_a_time
from tinykiln.conversion.runtimes import explained, litert_interpreter
from tinykiln.conversion.samples import DataSource, Shapes
from tinykiln.conversion.states import find_states
from tinykiln.errors import InputError
from tinykiln.model.graph import Array

#: A batch whose tensors hold more values than this is never run.
_MOST_VALUES_IN_A_BATCH = 2**26


def convert(job: Job) -> Conversion:
    name = job.model.name
    loaded = load(job.model.path, name)
    model = open_model(loaded.proto, name, job.inputs)
    model.put_time_first(job.data, job.inputs)
    try:
        # The shapes are fixed now, and the quantizer sees them in the device's layout.
        conversion = pipeline.convert(model, replace(job, inputs=replace(job.inputs, shape={})))
    except InputError as error:
        if not model.why_unbatched:
            raise
        raise InputError(
            error.message,
            evidence=[*error.evidence, *model.why_unbatched],
            hint=f"If that axis is a batch, export the model with a batch of 1. {error.hint}",
        ) from error
    return replace(conversion, other_files=tuple(map(bytes, loaded.weight_files)))


def open_model(proto: ModelProto, name: str, options: InputOptions) -> "OnnxOriginal":
    with explained(f"cannot make sense of {name}", CORRUPT):
        ports = _with_fixed_shapes(input_ports(proto.graph), options)
        if all(port.batch == 1 for port in ports):
            return OnnxOriginal(proto, name, ports)
        # A first axis that is longer than 1 is the batch that the model was exported with, or else
        # the model has no batch. Only running it can tell.
        whole = [port.without_batch() for port in ports]
        size = max(port.batch for port in ports)
        kept = f"the axis of {size} that may be the model's batch is kept in each sample"
        try:
            batched = OnnxOriginal(proto, name, ports)
        except InputError as error:
            causes = [f"{kept}, since without it: {error.message}", *error.evidence]
            with suppress(InputError):
                return OnnxOriginal(proto, name, whole, causes)
            raise
        if batched.check_batch():
            return batched
        cause = f"{kept}, since the model mixes values along it, as a mean over the batch does"
        return OnnxOriginal(proto, name, whole, [cause])


def _with_fixed_shapes(ports: Sequence[InputPort], options: InputOptions) -> list[InputPort]:
    """--input-shape may be in any layout. Where it fits several, it is in the model's own."""
    given = dict(options.shape)
    for port in ports:
        sizes = given.get(port.name, given.get("", ()))
        if sizes and port.shape:
            for shape in _meanings(sizes, len(port.shape)):
                if all(own in (None, size) for own, size in zip(port.shape, shape, strict=True)):
                    given[port.name] = shape
                    break
    shapes = replace(options, shape=given).shapes({port.name: port.shape for port in ports})
    return [replace(port, shape=shapes[port.name]) for port in ports]


def _meanings(sizes: tuple[float, ...], rank: int) -> list[tuple[float, ...]]:
    """The shapes of this rank in the model that `sizes` may stand for, the likeliest first."""
    if len(sizes) == rank + 1 and sizes[0] == 1:
        sizes = sizes[1:]
    if len(sizes) == rank:
        return [sizes, (sizes[-1], *sizes[:-1])]
    if (len(sizes), rank) == (2, 3):
        # These are the time and the bands of an image that has one channel.
        return [(1, *sizes), (1, *sizes[::-1]), (*sizes, 1)]
    return []


class OnnxOriginal:
    """Its methods are those of `quantize.original.Original`, and use the device's layouts."""

    def __init__(
        self,
        proto: ModelProto,
        name: str,
        ports: Sequence[InputPort],
        why_unbatched: Sequence[str] = (),
    ) -> None:
        #: If what looked like a batch had to stay a part of each sample, the evidence for that.
        self.why_unbatched = why_unbatched
        self._exported = proto
        #: The model that is run, which may have been changed to take one sample.
        self._proto = proto
        self._name = name
        self._ports = ports
        #: Whether it fails on a batch of any size but the one that it was exported with.
        self._needs_whole_batch = False
        # This comes before the model is run, so that one beyond the limits on size never is.
        self._reading = read(proto, name, ports)

    @property
    def name(self) -> str:
        return self._name

    @property
    def shapes(self) -> Mapping[str, tuple[int, ...]]:
        return {name: layout.shape for name, layout in self._reading.layouts.items()}

    @property
    def logits(self) -> Form | None:
        return None

    def trace(self, shapes: Shapes, *, without_leading: bool = False) -> Traced:
        graph = self._reading.graph
        layers, without = leading.split_off(graph)
        carried = {
            name: output
            for name, output in carried_states(self._proto.graph).items()
            if output in graph.outputs and graph.outputs[output].shape == graph.inputs[name].shape
        }
        return Traced(
            graph=without if without_leading else graph,
            kinds=self._reading.kinds,
            leading=layers,
            recurrent=carried,
        )

    def put_time_first(self, data: DataSource, options: InputOptions) -> None:
        """Makes time the input's first axis on the device, if sound or readings are to fill it."""
        traced = self.trace(self.shapes)
        states = find_states(traced.graph, traced.recurrent)
        sampled = [port for port in self._ports if port.name not in states]
        if len(sampled) != 1:
            return
        port = with_time_first(self._proto.graph, sampled[0], self._reading, options, data)
        if port is not sampled[0]:
            ports = [port if each.name == port.name else each for each in self._ports]
            self._reading = read(self._exported, self.name, ports)

    @cached_property
    def _session(self) -> Any:
        with explained(f"ONNX Runtime cannot load {self.name}", CORRUPT):
            return runtime.session(self._proto)

    def _run(self, feeds: Sequence[Array]) -> list[Array]:
        names = [port.name for port in self._reading.outputs]
        typed = {
            port.name: _typed(array, port) for port, array in zip(self._ports, feeds, strict=True)
        }
        results: list[Array] = self._session.run(names, typed)
        return results

    def check_batch(self) -> bool:
        """Whether the last sample of a batch gets what it would get in a batch of its copies.

        It also finds out whether a sample can be run alone, which is much quicker.
        """
        batch = max(port.batch for port in self._ports)
        tensors = [*self._reading.graph.inputs.values()]
        tensors += [node.outputs[0] for node in self._reading.graph.nodes]
        if batch * sum(tensor.size for tensor in tensors) > _MOST_VALUES_IN_A_BATCH:
            # The model was exported with a whole data set as its example.
            self._proto = self._reading.batch.for_one_sample()
            hint = "Export it again, with a batch of 1."
            with explained(
                f"{self.name} takes only a batch of {batch:,}, which is too large", hint
            ):
                self.step([np.zeros(shape) for shape in self.shapes.values()])
            return True
        generator = np.random.default_rng(0)
        varied = [generator.random(port.with_batch(port.batch)) for port in self._ports]
        last = [
            array[_last(port.with_batch(1))]
            for port, array in zip(self._ports, varied, strict=True)
        ]
        outputs = self._reading.outputs
        copied = self._run(self._copies(last))
        if any(
            result.size != batch * math.prod(port.shape)
            for port, result in zip(outputs, copied, strict=True)
        ):
            return False

        def gives_the_same(feeds: Sequence[Array]) -> bool:
            return all(
                np.allclose(result[_last(port.shape)], wanted[_first(port.shape)], 1e-3, 1e-4, True)
                for port, result, wanted in zip(outputs, self._run(feeds), copied, strict=True)
            )

        self._needs_whole_batch = True
        # A shape or a constant in the model may hold the size of the batch.
        with suppress(Exception):
            self._needs_whole_batch = not gives_the_same(last)
        return gives_the_same(varied)

    def _copies(self, sample: Sequence[Array]) -> list[Array]:
        return [
            np.broadcast_to(values, port.with_batch(port.batch))
            for port, values in zip(self._ports, sample, strict=True)
        ]

    def predict(self, inputs: Sequence[Array]) -> list[Array]:
        return one_at_a_time(self, inputs)

    def step(self, inputs: Sequence[Array]) -> list[Array]:
        feeds = []
        for port, values in zip(self._ports, inputs, strict=True):
            layout = self._reading.layouts[port.name]
            own = values.reshape(layout.shape).transpose(np.argsort(layout.order))
            feeds.append(own.reshape(port.with_batch(1)))
        if self._needs_whole_batch:
            feeds = self._copies(feeds)
        results = zip(self._reading.outputs, self._run(feeds), strict=True)
        return [_first_sample(port, result) for port, result in results]

    def reset(self) -> None:
        """An ONNX model keeps no state inside."""

    def interpreter(self, content: bytes) -> FloatInterpreter:
        ready: FloatInterpreter = litert_interpreter(content)
        return ready


def _first(shape: Sequence[int]) -> tuple[slice, ...]:
    """Where the first sample lies in a batch, if a batch of 1 has this shape."""
    return tuple(slice(size) for size in shape)


def _last(shape: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(-size, None) for size in shape)


def _typed(values: Array, port: InputPort) -> Array:
    if port.dtype.kind in "iu":
        bounds = np.iinfo(port.dtype)
        values = np.clip(np.round(values), bounds.min, bounds.max)
    return np.array(values, port.dtype, order="C")


def _first_sample(port: OutputPort, batch: Array) -> Array:
    """The real values of one sample of an output, in the device's layout."""
    if batch.ndim == len(port.shape):
        batch = np.asarray(batch[_first(port.shape)])
    values = batch.reshape(port.layout.own).astype(np.float32)
    if port.integers:
        values = (values - port.integers.zero_point) * np.float32(port.integers.scale)
    return port.layout.to_device(values)
