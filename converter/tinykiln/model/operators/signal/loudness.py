"""The Signal operators that even out loudness: noise subtraction, gain control and a logarithm."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tinykiln.arithmetic import Ints
from tinykiln.model.graph import Array
from tinykiln.model.graph.signal import SIGNAL, SPECTRAL_SUBTRACTION
from tinykiln.model.layers import Code, Layer, TableReads, Work
from tinykiln.model.operators.base import Dimensions, Operator, operator, rule
from tinykiln.model.operators.moves import select
from tinykiln.model.operators.routine import at_once
from tinykiln.model.operators.signal.parts import (
    BANDS,
    BANDS_OUT,
    SAMPLES_OUT,
    bit_length,
    has_options,
    short_vector,
    table,
)

_WORD = 2**32 - 1
_FACTOR = (0, 2**16 - 1)
_SHIFT = (0, 31)
#: A table of gains has two values, and then a parabola for each power of two.
GAIN_TABLE_SIZE = 125

#: How far log2(1 + x) lies above x, in Q16, at 129 points from 0 to 1. None is near a tie.
_LOG_POINTS = np.arange(129) / 128
_LOG_CORRECTIONS = np.rint(2**16 * (np.log2(1 + _LOG_POINTS) - _LOG_POINTS)).astype(np.int64)
_LN_2_Q16 = 45426


@rule("as many values as `num_channels`")
def _counted(op: Operator) -> bool:
    return bool(op.input.size == op.option("num_channels"))


@operator(SPECTRAL_SUBTRACTION)
class SpectralSubtraction(Operator):
    """Tracks the steady noise in each band, and subtracts it. It also gives that estimate."""

    takes = (BANDS, replace(BANDS, role="state", state=True))
    gives = BANDS_OUT
    also_gives = (replace(BANDS_OUT, role="noise estimate"),)
    rules = (
        has_options(
            alternate_one_minus_smoothing=_FACTOR,
            alternate_smoothing=_FACTOR,
            clamping=(0, 1),
            min_signal_remaining=_FACTOR,
            num_channels=_FACTOR,
            one_minus_smoothing=_FACTOR,
            smoothing=_FACTOR,
            smoothing_bits=_SHIFT,
            spectral_subtraction_bits=_SHIFT,
        ),
        short_vector,
        _counted,
    )

    def _by_band(self, name: str) -> Ints:
        """Odd bands have the alternate value of an option."""
        return np.resize([self.option(name), self.option(f"alternate_{name}")], self.input.size)

    def shapes(self) -> Sequence[Dimensions]:
        return [self.input.shape] * 2

    def reference(self, x: Array, noise: Array) -> tuple[Ints, Ints]:
        fine_bits = self.option("smoothing_bits")
        factor_bits = self.option("spectral_subtraction_bits")
        level = x.astype(np.int64)
        fine = level << fine_bits & _WORD
        mixed = fine * self._by_band("smoothing") + noise * self._by_band("one_minus_smoothing")
        estimate = mixed >> factor_bits & _WORD
        limited = np.minimum(estimate, fine)
        if self.option("clamping"):
            estimate = limited
        noise[...] = estimate
        floor = level * self.option("min_signal_remaining") >> factor_bits & _WORD
        return np.maximum((fine - limited) >> fine_bits, floor), estimate

    def lower(self) -> Iterator[Layer]:
        cleaned, estimate = self.node.outputs
        code = Code("signal_subtraction", self.node.options, takes=(), stack_slots=28)
        work = Work({"signal_subtraction: band": self.input.size})
        yield at_once(self.name, self.sources, cleaned, code, work)
        yield select(self.name, self.sources[1], estimate, lambda whole: whole)


@rule(f"a noise estimate for each value, and {GAIN_TABLE_SIZE} or more gains")
def _complete(op: Operator) -> bool:
    return op.tensor(1).shape == op.input.shape and op.tensor(2).size >= GAIN_TABLE_SIZE


@operator(SIGNAL + "PCAN")
class GainControl(Operator):
    """Per-channel amplitude normalization: each band's gain falls as its noise rises."""

    takes = (BANDS, replace(BANDS, role="noise estimate"), table("gains"))
    gives = BANDS_OUT
    rules = (has_options(snr_shift=_SHIFT), short_vector, _complete)

    @property
    def gains(self) -> Array:
        return self.constant(2).ravel()[:GAIN_TABLE_SIZE]

    def _gain(self, noise: Ints) -> Ints:
        gains = self.gains.astype(np.int64)
        bits = np.maximum(bit_length(noise), 2)
        constant, linear, square = (gains[4 * bits - 6 + term] for term in range(3))
        fraction = noise << 11 >> bits & 0x3FF
        rise = ((square * fraction >> 5) + linear * 32) * fraction
        curved = (constant + ((rise + 2**14) >> 15)).astype(np.int16)
        return np.where(noise <= 2, gains[np.minimum(noise, 2)], curved)

    def reference(self, x: Array, noise: Array) -> Array:
        gain = self._gain(noise.astype(np.int64)) & _WORD
        ratio: Array = x * gain.astype(np.uint64) >> self.option("snr_shift") & _WORD
        # A ratio has 12 fractional bits and a result 6. Below 2 it is x * x / 4, and then x - 1.
        return np.where(ratio < 2 << 12, ratio * ratio >> 20, (ratio >> 6) - 64)

    def lower(self) -> Iterator[Layer]:
        params = {"bands": self.input.size, "shift": self.option("snr_shift")}
        code = Code("signal_gain", params, {"gains": self.gains}, takes=(), stack_slots=24)
        reads = TableReads(self.gains.nbytes, 3 * self.input.size)
        work = Work({"signal_gain: band": self.input.size}, (reads,))
        yield at_once(self.name, self.sources, self.output, code, work)


@operator(SIGNAL + "FilterBankLog")
class BandLogarithm(Operator):
    """Shifts each band left, and gives its natural logarithm times a scale. That of 0 is 0."""

    takes = (BANDS,)
    gives = SAMPLES_OUT
    rules = (has_options(input_correction_bits=_SHIFT, output_scale=(0, 2**31 - 1)), short_vector)

    def reference(self, x: Array) -> Ints:
        level = np.maximum(x.astype(np.int64) << self.option("input_correction_bits") & _WORD, 1)
        whole = bit_length(level) - 1
        fraction = level << 16 >> whole & 0xFFFF
        below = _LOG_CORRECTIONS[fraction >> 9]
        above = _LOG_CORRECTIONS[(fraction >> 9) + 1]
        # To interpolate, this would shift by 9 bits. TFLite Micro shifts by 16.
        binary = (whole << 16) + fraction + below + ((above - below) * (fraction & 511) >> 16)
        natural = (binary * _LN_2_Q16 + 2**15) >> 16
        scaled = ((natural * self.option("output_scale") + 2**15) & _WORD) >> 16
        return np.asarray(np.minimum(scaled, 2**15 - 1))

    def lower(self) -> Iterator[Layer]:
        params = {"bands": self.input.size, "ln_2": _LN_2_Q16, **self.node.options}
        corrections = _LOG_CORRECTIONS.astype(np.int16)
        code = Code("signal_log", params, {"corrections": corrections}, takes=(), stack_slots=24)
        reads = TableReads(corrections.nbytes, 2 * self.input.size)
        work = Work({"signal_log: band": self.input.size}, (reads,))
        yield at_once(self.name, self.sources, self.output, code, work)
