"""The memory that TFLite Micro's kernels ask for, where it depends on a layer's shape.

The sizes are those of each kernel's `Prepare`, and of CMSIS-NN's `*_get_buffer_size` functions.
"""

from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import NamedTuple

from tinykiln.arithmetic import round_up
from tinykiln.model.graph.stored import StoredOperator, StoredTensor

_INT16 = 2
_INT32 = 4
_INT64 = 8
#: The bytes of the two structures of a real KISS FFT on a 64-bit target.
_KISS_FFT_HEADERS = 288
_HELIUM_VECTOR_BYTES = 16
#: Helium's kernels unroll this many windows at once with im2col, and the others two.
_HELIUM_WINDOWS = 4
#: Helium's depthwise kernel takes the channels in blocks of this many.
_HELIUM_DEPTHWISE_CHANNELS = 124
#: With more input channels than this, CMSIS-NN runs a transposed convolution as a plain one.
_REVERSED_CHANNELS = 16
#: The bytes of a `TfLiteEvalTensor` on a 64-bit target, which is also enough for a 32-bit one.
_EVAL_TENSOR = 24
#: The position of an LSTM's cell state among its inputs.
_LSTM_CELL = 19


class KernelBuild(Enum):
    """The kernels that TFLite Micro is built with. All but the first are CMSIS-NN's."""

    REFERENCE = auto()
    #: For a core without SIMD instructions.
    PLAIN = auto()
    #: For the DSP extension, compiled by GCC or by Arm Compiler 6.
    DSP = auto()
    DSP_ARMCLANG = auto()
    HELIUM = auto()

    @property
    def has_dsp(self) -> bool:
        return self in (KernelBuild.DSP, KernelBuild.DSP_ARMCLANG)


class KernelBuffers(NamedTuple):
    """The sizes of the buffers that one operator's kernel asks for, in the order that it asks."""

    #: These last as long as the interpreter does.
    persistent: tuple[int, ...] = ()
    #: These last only while the operator runs.
    scratch: tuple[int, ...] = ()


def buffers_of(operation: StoredOperator, build: KernelBuild) -> KernelBuffers:
    rule = _RULES.get(operation.kind)
    return rule(operation, build) if rule else KernelBuffers()


def _input(operation: StoredOperator, index: int) -> StoredTensor:
    operand = operation.inputs[index]
    assert operand is not None
    return operand


def _unless_empty(*sizes: int) -> tuple[int, ...]:
    return tuple(size for size in sizes if size > 0)


def _multipliers_and_shifts(channels: int) -> tuple[int, ...]:
    return (_INT32 * channels, _INT32 * channels)


def _kernel_sums(channels: int, build: KernelBuild) -> tuple[int, ...]:
    """Helium's kernels keep the sum of each channel's weights."""
    return (_INT32 * channels,) if build is KernelBuild.HELIUM else ()


def _unpacked_bytes(weights: StoredTensor) -> int:
    """The reference kernels unpack 4-bit weights to a byte each."""
    return weights.size if weights.type == "INT4" else 0


def _is_dilated(operation: StoredOperator) -> bool:
    vertical = operation.options.get("dilation_h_factor", 1)
    horizontal = operation.options.get("dilation_w_factor", 1)
    return bool(vertical != 1 or horizontal != 1)


def _im2col_bytes(window_values: int, build: KernelBuild) -> int:
    if build is KernelBuild.HELIUM:
        return _HELIUM_WINDOWS * round_up(window_values, _HELIUM_VECTOR_BYTES)
    # Two windows are widened to 16 bits, four values at a time.
    return 2 * _INT16 * round_up(window_values, 4)


def _pointwise_bytes(depth: int, build: KernelBuild) -> int:
    """Only with Arm Compiler 6 does a 1x1 convolution widen two pixels to 16 bits."""
    return 2 * _INT16 * depth if build is KernelBuild.DSP_ARMCLANG else 0


