"""Inputs as a quantized model takes them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tinykiln.conversion.samples.clips import window_of
from tinykiln.conversion.samples.dataset import fitted
from tinykiln.conversion.samples.preprocessing import (
    Preprocessing,
    from_readings,
    input_tensor,
)
from tinykiln.conversion.samples.record import Record
from tinykiln.conversion.samples.wav import clip_as_pcm
from tinykiln.conversion.samples.windowing import Windowing, are_counts
from tinykiln.errors import InputError
from tinykiln.features.host import features_of, quantize_features
from tinykiln.features.settings import FrontEnd
from tinykiln.model.graph import Array, Graph, Tensor


@dataclass(frozen=True, eq=False)
class Sample:
    """`inputs` have the order, shapes and types of the graph's."""

    inputs: tuple[Array, ...]
    label: int | None = None
    #: Whether it starts a recording, so that a model's state is to be reset ahead of it.
    first: bool = False
    #: What to push in place of the first input, so that just one invoke falls due.
    raw: Array | None = None


def quantized(raw: tuple[Array, ...], graph: Graph, record: Record) -> tuple[Array, ...]:
    """A file from elsewhere takes integers of an input's own type as they are.

    For a model with a front end, `raw` holds the features that it made.
    """
    tensors = []
    for array, (name, tensor) in zip(raw, graph.inputs.items(), strict=True):
        if record.foreign and array.dtype == tensor.dtype:
            values = array
        elif record.window and name not in record.states:
            values = quantized_rows(array, record.window, record.step(name), tensor)
        else:
            values = input_tensor(array, record.step(name), tensor)
        tensors.append(values.reshape(tensor.shape))
    return tuple(tensors)


def quantized_pixels(pixels: Array, graph: Graph) -> Array:
    """Any number of pixels, with the values that the first input which takes samples gives them."""
    record = Record.of(graph)
    name, tensor = record.first_sampled(graph)
    only_pixels = replace(graph, inputs={name: replace(tensor, shape=pixels.shape)})
    return quantized((pixels,), only_pixels, record)[0]


def quantized_rows(rows: Array, window: Windowing, step: Preprocessing, tensor: Tensor) -> Array:
    """The bytes that a device makes of readings, or of a front end's features."""
    if window.front_end:
        return quantize_features(window.front_end, rows, tensor.scale, tensor.zero_point)
    return from_readings(rows, step, tensor, decimals=window.decimals)


def stream_samples(raw: Array, graph: Graph) -> Iterator[Sample]:
    """Each invoke that comes due as PCM or readings are pushed to a device that was just reset.

    The `raw` of each is what was pushed since the one before. State that goes round is left zero.
    """
    record = Record.of(graph)
    window = record.window
    assert window
    port, tensor = record.first_sampled(graph)
    length = tensor.size // window.width
    values = np.asarray(raw, window.raw_type).reshape(-1)
    if window.front_end:
        rows = features_of(window.front_end, _whole_samples(values, window.front_end))
    else:
        rows = values[: len(values) // window.width * window.width].reshape(-1, window.width)

    arrays = {name: np.zeros(each.shape, np.float32) for name, each in graph.inputs.items()}
    pushed = 0
    for end in range(length, len(rows) + 1, window.stride):
        arrays[port] = rows[end - length : end]
        due = window.raw_values_for(end)
        inputs = quantized(tuple(arrays.values()), graph, record)
        yield Sample(inputs, first=pushed == 0, raw=values[pushed:due])
        pushed = due


def _whole_samples(values: Array, front_end: FrontEnd) -> Array:
    whole = len(values) // front_end.channels * front_end.channels
    return values[:whole].reshape(-1, *front_end.sample_shape)


def sample_of(raw: Array, graph: Graph) -> Sample:
    """One window of readings, or one clip of any length, for a device that was just reset."""
    record = Record.of(graph)
    window = record.window
    assert window
    port, tensor = record.first_sampled(graph)
    subject = f"input '{port}'"
    if window.front_end:
        clip = clip_as_pcm(raw, subject, window.front_end)
        values = window_of(clip, window.front_end, tensor.size // window.width)
    else:
        values = fitted(raw[np.newaxis], tensor.shape, subject)
        if not window.decimals and not are_counts(values):
            raise InputError(f"{subject} takes readings that are whole numbers of 16 bits")
    return next(stream_samples(values, graph))


def random_samples(graph: Graph, count: int, seed: int) -> Iterator[Sample]:
    generator = np.random.default_rng(seed)
    record = Record.of(graph)
    if record.window:
        yield from _random_stream(graph, record, record.window, count, generator)
        return
    for _ in range(count):
        inputs = {name: _random(graph, tensor, generator) for name, tensor in graph.inputs.items()}
        frame = None
        if record.camera:
            name, tensor = record.first_sampled(graph)
            view = record.camera.view(tensor.shape[1:])
            frame = view.noise(generator).ravel()
            inputs[name] = quantized_pixels(view.pixels(frame), graph).reshape(tensor.shape)
        yield Sample(tuple(inputs.values()), raw=frame)


def _random_stream(
    graph: Graph, record: Record, window: Windowing, count: int, generator: np.random.Generator
) -> Iterator[Sample]:
    """One stream, so that the rows which a device keeps between invokes are tried too."""
    port, tensor = record.first_sampled(graph)
    rows = tensor.size // window.width + (count - 1) * window.stride
    size = window.raw_values_for(rows)
    if window.front_end:
        # Noise whose loudness changes with each hop, from a whisper to beyond full scale.
        hop = window.front_end.hop
        loudness = np.repeat(2 ** generator.uniform(2, 15, size // hop + 1), hop)[:size]
        values = generator.normal(0, loudness)
    else:
        # Readings that cover the range of the input.
        slope, base = record.step(port).line(tensor.scale, tensor.zero_point)
        steps = generator.uniform(0, 256, (size // len(slope), len(slope)))
        values = (steps - base) / np.where(slope == 0, 1, slope)
    bounds = np.finfo(np.float32) if window.decimals else np.iinfo(np.int16)
    return stream_samples(np.clip(values, bounds.min, bounds.max), graph)


def _random(graph: Graph, tensor: Tensor, generator: np.random.Generator) -> Array:
    if tensor.dtype.kind in "iu" and len(tensor.scales):
        bounds = np.iinfo(tensor.dtype)
        values = generator.integers(bounds.min, bounds.max + 1, tensor.shape)
        return values.astype(tensor.dtype)
    # A float input is quantized at once, and should cover the range that it is quantized to.
    for node in graph.nodes:
        if node.kind == "QUANTIZE" and tensor in node.inputs:
            steps = _random(graph, node.outputs[0], generator)
            target = node.outputs[0]
            real = (steps.astype(np.float64) - target.zero_point) * target.scale
            return real.astype(tensor.dtype).reshape(tensor.shape)
    return generator.integers(0, 2, tensor.shape).astype(tensor.dtype)
