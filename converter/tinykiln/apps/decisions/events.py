"""The events that labelled recordings hold, and that a monitor ought to detect."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tinykiln.apps.decisions.annotations import label_file, read_annotations
from tinykiln.apps.decisions.anomaly import AnomalyScorer
from tinykiln.apps.decisions.selection import Selector, class_number, is_background_name
from tinykiln.conversion.samples import wav
from tinykiln.conversion.samples.recording import Recording
from tinykiln.errors import InputError


class Event(NamedTuple):
    #: What the labels call it.
    name: str
    #: Positions in the recording, in its samples, readings or frames.
    start: float
    end: float


def labelled_spans(recording: Recording, sample_rate: float | None) -> list[Event]:
    """What a sound's label file lists, or else each run of equal labels. Background is included."""
    # A front end may be given a log too, whose labels are in its own lines.
    is_wav = recording.path.suffix.lower() in wav.SUFFIXES
    if sample_rate and is_wav and (path := label_file(recording.path)):
        annotations = read_annotations(path, len(recording.values) / sample_rate)
        return [
            Event(each.label, each.start * sample_rate, each.end * sample_rate)
            for each in annotations
        ]
    labels = recording.labels
    if labels is None or not len(labels):
        return []
    # A sound has one label throughout, and may have hours of samples.
    changes = [] if is_wav else (np.flatnonzero(labels[1:] != labels[:-1]) + 1).tolist()
    spans = []
    for start, end in itertools.pairwise([0, *changes, len(labels)]):
        label = int(labels[start])
        spans.append(
            Event(recording.classes[label] if recording.classes else str(label), start, end)
        )
    return spans


def classes_by_name(names: Sequence[str], selector: Selector, subject: str) -> dict[str, int]:
    """The class that each label stands for. Labels that mean background are left out."""
    classes = selector.scorer.classes
    numbers = {name: class_number(classes, name) for name in names}
    unknown = [name for name in names if numbers[name] is None and not is_background_name(name)]
    if unknown and _stand_for_the_one_class(unknown, names, selector):
        numbers |= dict.fromkeys(unknown, selector.detected[0])
    elif unknown:
        raise InputError(
            f"{subject} has the label '{unknown[0]}', which is not a class of the model",
            evidence=[f"the classes are: {', '.join(classes[:20])}"],
            hint="Name the model's classes with --class-names, or relabel what is not to be "
            "detected as background.",
        )
    return {
        name: number
        for name, number in numbers.items()
        if number is not None and number in selector.detected
    }


def _stand_for_the_one_class(unknown: list[str], names: Sequence[str], selector: Selector) -> bool:
    """Labels may call an event as they like, if the model has one class and no name for it."""
    if isinstance(selector.scorer, AnomalyScorer):
        # There may be several kinds of fault, but then one label must show which is no fault.
        return len(unknown) == 1 or any(map(is_background_name, names))
    if len(selector.detected) != 1:
        return False
    [only] = selector.detected
    return len(unknown) == 1 and selector.scorer.classes[only] == str(only)
