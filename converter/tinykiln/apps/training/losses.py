"""What training minimizes, from a task's targets and the model's outputs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tinykiln.apps.zoo.quiet import keras, tf

#: Gives the mean loss of a batch, and the share of it that is classified rightly.
Loss = Callable[[Sequence[Any], Sequence[Any]], tuple[Any, Any]]

#: A box is a few values among thousands of empty slots.
_BOX_WEIGHT = 5.0


def classification(model: Any) -> Loss:
    logits = _last_activation(model) not in ("softmax", "sigmoid")

    def loss(targets: Sequence[Any], outputs: Sequence[Any]) -> tuple[Any, Any]:
        [labels], [scores] = targets, outputs
        if scores.shape[-1] == 1:
            losses = keras.losses.binary_crossentropy(labels[:, None], scores, logits)
            guesses = scores[:, 0] > (0 if logits else 0.5)
        else:
            losses = keras.losses.sparse_categorical_crossentropy(labels, scores, logits)
            guesses = tf.argmax(scores, -1)
        right = tf.cast(guesses, tf.float32) == labels
        return tf.reduce_mean(losses), tf.reduce_mean(tf.cast(right, tf.float32))

    return loss


def detection(targets: Sequence[Any], outputs: Sequence[Any]) -> tuple[Any, Any]:
    """Every slot learns whether it has a box. Only those that do learn the rest."""
    total = 0.0
    for target, output in zip(targets, outputs, strict=True):
        logits = tf.reshape(output, (-1, *target.shape[1:]))
        entropy = tf.nn.sigmoid_cross_entropy_with_logits(target, logits)
        errors = tf.concat([tf.sigmoid(logits[..., :2]), logits[..., 2:4]], -1) - target[..., :4]
        box = _BOX_WEIGHT * tf.reduce_sum(tf.abs(errors), -1) + tf.reduce_sum(entropy[..., 5:], -1)
        total += tf.reduce_mean(tf.reduce_sum(entropy[..., 4] + target[..., 4] * box, (1, 2, 3)))
    return total, 0.0


def _last_activation(model: Any) -> str:
    def names(layer: Any) -> Iterator[str]:
        for inner in getattr(layer, "layers", ()):
            yield from names(inner)
        if hasattr(layer, "activation") or type(layer).__name__ == "Softmax":
            yield getattr(getattr(layer, "activation", type(layer)), "__name__", "").lower()

    return [*names(model)][-1] if any(names(model)) else ""
