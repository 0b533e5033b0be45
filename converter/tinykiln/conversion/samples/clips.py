"""Recorded sound as a model's samples: which stretches of it are heard, and their features."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tinykiln.conversion.samples.dataset import Dataset, chunks
from tinykiln.conversion.samples.recording import Recording, Recordings
from tinykiln.conversion.samples.windowing import Windowing
from tinykiln.features.host import features_of
from tinykiln.features.settings import FrontEnd
from tinykiln.model.graph import Array

#: A recording of this many windows is no longer a clip of one event.
_LONG = 3
#: A further window of a long recording shares its label if it has this much of the most energy.
_LEAST_ENERGY = 0.25
#: Windows with this much of the most energy are taken to hold all of an event.
_NEARLY_ALL = 0.98
#: How many features are kept, since a conversion looks at each sample several times.
_VALUES_KEPT = 2**23


class _Passage(NamedTuple):
    """A stretch of sound that the front end hears from its initial state."""

    #: The number of its recording.
    source: int
    #: Its first sample there. What lies beyond either end of the recording is silence.
    start: int
    #: How many invokes it lasts.
    steps: int


class SoundSamples:
    """The features for each invoke, which are computed when they are asked for."""

    def __init__(
        self,
        front_end: FrontEnd,
        shape: tuple[int, ...],
        recordings: Sequence[Recording],
        passages: Sequence[_Passage],
    ) -> None:
        self.front_end = front_end
        self._shape = shape
        self._rows = math.prod(shape) // front_end.bands
        self._recordings = recordings
        self._passages = passages
        steps = [passage.steps for passage in passages]
        #: The index of each passage's first sample, and then the number of samples.
        self._firsts = np.cumsum([0, *steps])
        most_kept = max(_VALUES_KEPT // (max(steps) * math.prod(shape)), 1)
        self._features = lru_cache(most_kept)(self._computed_features)

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def __getitem__(self, index: int) -> Array:
        number, step = self._place(index)
        return np.asarray(self._features(number)[step])

    def pcm(self, index: int, delay: int = 0) -> Array:
        """What is pushed for one invoke. With a `delay`, the sound comes that many samples late."""
        number, step = self._place(index)
        return self._sound(self._passages[number], step, step + 1, delay)

    def _place(self, index: int) -> tuple[int, int]:
        """The number of a sample's passage, and its step in that."""
        number = int(np.searchsorted(self._firsts, index, side="right")) - 1
        return number, index - int(self._firsts[number])

    def _computed_features(self, number: int) -> Array:
        passage = self._passages[number]
        features = features_of(self.front_end, self._sound(passage, 0, passage.steps))
        return features.reshape(passage.steps, *self._shape)

    def _sound(self, passage: _Passage, first_step: int, end_step: int, delay: int = 0) -> Array:
        start = self.front_end.samples_for(first_step * self._rows)
        end = self.front_end.samples_for(end_step * self._rows)
        pcm = self._recordings[passage.source].values
        return excerpt(pcm, self.front_end, passage.start + start - delay, end - start)


