"""How a model's frames, one for each invoke, lie in its stream of raw values."""

import math
from dataclasses import dataclass
from typing import Self

from tinykiln.conversion.samples import Record
from tinykiln.model.graph import Graph

#: How long a model with state is taken to remember a sound, since its file does not say.
_REMEMBERED_SECONDS = 1


@dataclass(frozen=True)
class Cadence:
    """Lengths count samples of sound, or readings. A model that takes neither counts frames."""

    #: How much comes before the first invoke, and between one invoke and the next.
    first: int = 1
    step: int = 1
    #: For how many frames one moment of the input can still affect the output.
    frames_remembered: int = 1
    #: How many of those lengths make a second, if the model records it.
    rate: float | None = None
    is_sound: bool = False

    @classmethod
    def of(cls, graph: Graph) -> Self:
        record = Record.of(graph)
        window = record.window
        if window is None:
            return cls()
        _, tensor = record.first_sampled(graph)
        rows = tensor.size // window.width
        front_end = window.front_end
        if front_end is None:
            return cls(rows, window.stride, math.ceil(rows / window.stride), window.sample_rate)
        first = front_end.samples_for(rows)
        step = window.stride * front_end.hop
        remembered = first
        if record.is_stateful(graph):
            remembered = max(first, _REMEMBERED_SECONDS * front_end.sample_rate)
        frames = math.ceil(remembered / step)
        return cls(first, step, frames, front_end.sample_rate, is_sound=True)
