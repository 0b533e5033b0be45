"""Choosing how many bytes of a tensor to move in one frame."""

from collections.abc import Callable

#: The first is long enough that waiting for acknowledgements costs little. The frame of the last
#: fits in 64 bytes, which is all that an Arduino buffers, and all that some J-Links pass on.
SIZES = (1024, 192, 32)
#: How many times as long as all the losses took to wait before trying longer chunks again.
_BACK_OFF = 20


class ChunkSize:
    """Shrinks at once when a chunk is lost, and grows back only when another loss is affordable.

    A line that never passes long frames therefore loses about a twentieth of its time to
    trying them, while one that was disturbed for a moment recovers.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self.bytes = SIZES[0]
        self._clock = clock
        self._seconds_lost = 0.0
        self._grow_at = 0.0

    def lost(self, count: int, seconds: float) -> None:
        """Notes that a chunk of `count` bytes, more than the least size, went unanswered."""
        self.bytes = max(size for size in SIZES if size < count)
        self._seconds_lost += seconds
        self._grow_at = self._clock() + _BACK_OFF * self._seconds_lost

    def delivered(self) -> None:
        if self.bytes < SIZES[0] and self._clock() >= self._grow_at:
            self.bytes = min(size for size in SIZES if size > self.bytes)
