"""Sound and sensor logs as they were recorded, before they are cut into windows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tinykiln.conversion.samples.origins import Origin
from tinykiln.model.graph import Array


@dataclass(frozen=True, eq=False)
class Recording:
    """An unbroken run of raw values: a WAV file, or the lines of a log between two gaps."""

    path: Path
    #: What messages call it.
    name: str
    #: Samples of int16 PCM, or a row of channels for each reading. They stay on disk.
    values: Array
    #: The class of each sample or reading.
    labels: NDArray[np.int64] | None = None
    #: The names that the labels stand for, where the data has names. All recordings share them.
    classes: tuple[str, ...] = ()
    #: Numbers that the model should give, a row for each reading.
    targets: Array | None = None
    origin: Origin = field(default_factory=Origin)


@dataclass(frozen=True)
class Recordings:
    """All that one `--data` holds, in order. `name` is what messages call it."""

    name: str
    items: Sequence[Recording]
    #: What a log calls its channels.
    headings: tuple[str, ...] = ()
    #: Sentences for the user on how the data was read.
    notes: tuple[str, ...] = ()

    @property
    def classes(self) -> tuple[str, ...]:
        return self.items[0].classes


def throughout(labels: NDArray[np.int64] | None, index: int, count: int) -> Array | None:
    """One of the labels for each of `count` values, which takes no memory."""
    return None if labels is None else np.broadcast_to(labels[index], (count,))
