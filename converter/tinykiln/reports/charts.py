"""The figures of the HTML page, as numbers that its template only has to place."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tinykiln.conversion.accuracy.report import Matrix
from tinykiln.engines import ArenaBlock
from tinykiln.linking import LayerCost
from tinykiln.reports.model import Gate, Result
from tinykiln.targets import describe_size as size

__all__ = ["FEW", "arena", "bar", "confusion", "costliest", "percent", "size"]

#: So many layers can each have a name on a chart, and a row in a table that is always open.
FEW = 16
_MOST_CLASSES = 24


class Bar(NamedTuple):
    #: The name, amount and width of each piece.
    pieces: list[tuple[str, int, str]]
    #: Where the limit is.
    mark: str


class Box(NamedTuple):
    kind: str
    label: str
    title: str
    left: str
    width: str
    bottom: str
    height: str


class Arena(NamedTuple):
    size: int
    boxes: list[Box]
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


def arena(result: Result) -> Arena:
    layers = result.budget.layers
    top = max(block.span.stop for block in result.blocks)
    line = " ".join(
        f"{step + end},{top - min(layer.ram_bytes, top)}"
        for step, layer in enumerate(layers)
        for end in (0, 1)
    )
    kinds = list(dict.fromkeys(block.kind for block in result.blocks))
    return Arena(top, list(_boxes(result, top)), line, kinds)


def _boxes(result: Result, top: int) -> Iterator[Box]:
    layers = result.budget.layers
    line_of_text, labelled = top / 14, list[ArenaBlock]()
    # Small blocks come last, so that they lie on top of those whose bytes they take over.
    for block in sorted(result.blocks, key=lambda block: -len(block.span) * len(block.steps)):
        name = block.kind if block.maker is None else layers[block.maker].name
        roomy = len(block.span) > line_of_text and len(block.steps) >= len(layers) / FEW
        roomy = roomy and not any(
            other.steps.start == block.steps.start
            and abs(other.span.stop - block.span.stop) < line_of_text
            for other in labelled
        )
        labelled += [block] * roomy
        yield Box(
            block.kind,
            name + " scratch" * (block.kind == "scratch") if roomy else "",
            f"{name}: {block.kind}, {len(block.span):,} bytes at {block.span.start:,}",
            percent(block.steps.start, len(layers)),
            percent(len(block.steps), len(layers)),
            percent(block.span.start, top),
            percent(len(block.span), top),
        )


def costliest(layers: Sequence[LayerCost]) -> list[LayerCost]:
    """Those that take most flash or most time, in the order that they run."""
    places = range(len(layers))
    by_flash = sorted(places, key=lambda at: -layers[at].flash_bytes)
    by_time = sorted(places, key=lambda at: -layers[at].cycles)
    return [layers[at] for at in sorted({*by_flash[:5], *by_time[:5]})]


def confusion(classes: Sequence[str], matrix: Matrix) -> Confusion:
    if len(classes) <= _MOST_CLASSES:
        return Confusion([[(n, n / (sum(row) or 1)) for n in row] for row in matrix], [])
    mistakes = [
        (count, classes[true], classes[chosen])
        for true, row in enumerate(matrix)
        for chosen, count in enumerate(row)
        if count and true != chosen
    ]
    return Confusion([], sorted(mistakes, key=lambda each: -each[0])[:FEW])
