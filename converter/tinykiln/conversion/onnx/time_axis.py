"""Finds which axis of an input is time, where sound or readings are to fill it a row at a time.

Keras always has time first. In PyTorch, a 2-D convolution or a Linear layer may take either
`time x bands` or `bands x time`, and the file does not say which.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from onnx import GraphProto

from tinykiln.conversion.inputs import InputOptions, usual_bands
from tinykiln.conversion.onnx.ports import InputPort, is_recurrent
from tinykiln.conversion.onnx.reading import OnnxReading
from tinykiln.conversion.samples import DataSource, describe
from tinykiln.conversion.samples.source import DataKind
from tinykiln.errors import InputError
from tinykiln.model.graph import Graph
from tinykiln.model.operators import traits_of


def with_time_first(
    graph: GraphProto,
    port: InputPort,
    reading: OnnxReading,
    options: InputOptions,
    data: DataSource,
) -> InputPort:
    """The port with the order of axes that a stream needs, if the `reading` gave it another."""
    layout = reading.layouts[port.name]
    axes = [axis for axis in layout.order if layout.own[axis] > 1]
    sizes = [layout.own[axis] for axis in axes]
    request = options.window
    if request.is_for_sound and len(axes) > 2 and axes != sorted(axes):
        raise InputError(
            f"input '{port.name}' is {describe(layout.own)}, and a front end gives time x bands",
            hint="Let the model take time x bands, and reshape that in its forward().",
        )
    if len(axes) != 2:
        return port
    channels = None if request.is_for_sound else _channels_of_log(data)
    if not request.is_made and channels not in sizes:
        return port

    def clues() -> Iterator[Sequence[bool]]:
        """For each of the two axes, whether it may be a row. The surest clue comes first."""
        yield [size == channels for size in sizes]
        is_from_keras = len(layout.own) == 3 and layout.shape == layout.own == (*sizes, 1)
        if is_from_keras or _reads_rows(graph, reading.graph, port.name, sizes[1]):
            yield [False, True]
        yield [axis not in port.free_axes for axis in axes]
        stated = options.shape.get(port.name, options.shape.get("", ()))
        if len(stated) == 2:
            is_as_stated = list(stated) == sizes
            yield [not is_as_stated, is_as_stated]
        yield [size == usual_bands(request, data) for size in sizes]

    for is_first_a_row, is_second_a_row in clues():
        if is_second_a_row and not is_first_a_row:
            return port
        if is_first_a_row and not is_second_a_row:
            short_axes = [axis for axis in layout.order if axis not in axes]
            return replace(port, order=(*reversed(axes), *short_axes))
    raise _unclear(port, sizes)


def _channels_of_log(data: DataSource) -> int | None:
    # Whatever is wrong with a log is reported when its samples are read.
    with suppress(InputError):
        if data.contents()[0] is DataKind.TABLES:
            return data.channels()
    return None


def _reads_rows(model: GraphProto, graph: Graph, name: str, width: int) -> bool:
    """Whether the first layer with weights slides or steps over rows of `width` values."""
    reached = {graph.inputs[name]}
    for node in graph.nodes:
        source = next((tensor for tensor in node.inputs if tensor in reached), None)
        if source is None:
            continue
        if traits_of(node.kind).weighted:
            # A Linear layer on its own may as well mix the steps of each channel.
            has_steps = node.kind != "FULLY_CONNECTED" or is_recurrent(model)
            return has_steps and source.shape[-1] == width
        reached.update(node.outputs)
    return False


def _unclear(port: InputPort, sizes: Sequence[int]) -> InputError:
    if sizes[0] == sizes[1]:
        hint = (
            f"If time is the first of the two, confirm that with --input-shape {describe(sizes)}. "
            "Otherwise, also let the model take time first and transpose that in its forward()."
        )
    else:
        hint = (
            f"Give time first with --input-shape: {describe(sizes)} for {sizes[0]} steps of "
            f"{sizes[1]} values, or {describe(sizes[::-1])} for {sizes[1]} steps of {sizes[0]}."
        )
    return InputError(
        f"input '{port.name}' is {describe(port.sample)}, and nothing tells which axis is time",
        hint=hint,
    )
