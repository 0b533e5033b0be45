"""The self-test of an exported library. It needs no table: a formula makes the inputs, and
a checksum stands for the outputs.
"""

import math
import zlib
from typing import NamedTuple

import numpy as np

from tinykiln.conversion.samples import random_samples
from tinykiln.engines import Library, Pushing
from tinykiln.engines.reference import LibraryReference
from tinykiln.model.graph import Array, Tensor
from tinykiln.rendering import render

#: Odd multipliers that scramble a counter. The C of the self-test makes the same inputs with them.
_MIXERS = (0x9E3779B1, 0x85EBCA77)
#: Each vector that is tried covers the inputs' range divided by one of these.
_NARROWINGS = (1, 4, 16, 2, 8, 64)
#: Vectors are tried until the layers have made this many values, to keep large exports quick.
_EFFORT = 2_000_000
#: A vector will do once its outputs have this many different values that are not saturated.
_ENOUGH_VALUES = 8
#: The C takes an input's span as a 16-bit number.
_WIDEST_SPAN = 1 << 15
#: A float input takes about this many values on each side of zero.
_FLOAT_LEVELS = 256
#: The counters of successive trials start this far apart, and those of inputs seven times as far.
_TRIAL_STRIDE = 1009
_INPUT_STRIDE = 7 * _TRIAL_STRIDE


class _Noise(NamedTuple):
    """An input of `span` whole numbers from `low` on, times a power of two if it is a float."""

    tensor: Tensor
    seed: int
    low: int
    span: int
    step: float

    def values(self) -> Array:
        first, second = map(np.uint32, _MIXERS)
        counter = np.arange(self.seed, self.seed + math.prod(self.tensor.shape), dtype=np.uint32)
        mixed = counter * first
        mixed = (mixed ^ (mixed >> 15)) * second
        whole = self.low + ((mixed >> 16) % self.span).astype(np.int64)
        return (whole * self.step).astype(self.tensor.dtype).reshape(self.tensor.shape)


class _TestVector(NamedTuple):
    """One vector, and what the reference makes of it."""

    inputs: list[_Noise]
    checksum: int
    #: How many different values the outputs have, leaving out those that are saturated. If a
    #: window has fewer, it is that number.
    variety: int
    #: How many values all the layers made.
    effort: int


def _noise(tensor: Tensor, typical: Array, seed: int, narrowing: int) -> _Noise:
    """Noise around the middle of the typical values, over their range divided by `narrowing`."""
    low = float(typical.min())
    high = float(typical.max())
    step = 1.0
    if tensor.dtype.kind == "f":
        # A power of two, so that C and NumPy multiply by it exactly.
        _, exponent = math.frexp(max(-low, high) / _FLOAT_LEVELS)
        step = 2.0**exponent
    span = min(int((high - low) / step) // narrowing + 1, _WIDEST_SPAN)
    middle = (low + high) / step / 2
    return _Noise(tensor, seed, math.ceil(middle - span / 2), span, step)


def _pushes(pushing: Pushing) -> list[int]:
    """How many raw values come before each invoke. A second one shows that a window slides."""
    counts = [pushing.values_before_invoke(first=True)]
    if pushing.has_window and pushing.stride <= pushing.rows:
        counts.append(pushing.values_before_invoke(first=False))
    return counts


def _window_of(library: Library) -> Tensor | None:
    """A window outlasts the invoke, so the checksum covers the front end's own rows too."""
    pushing = library.pushing
    if pushing is None or not pushing.has_window:
        return None
    return list(library.graph.inputs.values())[pushing.input]


def _variety(values: Array) -> int:
    return len(np.setdiff1d(values, (-128, 127)))


def _try(reference: LibraryReference, library: Library, inputs: list[_Noise]) -> _TestVector:
    reference.reset()
    arrays = [noise.values() for noise in inputs]
    if library.pushing:
        ends = np.cumsum(_pushes(library.pushing))
        parts = np.split(arrays[library.pushing.input], ends[:-1])
        values = [reference.run(arrays, raw) for raw in parts][-1]
    else:
        values = reference.run(arrays)
    outputs = [values[tensor] for tensor in library.graph.outputs.values()]
    window = _window_of(library)
    checked = [*outputs, values[window]] if window else outputs
    variety = sum(map(_variety, outputs))
    if window:
        variety = min(variety, _variety(values[window]))
    return _TestVector(
        inputs,
        checksum=zlib.crc32(b"".join(array.tobytes() for array in checked)),
        variety=variety,
        effort=sum(value.size for value in values.values()),
    )


def self_test(library: Library) -> str:
    """Saturated outputs would hide a fault, so this takes the vector whose outputs vary most."""
    graph = library.graph
    pushing = library.pushing
    reference = LibraryReference(library)
    sample = next(random_samples(graph, 1, seed=0))
    tensors = list(graph.inputs.values())
    typical = list(sample.inputs)
    if pushing:
        # The noise stands for raw values, in place of the input that they fill.
        tensors[pushing.input] = Tensor("raw", (sum(_pushes(pushing)),), pushing.raw)
        if sample.raw is not None:
            typical[pushing.input] = sample.raw
    output_values = sum(math.prod(tensor.shape) for tensor in graph.outputs.values())
    enough = min(output_values, _ENOUGH_VALUES)
    trials: list[_TestVector] = []
    for number, narrowing in enumerate(_NARROWINGS):
        inputs = []
        for index, tensor in enumerate(tensors):
            seed = 1 + number * _TRIAL_STRIDE + index * _INPUT_STRIDE
            inputs.append(_noise(tensor, typical[index], seed, narrowing))
        trials.append(_try(reference, library, inputs))
        if trials[-1].variety >= enough or sum(trial.effort for trial in trials) > _EFFORT:
            break
    best = max(trials, key=lambda trial: trial.variety)
    return render(
        "projects/model_self_test.c.j2",
        name=library.name,
        mixers=_MIXERS,
        inputs=best.inputs,
        outputs=graph.outputs.values(),
        checksum=best.checksum,
        pushing=pushing,
        window=_window_of(library),
    )
