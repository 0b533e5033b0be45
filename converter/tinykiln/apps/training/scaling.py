"""Trains on inputs that are scaled to about 1, and then folds that scale into the model.

Raw pixels make a convolution's outputs hundreds wide. A batch normalization further on then has
tiny gains for live channels and large ones for dead channels, and int8 gives them all one scale.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tinykiln.apps.zoo.quiet import keras
from tinykiln.conversion.samples import Preprocessing
from tinykiln.model.graph import Array


@contextmanager
def unit_inputs(model: Any, step: Preprocessing, samples: Array) -> Iterator[Preprocessing]:
    """Gives the preprocessing to train with. Its scale ends up in the first layer's weights."""
    layers = [each for each in model.layers if not isinstance(each, keras.layers.InputLayer)]
    norms = [each for each in layers if isinstance(each, keras.layers.BatchNormalization)]
    first = layers[0]
    if not norms or not _can_take_a_scale(first, model):
        yield step
        return
    # Scaling by a power of two is exact, so folding it into the weights changes no result.
    largest = float(np.abs(step(samples)).max())
    span = 2.0 ** np.ceil(np.log2(max(largest, 1)))
    is_trained = any(norm.moving_mean.numpy().any() for norm in norms)
    if is_trained:
        # It must start from what it has learnt.
        first.kernel.assign(first.kernel * span)
    try:
        yield step.then(Preprocessing((1 / span,)))
    finally:
        first.kernel.assign(first.kernel / span)


def _can_take_a_scale(layer: Any, model: Any) -> bool:
    """Whether a layer is a plain convolution, and the only one that reads the model's input."""
    # A convolution without a bias is normalized at once, and needs no help.
    if type(layer) is not keras.layers.Conv2D or not layer.use_bias:
        return False
    if layer.kernel_regularizer or layer.kernel_constraint:
        return False
    input_layer = model.inputs[0]._keras_history.operation
    return all(node.operation is layer for node in input_layer._outbound_nodes)
