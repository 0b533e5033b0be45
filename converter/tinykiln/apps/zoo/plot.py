"""Accuracy against flash and against RAM, as an SVG file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tinykiln.files import claim_marked, write_file
from tinykiln.linking import Budget, Usage
from tinykiln.rendering import render

_MARK = "<!-- Plotted by tinykiln fit. -->"
#: The size of a panel, in the picture's units.
_WIDTH = 320
_HEIGHT = 240
#: Each axis is divided into this many steps.
_STEPS = 4
#: Okabe and Ito's, which stay distinct under colour blindness.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")


@dataclass(frozen=True)
class Point:
    label: str
    accuracy: float
    budget: Budget
    chosen: bool


def claim(path: Path) -> None:
    claim_marked(path, _MARK, "a plot that tinykiln drew", "-o")


def write(path: Path, points: Sequence[Point]) -> Path:
    # The axis runs to 100% from the multiple of 20% below the worst, so that its ticks are round.
    worst = min(point.accuracy for point in points)
    low = min(math.floor(worst * 5) / 5, 0.8)
    levels = [
        (_HEIGHT * (_STEPS - step) // _STEPS, f"{low + (1 - low) * step / _STEPS:.0%}")
        for step in range(_STEPS + 1)
    ]
    picture = render(
        "reports/accuracy.svg.j2",
        mark=_MARK,
        width=_WIDTH,
        height=_HEIGHT,
        points=points,
        colours=_COLOURS,
        levels=levels,
        heights=[round(_HEIGHT * (1 - point.accuracy) / (1 - low), 1) for point in points],
        panels={
            "flash": _panel([point.budget.flash for point in points]),
            "RAM": _panel([point.budget.ram for point in points]),
        },
    )
    claim(path)
    write_file(path, picture)
    return path


def _panel(usages: Sequence[Usage]) -> dict[str, object]:
    most = max(usage.used for usage in usages)
    limit = usages[0].limit or 0
    if limit >= 4 * most:
        # A limit so far above every point would squeeze them into a corner, so it is not drawn.
        limit = 0
    # The axis ends a little beyond the furthest mark, and each step is whole kibibytes.
    step_kib = math.floor(1.05 * max(most, limit) / 1024 / _STEPS) + 1
    scale = _WIDTH / (_STEPS * step_kib * 1024)
    return {
        "ticks": [(_WIDTH * step // _STEPS, f"{step_kib * step:,}") for step in range(_STEPS + 1)],
        "limit": round(limit * scale, 1),
        "places": [round(usage.used * scale, 1) for usage in usages],
    }
