"""What training minimizes, from a task's targets and the model's outputs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tinykiln.apps.decisions.boxes import CENTRE, FIRST_CLASS, OBJECTNESS, SIZE
from tinykiln.apps.zoo.quiet import keras, tf

#: Gives the mean loss of a batch, and the share of it that is classified rightly.
Loss = Callable[[Sequence[Any], Sequence[Any]], tuple[Any, Any]]

#: The few values that place a box would otherwise be outweighed by thousands of empty slots.
_BOX_WEIGHT = 5.0


def classification(model: Any) -> Loss:
    activations = list(_activations(model))
    from_logits = not activations or activations[-1] not in ("softmax", "sigmoid")

    def loss(targets: Sequence[Any], outputs: Sequence[Any]) -> tuple[Any, Any]:
        [labels] = targets
        [scores] = outputs
        if scores.shape[-1] == 1:
            losses = keras.losses.binary_crossentropy(labels[:, None], scores, from_logits)
            predictions = scores[:, 0] > (0 if from_logits else 0.5)
        else:
            losses = keras.losses.sparse_categorical_crossentropy(labels, scores, from_logits)
            predictions = tf.argmax(scores, -1)
        right = tf.cast(predictions, tf.float32) == labels
        return tf.reduce_mean(losses), tf.reduce_mean(tf.cast(right, tf.float32))

    return loss


def detection(targets: Sequence[Any], outputs: Sequence[Any]) -> tuple[Any, Any]:
    """Every slot learns whether it has a box. Only those that do learn its place and class."""
    total = 0.0
    for target, output in zip(targets, outputs, strict=True):
        logits = tf.reshape(output, (-1, *target.shape[1:]))
        entropy = tf.nn.sigmoid_cross_entropy_with_logits(target, logits)
        place = tf.concat([tf.sigmoid(logits[..., CENTRE]), logits[..., SIZE]], -1)
        place_loss = tf.reduce_sum(tf.abs(place - target[..., :OBJECTNESS]), -1)
        class_loss = tf.reduce_sum(entropy[..., FIRST_CLASS:], -1)
        has_box = target[..., OBJECTNESS]
        slot_loss = entropy[..., OBJECTNESS] + has_box * (_BOX_WEIGHT * place_loss + class_loss)
        total += tf.reduce_mean(tf.reduce_sum(slot_loss, (1, 2, 3)))
    return total, 0.0


def _activations(layer: Any) -> Iterator[str]:
    """The name of each activation in a layer or a model, in order."""
    for inner in getattr(layer, "layers", ()):
        yield from _activations(inner)
    if hasattr(layer, "activation"):
        yield getattr(layer.activation, "__name__", "").lower()
    elif isinstance(layer, keras.layers.Softmax):
        yield "softmax"
