"""Streams of raw values for a device: cut where invokes fall due, or lengthened to test it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from tinykiln.conversion.playback import CarriedState
from tinykiln.conversion.samples import Record, Sample
from tinykiln.device.session import InvokeResult, Session
from tinykiln.engines import Pushing
from tinykiln.errors import InputError
from tinykiln.model.graph import Array

#: Windows that are each pushed whole are followed by this many that slide.
SLIDES = 2


class PushedStream:
    """Pushes blocks of any length to a device that was just reset, as its own firmware would."""

    def __init__(self, session: Session, pushing: Pushing) -> None:
        self._session = session
        self._pushing = pushing
        self._until_due = pushing.values_before_invoke(first=True)
        #: Whether values have been pushed since the last invoke.
        self.is_midway = False
        graph = session.firmware.library.graph
        states = Record.of(graph).states
        self._carried = CarriedState(states)
        self._outputs = graph.outputs
        pushed = list(graph.inputs)[pushing.input]
        if others := [name for name in graph.inputs if name not in (pushed, *states)]:
            raise InputError(f"the model also takes '{others[0]}', which cannot be pushed")
        #: State that goes round starts from its zero point.
        self._inputs = {
            name: np.full(
                tensor.shape, tensor.zero_point if tensor.scales.size else 0, tensor.dtype
            )
            for name, tensor in graph.inputs.items()
        }

    def push(self, values: ArrayLike) -> list[InvokeResult]:
        """Returns what came of each invoke that fell due."""
        raw = _as_raw(np.asarray(values), self._pushing)
        results = []
        while len(raw) >= self._until_due:
            part, raw = np.split(raw, [self._until_due])
            inputs = self._carried.given_to(self._inputs)
            results.append(self._session.run(list(inputs.values()), part, trace=False))
            self._until_due = self._pushing.values_before_invoke(first=False)
            self._carried.take_from(partial(self._output, results[-1]))
        self._session.push(raw)
        self.is_midway = len(raw) > 0 or (self.is_midway and not results)
        self._until_due -= len(raw)
        return results

    def _output(self, result: InvokeResult, name: str) -> Array:
        content = result.outputs[list(self._outputs).index(name)]
        return np.frombuffer(content, self._outputs[name].dtype)


def _as_raw(values: Array, pushing: Pushing) -> Array:
    """The values, flat, as the type `model_raw`. Only a float may be rounded on the way."""
    if values.dtype.kind in "iuf":
        with np.errstate(invalid="ignore", over="ignore"):
            raw = values.astype(pushing.raw).ravel()
        if pushing.raw.kind == "f" or np.array_equal(raw, values.ravel()):
            return raw
    raise InputError(
        f"these {values.dtype} values cannot be pushed, since they do not fit an {pushing.raw}",
        hint=f"The model takes {pushing.description}.",
    )


def following(sample: Sample, pushing: Pushing) -> Sample:
    """An unlabelled sample that goes on from another, with the same raw values in reverse."""
    assert sample.raw is not None
    count = pushing.values_before_invoke(first=False)
    # Readings stay whole, so that each value keeps its channel.
    rows = sample.raw[: len(sample.raw) // pushing.hop * pushing.hop].reshape(-1, pushing.hop)
    raw = np.resize(rows[::-1] if len(rows) else sample.raw, count)
    return replace(sample, label=None, first=False, raw=raw)


def with_slides(samples: Iterable[Sample], pushing: Pushing) -> Iterator[Sample]:
    """Firmware spends its life on windows that slide, which separate samples would never try."""
    last = None
    for last in samples:
        yield last
    if last is not None:
        for _ in range(SLIDES):
            last = following(last, pushing)
            yield last
