"""What each goal of `--optimize` asks of the planner, within limits on RAM and flash.

The planner trades cycles against the arena. Flash enters as a price, in cycles for each byte, and
resident weights are settled before it runs, since they hold their RAM all the time.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

from tinykiln.cpus import Cpu
from tinykiln.engines.aot.kernels import Kernel, KernelVariant
from tinykiln.engines.aot.plan import Plan, Planner, Problem
from tinykiln.engines.aot.problem import Lowered, problem_of
from tinykiln.optimization import Goal

#: The default plan is the smallest of those that cost this share more than the cheapest.
_BALANCED_SLACK = 0.01
#: To stay within its usual arena it takes at most this share longer. Where that is not enough, it
#: may take this many times the least arena that such a plan has, since the last bytes cost most.
_MOST_GIVEN_UP = 0.3
_LEAN_MARGIN = 1.12
#: `--optimize ram` takes at most this share longer than the default: a quarter, less the error of
#: the estimates. Only a limit gets a slower plan.
_MOST_SPENT_ON_RAM = 0.22
#: The default's kernels take at most this much more flash than the smallest would, which is less
#: than an interpreter takes.
_MOST_SPARE_FLASH = 32 * 1024
#: The default plan takes 1% more flash only if that saves this many percent of its cycles.
_BALANCED_ELASTICITY = 0.25
#: The prices of flash that are searched, in cycles for each byte. At the last, only flash counts.
_LOWEST_PRICE = 0.01
_HIGHEST_PRICE = 1e6
_BISECTIONS = 12
#: At this many times the default's price, no kernel takes much flash for its speed.
_LEAN_FACTOR = 10
#: Weights are made resident only if each byte saves at least this many cycles.
_LEAST_SAVING = 0.05

#: The bytes of resident weights for each kernel that has any, by its number.
_Residents = Mapping[int, int]


@dataclass(frozen=True)
class _Planning:
    """A model whose resident weights are settled, and a planner for the rest."""

    lowered: Lowered
    problem: Problem
    planner: Planner
    resident_bytes: int


class PlanChoice(NamedTuple):
    """A plan, with the kernels and the problem that its numbers refer to."""

    lowered: Lowered
    problem: Problem
    plan: Plan
    resident_bytes: int

    @property
    def arena(self) -> int:
        return self.plan.arena + self.resident_bytes


class _Upgrade(NamedTuple):
    """Making one set of weights resident, for all the kernels that have them."""

    kernels: tuple[int, ...]
    size: int
    saving: float


class Chooser:
    """Finds the plan for any goal and limits. It keeps each planner that it has needed."""

    def __init__(
        self,
        lowered: Lowered,
        cpu: Cpu,
        keep_inputs: bool,
        input_line: int,
        usual_arena: Callable[[], float],
    ) -> None:
        """`usual_arena` gives the arena that the default plan tries to stay within."""
        self._lowered = lowered
        self._problem_options = (cpu, keep_inputs, input_line)
        self._usual_arena = cache(usual_arena)
        self._plannings: dict[Hashable, _Planning] = {}
        #: For each price and limit of flash, a chooser that has only the variants which keep to it.
        self._smaller: dict[tuple[float, int], Chooser] = {}

    @cached_property
    def smallest(self) -> PlanChoice:
        planning = self._planning(self._balanced_price)
        plans = (self._balanced(planning.planner), planning.planner.smallest)
        return _choice(planning, min(plans, key=lambda plan: plan.arena))

    @property
    def least_flash(self) -> int:
        """The planner's estimate for the smallest kernels."""
        return self._flash_at(_HIGHEST_PRICE)

    def choose(self, goal: Goal, max_arena: int | None, max_flash: int | None) -> PlanChoice:
        """`max_flash` bounds a plan's own estimate. A limit that nothing fits gives the least."""
        price = {"speed": 0.0, "flash": _HIGHEST_PRICE}.get(goal, self._balanced_price)
        choice = self._within_ram(goal, price, max_arena)
        if max_flash is None or choice.plan.flash <= max_flash:
            return choice
        if (price, max_flash) not in self._smaller:
            kernels = tuple(self._kernels_within(price, max_flash))
            lowered = replace(self._lowered, kernels=kernels)
            self._smaller[price, max_flash] = Chooser(
                lowered, *self._problem_options, self._usual_arena
            )
        return self._smaller[price, max_flash]._within_ram(goal, price, max_arena)

    def _within_ram(self, goal: Goal, price: float, max_arena: int | None) -> PlanChoice:
        planning = self._planning(price)
        planner = planning.planner
        limit = math.inf if max_arena is None else max_arena
        if goal in ("balanced", "ram"):
            wanted = self._balanced(planner) if goal == "balanced" else self._lean(planner)
            if wanted.arena <= limit:
                return _choice(planning, wanted)
        choice = _choice(planning, planner.cheapest(limit))
        if choice.arena > limit:
            # The kernels with the least code are slow, but they often need the least scratch too.
            plainest = self._planning(_HIGHEST_PRICE)
            last_resort = _choice(plainest, plainest.planner.cheapest(limit))
            if self.smallest.arena <= max(limit, last_resort.arena):
                return self.smallest
            return last_resort
        if goal != "speed":
            return choice
        choices = [choice, *self._with_residents(price, limit, choice)]
        return min(choices, key=lambda each: (each.plan.cycles, each.arena))

    def _balanced(self, planner: Planner) -> Plan:
        """The smallest plan that is nearly as cheap as the cheapest within the usual arena."""
        plan = planner.smallest_costing(planner.least_cost * (1 + _BALANCED_SLACK))
        if plan.arena <= self._usual_arena():
            return plan
        lean = planner.smallest_costing(planner.least_cost * (1 + _MOST_GIVEN_UP))
        within = planner.cheapest(max(self._usual_arena(), lean.arena * _LEAN_MARGIN))
        smaller = planner.smallest_costing(planner.cost(within) * (1 + _BALANCED_SLACK))
        return min(within, smaller, key=lambda each: each.arena)

    def _lean(self, planner: Planner) -> Plan:
        """The smallest plan that is not much slower than the default."""
        usual = self._balanced(planner)
        lean = planner.smallest_costing(planner.cost(usual) + _MOST_SPENT_ON_RAM * usual.cycles)
        return min(usual, lean, key=lambda each: each.arena)

    def _with_residents(
        self, price: float, limit: float, plain: PlanChoice
    ) -> Iterator[PlanChoice]:
        """Gives resident weights the RAM that the fastest plan leaves, or that a small one does."""
        for working_bytes in (plain.arena, self._balanced(self._planning(price).planner).arena):
            if residents := self._best_residents(price, limit - working_bytes):
                planning = self._planning(price, residents)
                choice = _choice(
                    planning, planning.planner.cheapest(limit - planning.resident_bytes)
                )
                if choice.arena <= limit:
                    yield choice

    def _best_residents(self, price: float, room: float) -> _Residents:
        """Takes first the weights that save most for each byte, while there is room."""
        taken: dict[tuple[int, ...], _Upgrade] = {}
        upgrades = sorted(self._upgrades(price), key=lambda each: -each.saving / each.size)
        for upgrade in upgrades:
            before = taken.get(upgrade.kernels, _Upgrade(upgrade.kernels, 0, 0))
            if upgrade.saving > before.saving and upgrade.size - before.size <= room:
                taken[upgrade.kernels] = upgrade
                room -= upgrade.size - before.size
        return {kernel: each.size for each in taken.values() for kernel in each.kernels}

    def _upgrades(self, price: float) -> Iterator[_Upgrade]:
        kernels = self._lowered.kernels
        for numbers in self._sharing_weights:
            sizes = [{variant.resident for variant in kernels[n].variants} for n in numbers]
            for size in set.intersection(*sizes) - {0}:
                saving = sum(
                    _least_cost(kernels[n], price, 0) - _least_cost(kernels[n], price, size)
                    for n in numbers
                )
                if saving >= _LEAST_SAVING * size:
                    yield _Upgrade(numbers, size, saving)

    @cached_property
    def _sharing_weights(self) -> list[tuple[int, ...]]:
        """The numbers of the kernels, with those that have the same weights together."""
        groups: dict[Hashable, list[int]] = defaultdict(list)
        for number, kernel in enumerate(self._lowered.kernels):
            groups[kernel if kernel.weights_id is None else kernel.weights_id].append(number)
        return list(map(tuple, groups.values()))

    @cached_property
    def _balanced_price(self) -> float:
        kernels = self._lowered.kernels
        cycles = sum(_least_cost(kernel, 0, 0) for kernel in kernels)
        flash = sum(
            min(variant.flash for variant in kernels[numbers[0]].variants)
            for numbers in self._sharing_weights
        )
        price = _BALANCED_ELASTICITY * cycles / max(flash, 1)
        needed = self._flash_at(_LEAN_FACTOR * price)
        return max(price, self._price_within(needed + _MOST_SPARE_FLASH))

    def _flash_at(self, price: float) -> int:
        """The flash of each kernel's cheapest variant, summed."""
        kernels = self._lowered.kernels
        return sum(_cheapest(_with_resident(kernel, 0), price).flash for kernel in kernels)

    def _kernels_within(self, price: float, max_flash: int) -> Iterator[Kernel]:
        """Shares a limit among the kernels, and leaves each the variants within its share.

        Each starts with its least. The rest goes first to the steps that save most for each byte.
        """
        kernels = self._lowered.kernels
        ladders = [_ladder(_with_resident(kernel, 0), price) for kernel in kernels]
        shares = [ladder[0].flash for ladder in ladders]
        spare = max_flash - sum(shares)
        steps = [
            (
                (_cost(low, price) - _cost(high, price)) / (high.flash - low.flash),
                number,
                high.flash,
            )
            for number, ladder in enumerate(ladders)
            for low, high in itertools.pairwise(ladder)
        ]
        for _, number, flash in sorted(steps, reverse=True):
            if 0 < flash - shares[number] <= spare:
                spare -= flash - shares[number]
                shares[number] = flash
        for kernel, share in zip(kernels, shares, strict=True):
            kept = tuple(variant for variant in kernel.variants if variant.flash <= share)
            yield replace(kernel, variants=kept)

    def _price_within(self, max_flash: int) -> float:
        """The lowest price at which each kernel's cheapest variant keeps the sum within a limit."""
        if self._flash_at(0) <= max_flash:
            return 0
        low = _LOWEST_PRICE
        high = _HIGHEST_PRICE
        for _ in range(_BISECTIONS):
            middle = math.sqrt(low * high)
            if self._flash_at(middle) <= max_flash:
                high = middle
            else:
                low = middle
        return high

    def _planning(self, price: float, residents: _Residents | None = None) -> _Planning:
        residents = residents or {}
        key = (price, *sorted(residents.items()))
        if key not in self._plannings:
            kernels = tuple(
                replace(kernel, variants=tuple(_with_resident(kernel, residents.get(number, 0))))
                for number, kernel in enumerate(self._lowered.kernels)
            )
            lowered = replace(self._lowered, kernels=kernels)
            problem = problem_of(lowered, *self._problem_options)
            size = sum(residents.get(numbers[0], 0) for numbers in self._sharing_weights)
            self._plannings[key] = _Planning(lowered, problem, Planner(problem, price), size)
        return self._plannings[key]


