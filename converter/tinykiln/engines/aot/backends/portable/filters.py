"""Convolution, depthwise convolution and Dense for cores without SMLAD."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tinykiln.cpus import AVR, CORTEX_M0PLUS, Cpu
from tinykiln.engines.aot.backends.avr import filters as avr
from tinykiln.engines.aot.kernels.kernel import Variant, timed_variants
from tinykiln.engines.aot.kernels.requantize import Form, shortcut
from tinykiln.engines.aot.kernels.sweep import Sweep, general_scales
from tinykiln.model.graph import Array
from tinykiln.model.layers import Code, Conv, Depthwise, Filter

#: The channels whose sums wait on the stack to be finished.
_WAITING = 16
#: A depthwise window with more taps than this is walked by a loop, which is so much slower.
_MOST_UNROLLED_TAPS, _LOOP_PACE = 25, 1.6


class _Tuning(NamedTuple):
    #: How many channels have their sums in registers at once.
    group: int
    #: The cycles of a MAC: for two pixels at once, for one, and in a depthwise layer.
    paired: float
    single: float
    depthwise: float
    #: The cycles to gather one input, and to finish one output.
    gather: float
    finish: float


_CORTEX_M0PLUS = _Tuning(group=2, paired=3.45, single=4.9, depthwise=10, gather=6, finish=45)
_GENERIC = _Tuning(group=4, paired=2.45, single=3.7, depthwise=4.5, gather=4, finish=16)


class _Scaling(NamedTuple):
    form: Form
    #: Whether negative sums go straight to the lower clamp, which pays where scaling is slow.
    skips_negative: bool


def _tuning(core: Cpu) -> _Tuning:
    return _CORTEX_M0PLUS if core is CORTEX_M0PLUS else _GENERIC


def _code(core: Cpu, template: str, layer: Filter, weights: Array, **params: Hashable) -> Code:
    """With the constants that the `store` macro reads, and a pixel of padding."""
    low, high = layer.sum_range()
    args, scaling = general_scales(layer), None
    if core.backend != "armv7em" and (cut := shortcut(layer.rescale, low, high)):
        rectifies = (low >= cut.centre) | (layer.rescale(cut.centre - 1) == layer.rescale.low)
        scaling = _Scaling(cut.form, core is CORTEX_M0PLUS and bool(rectifies.all()))
        args["biases"] = (layer.folded_bias - cut.centre).astype(np.int32)
        args["scales"] = cut.words[: 1 if cut.form.uniform else None].astype(np.int32)
    args["padding"] = np.full(layer.x.size * layer.source.channels, layer.zero_point, np.int8)
    params |= {"layer": layer, "scaling": scaling}
    return Code(template, params, {"weights": weights} | args)


def _interleave(weights: Array, group: int, run: int = 1) -> Array:
    """By group of channels, then by run of inputs, then by channel."""
    runs = weights.reshape(len(weights), -1, run)
    groups = np.split(runs, range(group, len(runs), group))
    return np.concatenate([part.swapaxes(0, 1).ravel() for part in groups])


def _conv(core: Cpu, layer: Conv, sweep: Sweep, paired: bool) -> Code:
    weights = layer.weights.reshape(len(layer.weights), -1)
    if paired:
        even = np.pad(weights, [(0, size % 2) for size in weights.shape])
        weights = _interleave(even, _tuning(core).group, run=2)
    return _code(core, "conv", layer, weights, sweep=sweep, paired=paired, waiting=_WAITING)


def conv(core: Cpu, layer: Conv, sweep: Sweep, shares_weights: bool) -> Iterable[Variant]:
    if core is AVR:
        yield from avr.variants(layer, sweep, shares_weights)
        return
    tuning, length, outputs = _tuning(core), int(layer.weights[0].size), layer.target.channels
    gather = tuning.gather * (length + 3 * layer.y.size)

    patch = 0 if sweep.kind == "flat" else length
    cycles = outputs * (length * tuning.single + tuning.finish) + (patch and 2 * gather)
    code = partial(_conv, core, layer, sweep, False)
    cycles *= sweep.height * sweep.width
    yield from timed_variants(core, code, sweep.height, sweep.reads, cycles, patch)

    cycles = (outputs + outputs % 2) * length * tuning.paired + outputs * tuning.finish + gather
    code, column = partial(_conv, core, layer, sweep, True), 4 * (length + length % 2)

    def work(band: int) -> float:
        """A band with an odd number of pixels works out its last one twice."""
        return 2 * cycles * replace(sweep, kind="flat").tiling(2, band).total()

    yield from timed_variants(core, code, sweep.height, sweep.reads, work, column)


def dense_rows(core: Cpu, layer: Conv, sweep: Sweep) -> Iterable[Variant]:
    if core is AVR:
        return avr.dense_rows(layer, sweep)
    tuning = _tuning(core)
    code = partial(_code, core, "dense_rows", layer, layer.weights.swapaxes(0, 1))
    cycles = layer.weights.size * tuning.single + layer.target.channels * tuning.finish
    return timed_variants(core, code, sweep.height, sweep.reads, cycles)


def depthwise(core: Cpu, layer: Depthwise, sweep: Sweep) -> Iterable[Variant]:
    if core is AVR:
        return avr.variants(layer, sweep, shares_weights=False)
    tuning, taps = _tuning(core), layer.weights[0].size
    inputs, outputs = layer.source.channels, layer.target.channels
    # With a multiplier, the channels of a group share one input channel.
    parts = np.split(layer.weights, inputs if outputs > inputs else 1)
    unrolled = taps <= _MOST_UNROLLED_TAPS
    group = tuning.group if unrolled else _GENERIC.group
    weights = np.concatenate([_interleave(part, group) for part in parts])
    code = partial(_code, core, "depthwise", layer, weights, group=group, unrolled=unrolled)
    mac = tuning.depthwise * (1 if unrolled else _LOOP_PACE)
    cycles = outputs * (taps * mac + tuning.finish) + taps * tuning.gather
    cycles *= layer.target.height * layer.target.width
    return timed_variants(core, code, sweep.height, sweep.reads, cycles)
