"""The layers that TensorFlow's Model Optimization Toolkit wraps around a model's own.

Those of pruning and clustering matter only in training, and are stripped. Those of
quantization-aware training hold the ranges that it learnt, and stay.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import tensorflow as tf

from tinykiln.conversion.installation import require

_WRAPPERS = re.compile(rb"QuantizeWrapper|QuantizeLayer|PruneLowMagnitude|ClusterWeights")


@contextmanager
def loadable(description: bytes) -> Iterator[None]:
    """Lets Keras load the wrappers, if the text that describes a model mentions any."""
    with ExitStack() as stack:
        if _WRAPPERS.search(description):
            toolkit = _toolkit()
            stack.enter_context(toolkit.quantization.keras.quantize_scope())
            stack.enter_context(toolkit.sparsity.keras.prune_scope())
            stack.enter_context(toolkit.clustering.keras.cluster_scope())
            for kind in ("QuantizeLayer", "QuantizeWrapper"):
                wrapper = require("tf_keras").utils.get_registered_object(kind)
                stack.enter_context(mock.patch.object(wrapper, "build_from_config", _build_inner))
        yield


def stripped(model: Any) -> Any:
    classes = {type(layer).__name__ for layer in model._flatten_layers()}
    if "PruneLowMagnitude" in classes:
        model = _toolkit().sparsity.keras.strip_pruning(model)
    if any(name.startswith("ClusterWeights") for name in classes):
        model = _toolkit().clustering.keras.strip_clustering(model)
    return model


def _toolkit() -> Any:
    require("tf_keras")
    return require("tensorflow_model_optimization")


def _build_inner(wrapper: Any, config: Mapping[str, Any]) -> None:
    """Builds in training's order. Keras's own order, for a `.keras` file, mixes up the weights."""
    inner = getattr(wrapper, "layer", None)
    if inner is None:
        return
    shape = config["input_shape"]
    has_several_inputs = isinstance(shape[0], list | tuple)
    if has_several_inputs:
        inner.build([tf.TensorShape(each) for each in shape])
    else:
        inner.build(tf.TensorShape(shape))
    inner.built = True
