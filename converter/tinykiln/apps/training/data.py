"""A data set made ready to train on: checked against the model, split, and then augmented."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from tinykiln import progress
from tinykiln.apps.options import TrainOptions
from tinykiln.apps.training.night import night_vision
from tinykiln.apps.training.split import DataSplit, split
from tinykiln.apps.training.tasks import ClassificationTask, DetectionTask, Shape, Task
from tinykiln.cache import cache_key
from tinykiln.conversion.samples import Dataset, DataSource, Record, Shapes, describe, quantized
from tinykiln.conversion.sources import digest
from tinykiln.errors import InputError
from tinykiln.model.graph import Array, Graph
from tinykiln.model.reference import Reference

_log = logging.getLogger(__name__)

_MOST_CALIBRATED = 200
_MOST_MEASURED = 1000


@dataclass(frozen=True)
class Subset:
    """The training, validation or test samples."""

    dataset: Dataset
    #: Each sample's index in the data set, and whether this is its night-vision copy.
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

    def at_most(self, count: int) -> Self:
        """A random choice of the samples, which is the same on every run."""
        return self.shuffled(0)[:count]

    def with_night_copies(self, white: float) -> Self:
        items = [(index, night) for index in self.indices for night in (False, True)]
        return replace(self, items=items, white=white)

    def raw(self) -> Array:
        """All of the samples as one array, before any preprocessing."""
        return np.stack([self._sample(index, night) for index, night in self.items])

    def _sample(self, index: int, night: bool) -> Array:
        [values] = self.dataset[index]
        return night_vision(values, np.random.default_rng(index), self.white) if night else values


@dataclass(frozen=True)
class TrainingData:
    task: Task
    split: DataSplit
    training: Subset
    validation: Subset
    test: Subset
    #: The training samples that the converter calibrates on.
    calibration: Array
    #: The test samples that it measures on, and their labels if the model is a classifier.
    evaluation: tuple[Array, ...]
    #: A digest of the data's files and of the options that they are read with.
    digest: str

    @classmethod
    def of(
        cls,
        source: DataSource,
        inputs: Shapes,
        outputs: Sequence[Shape],
        options: TrainOptions,
        headings: Sequence[str] = (),
    ) -> Self:
        """`outputs` have no batch. Several grids make a detector, and one vector a classifier.

        `headings` are those of the table that the model was trained on before, if any.
        """
        detects = len(outputs) > 1 and all(len(shape) == 3 for shape in outputs)
        classifies = len(outputs) == 1 and len(outputs[0]) == 1
        if len(inputs) > 1 or not (detects or classifies):
            raise InputError(
                "train takes a classifier or a YOLOv4-tiny detector, with one input",
                evidence=[
                    f"the model takes {', '.join(map(describe, inputs.values()))}, "
                    f"and gives {', '.join(map(describe, outputs))}"
                ],
                hint="Train other models with Keras itself.",
            )
        dataset = source.read(inputs, headings)
        for note in dataset.notes:
            _log.warning(note)
        task: Task
        if detects:
            [image] = inputs.values()
            task = DetectionTask.of(source, len(dataset), image, outputs)
        else:
            task = ClassificationTask.of(dataset, outputs[0])

        indices = split(task.strata, options.seed)
        if not all(indices):
            raise InputError(f"{dataset.name} has too few samples to split: {len(dataset)}")
        subsets = [Subset(dataset, [(index, False) for index in each]) for each in indices]
        if options.night_vision:
            white = _white(subsets[0].at_most(_MOST_CALIBRATED).raw(), dataset.name)
            subsets = [subset.with_night_copies(white) for subset in subsets]
        training, validation, test = subsets

        measured = test.at_most(_MOST_MEASURED)
        evaluation = [measured.raw()]
        if isinstance(task, ClassificationTask):
            evaluation.append(task.labels_for_converter(measured.indices))
        reading = replace(source, path=Path(), name="")
        return cls(
            task=task,
            split=indices,
            training=training,
            validation=validation,
            test=test,
            calibration=training.at_most(_MOST_CALIBRATED).raw(),
            evaluation=tuple(evaluation),
            digest=cache_key(digest(source.path, source.files()), ascii((reading, headings))),
        )

    def accuracy(self, graph: Graph, subset: Subset) -> float:
        """The share of a subset that an int8 model gets right, as the host reference runs it."""
        subset = subset.at_most(_MOST_MEASURED)
        reference = Reference(graph)
        record = Record.of(graph)
        is_right = self.task.judge(graph)
        right = 0
        with progress.task("Measuring the int8 model", len(subset)) as advance:
            for position, index in enumerate(subset.indices):
                raw = subset[position : position + 1].raw()
                reference.reset()
                values = reference.run(quantized((raw,), graph, record))
                if is_right([values[tensor] for tensor in graph.outputs.values()], index):
                    right += 1
                advance(1)
        return right / len(subset)


def _white(images: Array, name: str) -> float:
    if images.ndim != 4 or images.shape[3] not in (1, 3) or images.min() < 0:
        raise InputError(
            "--night-vision takes grey or RGB images, with 0 for black",
            evidence=[f"{name} is {describe(images.shape[1:])}, from {images.min():g} up"],
        )
    return float(images.max())
