"""A data set made ready to train on: checked against the model, split, and then augmented."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from tinykiln import progress
from tinykiln.apps.options import TrainOptions
from tinykiln.apps.training.augment import another_take
from tinykiln.apps.training.night import night_vision
from tinykiln.apps.training.split import DataSplit, split, split_recordings
from tinykiln.apps.training.tasks import ClassificationTask, DetectionTask, Shape, Task
from tinykiln.cache import cache_key
from tinykiln.conversion.samples import (
    Dataset,
    DataSource,
    Preprocessing,
    Record,
    Shapes,
    describe,
    quantized,
)
from tinykiln.errors import InputError
from tinykiln.features.host import features_of
from tinykiln.model.graph import Array, Graph
from tinykiln.model.reference import Reference

_log = logging.getLogger(__name__)

_MOST_CALIBRATED = 200
_MOST_MEASURED = 1000
_USUAL_EPOCHS = 30
#: Sets of sounds and logs are often small, so they get epochs for this many steps, up to a limit.
_STEPS_FOR_WINDOWS = 1500
_MOST_EPOCHS_FOR_WINDOWS = 100


@dataclass(frozen=True)
class Subset:
    """The training, validation or test samples."""

    dataset: Dataset
    #: Each sample's index in the data set, and whether this is its night-vision copy.
    items: Sequence[tuple[int, bool]]
    #: The value of the brightest pixel.
    white: float = 255
    #: If sound is augmented, what seeds the changes to it.
    variation: tuple[int, ...] = ()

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

    def varied(self, *seed: int) -> Self:
        """Other takes of the sounds, which are the same for the same seed."""
        return replace(self, variation=seed)

    def recorded(self) -> Array:
        """All of the samples as one array, as `--data` would hold them."""
        return np.stack([self._sample(index, night) for index, night in self.items])

    def raw(self) -> Array:
        """As `recorded`, but after any front end. That is still before any preprocessing."""
        window = self.dataset.window
        if window is None or window.front_end is None:
            return self.recorded()
        [features] = self.dataset[self.indices[0]]
        return features_of(window.front_end, self.recorded()).reshape(-1, *features.shape)

    def _sample(self, index: int, night: bool) -> Array:
        if self.dataset.sound and self.variation:
            random = np.random.default_rng((*self.variation, index))
            return another_take(self.dataset.sound, index, random)
        values = self.dataset.recorded(index)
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
        dataset: Dataset | None = None,
    ) -> Self:
        """`outputs` have no batch. Several grids make a detector, and one vector a classifier.

        `dataset` is what `source` holds, if it has been read with more to go by than `inputs`.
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
        if dataset is None:
            dataset = source.read(inputs)
        for note in dataset.notes:
            _log.warning(note)
        task: Task
        if detects:
            [image] = inputs.values()
            task = DetectionTask.of(source, len(dataset), image, outputs)
        else:
            task = ClassificationTask.of(dataset, outputs[0])

        if dataset.windowed:
            indices = split_recordings(dataset, options.seed)
        else:
            indices = split(task.strata, options.seed)
        if not all(indices):
            raise InputError(f"{dataset.name} has too few samples to split: {len(dataset)}")
        subsets = [Subset(dataset, [(index, False) for index in each]) for each in indices]
        if options.night_vision and dataset.window:
            raise InputError(f"--night-vision takes images, and {dataset.name} is sound or a log")
        if options.night_vision:
            white = _white(subsets[0].at_most(_MOST_CALIBRATED).raw(), dataset.name)
            subsets = [subset.with_night_copies(white) for subset in subsets]
        training, validation, test = subsets

        measured = test.at_most(_MOST_MEASURED)
        evaluation = [measured.recorded()]
        if isinstance(task, ClassificationTask):
            evaluation.append(task.labels_for_converter(measured.indices))
        calibration = training.at_most(_MOST_CALIBRATED)
        if not options.no_augment:
            # The ranges must hold what the model has learnt to bear.
            calibration = calibration.varied(options.seed, 0)
        reading = replace(source, path=Path(), name="")
        layout = dataset.headings, dataset.window, dataset.classes
        return cls(
            task=task,
            split=indices,
            training=training,
            validation=validation,
            test=test,
            calibration=calibration.recorded(),
            evaluation=tuple(evaluation),
            digest=cache_key(source.digest(), ascii((reading, layout))),
        )

    def usual_epochs(self, batch: int) -> int:
        if self.training.dataset.window is None:
            return _USUAL_EPOCHS
        wanted = math.ceil(_STEPS_FOR_WINDOWS / math.ceil(len(self.training) / batch))
        return min(max(wanted, _USUAL_EPOCHS), _MOST_EPOCHS_FOR_WINDOWS)

    def evened_channels(self, channels: int) -> Preprocessing:
        """The step that gives each channel of the training samples a mean of 0 and a spread of 1.

        Sensors have units of their own, and an int8 input has one scale for them all.
        """
        readings = self.training.at_most(_MOST_MEASURED).raw().reshape(-1, channels)
        spread = readings.std(axis=0, dtype=np.float64)
        scale = 1 / np.where(np.ptp(readings, axis=0) == 0, 1, spread)
        offset = -readings.mean(axis=0, dtype=np.float64) * scale
        return Preprocessing(tuple(scale.tolist()), tuple(offset.tolist()))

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
