"""Divides windows among the parts of a split, so that no part has heard another's recordings."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tinykiln.conversion.samples.dataset import Dataset


class Division(NamedTuple):
    #: The indices of the samples in each part, in ascending order.
    indices: list[list[int]]
    #: The labels that have too few recordings, so that the first part shares one with the others.
    shared: list[int | None]


def divide(dataset: Dataset, shares: Sequence[float], seed: int = 0) -> Division:
    """Gives each part about its share of each class. The first share is the largest.

    Windows of one recording are much alike, so a recording goes whole to one part. If a class has
    fewer recordings than there are parts, its last recording is cut in time among the parts that
    would get none, and the windows that reach across a cut are left out.
    """
    recordings = dataset.recordings
    by_label: dict[int | None, list[range]] = {}
    for position in np.random.default_rng(seed).permutation(len(recordings)).tolist():
        recording = recordings[position]
        by_label.setdefault(dataset.label(recording[-1]), []).append(recording)

    parts: list[list[int]] = [[] for _ in shares]
    shared = []
    for label, group in by_label.items():
        # The longest goes to the largest part, wherever it would have fallen.
        longest = max(group, key=len)
        group = [longest, *(each for each in group if each is not longest)]
        if len(group) >= len(shares):
            pieces = _dealt(group, shares)
        else:
            *whole, last = group
            pieces = [[each] for each in whole]
            pieces += [[each] for each in _cut(last, shares[len(whole) :], dataset.overlap)]
        if len(group) == 1:
            shared.append(label)
        for part, ranges in zip(parts, pieces, strict=True):
            part += [index for each in ranges for index in each]
    return Division([sorted(part) for part in parts], shared)


def _dealt(recordings: Sequence[range], shares: Sequence[float]) -> list[list[range]]:
    """Each part gets one, and each of the others goes to the part that lacks most."""
    total = sum(map(len, recordings))
    parts = [[each] for each in recordings[: len(shares)]]
    lacking = [share * total - len(first) for share, [first] in zip(shares, parts, strict=True)]
    for recording in recordings[len(shares) :]:
        neediest = lacking.index(max(lacking))
        parts[neediest].append(recording)
        lacking[neediest] -= len(recording)
    return parts


def _cut(recording: range, shares: Sequence[float], gap: int) -> list[range]:
    """Consecutive pieces with `gap` windows between them. If it is too short, the first has all."""
    usable = len(recording) - gap * (len(shares) - 1)
    if usable < len(shares):
        return [recording, *(range(0) for _ in shares[1:])]
    sizes = [max(round(usable * share / sum(shares)), 1) for share in shares[1:]]
    pieces = []
    start = 0
    for size in (usable - sum(sizes), *sizes):
        pieces.append(recording[start : start + size])
        start += size + gap
    return pieces
