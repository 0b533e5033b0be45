"""A data set made ready to train on: checked against the model, split, and then augmented."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tinykiln import progress
from tinykiln.apps.options import TrainOptions
from tinykiln.apps.training.night import night_vision
from tinykiln.apps.training.split import Split, split
from tinykiln.apps.training.tasks import Boxes, Labels, Shape
from tinykiln.conversion.samples import Dataset, DataSource, Record, Shapes, describe, quantized
from tinykiln.conversion.sources import digest
from tinykiln.errors import InputError
from tinykiln.model.graph import Array, Graph
from tinykiln.model.reference import Reference

_MOST_CALIBRATED, _MOST_MEASURED = 200, 1000


@dataclass(frozen=True)
class Part:
    """Samples of one side of the split, as pairs of an index and whether it is seen by night."""

    dataset: Dataset
    items: Sequence[tuple[int, bool]]
    #: The value of the brightest pixel.
    white: float = 255

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, positions: slice) -> Self:
        return replace(self, items=self.items[positions])

    @property
    def indices(self) -> list[int]:
        return [index for index, _ in self.items]

    def shuffled(self, *seed: int) -> Self:
        order = np.random.default_rng(seed).permutation(len(self))
        return replace(self, items=[self.items[position] for position in order])

    def raw(self) -> Array:
        return np.stack([self._sample(*item) for item in self.items])

    def _sample(self, index: int, night: bool) -> Array:
        [values] = self.dataset[index]
        return night_vision(values, np.random.default_rng(index), self.white) if night else values


@dataclass(frozen=True)
class Course:
    task: Labels | Boxes
    split: Split
    training: Part
    validation: Part
    test: Part
    #: What the converter gets, from the training and from the test part.
    calibration: Array
    evaluation: tuple[Array, ...]
    #: Of all that decides which samples these are.
    identity: str

    @classmethod
    def of(
        cls, source: DataSource, inputs: Shapes, outputs: Sequence[Shape], options: TrainOptions
    ) -> Self:
        """`outputs` have no batch. Several grids make a detector, and one vector a classifier."""
        detects = len(outputs) > 1 and all(len(shape) == 3 for shape in outputs)
        if len(inputs) > 1 or not (detects or [len(shape) for shape in outputs] == [1]):
            raise InputError(
                "train takes a classifier or a YOLOv4-tiny detector, with one input",
                evidence=[
                    f"the model takes {', '.join(map(describe, inputs.values()))}, "
                    f"and gives {', '.join(map(describe, outputs))}"
                ],
                hint="Train other models with Keras itself.",
            )
        [shape], dataset = inputs.values(), source.read(inputs)
        task = (
            Boxes.of(source, len(dataset), shape, outputs)
            if detects
            else Labels.of(dataset, outputs[0])
        )
        indices = split(task.strata, options.seed)
        if not all(indices):
            raise InputError(f"{dataset.name} has too few samples to split: {len(dataset)}")

        parts = [Part(dataset, [(index, False) for index in each]) for each in indices]
        if options.night_vision:
            white = _white(parts[0].shuffled(0)[:_MOST_CALIBRATED].raw(), dataset.name)
            parts = [
                Part(dataset, [(index, night) for index in each for night in (False, True)], white)
                for each in indices
            ]
        training, validation, test = parts
        measured = test.shuffled(0)[:_MOST_MEASURED]
        labels = []
        if isinstance(task, Labels):
            classes = task.strata[measured.indices]
            every_name = task.names and len(np.unique(classes)) == len(task.names)
            labels = [np.array(task.names)[classes] if every_name else classes]
        return cls(
            task,
            indices,
            training,
            validation,
            test,
            training.shuffled(0)[:_MOST_CALIBRATED].raw(),
            (measured.raw(), *labels),
            repr((digest(source.path, source.files()), source.label_column, source.resize)),
        )

    def accuracy(self, graph: Graph, part: Part) -> float:
        """Of an int8 model, by the host reference."""
        part = part.shuffled(0)[:_MOST_MEASURED]
        reference, record, judge = Reference(graph), Record.of(graph), self.task.judge(graph)
        right = 0
        with progress.task("Measuring the int8 model", len(part)) as advance:
            for position, index in enumerate(part.indices):
                reference.reset()
                values = reference.run(
                    quantized((part[position : position + 1].raw(),), graph, record)
                )
                right += judge([values[tensor] for tensor in graph.outputs.values()], index)
                advance(1)
        return right / len(part)


def _white(images: Array, name: str) -> float:
    if images.ndim != 4 or images.shape[3] not in (1, 3) or images.min() < 0:
        raise InputError(
            "--night-vision takes grey or RGB images, with 0 for black",
            evidence=[f"{name} is {describe(images.shape[1:])}, from {images.min():g} up"],
        )
    return float(images.max())
