"""How often the outputs that a device sent pick the labelled class."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tinykiln.conversion.accuracy import Truth
from tinykiln.conversion.accuracy.compare import MOST_CLASSES
from tinykiln.conversion.accuracy.measured import scored_output
from tinykiln.conversion.peaks import detector_output
from tinykiln.conversion.samples import Dataset, Record, Sample
from tinykiln.model.graph import Graph

_log = logging.getLogger("tinykiln")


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
    """Collects the outputs that could be a sample's class scores."""

    def __init__(self, graph: Graph, dataset: Dataset | None) -> None:
        self._graph = graph
        self._dataset = dataset
        self._received: dict[str, list[bytes]] = {}
        if dataset is not None and dataset.labels is not None:
            # A larger output is an image or a grid, which would only fill memory.
            names = [name for name, tensor in graph.outputs.items() if tensor.size <= MOST_CLASSES]
            self._received = {name: [] for name in names}

    def add(self, outputs: Sequence[bytes]) -> None:
        for name, content in zip(self._graph.outputs, outputs, strict=True):
            if name in self._received:
                self._received[name].append(content)

    def accuracy(self, samples: Callable[[], Iterable[Sample]]) -> DeviceAccuracy | None:
        """The device's accuracy on the output that the labels are for, if there is one."""
        dataset = self._dataset
        if dataset is None or dataset.labels is None:
            return None
        labels = {}
        # For each labelled sample, the one that starts its recording.
        starts = {}
        start = 0
        for row, sample in enumerate(samples()):
            if sample.first:
                start = row
            if sample.label is not None:
                labels[row] = sample.label
                starts[row] = start
        if not labels:
            return None
        outputs = {}
        detector = detector_output(self._graph, Record.of(self._graph).states, dataset)
        for name, received in self._received.items():
            dtype = self._graph.outputs[name].dtype
            values = np.stack([np.frombuffer(content, dtype) for content in received])
            if name == detector:
                peaks = [values[starts[row] : row + 1].max(axis=0) for row in labels]
                outputs[name] = np.stack(peaks)
            else:
                outputs[name] = values[list(labels)]
        truth = Truth(
            labels=np.array(list(labels.values())),
            classes=dataset.classes,
            highest_label=int(dataset.labels.max()),
        )
        scored = scored_output(self._graph, outputs, truth, dataset.name)
        if scored is None or scored.classification is None:
            return None
        # The steps of a recording are all alike, so they tell nothing of the other classes.
        has_state = Record.of(self._graph).is_stateful(self._graph)
        if has_state and not np.isin(dataset.labels, list(labels.values())).all():
            _log.warning(
                "no accuracy is given, since the recordings that were run leave out classes; "
                f"--samples {len(dataset)} runs all"
            )
            return None
        scores = scored.classification
        return DeviceAccuracy(scores.classes, scores.int8_confusion, len(dataset))
