"""YOLO box decoding and non-maximum suppression: the reference for `tinykiln_boxes.h`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple, Self

import numpy as np

from tinykiln.conversion.samples import describe
from tinykiln.errors import InputError
from tinykiln.model.graph import Array, Graph, Tensor

#: Boxes are in fixed point. This stands for one pixel of the input.
PIXEL = 16
#: This stands for a score or an overlap of 1.
ONE = 2**15
_INT16_MAX = 2**15 - 1
_UINT16_MAX = 2**16 - 1
LONGEST_SIDE = _INT16_MAX // PIXEL

#: Where a head has each value, among those for one anchor of one cell.
CENTRE = slice(0, 2)
SIZE = slice(2, 4)
OBJECTNESS = 4
FIRST_CLASS = 5

#: Widths and heights in pixels, the smallest first.
Anchors = Sequence[tuple[float, float]]

#: YOLOv4-tiny's, for its 416x416 input.
_ANCHORS = np.array([(10, 14), (23, 27), (37, 58), (81, 82), (135, 169), (344, 319)]) / 416
#: The fraction bits of the factor by which a box is larger than its anchor.
_GROWTH_BITS = 10
#: Both tables are saturated well before a logit of this size.
_LARGEST_LOGIT = 30
_MOST_BOXES = 1000


class Box(NamedTuple):
    """The centre and size are in units of 1/`PIXEL` pixels, and the score in units of 1/`ONE`."""

    x: int
    y: int
    width: int
    height: int
    score: int
    label: int

    def overlap(self, other: "Box") -> Fraction:
        """Intersection over union."""
        across = _common_length(self.x, self.width, other.x, other.width)
        down = _common_length(self.y, self.height, other.y, other.height)
        intersection = across * down
        if intersection == 0:
            return Fraction(0)
        return intersection / (self.width * self.height + other.width * other.height - intersection)


def _common_length(centre: int, length: int, other_centre: int, other_length: int) -> Fraction:
    # The ends are doubled, so that they are whole numbers.
    start = max(2 * centre - length, 2 * other_centre - other_length)
    end = min(2 * centre + length, 2 * other_centre + other_length)
    return Fraction(max(end - start, 0), 2)


@dataclass(frozen=True, eq=False)
class Head:
    """One output of a detector: a grid of cells, each of which predicts a box for each anchor."""

    rows: int
    columns: int
    cell_width: int
    cell_height: int
    anchors: Array
    #: These two tables have an entry for each int8 value, from -128 up.
    sigmoid: Array
    exponential: Array

    @classmethod
    def of(cls, output: Tensor, image: Sequence[int], anchors: Array) -> Self:
        _, rows, columns, _ = output.shape
        logits = (np.arange(-128, 128) - output.zero_point) * output.scale
        logits = np.clip(logits, -_LARGEST_LOGIT, _LARGEST_LOGIT)
        return cls(
            rows=rows,
            columns=columns,
            cell_width=image[1] * PIXEL // columns,
            cell_height=image[0] * PIXEL // rows,
            anchors=_table(anchors * PIXEL, _INT16_MAX),
            sigmoid=_table(ONE / (1 + np.exp(-logits)), ONE - 1),
            exponential=_table(np.exp(logits) * 2**_GROWTH_BITS, _UINT16_MAX),
        )

    def decode(self, output: Array, least_score: int) -> Iterator[Box]:
        entries = output.reshape(self.rows, self.columns, len(self.anchors), -1).astype(int) + 128
        shares = self.sigmoid[entries]
        scores = shares[..., OBJECTNESS] * shares[..., FIRST_CLASS:].max(axis=-1) // ONE
        for row, column, anchor in np.argwhere(scores >= least_score):
            slot = entries[row, column, anchor]
            across, down = self.sigmoid[slot[CENTRE]]
            size = (self.anchors[anchor] * self.exponential[slot[SIZE]]) >> _GROWTH_BITS
            width, height = np.minimum(size, _INT16_MAX)
            yield Box(
                x=int((column * ONE + across) * self.cell_width // ONE),
                y=int((row * ONE + down) * self.cell_height // ONE),
                width=int(width),
                height=int(height),
                score=int(scores[row, column, anchor]),
                label=int(slot[FIRST_CLASS:].argmax()),
            )


def _table(values: Array, most: int) -> Array:
    return np.asarray(np.minimum(values.round(), most), np.int64)


def anchors_by_head(
    image: Sequence[int], heads: Sequence[Sequence[int]], anchors: Anchors | None = None
) -> list[Array]:
    """Divides the anchors among the heads, the first to the finest grid. Shapes have no batch."""
    if len(image) != 3 or max(image[:2]) > LONGEST_SIDE:
        raise InputError(
            f"a detector takes one image with sides up to {LONGEST_SIDE:,}, not {describe(image)}"
        )
    try:
        sizes = _ANCHORS * (image[1], image[0]) if anchors is None else np.array(anchors, float)
    except ValueError:
        sizes = np.zeros(0)
    if sizes.shape[1:] != (2,) or not ((sizes > 0) & (sizes <= LONGEST_SIDE)).all():
        raise InputError(f"each anchor is a width and a height, above 0 and up to {LONGEST_SIDE:,}")
    per_head, left_over = divmod(len(sizes), len(heads))
    anchors_suit = per_head > 0 and not left_over and (anchors is not None or len(heads) == 2)
    are_heads = anchors_suit and all(_is_head(head, image, per_head) for head in heads)
    if not are_heads or len({head[2] for head in heads}) > 1:
        raise InputError(
            f"the model's outputs are not YOLO heads for {len(sizes)} anchors",
            evidence=[f"it gives {', '.join(map(describe, heads))} for {describe(image)}"],
            hint="Each must be a grid over the image, with 5 + classes values for each of its "
            "anchors. For other anchors than YOLOv4-tiny's, give --anchors.",
        )
    finest_first = sorted(range(len(heads)), key=lambda index: -heads[index][0] * heads[index][1])
    groups = dict(zip(finest_first, np.split(sizes, len(heads)), strict=True))
    return [groups[index] for index in range(len(heads))]


def _is_head(shape: Sequence[int], image: Sequence[int], anchors: int) -> bool:
    """Whether an output is a grid over the image, with a box and its classes for each anchor."""
    if len(shape) != 3:
        return False
    rows, columns, channels = shape
    tiles_the_image = image[0] % rows == 0 and image[1] % columns == 0
    return tiles_the_image and channels % anchors == 0 and channels // anchors > FIRST_CLASS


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
        groups = anchors_by_head(image, [each.shape[1:] for each in outputs], anchors)
        heads = (Head.of(each, image, group) for each, group in zip(outputs, groups, strict=True))
        channels = next(iter(outputs)).shape[3]
        return cls(
            heads=tuple(heads),
            classes=channels // len(groups[0]) - FIRST_CLASS,
            least_score=round(min_score * ONE),
            most_overlap=round(max_overlap * ONE),
            most_boxes=max_boxes,
        )

    def __call__(self, outputs: Sequence[Array]) -> tuple[Box, ...]:
        """The boxes that suppression leaves, the best first. Ties go to the earlier output."""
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
