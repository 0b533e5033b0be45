"""From an int8 graph and samples to one whose weights are rounded with more care, or to 4 bits."""

from collections.abc import Collection, Mapping

from tinykiln.conversion.quantize.feed import Feed
from tinykiln.conversion.quantize.weights import choice, int4
from tinykiln.conversion.quantize.weights.calibrated import (
    Originals,
    Rounder,
    is_roundable,
    on_its_grid,
    roughly,
    with_rounded,
)
from tinykiln.conversion.quantize.weights.lockstep import Lockstep
from tinykiln.conversion.quantize.weights.sharing import with_equal_weights_shared
from tinykiln.model.graph import Graph, Tensor
from tinykiln.model.operators import Program, check
from tinykiln.model.reference import one_thread


def rounded_with_care(graph: Graph, samples: Feed, originals: Originals) -> Graph:
    """Rounds the 8-bit weights again, for a graph that plain rounding has spoilt."""
    graph = with_equal_weights_shared(graph)
    program = check(graph)
    bits = {op.filter: 8 for op in program.operators if is_roundable(op)}
    # The same bytes must come out on a machine with any number of cores.
    with one_thread():
        lockstep = Lockstep.start(graph, program, samples)
        return with_rounded(graph, Rounder(program, bits, originals).each_alone(lockstep))


def with_int4_weights(
    graph: Graph, samples: Feed, originals: Originals, saving: int | None
) -> tuple[Graph, Mapping[Tensor, Tensor]]:
    """Gives 4 bits to enough layers to save `saving` compiled bytes, or with None to nearly all.

    The other layers are rounded again at 8 bits, to help to keep the graph's own results. With the
    new graph comes, for any computed tensor that it may lack, one that holds the same values.
    """
    graph = with_equal_weights_shared(graph)
    program = check(graph)
    layers = {op.filter: op for op in program.operators if is_roundable(op)}
    # What it costs to leave each layer its 8 bits, and the most that this may cost in all.
    costs: Mapping[Tensor, float] = int4.shares(graph) if saving is None else int4.savings(graph)
    costs = {weights: cost for weights, cost in costs.items() if weights in layers}
    room = int4.SPARED_SHARE if saving is None else sum(costs.values()) - saving

    # Weights that were trained to 4 bits lose nothing by them, and must stay as they are.
    found = {weights: on_its_grid(layers[weights], originals) for weights in costs}
    trained = {weights: rounded for weights, rounded in found.items() if rounded}
    costs = {weights: cost for weights, cost in costs.items() if weights not in trained}

    judged = choice.judged_tensors(graph)
    with one_thread():
        lockstep = Lockstep.start(graph, program, samples, judged)
        spared = _spared(program, costs, originals, room, lockstep, judged)
        bits = {each: 8 for each in layers if not each.is_int4 and each not in trained}
        bits |= {weights: 4 for weights in costs if weights not in spared}
        rounded = Rounder(program, bits, originals).in_turn(lockstep)
    return int4.for_tflite_micro(with_rounded(graph, rounded | trained))


def with_rough_int4_weights(graph: Graph) -> Graph:
    """Of about the size that `with_int4_weights` gives. It takes all layers to mind alike."""
    graph = with_equal_weights_shared(graph)
    layers = {op.filter: op for op in check(graph).operators if is_roundable(op)}
    shares = int4.shares(graph)
    spared = choice.spared(dict.fromkeys(shares, 1), shares, int4.SPARED_SHARE)
    narrow = [weights for weights in shares if weights in layers and weights not in spared]
    rounded = {weights: roughly(layers[weights]) for weights in narrow}
    return int4.for_tflite_micro(with_rounded(graph, rounded))[0]


def _spared(
    program: Program,
    costs: Mapping[Tensor, float],
    originals: Originals,
    room: float,
    samples: Lockstep,
    judged: list[Tensor],
) -> Collection[Tensor]:
    small = [weights for weights, cost in costs.items() if cost <= room]
    if sum(costs[weights] for weights in small) <= room:
        return small
    rounder = Rounder(program, dict.fromkeys(small, 4), originals)
    return choice.spared(choice.harms(rounder, samples, judged), costs, room)
