"""The figures of the HTML page, as numbers that its template only has to place."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tinykiln.conversion.accuracy.report import Matrix
from tinykiln.engines import ArenaBlock
from tinykiln.linking import LayerCost
from tinykiln.reports.model import BoardResult, Gate
from tinykiln.targets import describe_size as size

__all__ = ["FEW", "arena", "bar", "confusion", "costliest", "percent", "size"]

#: So many layers can each have a name on a chart, and a row in a table that is always open.
FEW = 16
_MOST_CLASSES = 24
#: The chart of the arena is as high as this many lines of text.
_LINES_OF_TEXT = 14
_COSTLIEST = 5


class Bar(NamedTuple):
    #: The name, amount and width of each piece.
    pieces: list[tuple[str, int, str]]
    #: Where the limit is.
    mark: str


class ArenaBox(NamedTuple):
    kind: str
    label: str
    title: str
    left: str
    width: str
    bottom: str
    height: str


class ArenaChart(NamedTuple):
    size: int
    boxes: list[ArenaBox]
    #: The bytes in use, as the points of a line in a box of `size` by the number of layers.
    line: str
    kinds: list[str]


class Confusion(NamedTuple):
    #: Each count, and its share of the row. Empty where there are too many classes to draw.
    rows: list[list[tuple[int, float]]]
    #: The count, true class and chosen class of the commonest mistakes.
    mistakes: list[tuple[int, str, str]]


def percent(part: float, whole: float) -> str:
    return f"{100 * part / whole if whole else 0:.3f}%"


def bar(gate: Gate) -> Bar:
    pieces = gate.parts or {gate.unit: gate.used}
    whole = max(gate.used, (gate.limit or 0) + gate.reserved)
    return Bar(
        [(name, amount, percent(amount, whole)) for name, amount in pieces.items()],
        percent(gate.limit or 0, whole),
    )


def arena(result: BoardResult) -> ArenaChart:
    layers = result.budget.layers
    top = max(block.span.stop for block in result.blocks)
    points = []
    for step, layer in enumerate(layers):
        # SVG measures down from the top.
        y = top - min(layer.ram_bytes, top)
        points += [f"{step},{y}", f"{step + 1},{y}"]
    kinds = list(dict.fromkeys(block.kind for block in result.blocks))
    return ArenaChart(top, list(_boxes(result, top)), " ".join(points), kinds)


def _boxes(result: BoardResult, top: int) -> Iterator[ArenaBox]:
    layers = result.budget.layers
    line_height = top / _LINES_OF_TEXT
    labelled: list[ArenaBlock] = []
    # Small blocks come last, so that they lie on top of those whose bytes they take over.
    for block in sorted(result.blocks, key=_area, reverse=True):
        name = block.kind if block.maker is None else layers[block.maker].name
        has_room = len(block.span) > line_height and len(block.steps) >= len(layers) / FEW
        label = ""
        if has_room and not any(_labels_collide(block, other, line_height) for other in labelled):
            labelled.append(block)
            label = f"{name} {block.kind}" if block.kind in ("scratch", "weights") else name
        yield ArenaBox(
            block.kind,
            label,
            title=f"{name}: {block.kind}, {len(block.span):,} bytes at {block.span.start:,}",
            left=percent(block.steps.start, len(layers)),
            width=percent(len(block.steps), len(layers)),
            bottom=percent(block.span.start, top),
            height=percent(len(block.span), top),
        )


def _area(block: ArenaBlock) -> int:
    return len(block.span) * len(block.steps)


def _labels_collide(one: ArenaBlock, other: ArenaBlock, line_height: float) -> bool:
    """A label is in the top left corner of its block."""
    return (
        one.steps.start == other.steps.start and abs(one.span.stop - other.span.stop) < line_height
    )


def costliest(layers: Sequence[LayerCost]) -> list[LayerCost]:
    """The layers that take most flash or most time, in the order that they run."""
    places = range(len(layers))
    by_flash = sorted(
        places,
        key=lambda at: layers[at].flash_bytes + layers[at].external_flash_bytes,
        reverse=True,
    )
    by_time = sorted(places, key=lambda at: layers[at].cycles, reverse=True)
    return [layers[at] for at in sorted({*by_flash[:_COSTLIEST], *by_time[:_COSTLIEST]})]


def confusion(classes: Sequence[str], matrix: Matrix) -> Confusion:
    if len(classes) <= _MOST_CLASSES:
        rows = []
        for counts in matrix:
            total = max(sum(counts), 1)
            rows.append([(count, count / total) for count in counts])
        return Confusion(rows, [])
    mistakes = [
        (count, classes[true], classes[chosen])
        for true, row in enumerate(matrix)
        for chosen, count in enumerate(row)
        if count and true != chosen
    ]
    return Confusion([], sorted(mistakes, key=lambda each: -each[0])[:FEW])
