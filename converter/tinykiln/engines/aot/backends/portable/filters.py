"""Convolution, depthwise convolution and Dense in plain C."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tinykiln.arithmetic import divide_up, round_up
from tinykiln.cpus import Cpu
from tinykiln.engines.aot.kernels import KernelVariant, timed_variants
from tinykiln.engines.aot.kernels.epilogue import Epilogue
from tinykiln.engines.aot.kernels.geometry import WindowGeometry, channel_groups
from tinykiln.engines.aot.kernels.traversal import Traversal
from tinykiln.model.graph import Array
from tinykiln.model.layers import Code, Conv, Depthwise, Filter

#: The most channels whose sums wait on the stack for the epilogue.
_BATCH = 16
#: A depthwise window with more taps than this is walked by a loop, which is so much slower.
_MOST_UNROLLED_TAPS = 25
_LOOP_PACE = 1.6
#: Finding a row of the window takes as long as copying this many of its inputs.
_ROW_INPUTS = 3
#: The most constants that an epilogue has for a channel, and about what each kernel's code takes.
_EPILOGUE_BYTES = 12
_SINGLE_CODE_BYTES = 300
_PAIRED_CODE_BYTES = 500
_TAP_CODE_BYTES = 60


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


class _Batches(NamedTuple):
    """A layer's output channels, taken `size` at a time. The `last` batch, if any, has fewer."""

    channels: int
    size: int
    last: int
    last_start: int

    @classmethod
    def of(cls, channels: int) -> "_Batches":
        size = min(channels, _BATCH)
        return cls(channels, size, channels % size, channels - channels % size)


def _constant_bytes(layer: Filter) -> int:
    return layer.weights.size + _EPILOGUE_BYTES * layer.target.channels


def _padding(layer: Filter) -> dict[str, Array]:
    """A row of the window that is all padding, for a layer that has any."""
    if not layer.padded:
        return {}
    return {"padding": np.full(layer.x.size * layer.source.channels, layer.zero_point, np.int8)}


def _interleave(weights: Array, group: int, run: int = 1) -> Array:
    """Orders weights by group of channels, then by run of inputs, then by channel."""
    runs = weights.reshape(len(weights), -1, run)
    groups = np.split(runs, range(group, len(runs), group))
    return np.concatenate([part.swapaxes(0, 1).ravel() for part in groups])


def _epilogue(tuning: FilterTuning, layer: Filter, shared: bool) -> Epilogue:
    if shared:
        return Epilogue.shared(layer)
    return Epilogue.cheapest(layer, tuning.skips_negative_sums)


def _single_conv(tuning: FilterTuning, layer: Conv, traversal: Traversal, shared: bool) -> Code:
    epilogue = _epilogue(tuning, layer, shared)
    params = {
        "window": WindowGeometry.of(layer),
        "traversal": traversal,
        "batches": _Batches.of(layer.target.channels),
        "epilogue": epilogue,
    }
    return Code(
        "conv",
        params,
        {"weights": layer.weights, **epilogue.args},
        takes=("count",) if traversal.kind == "flat" else ("count", "scratch"),
        stack_slots=24 + _BATCH,
        layouts={"weights": "By output channel, row, column and input channel."},
    )


def _paired_conv(tuning: FilterTuning, layer: Conv, traversal: Traversal, shared: bool) -> Code:
    epilogue = _epilogue(tuning, layer, shared)
    batches = _Batches.of(layer.target.channels)
    weights = layer.weights.reshape(len(layer.weights), -1)
    even = np.pad(weights, [(0, size % 2) for size in weights.shape])
    params = {
        "window": WindowGeometry.of(layer),
        "traversal": traversal,
        "batches": batches,
        "epilogue": epilogue,
        "steps": divide_up(weights.shape[1], 2),
        "sum_count": 2 * round_up(batches.size, 2),
    }
    packed = _interleave(even, tuning.channel_group, run=2)
    layout = (
        f"By group of {tuning.channel_group} output channels, then by pair of inputs, then by "
        "channel. Zeros make the numbers of channels and of inputs even."
    )
    return Code(
        "conv_pairs",
        params,
        {"weights": packed, **epilogue.args, **_padding(layer)},
        takes=("count", "scratch"),
        stack_slots=32 + 2 * _BATCH,
        layouts={"weights": layout},
    )


