"""Convolution, depthwise convolution and Dense for cores without SMLAD."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tinykiln.cpus import Cpu
from tinykiln.engines.aot.kernels import KernelVariant, timed_variants
from tinykiln.engines.aot.kernels.requantize import (
    RequantizeForm,
    cheapest_requantizer,
    general_scales,
)
from tinykiln.engines.aot.kernels.traversal import Traversal
from tinykiln.model.graph import Array
from tinykiln.model.layers import Code, Conv, Depthwise, Filter

#: The channels whose sums wait on the stack to be finished.
_WAITING = 16
#: A depthwise window with more taps than this is walked by a loop, which is so much slower.
_MOST_UNROLLED_TAPS, _LOOP_PACE = 25, 1.6


@dataclass(frozen=True)
class FilterTuning:
    """How the portable filters are shaped for a CPU, and what they cost there, in cycles."""

    #: How many channels have their accumulators in registers at once.
    channel_group: int = 4
    #: One multiply and add: for two pixels at once, for one pixel, and in a depthwise layer.
    paired_mac: float = 2.45
    single_mac: float = 3.7
    depthwise_mac: float = 4.5
    #: Copying one input into a patch, and requantizing one output.
    im2col: float = 4
    requantize: float = 16
    #: Whether negative sums go straight to the lower clamp, which pays where multiplying is slow.
    skips_negative_sums: bool = False
    proves_requantization: bool = True


class _Scaling(NamedTuple):
    form: RequantizeForm
    skips_negative: bool


def _flash(layer: Filter) -> int:
    return layer.weights.size + 12 * layer.target.channels + 400


def _code(
    tuning: FilterTuning,
    template: str,
    layer: Filter,
    weights: Array,
    takes: tuple[str, ...],
    padded: bool,
    **params: object,
) -> Code:
    low, high = layer.sum_range()
    args, scaling = general_scales(layer), None
    if tuning.proves_requantization and (
        requantizer := cheapest_requantizer(layer.rescale, low, high)
    ):
        rectifies = (low >= requantizer.centre) | (
            layer.rescale(requantizer.centre - 1) == layer.rescale.low
        )
        scaling = _Scaling(requantizer.form, tuning.skips_negative_sums and bool(rectifies.all()))
        args = {"biases": (layer.folded_bias - requantizer.centre).astype(np.int32)}
        args["scales"] = requantizer.words[: 1 if requantizer.form.uniform else None].astype(
            np.int32
        )
    if padded:
        args["padding"] = np.full(layer.x.size * layer.source.channels, layer.zero_point, np.int8)
    params |= {"layer": layer, "scaling": scaling}
    slots = 64 + 3 * min(layer.y.size * layer.x.size, _MOST_UNROLLED_TAPS)
    return Code(template, params, {"weights": weights} | args, takes=takes, stack_slots=slots)


def _interleave(weights: Array, group: int, run: int = 1) -> Array:
    """By group of channels, then by run of inputs, then by channel."""
    runs = weights.reshape(len(weights), -1, run)
    groups = np.split(runs, range(group, len(runs), group))
    return np.concatenate([part.swapaxes(0, 1).ravel() for part in groups])


def _conv(tuning: FilterTuning, layer: Conv, traversal: Traversal, paired: bool) -> Code:
    weights = layer.weights.reshape(len(layer.weights), -1)
    if paired:
        even = np.pad(weights, [(0, size % 2) for size in weights.shape])
        weights = _interleave(even, tuning.channel_group, run=2)
    takes = ("count", "scratch") if paired or traversal.kind != "flat" else ("count",)
    return _code(
        tuning,
        "conv",
        layer,
        weights,
        takes,
        paired and layer.padded,
        traversal=traversal,
        paired=paired,
        waiting=_WAITING,
    )


def conv(
    cpu: Cpu, tuning: FilterTuning, layer: Conv, traversal: Traversal
) -> Iterable[KernelVariant]:
    length, outputs = int(layer.weights[0].size), layer.target.channels
    gather = tuning.im2col * (length + 3 * layer.y.size)

    patch = 0 if traversal.kind == "flat" else length
    cycles = outputs * (length * tuning.single_mac + tuning.requantize) + (patch and 2 * gather)
    code = partial(_conv, tuning, layer, traversal, False)
    cycles *= traversal.pixels
    yield from timed_variants(
        cpu,
        code,
        traversal.height,
        traversal.reads,
        method="C",
        cycles=cycles,
        flash=_flash(layer),
        scratch=patch,
    )

    cycles = (
        (outputs + outputs % 2) * length * tuning.paired_mac + outputs * tuning.requantize + gather
    )
    code, column = partial(_conv, tuning, layer, traversal, True), 4 * (length + length % 2)

    def work(band: int) -> float:
        """A band with an odd number of pixels works out its last one twice."""
        return 2 * cycles * replace(traversal, kind="flat").tiling(2, band).total()

    yield from timed_variants(
        cpu,
        code,
        traversal.height,
        traversal.reads,
        method="C, two pixels to a multiply",
        cycles=work,
        flash=_flash(layer) + 200,
        scratch=column,
    )


def dense_by_rows(
    cpu: Cpu, tuning: FilterTuning, layer: Conv, traversal: Traversal
) -> Iterable[KernelVariant]:
    code = partial(
        _code,
        tuning,
        "dense_rows",
        layer,
        layer.weights.swapaxes(0, 1),
        ("count", "row", "sums"),
        False,
    )
    cycles = layer.weights.size * tuning.single_mac + layer.target.channels * tuning.requantize
    return timed_variants(
        cpu, code, traversal.height, traversal.reads, method="C", cycles=cycles, flash=_flash(layer)
    )


def depthwise(
    cpu: Cpu, tuning: FilterTuning, layer: Depthwise, traversal: Traversal
) -> Iterable[KernelVariant]:
    taps = layer.weights[0].size
    inputs, outputs = layer.source.channels, layer.target.channels
    # With a multiplier, the channels of a group share one input channel.
    parts = np.split(layer.weights, inputs if outputs > inputs else 1)
    unrolled = taps <= _MOST_UNROLLED_TAPS
    group = tuning.channel_group if unrolled else FilterTuning.channel_group
    weights = np.concatenate([_interleave(part, group) for part in parts])
    code = partial(
        _code,
        tuning,
        "depthwise",
        layer,
        weights,
        ("count",),
        layer.padded,
        group=group,
        unrolled=unrolled,
    )
    mac = tuning.depthwise_mac * (1 if unrolled else _LOOP_PACE)
    cycles = outputs * (taps * mac + tuning.requantize) + taps * tuning.im2col
    cycles *= traversal.pixels
    return timed_variants(
        cpu, code, traversal.height, traversal.reads, method="C", cycles=cycles, flash=_flash(layer)
    )
