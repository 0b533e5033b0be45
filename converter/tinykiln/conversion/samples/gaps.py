"""Where a log's columns show that a recording ends: its clock jumps, or its subject changes."""

import math
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from tinykiln.conversion.samples.decimals import number_or_nan
from tinykiln.conversion.samples.sheet import Sheet
from tinykiln.model.graph import Array

#: Readings may come in bursts, so the usual step of a clock is this percentile of its steps.
_USUAL_STEP_PERCENTILE = 90
#: A step of this many usual ones is a pause, and not jitter or a lost packet.
_STEPS_IN_A_GAP = 10


class Seams(NamedTuple):
    """Readings are numbered from 0."""

    #: The readings that follow a jump of the clock, forwards or back.
    after_gaps: list[int]
    #: The subject of the first reading, and of each one at which that changes.
    subjects: dict[int, str]


def seams_of(sheet: Sheet, clock: int | None, subject: int | None) -> Seams:
    """`clock` and `subject` are columns, if the log has them."""
    times = []
    subjects = {}
    current = None
    if clock is not None or subject is not None:
        for index, row in enumerate(sheet.rows()):
            if clock is not None:
                times.append(_time(row.cell(clock)))
            if subject is not None and row.cell(subject) not in (current, ""):
                current = row.cell(subject)
                subjects[index] = current
    return Seams(_after_gaps(np.array(times)), subjects)


def _time(cell: str) -> float:
    """A number in any unit, or an ISO date in seconds. Anything else is NaN, which is no jump."""
    number = number_or_nan(cell)
    if not math.isnan(number):
        return number if math.isfinite(number) else math.nan
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        return math.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _after_gaps(times: Array) -> list[int]:
    steps = np.diff(times)
    forward = steps[steps > 0]
    if not len(forward):
        return []
    usual = np.percentile(forward, _USUAL_STEP_PERCENTILE, method="lower")
    return [int(index) + 1 for index in np.flatnonzero(np.abs(steps) > _STEPS_IN_A_GAP * usual)]
