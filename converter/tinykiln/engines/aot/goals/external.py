"""Chooses the weights that go to external flash: those that lose least by it, and no more."""

from collections.abc import Sequence
from dataclasses import replace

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

#: The numbers of some kernels, and whether their weights must take as little room as they can.
_Move = tuple[frozenset[int], bool]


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
        sizes = _sizes_to_move(kernels, self._internal.price(goal), max_flash)
        if not sizes:
            return self._internal
        is_tight = goal == "flash" or sum(sizes.values()) * _SIZE_MARGIN > self._external_bytes
        key = (frozenset(sizes), is_tight)
        if key not in self._choosers:
            placed = [
                _moved(kernel, is_tight) if number in sizes else kernel
                for number, kernel in enumerate(kernels)
            ]
            self._choosers[key] = self._internal.with_kernels(tuple(placed))
        return self._choosers[key]


def _sizes_to_move(kernels: Sequence[Kernel], price: float, max_flash: int) -> dict[int, int]:
    """The kernels that cannot afford to keep their weights, each with the bytes that it moves.

    Packing a layer competes with moving it, by the cycles that each costs for a byte saved.
    """
    rivals = []
    for kernel in kernels:
        internal = with_freedom(kernel, "any")
        rivals.append(replace(internal, variants=internal.variants + kernel.external_variants()))
    shares = flash.shares_of(rivals, price, max_flash)

    sizes: dict[int, int] = {}
    movable_bytes = 0
    for numbers in sharing_weights(kernels):
        movable = [number for number in numbers if kernels[number].external_variants()]
        if movable:
            movable_bytes += kernels[movable[0]].external_variants()[0].external
        # Kernels that have the same weights move together, so that one copy serves them all.
        if size := max(shares[number].external for number in numbers):
            sizes |= dict.fromkeys(movable, 0) | {movable[0]: size}
    return sizes if movable_bytes > _SETUP_BYTES else {}


def _moved(kernel: Kernel, is_tight: bool) -> Kernel:
    variants = kernel.external_variants()
    if is_tight:
        least = min(variant.external for variant in variants if not variant.resident)
        variants = tuple(each for each in variants if each.external <= least * _SIZE_MARGIN)
    return replace(kernel, variants=variants, int4_variants=(), last_resorts=tuple)
