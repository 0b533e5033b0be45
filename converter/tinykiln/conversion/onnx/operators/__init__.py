"""A function for each ONNX operator, which registers itself with `operation.maps`."""

from tinykiln.conversion.onnx.operators import (
    activations,
    arithmetic,
    convolution,
    dense,
    moves,
    normalization,
    pooling,
    quantized,
    recurrent,
    reductions,
    resize,
    views,
)

__all__ = [
    "activations",
    "arithmetic",
    "convolution",
    "dense",
    "moves",
    "normalization",
    "pooling",
    "quantized",
    "recurrent",
    "reductions",
    "resize",
    "views",
]
