"""The constants that lie in external flash, as one image that the library can recognise.

External flash is written apart from the code, so it may be empty, or hold another build's weights,
or have been overwritten in part. The code therefore knows two sums of the image's words: the plain
one, and the sum of that one's running totals, which depends on their order too. `init` adds them
up anew. The image also ends with them, which is quick enough to compare before every invoke.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from tinykiln.engines.aot.symbols import Constant

#: Each constant starts a line of a Cortex-M7's data cache.
_ALIGNMENT = 32
_WORD_BYTES = 4
_STAMP_BYTES = 16
#: Init lets a watchdog be fed after so many words.
_WORDS_BETWEEN_YIELDS = 4096


class ImagePart(NamedTuple):
    constant: Constant
    offset: int
    #: Its bytes, with the padding that follows them.
    data: bytes


class ExternalImage(NamedTuple):
    parts: tuple[ImagePart, ...]
    #: How many words the parts have, and the two sums of those.
    words: int
    sums: tuple[int, int]
    words_between_yields: int = _WORDS_BETWEEN_YIELDS

    @classmethod
    def of(cls, constants: Iterable[Constant]) -> Self | None:
        """None if none of the constants is external."""
        parts = []
        size = 0
        for constant in constants:
            if constant.external:
                values = constant.values
                data = values.astype(values.dtype.newbyteorder("<")).tobytes()
                data += bytes(-len(data) % _ALIGNMENT)
                parts.append(ImagePart(constant, size, data))
                size += len(data)
        if not parts:
            return None
        words = np.frombuffer(b"".join(part.data for part in parts), "<u4")
        # Starting from 1, neither sum is 0 for flash that reads as zeros. Both wrap, as in C.
        totals = 1 + np.cumsum(words, dtype=np.uint64)
        return cls(tuple(parts), len(words), (int(totals[-1]), int(totals.sum())))

    @property
    def stamp(self) -> bytes:
        """What the image ends with."""
        return np.array(self.sums, "<u8").tobytes()

    @property
    def stamp_words(self) -> list[int]:
        return [int(word) for word in np.frombuffer(self.stamp, "<u4")]

    @property
    def size(self) -> int:
        """The last word holds the zero with which C ends a string."""
        return _WORD_BYTES * self.words + _STAMP_BYTES + _WORD_BYTES
