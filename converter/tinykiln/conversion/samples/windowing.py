"""How a model's input is filled from a stream: with a window of its latest rows.

A row is one reading of a sensor, or the features of one frame of sound.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tinykiln.errors import InputError
from tinykiln.features.settings import FrontEnd, FrontEndKind
from tinykiln.model.graph import Array

#: It is counted in a C int, which may have 16 bits.
MOST_STRIDE = 32_767
_MOST_READING_RATE = 1_000_000
#: A word must fall whole into some window, so by default sound is heard this often in each.
_INVOKES_PER_WINDOW = 4
_COUNTS = np.iinfo(np.int16)


@dataclass(frozen=True)
class Windowing:
    """The input is rows of `width` values, the oldest first.

    An invoke is due once the window is full, and then after every `stride` rows.
    """

    width: int
    stride: int
    #: What makes rows of PCM. Without one, each reading of a sensor is a row.
    front_end: FrontEnd | None = None
    #: Whether the readings are other numbers than the whole ones that an int16 holds.
    decimals: bool = False
    #: How many readings a sensor gives in a second, if that is known. A front end has its own.
    sample_rate: int | None = None

    @property
    def raw_type(self) -> np.dtype[Any]:
        """The type of the values that a device is given."""
        return np.dtype(np.float32 if self.decimals else np.int16)

    def raw_values_for(self, rows: int) -> int:
        """How many raw values it takes to make the first so many rows."""
        if self.front_end:
            return self.front_end.samples_for(rows) * self.front_end.channels
        return rows * self.width

    @property
    def raw_values_in_stride(self) -> int:
        """How many raw values come between one invoke and the next."""
        return self.raw_values_for(1 + self.stride) - self.raw_values_for(1)

    def fits(self, size: int) -> bool:
        """Whether a record that was read from a file makes sense for an input of `size` values."""
        if self.front_end and (self.decimals or self.front_end.bands != self.width):
            return False
        if self.sample_rate is not None and not 0 < self.sample_rate <= _MOST_READING_RATE:
            return False
        return self.width > 0 and size % self.width == 0 and 0 < self.stride <= MOST_STRIDE

    def __str__(self) -> str:
        return str(self.front_end or f"readings of {self.width} values")


@dataclass(frozen=True)
class WindowRequest:
    """What the options and a model's own record say about its windows. The data may say more."""

    stride: int | None = None
    features: FrontEndKind | None = None
    sample_rate: int | None = None
    #: In milliseconds.
    frame: float | None = None
    hop: float | None = None
    #: The length of a row, where the options show it. That matters for a flat input.
    width: int | None = None
    #: How many channels the options scale apart, which stands for that length if nothing else does.
    #: For a front end, it is the channels of the log.
    channels: int = 1
    recorded: Windowing | None = None

    def __post_init__(self) -> None:
        counts = (
            ("--stride", self.stride, MOST_STRIDE),
            ("--sample-rate", self.sample_rate, _MOST_READING_RATE),
        )
        for option, count, most in counts:
            if count is not None and not (isinstance(count, int) and 0 < count <= most):
                raise InputError(f"{option} runs from 1 to {most:,}, not {count!r}")
        for option, value in (("--frame", self.frame), ("--hop", self.hop)):
            if value is not None and not self.is_for_sound:
                raise InputError(f"{option} is a setting of a front end, so it needs --features")

    @property
    def is_for_sound(self) -> bool:
        return self.features is not None or bool(self.recorded and self.recorded.front_end)

    @property
    def is_made(self) -> bool:
        """Whether the model is to take a stream, whatever its data is."""
        return any((self.features, self.stride, self.sample_rate, self.recorded))

    def settled_as(self, window: Windowing | None) -> Self:
        """The request for further data, once the first has shown what the windows are."""
        return self if window is None else replace(self, recorded=window)

    def for_training(self) -> Self:
        """Training makes a model anew, so its log decides what kind of numbers the readings are."""
        own = self.recorded
        if own is None or own.front_end:
            return self
        stride = self.stride or own.stride
        rate = self.sample_rate or own.sample_rate
        return replace(self, stride=stride, sample_rate=rate, width=own.width, recorded=None)

    def known_width(self, shape: tuple[int, ...]) -> int | None:
        """The length of a row of an input, or None for a flat one of which nothing is said."""
        if self.recorded:
            return self.recorded.width
        return row_width(shape) or self.width

    def for_sound(self, shape: tuple[int, ...], *, stateful: bool) -> Windowing:
        size = math.prod(shape)
        width = self.known_width(shape)
        if width is None and stateful:
            width = size
        front_end = self.front_end(width)
        length = _rows_in(size, front_end.bands)
        usual_stride = math.ceil(length / _INVOKES_PER_WINDOW)
        return Windowing(front_end.bands, self._stride(length, usual_stride, stateful), front_end)

    def for_readings(
        self, shape: tuple[int, ...], width: int | None, *, decimals: bool, stateful: bool
    ) -> Windowing:
        """`width` and `decimals` are what the data shows, if there is any."""
        size = math.prod(shape)
        width = width or self.known_width(shape)
        if width is None and (stateful or self.channels > 1):
            width = self.channels if self.channels > 1 else size
        if width is None:
            raise InputError(
                f"the model takes {size} values in a row, so the length of a reading is unknown",
                hint="Give a log with --data, or the readings and channels of a window with "
                "--input-shape, such as 20x6.",
            )
        length = _rows_in(size, width)
        stride = self._stride(length, length, stateful)
        if self.recorded:
            rate = self.sample_rate or self.recorded.sample_rate
            return replace(self.recorded, stride=stride, sample_rate=rate)
        return Windowing(width, stride, decimals=decimals, sample_rate=self.sample_rate)

    def front_end(self, bands: int | None) -> FrontEnd:
        """Options may repeat the front end that a model records, and no more."""
        if self.recorded is None:
            assert self.features
            return FrontEnd.of(
                self.features, self.sample_rate, self.frame, self.hop, bands, self.channels
            )
        own = self.recorded.front_end
        if own is None or self._with_options(own) != own:
            raise InputError(
                "the model records another front end than the options give",
                evidence=[f"it takes {self.recorded}"],
                hint="Leave out --features, --sample-rate, --frame and --hop, in tinykiln.toml "
                "too, or make the model again with them.",
            )
        return own

    def _with_options(self, own: FrontEnd) -> FrontEnd:
        rate = own.sample_rate if self.sample_rate is None else self.sample_rate
        # Half a sample more keeps a time that is not given from being rounded down.
        frame = 1000 * (own.frame + 0.5) / rate if self.frame is None else self.frame
        hop = 1000 * (own.hop + 0.5) / rate if self.hop is None else self.hop
        return FrontEnd.of(self.features or own.kind, rate, frame, hop, own.bands, own.channels)

    def _stride(self, length: int, usual: int, stateful: bool) -> int:
        if not stateful:
            return self.stride or (self.recorded.stride if self.recorded else usual)
        if self.stride not in (None, length):
            raise InputError(
                f"the model has state and takes each row once, so its stride is {length}, "
                f"not {self.stride}",
                hint="Leave out --stride.",
            )
        return length


def row_width(shape: tuple[int, ...]) -> int | None:
    """Time is the first axis that is longer than 1. A flat shape does not show its rows."""
    sizes = [size for size in shape if size != 1]
    return math.prod(sizes[1:]) if len(sizes) > 1 else None


def are_counts(values: Array) -> bool:
    """Whether the values are whole numbers that an int16 holds."""
    numbers = values.astype(np.float64)
    return bool((numbers == np.clip(numbers.round(), _COUNTS.min, _COUNTS.max)).all())


def _rows_in(size: int, width: int) -> int:
    if size % width:
        raise InputError(
            f"the model takes {size} values, which is not a whole number of rows of {width}",
            hint="Give the rows of its window and their length with --input-shape, such as 49x10.",
        )
    return size // width
