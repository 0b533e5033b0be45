"""Quantization-aware training: the model learns with the roundings that the device will have.

The model's own weights are always rounded ones, so it is saved with no custom layers, and
conversion finds them on their grid and keeps them. Unrounded copies are kept beside it. They take
the optimizer's steps, most of which are too small to change a rounded weight.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from tinykiln.apps.options import TrainOptions
from tinykiln.apps.training.data import TrainingData
from tinykiln.apps.training.epoch import Epoch
from tinykiln.apps.training.loop import Trainer
from tinykiln.apps.zoo.quiet import keras, tf
from tinykiln.conversion.quantize.weights import grids, rounding
from tinykiln.conversion.samples import Preprocessing
from tinykiln.model.graph import Array

_LAYERS = keras.layers
_CONVOLUTIONS = (_LAYERS.Conv1D, _LAYERS.Conv2D)
_DEPTHWISE = (_LAYERS.DepthwiseConv1D, _LAYERS.DepthwiseConv2D)
_SEPARABLE = (_LAYERS.SeparableConv1D, _LAYERS.SeparableConv2D)
_TRANSPOSED = (_LAYERS.Conv1DTranspose, _LAYERS.Conv2DTranspose)
_CELLS = (_LAYERS.GRUCell, _LAYERS.SimpleRNNCell)
#: The layers whose one input is an int8 tensor on the device.
_WITH_ROUNDED_INPUT = (_LAYERS.Dense, *_CONVOLUTIONS, *_DEPTHWISE, *_SEPARABLE, *_TRANSPOSED)

#: The largest integer of a weight, by its bits. The range is symmetric, since a batch normalization
#: that is folded into the weights may change their sign.
_LARGEST = {4: grids.INT4_RANGE[1], 8: grids.INT8_RANGE[1]}
_INT8_STEPS = 255
_LEAST_STEP = 1e-20


class _TrainedKernel(NamedTuple):
    variable: Any
    #: The axes that count output channels, each of which has a scale of its own.
    channel_axes: tuple[int, ...]
    bits: int

    def rounded(self, values: Any) -> Any:
        rank = len(values.shape)
        others = [axis for axis in range(rank) if axis - rank not in self.channel_axes]
        reach = tf.reduce_max(tf.abs(values), axis=others, keepdims=True)
        step = tf.maximum(reach / _LARGEST[self.bits], _LEAST_STEP)
        return tf.round(values / step) * step

    def clipped(self) -> Array:
        """Its values, less the few large ones that would make all the steps of a channel coarse."""
        first_axes = range(len(self.channel_axes))
        values = np.moveaxis(self.variable.numpy(), self.channel_axes, first_axes)
        rows = values.reshape(np.prod(values.shape[: len(first_axes)]), -1)
        largest = _LARGEST[self.bits]
        reach = largest * rounding.clipped_scales(rows, np.ones(1), (-largest, largest))[:, None]
        values = np.clip(rows, -reach, reach).astype(values.dtype).reshape(values.shape)
        return np.asarray(np.moveaxis(values, first_axes, self.channel_axes))


class AwareTrainer(Trainer):
    """Trains a model whose weights have so many bits, and whose layers are given int8 values."""

    def __init__(
        self, model: Any, data: TrainingData, step: Preprocessing, options: TrainOptions, bits: int
    ) -> None:
        self._layers = list(model._flatten_layers())
        found = (kernel for layer in self._layers for kernel in _kernels(layer, bits))
        self._kernels = list({id(kernel.variable): kernel for kernel in found}.values())
        self._unrounded = [tf.Variable(kernel.clipped()) for kernel in self._kernels]
        self._round()
        super().__init__(model, data, step, options)
        self._state += self._unrounded

    def run(self) -> tuple[Epoch, ...]:
        with ExitStack() as stack:
            for layer in self._layers:
                if isinstance(layer, _WITH_ROUNDED_INPUT):
                    changes = {"call": _with_rounded_input(layer.call)}
                    stack.enter_context(mock.patch.dict(vars(layer), changes))
            return super().run()

    def _update(self, gradients: Sequence[Any]) -> None:
        """The gradients at the rounded weights move the unrounded ones."""
        for kernel, unrounded in zip(self._kernels, self._unrounded, strict=True):
            kernel.variable.assign(unrounded)
        super()._update(gradients)
        for kernel, unrounded in zip(self._kernels, self._unrounded, strict=True):
            unrounded.assign(kernel.variable.value)
        self._round()

    def _round(self) -> None:
        for kernel, unrounded in zip(self._kernels, self._unrounded, strict=True):
            kernel.variable.assign(kernel.rounded(unrounded))


def _kernels(layer: Any, bits: int) -> Iterator[_TrainedKernel]:
    """The layer's weights that get a scale for each channel. Some can only have 8 bits."""
    if not layer.built:
        return
    if isinstance(layer, _LAYERS.Dense):
        yield _TrainedKernel(layer.kernel, (-1,), bits)
    elif isinstance(layer, _CONVOLUTIONS):
        yield _TrainedKernel(layer.kernel, (-1,), bits if layer.groups == 1 else 8)
    elif isinstance(layer, _DEPTHWISE):
        yield _TrainedKernel(layer.kernel, (-2, -1), _depthwise_bits(layer, bits))
    elif isinstance(layer, _SEPARABLE):
        yield _TrainedKernel(layer.depthwise_kernel, (-2, -1), _depthwise_bits(layer, bits))
        yield _TrainedKernel(layer.pointwise_kernel, (-1,), bits)
    elif isinstance(layer, _TRANSPOSED):
        yield _TrainedKernel(layer.kernel, (-2,), 8)
    elif isinstance(layer, _CELLS):
        yield _TrainedKernel(layer.kernel, (-1,), bits)
        yield _TrainedKernel(layer.recurrent_kernel, (-1,), bits)


def _depthwise_bits(layer: Any, bits: int) -> int:
    is_plain = layer.depth_multiplier == 1 and max(layer.dilation_rate) == 1
    return bits if is_plain else 8


def _with_rounded_input(call: Callable[..., Any]) -> Callable[..., Any]:
    """The batch's range stands for the one that calibration will find."""

    def rounding_call(inputs: Any, *args: Any, **kwargs: Any) -> Any:
        span = tf.maximum(tf.reduce_max(inputs), 0) - tf.minimum(tf.reduce_min(inputs), 0)
        step = tf.maximum(span / _INT8_STEPS, _LEAST_STEP)
        # The gradient passes as if nothing had been rounded.
        error = tf.stop_gradient(tf.round(inputs / step) * step - inputs)
        return call(inputs + error, *args, **kwargs)

    return rounding_call
