"""Chooses the layers that get 4 bits: those that mind least, for each byte that they save."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from tinykiln.conversion.accuracy.structure import last_operators
from tinykiln.conversion.quantize.weights.calibrated import Rounded, Rounder, is_roundable
from tinykiln.conversion.quantize.weights.lockstep import Lockstep
from tinykiln.model.graph import Graph, Tensor
from tinykiln.model.operators import Program, traits_of

#: Each layer is rounded alone on this many samples, and the harm is measured on a few others.
_SAMPLES_TO_ROUND = 100
_SAMPLES_TO_MEASURE = 24
_FEWEST_TO_MEASURE = 2
#: The most multiplications that measuring all the layers may take.
_MOST_PRODUCTS = 2**34


def judged_tensors(graph: Graph) -> list[Tensor]:
    """The outputs, or what comes ahead of a last softmax or the like, which would hide errors."""
    found = []
    for output in graph.outputs.values():
        for node in last_operators(graph, output):
            hides = traits_of(node.kind).output_scaling or node.kind in ("ARG_MAX", "ARG_MIN")
            found.append(node.inputs[0] if hides else node.outputs[0])
    return [tensor for tensor in dict.fromkeys(found) if tensor and tensor.data is None]


def harms(rounder: Rounder, samples: Lockstep, judged: Sequence[Tensor]) -> dict[Tensor, float]:
    """For each of the rounder's weights, the error that rounding it alone gives the `judged`.

    It is the mean square error, as a share of the mean square of each value's variation.
    """
    program = rounder.program
    half = len(samples) // 2
    rounded = rounder.each_alone(samples.fork(np.s_[:: max(len(samples) // _SAMPLES_TO_ROUND, 2)]))
    products = len(rounded) * sum(op.products() for op in program.operators)
    count = max(min(_SAMPLES_TO_MEASURE, _MOST_PRODUCTS // products), _FEWEST_TO_MEASURE)
    few = samples.fork(np.s_[min(half, 1) :: 2 * max(half // count, 1)])

    # A run with one layer changed starts from the original's values at that layer.
    results: dict[Tensor, Lockstep] = {}
    for position, op in enumerate(program.operators):
        if is_roundable(op) and op.filter in rounded and op.filter not in results:
            results[op.filter] = few.fork()
            _finish(results[op.filter], program, position, {op.filter: rounded[op.filter]})
        few.run(position, op)
    return {
        weights: sum(_error(few, result, tensor) for tensor in judged)
        for weights, result in results.items()
    }


def _finish(
    samples: Lockstep, program: Program, start: int, rounded: Mapping[Tensor, Rounded]
) -> None:
    for position, op in enumerate(program.operators[start:], start):
        is_changed = is_roundable(op) and op.filter in rounded
        samples.run(position, rounded[op.tensor(1)].operator(op) if is_changed else op)


def _error(original: Lockstep, changed: Lockstep, tensor: Tensor) -> float:
    expected = original.values(tensor).astype(np.float32)
    error = np.mean(np.square(changed.values(tensor) - expected))
    # A variation of less than one step says nothing.
    return float(error / max(expected.var(axis=0).mean(), 1))


def spared(
    harm: Mapping[Tensor, float], costs: Mapping[Tensor, float], room: float
) -> Collection[Tensor]:
    """The weights that keep 8 bits: those that mind most for their cost, as `room` allows."""
    kept = []
    for weights in sorted(harm, key=lambda each: -harm[each] / costs[each]):
        if costs[weights] <= room:
            kept.append(weights)
            room -= costs[weights]
    return kept
