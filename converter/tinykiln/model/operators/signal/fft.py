"""SignalRfft on int16, which rounds exactly as the fixed-point KISS FFT in TFLite Micro does.

A real transform of 2n samples is a complex one of n points, whose parts are the even and the odd
samples, and then a step that splits the two apart again. The complex transform decimates in time.
Its first pass has a radix of 4, or of 2 if n is not a power of 4, and all the others a radix of 4.
Every pass first divides its inputs by its radix, so the result is scaled by 1 / 2n.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from typing import NamedTuple

import numpy as np
import tflite

from tinykiln.model.graph import Array
from tinykiln.model.graph.signal import SIGNAL
from tinykiln.model.layers import Code, Layer, Scan, Work
from tinykiln.model.operators.base import Dimensions, Operator, operator, rule
from tinykiln.model.operators.routine import at_once
from tinykiln.model.operators.signal.parts import SAMPLES, SAMPLES_OUT, as_words, has_options
from tinykiln.model.operators.signal.window import SampleReader

MOST_FFT_LENGTH = 4096
#: The Q15 number that stands for 1.
_ONE = 32767
_HALF_STEP = 1 << 14
_POINT_BYTES = 4
#: NumPy transforms about this many points at a time, so that they stay in the cache.
_BLOCK_POINTS = 1 << 15


class FftTables(NamedTuple):
    first_radix: int
    #: The first point that each butterfly of the first pass reads, in the order that they write.
    order: Array
    #: For each later pass, its twiddles by butterfly, by leg from 1 to 3, and by part.
    twiddles: tuple[Array, ...]
    #: The twiddles of the step that splits the transform, by bin from 1 on, and by part.
    split: Array


def _twiddles(turns: Array) -> Array:
    """No value lies near a tie before it is rounded, so every computer gets the same tables."""
    angles = -2 * np.pi * turns
    parts = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    return np.asarray(np.floor(0.5 + _ONE * parts), np.int32)


@cache
def _tables(points: int) -> FftTables:
    first_radix = 4 if points.bit_length() % 2 else 2
    order = np.zeros(1, np.int64)
    twiddles = []
    span = first_radix
    while span < points:
        order = np.concatenate([4 * order + leg for leg in range(4)])
        twiddles.append(_twiddles(np.outer(np.arange(span), [1, 2, 3]) / (4 * span)))
        span *= 4
    split = _twiddles(np.arange(1, points // 2 + 1) / (2 * points) + 0.25)
    return FftTables(first_radix, order, tuple(twiddles), split)


# Below, the first axis of an array of int16 holds the real and the imaginary parts, and the last
# holds the frames. Sums wrap, as they do in C.


def _rounded(products: Array) -> Array:
    products += _HALF_STEP
    products >>= 15
    return products.astype(np.int16)


def _divided(z: Array, divisor: int) -> Array:
    return _rounded(np.multiply(z, _ONE // divisor, dtype=np.int32))


def _rotated(z: Array, twiddles: Array) -> Array:
    cosine, sine = twiddles[:, :1], twiddles[:, 1:]
    products = z * cosine
    products[0] -= z[1] * sine
    products[1] += z[0] * sine
    return _rounded(products)


def _butterflies(a: Array, b: Array, c: Array, d: Array) -> Array:
    even_sum, even_difference, odd_sum = a + c, a - c, b + d
    # This is b - d, times -i.
    turned = np.stack([b[1] - d[1], d[0] - b[0]])
    legs = [
        even_sum + odd_sum,
        even_difference + turned,
        even_sum - odd_sum,
        even_difference - turned,
    ]
    return np.stack(legs, axis=2)


def _complex_transform(z: Array) -> Array:
    _, points, frames = z.shape
    tables = _tables(points)
    # The twiddle of the first pass is 1, which changes nothing that has been divided.
    z = _divided(z, tables.first_radix).reshape(2, tables.first_radix, -1, frames)
    legs = z[:, :, tables.order].swapaxes(0, 1)
    if tables.first_radix == 4:
        z = _butterflies(*legs)
    else:
        z = np.stack([legs[0] + legs[1], legs[0] - legs[1]], axis=2)
    for twiddles in tables.twiddles:
        z = _divided(z, 4).reshape(2, -1, 4, len(twiddles), frames)
        rotated = [_rotated(z[:, :, leg], twiddles[:, leg - 1]) for leg in (1, 2, 3)]
        z = _butterflies(z[:, :, 0], *rotated)
    return z.reshape(2, points, frames)


def _split(z: Array) -> Array:
    _, points, frames = z.shape
    half = points // 2
    bins = np.zeros((2, points + 1, frames), np.int16)
    even, odd = _divided(z[:, 0], 2)
    bins[0, 0] = even + odd
    bins[0, points] = even - odd

    mirrored = z[:, : half - 1 : -1]
    lower = _divided(z[:, 1 : half + 1], 2)
    upper = _divided(np.stack([mirrored[0], -mirrored[1]]), 2)
    total = (lower + upper).astype(np.int32)
    rotated = _rotated(lower - upper, _tables(points).split)
    bins[:, 1 : half + 1] = (total + rotated) >> 1
    bins[0, points - 1 : half - 1 : -1] = (total[0] - rotated[0]) >> 1
    bins[1, points - 1 : half - 1 : -1] = (rotated[1] - total[1]) >> 1
    return bins


class FirstButterflies(NamedTuple):
    """Consecutive butterflies of the first pass, which meet the padding in the same way."""

    times: int
    #: For each leg, its offset in bytes, and how many of its two samples are not padding.
    legs: tuple[tuple[int, int], ...]


def _first_pass(points: int, samples: int) -> Iterator[FirstButterflies]:
    starts = range(0, points, points // _tables(points).first_radix)

    def present(butterfly: int) -> list[int]:
        return [min(max(samples - 2 * (start + butterfly), 0), 2) for start in starts]

    offsets = [_POINT_BYTES * start for start in starts]
    for counts, run in groupby(range(starts.step), present):
        yield FirstButterflies(len(list(run)), tuple(zip(offsets, counts, strict=True)))


@rule("an `fft_length` that is a power of two, and no shorter than the input's last dimension")
def _fits(op: "RealFft") -> bool:
    return op.length.bit_count() == 1 and bool(op.input.shape) and op.input.shape[-1] <= op.length


@operator(SIGNAL + "Rfft")
class RealFft(Operator):
    """Pads each frame with zeros, and gives the two parts of each bin from 0 to the Nyquist one."""

    takes = (SAMPLES,)
    gives = SAMPLES_OUT
    rules = (
        has_options(T=(tflite.TensorType.INT16,) * 2, fft_length=(8, MOST_FFT_LENGTH)),
        _fits,
    )

    @property
    def length(self) -> int:
        return int(self.option("fft_length"))

    def shapes(self) -> Sequence[Dimensions]:
        return [(*self.input.shape[:-1], self.length + 2)]

    def products(self) -> int:
        return 2 * self.output.size * self.length.bit_length()

    def reference(self, x: Array) -> Array:
        frames = x.reshape(-1, x.shape[-1])
        points = self.length // 2
        bins = np.empty((len(frames), points + 1, 2), np.int16)
        step = _BLOCK_POINTS // points
        for start in range(0, len(frames), step):
            block = frames[start : start + step]
            padded = np.zeros((self.length, len(block)), np.int16)
            padded[: x.shape[-1]] = block.T
            z = padded.reshape(points, 2, -1).swapaxes(0, 1)
            bins[start : start + step] = _split(_complex_transform(z)).T
        return bins.reshape(*x.shape[:-1], -1)

    def lower(self) -> Iterator[Layer]:
        points = self.length // 2
        samples = self.input.shape[-1]
        frames = self.input.size // samples
        tables = _tables(points)
        first_pass = tuple(_first_pass(points, samples))
        parts = [as_words(twiddles) for twiddles in (*tables.twiddles, tables.split)]
        starts = np.cumsum([0, *map(len, parts)]).tolist()
        params = {
            "frames": frames,
            "frame_bytes": 2 * samples,
            "bin_bytes": _POINT_BYTES * (points + 1),
            "points": points,
            "radix": tables.first_radix,
            "first_pass": first_pass,
            "passes": tuple(zip(map(len, tables.twiddles), starts, strict=False)),
            "split": starts[len(tables.twiddles)],
            "scaled": False,
        }
        places = np.argsort(tables.order) * tables.first_radix * _POINT_BYTES
        args = {"places": places.astype(np.int16), "twiddles": np.concatenate(parts)}
        counts = {
            "signal_fft: point": frames * points,
            "signal_fft: point of a later pass": frames * points * len(tables.twiddles),
        }
        reads = [Scan(args["places"].nbytes, frames, load_bytes=2), Scan(parts[-1].nbytes, frames)]
        for twiddles, words in zip(tables.twiddles, parts, strict=False):
            reads.append(Scan(words.nbytes, frames * points / (4 * len(twiddles))))
        # Unoptimized, each leg of the first pass has temporaries of its own.
        slots = 48 + 6 * tables.first_radix * len(first_pass)
        code = Code("signal_fft", params, args, takes=(), stack_slots=slots)
        work = Work(counts, tuple(reads))
        yield at_once(self.name, self.sources, self.output, code, work, SampleReader)
