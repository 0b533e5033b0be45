"""Filters on AVR: C gathers one pixel's inputs, and assembly takes them to all of its outputs."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tinykiln.cpus import Cpu
from tinykiln.engines.aot.backends.portable.filters import dense_rows_params
from tinykiln.engines.aot.kernels import AssemblyCode, KernelVariant, timed_variants
from tinykiln.engines.aot.kernels.epilogue import Epilogue
from tinykiln.engines.aot.kernels.geometry import WindowGeometry, channel_groups
from tinykiln.engines.aot.kernels.requantize import bytewise
from tinykiln.engines.aot.kernels.traversal import Traversal
from tinykiln.model.graph import Array
from tinykiln.model.layers import Conv, Depthwise, Filter

#: The argument that holds a filter's weights. It alone may be larger than a C array.
STREAM = "stream"
#: How many 32-bit sums wait on the stack, where C has to finish them.
_WAITING = 4
_CALL_CYCLES, _FINISH_CYCLES, _GENERAL_FINISH_CYCLES = 45, 75, 380
_LINE_CYCLES, _COPY_CYCLES = 12, 5.5


class Clamp(NamedTuple):
    zero_point: int
    low: int
    high: int


class _Group(NamedTuple):
    size: int
    #: How many such groups there are, and how many inputs each pass of their loop takes.
    times: int
    unrolled: int


@dataclass(frozen=True)
class Dot:
    """An assembly function that multiplies `length` inputs by the weights of some channels."""

    length: int
    channels: int
    #: How many channels share each load of an input.
    group: int
    #: How far apart the inputs are.
    step: int = 1
    #: Whether each channel's inputs start one byte after the last one's, as in a depthwise layer.
    slides: bool = False
    #: With a clamp, it stores int8 results of 24-bit sums. Without, it adds to 32-bit totals.
    clamp: Clamp | None = None

    parameters = ("void *", "const int8_t *", "flash_address")

    @property
    def name(self) -> str:
        return f"dot_{hashlib.sha256(repr(self).encode()).hexdigest()[:6]}"

    @property
    def groups(self) -> list[_Group]:
        full, rest = divmod(self.channels, self.group)
        # A branch reaches over eight products.
        return [
            _Group(size, count, min(self.length, 8 // size, 4 if self.length % 3 else 3))
            for size, count in ((self.group, full), (rest, 1))
            if size and count
        ]

    @property
    def cycles(self) -> float:
        mac, each = (9, _FINISH_CYCLES) if self.clamp else (10, 20)
        load = 2 if self.step == 1 else 4
        return _CALL_CYCLES + sum(
            times * (self.length * (load + 3 / unrolled + size * mac) + size * each)
            for size, times, unrolled in self.groups
        )

    def pack(self, weights: Array, before: Array, after: Array) -> Array:
        """Each group's interleaved weights, between its channels' bytes of the other two."""
        parts, first = [], 0
        for size, count, _ in self.groups:
            chosen, first = slice(first, first + size * count), first + size * count
            interleaved = weights[chosen].reshape(count, size, -1).transpose(0, 2, 1)
            columns = (before[chosen], interleaved.astype(np.uint8), after[chosen])
            parts.append(np.hstack([c.reshape(count, c.size // count) for c in columns]).ravel())
        return np.concatenate(parts)


def _dot(length: int, channels: int, step: int = 1) -> Dot:
    """Groups of four take more code and save more registers, which only a large layer repays."""
    return Dot(length, channels, 4 if channels >= 8 and length >= 16 else 2, step)


def _stream(dot: Dot, weights: Array, *around: Array) -> Array:
    """For as many calls of `dot`, one after another, as it takes to use up the weights."""
    weights = weights.reshape(-1, dot.length)
    tables = (weights, *(around or [np.empty((len(weights), 0), np.uint8)] * 2))
    calls = zip(*(np.split(table, len(weights) // dot.channels) for table in tables), strict=True)
    return np.concatenate([dot.pack(*call) for call in calls])


def dense_by_rows(cpu: Cpu, layer: Conv, traversal: Traversal) -> Iterable[KernelVariant]:
    dot = _dot(layer.weights[0, 0].size, layer.target.channels)
    args = {STREAM: _stream(dot, layer.weights.swapaxes(0, 1))} | Epilogue.general(layer).args
    params = dense_rows_params(layer, Epilogue.general(layer)) | {"dot": dot}
    code = AssemblyCode(
        "dense_rows_avr",
        params,
        args,
        functions=(dot,),
        takes=("count", "row", "sums"),
        far_args=(STREAM,),
        stack_slots=8,
    )
    cycles = traversal.height * dot.cycles + dot.channels * _GENERAL_FINISH_CYCLES
    return timed_variants(
        cpu,
        lambda: code,
        traversal.height,
        traversal.reads,
        method="assembly",
        cycles=cycles,
        flash=code.constant_bytes + 400,
    )


def variants(
    cpu: Cpu, layer: Filter, traversal: Traversal, shares_weights: bool
) -> Iterable[KernelVariant]:
    """Layers that share weights keep their scales apart from them, so that one copy serves all."""
    inputs, outputs, length = layer.source.channels, layer.target.channels, layer.weights[0].size
    dot, patch, rescale = _dot(length, outputs), length, layer.rescale
    if isinstance(layer, Depthwise):
        if 1 < inputs == outputs:
            dot = Dot(length, outputs, group=1, step=inputs, slides=True)
        else:
            dot = _dot(length, outputs // inputs, step=inputs)
        patch *= inputs
    sources = outputs // dot.channels

    epilogue = Epilogue.shared(layer) if shares_weights else Epilogue.general(layer)
    scales = None if shares_weights else bytewise(rescale, *layer.sum_range())
    if scales is None:
        sizes = (min(dot.channels, _WAITING), dot.channels % _WAITING)
        dots = {size: replace(dot, channels=size) for size in sizes if size}
        # Groups never straddle two calls, so the stream is the same as for one call.
        args = {STREAM: _stream(dot, layer.weights)} | epilogue.args
        cycles = sources * dot.cycles + outputs * _GENERAL_FINISH_CYCLES
    else:
        dot = replace(dot, clamp=Clamp(rescale.zero_point, rescale.low, rescale.high))
        dots = {dot.channels: dot}
        biases = layer.folded_bias.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :3]
        args = {STREAM: _stream(dot, layer.weights, biases, scales)}
        cycles = sources * dot.cycles

    params = {
        "window": WindowGeometry.of(layer),
        "epilogue": epilogue,
        "groups": channel_groups(dot.channels, _WAITING),
        "traversal": traversal,
        "dot": dot,
        "dots": dots,
        "sources": sources,
        "channel_bytes": np.size(args[STREAM]) // outputs,
    }
    code = AssemblyCode(
        "filter_avr",
        params,
        args,
        functions=tuple(dots.values()),
        takes=("count",) if traversal.kind == "flat" else ("count", "scratch"),
        far_args=(STREAM,),
        stack_slots=32,
    )
    scratch = 0 if traversal.kind == "flat" else patch
    cycles += scratch and scratch * _COPY_CYCLES + layer.y.size * _LINE_CYCLES
    cycles *= traversal.height * traversal.width
    return timed_variants(
        cpu,
        lambda: code,
        traversal.height,
        traversal.reads,
        method="assembly",
        cycles=cycles,
        flash=code.constant_bytes + 400,
        scratch=scratch,
    )
