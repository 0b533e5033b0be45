"""From the scores of each frame to its status: smoothing, the best class, and a threshold."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from tinykiln.apps.decisions.anomaly import AnomalyScorer
from tinykiln.apps.decisions.labels import ClassDecoder
from tinykiln.apps.options import MonitorOptions
from tinykiln.errors import InputError
from tinykiln.model.graph import Array

Scorer = ClassDecoder | AnomalyScorer

#: What people call the classes that stand for nothing happening.
BACKGROUND_NAMES = (
    "background",
    "background_noise",
    "idle",
    "negative",
    "noise",
    "none",
    "normal",
    "nothing",
    "other",
    "silence",
    "unknown",
)
#: The C keeps the sum of this many scores in 32 bits.
_MOST_SMOOTHING = 255


class Best(NamedTuple):
    """The class with the best smoothed score in one frame."""

    label: int
    #: The sum of its last scores.
    total: int


@dataclass(frozen=True)
class Selector:
    scorer: Scorer
    #: How many frames' scores are summed. Before the first frame they are zero.
    smoothing: int
    #: The classes that are never a status.
    background: tuple[int, ...]
    #: The least total of a status, or None if the best class always is one.
    least_total: int | None

    @classmethod
    def of(cls, scorer: Scorer, options: MonitorOptions) -> Self:
        smoothing = 1 if options.smoothing is None else options.smoothing
        if not 1 <= smoothing <= _MOST_SMOOTHING:
            raise InputError(f"--smoothing runs from 1 to {_MOST_SMOOTHING} frames")
        threshold = options.threshold
        if threshold is None:
            if options.background:
                raise InputError("--background goes with --threshold")
            return cls(scorer, smoothing, (), None)

        most = 1.0 if isinstance(scorer, ClassDecoder) else scorer.top_score * scorer.scale
        if not 0 < threshold <= most:
            meaning = (
                "a probability" if isinstance(scorer, ClassDecoder) else "a mean squared error"
            )
            raise InputError(f"--threshold is {meaning}, above 0 and at most {most:.4g}")
        # An 8-bit probability stops short of 1, and its top value must meet every threshold.
        steps = min(threshold / scorer.scale, scorer.top_score)
        background = _background(scorer.classes, options.background)
        return cls(scorer, smoothing, background, max(math.ceil(steps * smoothing), 1))

    @property
    def detected(self) -> tuple[int, ...]:
        """The classes that can be a status."""
        labels = range(len(self.scorer.classes))
        return tuple(label for label in labels if label not in self.background)

    @property
    def scale(self) -> float:
        """From a total to the mean of its scores, as a real value."""
        return self.scorer.scale / self.smoothing

    def best(self, frames: Iterable[Sequence[Array]]) -> Iterator[Best]:
        """Of classes with equal totals, the first is the best."""
        held: deque[Array] = deque()
        totals = np.zeros(len(self.scorer.classes), np.int64)
        candidates = np.array(self.detected)
        for tensors in frames:
            if len(held) == self.smoothing:
                totals -= held.popleft()
            held.append(self.scorer.scores(tensors))
            totals += held[-1]
            label = candidates[totals[candidates].argmax()]
            yield Best(int(label), int(totals[label]))

    def status(self, best: Best) -> int | None:
        is_too_low = self.least_total is not None and best.total < self.least_total
        return None if is_too_low else best.label


def is_background_name(name: str) -> bool:
    return name.casefold().replace(" ", "_").strip("_") in BACKGROUND_NAMES


def class_number(classes: Sequence[str], name: str) -> int | None:
    """Finds a class by its name, then by that in another letter case, then by its number."""
    for spellings in (
        classes,
        [each.casefold() for each in classes],
        map(str, range(len(classes))),
    ):
        for number, spelling in enumerate(spellings):
            if spelling in (name, name.casefold()):
                return number
    return None


def _background(classes: Sequence[str], given: Sequence[str] | None) -> tuple[int, ...]:
    if given is None:
        named = tuple(number for number, name in enumerate(classes) if is_background_name(name))
        if len(classes) == 2 and len(named) != 1:
            return _background_of_two(classes)
        return named if len(named) < len(classes) else ()
    numbers = set()
    for name in given:
        number = class_number(classes, name)
        if number is None and name.casefold() != "none":
            raise InputError(
                f"--background names '{name}', which is not a class",
                evidence=[f"the classes are: {', '.join(classes[:20])}"],
            )
        if number is not None:
            numbers.add(number)
    if len(numbers) == len(classes):
        raise InputError("--background names every class, so nothing could be detected")
    return tuple(sorted(numbers))


def _background_of_two(classes: Sequence[str]) -> tuple[int, ...]:
    """Of two classes that have no names, 0 stands for no and 1 for yes."""
    return (0,) if tuple(classes) == ("0", "1") else ()
