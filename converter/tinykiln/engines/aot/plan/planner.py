"""Chooses among plans by their true size, which can differ from the search's estimate."""

import math
from functools import cached_property

from tinykiln.engines.aot.plan.allocate import allocate
from tinykiln.engines.aot.plan.model import Plan, Problem
from tinykiln.engines.aot.plan.search import Partition, Search

#: How much more than the cheapest plan the default may cost.
SLACK = 0.03
#: Multiples of the least estimate that are also tried, in case that one packs badly.
_MARGINS = (1.0, 1.02, 1.05, 1.1, 1.2, 1.4)
#: How often a limit is lowered because the plan that was estimated to fit it did not.
_RETRIES = 8


class Planner:
    """Plans one problem against any number of limits, and searches only once.

    The *cost* of a plan is `cycles + flash_price * flash`, and of two plans that cost the same,
    the one with less flash is chosen. By default, then, the cheapest plan is the fastest.
    """

    def __init__(self, problem: Problem, flash_price: float = 0.0) -> None:
        self._problem = problem
        self._search = Search(problem, flash_price)
        self._plans: dict[Partition, Plan] = {}
        #: The plans that were tried on the way to the default and the smallest.
        self._landmarks: list[Plan] = []

    @cached_property
    def default(self) -> Plan:
        """The smallest plan of those that cost at most a few percent more than the cheapest."""
        return self._smallest_under(self._search.least_cost * (1 + SLACK) + 1)

    @cached_property
    def smallest(self) -> Plan:
        return min(self.default, self._smallest_under(math.inf), key=lambda plan: plan.arena)

    def fitting(self, arena: int) -> Plan:
        """The default if it fits, or else the cheapest plan that does, or else the smallest."""
        if self.default.arena <= arena:
            return self.default
        if self.smallest.arena > arena:
            return self.smallest
        # The plans for earlier limits are left out, so that one limit always gives one plan.
        fits = [plan for plan in self._landmarks if plan.arena <= arena]
        limit = arena
        for _ in range(_RETRIES):
            plan = self._cheapest_estimated_within(limit)
            if plan is None:
                break
            if plan.arena <= arena:
                fits.append(plan)
                break
            excess = plan.arena - arena
            limit = min(max(plan.usage) - 1, limit - excess // 2)
        return min(fits, key=self._rank)

    def _rank(self, plan: Plan) -> tuple[float, int]:
        return self._search.cost(plan.cycles, plan.flash), plan.flash

    def _cheapest_estimated_within(self, limit: int) -> Plan | None:
        partition = self._search.cheapest(limit)
        if partition is None:
            return None
        if partition not in self._plans:
            self._plans[partition] = allocate(self._problem, partition)
        return self._plans[partition]

    def _smallest_under(self, cost: float) -> Plan:
        least = self._search.least_limit(cost)
        plans: list[Plan] = []
        for margin in _MARGINS:
            # A plan is worth placing only if its estimate is under every size found so far.
            limit = min([int(least * margin), *(plan.arena - 1 for plan in plans)])
            if limit >= least and (plan := self._cheapest_estimated_within(limit)):
                plans.append(plan)
        self._landmarks += plans
        return min(plans, key=lambda plan: (plan.arena, self._rank(plan)))
