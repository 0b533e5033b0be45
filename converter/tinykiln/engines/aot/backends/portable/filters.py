"""Convolution, depthwise convolution and Dense in plain C."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tinykiln.arithmetic import round_up
from tinykiln.cpus import Cpu
from tinykiln.engines.aot.kernels import KernelVariant, timed_variants
from tinykiln.engines.aot.kernels.epilogue import Epilogue
from tinykiln.engines.aot.kernels.geometry import WindowGeometry, channel_groups
from tinykiln.engines.aot.kernels.traversal import Traversal
from tinykiln.model.graph import Array
from tinykiln.model.layers import Code, Conv, Depthwise, Filter

#: The most channels whose sums wait on the stack for the epilogue.
_BATCH = 16
#: A depthwise window that is walked by a loop is so much slower.
_LOOP_PACE = 1.6
#: Finding a row of the window takes as long as copying this many of its inputs.
_ROW_INPUTS = 3
#: The most constants that an epilogue has for a channel, and about what each kernel's code takes.
_EPILOGUE_BYTES = 12
SINGLE_CODE_BYTES = 300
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
    #: Whether the proved forms of requantizing suit the CPU, and what TFLite's own takes.
    has_cheap_epilogues: bool = True
    general_requantize: float = 34
    #: A depthwise window with more taps than this is walked by a loop.
    most_unrolled_taps: int = 25


class Batches(NamedTuple):
    """Some channels or inputs, taken `size` at a time. The `last` part, if any, has fewer."""

    total: int
    size: int
    last: int
    last_start: int

    @classmethod
    def of(cls, total: int, most: int = _BATCH) -> "Batches":
        size = min(total, most)
        return cls(total, size, total % size, total - total % size)

    @property
    def slices(self) -> list[slice]:
        return [slice(start, start + self.size) for start in range(0, self.total, self.size)]


def _constant_bytes(layer: Filter) -> int:
    return layer.weights.size + _EPILOGUE_BYTES * layer.target.channels


def _padding(layer: Filter) -> dict[str, Array]:
    """A row of the window that is all padding, for a layer that has any."""
    if not layer.padded:
        return {}
    return {"padding": np.full(layer.x.size * layer.source.channels, layer.zero_point, np.int8)}


def interleaved(weights: Array, group: int, run: int = 1) -> Array:
    """Orders weights by group of channels, then by run of inputs, then by channel."""
    runs = weights.reshape(len(weights), -1, run)
    groups = np.split(runs, range(group, len(runs), group))
    return np.concatenate([part.swapaxes(0, 1).ravel() for part in groups])


def epilogue_for(tuning: FilterTuning, layer: Filter, shared: bool) -> Epilogue:
    if shared or not tuning.has_cheap_epilogues:
        return Epilogue.shared(layer)
    return Epilogue.cheapest(layer, tuning.skips_negative_sums)


def _single_conv(tuning: FilterTuning, layer: Conv, traversal: Traversal, shared: bool) -> Code:
    epilogue = epilogue_for(tuning, layer, shared)
    params = {
        "window": WindowGeometry.of(layer),
        "traversal": traversal,
        "batches": Batches.of(layer.target.channels),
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


def even_weights(layer: Conv) -> Array:
    """A row for each channel, with zeros that make the numbers of rows and of inputs even."""
    weights = layer.weights.reshape(len(layer.weights), -1)
    return np.pad(weights, [(0, size % 2) for size in weights.shape])


def paired_code(tuning: FilterTuning, layer: Conv, traversal: Traversal, shared: bool) -> Code:
    epilogue = epilogue_for(tuning, layer, shared)
    batches = Batches.of(layer.target.channels)
    even = even_weights(layer)
    params = {
        "window": WindowGeometry.of(layer),
        "traversal": traversal,
        "batches": batches,
        "epilogue": epilogue,
        "steps": even.shape[1] // 2,
        "sum_count": 2 * round_up(batches.size, 2),
    }
    packed = interleaved(even, tuning.channel_group, run=2)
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
    single_pixel = layer.target.channels * (inputs * tuning.single_mac + tuning.requantize)
    single_pixel += patch_cycles(tuning, layer, traversal)
    yield from timed_variants(
        cpu,
        partial(_single_conv, tuning, layer, traversal, shared),
        traversal.height,
        traversal.reads,
        method="C, a pixel at a time",
        cycles=single_pixel * traversal.pixels,
        flash=_constant_bytes(layer) + SINGLE_CODE_BYTES,
        scratch=0 if traversal.kind == "flat" else inputs,
    )
    yield from paired_conv(cpu, tuning, layer, traversal, shared)


def _pairing_cycles(tuning: FilterTuning, layer: Conv) -> float:
    return tuning.im2col * (int(layer.weights[0].size) + _ROW_INPUTS * layer.y.size)


def patch_cycles(tuning: FilterTuning, layer: Conv, traversal: Traversal) -> float:
    """What it takes to bring one pixel's inputs together, if they do not adjoin already."""
    # Short runs go through the C library's copy, which takes twice as long as pairing them.
    return 0 if traversal.kind == "flat" else 2 * _pairing_cycles(tuning, layer)


def pair_count(traversal: Traversal, band: int) -> int:
    """A band with an odd number of pixels works out its last one twice."""
    return replace(traversal, kind="flat").tiling(2, band).total()


def paired_conv(
    cpu: Cpu, tuning: FilterTuning, layer: Conv, traversal: Traversal, shared: bool
) -> Iterator[KernelVariant]:
    inputs = int(layer.weights[0].size)
    outputs = layer.target.channels
    products = round_up(outputs, 2) * inputs * tuning.paired_mac
    paired_pixel = products + outputs * tuning.requantize + _pairing_cycles(tuning, layer)
    return timed_variants(
        cpu,
        partial(paired_code, tuning, layer, traversal, shared),
        traversal.height,
        traversal.reads,
        method="C, two pixels to a multiply",
        cycles=lambda band: 2 * paired_pixel * pair_count(traversal, band),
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
        flash=_constant_bytes(layer) + SINGLE_CODE_BYTES,
    )


def _depthwise(tuning: FilterTuning, layer: Depthwise, unrolled: bool) -> Code:
    epilogue = epilogue_for(tuning, layer, shared=False)
    window = WindowGeometry.of(layer)
    multiplier = layer.target.channels // layer.source.channels
    group = tuning.channel_group if unrolled else FilterTuning.channel_group
    # With a multiplier, the channels of a group share one input channel.
    parts = np.split(layer.weights, layer.source.channels if multiplier > 1 else 1)
    weights = np.concatenate([interleaved(part, group) for part in parts])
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
    for unrolled in (True, False) if taps <= tuning.most_unrolled_taps else (False,):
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