def _conv(operation: StoredOperator, build: KernelBuild) -> KernelBuffers:
    depth = _input(operation, 0).shape[-1]
    weights = _input(operation, 1)
    channels, height, width, group_depth = weights.shape
    if build is KernelBuild.REFERENCE:
        scratch = _unpacked_bytes(weights)
    elif height == width == 1 and group_depth == depth and not _is_dilated(operation):
        has_unit_stride = operation.options["stride_h"] == operation.options["stride_w"] == 1
        scratch = _pointwise_bytes(depth, build) if has_unit_stride else 0
    else:
        scratch = _im2col_bytes(height * width * depth, build)
    return KernelBuffers(_multipliers_and_shifts(channels), _unless_empty(scratch))


def _depthwise(operation: StoredOperator, build: KernelBuild) -> KernelBuffers:
    batches, *_, depth = _input(operation, 0).shape
    weights = _input(operation, 1)
    _, height, width, channels = weights.shape
    scratch = 0
    if build is KernelBuild.REFERENCE:
        scratch = _unpacked_bytes(weights)
    elif build is KernelBuild.HELIUM and depth == 1 and channels > 1 and weights.type != "INT4":
        # It runs as a plain convolution, on a transposed copy of the weights.
        scratch = _im2col_bytes(height * width, build) + weights.size
    elif depth == channels and batches == 1 and not _is_dilated(operation):
        if build is KernelBuild.HELIUM:
            scratch = _HELIUM_WINDOWS * _HELIUM_DEPTHWISE_CHANNELS * height * width
        elif weights.type == "INT4" or (build.has_dsp and (height, width) != (3, 3)):
            scratch = _INT16 * weights.size
    return KernelBuffers(_multipliers_and_shifts(channels), _unless_empty(scratch))


def _dense(operation: StoredOperator, build: KernelBuild) -> KernelBuffers:
    weights = _input(operation, 1)
    channels, depth = weights.shape[-2:]
    per_channel = len(weights.scales) > 1
    persistent = _multipliers_and_shifts(channels) if per_channel else ()
    if build is KernelBuild.REFERENCE:
        return KernelBuffers(persistent, _unless_empty(_unpacked_bytes(weights)))
    if weights.type == "INT4":
        return KernelBuffers(persistent)
    if len(operation.outputs[0].shape) > 2 and depth % 4 == 0:
        # It runs as a 1x1 convolution, which wants a multiplier and a shift for every channel.
        repeated = 0 if per_channel else sum(_multipliers_and_shifts(channels))
        return KernelBuffers(persistent, _unless_empty(repeated, _pointwise_bytes(depth, build)))
    return KernelBuffers(persistent + _kernel_sums(channels, build))


def _transposed_conv(operation: StoredOperator, build: KernelBuild) -> KernelBuffers:
    weights = _input(operation, 1)
    channels, height, width, depth = weights.shape
    stride_h = operation.options["stride_h"]
    stride_w = operation.options["stride_w"]
    persistent = _multipliers_and_shifts(channels)
    if build is KernelBuild.REFERENCE:
        accumulators = _INT32 * operation.outputs[0].size
        return KernelBuffers(persistent, (accumulators,))
    if max(stride_h, stride_w) <= 2 and depth > _REVERSED_CHANNELS:
        # The second buffer holds the weights in reverse.
        return KernelBuffers(
            persistent, (_im2col_bytes(height * width * depth, build), weights.size)
        )
    # CMSIS-NN sizes a row of accumulators with the vertical stride. The second buffer is empty.
    input_width = _input(operation, 2).shape[2]
    row = ((input_width - 1) * stride_w + max(width, stride_h)) * channels
    return KernelBuffers(persistent, (_INT32 * row * max(height, stride_h), 0))


def _average_pool(operation: StoredOperator, build: KernelBuild) -> KernelBuffers:
    if not build.has_dsp:
        return KernelBuffers()
    accumulators = _INT32 * _input(operation, 0).shape[-1]
    return KernelBuffers(scratch=(accumulators,))


