"""What a model is taught: the class of a sample, or the boxes in an image."""

import math
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tinykiln.apps.decisions import PIXEL, Box, Classifier, Detector, anchors_by_head
from tinykiln.apps.training.split import FEWEST
from tinykiln.conversion.samples import Dataset, DataSource, describe
from tinykiln.errors import InputError
from tinykiln.model.graph import Array, Graph

Shape = tuple[int, ...]
#: Whether a model's int8 outputs are right for the sample with an index.
Judge = Callable[[Sequence[Array], int], bool]

_BOXES = (
    "Give an .npz with the images as x, and `boxes` of N x K x 5: class, centre x and y, width and "
    "height, as shares of the image. Fill unused rows with -1."
)


@dataclass(frozen=True, eq=False)
class Labels:
    strata: Array
    names: tuple[str, ...]

    @classmethod
    def of(cls, dataset: Dataset, output: Shape) -> Self:
        labels, count = dataset.labels, max(math.prod(output), 2)
        if labels is None:
            raise InputError(
                f"{dataset.name} has no class labels",
                hint="Give a folder with a subfolder for each class, an .npz with x and y, "
                "or a CSV with --label-column.",
            )
        if labels.min() < 0 or labels.max() >= count or len(dataset.classes) not in (0, count):
            found = ", ".join(dataset.classes[:20]) or f"{labels.min()} to {labels.max()}"
            raise InputError(
                f"the labels of {dataset.name} do not fit the model's {count} classes",
                evidence=[f"they are: {found}"],
                hint="Make the model with as many classes as the data has, numbered from 0.",
            )
        sizes = np.bincount(labels, minlength=count)
        if sizes.min() < FEWEST:
            rarest = (dataset.classes or range(count))[sizes.argmin()]
            raise InputError(
                f"{dataset.name} has {sizes.min()} samples of class {rarest}",
                hint=f"Each needs at least {FEWEST}: to train on, to validate and to test.",
            )
        return cls(labels, dataset.classes)

    def targets(self, indices: Sequence[int]) -> list[Array]:
        return [self.strata[list(indices)].astype(np.float32)]

    def judge(self, graph: Graph) -> Judge:
        classify = Classifier.of(graph)
        return lambda outputs, index: classify(outputs) == int(self.strata[index])


@dataclass(frozen=True, eq=False)
class Boxes:
    #: For each image, rows of class, x, y, width and height, in pixels.
    boxes: Sequence[Array]
    image: Shape
    heads: Sequence[Shape]
    anchors: Sequence[Array]

    @classmethod
    def of(cls, source: DataSource, count: int, image: Shape, heads: Sequence[Shape]) -> Self:
        anchors = anchors_by_head(image, heads)
        try:
            with zipfile.ZipFile(source.path) as archive, archive.open("boxes.npy") as member:
                table = np.lib.format.read_array(member).astype(np.float64)
        except (OSError, KeyError, ValueError, zipfile.BadZipFile):
            raise InputError(f"{source.name} has no boxes to train on", hint=_BOXES) from None
        if table.ndim not in (2, 3) or (len(table), table.shape[-1]) != (count, 5):
            raise InputError(
                f"{source.name} has {count} images, and boxes of {describe(table.shape)}",
                hint=_BOXES,
            )
        table = table.reshape(count, -1, 5)
        classes = heads[0][2] // len(anchors[0]) - 5
        used = ~(table[..., 0] < 0) & table.any(axis=-1)
        sound = np.isin(table[..., 0], range(classes)) & (table[..., 3:] > 0).all(axis=-1)
        sound &= ((table[..., 1:] >= 0) & (table[..., 1:] <= 1)).all(axis=-1)
        if len(faults := np.argwhere(used & ~sound)):
            raise InputError(
                f"{source.name}: sample {faults[0, 0]} has the box {table[*faults[0]].tolist()}",
                evidence=[f"the model has {classes} classes"],
                hint=_BOXES,
            )
        pixels = table * (1, *image[1::-1], *image[1::-1])
        return cls(
            [rows[kept] for rows, kept in zip(pixels, used, strict=True)], image, heads, anchors
        )

    @property
    def strata(self) -> Array:
        return np.array([rows[0, 0] if len(rows) else -1 for rows in self.boxes])

    def targets(self, indices: Sequence[int]) -> list[Array]:
        """What each output should decode to. A box falls to the anchor that is most like it."""
        each = len(self.anchors[0])
        anchors = np.concatenate(self.anchors)
        targets = [
            np.zeros((len(indices), rows, columns, each, channels // each), np.float32)
            for rows, columns, channels in self.heads
        ]
        for position, index in enumerate(indices):
            for label, x, y, *size in self.boxes[index]:
                shared = np.minimum(anchors, size).prod(axis=1)
                best = int(np.argmax(shared / (anchors.prod(axis=1) + math.prod(size) - shared)))
                target = targets[best // each][position]
                grid = np.array(target.shape[:2])
                place = np.array([y, x]) / self.image[:2] * grid
                cell = np.minimum(place.astype(int), grid - 1)
                slot = target[*cell, best % each]
                slot[:] = 0
                slot[:5] = *(place - cell)[::-1], *np.log(size / anchors[best]), 1
                slot[5 + int(label)] = 1
        return targets

    def judge(self, graph: Graph) -> Judge:
        """The best box must match a true one, by class and half its area, or both be absent."""
        detect = Detector.of(graph, max_boxes=1)

        def is_right(outputs: Sequence[Array], index: int) -> bool:
            found = detect(outputs)
            truths = [
                Box._make([*(round(each * PIXEL) for each in place), 0, int(label)])
                for label, *place in self.boxes[index]
            ]
            if not found:
                return not truths
            return any(t.label == found[0].label and t.overlap(found[0]) >= 0.5 for t in truths)

        return is_right
