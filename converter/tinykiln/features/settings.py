"""The settings of a front end, which are all that a `.tflite` file records of it.

Stored models depend on these settings giving the same bytes for good. A different computation
therefore needs a new kind.
"""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal, Self, get_args

from tinykiln.errors import InputError

FrontEndKind = Literal["logmel", "mfcc", "microfrontend", "spectrum"]
FRONT_END_KINDS: tuple[FrontEndKind, ...] = get_args(FrontEndKind)

_USUAL_SAMPLE_RATE = 16_000
_USUAL_FRAME_MS = 30
_USUAL_HOP_MS = 20
_USUAL_MEL_BANDS = 40
_USUAL_COEFFICIENTS = 13
_USUAL_SPECTRUM_BANDS = 64

_MOST_SAMPLE_RATE = 384_000
_MOST_FRAME = 4096
_MOST_MEL_BANDS = 128
_MOST_CHANNELS = 9
#: The least sample rate and frame of each kind. The mel scale is for sound, and the micro frontend
#: needs a transform of 64 points or more.
_LEAST = {
    "logmel": (1000, 16),
    "mfcc": (1000, 16),
    "microfrontend": (1000, 33),
    "spectrum": (1, 8),
}


@dataclass(frozen=True)
class FrontEnd:
    """Makes a row of `bands` features from `frame` samples, and then moves on by `hop` samples."""

    kind: FrontEndKind
    #: In hertz.
    sample_rate: int
    frame: int
    hop: int
    #: The length of a row. For `mfcc`, that is the number of coefficients.
    bands: int
    #: The axes of a sensor, whose samples are interleaved. A row has the bands of each in turn.
    channels: int = 1

    def __post_init__(self) -> None:
        _check_kind_and_rate(self.kind, self.sample_rate)
        at_rate = f"samples at {self.sample_rate:,} Hz"
        _check(self.kind, "a frame", self.frame, _LEAST[self.kind][1], _MOST_FRAME, at_rate)
        _check(self.kind, "a hop", self.hop, 1, self.frame, f"{at_rate}, which is one frame")
        most_channels = _MOST_CHANNELS if self.kind == "spectrum" else 1
        if type(self.channels) is not int or not 1 <= self.channels <= most_channels:
            raise InputError(
                f"{self.kind} cannot take {self.channels!r} channels",
                hint=f"spectrum takes up to {_MOST_CHANNELS}, and the other front ends one. "
                "--ignore-column leaves out columns of a log.",
            )
        most_bands = _most_bands(self.kind, self.frame) * self.channels
        _check(self.kind, "a row", self.bands, 1, most_bands, f"bands for {self.frame:,} samples")
        if self.bands % self.channels:
            raise InputError(
                f"a row of {self.bands} bands cannot be shared among {self.channels} channels",
                hint="Leave out some columns of the log with --ignore-column.",
            )

    @classmethod
    def of(
        cls,
        kind: FrontEndKind,
        sample_rate: int | None = None,
        frame_ms: float | None = None,
        hop_ms: float | None = None,
        bands: int | None = None,
        channels: int = 1,
    ) -> Self:
        """Takes times in milliseconds, and gives each setting that is None its default."""
        if sample_rate is None:
            sample_rate = _USUAL_SAMPLE_RATE
        _check_kind_and_rate(kind, sample_rate)

        if frame_ms is not None:
            frame = _samples_in(frame_ms, sample_rate)
        elif kind == "spectrum":
            # The longest whole transform in a quarter of a second suits both sound and vibration.
            frame = 1 << (min(max(sample_rate // 4, 32), 512).bit_length() - 1)
        else:
            frame = min(_samples_in(_USUAL_FRAME_MS, sample_rate), _MOST_FRAME)

        if hop_ms is not None:
            hop = _samples_in(hop_ms, sample_rate)
        elif kind == "spectrum":
            hop = frame // 2
        else:
            hop = min(_samples_in(_USUAL_HOP_MS, sample_rate), frame)

        if bands is None:
            usual = {"mfcc": _USUAL_COEFFICIENTS, "spectrum": _USUAL_SPECTRUM_BANDS}
            bands = channels * min(usual.get(kind, _USUAL_MEL_BANDS), _most_bands(kind, frame))
        return cls(kind, sample_rate, frame, hop, bands, channels)

    @property
    def of_one_channel(self) -> Self:
        """The front end that each of the channels goes through."""
        return replace(self, bands=self.bands // self.channels, channels=1)

    @property
    def sample_shape(self) -> tuple[int, ...]:
        """The axes that follow time in an array of samples: none, unless there are channels."""
        return (self.channels,) if self.channels > 1 else ()

    @property
    def fft_length(self) -> int:
        """The frame is padded with zeros to this length."""
        return _fft_length(self.frame)

    @property
    def mel_bands(self) -> int:
        """How many mel filters there are. `mfcc` may have more filters than coefficients."""
        if self.kind == "mfcc":
            return max(self.bands, min(_USUAL_MEL_BANDS, _most_bands(self.kind, self.frame)))
        return self.bands

    def samples_for(self, rows: int) -> int:
        """How many samples it takes to make the first so many rows."""
        return self.frame + (rows - 1) * self.hop if rows else 0

    def rows_in(self, samples: int) -> int:
        """How many rows the first so many samples make."""
        return max((samples - self.frame) // self.hop + 1, 0)

    def __str__(self) -> str:
        frame_ms = 1000 * self.frame / self.sample_rate
        hop_ms = 1000 * self.hop / self.sample_rate
        for_each = f", for each of {self.channels} channels" if self.channels > 1 else ""
        return (
            f"{self.kind} at {self.sample_rate:,} Hz: {self.bands // self.channels} bands "
            f"of a {frame_ms:g} ms frame, every {hop_ms:g} ms{for_each}"
        )


def _fft_length(frame: int) -> int:
    return 1 << (frame - 1).bit_length()


def _most_bands(kind: FrontEndKind, frame: int) -> int:
    """A band of the spectrum needs one bin of the transform, and a mel band needs two."""
    bins = _fft_length(frame) // 2
    return bins if kind == "spectrum" else min(bins // 2, _MOST_MEL_BANDS)


def _samples_in(milliseconds: float, sample_rate: int) -> int:
    """Rounds down, as TFLite Micro does. The time is taken as the decimal that it was typed as."""
    if not math.isfinite(milliseconds):
        raise InputError(f"a frame or a hop cannot last {milliseconds} ms")
    return math.floor(Fraction(str(milliseconds)) * sample_rate / 1000)


def _check_kind_and_rate(kind: FrontEndKind, sample_rate: int) -> None:
    if kind not in FRONT_END_KINDS:
        raise InputError(
            f"there is no front end called {kind!r}",
            hint=f"Choose one of {', '.join(FRONT_END_KINDS)}.",
        )
    _check(kind, "a sample rate", sample_rate, _LEAST[kind][0], _MOST_SAMPLE_RATE, "Hz")


def _check(kind: str, setting: str, value: object, least: int, most: int, unit: str) -> None:
    if type(value) is not int or not least <= value <= most:
        raise InputError(
            f"{kind} needs {setting} of {least:,} to {most:,} {unit}, not {value!r}",
            hint="--sample-rate is in hertz, and --frame and --hop are in milliseconds.",
        )
