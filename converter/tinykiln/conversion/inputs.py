"""What the options say about each input of a model."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tinykiln.conversion.options import ConvertOptions, PerInput
from tinykiln.conversion.samples import Preprocessing, Record, Shapes, describe
from tinykiln.errors import InputError
from tinykiln.model.graph import Graph

#: Numbers by input name. The empty name stands for every input that is not named.
_Numbers = dict[str, tuple[float, ...]]


@dataclass(frozen=True)
class InputOptions:
    shape: _Numbers
    range: _Numbers
    scale: _Numbers
    offset: _Numbers

    @classmethod
    def of(cls, options: ConvertOptions) -> Self:
        given = cls(
            _numbers(options.input_shape, "--input-shape"),
            _numbers(options.input_range, "--input-range"),
            _numbers(options.input_scale, "--input-scale"),
            _numbers(options.input_offset, "--input-offset"),
        )
        if any(size < 1 or size % 1 for shape in given.shape.values() for size in shape):
            raise InputError("--input-shape takes whole numbers above 0, such as 96x96x3")
        if any(len(ends) != 2 or ends[0] == ends[1] for ends in given.range.values()):
            raise InputError("--input-range takes two different numbers, such as 0:1")
        return given

    def shapes(self, declared: Mapping[str, tuple[int | None, ...] | None]) -> Shapes:
        """Fixes the free dimensions. None is a shape of which nothing is known."""
        given, shapes = _by_input(self.shape, declared, "--input-shape"), {}
        for name, free in declared.items():
            shape = tuple(map(int, given[name])) if name in given else free
            if shape is None or None in shape:
                prefix = f"{name}=" if len(declared) > 1 else ""
                raise InputError(
                    f"input '{name}' has a free dimension: {describe(free or [None])}",
                    hint=f"Fix it with --input-shape {prefix}{describe(free or [None])}, "
                    "with a number for each '?'. The batch is left out.",
                )
            if free is not None and len(shape) == len(free) + 1 and shape[0] == 1:
                shape = shape[1:]
            if free is not None and (
                len(free) != len(shape)
                or any(size not in (None, fixed) for size, fixed in zip(free, shape, strict=True))
            ):
                raise InputError(
                    f"--input-shape {describe(shape)} does not fit input '{name}', "
                    f"which is {describe(free)}"
                )
            shapes[name] = tuple(size or 0 for size in shape)
        return shapes

    def eight_bit(self, names: Collection[str]) -> Collection[str]:
        """The inputs whose raw values are said to run from 0 to 255."""
        return _by_input(self.range, names, "--input-range").keys()

    def preprocessing(self, shapes: Shapes) -> dict[str, Preprocessing]:
        ranges = _by_input(self.range, shapes, "--input-range")
        scales = _by_input(self.scale, shapes, "--input-scale")
        offsets = _by_input(self.offset, shapes, "--input-offset")
        steps = {}
        for name, shape in shapes.items():
            if name in ranges and (name in scales or name in offsets):
                raise InputError(f"input '{name}' has both --input-range and a scale or offset")
            if name in ranges:
                low, high = ranges[name]
                steps[name] = Preprocessing(((high - low) / 255,), (low,))
            elif name in scales or name in offsets:
                step = steps[name] = Preprocessing(
                    scales.get(name, (1.0,)), offsets.get(name, (0.0,))
                )
                if step.period not in (1, *shape[-1:], math.prod(shape)):
                    raise InputError(
                        f"input '{name}' is {describe(shape)}, so its scale and offset take "
                        f"one value or {describe(shape[-1:])}"
                    )
        return steps


def _numbers(value: PerInput | None, option: str) -> _Numbers:
    named = {} if value is None else value if isinstance(value, Mapping) else {"": value}
    try:
        numbers = {name: tuple(map(float, np.ravel(each))) for name, each in named.items()}
    except (TypeError, ValueError) as error:
        raise InputError(f"{option} takes numbers, and was given {value!r}") from error
    if not all(each and np.abs(each).max() < 1e30 for each in numbers.values()):
        raise InputError(f"{option} takes finite numbers, and was given {value!r}")
    return numbers


def _by_input(numbers: _Numbers, names: Collection[str], option: str) -> _Numbers:
    if unknown := sorted(numbers.keys() - {"", *names}):
        raise InputError(
            f"{option} names '{unknown[0]}', which is not an input",
            evidence=[f"the model takes: {', '.join(names)}"],
        )
    return {name: each for name in names if (each := numbers.get(name, numbers.get("")))}


def with_options(graph: Graph, options: ConvertOptions, name: str) -> Graph:
    """Gives a finished model the preprocessing that the options ask for, if it has none."""
    given, record = InputOptions.of(options), Record.of(graph)
    shapes = {port: tensor.shape[1:] or tensor.shape for port, tensor in graph.inputs.items()}
    given.shapes(shapes)
    if options.accept or any(
        each is not None
        for each in (options.max_accuracy_drop, options.min_agreement, options.eval_data)
    ):
        raise InputError(
            f"{name} is quantized already, so there is no float model to measure it against",
            hint="Give the Keras model, or leave out the accuracy options.",
        )
    steps = given.preprocessing(shapes)
    if any(record.preprocessing.get(port, step) != step for port, step in steps.items()):
        raise InputError(
            f"{name} records other preprocessing than the options give",
            hint="Leave the options out, or convert the Keras model again with them.",
        )
    if not steps:
        return graph
    record = replace(record, preprocessing=record.preprocessing | steps)
    return replace(graph, metadata={**graph.metadata, Record.KEY: record.encode()})
