"""Finds the plan for a goal and its limits."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from tinykiln.cpus import Cpu
from tinykiln.engines.aot.goals import flash, ram
from tinykiln.engines.aot.goals.costs import with_resident
from tinykiln.engines.aot.goals.residents import Residents, best_residents, resident_bytes
from tinykiln.engines.aot.goals.storage import FREEDOM_OF_GOAL, Freedom, with_freedom
from tinykiln.engines.aot.kernels import Kernel
from tinykiln.engines.aot.plan import Plan, Planner, Problem
from tinykiln.engines.aot.problem import Lowered, problem_of
from tinykiln.optimization import Goal


class PlanChoice(NamedTuple):
    """A plan, with the kernels and the problem that its numbers refer to."""

    lowered: Lowered
    problem: Problem
    plan: Plan
    resident_bytes: int

    @property
    def arena(self) -> int:
        return self.plan.arena + self.resident_bytes


@dataclass(frozen=True)
class _Planning:
    """A model whose resident weights are settled, and a planner for the rest."""

    lowered: Lowered
    problem: Problem
    planner: Planner
    resident_bytes: int

    def choice(self, plan: Plan) -> PlanChoice:
        return PlanChoice(self.lowered, self.problem, plan, self.resident_bytes)

    def cheapest(self, limit: float) -> PlanChoice:
        return self.choice(self.planner.cheapest(limit - self.resident_bytes))


class Chooser:
    """It keeps each planner that it has needed, so that trying another limit is quick."""

    def __init__(
        self, lowered: Lowered, cpu: Cpu, keep_inputs: bool, input_line: int, aimed_arena: float
    ) -> None:
        """`aimed_arena` is what the default plan tries to stay within."""
        self._lowered = lowered
        self._problem_options = (cpu, keep_inputs, input_line)
        self._aimed_arena = aimed_arena
        self._menus: dict[Hashable, _Menu] = {}
        #: For each price and limit of flash, the variants which keep to it.
        self._smaller: dict[tuple[float, int], _Menu] = {}

    @property
    def smallest(self) -> PlanChoice:
        """The least arena of any plan whose kernels are tuned."""
        return self._menu("widened").smallest

    def price(self, goal: Goal) -> float:
        """The cycles that a goal gives for a byte of flash."""
        return self._menu(FREEDOM_OF_GOAL[goal]).price(goal)

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        return self._lowered.kernels

    def with_kernels(self, kernels: tuple[Kernel, ...]) -> "Chooser":
        """One for the same layers, which have other variants."""
        lowered = replace(self._lowered, kernels=kernels)
        return Chooser(lowered, *self._problem_options, self._aimed_arena)

    def choose(self, goal: Goal, max_arena: int | None, max_flash: int | None) -> PlanChoice:
        """`max_flash` bounds a plan's own estimate. A limit that nothing fits gives the least."""
        menu = self._menu(FREEDOM_OF_GOAL[goal])
        price = menu.price(goal)
        limit = math.inf if max_arena is None else max_arena
        choice = menu.within_ram(goal, price, limit)
        if choice.arena > limit:
            # Weights that are not packed need no stage.
            widened = self._menu("widened").within_ram(goal, price, limit)
            choice = min(choice, widened, key=lambda each: each.arena)
        if max_flash is None or choice.plan.flash <= max_flash:
            return choice

        everything = self._menu("any")
        if (price, max_flash) not in self._smaller:
            kernels = tuple(flash.kernels_within(everything.kernels, price, max_flash))
            self._smaller[price, max_flash] = self._menu_of(kernels)
        choice = self._smaller[price, max_flash].within_ram(goal, price, limit)
        if choice.arena > limit and everything.can_pack:
            # A smaller stage takes a little more flash, so its share may have left it out.
            least = everything.within_ram("flash", flash.HIGHEST_PRICE, limit)
            choice = min(choice, least, key=lambda each: each.arena)
        return choice

    def _menu(self, freedom: Freedom) -> "_Menu":
        """Freedoms that leave the same variants share a menu, and so its plans."""
        kernels = tuple(with_freedom(kernel, freedom) for kernel in self._lowered.kernels)
        key = tuple(kernel.variants for kernel in kernels)
        if key not in self._menus:
            self._menus[key] = self._menu_of(kernels)
        return self._menus[key]

    def _menu_of(self, kernels: tuple[Kernel, ...]) -> "_Menu":
        lowered = replace(self._lowered, kernels=kernels)
        return _Menu(lowered, self._problem_options, self._aimed_arena)


class _Menu:
    """Plans with one set of variants for each kernel."""

    def __init__(
        self, lowered: Lowered, problem_options: tuple[Cpu, bool, int], aimed_arena: float
    ) -> None:
        self.kernels = lowered.kernels
        self._lowered = lowered
        self._problem_options = problem_options
        self._aimed_arena = aimed_arena
        self._plannings: dict[Hashable, _Planning] = {}

    @property
    def can_pack(self) -> bool:
        return any(variant.storage for kernel in self.kernels for variant in kernel.variants)

    @cached_property
    def smallest(self) -> PlanChoice:
        planning = self._planning(self._balanced_price)
        plans = (self._balanced(planning), planning.planner.smallest)
        return planning.choice(min(plans, key=lambda plan: plan.arena))

    def price(self, goal: Goal) -> float:
        if goal == "speed":
            return 0.0
        if goal == "flash":
            return flash.HIGHEST_PRICE
        return self._balanced_price

    @cached_property
    def _balanced_price(self) -> float:
        return flash.balanced_price(self._lowered.kernels)

    def _balanced(self, planning: _Planning) -> Plan:
        return ram.balanced_plan(planning.planner, self._aimed_arena)

    def within_ram(self, goal: Goal, price: float, limit: float) -> PlanChoice:
        planning = self._planning(price)
        if goal in ("balanced", "ram"):
            wanted = self._balanced(planning)
            if goal == "ram":
                wanted = ram.least_ram_plan(planning.planner, wanted)
            if wanted.arena <= limit:
                return planning.choice(wanted)
        choice = planning.cheapest(limit)
        if choice.arena > limit:
            # The kernels with the least code are slow, but they often need the least scratch too.
            last_resort = self._planning(flash.HIGHEST_PRICE).cheapest(limit)
            if self.smallest.arena <= max(limit, last_resort.arena):
                return self.smallest
            return last_resort
        if goal != "speed":
            return choice
        choices = [choice, *self._with_residents(price, limit, choice)]
        return min(choices, key=lambda each: (each.plan.cycles, each.arena))

    def _with_residents(
        self, price: float, limit: float, fastest: PlanChoice
    ) -> Iterator[PlanChoice]:
        """Gives resident weights the RAM that the fastest plan leaves, or that a small one does."""
        for working_bytes in (fastest.arena, self._balanced(self._planning(price)).arena):
            if residents := best_residents(self._lowered.kernels, price, limit - working_bytes):
                choice = self._planning(price, residents).cheapest(limit)
                if choice.arena <= limit:
                    yield choice

    def _planning(self, price: float, residents: Residents | None = None) -> _Planning:
        residents = residents or {}
        key = (price, *sorted(residents.items()))
        if key not in self._plannings:
            kernels = tuple(
                replace(kernel, variants=tuple(with_resident(kernel, residents.get(number, 0))))
                for number, kernel in enumerate(self._lowered.kernels)
            )
            lowered = replace(self._lowered, kernels=kernels)
            problem = problem_of(lowered, *self._problem_options)
            size = resident_bytes(kernels, residents)
            self._plannings[key] = _Planning(lowered, problem, Planner(problem, price), size)
        return self._plannings[key]
