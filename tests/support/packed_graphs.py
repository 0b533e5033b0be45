"""Weights that can be packed, and seeded random models that have them."""

import math

import numpy as np

from tests.support.steps import STEPS, RandomBuilder
from tinykiln.model.graph import parse


def four_bits(rng, shape):
    return np.clip(rng.normal(0, 3, shape).round(), -8, 7)


def sparse(rng, shape, zero_share=0.9):
    return rng.integers(-127, 128, shape) * (rng.random(shape) >= zero_share)


def clustered(rng, shape, clusters=16):
    """As when the whole tensor has one scale."""
    return rng.choice(rng.choice(np.arange(-128, 128), clusters, replace=False), shape)


def clustered_then_scaled(rng, shape, clusters=16):
    """As when each channel is scaled by its largest weight, which is one of the clusters."""
    centroids = np.linspace(-1, 1, clusters) + rng.normal(0, 0.3 / clusters, clusters)
    weights = centroids[np.abs(rng.normal(0, 0.3, (*shape, 1)) - centroids).argmin(axis=-1)]
    largest = np.abs(weights).reshape(shape[0], -1).max(axis=1)
    return (weights.T * 127 / largest).T.round()


def clustered_by_channel(rng, shape, clusters=4):
    return np.stack([clustered(rng, shape[1:], clusters) for _ in range(shape[0])])


def sparse_and_clustered(rng, shape):
    return clustered_by_channel(rng, shape, 2) * (rng.random(shape) < 0.5)


class PackableBuilder(RandomBuilder):
    """Each layer has weights of one of the kinds above."""

    def parameters(self, x, shape, axis=0, **rest):
        rng = self.rng
        draw = self.pick(
            [
                *[lambda: four_bits(rng, shape)] * 3,
                lambda: rng.choice([-8, 7], shape),
                lambda: sparse(rng, shape, self.pick([0.5, 0.8, 0.9, 0.99])),
                lambda: clustered(rng, shape, self.pick([2, 5, 8, 16, 30, 64])),
                lambda: clustered_then_scaled(rng, shape, self.pick([4, 8, 16])),
                lambda: clustered_by_channel(rng, shape, self.pick([2, 4])),
                lambda: sparse_and_clustered(rng, shape),
            ]
        )
        weights = draw()
        self.int4 = weights.min() >= -8 and weights.max() <= 7 and self.chance(0.8)
        if self.int4 and len(shape) == 2:
            # TFLite Micro refuses an int4 Dense layer that has a scale for each channel.
            rest["per_channel"] = False
        return super().parameters(x, shape, axis, **{**rest, "weights": weights})


def random_packable_chain(seed, size=12, channels=16):
    """Filters one after another, which the planner may stream and overlap."""
    b = PackableBuilder(seed, 0.03, size, channels)
    x = b.input((1, b.between(6, size), b.between(1, size), b.some_channels()))
    for name in (*(b.pick(["conv", "depthwise", "pointwise"]) for _ in range(5)), "dense"):
        x = b.as_image(STEPS[name](b, x))
    return parse(b.build(x))


def random_packable_graph(seed, size=9, channels=20):
    """Several filters that each read the input, so that every one's bytes are outputs."""
    b = PackableBuilder(seed, 0.08, size, channels)
    shape = (b.between(3, size), b.pick([1, b.between(2, size), b.between(2, size)]))
    x = b.input((1, *shape, b.pick([b.between(1, channels), 4 * b.between(1, channels // 4)])))
    b.earlier.append(x)
    outputs = [STEPS[name](b, x) for name in ("conv", "conv", "pointwise", "depthwise", "conv1d")]
    outputs.append(b.depthwise(x, **b.some_window(x), **b.some_parameters()))
    # One Dense layer is narrow, so that it takes its input by rows, and the other is not.
    flat = b.flatten(x)
    most = max(math.prod(x.shape) // 8, 1)
    outputs.append(b.dense(flat, b.between(1, min(most, channels)), **b.some_parameters()))
    outputs.append(b.dense(flat, most + b.between(1, 9), **b.some_parameters()))
    return parse(b.build(*outputs))