def _choice(planning: _Planning, plan: Plan) -> PlanChoice:
    return PlanChoice(planning.lowered, planning.problem, plan, planning.resident_bytes)


def _cost(variant: KernelVariant, price: float) -> float:
    return variant.cycles + price * variant.flash


def _cheapest(variants: Sequence[KernelVariant], price: float) -> KernelVariant:
    return min(variants, key=lambda variant: _cost(variant, price))


def _ladder(variants: Sequence[KernelVariant], price: float) -> list[KernelVariant]:
    """From the least flash up, each time the variant that saves most for each byte that it adds."""
    ladder = [min(variants, key=lambda each: (each.flash, each.cycles))]
    while True:
        last = ladder[-1]
        gains = {
            each: (_cost(last, price) - _cost(each, price)) / (each.flash - last.flash)
            for each in variants
            if each.flash > last.flash and _cost(each, price) < _cost(last, price)
        }
        if not gains:
            return ladder
        ladder.append(max(gains, key=gains.__getitem__))


def _with_resident(kernel: Kernel, size: int) -> Sequence[KernelVariant]:
    return [variant for variant in kernel.variants if variant.resident == size]


def _least_cost(kernel: Kernel, price: float, resident: int) -> float:
    return min(_cost(variant, price) for variant in _with_resident(kernel, resident))
