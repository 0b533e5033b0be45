"""Pooling over windows, and over all of a tensor, on vectors of channels."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from tinykiln.arithmetic import divide_up
from tinykiln.cpus import Cpu
from tinykiln.engines.aot.backends.armv7em.pooling import taps_inside
from tinykiln.engines.aot.backends.helium import windows
from tinykiln.engines.aot.backends.helium.elementwise import CALLER_BYTES, UNALIGNED_CYCLES
from tinykiln.engines.aot.backends.helium.lane_arithmetic import Formula, Pointer
from tinykiln.engines.aot.backends.helium.lane_loops import Walk, over_one_run
from tinykiln.engines.aot.backends.helium.listing import FUNCTION_STACK_SLOTS
from tinykiln.engines.aot.backends.helium.windows import LONG_SUMS, MAXIMA, SHORT_SUMS, LaneType
from tinykiln.engines.aot.kernels import AssemblyCode, KernelVariant, timed_variants
from tinykiln.engines.aot.kernels.geometry import WindowGeometry
from tinykiln.model.layers import Pool, Reduce, Rows

_MOST_UNROLLED_TAPS = 16
#: How many bytes a halfword can add up.
_MOST_SHORT_SUM_COUNT = 256
#: An average is the sum times `2**31 // count + 1`, rounded. The reciprocal is a little large,
#: which sends ties away from zero. It adds at most `128 * count / 2**31`. Up to this count, that is
#: less than `1 / (2 * count)`, which is the nearest that any other sum comes to a tie.
_MOST_RECIPROCAL_COUNT = 2048
#: With a reciprocal of 31 significant bits, the same holds up to this count.
_MOST_AVERAGED_COUNT = 2**22
#: The C that finds the part of a window which is inside the input: its bytes, and its cycles.
_EDGE_BYTES = 140
_EDGE_CYCLES = 35
_CLEARING_CYCLES = 40


def _reciprocal(count: int, bits: int) -> int:
    """For lanes of so many bits. `pool_helium.c.j2` works out the same at a padded edge."""
    return min(2 ** (bits - 1) // count + 1, 2 ** (bits - 1) - 1) if bits > 8 else 0


def _averages_in_halfwords(count: int) -> bool:
    """Whether a reciprocal of 16 bits rounds every sum of so many bytes as TFLite does."""
    if count > _MOST_SHORT_SUM_COUNT:
        return False
    sums = np.arange(-128 * count, 127 * count + 1)
    wanted = np.sign(sums) * ((abs(sums) + count // 2) // count)
    return np.array_equal((sums * _reciprocal(count, 16) + 2**14) >> 15, wanted)


def _unaligned_cycles(lanes: LaneType, channels: int, pixels: int) -> float:
    """The extra cycles to load or store so many pixels, if they may not start on words."""
    return UNALIGNED_CYCLES * pixels * divide_up(channels, lanes.per_vector) if channels % 4 else 0


def pool_variants(cpu: Cpu, layer: Pool, reads: tuple[Rows, ...]) -> Iterator[KernelVariant]:
    height, width, channels = layer.target
    window = WindowGeometry.of(layer)
    taps = layer.y.size * layer.x.size
    # How many rows and columns of the output have each number of taps inside the input.
    rows = Counter(taps_inside(layer.y, layer.source.height, height))
    columns = Counter(taps_inside(layer.x, layer.source.width, width))
    counts = {row * column for row in rows for column in columns}
    if 0 in counts or (layer.kind == "average" and max(counts) > _MOST_RECIPROCAL_COUNT):
        return
    lanes = MAXIMA
    if layer.kind == "average":
        lanes = SHORT_SUMS if all(map(_averages_in_halfwords, counts)) else LONG_SUMS
    pooling = windows.PoolingForm(lanes, channels, layer.x.stride, layer.low, layer.high)

    inner = [left for left in window.lefts if 0 <= left < window.inner_lefts]
    is_small = taps <= _MOST_UNROLLED_TAPS and layer.y.size <= windows.MOST_UNROLLED_ROWS
    whole = None
    row_cycles = 0
    if is_small and taps in counts:
        size = (layer.y.size, layer.x.size)
        whole, row_cycles = windows.whole_windows(
            pooling, size, layer.y.stride, inner[0], len(inner)
        )

    # A call makes a row's inner pixels, or one pixel at its edge.
    cycles = 0.0
    any_size = None
    if layer.padded or whole is None:
        for row, times in rows.items():
            for column, pixels in columns.items():
                is_inner = column == layer.x.size
                if whole and row * column == taps:
                    call = whole.cycles + row_cycles
                else:
                    any_size = windows.any_windows(pooling, row, column, pixels if is_inner else 1)
                    call = any_size.cycles
                cycles += times * (1 if is_inner else pixels) * (call + _EDGE_CYCLES)
    else:
        cycles = height * row_cycles
    cycles += _unaligned_cycles(lanes, channels, height * width * (max(counts) + 1))
    band_cycles = whole.cycles if whole and not any_size else 0

    functions = [each for each in (whole, any_size) if each]
    params = {
        "window": window,
        "whole": whole.function if whole else None,
        "any_size": any_size.function if any_size else None,
        "inner_pixels": len(inner),
        "taps": taps,
        "is_average": layer.kind == "average",
        "fill": layer.fill,
        "whole_reciprocal": _reciprocal(taps, lanes.bits),
        "unit": 2 ** (lanes.bits - 1),
    }
    code = AssemblyCode(
        "pool_helium",
        params,
        stack_slots=FUNCTION_STACK_SLOTS + 24,
        functions=tuple(each.function for each in functions),
    )
    yield from timed_variants(
        cpu,
        lambda: code,
        height,
        reads,
        method=f"vectors of {lanes.per_vector} channels",
        cycles=lambda band: cycles + band_cycles * divide_up(height, band),
        flash=sum(each.size for each in functions) + (_EDGE_BYTES if any_size else CALLER_BYTES),
    )


def _results_of_totals(layer: Reduce, count: int) -> Formula:
    formula = Formula()
    value = formula.make("load", Pointer(0))
    if layer.kind == "sum":
        formula.requantized(formula.plus(value, layer.bias), layer.rescale)
        return formula
    if layer.kind == "average" and count <= _MOST_RECIPROCAL_COUNT:
        value = formula.make("vqrdmulh.s32 scalar", value, formula.scalar(_reciprocal(count, 32)))
    elif layer.kind == "average":
        # The product is truncated, so the shift's is the only rounding.
        shift = (count - 1).bit_length() - 1
        reciprocal = formula.scalar(2 ** (31 + shift) // count + 1)
        value = formula.make(
            "vrshr.s32", formula.make("vqdmulh.s32 scalar", value, reciprocal), shift
        )
    formula.clamped(value, layer.rescale)
    return formula


def reduce_variants(cpu: Cpu, layer: Reduce, reads: tuple[Rows, ...]) -> Iterator[KernelVariant]:
    height, width, channels = layer.source
    count = height * width
    if layer.output.dtype != np.int8 or (layer.kind == "average" and count > _MOST_AVERAGED_COUNT):
        return
    lanes = MAXIMA
    if layer.kind != "max":
        lanes = SHORT_SUMS if count <= _MOST_SHORT_SUM_COUNT else LONG_SUMS
    formula = _results_of_totals(layer, count)
    walk = Walk(moves_in_run=True, moves_by_run=True, value_bytes=lanes.bits // 8)
    finish = over_one_run(tuple(formula.steps), (walk,), channels, unrolled=False).timed
    all_pixels = windows.running_totals(lanes, channels, count)
    no_pixels = windows.running_totals(lanes, channels, 0)
    params = {
        "totals": all_pixels.function,
        "finish": finish.function,
        "source": layer.source,
        "initial": -128 if layer.kind == "max" else 0,
        "total_bytes": channels * walk.value_bytes,
    }
    # C has no empty array, and a maximum may need no number.
    code = AssemblyCode(
        "reduce_helium",
        params,
        {"numbers": np.array(formula.numbers or [0], np.int32)},
        takes=("count", "row", "accumulators"),
        stack_slots=FUNCTION_STACK_SLOTS + 4,
        functions=(all_pixels.function, finish.function),
    )
    cycles = all_pixels.cycles + _unaligned_cycles(lanes, channels, count)
    cycles += finish.cycles + _CLEARING_CYCLES
    yield from timed_variants(
        cpu,
        lambda: code,
        height,
        reads,
        method=f"vectors of {lanes.per_vector} channels",
        cycles=lambda band: cycles + no_pixels.cycles * (divide_up(height, band) - 1),
        flash=code.constant_bytes + all_pixels.size + finish.size + 2 * CALLER_BYTES,
    )
