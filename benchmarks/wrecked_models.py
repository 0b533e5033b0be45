"""Small models that int8 does wreck, or whose data cannot measure them, in many forms."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import layers
from numpy.random import Generator

from tinykiln.model.graph import Array

_SAMPLES = 400
_FEATURES = 6


@dataclass(frozen=True)
class Wreck:
    name: str
    model: Any
    inputs: Array
    targets: Array | None = None


def _dense(x: Any, weights: Array, bias: Array | float = 0.0, last: str | None = None) -> Any:
    layer = layers.Dense(weights.shape[1], last)
    y = layer(x)
    layer.set_weights([weights, np.zeros(weights.shape[1]) + bias])
    return y


def _joined_heads(rng: Generator) -> Iterator[Wreck]:
    """Boxes in pixels, and scores from 0 to 1, in one output."""
    samples = rng.normal(size=(_SAMPLES, 20, _FEATURES))

    def join(pixels: float, score_bias: float = 0.0) -> tuple[Any, Any]:
        x = keras.Input(samples.shape[1:])
        boxes = _dense(x, rng.normal(size=(_FEATURES, 4)), last="sigmoid")
        scores = _dense(x, rng.normal(0, 0.6, (_FEATURES, 2)), score_bias, "sigmoid")
        return x, layers.Concatenate()([layers.Rescaling(pixels)(boxes), scores])

    yield Wreck("joined", keras.Model(*join(320)), samples)
    yield Wreck("joined_96", keras.Model(*join(96)), samples)
    yield Wreck("joined_rare_scores", keras.Model(*join(320, -5)), samples)
    x, y = join(640)
    yield Wreck("joined_in_rows", keras.Model(x, layers.Permute((2, 1))(y)), samples)
    yield Wreck("joined_flat", keras.Model(x, layers.Flatten()(y)), samples)
    yield Wreck("joined_second_output", keras.Model(x, [layers.Dense(2)(x), y]), samples)


def _regressions(rng: Generator) -> Iterator[Wreck]:
    samples = rng.normal(size=(_SAMPLES, _FEATURES))
    x = keras.Input((_FEATURES,))

    def linear(spreads: list[float], means: Array | float = 0.0) -> Any:
        weights = rng.normal(size=(_FEATURES, len(spreads)))
        return _dense(x, weights / np.linalg.norm(weights, axis=0) * spreads, means)

    model = keras.Model(x, linear([0.5], 1013))
    yield Wreck("offset", model, samples)
    yield Wreck("offset_with_targets", model, samples, np.asarray(model(samples)))
    yield Wreck("offset_12_samples", model, samples[:12])
    yield Wreck("offset_under_one", keras.Model(x, linear([0.0005], 0.98)), samples)
    yield Wreck("offset_forecast", keras.Model(x, linear([0.3] * 24, 290)), samples)
    yield Wreck("offset_column", keras.Model(x, linear([99, 0.2], np.array([0, 400]))), samples)
    rescaled = layers.Rescaling(1, 1013)(layers.Dense(1, "tanh")(x))
    yield Wreck("offset_by_rescaling", keras.Model(x, rescaled), samples)
    yield Wreck("mixed_units", keras.Model(x, linear([300, 1, 50])), samples)
    yield Wreck("tiny_unit", keras.Model(x, linear([5, 0.0001])), samples)
    yield Wreck("one_of_35", keras.Model(x, linear([60] * 34 + [0.2])), samples)
    grid = layers.Reshape((2, 3))(linear([50, 50, 50, 50, 0.1, 50]))
    yield Wreck("one_in_a_grid", keras.Model(x, grid), samples)
    mixed = samples * [1000, 1, 1, 1, 1, 1]
    yield Wreck("mixed_autoencoder", keras.Model(x, _dense(x, np.eye(_FEATURES))), mixed)


def _rare_decisions(rng: Generator) -> Iterator[Wreck]:
    """The feature that decides is lost beside a far larger one, and it seldom says yes."""

    def samples(*shape: int) -> Array:
        values = rng.random((_SAMPLES, *shape, 2)) * [1000, 0.2]
        values[..., 1] += rng.random(values.shape[:-1]) < 0.03
        return np.asarray(values)

    for name, shape in (("alarm", ()), ("mask", (6, 6))):
        x = keras.Input((*shape, 2))
        for last in ("sigmoid", None):
            y = _dense(x, np.array([[0], [10.0]]), -6, last)
            yield Wreck(f"{name}_one_{last or 'logit'}", keras.Model(x, y), samples(*shape))
        for last in ("softmax", None):
            y = _dense(x, np.array([[0, 0], [-5, 5.0]]), np.array([3, -3]), last)
            yield Wreck(f"{name}_{last or 'logits'}", keras.Model(x, y), samples(*shape))
    x = keras.Input((2,))
    y = _dense(x, np.array([[0.01, -0.01, 0], [0, 0, 10]]), np.array([-5, 3, -6]), "sigmoid")
    yield Wreck("rare_label", keras.Model(x, y), samples())


def _classifiers(rng: Generator) -> Iterator[Wreck]:
    labels = np.arange(_SAMPLES) * 4 // _SAMPLES
    samples = np.eye(4, _FEATURES)[labels] + rng.normal(0, 0.15, (_SAMPLES, _FEATURES))
    x = keras.Input((_FEATURES,))
    weights = np.eye(_FEATURES, 4)
    close = keras.Model(x, _dense(x, 0.004 * weights, last="softmax"))
    yield Wreck("close_margins", close, samples, labels)
    yield Wreck("close_margins_unlabelled", close, samples)
    yield Wreck("close_logits", keras.Model(x, _dense(x, 0.02 * weights, 30)), samples, labels)
    y = _dense(x, 0.004 * weights[:, :1], -0.002, "sigmoid")
    yield Wreck("close_sigmoid", keras.Model(x, y), samples, labels == 0)
    y = _dense(x, 0.004 * weights, -0.002, "sigmoid")
    yield Wreck("close_multi_label", keras.Model(x, y), samples, samples[:, :4] > 0.5)

    sound = keras.Model(x, _dense(x, 8 * weights, last="softmax"))
    yield Wreck("first_rows", sound, samples[:100], labels[:100])
    yield Wreck("first_rows_unlabelled", sound, samples[:100])
    yield Wreck("first_12_rows", sound, samples[:12], labels[:12])
    yield Wreck("last_class_left_out", sound, samples[:300])
    logits = keras.Model(x, _dense(x, 8 * weights))
    yield Wreck("first_rows_logits", logits, samples[:200], labels[:200])
    sigmoid = keras.Model(x, _dense(x, 12 * weights[:, :1], -6, "sigmoid"))
    yield Wreck("only_negatives", sigmoid, samples[100:])


def wrecks(seed: int) -> Iterator[Wreck]:
    keras.utils.set_random_seed(seed)
    rng = np.random.default_rng(seed)
    for family in (_joined_heads, _regressions, _rare_decisions, _classifiers):
        yield from family(rng)
