"""Other ways to compute the Keras layers that TensorFlow's converter gets wrong.

Each takes a layer and the arguments of its `call`, and gives None to leave the layer as it is.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

#: The constants that define SELU.
_SELU_SCALE = 1.050701
_SELU_ALPHA = 1.6732632


class UnsupportedError(Exception):
    """Says why a layer cannot be converted, and what to use instead."""


def _upsampling(layer: Any, x: Any) -> Any:
    """Keras 3 repeats pixels with TILE, which TFLite Micro lacks."""
    if len(x.shape) == 3:
        column = tf.expand_dims(x, 2)
        return tf.squeeze(tf.image.resize(column, (x.shape[1] * layer.size, 1), "nearest"), 2)
    if (layer.interpolation, layer.data_format) != ("nearest", "channels_last"):
        return None
    return tf.image.resize(x, np.multiply(x.shape[1:3], layer.size), "nearest")


def _embedding(layer: Any, indices: Any) -> Any:
    """Keras 3 wraps negative indices round first, with operators that have no int8 form."""
    return tf.gather(layer.embeddings, tf.cast(indices, tf.int32))


def _argmax(operation: Any, x: Any) -> Any:
    """Keras 3 first looks for negative zeros, bit by bit."""
    if operation.axis is None or operation.keepdims:
        return None
    return tf.argmax(x, operation.axis, tf.int32)


def _elu(x: Any, alpha: float) -> Any:
    """TFLite Micro's ELU has an alpha of 1."""
    return tf.nn.relu(x) + alpha * tf.nn.elu(tf.minimum(x, 0))


def _softmax(layer: Any, x: Any, mask: Any = None) -> Any:
    """Over several axes, Keras takes exponentials and logarithms."""
    axes = sorted(axis % len(x.shape) for axis in tf.nest.flatten(layer.axis))
    if mask is not None or len(axes) < 2:
        return None
    order = [*(axis for axis in range(len(x.shape)) if axis not in axes), *axes]
    moved = tf.transpose(x, order)
    rows = tf.nn.softmax(tf.reshape(moved, [-1, math.prod(moved.shape[-len(axes) :])]))
    return tf.transpose(tf.reshape(rows, moved.shape), np.argsort(order))


def _time_distributed(layer: Any, x: Any, mask: Any = None, **_: Any) -> Any:
    """Keras 3 calls the inner layer once for each step, where one call on a batch will do."""
    if mask is not None or tf.nest.is_nested(x):
        return None
    result = layer.layer(tf.reshape(x, x.shape[1:]), training=False)
    return tf.nest.map_structure(lambda y: tf.reshape(y, [1, *y.shape]), result)


def _layer_normalization(layer: Any, x: Any, **_: Any) -> Any:
    """A variance has too wide a range for int8. L2_NORMALIZATION keeps it in 32 bits."""
    axes = [axis % len(x.shape) for axis in tf.nest.flatten(layer.axis)]
    if axes != [len(x.shape) - 1] or getattr(layer, "rms_scaling", False):
        return None
    depth = x.shape[-1]
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    # One more element adds epsilon to the variance.
    extra = tf.fill([*x.shape[:-1], 1], math.sqrt(depth * layer.epsilon))
    unit = tf.math.l2_normalize(tf.concat([centred, extra], -1), -1)[..., :depth]
    scaled = unit * (math.sqrt(depth) * tf.convert_to_tensor(layer.gamma if layer.scale else 1.0))
    return scaled + layer.beta if layer.center else scaled


def _convolutional_lstm(layer: Any, *_: Any, **__: Any) -> Any:
    raise UnsupportedError("has no int8 form; use TimeDistributed(Conv2D), then LSTM")


def _selu(x: Any) -> Any:
    return _SELU_SCALE * _elu(x, _SELU_ALPHA)


def _elu_layer(layer: Any, x: Any) -> Any:
    return None if layer.alpha == 1 else _elu(x, float(layer.alpha))


#: By the name of the function that a layer has as its `activation`.
ACTIVATIONS: Mapping[str, Callable[[Any], Any]] = {"selu": _selu}

#: By the name of the layer's class. Recurrent layers are in `recurrent`.
SUBSTITUTES: Mapping[str, Callable[..., Any]] = {
    "UpSampling1D": _upsampling,
    "UpSampling2D": _upsampling,
    "Argmax": _argmax,
    "ELU": _elu_layer,
    "Embedding": _embedding,
    "Softmax": _softmax,
    "TimeDistributed": _time_distributed,
    "LayerNormalization": _layer_normalization,
    **dict.fromkeys(("ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D"), _convolutional_lstm),
}
