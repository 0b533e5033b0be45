"""Small trained models of many kinds, which int8 should not harm, and data for each.

`false_alarms.py` converts them. The data is generated, or comes with scikit-learn.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from numpy.random import Generator
from sklearn import datasets

from tinykiln.model.graph import Array

Data = tuple[Array, Array]

_SAMPLES = 600
_BATCH = 32
_STEPS = 400
_SIDE = 12
_GRID = 3

_CLASSES = "sparse_categorical_crossentropy"
_YES_OR_NO = "binary_crossentropy"
_LOGITS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
_YES_OR_NO_LOGITS = keras.losses.BinaryCrossentropy(from_logits=True)


@dataclass(frozen=True)
class ModelRecipe:
    name: str
    data: Data
    #: The layers of the model that is converted.
    body: list[Any]
    loss: Any
    #: Layers that follow the body in training only, such as an embedding's classifier.
    head: tuple[Any, ...] = ()

    def train(self) -> Any:
        inputs, targets = self.data
        model = keras.Sequential([keras.Input(inputs.shape[1:]), *self.body], name=self.name)
        whole = keras.Sequential([keras.Input(inputs.shape[1:]), model, *self.head])
        optimizer = keras.optimizers.Adam(0.01)
        optimizer.build(whole.trainable_variables)
        loss = keras.losses.get(self.loss)

        def step(batch: Any, wanted: Any) -> None:
            with tf.GradientTape() as tape:
                cost = tf.reduce_mean(loss(wanted, whole(batch, training=True)))
            optimizer.apply(tape.gradient(cost, whole.trainable_variables))

        # This is several times quicker than `fit` for models so small.
        compiled = tf.function(step, autograph=False)
        for picked in np.random.randint(len(inputs), size=(_STEPS, _BATCH)):
            compiled(inputs[picked].astype(np.float32), targets[picked].astype(np.float32))
        return model


def _standardized(values: Array) -> Array:
    return np.asarray((values - values.mean(axis=0)) / values.std(axis=0))


def _bundled(load: Callable[..., Data]) -> Data:
    features, labels = load(return_X_y=True)
    return _standardized(features), labels


def _blobs(rng: Generator, shares: list[float], distance: float) -> Data:
    labels = rng.choice(len(shares), _SAMPLES, p=shares)
    centres = distance * rng.normal(size=(len(shares), 8))
    return centres[labels] + rng.normal(size=(_SAMPLES, 8)), labels


def _waves(rng: Generator, length: int) -> Data:
    """Three channels of a noisy sine, whose frequency is the class."""
    labels = rng.integers(3, size=_SAMPLES)
    angles = 0.4 * (1 + labels[:, None, None]) * np.arange(length)[:, None]
    waves = np.sin(angles + rng.uniform(0, 2 * np.pi, (_SAMPLES, 1, 3)))
    return waves + rng.normal(0, 0.3, waves.shape), labels


def _squares(rng: Generator, side: int) -> tuple[Array, Array, Array]:
    """Images with one red or green square, their masks of classes, and the squares' corners."""
    images = rng.normal(0.2, 0.12, (_SAMPLES, _SIDE, _SIDE, 2))
    masks = np.zeros((_SAMPLES, _SIDE, _SIDE), int)
    corners = rng.integers(_SIDE - side + 1, size=(_SAMPLES, 2))
    for image, mask, (top, left) in zip(images, masks, corners, strict=True):
        colour = rng.integers(2)
        image[top : top + side, left : left + side, colour] += 0.6
        mask[top : top + side, left : left + side] = 1 + colour
    return images, masks, corners