def cut_sound(
    found: Recordings, port: str, shape: tuple[int, ...], window: Windowing, *, stateful: bool
) -> Dataset:
    """A model with state hears each recording whole. Any other hears windows of it."""
    front_end = window.front_end
    assert front_end
    rows = math.prod(shape) // window.width
    passages = []
    for number, recording in enumerate(found.items):
        if stateful:
            steps = max(front_end.rows_in(len(recording.values)) // rows, 1)
            passages.append(_Passage(number, 0, steps))
        else:
            starts = _window_starts(recording, front_end, rows, window.stride)
            passages += [_Passage(number, start, 1) for start in starts]

    sources = np.repeat([each.source for each in passages], [each.steps for each in passages])
    labels = [each.labels[-1] for each in found.items if each.labels is not None]
    targets = [each.targets[-1] for each in found.items if each.targets is not None]
    sound = SoundSamples(front_end, shape, found.items, passages)
    between_invokes = window.stride * front_end.hop
    return Dataset(
        found.name,
        {port: sound},
        labels=np.array(labels)[sources] if labels else None,
        classes=found.classes,
        targets=np.array(targets)[sources] if targets else None,
        headings=found.headings,
        breaks=tuple((np.flatnonzero(np.diff(sources)) + 1).tolist()),
        windowed=True,
        labelled_at_end=stateful and bool(labels or targets),
        notes=found.notes,
        window=window,
        # Labelled windows lie end to end, and training shifts each a little into the next.
        overlap=1 if labels or targets else front_end.samples_for(rows) // between_invokes,
        sound=sound,
        origins=tuple(each.origin for each in found.items),
    )


def window_of(pcm: Array, front_end: FrontEnd, rows: int) -> Array:
    """A clip of any length as the PCM of one window."""
    return excerpt(pcm, front_end, _main_start(pcm, front_end, rows), front_end.samples_for(rows))


def excerpt(pcm: Array, front_end: FrontEnd, start: int, count: int) -> Array:
    """`count` samples from `start` on, with silence wherever that is beyond an end."""
    result = np.zeros((count, *front_end.sample_shape), np.int16)
    part = pcm[max(start, 0) : max(start + count, 0)]
    if front_end.kind == "spectrum" and 0 < len(part) < count:
        # An accelerometer at rest still reads gravity, and a step from that to 0 would be a blow.
        result[:] = part.mean(axis=0).round()
    before = min(max(-start, 0), count)
    result[before : before + len(part)] = part
    return result


def _window_starts(recording: Recording, front_end: FrontEnd, rows: int, stride: int) -> list[int]:
    """A clip gives one window, and a long recording many."""
    pcm = recording.values
    length = front_end.samples_for(rows)
    if len(pcm) < _LONG * length:
        return [_main_start(pcm, front_end, rows)]
    if recording.labels is None and recording.targets is None:
        return list(range(0, len(pcm) - length + 1, stride * front_end.hop))
    # The label is for a steady sound, or for events with quiet between them that it is not for.
    energies = _energies(pcm, front_end, rows)
    apart = math.ceil(length / front_end.hop)
    hops = np.arange(_middle_of_peak(energies) % apart, len(energies), apart)
    loud = hops[energies[hops] >= _LEAST_ENERGY * energies.max()]
    return [int(hop) * front_end.hop for hop in loud]


def _main_start(pcm: Array, front_end: FrontEnd, rows: int) -> int:
    """A short clip is centred in the window, and of a longer one the loudest part is taken."""
    spare = len(pcm) - front_end.samples_for(rows)
    if spare < front_end.hop:
        return min(spare // 2, 0)
    return _middle_of_peak(_energies(pcm, front_end, rows)) * front_end.hop


def _energies(pcm: Array, front_end: FrontEnd, rows: int) -> Array:
    """The energy of the window that starts at each hop, without a microphone's constant offset."""
    hop = front_end.hop
    length = front_end.samples_for(rows)
    blocks = pcm[: len(pcm) // hop * hop].reshape(-1, hop, front_end.channels)
    offset = pcm.mean(axis=0)
    by_block = [np.square(chunk - offset).sum(axis=(1, 2)) for _, chunk in chunks(blocks)]
    running = np.cumsum(np.concatenate([[0.0], *by_block]))
    starts = np.arange((len(pcm) - length) // hop + 1)
    return np.asarray(running[starts + length // hop] - running[starts])


def _middle_of_peak(energies: Array) -> int:
    """Many windows may hold all of a short event, and the middle one has it in its centre."""
    peak = int(energies.argmax())
    lower = np.flatnonzero(energies < _NEARLY_ALL * energies[peak])
    before = lower[lower < peak].max(initial=-1)
    after = lower[lower > peak].min(initial=len(energies))
    return int(before + after) // 2
