"""Sharing samples out: 70% to train on, 20% to choose by, and 10% to report on."""

from typing import NamedTuple

import numpy as np

from tinykiln.model.graph import Array

#: One for each part.
FEWEST = 3


class Split(NamedTuple):
    """Indices into the data."""

    training: tuple[int, ...]
    validation: tuple[int, ...]
    test: tuple[int, ...]


def split(strata: Array, seed: int) -> Split:
    """Each stratum is shared out by itself, and reaches every part if it has enough samples."""
    random = np.random.default_rng(seed)
    parts: tuple[list[int], ...] = [], [], []
    for stratum in np.unique(strata):
        members = random.permutation(np.flatnonzero(strata == stratum)).tolist()
        least = int(len(members) >= FEWEST)
        test, validation = (max(round(len(members) * share), least) for share in (0.1, 0.2))
        parts[2].extend(members[:test])
        parts[1].extend(members[test : test + validation])
        parts[0].extend(members[test + validation :])
    return Split(*(tuple(sorted(part)) for part in parts))
