"""The memory that TFLite Micro's kernels ask for, where it depends on a layer's shape.

The sizes are those of each kernel's `Prepare`, and of CMSIS-NN's `*_get_buffer_size` functions.
"""

from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import NamedTuple

from tinykiln.model.graph.stored import StoredOperator, StoredTensor

_WORD = 4
#: Helium's depthwise kernel gathers four windows of this many channels.
_HELIUM_CHANNELS = 124
#: With more input channels than this, CMSIS-NN runs a transposed convolution as a plain one.
_REVERSED_CHANNELS = 16


class Kernels(Enum):
    """The ways in which TFLite Micro is built."""

    REFERENCE = auto()
    #: CMSIS-NN: without SIMD, with the DSP extension, likewise by Arm Compiler 6, and with MVE.
    PLAIN = auto()
    DSP = auto()
    DSP_ARMCLANG = auto()
    HELIUM = auto()

    @property
    def has_dsp(self) -> bool:
        return self in (Kernels.DSP, Kernels.DSP_ARMCLANG)


class Buffers(NamedTuple):
    #: For as long as the interpreter lives.
    kept: tuple[int, ...] = ()
    #: While the operator runs, in the order that it asks for them.
    scratch: tuple[int, ...] = ()


def buffers_of(operation: StoredOperator, kernels: Kernels) -> Buffers:
    rule = _RULES.get(operation.kind)
    return rule(operation, kernels) if rule else Buffers()


def _input(operation: StoredOperator, index: int) -> StoredTensor:
    operand = operation.inputs[index]
    assert operand is not None
    return operand


def _some(*sizes: int) -> tuple[int, ...]:
    return tuple(filter(None, sizes))


def _multipliers(channels: int) -> tuple[int, ...]:
    return _WORD * channels, _WORD * channels


def _unpacked(weights: StoredTensor) -> int:
    return weights.size if weights.type == "INT4" else 0


def _dilated(operation: StoredOperator) -> bool:
    return any(operation.options.get(f"dilation_{axis}_factor", 1) != 1 for axis in "hw")


def _columns(values: int, kernels: Kernels) -> int:
    """Two windows widened to 16 bits, or for Helium four as they are, in whole vectors."""
    return 4 * (values + -values % (16 if kernels is Kernels.HELIUM else 4))


def _pointwise(depth: int, kernels: Kernels) -> int:
    return 4 * depth if kernels is Kernels.DSP_ARMCLANG else 0


def _conv(operation: StoredOperator, kernels: Kernels) -> Buffers:
    depth, weights = _input(operation, 0).shape[-1], _input(operation, 1)
    channels, height, width, group = weights.shape
    if kernels is Kernels.REFERENCE:
        scratch = _unpacked(weights)
    elif height == width == 1 and group == depth and not _dilated(operation):
        dense = operation.options["stride_h"] == operation.options["stride_w"] == 1
        scratch = _pointwise(depth, kernels) if dense else 0
    else:
        scratch = _columns(height * width * depth, kernels)
    return Buffers(_multipliers(channels), _some(scratch))


def _depthwise(operation: StoredOperator, kernels: Kernels) -> Buffers:
    batches, *_, depth = _input(operation, 0).shape
    weights = _input(operation, 1)
    _, height, width, channels = weights.shape
    scratch = 0
    if kernels is Kernels.REFERENCE:
        scratch = _unpacked(weights)
    elif kernels is Kernels.HELIUM and depth == 1 < channels:
        scratch = _columns(height * width, kernels) + weights.size
    elif depth == channels and batches == 1 and not _dilated(operation):
        if kernels is Kernels.HELIUM:
            scratch = 4 * _HELIUM_CHANNELS * height * width
        elif weights.type == "INT4" or (kernels.has_dsp and (height, width) != (3, 3)):
            scratch = 2 * weights.size
    return Buffers(_multipliers(channels), _some(scratch))


