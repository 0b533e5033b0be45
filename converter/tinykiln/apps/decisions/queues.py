"""Status classification queueing: the reference for `tinykiln_queues.h`."""

from collections import deque
from collections.abc import Sequence

from tinykiln.errors import InputError

#: The C keeps a status in an int16, and a length in a uint16.
_MOST_CLASSES = 2**15 - 1
LONGEST = 2**16 - 1


class Queues:
    """A queue for each status, which together hold only the last `window` statuses."""

    def __init__(self, lengths: Sequence[int], window: int) -> None:
        if not 1 <= len(lengths) <= _MOST_CLASSES:
            raise InputError(f"there can be 1 to {_MOST_CLASSES:,} queues, not {len(lengths):,}")
        if min(lengths) < 1 or max(lengths) > LONGEST:
            raise InputError(f"a queue's length runs from 1 to {LONGEST:,}")
        least = max(lengths)
        most = min(sum(lengths), LONGEST)
        if not least <= window <= most:
            fault = "never fill the longest queue" if window < least else "never be full"
            raise InputError(
                f"a window of {window} would {fault}",
                hint=f"Give a --window from {least} to {most}.",
            )
        self._lengths = lengths
        self._held: deque[int] = deque(maxlen=window)

    def push(self, status: int) -> int | None:
        """Returns the status if its queue has filled, and then empties them all."""
        self._held.append(status)
        if self._held.count(status) < self._lengths[status]:
            return None
        self._held.clear()
        return status
