"""How near the compiler's estimates are to the cycles of an emulated AVR or Cortex-M0+.

    python -m benchmarks.small_estimates TARGET... [--seeds FIRST END] [--fit]

For `atmega644 atmega1284p --seeds 100 108`, these are the AVR's estimates over simavr's counts.

- Convolution, depthwise, Dense, matrix product: 0.92 to 1.09.
- LSTM, SVDF, unrolled GRU and RNN: 0.97 to 1.07.
- Softmax, its logarithm, L2 normalization: 1.00 to 1.06.
- MUL, DIV, tables, changes of type: 0.88 to 1.11.
- ADD, SUB, reductions: 0.83 to 1.15.
- Pooling: 0.79 to 1.45.
- Transposed convolution: 0.75 to 1.21.
- MAXIMUM, MINIMUM, PReLU, squared difference: 0.71 to 1.13.
- Copies, slices, gathers, resizing: 0.87 to 1.34.
- Random networks of four steps: 0.98 to 1.12.

The estimate is for uniformly random input, and takes at least half of the sums before a ReLU to be
positive. It is low if nearly all are, and high if inputs saturate a QUANTIZE from float. One
estimate serves all chips, though those with over 64 KiB of flash read tables more slowly, which
adds 7% to an LSTM. Leave a margin in `--max-cycles`.

For `cortex-m0plus --seeds 100 104`, random networks get 0.77 to 0.90, and single small layers from
0.33 to 3.2. Its filters have no price for each pixel, which shows when they have few channels.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.front_ends import partial_front_ends
from benchmarks.small_cores import CORES, counting_machine
from benchmarks.small_machines import Avr
from tests.support.builder import random_inputs
from tests.support.random_graphs import STEPS, RandomBuilder, random_model
from tests.support.unrolled import unrolled_model
from tinykiln.engines.aot.backends import backend_for
from tinykiln.engines.aot.backends.avr.prices import PRICES as AVR_PRICES
from tinykiln.engines.aot.compile import Compiler, lower
from tinykiln.engines.aot.kernels.m0_prices import M0_PRICES
from tinykiln.engines.aot.kernels.prices import PRICES, price_on
from tinykiln.model.graph import Graph, parse

#: The fit aims this far above the count, because a gate must not pass a model that is too slow.
_LEAN = 1.02
#: How strongly the fit holds to the present prices, which settles those that it cannot tell apart.
_STEADINESS = 0.2
#: Added to each price where it is used as a scale, so that a price of zero can still move.
_LEAST_SCALE = 5
#: An error of this size counts twice as much as a tiny one. Past the second, it gains no weight.
_NOTABLE_ERROR = 0.07
_LARGEST_WEIGHED_ERROR = 0.3
#: How often the weights are worked out again, and how often each price then moves.
_REWEIGHINGS = 20
_MOVES = 10
#: The stack that a model must leave room for.
_STACK_BYTES = 400

#: Whole networks, whose layers stream or roll into loops.
NETWORKS = {
    "network": lambda seed: random_model(seed, length=4, size=12, channels=8, extreme=0),
    "unrolled_gru": lambda seed: unrolled_model(6, 3 + seed % 14, "gru", seed),
    "unrolled_rnn": lambda seed: unrolled_model(6, 3 + seed % 14, "simple", seed, same_scales=True),
}
KINDS = (*sorted(STEPS), *NETWORKS)


class EstimateSample(NamedTuple):
    step: str
    seed: int
    cycles: int
    estimate: int
    #: The work that the estimate is the price of.
    work: dict[str, float]

    @property
    def ratio(self) -> float:
        return self.estimate / self.cycles


def step_model(step: str, seed: int) -> Graph:
    """One of the steps of random models on an input of random size, or one of `NETWORKS`."""
    if step in NETWORKS:
        return parse(NETWORKS[step](seed))
    b = RandomBuilder([seed, *step.encode()], 0, 9, 12)
    x = b.input((1, b.between(2, 9), b.between(2, 9), b.some_channels()))
    b.earlier.append(x)
    result = STEPS[step](b, x)
    outputs = b.edges or [b.relu(x) if result is x else result]
    return parse(b.build(*outputs))


def measure(target: str, graph: Graph, step: str = "", seed: int = 0) -> EstimateSample | None:
    """Runs the default plan on a uniformly random input. None if it does not fit the chip."""
    cpu = CORES[target]
    compiler = Compiler(graph, cpu)
    library = compiler.library()
    if target in Avr.CHIPS:
        start, end, _ = Avr.CHIPS[target]
        if library.arena_bytes + _STACK_BYTES > end - start:
            return None
    machine = counting_machine(target, library)
    machine.run(random_inputs(graph, 1, seed)[0])

    lowered = lower(graph, backend_for(cpu))
    work: dict[str, float] = defaultdict(float)
    for segment in compiler.plan().segments:
        for slot in segment:
            variant = lowered.variant_of(slot)
            if variant.work:
                for kind, count in variant.work.counts.items():
                    work[kind] += count
    return EstimateSample(step, seed, machine.profile.total(), library.cycles, work)


def samples(targets: Sequence[str], seeds: range) -> Iterator[EstimateSample]:
    """The seeds take the targets in turn."""
    for step in KINDS:
        for seed in seeds:
            target = targets[seed % len(targets)]
            if sample := measure(target, step_model(step, seed), step, seed):
                yield sample
    for number, graph in enumerate(partial_front_ends()):
        if sample := measure(targets[number % len(targets)], graph, "front_end"):
            yield sample


def present_prices(target: str) -> dict[str, float]:
    if target in Avr.CHIPS:
        return {kind: price for kind, price in AVR_PRICES.items() if kind != "cycle"}
    return {kind: price_on(CORES[target], kind) for kind in sorted({*PRICES, *M0_PRICES})}


def fit(measured: Sequence[EstimateSample], start: Mapping[str, float]) -> dict[str, float]:
    """The prices, none of them negative, that give the least relative errors."""
    kinds = [kind for kind in start if any(sample.work.get(kind) for sample in measured)]
    present = np.array([start[kind] for kind in kinds], float)
    shares = np.array([[s.work.get(kind, 0) / s.cycles for kind in kinds] for s in measured])
    errors = _LEAN - np.array([sample.ratio for sample in measured])
    holds = (_STEADINESS / (present + _LEAST_SCALE)) ** 2
    prices = present.copy()
    for _ in range(_REWEIGHINGS):
        # The worst estimates matter most, so large errors get more weight.
        bounded = errors.clip(-_LARGEST_WEIGHED_ERROR, _LARGEST_WEIGHED_ERROR)
        weighted = shares.T * (1 + (bounded / _NOTABLE_ERROR) ** 2)
        # Each price in turn moves to its best value, given all the others.
        for index in list(range(len(kinds))) * _MOVES:
            column = shares[:, index]
            pull = weighted[index] @ errors + holds[index] * (present[index] - prices[index])
            change = max(pull / (weighted[index] @ column + holds[index]), -prices[index])
            prices[index] += change
            errors -= change * column
    return dict(zip(kinds, prices.tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", choices=CORES, nargs="+")
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 10), metavar=("FIRST", "END"))
    parser.add_argument("--fit", action="store_true", help="print better prices for the work seen")
    options = parser.parse_args()
    measured = list(samples(options.targets, range(*options.seeds)))

    print(f"{'estimate / emulated':<20}{'models':>7}{'lowest':>8}{'highest':>8}")
    for step, count in Counter(sample.step for sample in measured).items():
        ratios = [sample.ratio for sample in measured if sample.step == step]
        print(f"{step:<20}{count:>7}{min(ratios):>8.2f}{max(ratios):>8.2f}")
    if options.fit:
        for kind, price in fit(measured, present_prices(options.targets[0])).items():
            print(f'    "{kind}": {price:.1f},')


if __name__ == "__main__":
    main()
