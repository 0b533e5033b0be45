"""Pooling over windows, and over all of a tensor."""

from collections.abc import Iterator
from dataclasses import dataclass

from tinykiln.cpus import Cpu
from tinykiln.engines.aot.kernels import KernelVariant, c_variants
from tinykiln.model.layers import Code, Pool, Reduce, Rows

#: Larger windows are walked by a loop.
_MOST_UNROLLED_TAPS = 16
#: An average is `(sum * (2**23 // count + 1) + 2**22) >> 23`. The reciprocal is a little large,
#: which sends ties away from zero, and up to this count moves no other sum across a boundary.
MOST_RECIPROCAL_COUNT = 181
#: How many bytes a halfword can add up.
_MOST_SUMMED_IN_HALVES = 256


@dataclass(frozen=True)
class PoolTuning:
    #: How many channels a word holds. With 4, the back end must have the helpers for whole words.
    lanes: int = 1
    #: An 8-bit CPU gains from the narrowest type of sum, and from dividing by shifts.
    eight_bit: bool = False


def _in_words(tuning: PoolTuning, channels: int) -> int:
    """How many of the channels go a word at a time."""
    return channels - channels % tuning.lanes if tuning.lanes > 1 else 0


def _reciprocal(count: int) -> int:
    """0 if the average of so many values takes a division."""
    return 2**23 // count + 1 if count <= MOST_RECIPROCAL_COUNT else 0


def _accumulator(tuning: PoolTuning, kind: str, count: int) -> str:
    """An 8-bit cpu gains from the narrowest type that holds the result for `count` bytes."""
    if tuning.eight_bit and kind == "max":
        return "int8_t"
    return "int16_t" if tuning.eight_bit and count <= _MOST_SUMMED_IN_HALVES else "int32_t"


def pool(
    cpu: Cpu, tuning: PoolTuning, layer: Pool, reads: tuple[Rows, ...]
) -> Iterator[KernelVariant]:
    taps, (height, width, channels) = layer.y.size * layer.x.size, layer.target
    in_words = _in_words(tuning, channels) if taps <= _MOST_SUMMED_IN_HALVES else 0
    params = {
        "layer": layer,
        "in_words": in_words,
        "unrolled": taps <= _MOST_UNROLLED_TAPS,
        "accumulator": _accumulator(tuning, layer.kind, taps),
        "reciprocal": bool(_reciprocal(taps)),
        # On AVR a few shifts are quicker than a 32-bit product.
        "shifts": tuning.eight_bit and taps in (2, 4, 8, 16),
    }
    cycles = height * width * (30 + taps * (in_words + 5 * (channels - in_words)) + 4 * channels)
    return c_variants(
        cpu, Code("pool", params, stack_slots=48 + layer.y.size), height, reads, cycles
    )


def reduce(
    cpu: Cpu, tuning: PoolTuning, layer: Reduce, reads: tuple[Rows, ...]
) -> Iterator[KernelVariant]:
    height, width, channels = layer.source
    in_words = _in_words(tuning, channels)
    params = {
        "layer": layer,
        "in_words": in_words,
        "chunk": _MOST_SUMMED_IN_HALVES,
        "accumulator": _accumulator(tuning, layer.kind, _MOST_SUMMED_IN_HALVES),
        "reciprocal": _reciprocal(height * width),
    }
    code = Code("reduce", params, takes=("count", "row", "sums"), stack_slots=24)
    cycles = height * width * (2 * in_words + 7 * (channels - in_words)) + 25 * channels
    return c_variants(cpu, code, height, reads, cycles, m4_cycles_per_call=5 * channels)
