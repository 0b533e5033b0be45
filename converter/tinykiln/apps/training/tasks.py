"""What a model is taught: the class of a sample, or the boxes in an image."""

import math
import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tinykiln.apps.decisions import PIXEL, Box, ClassDecoder, Detector, anchors_by_head
from tinykiln.apps.decisions.boxes import CENTRE, FIRST_CLASS, OBJECTNESS, SIZE
from tinykiln.apps.training.split import FEWEST
from tinykiln.conversion.samples import Dataset, DataSource, describe
from tinykiln.conversion.samples.arrays import BOXES_KEY
from tinykiln.errors import InputError
from tinykiln.model.graph import Array, Graph

Shape = tuple[int, ...]
#: Says whether a model's int8 outputs are right for the sample with an index.
Judge = Callable[[Sequence[Array], int], bool]

#: A true box is its class, the x and y of its centre, its width and its height.
_BOX_FIELDS = 5
#: The intersection over union at which a box that was found counts as the true one.
_LEAST_OVERLAP = 0.5
_BOXES_HINT = (
    "Give an .npz with the images as x, and `boxes` of N x K x 5: class, centre x and y, width and "
    "height, as shares of the image. Fill unused rows with -1."
)


@dataclass(frozen=True, eq=False)
class ClassificationTask:
    labels: Array
    names: tuple[str, ...]

    @classmethod
    def of(cls, dataset: Dataset, output: Shape) -> Self:
        labels = _labels_of(dataset)
        # A single score decides between two classes.
        count = max(math.prod(output), 2)
        if labels.min() < 0 or labels.max() >= count or len(dataset.classes) not in (0, count):
            found = ", ".join(dataset.classes[:20]) or f"{labels.min()} to {labels.max()}"
            raise InputError(
                f"the labels of {dataset.name} do not fit the model's {count} classes",
                evidence=[f"they are: {found}"],
                hint="Make the model with as many classes as the data has, numbered from 0.",
            )
        sizes = np.bincount(labels, minlength=count)
        if sizes.min() < FEWEST:
            rarest = int(sizes.argmin())
            name = dataset.classes[rarest] if dataset.classes else rarest
            raise InputError(
                f"{dataset.name} has {sizes.min()} samples of class {name}",
                hint=f"Each needs at least {FEWEST}: to train on, to validate and to test.",
            )
        return cls(labels, dataset.classes)

    @property
    def strata(self) -> Array:
        """The groups that the split keeps in proportion: here, the classes."""
        return self.labels

    def targets(self, indices: Sequence[int]) -> list[Array]:
        return [self.labels[list(indices)].astype(np.float32)]

    def labels_for_converter(self, indices: Sequence[int]) -> Array:
        """Names, for the `.tflite` to record, unless a missing one would renumber the rest."""
        labels: Array = self.labels[list(indices)]
        if self.names and len(np.unique(labels)) == len(self.names):
            return np.asarray(np.array(self.names)[labels])
        return labels

    def judge(self, graph: Graph) -> Judge:
        classify = ClassDecoder.of(graph)
        return lambda outputs, index: classify(outputs) == int(self.labels[index])


