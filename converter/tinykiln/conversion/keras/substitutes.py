"""Other ways to compute the Keras layers that TensorFlow's converter gets wrong.

Each takes a layer and the arguments of its `call`, and gives None to leave the layer as it is.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

#: Marks the steps of an unrolled layer in tensor names.
STEP = "tkstep"
#: A TensorFlow operator that the converter passes through, and that stands for a fused LSTM.
LSTM_PLACEHOLDER = "BlockLSTMV2"


class UnsupportedError(Exception):
    """Says why a layer cannot be converted, and what to use instead."""


def _upsampling(layer: Any, x: Any) -> Any:
    """Keras 3 repeats pixels with TILE, which TFLite Micro lacks."""
    if len(x.shape) == 3:
        return tf.squeeze(
            tf.image.resize(tf.expand_dims(x, 2), (x.shape[1] * layer.size, 1), "nearest"), 2
        )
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


def _recurrent(layer: Any, x: Any, initial_state: Any = None, mask: Any = None, **_: Any) -> Any:
    """The converter makes loops that TFLite Micro cannot run, or crashes."""
    if isinstance(x, list | tuple):
        x, *initial_state = x
    states = [each for each in tf.nest.flatten(initial_state) if each is not None]
    if any(each is not None for each in tf.nest.flatten(mask)):
        raise UnsupportedError("is masked; remove Masking or mask_zero, and pad the sequences")
    if getattr(layer, "time_major", False):
        raise UnsupportedError("is time-major; use time_major=False")
    if layer.go_backwards:
        x = tf.reverse(x, [1])
    if _is_plain_lstm(layer.cell) and not states and not layer.return_state:
        return _fused_lstm(layer, x)
    if layer.stateful:
        raise UnsupportedError(
            "is stateful; use a plain LSTM, or carry the state with initial_state and return_state"
        )
    return _unrolled(layer, x, states)


def _is_plain_lstm(cell: Any) -> bool:
    functions = (getattr(cell, name, None) for name in ("activation", "recurrent_activation"))
    names = [getattr(function, "__name__", "") for function in functions]
    return type(cell).__name__ == "LSTMCell" and names == ["tanh", "sigmoid"]


def _fused_lstm(layer: Any, x: Any) -> Any:
    cell, steps, zeros = layer.cell, x.shape[1], tf.zeros([layer.cell.units])
    outputs = tf.raw_ops.BlockLSTMV2(
        seq_len_max=tf.constant(steps, tf.int64),
        x=tf.reshape(x, [steps, 1, -1]),
        cs_prev=zeros[None],
        h_prev=zeros[None],
        w=tf.concat([cell.kernel, cell.recurrent_kernel], 0),
        b=cell.bias if cell.use_bias else tf.zeros([4 * cell.units]),
        wci=zeros,
        wcf=zeros,
        wco=zeros,
    ).h
    return tf.reshape(outputs, [1, steps, -1]) if layer.return_sequences else outputs[-1]


def _gru_cell(cell: Any) -> Callable[[Any, Any], tuple[Any, Any]]:
    """Keras's own step takes a third more operators, most of them to slice its products."""
    biases = np.zeros((2, 3 * cell.units), np.float32)
    with tf.init_scope():
        if cell.use_bias:
            biases[: 1 + cell.reset_after] = cell.bias.numpy()
        matrices = cell.kernel.numpy(), cell.recurrent_kernel.numpy()
    parts = slice(2 * cell.units), slice(2 * cell.units, None)
    fed, recurrent = (
        [(tf.constant(matrix[:, part]), tf.constant(bias[part])) for part in parts]
        for matrix, bias in zip(matrices, biases, strict=True)
    )

    def dense(x: Any, weights: tuple[Any, Any]) -> Any:
        return tf.matmul(x, weights[0]) + weights[1]

    def step(x: Any, states: Any) -> tuple[Any, Any]:
        [h] = states
        gates = cell.recurrent_activation(dense(x, fed[0]) + dense(h, recurrent[0]))
        update, reset = tf.split(gates, 2, axis=1)
        kept = (
            reset * dense(h, recurrent[1]) if cell.reset_after else dense(reset * h, recurrent[1])
        )
        candidate = cell.activation(dense(x, fed[1]) + kept)
        h = candidate + update * (h - candidate)
        return h, [h]

    return step


def _unrolled(layer: Any, x: Any, states: Any) -> Any:
    sizes = layer.cell.state_size
    cell = _gru_cell(layer.cell) if type(layer.cell).__name__ == "GRUCell" else layer.cell
    sizes = list(sizes) if tf.nest.is_nested(sizes) else [sizes]
    zeros = [tf.zeros([1, size]) for size in tf.nest.flatten(sizes)]
    states, outputs = tf.nest.pack_sequence_as(sizes, states or zeros), []
    for step, values in enumerate(tf.unstack(x, axis=1)):
        with tf.name_scope(f"{STEP}{step}"):
            output, states = cell(values, states)
        states = list(states) if tf.nest.is_nested(states) else [states]
        outputs.append(output)
    result = tf.stack(outputs, 1) if layer.return_sequences else outputs[-1]
    return [result, *states] if layer.return_state else result


def _convolutional_lstm(layer: Any, *_: Any, **__: Any) -> Any:
    raise UnsupportedError("has no int8 form; use TimeDistributed(Conv2D), then LSTM")


#: By the name of the function that a layer has as its `activation`.
ACTIVATIONS: Mapping[str, Callable[[Any], Any]] = {"selu": lambda x: 1.050701 * _elu(x, 1.6732632)}

SUBSTITUTES: Mapping[str, Callable[..., Any]] = {
    "UpSampling1D": _upsampling,
    "UpSampling2D": _upsampling,
    "Argmax": _argmax,
    "ELU": lambda layer, x: None if layer.alpha == 1 else _elu(x, float(layer.alpha)),
    "Embedding": _embedding,
    "Softmax": _softmax,
    "TimeDistributed": _time_distributed,
    "LayerNormalization": _layer_normalization,
    **dict.fromkeys(("RNN", "LSTM", "GRU", "SimpleRNN"), _recurrent),
    **dict.fromkeys(("ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D"), _convolutional_lstm),
}
