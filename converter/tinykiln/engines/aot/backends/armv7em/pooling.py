"""What pooling takes when channels go four to a word, and a quicker form of the common average."""

from collections.abc import Iterable, Iterator

from tinykiln.arithmetic import divide_up
from tinykiln.cpus import Cpu
from tinykiln.engines.aot.kernels import KernelVariant, repriced, work_variants
from tinykiln.engines.aot.kernels.geometry import WindowGeometry
from tinykiln.model.layers import Axis, Code, Places, Pool, Reduce, Rows, Work

_LANES = 4
#: The portable code unrolls windows of up to this many taps, and keeps sums of up to this many
#: bytes in halfwords.
_MOST_UNROLLED_TAPS = 16
_MOST_SUMMED_IN_HALVES = 256
#: A reduction takes this many pixels in each turn of its loop.
_PIXELS_IN_A_TURN = 4


def pool(
    cpu: Cpu, layer: Pool, reads: tuple[Rows, ...], portable: Iterable[KernelVariant]
) -> Iterator[KernelVariant]:
    height, width, channels = layer.target
    if not _averages_by_shifts(layer):
        return repriced(cpu, portable, height, reads, _pool_work(layer))
    taps = layer.y.size * layer.x.size
    params = {"window": WindowGeometry.of(layer), "bits": taps.bit_length() - 1}
    code = Code("average_dsp", params, stack_slots=24 + layer.y.size + 2 * taps)
    words = height * width * channels // _LANES
    counts = {
        "pool: row of window": height * layer.y.size,
        "shifted average: word": words,
        "shifted average: tap": words * taps,
    }
    return work_variants(cpu, code, height, reads, Work(counts), method="averages by shifts")


def _averages_by_shifts(layer: Pool) -> bool:
    return (
        layer.kind == "average"
        and layer.y.size * layer.x.size in (2, 4)
        and layer.target.channels % _LANES == 0
        and not layer.padded
        and (layer.low, layer.high) == (-128, 127)
    )


def _extra_accesses(channels: int) -> float:
    """The average extra bus cycles for a word of channels, since pixels may not start on words."""
    return Places(step=channels).extra_accesses(runs=4)


def taps_inside(axis: Axis, source: int, target: int) -> list[int]:
    """For each output along an axis, how many of its window's taps are not padding."""
    starts = (position * axis.stride - axis.pad for position in range(target))
    return [max(min(start + axis.size, source) - max(start, 0), 0) for start in starts]


def _pool_work(layer: Pool) -> Work:
    height, width, channels = layer.target
    taps = layer.y.size * layer.x.size
    rows = taps_inside(layer.y, layer.source.height, height)
    columns = taps_inside(layer.x, layer.source.width, width)
    pixels = height * width
    # A window that is whole, and not too large, is unrolled. Any other is walked by loops.
    unrolled = 0
    unrolled_rows = 0
    if taps <= _MOST_UNROLLED_TAPS:
        unrolled = rows.count(layer.y.size) * columns.count(layer.x.size)
        unrolled_rows = unrolled * layer.y.size
    words, singles = divmod(channels, _LANES) if taps <= _MOST_SUMMED_IN_HALVES else (0, channels)

    counts = {
        "pool: row of window": height * layer.y.size,
        "pool: pixel that may be padded": pixels if layer.padded else 0,
        "pool: looped pixel": pixels - unrolled,
        "pool: looped line": (sum(rows) * width - unrolled_rows) * (words + singles),
        "unaligned access": sum(rows) * sum(columns) * words * _extra_accesses(channels),
    }
    for unit, count in (("word", words), ("byte", singles)):
        name = f"{layer.kind} pool: {unit}"
        counts[name] = pixels * count
        counts[f"{name}, unrolled tap"] = unrolled * taps * count
        counts[f"{name}, looped tap"] = (sum(rows) * sum(columns) - unrolled * taps) * count
    is_clamped = layer.high < 127 or (layer.kind == "average" and layer.low > -128)
    if is_clamped:
        counts["pool: clamp"] = pixels * channels
    return Work(counts)


def reduce(
    cpu: Cpu, layer: Reduce, reads: tuple[Rows, ...], portable: Iterable[KernelVariant]
) -> Iterator[KernelVariant]:
    height, width, channels = layer.source
    words, singles = divmod(channels, _LANES)
    family = "max" if layer.kind == "max" else "sum"

    def work(band: int) -> Work:
        calls = divide_up(height, band)
        chunks = calls * divide_up(band * width, _MOST_SUMMED_IN_HALVES)
        left_over = height // band * (band * width % _PIXELS_IN_A_TURN)
        left_over += height % band * width % _PIXELS_IN_A_TURN
        counts = {
            f"reduce to {family}: word": height * width * words,
            f"reduce to {family}: byte": height * width * singles,
            f"reduce to {family}: word of totals": chunks * words,
            "reduce: byte of totals": chunks * singles,
            "reduce: pixel alone": left_over * (words + singles),
            "reduce: result": 0 if family == "max" else channels,
            "unaligned access": height * width * words * _extra_accesses(channels),
        }
        return Work(counts)

    return repriced(cpu, portable, height, reads, work)