@dataclass(frozen=True, eq=False)
class DetectionTask:
    #: For each image, rows of class, x, y, width and height, in pixels.
    boxes: Sequence[Array]
    image: Shape
    heads: Sequence[Shape]
    #: For each head, the width and height of each of its anchors.
    anchors: Sequence[Array]

    @classmethod
    def of(cls, source: DataSource, count: int, image: Shape, heads: Sequence[Shape]) -> Self:
        anchors = anchors_by_head(image, heads)
        classes = heads[0][2] // len(anchors[0]) - FIRST_CLASS
        table = _read_boxes(source, count)
        labels = table[..., 0]
        shares = table[..., 1:]
        is_padding = (labels < 0) | ~table.any(axis=-1)
        is_valid = (
            np.isin(labels, range(classes))
            & ((shares >= 0) & (shares <= 1)).all(axis=-1)
            & (shares[..., SIZE] > 0).all(axis=-1)
        )
        faults = np.argwhere(~is_padding & ~is_valid)
        if len(faults):
            sample, row = faults[0]
            raise InputError(
                f"{source.name}: sample {sample} has the box {table[sample, row].tolist()}",
                evidence=[f"the model has {classes} classes"],
                hint=_BOXES_HINT,
            )
        height, width, _ = image
        in_pixels = table * (1, width, height, width, height)
        boxes = [rows[~padding] for rows, padding in zip(in_pixels, is_padding, strict=True)]
        return cls(boxes, image, heads, anchors)

    @property
    def strata(self) -> Array:
        """The groups that the split keeps in proportion: the class of an image's first box."""
        return np.array([rows[0, 0] if len(rows) else -1 for rows in self.boxes])

    def targets(self, indices: Sequence[int]) -> list[Array]:
        """What each output should decode to. A box goes to the anchor that it overlaps most."""
        per_head = len(self.anchors[0])
        anchors = np.concatenate(self.anchors)
        targets = [
            np.zeros((len(indices), rows, columns, per_head, channels // per_head), np.float32)
            for rows, columns, channels in self.heads
        ]
        for position, index in enumerate(indices):
            for label, x, y, *size in self.boxes[index]:
                intersections = np.minimum(anchors, size).prod(axis=1)
                unions = anchors.prod(axis=1) + math.prod(size) - intersections
                best = int(np.argmax(intersections / unions))
                head, anchor = divmod(best, per_head)

                rows, columns, _ = self.heads[head]
                down = y / self.image[0] * rows
                across = x / self.image[1] * columns
                row = min(int(down), rows - 1)
                column = min(int(across), columns - 1)

                slot = targets[head][position, row, column, anchor]
                slot[:] = 0
                slot[CENTRE] = across - column, down - row
                slot[SIZE] = np.log(size / anchors[best])
                slot[OBJECTNESS] = 1
                slot[FIRST_CLASS + int(label)] = 1
        return targets

    def judge(self, graph: Graph) -> Judge:
        """The best box must match a true one in class and overlap, or both must be absent."""
        detect = Detector.of(graph, max_boxes=1)

        def is_right(outputs: Sequence[Array], index: int) -> bool:
            found = detect(outputs)
            truths = [_true_box(row) for row in self.boxes[index]]
            if not found:
                return not truths
            [best] = found
            return any(
                truth.label == best.label and truth.overlap(best) >= _LEAST_OVERLAP
                for truth in truths
            )

        return is_right


Task = ClassificationTask | DetectionTask


def count_classes(source: DataSource, dataset: Dataset, *, detects: bool) -> int:
    """How many classes a model needs for some data."""
    if detects:
        return int(np.nan_to_num(_read_boxes(source, len(dataset))[..., 0]).max()) + 1
    return len(dataset.classes) or int(_labels_of(dataset).max()) + 1


def _labels_of(dataset: Dataset) -> Array:
    if dataset.labels is None:
        raise InputError(
            f"{dataset.name} has no class labels",
            hint="Give a folder with a subfolder for each class, an .npz with x and y, "
            "or a CSV with --label-column.",
        )
    return dataset.labels


def _read_boxes(source: DataSource, count: int) -> Array:
    try:
        with zipfile.ZipFile(source.path) as archive, archive.open(f"{BOXES_KEY}.npy") as member:
            table = np.lib.format.read_array(member).astype(np.float64)
    except (OSError, KeyError, ValueError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{source.name} has no boxes to train on", hint=_BOXES_HINT) from None
    if table.ndim not in (2, 3) or len(table) != count or table.shape[-1] != _BOX_FIELDS:
        raise InputError(
            f"{source.name} has {count} images, and boxes of {describe(table.shape)}",
            hint=_BOXES_HINT,
        )
    return table.reshape(count, -1, _BOX_FIELDS)


def _true_box(row: Array) -> Box:
    x, y, width, height = (round(value * PIXEL) for value in row[1:])
    return Box(x, y, width, height, score=0, label=int(row[0]))