def _cells(corners: Array) -> Array:
    """For each cell of a detector's grid: whether it holds the corner, and where in it."""
    cells = np.zeros((len(corners), _GRID, _GRID, 3))
    size = _SIDE // _GRID
    for grid, (top, left) in zip(cells, corners, strict=True):
        grid[top // size, left // size] = 1, top % size / size, left % size / size
    return cells


def _dense(*widths: int, last: str | None = None, inner: str = "relu") -> list[Any]:
    hidden = [layers.Dense(width, inner) for width in widths[:-1]]
    return [*hidden, layers.Dense(widths[-1], last)]


def _conv(filters: int, strides: int = 1) -> Any:
    return layers.Conv2D(filters, 3, strides, "same", activation="relu")


def _classifiers(rng: Generator) -> Iterator[ModelRecipe]:
    iris = _bundled(datasets.load_iris)
    cancer = _bundled(datasets.load_breast_cancer)
    wine = datasets.load_wine(return_X_y=True)
    yield ModelRecipe("iris", iris, _dense(8, 3, last="softmax"), _CLASSES)
    yield ModelRecipe("iris_logits", iris, _dense(8, 3, inner="tanh"), _LOGITS)
    yield ModelRecipe(
        "iris_30", (iris[0][::5], iris[1][::5]), _dense(8, 3, last="softmax"), _CLASSES
    )
    scaling = layers.Normalization(mean=wine[0].mean(axis=0), variance=wine[0].var(axis=0))
    yield ModelRecipe("wine_raw", wine, [scaling, *_dense(8, 3, last="softmax")], _CLASSES)
    one_column = cancer[0], cancer[1][:, None]
    yield ModelRecipe("cancer_sigmoid", one_column, _dense(8, 1, last="sigmoid"), _YES_OR_NO)
    yield ModelRecipe("cancer_logit", one_column, _dense(8, 1), _YES_OR_NO_LOGITS)
    overlapping = _blobs(rng, [0.2] * 5, 0.35)
    yield ModelRecipe("overlapping", overlapping, _dense(8, 5, last="softmax"), _CLASSES)
    imbalanced = _blobs(rng, [0.9, 0.08, 0.02], 1)
    yield ModelRecipe("imbalanced", imbalanced, _dense(8, 3, last="softmax"), _CLASSES)
    features, alarms = _blobs(rng, [0.97, 0.03], 1)
    yield ModelRecipe(
        "alarm", (features, alarms[:, None]), _dense(8, 1, last="sigmoid"), _YES_OR_NO
    )
    many = _blobs(rng, [1 / 40] * 40, 1.5)
    yield ModelRecipe("forty_classes", many, _dense(24, 40, last="softmax"), _CLASSES)
    tags = features, (features[:, :5] + rng.normal(0, 0.3, (_SAMPLES, 5)) > [0, 0, 1, 1, 1.5])
    yield ModelRecipe("multi_label", tags, _dense(16, 5, last="sigmoid"), _YES_OR_NO)
    yield ModelRecipe("multi_label_logits", tags, _dense(16, 5), _YES_OR_NO_LOGITS)


def _regressions(rng: Generator) -> Iterator[ModelRecipe]:
    features, progress = datasets.load_diabetes(return_X_y=True)
    diabetes = _standardized(features), progress[:, None]
    yield ModelRecipe("diabetes", diabetes, [*_dense(8, 1), layers.Rescaling(75, 150)], "mse")
    angles = rng.uniform(0, 2 * np.pi, (_SAMPLES, 1))
    yield ModelRecipe("sine", (angles, np.sin(angles)), _dense(16, 16, 1), "mse")
    x = rng.normal(size=(_SAMPLES, 6))
    mixed = np.tanh(x @ rng.normal(0, 0.4, (6, 3)))
    yield ModelRecipe("three_units", (x, mixed * [1, 3, 8]), _dense(16, 3), "mse")
    yield ModelRecipe(
        "room", (x, 21 + 3 * mixed[:, :1]), [*_dense(8, 1), layers.Rescaling(3, 21)], "mse"
    )
    yield ModelRecipe("share", (x, 0.3 + 0.15 * mixed[:, :1]), _dense(8, 1, last="sigmoid"), "mse")
    yield ModelRecipe("skewed", (x, np.exp(0.8 * x[:, :1])), _dense(16, 1), "mse")
    yield ModelRecipe("steering", (x, mixed), _dense(8, 3, last="tanh"), "mse")
    weak = x[:, :1] / 3 + rng.normal(size=(_SAMPLES, 1))
    yield ModelRecipe("noisy_targets", (x, weak), _dense(4, 1), "mse")


def _digits(rng: Generator) -> Iterator[ModelRecipe]:
    pixels, labels = datasets.load_digits(return_X_y=True)
    picked = rng.permutation(len(labels))[:_SAMPLES]
    flat = pixels[picked] / 16
    labels = labels[picked]
    images = flat.reshape(-1, 8, 8, 1)
    classify = (layers.Dense(10),)
    yield ModelRecipe("digits_dense", (flat, labels), _dense(24, 10, last="softmax"), _CLASSES)
    body = [_conv(6), layers.MaxPooling2D(), layers.Flatten(), layers.Dense(10, "softmax")]
    yield ModelRecipe("digits_conv", (images, labels), body, _CLASSES)
    body = [
        _conv(8, 2),
        layers.SeparableConv2D(16, 3, padding="same"),
        layers.BatchNormalization(momentum=0.9),
        layers.ReLU(6),
        layers.GlobalAveragePooling2D(),
        layers.Dense(10),
    ]
    yield ModelRecipe("digits_separable", (images, labels), body, _LOGITS)
    yield ModelRecipe("autoencoder", (flat, flat), _dense(16, 64), "mse")
    yield ModelRecipe(
        "autoencoder_sigmoid", (flat, flat), _dense(16, 64, last="sigmoid"), _YES_OR_NO
    )
    body = [layers.Rescaling(1 / 255), *_dense(16, 64), layers.Rescaling(255)]
    yield ModelRecipe("autoencoder_bytes", (255 * flat, 255 * flat), body, "mse")
    body = [_conv(6, 2), layers.UpSampling2D(), layers.Conv2D(1, 3, padding="same")]
    yield ModelRecipe("denoiser", (images + rng.normal(0, 0.1, images.shape), images), body, "mse")
    yield ModelRecipe("inpainting", (flat[:, :32], flat[:, 32:]), _dense(16, 32), "mse")
    yield ModelRecipe("embedding", (flat, labels), _dense(24, 16), _LOGITS, classify)
    classify = (layers.Dense(10),)
    yield ModelRecipe(
        "embedding_relu", (flat, labels), _dense(24, 32, last="relu"), _LOGITS, classify
    )
    body = [*_dense(24, 8), layers.UnitNormalization()]
    yield ModelRecipe("embedding_unit", (flat, labels), body, _LOGITS, (layers.Dense(10),))


def _sequences(rng: Generator) -> Iterator[ModelRecipe]:
    long = _waves(rng, 24)
    short = _waves(rng, 6)
    body = [layers.Conv1D(8, 5, activation="relu"), layers.GlobalAveragePooling1D()]
    yield ModelRecipe("conv1d", long, [*body, layers.Dense(3, "softmax")], _CLASSES)
    body = [layers.Conv1D(6, 3, dilation_rate=2, activation="relu"), layers.Flatten()]
    yield ModelRecipe("conv1d_logits", long, [*body, layers.Dense(3)], _LOGITS)
    for cell in (layers.LSTM, layers.GRU, layers.SimpleRNN):
        yield ModelRecipe(
            cell.__name__.lower(), short, [cell(8), layers.Dense(3, "softmax")], _CLASSES
        )
    past = long[0][:, :8]
    future = long[0][:, 8:10]
    body = [layers.Flatten(), *_dense(24, 6), layers.Reshape((2, 3))]
    yield ModelRecipe("forecast", (past, future), body, "mse")
    body = [layers.Conv1D(6, 3, padding="same", activation="relu"), layers.Dense(1, "sigmoid")]
    yield ModelRecipe("peaks", (long[0], long[0][..., :1] > 1.1), body, _YES_OR_NO)


def _scenes(rng: Generator) -> Iterator[ModelRecipe]:
    images, masks, corners = _squares(rng, 2)
    yield ModelRecipe("mask", (images, masks), [_conv(6), layers.Dense(3, "softmax")], _CLASSES)
    yield ModelRecipe("mask_logits", (images, masks), [_conv(6), layers.Dense(3)], _LOGITS)
    foreground = images, masks[..., None] > 0
    yield ModelRecipe(
        "mask_sigmoid", foreground, [_conv(6), layers.Dense(1, "sigmoid")], _YES_OR_NO
    )

    def backbone() -> list[Any]:
        return [_conv(6, 2), _conv(12, 2)]

    cells = _cells(corners)
    yield ModelRecipe(
        "detector", (images, cells), [*backbone(), layers.Dense(3, "sigmoid")], _YES_OR_NO
    )
    body = [*backbone(), layers.Dense(3), layers.Reshape((-1, 3)), layers.Permute((2, 1))]
    planes = cells.reshape(_SAMPLES, -1, 3).transpose(0, 2, 1)
    yield ModelRecipe("detector_logits", (images, planes), body, _YES_OR_NO_LOGITS)
    body = [*backbone(), layers.Flatten(), layers.Dense(2)]
    yield ModelRecipe("locator", (images, corners), body, "mse")


def recipes(seed: int) -> Iterator[ModelRecipe]:
    keras.utils.set_random_seed(seed)
    rng = np.random.default_rng(seed)
    for family in (_classifiers, _regressions, _digits, _sequences, _scenes):
        yield from family(rng)
