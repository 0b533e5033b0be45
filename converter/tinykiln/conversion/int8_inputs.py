"""Records in an int8 model what the options say about its inputs: scaling, a window or a camera."""

import logging
from dataclasses import replace

import numpy as np

from tinykiln.conversion import foreign_features
from tinykiln.conversion.accuracy import AccuracyLimits
from tinykiln.conversion.inputs import (
    InputOptions,
    check_class_names,
    check_window,
    require_as_recorded,
    usual_bands,
)
from tinykiln.conversion.options import ConvertOptions
from tinykiln.conversion.samples import (
    Camera,
    DataSource,
    Layout,
    Record,
    Shapes,
    Windowing,
    WindowRequest,
    describe,
)
from tinykiln.conversion.samples.source import DataKind, only_input
from tinykiln.conversion.states import without_states
from tinykiln.errors import InputError
from tinykiln.model.graph import Graph

_log = logging.getLogger("tinykiln")

_MOST_STEPS_IN_A_COUNT = 2


def with_options(
    graph: Graph, options: ConvertOptions, name: str, data: DataSource | None = None
) -> Graph:
    """Gives a quantized model the preprocessing, windows and names that the options ask for.

    A model that tinykiln converted records all of its preprocessing, even if that is none.
    """
    own = Record.of(graph)
    given = InputOptions.of(options, window=own.window)
    shapes = {port: tensor.shape[1:] or tensor.shape for port, tensor in graph.inputs.items()}
    given.shapes(shapes)
    comparisons = (options.max_accuracy_drop, options.min_agreement, options.eval_data)
    # A front end is held to the rule on range, with or without a float model.
    has_other_rules = options.accept and not options.features
    is_compared = has_other_rules or any(each is not None for each in comparisons)
    # With fewer bits, it is measured against itself.
    if is_compared and options.weight_bits == 8:
        raise InputError(
            f"{name} is quantized already, so there is no float model to measure it against",
            hint="Give the float model, or leave out the accuracy options.",
        )
    sampled = without_states(shapes, own.states)
    steps = given.preprocessing(sampled)
    record = own
    if not own.foreign:
        require_as_recorded(steps, own, name, "convert the float model again")
    elif steps or given.window.is_made:
        record = replace(own, preprocessing=steps, foreign=False)
    check_class_names(given.classes, graph)
    record = replace(record, classes=given.classes or own.classes)

    if given.window.is_made:
        record = replace(record, window=_window_for(graph, sampled, record, given.window, data))
        check_window(record.window, record.preprocessing)
    if own.window is None and record.window and (front_end := record.window.front_end):
        [tensor] = record.sampled(graph).values()
        if fault := foreign_features.range_fault(front_end, tensor):
            AccuracyLimits(accept=options.accept).refuse(name, [fault])
        elif warning := foreign_features.doubt(name, front_end):
            _log.warning(warning)
    return record.put_in(graph)


def with_camera(graph: Graph, camera: Camera | None) -> Graph:
    """Records the camera that fills a quantized model's first input, or that there is none."""
    record = Record.of(graph)
    if camera:
        require_no_window(record)
        _, tensor = record.first_sampled(graph)
        camera.view(tensor.shape[1:])
    return replace(record, camera=camera).put_in(graph)


def require_no_window(record: Record) -> None:
    if record.window:
        raise InputError(
            "the model takes sound or readings, which are pushed a row at a time already",
            hint="Leave out --row-input and --camera.",
        )


def _window_for(
    graph: Graph, shapes: Shapes, record: Record, request: WindowRequest, data: DataSource | None
) -> Windowing | None:
    port, shape = only_input(shapes)
    tensor = graph.inputs[port]
    if tensor.dtype != np.int8 or len(tensor.scales) == 0:
        raise InputError(
            f"sound or readings fill an int8 input, and '{port}' is {tensor.dtype}",
            hint="Quantize the model's input too, or leave out --features and --stride.",
        )
    stateful = record.is_stateful(graph)
    if request.recorded is None and port in record.layouts:
        _require_time_first(port, record.layouts[port], request, data)
    if request.is_for_sound:
        if data is not None:
            request = data.with_own_channels(request)
        return request.for_sound(shape, stateful=stateful)
    if data is not None and request.recorded is None:
        return data.read(shapes, record.headings, stateful=stateful, window=request).window
    # If one count were several steps of the input, whole numbers could not use its range.
    slopes, _ = record.step(port).line(tensor.scale, tensor.zero_point)
    decimals = bool(np.abs(slopes).max() > _MOST_STEPS_IN_A_COUNT)
    return request.for_readings(shape, None, decimals=decimals, stateful=stateful)


def _require_time_first(
    port: str, layout: Layout, request: WindowRequest, data: DataSource | None
) -> None:
    """A model from PyTorch that was converted as a network for images may have time last."""
    if len(layout.own) != 3 or layout.own[0] != 1 or 1 in layout.own[1:]:
        return
    _, rows, width = layout.own
    is_log = not request.is_for_sound and data and data.contents()[0] is DataKind.TABLES
    # A log whose lines have another length is refused when it is read.
    if rows == width or not (is_log or width == usual_bands(request, data)):
        raise InputError(
            f"input '{port}' was converted as an image of {describe(layout.own)}, "
            "so its first axis may not be time",
            hint="Give the .onnx file with these options.",
        )
