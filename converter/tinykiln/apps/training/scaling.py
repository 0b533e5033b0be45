"""Training on inputs of about 1, for a model that is to take them as they come.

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
    first, source = layers[0], model.inputs[0]._keras_history.operation
    # A convolution without a bias is normalized at once, and needs no help.
    plain = type(first) is keras.layers.Conv2D and first.use_bias
    alone = plain and all(node.operation is first for node in source._outbound_nodes)
    if not (alone and norms) or first.kernel_regularizer or first.kernel_constraint:
        yield step
        return
    # A power of two changes no result.
    span = 2.0 ** np.ceil(np.log2(max(float(np.abs(step(samples[:32])).max()), 1)))
    if any(norm.moving_mean.numpy().any() for norm in norms):
        # It has been trained, so it must start from what it has learnt.
        first.kernel.assign(first.kernel * span)
    try:
        yield step.then(Preprocessing((1 / span,)))
    finally:
        first.kernel.assign(first.kernel / span)
