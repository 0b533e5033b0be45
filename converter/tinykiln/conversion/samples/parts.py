"""Divides windows among the parts of a split, so that no part has heard another's recordings."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tinykiln.conversion.samples.dataset import Dataset
from tinykiln.conversion.samples.origins import Origin


class Division(NamedTuple):
    #: The indices of the samples in each part, in ascending order.
    indices: list[list[int]]
    #: The labels that have too few recordings, so that the first part shares one with the others.
    shared: list[int | None]
    #: The labels that have too few speakers or subjects for each part to have its own.
    same_sources: list[int | None]


def divide(dataset: Dataset, shares: Sequence[float], seed: int = 0) -> Division:
    """Gives each part about its share of each class. The first share is the largest.

    Windows of one recording are much alike, so a recording goes whole to one part. If a class has
    fewer recordings than there are parts, its last recording is cut in time among the parts that
    would get none, and the windows that reach across a cut are left out.

    Where the data has a split of its own or names its speakers, that decides for every class which
    it leaves in all of the parts.
    """
    recordings = dataset.recordings
    by_label: dict[int | None, list[range]] = {}
    for position in np.random.default_rng(seed).permutation(len(recordings)).tolist():
        recording = recordings[position]
        by_label.setdefault(dataset.label(recording[-1]), []).append(recording)
    origins = dict(zip(recordings, dataset.origins, strict=False))
    sides = {recording: origin.part for recording, origin in origins.items()}
    if set(sides.values()) != set(range(len(shares))):
        sides = _dealt_by_source(by_label, origins, shares)

    parts: list[list[int]] = [[] for _ in shares]
    shared = []
    same_sources = []
    for label, group in by_label.items():
        pieces = [[each for each in group if sides.get(each) == side] for side in range(len(parts))]
        if not all(pieces):
            pieces = _by_recording(group, shares, dataset.overlap)
            if len(group) == 1:
                shared.append(label)
            elif any(origins.get(each, Origin()).source for each in group):
                same_sources.append(label)
        for part, ranges in zip(parts, pieces, strict=True):
            part += [index for each in ranges for index in each]
    return Division([sorted(part) for part in parts], shared, same_sources)


def _dealt_by_source(
    by_label: Mapping[int | None, Sequence[range]],
    origins: Mapping[range, Origin],
    shares: Sequence[float],
) -> dict[range, int | None]:
    """All of a source's recordings go to the part that lacks most of their classes."""
    sources: dict[str | range, list[tuple[int | None, range]]] = {}
    for label, group in by_label.items():
        names = [origins.get(each, Origin()).source for each in group]
        if any(names):
            for name, recording in zip(names, group, strict=True):
                sources.setdefault(name or recording, []).append((label, recording))

    totals = {label: sum(map(len, group)) for label, group in by_label.items()}
    held: list[Counter[int | None]] = [Counter() for _ in shares]
    sides: dict[range, int | None] = {}
    for own in sources.values():
        labels = {label for label, _ in own}
        needs = [
            (
                sum(not counts[label] for label in labels),
                sum(share * totals[label] - counts[label] for label in labels),
            )
            for share, counts in zip(shares, held, strict=True)
        ]
        side = needs.index(max(needs))
        for label, recording in own:
            held[side][label] += len(recording)
            sides[recording] = side
    return sides


def _by_recording(group: Sequence[range], shares: Sequence[float], gap: int) -> list[list[range]]:
    """Divides the recordings of one class."""
    # The longest goes to the largest part, wherever it would have fallen.
    longest = max(group, key=len)
    group = [longest, *(each for each in group if each is not longest)]
    if len(group) >= len(shares):
        return _dealt(group, shares)
    *whole, last = group
    return [[each] for each in (*whole, *_cut(last, shares[len(whole) :], gap))]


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
