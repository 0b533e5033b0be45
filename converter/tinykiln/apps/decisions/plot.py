"""Misses and false alarms against the threshold, as an SVG file."""

import math
from collections.abc import Sequence
from pathlib import Path

from tinykiln.apps.decisions.sweep import OperatingPoint
from tinykiln.files import claim_marked, write_file
from tinykiln.rendering import render

_MARK = "<!-- Plotted by tinykiln monitor. -->"
#: The size of a panel, in the picture's units.
_WIDTH = 560
_HEIGHT = 160
_SHARE_STEPS = 4


def claim(path: Path) -> None:
    claim_marked(path, _MARK, "a plot that tinykiln's monitor drew", "--plot")


def write(path: Path, title: str, points: Sequence[OperatingPoint], chosen: float | None) -> None:
    """The thresholds are evenly spaced, since they are chosen to be about equally far apart."""
    places = [round(_WIDTH * (index + 0.5) / len(points), 1) for index in range(len(points))]
    picture = render(
        "reports/thresholds.svg.j2",
        mark=_MARK,
        title=title,
        width=_WIDTH,
        height=_HEIGHT,
        columns=[
            {"x": x, "label": f"{point.threshold:g}", "is_chosen": point.threshold == chosen}
            for x, point in zip(places, points, strict=True)
        ],
        panels=[_misses(places, points), _false_alarms(places, points)],
    )
    claim(path)
    write_file(path, picture)


def _misses(places: Sequence[float], points: Sequence[OperatingPoint]) -> dict[str, object]:
    shares = [step / _SHARE_STEPS for step in range(_SHARE_STEPS + 1)]
    return {
        "title": f"Missed, of {points[0].events:,} events",
        "levels": [(_y(share), f"{share:.0%}") for share in shares],
        "dots": [
            (x, _y(point.missed_share))
            for x, point in zip(places, points, strict=True)
            if point.missed_share is not None
        ],
    }


def _false_alarms(places: Sequence[float], points: Sequence[OperatingPoint]) -> dict[str, object]:
    """The scale is logarithmic, with a level for none at all below its lowest power of ten."""
    rates = [point.false_alarms_per_hour for point in points]
    powers = [math.log10(rate) for rate in rates if rate] or [0]
    lowest = math.floor(min(powers))
    steps = math.floor(max(powers)) + 2 - lowest
    levels = [(_y(0), "0")]
    for step in range(1, steps + 1):
        levels.append((_y(step / steps), f"{10.0 ** (lowest + step - 1):,g}"))
    return {
        "title": f"False alarms an hour, in {points[0].hours:.3g} hours",
        "levels": levels,
        "dots": [
            (x, _y((math.log10(rate) - lowest + 1) / steps if rate else 0))
            for x, rate in zip(places, rates, strict=True)
            if rate is not None
        ],
    }


def _y(share: float) -> float:
    return round(_HEIGHT * (1 - share), 1)
