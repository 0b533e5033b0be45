"""The status classifier: the reference for `tinykiln_status.h`."""

import math
from enum import IntEnum


class Status(IntEnum):
    AWAY = 1
    STILL = 0
    TOWARDS = -1
    NO_BOX = -2


class Tracker:
    """Compares each point's distance from the origin with that of the last point seen."""

    def __init__(self, origin: tuple[int, int], epsilon: int) -> None:
        self._origin, self._epsilon = origin, epsilon
        self._distance: int | None = None

    def status(self, point: tuple[int, int] | None) -> Status:
        if point is None:
            return Status.NO_BOX
        distance = math.isqrt(sum((a - b) ** 2 for a, b in zip(point, self._origin, strict=True)))
        change = 0 if self._distance is None else distance - self._distance
        self._distance = distance
        if abs(change) < self._epsilon:
            return Status.STILL
        return Status.AWAY if change > 0 else Status.TOWARDS
