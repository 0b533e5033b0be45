"""From an int8 graph and samples to one whose weights are rounded with more care, or to 4 bits."""

from collections.abc import Collection, Mapping

from tinykiln.conversion.quantize.feed import Feed
from tinykiln.conversion.quantize.weights import choice, int4
from tinykiln.conversion.quantize.weights.calibrated import (
    Originals,
    Rounder,
    is_roundable,
    on_its_grid,
    with_rounded,
)
from tinykiln.conversion.quantize.weights.lockstep import Lockstep
from tinykiln.model.graph import Graph, Tensor
from tinykiln.model.operators import Program, check
from tinykiln.model.reference import one_thread


def rounded_with_care(graph: Graph, samples: Feed, originals: Originals) -> Graph:
    """Rounds the 8-bit weights again, for a graph that plain rounding has spoilt."""
    program = check(graph)
    bits = {op.filter: 8 for op in program.operators if is_roundable(op)}
    # The same bytes must come out on a machine with any number of cores.
    with one_thread():
        lockstep = Lockstep.start(graph, program, samples)
        return with_rounded(graph, Rounder(program, bits, originals).each_alone(lockstep))


def with_int4_weights(
    graph: Graph, samples: Feed, originals: Originals, saving: int | None
) -> tuple[Graph, Mapping[Tensor, Tensor]]:
    """Gives 4 bits to enough layers to save `saving` bytes, or with None to nearly all.

    The other layers are rounded again at 8 bits, to help to keep the graph's own results. With the
    new graph comes, for any computed tensor that it may lack, one that holds the same values.
    """
    program = check(graph)
    layers = {op.filter: op for op in program.operators if is_roundable(op)}
    narrowable = [weights for weights in int4.narrowable(graph) if weights in layers]
    most = sum(int4.saving(weights) for weights in narrowable)
    room = int4.spare_room(graph) if saving is None else most - saving

    # Weights that were trained to 4 bits lose nothing by them, and must stay as they are.
    found = {weights: on_its_grid(layers[weights], originals) for weights in narrowable}
    trained = {weights: rounded for weights, rounded in found.items() if rounded}
    narrowable = [weights for weights in narrowable if weights not in trained]

    judged = choice.judged_tensors(graph)
    with one_thread():
        lockstep = Lockstep.start(graph, program, samples, judged)
        spared = _spared(program, narrowable, originals, room, lockstep, judged)
        bits = {each: 8 for each in layers if not each.is_int4 and each not in trained}
        bits |= {weights: 4 for weights in narrowable if weights not in spared}
        rounded = Rounder(program, bits, originals).in_turn(lockstep)
    return int4.for_tflite_micro(with_rounded(graph, rounded | trained))


def _spared(
    program: Program,
    narrowable: Collection[Tensor],
    originals: Originals,
    room: int,
    samples: Lockstep,
    judged: list[Tensor],
) -> Collection[Tensor]:
    small = [weights for weights in narrowable if int4.saving(weights) <= room]
    if sum(int4.saving(weights) for weights in small) <= room:
        return small
    rounder = Rounder(program, dict.fromkeys(small, 4), originals)
    return choice.spared(choice.harms(rounder, samples, judged), room)
