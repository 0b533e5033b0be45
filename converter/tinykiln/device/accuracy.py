"""How often the outputs that a device sent pick the labelled class."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tinykiln.conversion.accuracy import Comparison
from tinykiln.conversion.samples import Dataset, Sample, dequantize
from tinykiln.model.graph import Graph

_log = logging.getLogger(__name__)

#: A larger output is an image or a grid, which would only fill memory.
_MOST_SCORES = 2000


@dataclass(frozen=True)
class DeviceAccuracy:
    classes: tuple[str, ...]
    #: A row for each true class, and a column for each that the device chose.
    confusion: tuple[tuple[int, ...], ...]
    #: How many samples the data has, of which some may not have been run.
    available: int

    @property
    def samples(self) -> int:
        return sum(map(sum, self.confusion))

    @property
    def correct(self) -> int:
        return sum(row[index] for index, row in enumerate(self.confusion))

    @property
    def share(self) -> float:
        return self.correct / self.samples

    def as_dict(self) -> dict[str, object]:
        counts = {"correct": self.correct, "samples": self.samples, "available": self.available}
        return {"share": self.share, **counts, "classes": self.classes, "confusion": self.confusion}


class Scorer:
    """Collects the outputs that could be class scores."""

    def __init__(self, graph: Graph, dataset: Dataset | None) -> None:
        self._graph, self._dataset = graph, dataset
        self._scores = {
            position: bytearray()
            for position, tensor in enumerate(graph.outputs.values())
            if dataset and dataset.labels is not None and tensor.size <= _MOST_SCORES
        }

    def add(self, outputs: Sequence[bytes]) -> None:
        for position, scores in self._scores.items():
            scores += outputs[position]

    def accuracy(self, samples: Callable[[], Iterable[Sample]]) -> DeviceAccuracy | None:
        """Of the first output that is a classifier's, if there is one."""
        outputs, dataset = list(self._graph.outputs.items()), self._dataset
        if dataset is None or dataset.labels is None:
            return None
        for position, scores in self._scores.items():
            name, tensor = outputs[position]
            rows = np.frombuffer(scores, tensor.dtype).reshape(-1, *tensor.shape or (1,))
            values = dequantize(rows, tensor)
            # Whether an output is a classifier's is judged by all the labels, not by those run.
            outcome = Comparison(name, tensor, values, values, dataset.labels)
            count = outcome.class_count
            if not count:
                continue
            fits = dataset.labels.min() >= 0 and dataset.labels.max() < count
            if not fits or len(dataset.classes) not in (0, count):
                _log.warning(
                    "the labels of %s do not fit the %d classes of '%s'", dataset.name, count, name
                )
                continue
            confusion = np.zeros((count, count), int)
            labels = np.array([sample.label for sample in samples()])
            np.add.at(confusion, (labels, outcome.choices(values)[:, 0]), 1)
            classes = dataset.classes or tuple(map(str, range(count)))
            return DeviceAccuracy(classes, tuple(map(tuple, confusion.tolist())), len(dataset))
        return None