def conv(
    cpu: Cpu, tuning: FilterTuning, layer: Conv, traversal: Traversal, shared: bool
) -> Iterator[KernelVariant]:
    """One pixel at a time, or two, whose inputs share a word so that one multiply serves both."""
    inputs = int(layer.weights[0].size)
    outputs = layer.target.channels
    im2col = tuning.im2col * (inputs + _ROW_INPUTS * layer.y.size)

    single_pixel = outputs * (inputs * tuning.single_mac + tuning.requantize)
    patch_bytes = 0
    if traversal.kind != "flat":
        # Short runs go through the C library's copy, which takes twice as long as pairing them.
        single_pixel += 2 * im2col
        patch_bytes = inputs
    yield from timed_variants(
        cpu,
        partial(_single_conv, tuning, layer, traversal, shared),
        traversal.height,
        traversal.reads,
        method="C, a pixel at a time",
        cycles=single_pixel * traversal.pixels,
        flash=_constant_bytes(layer) + _SINGLE_CODE_BYTES,
        scratch=patch_bytes,
    )

    products = round_up(outputs, 2) * inputs * tuning.paired_mac
    paired_pixel = products + outputs * tuning.requantize + im2col

    def paired_cycles(band: int) -> float:
        """A band with an odd number of pixels works out its last one twice."""
        pairs = replace(traversal, kind="flat").tiling(2, band).total()
        return 2 * paired_pixel * pairs

    yield from timed_variants(
        cpu,
        partial(_paired_conv, tuning, layer, traversal, shared),
        traversal.height,
        traversal.reads,
        method="C, two pixels to a multiply",
        cycles=paired_cycles,
        flash=_constant_bytes(layer) + _PAIRED_CODE_BYTES,
        scratch=4 * round_up(inputs, 2),
    )


def dense_rows_params(layer: Conv, epilogue: Epilogue) -> dict[str, object]:
    """The values that `kernels/dense_rows.c.j2` needs."""
    return {
        "epilogue": epilogue,
        "channels": layer.target.channels,
        "height": layer.source.height,
        "row_bytes": layer.weights[0, 0].size,
        "row_weights": layer.weights[:, 0].size,
    }


def _dense_rows(tuning: FilterTuning, layer: Conv) -> Code:
    epilogue = Epilogue.cheapest(layer, tuning.skips_negative_sums)
    return Code(
        "dense_rows",
        dense_rows_params(layer, epilogue),
        {"weights": layer.weights.swapaxes(0, 1), **epilogue.args},
        takes=("count", "row", "accumulators"),
        stack_slots=16,
        layouts={"weights": "By row of the input, then by output, then by input within the row."},
    )


def dense_by_rows(
    cpu: Cpu, tuning: FilterTuning, layer: Conv, traversal: Traversal
) -> Iterator[KernelVariant]:
    return timed_variants(
        cpu,
        partial(_dense_rows, tuning, layer),
        traversal.height,
        traversal.reads,
        method="C",
        cycles=layer.weights.size * tuning.single_mac + layer.target.channels * tuning.requantize,
        flash=_constant_bytes(layer) + _SINGLE_CODE_BYTES,
    )


def _depthwise(tuning: FilterTuning, layer: Depthwise, unrolled: bool) -> Code:
    epilogue = Epilogue.cheapest(layer, tuning.skips_negative_sums)
    window = WindowGeometry.of(layer)
    multiplier = layer.target.channels // layer.source.channels
    group = tuning.channel_group if unrolled else FilterTuning.channel_group
    # With a multiplier, the channels of a group share one input channel.
    parts = np.split(layer.weights, layer.source.channels if multiplier > 1 else 1)
    weights = np.concatenate([_interleave(part, group) for part in parts])
    params = {
        "window": window,
        "epilogue": epilogue,
        "multiplier": multiplier,
        "groups": channel_groups(len(parts[0]), group),
        "unrolled": unrolled,
    }
    return Code(
        "depthwise",
        params,
        {"weights": weights, **epilogue.args, **_padding(layer)},
        stack_slots=64 + (3 * len(window.taps) if unrolled else 0),
        layouts={"weights": f"By group of {group} channels, then by tap, then by channel."},
    )


def depthwise(
    cpu: Cpu, tuning: FilterTuning, layer: Depthwise, traversal: Traversal
) -> Iterator[KernelVariant]:
    """With its taps unrolled, if they are few, or with a loop over them, which takes less code."""
    taps = layer.weights[0].size
    for unrolled in (True, False) if taps <= _MOST_UNROLLED_TAPS else (False,):
        mac = tuning.depthwise_mac * (1 if unrolled else _LOOP_PACE)
        pixel = layer.target.channels * (taps * mac + tuning.requantize) + taps * tuning.im2col
        code_bytes = _PAIRED_CODE_BYTES + (taps * _TAP_CODE_BYTES if unrolled else 0)
        yield from timed_variants(
            cpu,
            partial(_depthwise, tuning, layer, unrolled),
            traversal.height,
            traversal.reads,
            method="C, unrolled" if unrolled else "C",
            cycles=pixel * traversal.pixels,
            flash=_constant_bytes(layer) + code_bytes,
        )
