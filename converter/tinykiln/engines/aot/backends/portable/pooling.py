"""Pooling over windows, and over all of a tensor, in plain C."""

from collections.abc import Iterator
from dataclasses import dataclass

from tinykiln.cpus import Cpu
from tinykiln.engines.aot.kernels import KernelVariant, c_variants
from tinykiln.engines.aot.kernels.geometry import WindowGeometry, channel_groups
from tinykiln.model.layers import Code, Pool, Reduce, Rows
from tinykiln.model.operators.routine import factor

#: Larger windows are walked by a loop.
_MOST_UNROLLED_TAPS = 16
#: An average is `(sum * (2**23 // count + 1) + 2**22) >> 23`. The reciprocal is a little large,
#: which sends ties away from zero, and up to this count moves no other sum across a boundary.
MOST_RECIPROCAL_COUNT = 181
#: How many bytes a halfword can add up.
_MOST_SUMMED_IN_HALVES = 256


@dataclass(frozen=True)
class PoolTuning:
    #: How many channels go at a time. For 4, the back end must have the helpers for whole words
    #: that `kernels/pooling.j2` calls.
    lanes: int = 1
    #: An 8-bit CPU gains from the narrowest type of sum, and from dividing by shifts.
    eight_bit: bool = False


def _reciprocal(count: int) -> int:
    """0 if the average of so many values takes a division."""
    return 2**23 // count + 1 if count <= MOST_RECIPROCAL_COUNT else 0


def _accumulator(tuning: PoolTuning, kind: str, count: int) -> str:
    """The C type that holds the result for `count` bytes."""
    if tuning.eight_bit and kind == "max":
        return "int8_t"
    if tuning.eight_bit and count <= _MOST_SUMMED_IN_HALVES:
        return "int16_t"
    return "int32_t"


def _single_channels(channels: int, lanes: int) -> int:
    """How many of the channels go one at a time."""
    return channels if lanes == 1 else channels % lanes


def _pool_lanes(tuning: PoolTuning, taps: int) -> int:
    return tuning.lanes if taps <= _MOST_SUMMED_IN_HALVES else 1


def pool_code(tuning: PoolTuning, layer: Pool) -> Code:
    taps = layer.y.size * layer.x.size
    unrolled = taps <= _MOST_UNROLLED_TAPS
    divides_by_shifts = tuning.eight_bit and taps in (2, 4, 8, 16)
    params = {
        "layer": layer,
        "window": WindowGeometry.of(layer),
        "groups": channel_groups(layer.target.channels, _pool_lanes(tuning, taps), last_size=1),
        "accumulator": _accumulator(tuning, layer.kind, taps),
        "unrolled": unrolled,
        "loops_over_window": layer.padded or not unrolled,
        "clamps": (layer.low, layer.high) != (-128, 127),
        "least_with_padding": max(layer.fill, layer.low),
        "has_reciprocals": taps <= MOST_RECIPROCAL_COUNT,
        "whole_reciprocal": 0 if divides_by_shifts else _reciprocal(taps),
    }
    return Code("pool", params, stack_slots=48 + (2 * taps if unrolled else 0))


def pool(
    cpu: Cpu, tuning: PoolTuning, layer: Pool, reads: tuple[Rows, ...]
) -> Iterator[KernelVariant]:
    taps = layer.y.size * layer.x.size
    height, width, channels = layer.target
    # On a Cortex-M4, a value takes 1 cycle in a word and 5 alone, and storing a result takes 4.
    singles = _single_channels(channels, _pool_lanes(tuning, taps))
    pixel_cycles = 30 + taps * (channels - singles + 5 * singles) + 4 * channels
    return c_variants(cpu, pool_code(tuning, layer), height, reads, height * width * pixel_cycles)


def reduce_code(tuning: PoolTuning, layer: Reduce) -> Code:
    height, width, channels = layer.source
    params = {
        "layer": layer,
        "channels": channels,
        "pixels": height * width,
        "groups": channel_groups(channels, tuning.lanes, last_size=1),
        "chunk": _MOST_SUMMED_IN_HALVES,
        "accumulator": _accumulator(tuning, layer.kind, _MOST_SUMMED_IN_HALVES),
        "reciprocal": _reciprocal(height * width),
        "factor": factor(layer.rescale),
    }
    return Code("reduce", params, takes=("count", "row", "accumulators"), stack_slots=24)


def reduce(
    cpu: Cpu, tuning: PoolTuning, layer: Reduce, reads: tuple[Rows, ...]
) -> Iterator[KernelVariant]:
    height, width, channels = layer.source
    code = reduce_code(tuning, layer)
    # On a Cortex-M4, a value takes 2 cycles in a word and 7 alone, and a result takes 25.
    singles = _single_channels(channels, tuning.lanes)
    cycles = height * width * (2 * (channels - singles) + 7 * singles) + 25 * channels
    return c_variants(cpu, code, height, reads, cycles, m4_cycles_per_call=5 * channels)
