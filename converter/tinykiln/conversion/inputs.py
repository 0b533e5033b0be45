"""What the options say about each input of a model, and about its samples."""

import logging
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tinykiln.conversion import training_record
from tinykiln.conversion.options import ConvertOptions, PerInput
from tinykiln.conversion.samples import (
    DataLike,
    Dataset,
    DataSource,
    Preprocessing,
    Record,
    Shapes,
    clipped_share,
    describe,
    require_eight_bit,
)
from tinykiln.conversion.states import without_states
from tinykiln.errors import InputError
from tinykiln.model.graph import Array, Graph

_log = logging.getLogger("tinykiln")

#: Numbers by input name. The empty name stands for every input that is not named.
_Numbers = dict[str, tuple[float, ...]]

_LARGEST_NUMBER = 1e30
_SAMPLES_CHECKED = 16
#: Samples that suit a model have fewer of their values than this outside its input's range.
_MOST_CLIPPED = 0.05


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

    @classmethod
    def of(cls, options: ConvertOptions, model: Any = None) -> Self:
        """`model` is the Keras model that the options are for, as a path or in memory."""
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
        return given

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
            _require_as_recorded(steps, Record(recorded), "the model", "train the model again")
            steps = recorded
        for name, step in steps.items():
            shape = shapes[name]
            if step.period not in (1, *shape[-1:], math.prod(shape)):
                raise InputError(
                    f"input '{name}' is {describe(shape)}, so its scale and offset take "
                    f"one value or {describe(shape[-1:])}"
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


def _by_input(numbers: _Numbers, names: Collection[str], option: str) -> _Numbers:
    if unknown := sorted(numbers.keys() - {"", *names}):
        raise InputError(
            f"{option} names '{unknown[0]}', which is not an input that takes samples",
            evidence=[f"the model takes: {', '.join(names)}"],
        )
    default = numbers.get("")
    return {name: each for name in names if (each := numbers.get(name, default))}


def _require_as_recorded(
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


def with_options(graph: Graph, options: ConvertOptions, name: str) -> Graph:
    """Gives a quantized model from elsewhere the preprocessing that the options ask for.

    A model that tinykiln converted records all of its preprocessing, even if that is none.
    """
    given = InputOptions.of(options)
    shapes = {port: tensor.shape[1:] or tensor.shape for port, tensor in graph.inputs.items()}
    given.shapes(shapes)
    comparisons = (options.max_accuracy_drop, options.min_agreement, options.eval_data)
    if options.accept or any(each is not None for each in comparisons):
        raise InputError(
            f"{name} is quantized already, so there is no float model to measure it against",
            hint="Give the Keras model, or leave out the accuracy options.",
        )
    steps = given.preprocessing(without_states(shapes, Record.of(graph).states))
    if Record.KEY in graph.metadata:
        _require_as_recorded(steps, Record.of(graph), name, "convert the Keras model again")
        return graph
    if not steps:
        return graph
    return replace(graph, metadata={**graph.metadata, Record.KEY: Record(steps).encode()})


def data_source(data: DataLike, options: ConvertOptions) -> DataSource:
    return DataSource.of(
        data,
        label_column=options.label_column,
        ignore_column=options.ignore_column,
        resize=options.resize,
    )


def check_samples(graph: Graph, dataset: Dataset) -> None:
    """Refuses samples that seem to be preprocessed or quantized already, and logs any doubts."""
    for note in dataset.notes:
        _log.warning(note)
    record = Record.of(graph)
    indices = dataset.shuffled()[:_SAMPLES_CHECKED]
    for name, column in dataset.columns.items():
        samples = {index: np.asarray(column[index]) for index in indices}
        if record.step(name).eight_bit:
            for index, values in samples.items():
                require_eight_bit(values, f"{dataset.name}: sample {index}")
        stacked = np.stack(list(samples.values()))
        _check_range(stacked, graph, name, dataset.name)


def _check_range(samples: Array, graph: Graph, name: str, subject: str) -> None:
    tensor = graph.inputs[name]
    takes_raw = Record.KEY in graph.metadata
    may_be_quantized = samples.dtype == tensor.dtype and len(tensor.scales) > 0
    if samples.dtype == tensor.dtype and not takes_raw:
        return
    share = clipped_share(Record.of(graph).step(name)(samples), tensor)
    outside = f"{share:.0%} of the values in {subject} are outside the range of input '{name}'"
    if may_be_quantized and share > _MOST_CLIPPED:
        raise InputError(
            f"{subject} seems to be quantized already, and the model takes raw samples",
            evidence=[outside],
            hint="Give samples like those that the model was converted with.",
        )
    if may_be_quantized:
        _log.warning(f"the {tensor.dtype} values in {subject} are read as raw, not as quantized")
    elif share > _MOST_CLIPPED:
        # Bytes can be compared on any input, so this is no error, but an accuracy would mislead.
        if takes_raw:
            _log.warning(f"{outside}; give raw samples, like those that the model was made for")
        else:
            _log.warning(f"{outside}; if they are raw, add --input-range or --input-scale")