def _max_or_min(operation: StoredOperator, _: KernelBuild) -> KernelBuffers:
    index = _INT32 * len(_input(operation, 0).shape)
    axes = _INT32 * _input(operation, 1).size
    return KernelBuffers(scratch=(index, axes))


def _sum_or_mean(operation: StoredOperator, build: KernelBuild) -> KernelBuffers:
    accumulators = _INT32 * operation.outputs[0].size
    return KernelBuffers(scratch=(accumulators, *_max_or_min(operation, build).scratch))


def _mirror_pad(operation: StoredOperator, _: KernelBuild) -> KernelBuffers:
    """It works out the strides of its input and of its output."""
    strides = _INT32 * len(_input(operation, 0).shape)
    return KernelBuffers(scratch=(strides, strides))


def _matmul(operation: StoredOperator, build: KernelBuild) -> KernelBuffers:
    """It wants the left operand as it is and the right one transposed, or else it copies them."""
    copied = []
    if operation.options.get("adj_x"):
        copied.append(_input(operation, 0))
    if not operation.options.get("adj_y"):
        copied.append(_input(operation, 1))
    persistent: list[int] = []
    for tensor in copied:
        length_and_shape = _INT32 * (1 + len(tensor.shape))
        persistent += [_EVAL_TENSOR, length_and_shape, tensor.size]
    return KernelBuffers(tuple(persistent), _kernel_sums(operation.outputs[0].shape[-1], build))


def _lstm(operation: StoredOperator, build: KernelBuild) -> KernelBuffers:
    cell = _input(operation, _LSTM_CELL).nbytes
    if build is KernelBuild.REFERENCE:
        return KernelBuffers(scratch=(cell, cell, cell, cell))
    # Each of the four gates has two sets of weights, and CMSIS-NN keeps the sums of both.
    sums = _INT32 * _input(operation, 1).shape[0]
    return KernelBuffers(persistent=(sums,) * 8, scratch=(cell, cell, cell))


def _svdf(operation: StoredOperator, build: KernelBuild) -> KernelBuffers:
    batches = _input(operation, 0).shape[0]
    filters = _input(operation, 1).shape[0]
    scratch = (_INT32 * batches * filters, _INT32 * operation.outputs[0].size)
    return KernelBuffers(_kernel_sums(filters, build), scratch)


def _real_fft(operation: StoredOperator, _: KernelBuild) -> KernelBuffers:
    """KISS FFT keeps two tables of twiddles and a work area, which take 5 bytes a sample."""
    samples = operation.options["fft_length"]
    return KernelBuffers((_KISS_FFT_HEADERS + 5 * samples,), scratch=(_INT16 * samples,))


def _filter_bank(operation: StoredOperator, _: KernelBuild) -> KernelBuffers:
    """It adds up one band more than it gives."""
    return KernelBuffers(persistent=(_INT64 * (operation.outputs[0].size + 1),))


def _spectral_subtraction(operation: StoredOperator, _: KernelBuild) -> KernelBuffers:
    noise_estimate = operation.outputs[0].nbytes
    return KernelBuffers(persistent=(noise_estimate,))


_RULES: Mapping[str, Callable[[StoredOperator, KernelBuild], KernelBuffers]] = {
    "AVERAGE_POOL_2D": _average_pool,
    "BATCH_MATMUL": _matmul,
    "CONV_2D": _conv,
    "CUSTOM SignalFilterBank": _filter_bank,
    "CUSTOM SignalFilterBankSpectralSubtraction": _spectral_subtraction,
    "CUSTOM SignalRfft": _real_fft,
    "DEPTHWISE_CONV_2D": _depthwise,
    "FULLY_CONNECTED": _dense,
    "MEAN": _sum_or_mean,
    "MIRROR_PAD": _mirror_pad,
    "REDUCE_MAX": _max_or_min,
    "REDUCE_MIN": _max_or_min,
    "SUM": _sum_or_mean,
    "SVDF": _svdf,
    "TRANSPOSE_CONV": _transposed_conv,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
}
