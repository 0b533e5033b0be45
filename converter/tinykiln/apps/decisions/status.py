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
        self._origin = origin
        self._epsilon = epsilon
        self._distance: int | None = None

    def status(self, point: tuple[int, int] | None) -> Status:
        if point is None:
            return Status.NO_BOX
        across = point[0] - self._origin[0]
        down = point[1] - self._origin[1]
        distance = math.isqrt(across**2 + down**2)
        change = 0 if self._distance is None else distance - self._distance
        self._distance = distance
        if abs(change) < self._epsilon:
            return Status.STILL
        return Status.AWAY if change > 0 else Status.TOWARDS
