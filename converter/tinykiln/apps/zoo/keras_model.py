"""A blueprint as a Keras model.

An untrained model must take as much memory as a trained one. Keras's default initializers would
let the signal fade until the compiler found dead channels to drop, and would leave zeros and ones
for the converter to fold away. So weights keep the signal's size, and no offset starts neutral.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any

from tinykiln.apps.zoo.blueprint import LEAK, Blueprint, NetworkBlock
from tinykiln.apps.zoo.quiet import keras

layers = keras.layers
initializers = keras.initializers

#: Keras's 0.99 needs thousands of steps before a model scores in inference as it does in training.
_MOMENTUM = 0.9
_EPSILON = 1e-3
#: For a normalization that stands alone.
#: After a ReLU some channels are dead, and this bounds their gains, which share one int8 scale.
_LONE_EPSILON = 1e-2
_DROPOUT = 0.25
#: How far an offset or a gain starts from its neutral value.
_JITTER = 0.05
#: More than any network's initializers take, so that two seeds share none of their streams.
_STREAMS_PER_SEED = 10_000


def build(blueprint: Blueprint, name: str, seed: int) -> Any:
    seeds = count(seed * _STREAMS_PER_SEED + 1)
    values: dict[NetworkBlock, Any] = {}
    for block in blueprint.blocks:
        x = _operation(block, [values[each] for each in block.inputs], seeds)
        if block.norm:
            stands_alone = block.kind == "identity" and not block.activation
            x = layers.BatchNormalization(
                momentum=_MOMENTUM,
                epsilon=_LONE_EPSILON if stands_alone else _EPSILON,
                beta_initializer=_near(0, seeds),
                gamma_initializer=_near(1, seeds),
                name=f"{block.name}_norm",
            )(x)
        if block.activation == "leaky_relu":
            x = layers.LeakyReLU(LEAK, name=f"{block.name}_leaky")(x)
        elif block.activation and block.kind != "dense":
            x = layers.Activation(block.activation, name=f"{block.name}_{block.activation}")(x)
        values[block] = x
    outputs = [values[block] for block in blueprint.outputs]
    return keras.Model(
        values[blueprint.blocks[0]], outputs if len(outputs) > 1 else outputs[0], name=name
    )


def _near(value: float, seeds: Iterator[int]) -> Any:
    return initializers.RandomUniform(value - _JITTER, value + _JITTER, next(seeds))


def _operation(block: NetworkBlock, inputs: list[Any], seeds: Iterator[int]) -> Any:
    name = block.name
    window = (block.kernel, block.stride, block.padding)
    # A ReLU halves the variance.
    variance = (2 if block.activation in ("relu", "leaky_relu") else 1) / max(block.fan_in, 1)
    weights = initializers.RandomNormal(0, variance**0.5, next(seeds))
    common = {"name": name, "use_bias": block.bias, "bias_initializer": _near(0, seeds)}
    match block.kind:
        case "input":
            return keras.Input(block.shape, name=name)
        case "identity":
            return inputs[0]
        case "second_half":
            return inputs[0][:, :, :, block.channels :]
        case "add":
            return layers.Add(name=name)(inputs)
        case "concatenate":
            return layers.Concatenate(name=name)(inputs)
        case "conv":
            layer = layers.Conv2D(
                block.channels,
                *window,
                dilation_rate=(block.dilation, 1),
                kernel_initializer=weights,
                **common,
            )
        case "depthwise":
            layer = layers.DepthwiseConv2D(*window, depthwise_initializer=weights, **common)
        case "dense":
            activation = block.activation
            layer = layers.Dense(block.channels, activation, kernel_initializer=weights, **common)
        case "max_pool":
            layer = layers.MaxPooling2D(*window, name=name)
        case "average_pool":
            layer = layers.AveragePooling2D(*window, name=name)
        case "global_pool":
            layer = layers.GlobalAveragePooling2D(name=name)
        case "flatten":
            layer = layers.Flatten(name=name)
        case "reshape":
            layer = layers.Reshape(block.shape, name=name)
        case "dropout":
            layer = layers.Dropout(_DROPOUT, seed=next(seeds), name=name)
        case "upsample":
            layer = layers.UpSampling2D(name=name)
    return layer(inputs[0])
