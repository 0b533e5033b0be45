"""A stratified split of the samples: 70% for training, 20% for validation and 10% for test."""

from typing import NamedTuple

import numpy as np

from tinykiln.model.graph import Array

#: A class needs a sample for each of the three subsets.
FEWEST = 3
_VALIDATION_SHARE = 0.2
_TEST_SHARE = 0.1


class DataSplit(NamedTuple):
    """Indices into the data."""

    training: tuple[int, ...]
    validation: tuple[int, ...]
    test: tuple[int, ...]


def split(strata: Array, seed: int) -> DataSplit:
    """Splits each stratum by itself, so that it is in every subset if it has enough samples."""
    random = np.random.default_rng(seed)
    training: list[int] = []
    validation: list[int] = []
    test: list[int] = []
    for stratum in np.unique(strata):
        members = random.permutation(np.flatnonzero(strata == stratum)).tolist()
        least = 1 if len(members) >= FEWEST else 0
        test_end = max(round(len(members) * _TEST_SHARE), least)
        validation_end = test_end + max(round(len(members) * _VALIDATION_SHARE), least)
        test += members[:test_end]
        validation += members[test_end:validation_end]
        training += members[validation_end:]
    return DataSplit(tuple(sorted(training)), tuple(sorted(validation)), tuple(sorted(test)))
