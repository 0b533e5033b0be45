"""YOLO box decoding and non-maximum suppression: the reference for `tinykiln_boxes.h`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple, Self

import numpy as np

from tinykiln.conversion.samples import describe
from tinykiln.errors import InputError
from tinykiln.model.graph import Array, Graph, Tensor

#: What stands for one pixel of the input, and for a score or overlap of 1.
PIXEL, ONE = 16, 2**15
LONGEST_SIDE = (2**15 - 1) // PIXEL

#: Widths and heights in pixels, the smallest first.
Anchors = Sequence[tuple[float, float]]

#: YOLOv4-tiny's, for its 416x416 input.
_ANCHORS = np.array([(10, 14), (23, 27), (37, 58), (81, 82), (135, 169), (344, 319)]) / 416
_GROWTH_BITS = 10
_MOST_BOXES = 1000


class Box(NamedTuple):
    """Its centre and size are in `PIXEL`s, and its score is of `ONE`."""

    x: int
    y: int
    width: int
    height: int
    score: int
    label: int

    def overlap(self, other: "Box") -> Fraction:
        """Intersection over union."""
        shared = Fraction(1)
        for axis in (0, 1):
            edges = [(2 * b[axis] - b[2 + axis], 2 * b[axis] + b[2 + axis]) for b in (self, other)]
            lows, highs = zip(*edges, strict=True)
            shared *= Fraction(max(min(highs) - max(lows), 0), 2)
        union = self.width * self.height + other.width * other.height - shared
        return shared and shared / union


@dataclass(frozen=True, eq=False)
class Head:
    rows: int
    columns: int
    cell_width: int
    cell_height: int
    anchors: Array
    #: By int8 value, from -128 up.
    sigmoid: Array
    exponential: Array

    @classmethod
    def of(cls, output: Tensor, image: Sequence[int], anchors: Array) -> Self:
        _, rows, columns, _ = output.shape
        logits = np.clip((np.arange(-128, 128) - output.zero_point) * output.scale, -30, 30)
        return cls(
            rows,
            columns,
            image[1] * PIXEL // columns,
            image[0] * PIXEL // rows,
            _table(anchors * PIXEL, ONE - 1),
            _table(ONE / (1 + np.exp(-logits)), ONE - 1),
            _table(np.exp(logits) * 2**_GROWTH_BITS, 2**16 - 1),
        )

    def decode(self, output: Array, least_score: int) -> Iterator[Box]:
        values = output.reshape(self.rows, self.columns, len(self.anchors), -1).astype(int) + 128
        shares = self.sigmoid[values]
        scores = shares[..., 4] * shares[..., 5:].max(axis=-1) // ONE
        for row, column, anchor in np.argwhere(scores >= least_score):
            at = row, column, anchor
            size = self.anchors[anchor] * self.exponential[values[at][2:4]] >> _GROWTH_BITS
            fields = (
                (column * ONE + shares[at][0]) * self.cell_width // ONE,
                (row * ONE + shares[at][1]) * self.cell_height // ONE,
                *np.minimum(size, ONE - 1),
                scores[at],
                values[at][5:].argmax(),
            )
            yield Box(*map(int, fields))


def _table(values: Array, most: int) -> Array:
    return np.asarray(np.minimum(values.round(), most), np.int64)


def anchors_by_head(
    image: Sequence[int], heads: Sequence[Sequence[int]], anchors: Anchors | None = None
) -> list[Array]:
    """Shares the anchors out, the first ones to the finest grid. No shape has a batch."""
    if len(image) != 3 or max(image[:2]) > LONGEST_SIDE:
        raise InputError(
            f"a detector takes one image with sides up to {LONGEST_SIDE:,}, not {describe(image)}"
        )
    try:
        sizes = _ANCHORS * image[1::-1] if anchors is None else np.array(anchors, float)
    except ValueError:
        sizes = np.zeros(0)
    if sizes.shape[1:] != (2,) or not ((sizes > 0) & (sizes <= LONGEST_SIDE)).all():
        raise InputError(f"each anchor is a width and a height, above 0 and up to {LONGEST_SIDE:,}")
    each, left = divmod(len(sizes), len(heads))
    if (
        left
        or (anchors is None and len(heads) != 2)
        or any(len(head) != 3 or image[0] % head[0] or image[1] % head[1] for head in heads)
        or any(head[2] != heads[0][2] or head[2] % each or head[2] < 6 * each for head in heads)
    ):
        raise InputError(
            f"the model's outputs are not YOLO heads for {len(sizes)} anchors",
            evidence=[f"it gives {', '.join(map(describe, heads))} for {describe(image)}"],
            hint="Each must be a grid over the image, with 5 + classes values for each of its "
            "anchors. For other anchors than YOLOv4-tiny's, give --anchors.",
        )
    ranks = np.argsort(np.argsort([-head[0] * head[1] for head in heads], kind="stable"))
    return [sizes[rank * each : (rank + 1) * each] for rank in ranks]


@dataclass(frozen=True)
class Detector:
    #: In the order of the model's outputs.
    heads: tuple[Head, ...]
    classes: int
    least_score: int
    most_overlap: int
    most_boxes: int

    @classmethod
    def of(
        cls,
        graph: Graph,
        anchors: Anchors | None = None,
        min_score: float = 0.25,
        max_overlap: float = 0.45,
        max_boxes: int = 8,
    ) -> Self:
        for option, share in (("--min-score", min_score), ("--max-overlap", max_overlap)):
            if not 0 <= share <= 1:
                raise InputError(f"{option} runs from 0 to 1, and was given {share:g}")
        if not 1 <= max_boxes <= _MOST_BOXES:
            raise InputError(f"--max-boxes runs from 1 to {_MOST_BOXES:,}, not {max_boxes}")
        outputs = graph.outputs.values()
        if any(each.dtype != np.int8 or each.shape[:1] != (1,) for each in outputs):
            raise InputError("a detector's outputs must be int8, with a batch of 1")
        image = next(iter(graph.inputs.values())).shape[1:]
        shared = anchors_by_head(image, [each.shape[1:] for each in outputs], anchors)
        return cls(
            tuple(Head.of(each, image, own) for each, own in zip(outputs, shared, strict=True)),
            next(iter(outputs)).shape[3] // len(shared[0]) - 5,
            round(min_score * ONE),
            round(max_overlap * ONE),
            max_boxes,
        )

    def __call__(self, outputs: Sequence[Array]) -> tuple[Box, ...]:
        """The best first. Of two with one score, the one that comes first in the outputs wins."""
        pairs = zip(self.heads, outputs, strict=True)
        found = [box for head, output in pairs for box in head.decode(output, self.least_score)]
        kept: list[Box] = []
        for box in sorted(found, key=lambda box: -box.score):
            rivals = (better for better in kept if better.label == box.label)
            if all(box.overlap(better) * ONE <= self.most_overlap for better in rivals):
                kept.append(box)
            if len(kept) == self.most_boxes:
                break
        return tuple(kept)
