"""Fits the prices in `engines/aot/kernels/prices.py` to generated models on the modelled chips.

    python -m benchmarks.calibrate [MODEL.tflite ...]

The compiler's estimate has these parts.

- Convolution, Dense, depthwise: from the instructions of their generated loops.
- Every other kernel, and the calls: each counts its work, such as values, taps and words copied.
  `engines/aot/kernels/prices.py` has the cycles of each count on each core.
- Weights and tables: from how often they are read, the size of the chip's cache, and the prices of
  its flash.
- RAM that stalls: one read of all that lies in it, and about a fifth more for a kernel whose large
  scratch is there. The planner puts such scratch in the fast part of RAM, if that adds at most 10%
  to the arena. `--optimize ram` lets it add nothing.
- Streamed layers: each call pays for bringing its code back into the instruction cache.

One small kernel by itself can be further off, since GCC specialises the C around its sizes. The
estimate assumes GCC at `-O2`.
"""

import argparse
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from benchmarks.chips import CHIPS
from benchmarks.front_ends import partial_front_ends
from benchmarks.measure import measure
from tests.support.builder import Builder
from tests.support.random_graphs import random_model
from tests.support.steps import STEPS
from tinykiln.cpus import Cpu
from tinykiln.engines.aot.backends import backend_for
from tinykiln.engines.aot.compile import lower
from tinykiln.engines.aot.kernels.prices import PRICES
from tinykiln.engines.aot.kernels.variants import calls_work
from tinykiln.model.graph import Graph, parse, read
from tinykiln.optimization import Goal

#: The steps of random models that make only filters, whose cycles are worked out from their code.
_FILTER_STEPS = {"conv", "pointwise", "conv1d", "depthwise", "dense", "grouped_conv"}
#: The size and the channels of the models that are made from each other kind of step.
_SCALES = ((8, 16), (12, 64), (20, 32), (32, 12))
_COMMON_SHAPES = ((1, 16, 16, 16), (1, 24, 12, 40), (1, 8, 32, 4), (1, 12, 20, 7), (1, 4, 4, 12))
#: An error counts as a share of a step's cycles plus these, so that tiny steps weigh less.
_SMALL_STEP_CYCLES = 500


class Observation(NamedTuple):
    counts: Mapping[str, float]
    cycles: int


def _common_layers(seed: int, shape: tuple[int, ...]) -> bytes:
    """Layers as real models have them, which random models seldom hit upon."""
    b = Builder(seed)
    x = b.input(shape)
    other = b.input(shape)
    scaled = b.mul(x, b.random_constant(shape[-1:]))
    ties = [b.input(shape, quantization=(scale, 0)) for scale in (1.0, 0.125)]
    outputs = [
        b.add(scaled, b.random_constant(shape[-1:]), "RELU", quantization=(0.05, -128)),
        b.add(x, other),
        b.add(*ties, quantization=(2.0, 0)),
        b.mul(x, b.input(shape[-1:])),
        b.mul(x, b.logistic(x)),
        b.tanh(b.add(x, other)),
        b.tanh(b.add(b.mul(other, b.random_constant(shape[-1:])), b.random_constant(shape[-1:]))),
        b.softmax(x),
        b.mean(x),
        b.reduce("REDUCE_MAX", x, (3,)),
        b.concatenate([x, x]),
    ]
    for kind in ("max", "average"):
        outputs += [b.pool(x, kind, size) for size in (2, (1, 2), 4, shape[1:3])]
        outputs.append(b.pool(x, kind, 3, 2, "SAME"))
    return b.build(*outputs)


def _scaled_sequence(channels: int) -> bytes:
    b = Builder(channels)
    x = b.input((1, 1, 200, channels))
    shifted = b.add(b.mul(x, b.random_constant((channels,))), b.random_constant((channels,)))
    return b.build(shifted, b.mul(x, b.input((1, 1, 200, 1))), b.add(x, b.input((channels,))))


def _streamed_reduction(kind: str, channels: int) -> bytes:
    b = Builder(channels)
    x = b.conv(b.input((1, 40, 2, 1)), channels, size=1)
    return b.build(b.mean(x) if kind == "sum" else b.pool(x, kind, (40, 2)))


def generated_models() -> Iterator[tuple[bytes, Goal]]:
    """Each model, and the goal to plan it for. The least RAM makes many small calls."""
    for seed, shape in enumerate(_COMMON_SHAPES):
        yield _common_layers(seed, shape), "balanced"
    for channels in (3, 6, 32):
        yield _scaled_sequence(channels), "balanced"
    for kind, channels in itertools.product(("sum", "average", "max"), (63, 256)):
        yield _streamed_reduction(kind, channels), "ram"
    for number, name in enumerate(sorted(STEPS.keys() - _FILTER_STEPS)):
        for size, channels in _SCALES:
            seed = 100 * number + size
            model = random_model(
                seed, length=4, size=size, channels=channels, steps=[name], extreme=0
            )
            yield model, "balanced"


def observations(graph: Graph, cpu: Cpu, goal: Goal) -> Iterator[Observation]:
    """What each step's kernel took without its stalls for flash, and what its calls took."""
    result = measure(graph, cpu, optimize=goal)
    spent = result.cycles_by("step", "in_kernel", "cause")
    streams = [group.steps for group in result.library.groups if group.kind == "stream"]
    for number, kernel in enumerate(lower(graph, backend_for(cpu)).kernels):
        chosen = result.library.steps[number].variant
        assert chosen is not None
        for variant in kernel.variants:
            if variant.work and (variant.band, variant.method) == (chosen.band, chosen.method):
                inside = spent[number, True, "core"] + spent[number, True, "alignment"]
                yield Observation(variant.work.counts, inside)
        # The calls of a stream also pay for taking turns, which the planner prices.
        if not any(number in steps for steps in streams):
            counts = calls_work(kernel.height, chosen.band, kernel.reads).counts
            yield Observation(counts, result.cycles_where(step=number, in_kernel=False))


def fitted(names: Sequence[str], seen: Sequence[Observation]) -> list[float]:
    """The prices, none of them negative, with the least sum of squared relative errors."""
    counts = np.array([[each.counts.get(name, 0) for name in names] for each in seen])
    cycles = np.array([each.cycles for each in seen])
    scales = cycles + _SMALL_STEP_CYCLES
    prices, _ = nnls(counts / scales[:, np.newaxis], cycles / scales)
    return [round(float(price), 2 if price < 10 else 1) for price in prices]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="*", help="real models to fit as well")
    cases: list[tuple[Graph, Goal]] = [
        (read(path), "balanced") for path in parser.parse_args().models
    ]
    cases += [(parse(model), goal) for model, goal in generated_models()]
    cases += [(graph, "balanced") for graph in partial_front_ends()]
    columns = []
    for cpu in CHIPS:
        seen = [each for graph, goal in cases for each in observations(graph, cpu, goal)]
        columns.append(fitted(list(PRICES), seen))
    for name, m4, m7 in zip(PRICES, *columns, strict=True):
        print(f'    "{name}": Price({m4:g}, {m7:g}),')


if __name__ == "__main__":
    main()
