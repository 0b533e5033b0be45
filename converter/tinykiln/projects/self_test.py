"""One test vector that costs no table: inputs from a formula, and a checksum of the outputs."""

import math
import zlib
from typing import NamedTuple

import numpy as np

from tinykiln.conversion.samples import random_samples
from tinykiln.engines import Library
from tinykiln.model.graph import Array, Tensor
from tinykiln.model.reference import Reference
from tinykiln.rendering import render

_MIXERS = (0x9E3779B1, 0x85EBCA77)
#: Each vector that is tried covers the inputs' range divided by one of these.
_NARROWINGS = (1, 4, 16, 2, 8, 64)
#: Vectors are tried until the layers have made this many values, to keep large exports quick.
_EFFORT = 2_000_000
_ENOUGH_VALUES = 8


class _Noise(NamedTuple):
    """An input of `span` whole numbers from `low` on, times a power of two if it is a float."""

    tensor: Tensor
    seed: int
    low: int
    span: int
    step: float

    def values(self) -> Array:
        first, second = map(np.uint32, _MIXERS)
        x = np.arange(self.seed, self.seed + math.prod(self.tensor.shape), dtype=np.uint32) * first
        whole = self.low + (((x ^ x >> 15) * second >> 16) % self.span).astype(np.int64)
        return (whole * self.step).astype(self.tensor.dtype).reshape(self.tensor.shape)


def _noise(tensor: Tensor, typical: Array, seed: int, narrowing: int) -> _Noise:
    low, high, step = float(typical.min()), float(typical.max()), 1.0
    if tensor.dtype.kind == "f":
        step = 2.0 ** math.frexp(max(-low, high) / 256)[1]
    span = min(int((high - low) / step) // narrowing + 1, 1 << 15)
    return _Noise(tensor, seed, math.ceil((low + high) / step / 2 - span / 2), span, step)


def self_test(library: Library) -> str:
    """Saturated outputs would hide a fault, so this takes the vector whose outputs vary most."""
    graph = library.graph
    reference, typical = Reference(graph), next(random_samples(graph, 1, seed=0)).inputs
    enough = min(sum(math.prod(t.shape) for t in graph.outputs.values()), _ENOUGH_VALUES)
    trials, effort = [], 0
    for trial, narrowing in enumerate(_NARROWINGS):
        inputs = [
            _noise(tensor, typical[index], 1 + 1009 * (trial + 7 * index), narrowing)
            for index, tensor in enumerate(graph.inputs.values())
        ]
        reference.reset()
        values = reference.run([noise.values() for noise in inputs])
        outputs = [values[tensor] for tensor in graph.outputs.values()]
        variety = sum(len(np.setdiff1d(output, (-128, 127))) for output in outputs)
        trials.append((variety, inputs, zlib.crc32(b"".join(x.tobytes() for x in outputs))))
        effort += sum(value.size for value in values.values())
        if variety >= enough or effort > _EFFORT:
            break
    _, inputs, checksum = max(trials, key=lambda trial: trial[0])
    return render(
        "projects/model_self_test.c.j2",
        name=library.name,
        mixers=_MIXERS,
        inputs=inputs,
        outputs=graph.outputs.values(),
        checksum=checksum,
    )
