"""SignalEnergy, SignalFilterBank and SignalFilterBankSquareRoot: from bins to bands."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tinykiln.model.graph import Array
from tinykiln.model.graph.signal import SIGNAL
from tinykiln.model.layers import Absorbing, Code, Layer, Routine, Scan, Work
from tinykiln.model.operators.base import Dimensions, Operand, Operator, operator, rule
from tinykiln.model.operators.routine import at_once
from tinykiln.model.operators.signal.parts import (
    BANDS,
    BANDS_OUT,
    SAMPLES,
    as_words,
    has_options,
    one_dimension,
    short_vector,
    table,
)

_MOST_INDEX = 4095
_MOST_WEIGHTS = 8000
_UINT32_MAX = 2**32 - 1


@dataclass(frozen=True, eq=False, kw_only=True)
class _Energies(Routine):
    #: The bins that it computes.
    bins: range


@rule("indices in order, within both the input's bins and a 1-D output")
def _bins_exist(op: "Energy") -> bool:
    most = min(op.input.size // 2, op.output.size)
    return len(op.output.shape) == 1 and op.bins.start <= op.bins.stop <= most


@operator(SIGNAL + "Energy")
class Energy(Operator):
    """The squared magnitude of each bin in a range. TFLite Micro leaves the others undefined."""

    takes = (SAMPLES,)
    gives = BANDS_OUT
    rules = (
        has_options(end_index=(0, _MOST_INDEX), start_index=(0, _MOST_INDEX)),
        one_dimension,
        _bins_exist,
    )

    @property
    def bins(self) -> range:
        return range(self.option("start_index"), self.option("end_index"))

    def shapes(self) -> Sequence[Dimensions]:
        return [self.output.shape]

    def reference(self, x: Array) -> Array:
        start, stop = self.bins.start, self.bins.stop
        squares = np.square(x[..., 2 * start : 2 * stop], dtype=np.int32).view(np.uint32)
        energies = np.zeros((*x.shape[:-1], self.output.size), np.uint32)
        energies[..., start:stop] = squares[..., ::2] + squares[..., 1::2]
        return energies

    def lower(self) -> Iterator[Layer]:
        params = {
            "bytes_before": 4 * self.bins.start,
            "bins": len(self.bins),
            "bytes_after": 4 * (self.output.size - self.bins.stop),
        }
        code = Code("signal_energy", params, takes=(), stack_slots=6)
        work = Work({"signal_energy: bin": self.output.size})
        routine = at_once(self.name, self.sources, self.output, code, work)
        yield _Energies(**vars(routine), bins=self.bins)


@dataclass(frozen=True, eq=False, kw_only=True)
class _WeightedBands(Absorbing):
    """A filter bank, which can work out the energies itself, so that they are never stored."""

    #: The bins that it reads.
    bins: frozenset[int]

    def after(self, source: Layer) -> Layer | None:
        if not isinstance(source, _Energies) or not self.bins.issubset(source.bins):
            return None
        code = replace(self.code, params={**self.code.params, "complex": True})
        return replace(self, inputs=source.inputs, code=code)


class Slope(NamedTuple):
    """The bins between the peaks of two neighbouring bands, which count towards both."""

    start: int
    #: For each bin, its weight in the lower band and its weight in the upper.
    weights: Array

    @property
    def bins(self) -> Array:
        return self.start + np.arange(len(self.weights))


@rule("a start and a width for each channel and one more, which lie within the weights")
def _described(op: Operator) -> bool:
    if any(op.tensor(at).shape != (op.option("num_channels") + 1,) for at in (3, 4, 5)):
        return False
    if op.constant(1).ndim != 1 or op.constant(1).shape != op.constant(2).shape:
        return False
    bins, starts, widths = (op.constant(at).astype(np.int64) for at in (3, 4, 5))
    if min(bins.min(), starts.min(), widths.min()) < 0:
        return False
    return bool((starts + widths).max() <= op.tensor(1).size)


@rule(f"at most {_MOST_WEIGHTS:,} weights in use, none negative, and none for a bin that is absent")
def _usable_weights(op: "FilterBank") -> bool:
    if op.constant(5).sum() > _MOST_WEIGHTS:
        return False
    return all(
        (slope.weights >= 0).all() and (slope.bins < op.input.size).all() for slope in op.slopes
    )


@operator(SIGNAL + "FilterBank")
class FilterBank(Operator):
    """Adds up weighted energies, in bands that each overlap the next."""

    takes = (
        BANDS,
        table("weights"),
        table("unweights"),
        table("frequency starts"),
        table("weight starts"),
        table("widths"),
    )
    gives = Operand("output", ("uint64",))
    rules = (has_options(num_channels=(1, _MOST_INDEX)), short_vector, _described, _usable_weights)

    @cached_property
    def slopes(self) -> Sequence[Slope]:
        """One more than there are bands, without the zeros that pad them in the file."""
        pairs = np.stack([self.constant(1), self.constant(2)], axis=1)
        slopes = []
        for first_bin, start, width in zip(*map(self.integers, (3, 4, 5)), strict=True):
            weights = pairs[start : start + width]
            used = np.flatnonzero(weights.any(axis=1)).tolist()
            if used:
                slopes.append(Slope(first_bin + used[0], weights[used[0] : used[-1] + 1]))
            else:
                slopes.append(Slope(0, weights[:0]))
        return slopes

    @cached_property
    def _terms(self) -> tuple[Array, Array, Array]:
        """The bin and the weight of every product, and the first product of each band."""
        bins, weights = [], []
        for rising, falling in pairwise(self.slopes):
            # Each band starts with a product that is zero, since NumPy cannot add up nothing.
            bins.append(np.concatenate([[0], rising.bins, falling.bins]))
            weights.append(np.concatenate([[0], rising.weights[:, 1], falling.weights[:, 0]]))
        starts = np.cumsum([0, *map(len, bins[:-1])])
        return np.concatenate(bins), np.concatenate(weights).astype(np.uint64), starts

    def shapes(self) -> Sequence[Dimensions]:
        return [(self.option("num_channels"),)]

    def reference(self, x: Array) -> Array:
        bins, weights, starts = self._terms
        return np.add.reduceat(x.take(bins, axis=-1) * weights, starts, axis=-1)

    def lower(self) -> Iterator[Layer]:
        words = []
        for slope in self.slopes:
            words += [as_words([(slope.start, len(slope.weights))]), as_words(slope.weights)]
        slopes = np.concatenate(words)
        code = Code(
            "signal_filter_bank",
            {"bands": self.output.size, "complex": False},
            {"slopes": slopes},
            takes=(),
            stack_slots=24,
            layouts={"slopes": "for each slope, its first bin and length, then 2 weights a bin"},
        )
        bins = np.concatenate([slope.bins for slope in self.slopes]).tolist()
        counts = {
            "signal_filter_bank: band": len(self.slopes),
            "signal_filter_bank: bin": len(bins),
        }
        work = Work(counts, (Scan(slopes.nbytes),))
        routine = at_once(self.name, self.sources, self.output, code, work)
        yield _WeightedBands(**vars(routine), bins=frozenset(bins))


@operator(SIGNAL + "FilterBankSquareRoot")
class SquareRoot(Operator):
    """Takes the nearest square root of each band, and undoes the shift of SignalFftAutoScale."""

    takes = (Operand("input", ("uint64",)), Operand("number of bits", ("int32",), most_values=1))
    gives = BANDS_OUT
    rules = (short_vector,)

    def reference(self, x: Array, bits: Array) -> Array:
        # A root from floating point is the whole part of the true one, or next to that.
        roots = np.minimum(np.sqrt(x.astype(np.float64)), _UINT32_MAX).astype(np.uint64)
        roots -= roots * roots > x
        roots += x > roots * (roots + 1)
        # TFLite Micro gives 16 bits for an input of 32, even where the root rounds up past them.
        most = np.where(x > _UINT32_MAX, _UINT32_MAX, 2**16 - 1).astype(np.uint64)
        shifts = (bits.reshape(*x.shape[:-1], 1) & 31).astype(np.uint64)
        return np.asarray(np.minimum(roots, most) >> shifts)

    def lower(self) -> Iterator[Layer]:
        code = Code("signal_root", {"bands": self.input.size}, takes=(), stack_slots=32)
        work = Work({"signal_root: band": self.input.size})
        yield at_once(self.name, self.sources, self.output, code, work)
