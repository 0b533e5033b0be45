"""A stratified split of the samples: 70% for training, 20% for validation and 10% for test."""

import logging
from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

import numpy as np

from tinykiln.conversion.samples import Dataset
from tinykiln.conversion.samples.parts import divide
from tinykiln.errors import InputError
from tinykiln.model.graph import Array

_log = logging.getLogger(__name__)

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


def split_recordings(dataset: Dataset, seed: int) -> DataSplit:
    """Splits windows of sound or of a log, so that no recording is both trained and measured on."""
    shares = (1 - _VALIDATION_SHARE - _TEST_SHARE, _VALIDATION_SHARE, _TEST_SHARE)
    parts, shared, same_sources = divide(dataset, shares, seed)

    def name_of(label: int | None) -> str:
        return dataset.classes[label] if dataset.classes and label is not None else str(label)

    labels = [set(map(dataset.label, part)) for part in parts]
    if scarce := set.union(*labels) - set.intersection(*labels):
        raise InputError(
            f"{dataset.name} has too little of class {min(map(name_of, scarce))} to train on, to "
            "validate and to test, with no value in two of those",
            hint=f"Give each class at least {FEWEST} recordings.",
        )
    if shared:
        names = ", ".join(sorted(map(name_of, shared)))[:200]
        _log.warning(
            f"{dataset.name} has only one recording of {names}, so training takes its start and "
            "is measured on its end. That flatters the accuracy: give each class at least "
            f"{FEWEST} recordings"
        )
    if same_sources:
        names = ", ".join(sorted(map(name_of, same_sources)))[:200]
        _log.warning(
            f"{dataset.name} has too few speakers or subjects of {names} to keep some for "
            "measuring, so the accuracy holds only for those that the model was trained on"
        )
    return _without_copies(dataset, parts)


def _without_copies(dataset: Dataset, parts: Sequence[Sequence[int]]) -> DataSplit:
    """A file that was saved twice must not be measured on where its twin was learnt from."""
    seen: set[bytes] = set()
    kept = []
    for part in parts:
        digests = {index: sha256(dataset.recorded(index).tobytes()).digest() for index in part}
        copies = {index for index in part if digests[index] in seen}
        # A class whose samples are all the same, such as pure silence, still needs measuring.
        with_others = {dataset.label(index) for index in part if index not in copies}
        left_out = {index for index in copies if dataset.label(index) in with_others}
        kept.append(tuple(index for index in part if index not in left_out))
        seen.update(digests.values())
    if count := sum(map(len, parts)) - sum(map(len, kept)):
        _log.warning(
            f"{count} windows of {dataset.name} are not measured on, since they are exact copies "
            "of windows on another side of the split"
        )
    return DataSplit(*kept)
