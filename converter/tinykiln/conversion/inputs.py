"""What the options say about each input of a model, and about its samples."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from tinykiln.conversion import training_record
from tinykiln.conversion.options import ConvertOptions, PerInput
from tinykiln.conversion.samples import (
    Camera,
    DataLike,
    DataSource,
    Preprocessing,
    Record,
    Shapes,
    Windowing,
    WindowRequest,
    describe,
)
from tinykiln.conversion.samples.windowing import row_width
from tinykiln.errors import InputError
from tinykiln.model.graph import Graph

#: Numbers by input name. The empty name stands for every input that is not named.
_Numbers = dict[str, tuple[float, ...]]

_LARGEST_NUMBER = 1e30


@dataclass(frozen=True)
class InputOptions:
    shape: _Numbers
    range: _Numbers
    scale: _Numbers
    offset: _Numbers
    #: The preprocessing that the model was trained with, if it records that.
    trained_with: Preprocessing | None = None
    #: The headings of the table that it was trained on, if it records them.
    headings: tuple[str, ...] = ()
    window: WindowRequest = field(default_factory=WindowRequest)
    #: The names of its classes, if the options or the model give them.
    classes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, options: ConvertOptions, model: Any = None, window: Windowing | None = None
    ) -> Self:
        """`model` is the Keras model that the options are for, as a path or in memory.

        If they are for a `.tflite`, `window` is the one that it records.
        """
        trained = training_record.recall(model)
        given = cls(
            _numbers(options.input_shape, "--input-shape"),
            _numbers(options.input_range, "--input-range"),
            _numbers(options.input_scale, "--input-scale"),
            _numbers(options.input_offset, "--input-offset"),
            trained.preprocessing if trained else None,
            trained.headings if trained else (),
        )
        if any(size < 1 or size % 1 for shape in given.shape.values() for size in shape):
            raise InputError("--input-shape takes whole numbers above 0, such as 96x96x3")
        if any(len(ends) != 2 or ends[0] == ends[1] for ends in given.range.values()):
            raise InputError("--input-range takes two different numbers, such as 0:1")
        request = WindowRequest(
            options.stride,
            options.features,
            options.sample_rate,
            options.frame,
            options.hop,
            width=given._row_width(),
            channels=max(map(len, (*given.scale.values(), *given.offset.values())), default=1),
            recorded=trained.window if trained else window,
        )
        if request.is_for_sound and (given.range or given.scale or given.offset):
            raise InputError(
                "a model with a front end takes its features as they are",
                hint="Leave out --input-range, --input-scale and --input-offset.",
            )
        classes = _class_names(options.class_names) or (trained.classes if trained else ())
        return replace(given, window=request, classes=classes)

    def _row_width(self) -> int | None:
        """`--input-shape` may show the rows of a flat input."""
        shapes = [tuple(map(int, shape)) for shape in self.shape.values()]
        return row_width(shapes[0]) if len(shapes) == 1 else None

    def shapes(self, declared: Mapping[str, tuple[int | None, ...] | None]) -> Shapes:
        """Fixes the free dimensions. None is a shape of which nothing is known."""
        given = _by_input(self.shape, declared, "--input-shape")
        shapes = {}
        for name, own in declared.items():
            if name in given:
                shapes[name] = _fixed_shape(name, own, tuple(map(int, given[name])))
            elif own is not None and None not in own:
                shapes[name] = tuple(size for size in own if size is not None)
            else:
                prefix = f"{name}=" if len(declared) > 1 else ""
                pattern = describe(own or [None])
                raise InputError(
                    f"input '{name}' has a free dimension: {pattern}",
                    hint=f"Fix it with --input-shape {prefix}{pattern}, "
                    "with a number for each '?'. The batch is left out.",
                )
        return shapes

    def eight_bit(self, shapes: Shapes) -> Collection[str]:
        """The inputs whose raw values are said to run from 0 to 255."""
        return [name for name, step in self.preprocessing(shapes).items() if step.eight_bit]

    def preprocessing(self, shapes: Shapes) -> dict[str, Preprocessing]:
        """The step for each input that has one. Options may repeat a recorded step, and no more."""
        steps = self._asked_for(shapes)
        if self.trained_with is not None:
            recorded = dict.fromkeys(shapes, self.trained_with)
            require_as_recorded(steps, Record(recorded), "the model", "train the model again")
            steps = recorded
        for name, step in steps.items():
            shape = shapes[name]
            size = math.prod(shape)
            width = row_width(shape)
            # A flat input may hold readings of any number of channels, one after another.
            fits = (
                step.period in (1, *shape[-1:], width, size) if width else size % step.period == 0
            )
            if not fits:
                raise InputError(
                    f"input '{name}' is {describe(shape)}, so its scale and offset take "
                    f"one value or {describe(shape[-1:])}",
                    hint="" if width else f"Or give one for each channel, if those divide {size}.",
                )
        return steps

    def _asked_for(self, names: Collection[str]) -> dict[str, Preprocessing]:
        ranges = _by_input(self.range, names, "--input-range")
        scales = _by_input(self.scale, names, "--input-scale")
        offsets = _by_input(self.offset, names, "--input-offset")
        steps = {}
        for name in names:
            is_scaled = name in scales or name in offsets
            if name in ranges and is_scaled:
                raise InputError(f"input '{name}' has both --input-range and a scale or offset")
            if name in ranges:
                steps[name] = Preprocessing.of_range(*ranges[name])
            elif is_scaled:
                steps[name] = Preprocessing(scales.get(name, (1.0,)), offsets.get(name, (0.0,)))
        return steps


def _fixed_shape(
    name: str, declared: tuple[int | None, ...] | None, given: tuple[int, ...]
) -> tuple[int, ...]:
    if declared is None:
        return given
    if len(declared) == 1 and declared == (math.prod(given),):
        # The shape only shows the rows of a flat input.
        return (math.prod(given),)
    includes_batch = len(given) == len(declared) + 1 and given[0] == 1
    shape = given[1:] if includes_batch else given
    sizes = zip(declared, shape, strict=False)
    if len(shape) != len(declared) or any(own not in (None, size) for own, size in sizes):
        raise InputError(
            f"--input-shape {describe(shape)} does not fit input '{name}', "
            f"which is {describe(declared)}"
        )
    return shape


def _numbers(value: PerInput | None, option: str) -> _Numbers:
    if value is None:
        return {}
    named = value if isinstance(value, Mapping) else {"": value}
    try:
        numbers = {name: tuple(map(float, np.ravel(each))) for name, each in named.items()}
    except (TypeError, ValueError) as error:
        raise InputError(f"{option} takes numbers, and was given {value!r}") from error
    if not all(each and np.abs(each).max() < _LARGEST_NUMBER for each in numbers.values()):
        raise InputError(f"{option} takes finite numbers, and was given {value!r}")
    return numbers


def _class_names(names: Sequence[str]) -> tuple[str, ...]:
    is_text = not isinstance(names, str) and all(isinstance(name, str) for name in names)
    if not is_text or len(set(names)) < len(names):
        raise InputError(f"--class-names takes a list of different names, and was given {names!r}")
    return tuple(names)


def check_class_names(names: Sequence[str], graph: Graph) -> None:
    """A single score decides between two classes."""
    counts = [max((*tensor.shape[-1:], 2)) for tensor in graph.outputs.values()]
    if names and len(names) not in counts:
        raise InputError(
            f"--class-names gives {len(names)} names, and the model has {counts[0]} classes",
            hint="A single score has two: first what a low one means, and then a high one.",
        )


def check_window(window: Windowing | None, steps: Mapping[str, Preprocessing]) -> None:
    """A device scales each reading as it comes, before its place in any window is known."""
    for step in steps.values():
        if window and window.front_end and not step.equals(Preprocessing()):
            raise InputError(
                "the model scales its input, and a front end's features must reach it as they are",
                evidence=[f"it records: {step}"],
                hint="Make the model again from sound, with --features.",
            )
        if window and window.width % step.period:
            raise InputError(
                f"a reading has {window.width} channels, and the scale and offset of the input "
                f"have {step.period} values",
                hint="Give one value, or one for each channel.",
            )


def _by_input(numbers: _Numbers, names: Collection[str], option: str) -> _Numbers:
    if unknown := sorted(numbers.keys() - {"", *names}):
        raise InputError(
            f"{option} names '{unknown[0]}', which is not an input that takes samples",
            evidence=[f"the model takes: {', '.join(names)}"],
        )
    default = numbers.get("")
    return {name: each for name in names if (each := numbers.get(name, default))}


def require_as_recorded(
    steps: Mapping[str, Preprocessing], record: Record, subject: str, remedy: str
) -> None:
    for name, step in steps.items():
        recorded = record.step(name)
        stated = recorded.stated or recorded
        if not step.equals(stated) and not step.equals(recorded):
            raise InputError(
                f"{subject} records other preprocessing than the options give",
                evidence=[f"it records for '{name}': {stated}", f"the options give: {step}"],
                hint="Leave out --input-range, --input-scale and --input-offset, in tinykiln.toml "
                f"too, or {remedy} with them.",
            )


def usual_bands(request: WindowRequest, data: DataSource | None) -> int | None:
    """The length of the row that a front end gives by default, if one is asked for."""
    if not request.is_for_sound:
        return None
    return (data.with_own_channels(request) if data else request).front_end(None).bands


def camera_of(options: ConvertOptions, model: Any = None) -> Camera | None:
    """For a float model: the camera of the options, or else the one that it was trained for."""
    trained = training_record.recall(model)
    return Camera.of(options.camera, options.crop, trained.camera if trained else None)


def data_source(
    data: DataLike, options: ConvertOptions, camera: Camera | None = None
) -> DataSource:
    """A quantized model needs no `camera` here, since it reads data through the one it records."""
    return DataSource.of(
        data,
        label_column=options.label_column,
        ignore_column=options.ignore_column,
        resize=options.resize,
        camera=camera,
    )
