"""Chooses the weights that go to external flash: those that lose least by it, and no more.

A layer's weights move whole, and those that cost the fewest cycles for each byte go first. Those of
a Dense layer are read once, so they move before those of a convolution, which are read for every
chunk of pixels. A large table, such as an embedding, can move too. Small layers move in place of a
large one if they free enough, or if external flash has no room for the large one. Code, a front
end, and arrays under 256 bytes stay where they are.

The estimate has the core wait for every cache line that it reads, which is 4 cycles a byte on the
`stm32f7`. It counts neither the controller's reading ahead nor the command that starts a read at a
new address. Only the tuned kernels of the Cortex-M4 and M7, and those with packed weights, know how
often they read. Any other is taken to read all its weights for every pixel.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tinykiln.engines.aot.goals import flash
from tinykiln.engines.aot.goals.chooser import Chooser, PlanChoice
from tinykiln.engines.aot.goals.costs import sharing_weights
from tinykiln.engines.aot.goals.storage import with_freedom
from tinykiln.engines.aot.kernels import Kernel
from tinykiln.optimization import Goal

#: About what firmware needs to start and check external flash. Moving less would gain nothing.
_SETUP_BYTES = 1536
#: How far the sizes of arrays may be from their estimates.
_SIZE_MARGIN = 1.02
#: A split is priced before the arena is known, so a smaller gain than this may turn to a loss.
_CYCLES_MARGIN = 1.02
#: The most that an array is padded by, and that the image's stamp takes.
_PADDING_BYTES = 32

#: The numbers of some kernels, and whether their weights must take as little room as they can.
_Move = tuple[frozenset[int], bool]


class _Movable(NamedTuple):
    """Kernels that have the same weights. They move together, so that one copy serves them all."""

    numbers: tuple[int, ...]
    #: The external flash that the weights take, if they are packed as tightly as they can be.
    least_bytes: int


class _WeightSplit(NamedTuple):
    """How the weights are shared between the two memories."""

    #: The weights that move, each with the bytes that it takes in the form that suits it.
    moved: dict[_Movable, int]
    #: The flash that the kernels then take beside the code, and their cycles.
    flash: int
    cycles: float


class MemoryChooser:
    """Settles which memory each kernel reads, and then leaves the plan to a `Chooser`."""

    def __init__(self, internal: Chooser, external_bytes: int) -> None:
        """`internal` has every weight beside the code. `external_bytes` may be 0."""
        self._internal = internal
        self._external_bytes = external_bytes
        self._choosers: dict[_Move, Chooser] = {}

    def choose(self, goal: Goal, max_arena: int | None, max_flash: int | None) -> PlanChoice:
        """As `Chooser.choose`. `max_flash` bounds only the flash that the code runs from."""
        chooser = self._internal
        room = 0 if goal == "flash" else max_flash
        if not self._external_bytes or room is None:
            return chooser.choose(goal, max_arena, max_flash)
        if chooser.choose(goal, max_arena, None).plan.flash > room:
            chooser = self._chooser_within(goal, room)
        return chooser.choose(goal, max_arena, max_flash)

    def _chooser_within(self, goal: Goal, max_flash: int) -> Chooser:
        kernels = self._internal.kernels
        moved = self._split(goal, max_flash).moved
        if not moved:
            return self._internal
        numbers = frozenset(number for weights in moved for number in weights.numbers)
        is_tight = goal == "flash" or sum(moved.values()) * _SIZE_MARGIN > self._external_bytes
        key = (numbers, is_tight)
        if key not in self._choosers:
            placed = [
                _moved(kernel, is_tight) if number in numbers else kernel
                for number, kernel in enumerate(kernels)
            ]
            self._choosers[key] = self._internal.with_kernels(tuple(placed))
        return self._choosers[key]

    def _split(self, goal: Goal, max_flash: int) -> _WeightSplit:
        """If external flash has no room for the best choice, chooses among those that it can hold.

        If no choice meets both limits, the best one stands, to show how much room it would need.
        """
        kernels = self._internal.kernels
        price = self._internal.price(goal)
        movable = _movable_weights(kernels)
        best = _place_closely(kernels, movable, price, max_flash)
        needed = sum(weights.least_bytes + _PADDING_BYTES for weights in best.moved)
        if needed + _PADDING_BYTES <= self._external_bytes:
            return best
        small_enough = _largest_that_fit(movable, self._external_bytes)
        fewer = _place_closely(kernels, small_enough, price, max_flash)
        return fewer if goal == "flash" or fewer.flash <= max_flash else best


def _movable_weights(kernels: Sequence[Kernel]) -> list[_Movable]:
    found = []
    for sharers in sharing_weights(kernels):
        numbers = tuple(number for number in sharers if kernels[number].external_variants())
        if numbers:
            found.append(_Movable(numbers, _least_bytes(kernels[numbers[0]])))
    return found


def _largest_that_fit(movable: Sequence[_Movable], room: int) -> list[_Movable]:
    room -= _PADDING_BYTES
    taken = []
    for weights in sorted(movable, key=lambda each: each.least_bytes, reverse=True):
        size = round(weights.least_bytes * _SIZE_MARGIN) + _PADDING_BYTES
        if size <= room:
            room -= size
            taken.append(weights)
    return taken


def _place_closely(
    kernels: Sequence[Kernel], movable: Sequence[_Movable], price: float, max_flash: int
) -> _WeightSplit:
    """Going by the cost of a byte alone may move a large layer where a small one would do.

    So the smallest that moved is replaced by smaller ones, for as long as that saves cycles.
    """
    best = _place(kernels, movable, price, max_flash)
    while best.moved and best.flash <= max_flash:
        smallest = min(best.moved, key=lambda weights: weights.least_bytes)
        others = [weights for weights in best.moved if weights != smallest]
        smaller = [weights for weights in movable if weights.least_bytes < smallest.least_bytes]
        tried = _place(kernels, others + smaller, price, max_flash)
        if tried.flash > max_flash or tried.cycles * _CYCLES_MARGIN >= best.cycles:
            break
        best = tried
    return best


def _place(
    kernels: Sequence[Kernel], movable: Sequence[_Movable], price: float, max_flash: int
) -> _WeightSplit:
    """Moves those of the `movable` weights that their kernels cannot afford to keep.

    Packing a layer competes with moving it, by the cycles that each costs for a byte saved.
    """
    movable_bytes = sum(
        kernels[each.numbers[0]].external_variants()[0].external for each in movable
    )
    if movable_bytes <= _SETUP_BYTES:
        movable = ()
    rivals = [with_freedom(kernel, "any") for kernel in kernels]
    for weights in movable:
        for number in weights.numbers:
            variants = rivals[number].variants + kernels[number].external_variants()
            rivals[number] = replace(rivals[number], variants=variants)
    shares = flash.shares_of(rivals, price, max_flash)

    moved = {}
    for weights in movable:
        if size := max(shares[number].external for number in weights.numbers):
            moved[weights] = size
    cycles = sum(share.cycles for share in shares)
    return _WeightSplit(moved, sum(share.flash for share in shares), cycles)


def _least_bytes(kernel: Kernel) -> int:
    return min(variant.external for variant in kernel.external_variants() if not variant.resident)


def _moved(kernel: Kernel, is_tight: bool) -> Kernel:
    variants = kernel.external_variants()
    if is_tight:
        least = _least_bytes(kernel)
        variants = tuple(each for each in variants if each.external <= least * _SIZE_MARGIN)
    return replace(kernel, variants=variants, int4_variants=(), last_resorts=tuple)
