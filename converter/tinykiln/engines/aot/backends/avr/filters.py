"""Filters on AVR, a pixel at a time: im2col in C, and the products in assembly."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tinykiln.engines.aot.backends.avr import costs
from tinykiln.engines.aot.backends.avr.dot import Dot
from tinykiln.engines.aot.backends.portable.filters import dense_rows_params
from tinykiln.engines.aot.backends.portable.tiles import Clamp
from tinykiln.engines.aot.kernels import AssemblyCode, KernelVariant, Storage
from tinykiln.engines.aot.kernels.epilogue import Epilogue
from tinykiln.engines.aot.kernels.formats import Nibbles
from tinykiln.engines.aot.kernels.geometry import WindowGeometry, channel_groups
from tinykiln.engines.aot.kernels.requantize import bytewise
from tinykiln.engines.aot.kernels.traversal import Traversal
from tinykiln.model.graph import Array
from tinykiln.model.layers import Conv, Depthwise, Filter

#: The argument that holds a filter's weights. It alone may be larger than a C array.
STREAM = "stream"
#: How many 32-bit accumulators wait on the stack for an epilogue in C.
_BATCH = 4
#: About what each part of a kernel's C takes in flash.
_LOOP_BYTES = 40
_IM2COL_BYTES = 170
_PADDING_BYTES = 170
_C_EPILOGUE_BYTES = 330


def bias_bytes(layer: Filter) -> Array:
    """The low three bytes of each channel's bias."""
    return layer.folded_bias.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :3]


def _dot(length: int, channels: int, step: int = 1) -> Dot:
    """Groups of four take more code and save more registers, which only a large layer repays."""
    group = 4 if channels >= 8 and length >= 16 else 2
    return Dot(length, channels, group, step)


def _dot_for(layer: Filter) -> Dot:
    """With a depth multiplier, one call makes the outputs of one input channel. Else, all."""
    length = layer.weights[0].size
    inputs = layer.source.channels
    outputs = layer.target.channels
    if not isinstance(layer, Depthwise):
        return _dot(length, outputs)
    if inputs == outputs and inputs > 1:
        return Dot(length, outputs, group=1, step=inputs, slides=True)
    return _dot(length, outputs // inputs, step=inputs)


def _stream(dot: Dot, weights: Array, biases: Array, scales: Array) -> Array:
    """The streams of as many calls of `dot`, one after another, as use up the weights."""
    weights = weights.reshape(-1, dot.length)
    calls = [slice(first, first + dot.channels) for first in range(0, len(weights), dot.channels)]
    return np.concatenate([dot.pack(weights[call], biases[call], scales[call]) for call in calls])


def _stream_of_weights(dot: Dot, weights: Array) -> Array:
    nothing = np.empty((weights.size // dot.length, 0), np.uint8)
    return _stream(dot, weights, nothing, nothing)


def _storage(layer: Filter, dot: Dot) -> Storage | None:
    if not dot.nibbles:
        return None
    stored = layer.weights.size * dot.bytes_for_input(dot.channels) // dot.channels
    return Storage(Nibbles.description, layer.weights.size - stored)


def dense_by_rows(
    layer: Conv, traversal: Traversal, nibbles: bool = False
) -> Iterator[KernelVariant]:
    dot = replace(_dot(layer.weights[0, 0].size, layer.target.channels), nibbles=nibbles)
    epilogue = Epilogue.general(layer)
    row_bytes = dot.length * dot.bytes_for_input(dot.channels)
    code = AssemblyCode(
        "dense_rows_avr",
        {**dense_rows_params(layer, epilogue), "dot": dot, "row_weights": row_bytes},
        {STREAM: _stream_of_weights(dot, layer.weights.swapaxes(0, 1)), **epilogue.args},
        functions=(dot,),
        takes=("count", "row", "accumulators"),
        far_args=(STREAM,),
        stack_slots=8,
        layouts={STREAM: f"For each row of the input in turn. {dot.layout}"},
    )
    return costs.variants(
        lambda: code,
        traversal.height,
        traversal.reads,
        method="assembly, a row of inputs at a time, with the epilogue in C",
        work=costs.dense_by_rows(layer, dot),
        flash=code.constant_bytes + dot.code_bytes + _LOOP_BYTES + _C_EPILOGUE_BYTES,
        storage=_storage(layer, dot),
    )


def variants(
    layer: Filter, traversal: Traversal, shares_weights: bool, nibbles: bool = False
) -> Iterator[KernelVariant]:
    """Layers that share weights keep their scales apart from them, so that one copy serves all."""
    dot = replace(_dot_for(layer), nibbles=nibbles)
    window = WindowGeometry.of(layer)
    epilogue = Epilogue.shared(layer) if shares_weights else Epilogue.general(layer)
    scales = None if shares_weights else bytewise(layer.rescale, *layer.sum_range())
    groups = channel_groups(dot.channels, _BATCH)
    code_bytes = _LOOP_BYTES

    if scales is None:
        method = "assembly, a pixel at a time, with the epilogue in C"
        # A group never straddles two batches, so the stream is the same as for a single call.
        stream = _stream_of_weights(dot, layer.weights)
        args = {STREAM: stream, **epilogue.args}
        dots = {starts.step: replace(dot, channels=starts.step) for starts in groups}
        calls = {dots[starts.step]: len(starts) for starts in groups}
        code_bytes += _C_EPILOGUE_BYTES * len(groups)
    else:
        method = "assembly, a pixel at a time"
        dot = replace(dot, clamp=Clamp.of(layer.rescale))
        stream = _stream(dot, layer.weights, bias_bytes(layer), scales)
        args = {STREAM: stream}
        dots = {dot.channels: dot}
        calls = {dot: 1}

    scratch = 0
    if traversal.kind != "flat":
        scratch = window.patch_bytes
        code_bytes += _IM2COL_BYTES + (_PADDING_BYTES if layer.padded else 0)

    sources = layer.target.channels // dot.channels
    params = {
        "window": window,
        "epilogue": epilogue,
        "groups": groups,
        "traversal": traversal,
        "dot": dot,
        "dots": dots,
        "sources": sources,
    }
    code = AssemblyCode(
        "filter_avr",
        params,
        args,
        functions=tuple(dots.values()),
        takes=("count", "scratch") if scratch else ("count",),
        far_args=(STREAM,),
        stack_slots=32,
        layouts={STREAM: dot.layout},
    )
    return costs.variants(
        lambda: code,
        traversal.height,
        traversal.reads,
        method=method,
        work=costs.filter_by_pixels(layer, traversal, calls, sources, shares_weights),
        flash=code.constant_bytes + code_bytes + sum(each.code_bytes for each in calls),
        scratch=scratch,
        storage=_storage(layer, dot),
    )
