"""Pooling over windows, and over all of a tensor."""

from tinykiln.cpus import AVR, Cpu
from tinykiln.engines.aot.kernels.kernel import Kernel, plain_variants
from tinykiln.model.layers import Code, Pool, Reduce, Rows

#: Larger windows are walked by a loop.
_MOST_UNROLLED_TAPS = 16
#: An average is `(sum * (2**23 // count + 1) + 2**22) >> 23`. The reciprocal is a little large,
#: which sends ties away from zero, and up to this count moves no other sum across a boundary.
MOST_RECIPROCAL_COUNT = 181
#: How many bytes a halfword can add up.
_MOST_SUMMED_IN_HALVES = 256


def _in_words(core: Cpu, channels: int) -> int:
    """How many of the channels go four at a time."""
    return channels - channels % 4 if core.backend == "armv7em" else 0


def _reciprocal(count: int) -> int:
    """0 if the average of so many values takes a division."""
    return 2**23 // count + 1 if count <= MOST_RECIPROCAL_COUNT else 0


def _accumulator(core: Cpu, kind: str, count: int) -> str:
    """An 8-bit core gains from the narrowest type that holds the result for `count` bytes."""
    if core is AVR and kind == "max":
        return "int8_t"
    return "int16_t" if core is AVR and count <= _MOST_SUMMED_IN_HALVES else "int32_t"


def pool(core: Cpu, layer: Pool) -> Kernel:
    taps, (height, width, channels) = layer.y.size * layer.x.size, layer.target
    in_words = _in_words(core, channels) if taps <= _MOST_SUMMED_IN_HALVES else 0
    params = {
        "layer": layer,
        "in_words": in_words,
        "unrolled": taps <= _MOST_UNROLLED_TAPS,
        "accumulator": _accumulator(core, layer.kind, taps),
        "reciprocal": bool(_reciprocal(taps)),
        # On AVR a few shifts are quicker than a 32-bit product.
        "shifts": core is AVR and taps in (2, 4, 8, 16),
    }
    reads = (Rows(layer.source.height, layer.y),)
    cycles = height * width * (30 + taps * (in_words + 5 * (channels - in_words)) + 4 * channels)
    variants = plain_variants(core, Code("pool", params), height, reads, cycles)
    summary = f"{layer.y.size}x{layer.x.size} {layer.kind} pooling"
    return Kernel(layer.name, summary, layer.inputs, reads, layer.output, height, variants)


def reduce(core: Cpu, layer: Reduce) -> Kernel:
    height, width, channels = layer.source
    in_words = _in_words(core, channels)
    params = {
        "layer": layer,
        "in_words": in_words,
        "chunk": _MOST_SUMMED_IN_HALVES,
        "accumulator": _accumulator(core, layer.kind, _MOST_SUMMED_IN_HALVES),
        "reciprocal": _reciprocal(height * width),
    }
    reads, code = (Rows(height),), Code("reduce", params)
    cycles = height * width * (2 * in_words + 7 * (channels - in_words)) + 25 * channels
    variants = plain_variants(core, code, height, reads, cycles, per_call=5 * channels)
    summary = f"{layer.kind} of {height}x{width} pixels"
    sums = channels * (1 if layer.kind == "max" else 4)
    return Kernel(layer.name, summary, layer.inputs, reads, layer.output, height, variants, sums)
