"""Seeded random models: `parse(random_model(seed))`."""

import random

from tests.support import moving_steps, rare_steps  # noqa: F401 (they add to STEPS)
from tests.support.steps import STEPS, RandomBuilder
from tinykiln.model.graph import parse

#: The steps of ordinary convolutional networks, each as often as it is to be chosen.
COMMON = (
    *["conv", "depthwise"] * 3,
    *["pointwise", "pool", "add", "residual", "concatenate"] * 2,
    *["conv1d", "dense", "mul", "batch_norm", "pad", "mean", "activation", "softmax"],
)


def random_model(seed, *, length=6, size=12, channels=12, steps=None, extreme=0.05):
    """The bytes of a model of `length` steps, each of one to four layers.

    Its input has up to `size` rows and columns, and its layers up to about `channels` channels.
    `steps` names those to choose from: `COMMON`, some of `STEPS`, or by default all.
    """
    b = RandomBuilder(seed, extreme, size, channels)
    height, width = (b.between(1 if b.chance(0.2) else size // 2 + 1, size) for _ in range(2))
    x = b.input((1, height, width, b.pick([1, 3, b.some_channels(), b.some_channels()])))
    b.earlier.append(x)
    names = steps or (*COMMON, *COMMON, *sorted(STEPS))
    for _ in range(length):
        small = [tensor for tensor in b.earlier if tensor.size <= 4 * size * size * channels]
        if b.chance(0.15) or x not in small:
            x = b.pick(small or b.earlier[:1])
        x = b.as_image(STEPS[b.pick(names)](b, x))
        b.earlier.append(x)
    used = {tensor for node in b.nodes for tensor in node.inputs}
    made = [tensor for tensor in dict.fromkeys(b.earlier) if tensor not in b.inputs]
    outputs = [tensor for tensor in made if tensor not in used or b.chance(0.05)]
    return b.build(*(outputs or [b.relu(x)]), *b.edges)


def random_graph(seed):
    """A parsed model, whose length and sizes the seed picks too."""
    rng = random.Random(seed)
    model = random_model(
        seed,
        length=rng.choice([3, 6, 9]),
        size=rng.choice([7, 12, 20]),
        channels=rng.choice([6, 12, 24]),
        steps=rng.choice([COMMON, COMMON, None]),
        extreme=rng.choice([0.05, 0.3]),
    )
    return parse(model)
