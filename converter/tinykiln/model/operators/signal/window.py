"""SignalWindow and SignalFftAutoScale, which get a frame ready for its transform."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tinykiln.arithmetic import Ints
from tinykiln.model.graph import Array
from tinykiln.model.graph.signal import SIGNAL
from tinykiln.model.layers import WHOLE, Absorbing, Code, Layer, Routine, Scan, Work
from tinykiln.model.operators.base import Dimensions, Operand, Operator, operator, rule
from tinykiln.model.operators.routine import at_once
from tinykiln.model.operators.signal.parts import (
    SAMPLES,
    SAMPLES_OUT,
    as_words,
    bit_length,
    has_options,
    one_dimension,
    table,
)

#: What a search for the largest magnitude does at -32768, whose magnitude no int16 holds. The
#: Signal operator restarts, the micro frontend library skips it, and it is right to count it.
LeastSample = Literal["restarts", "skipped", "counted"]
#: The option that says so. Only a front end sets it: it is never in a file.
LEAST_SAMPLE = "least_sample"

_INT16 = np.iinfo(np.int16)


@dataclass(frozen=True, eq=False, kw_only=True)
class SampleReader(Absorbing):
    """A routine that can shift its samples left as it loads them, by the bits in `in1`."""

    def after(self, source: Layer) -> Layer | None:
        if not isinstance(source, _ScaledSamples):
            return None
        return replace(
            self,
            inputs=source.inputs,
            reads=(WHOLE, WHOLE),
            code=replace(self.code, params={**self.code.params, "scaled": True}),
            work=self.work + Work({"signal_scale: fused sample": source.output.size}),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class _ScaledSamples(Routine):
    """Shifts each sample of its first input left, by the number of bits in its second."""


@rule("1-D weights, and an input of a whole number of such frames")
def _whole_frames(op: Operator) -> bool:
    weights = op.constant(1)
    return weights.ndim == 1 and weights.size > 0 and op.input.size % weights.size == 0


@operator(SIGNAL + "Window")
class SampleWindow(Operator):
    """Multiplies each sample of a frame by its weight, shifts the product right, and saturates."""

    takes = (SAMPLES, table("weights"))
    gives = SAMPLES_OUT
    rules = (has_options(shift=(0, 30)), _whole_frames)

    def reference(self, x: Array) -> Array:
        weights = self.constant(1).astype(np.int32)
        products = x.reshape(-1, weights.size) * weights >> self.option("shift")
        return np.asarray(np.clip(products, _INT16.min, _INT16.max).reshape(x.shape))

    def lower(self) -> Iterator[Layer]:
        weights = self.constant(1)
        shift = self.option("shift")
        frames = self.input.size // weights.size
        extremes = np.outer([_INT16.min, _INT16.max], weights) >> shift
        params = {
            "frames": frames,
            "pairs": weights.size // 2,
            "odd": bool(weights.size % 2),
            "shift": shift,
            "saturates": bool(extremes.min() < _INT16.min or extremes.max() > _INT16.max),
            "scaled": False,
        }
        words = as_words(np.pad(weights, (0, weights.size % 2)))
        code = Code("signal_window", params, {"weights": words}, takes=(), stack_slots=16)
        work = Work({"signal_window: sample": self.input.size}, (Scan(words.nbytes, frames),))
        yield at_once(self.name, self.sources, self.output, code, work, SampleReader)


def _restarting_peak(samples: Array) -> int:
    """Follows TFLite Micro's search from the last -32768, which overflows to -32768 again."""
    start = np.flatnonzero(samples == _INT16.min)[-1]
    peak = _INT16.min
    for value in samples[start + 1 :].tolist():
        peak = value if value > peak else max(-value, peak)
    return peak


@operator(SIGNAL + "FftAutoScale")
class AutoScale(Operator):
    """Shifts a frame left as far as it fits, and also gives the number of bits."""

    takes = (SAMPLES,)
    gives = SAMPLES_OUT
    also_gives = (Operand("number of bits", ("int32",)),)
    rules = (one_dimension,)

    @property
    def least_sample(self) -> LeastSample:
        note = self.option(LEAST_SAMPLE)
        return note if note in ("skipped", "counted") else "restarts"

    def shapes(self) -> Sequence[Dimensions]:
        return [self.input.shape, ()]

    def _bits(self, frames: Array) -> Ints:
        # The magnitude of -32768 comes out negative, so this maximum skips it.
        peaks = np.abs(frames).max(axis=1, initial=0).astype(np.int64)
        if self.least_sample == "skipped":
            return 15 - bit_length(peaks)
        for index in np.flatnonzero(frames.min(axis=1) == _INT16.min):
            restarts = self.least_sample == "restarts"
            peaks[index] = _restarting_peak(frames[index]) if restarts else _INT16.max
        return np.where(peaks > 0, 15 - bit_length(peaks), 0)

    def reference(self, x: Array) -> tuple[Array, Ints]:
        bits = self._bits(x.reshape(-1, x.shape[-1])).reshape(x.shape[:-1])
        return x * (1 << bits[..., np.newaxis]).astype(np.int16), bits

    def lower(self) -> Iterator[Layer]:
        scaled, bits = self.node.outputs
        size = self.input.size
        params = {"samples": size, "pairs": size // 2, "odd": bool(size % 2)}
        search = Code(
            "signal_headroom", {**params, "least": self.least_sample}, takes=(), stack_slots=14
        )
        yield at_once(
            self.name, [self.input], bits, search, Work({"signal_headroom: sample": size})
        )
        shift = Code("signal_scale", params, takes=(), stack_slots=8)
        work = Work({"signal_scale: sample": size})
        yield at_once(self.name, [self.input, bits], scaled, shift, work, _ScaledSamples)
