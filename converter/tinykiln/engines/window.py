"""An input that is a window on the last rows of a stream, such as sound or a sensor's readings."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from tinykiln.engines.pushing import Pushing, PushResult
from tinykiln.model.graph import Array, Graph, Tensor
from tinykiln.model.layers import Routine
from tinykiln.model.reference import Reference

#: Takes one frame of raw values, and gives the tensors that are computed from it.
RowFunction = Callable[[Array], Mapping[Tensor, Array]]


@dataclass(frozen=True, eq=False, kw_only=True)
class Window(ABC):
    """Each frame of raw values makes one row, and the input holds the last rows, oldest first."""

    #: One of the model's inputs. Any others take state.
    input: Tensor
    #: The raw values from the start of one frame to that of the next.
    hop: int
    #: The rows from one invoke to the next.
    stride: int
    #: A model with state must see each row once, so firmware may not change its stride.
    stride_may_change: bool = True
    #: The raw values of each channel that come in a second, if that is known.
    sample_rate: float | None = None

    @property
    @abstractmethod
    def program(self) -> Graph | Routine:
        """What the compiler is to make the pushed steps of."""

    @property
    @abstractmethod
    def frame(self) -> Tensor:
        """The input of that program."""

    @property
    @abstractmethod
    def row(self) -> Tensor:
        """The output of that program."""

    @property
    @abstractmethod
    def description(self) -> str:
        """What the raw values are, in words that follow "takes"."""

    @property
    @abstractmethod
    def channels(self) -> int:
        """How many of the raw values were taken at the same moment."""

    @abstractmethod
    def row_function(self) -> RowFunction:
        """The host's reference of the program, in a fresh state."""

    @property
    def rows(self) -> int:
        return self.input.size // self.row.size

    def start(self) -> Callable[[Array], PushResult]:
        return _WindowReference(self).push

    def pushing(self, index: int, steps: int, row_cycles: int) -> Pushing:
        """What a library says of this window, once its program has been compiled."""
        rate = self.sample_rate
        return Pushing(
            source=self,
            input=index,
            description=self.description,
            raw=self.frame.dtype,
            frame=self.frame.size,
            hop=self.hop,
            rows=self.rows,
            stride=self.stride,
            stride_may_change=self.stride_may_change,
            steps=steps,
            row_cycles=row_cycles,
            sample_rate=rate,
            rows_per_second=None if rate is None else rate * self.channels / self.hop,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class SoundWindow(Window):
    """A front end makes a row of features from each frame of PCM."""

    front_end: Graph
    #: How many channels its frame interleaves.
    interleaved: int = 1

    @property
    def program(self) -> Graph:
        return self.front_end

    @property
    def frame(self) -> Tensor:
        return next(iter(self.front_end.inputs.values()))

    @property
    def row(self) -> Tensor:
        return next(iter(self.front_end.outputs.values()))

    @property
    def description(self) -> str:
        if self.interleaved > 1:
            return f"16-bit counts of {self.interleaved} channels, interleaved"
        return "16-bit PCM of one channel"

    @property
    def channels(self) -> int:
        return self.interleaved

    def row_function(self) -> RowFunction:
        reference = Reference(self.front_end)
        return lambda frame: reference.run([frame])


class _WindowReference:
    """Does on the host what `model_push` does."""

    def __init__(self, window: Window) -> None:
        self._window = window
        self._row_function = window.row_function()
        #: The last frame's worth of raw values, and where the next frame starts among them.
        self._raw: Array = np.zeros(0, window.frame.dtype)
        self._next_frame = 0
        self._input: Array = np.zeros(window.input.size, window.input.dtype)

    def push(self, values: Array) -> PushResult:
        window = self._window
        size = window.frame.size
        raw = np.concatenate([self._raw, values.ravel()])
        starts = range(self._next_frame, len(raw) - size + 1, window.hop)
        made = [self._row_function(raw[start : start + size]) for start in starts]
        self._raw = raw[-size:]
        self._next_frame += len(starts) * window.hop - (len(raw) - len(self._raw))

        computed = [tensor for tensor in made[0] if tensor.data is None]
        tensors = {tensor: np.stack([each[tensor] for each in made]) for tensor in computed}
        rows = np.concatenate([self._input, tensors[window.row].ravel()])
        self._input = rows[-window.input.size :]
        return PushResult(self._input.reshape(window.input.shape), tensors)