def _dense(operation: StoredOperator, kernels: Kernels) -> Buffers:
    weights = _input(operation, 1)
    channels, depth = weights.shape[-2:]
    kept = _multipliers(channels) if len(weights.scales) > 1 else ()
    if kernels is Kernels.REFERENCE or weights.type == "INT4":
        return Buffers(kept, _some(_unpacked(weights) if kernels is Kernels.REFERENCE else 0))
    if len(operation.outputs[0].shape) > 2 and depth % 4 == 0:
        # It runs as a convolution, which wants a multiplier and a shift for every channel.
        return Buffers(kept, _some(0 if kept else 2 * _WORD * channels, _pointwise(depth, kernels)))
    return Buffers(kept + _sums(channels, kernels))


def _sums(channels: int, kernels: Kernels) -> tuple[int, ...]:
    return (_WORD * channels,) if kernels is Kernels.HELIUM else ()


def _transposed_conv(operation: StoredOperator, kernels: Kernels) -> Buffers:
    weights, columns = _input(operation, 1), _input(operation, 2).shape[2]
    channels, height, width, depth = weights.shape
    down, across = operation.options["stride_h"], operation.options["stride_w"]
    if kernels is Kernels.REFERENCE:
        return Buffers(_multipliers(channels), (_WORD * operation.outputs[0].size,))
    if max(down, across) <= 2 and depth > _REVERSED_CHANNELS:
        scratch = _columns(height * width * depth, kernels), weights.size
    else:
        row = ((columns - 1) * across + max(width, down)) * channels
        scratch = _WORD * row * max(height, down), 0
    return Buffers(_multipliers(channels), scratch)


def _average_pool(operation: StoredOperator, kernels: Kernels) -> Buffers:
    return Buffers(scratch=(_WORD * _input(operation, 0).shape[-1],) if kernels.has_dsp else ())


def _extreme(operation: StoredOperator, _: Kernels) -> Buffers:
    rank, axes = len(_input(operation, 0).shape), _input(operation, 1).size
    return Buffers(scratch=(_WORD * rank, _WORD * axes))


def _sum(operation: StoredOperator, kernels: Kernels) -> Buffers:
    totals = _WORD * operation.outputs[0].size
    return Buffers(scratch=(totals, *_extreme(operation, kernels).scratch))


def _mirror_pad(operation: StoredOperator, _: Kernels) -> Buffers:
    return Buffers(scratch=(_WORD * len(_input(operation, 0).shape),) * 2)


def _matmul(operation: StoredOperator, kernels: Kernels) -> Buffers:
    """The left is wanted as it is and the right transposed; otherwise, there is a copy."""
    copied = [_input(operation, 0)] if operation.options.get("adj_x") else []
    copied += [] if operation.options.get("adj_y") else [_input(operation, 1)]
    # Each comes with an evaluation tensor and a shape.
    kept = tuple(size for each in copied for size in (24, _WORD * (1 + len(each.shape)), each.size))
    return Buffers(kept, _sums(operation.outputs[0].shape[-1], kernels))


def _lstm(operation: StoredOperator, kernels: Kernels) -> Buffers:
    units, cell = _input(operation, 1).shape[0], _input(operation, 19).nbytes
    if kernels is Kernels.REFERENCE:
        return Buffers(scratch=(cell,) * 4)
    return Buffers((_WORD * units,) * 8, (cell,) * 3)


def _svdf(operation: StoredOperator, kernels: Kernels) -> Buffers:
    batches, filters = _input(operation, 0).shape[0], _input(operation, 1).shape[0]
    scratch = _WORD * batches * filters, _WORD * operation.outputs[0].size
    return Buffers(_sums(filters, kernels), scratch)


_RULES: Mapping[str, Callable[[StoredOperator, Kernels], Buffers]] = {
    "AVERAGE_POOL_2D": _average_pool,
    "BATCH_MATMUL": _matmul,
    "CONV_2D": _conv,
    "DEPTHWISE_CONV_2D": _depthwise,
    "FULLY_CONNECTED": _dense,
    "MEAN": _sum,
    "MIRROR_PAD": _mirror_pad,
    "REDUCE_MAX": _extreme,
    "REDUCE_MIN": _extreme,
    "SUM": _sum,
    "SVDF": _svdf,
    "TRANSPOSE_CONV": _transposed_conv,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
}
