"""Chooses among plans by their true size, which can differ from the search's estimate."""

import math
from functools import cached_property

from tinykiln.engines.aot.plan.allocate import allocate
from tinykiln.engines.aot.plan.model import Plan, Problem
from tinykiln.engines.aot.plan.search import Partition, Search

#: A saving of less than this share of the cost is lost in the estimates' error.
_NEGLIGIBLE = 0.0005
#: Multiples of the least estimate that are also tried, in case that one packs badly.
_MARGINS = (1.0, 1.02, 1.05, 1.1, 1.2, 1.4)
#: How often a limit is lowered because the plan that was estimated to fit it did not.
_RETRIES = 12
#: What any plan but the smallest may add to its arena, to have its scratch in fast RAM.
_SPARE_SHARE = 0.1
#: Placement often packs a plan below its estimate, so estimates up to this many times a limit are
#: tried.
_HOPEFUL_MARGIN = 1.1


class Planner:
    """Plans one problem against any number of limits, and searches only once.

    The *cost* of a plan is `cycles + flash_price * flash`, and of two plans that cost the same,
    the one with less flash is chosen. By default, then, the cheapest plan is the fastest.
    """

    def __init__(self, problem: Problem, flash_price: float = 0.0) -> None:
        self._problem = problem
        self._search = Search(problem, flash_price)
        self._plans: dict[tuple[Partition, float], Plan] = {}
        self._estimates: dict[Plan, int] = {}

    @cached_property
    def smallest(self) -> Plan:
        return self._smallest_under(math.inf, spare_share=0)

    @property
    def least_cost(self) -> float:
        """The cost of the cheapest plan when RAM is no object."""
        return self._search.least_cost

    def cost(self, plan: Plan) -> float:
        return self._search.cost(plan.cycles, plan.flash)

    def smallest_costing(self, cost: float) -> Plan:
        """The smallest plan of those that cost no more than this, which some plan must do."""
        return self._smallest_under(cost + 1, _SPARE_SHARE)

    def cheapest(self, arena: float = math.inf) -> Plan:
        """The cheapest plan that fits, or else the smallest."""
        most = self._search.least_limit(self.least_cost * (1 + _NEGLIGIBLE) + 1)
        limit = int(min(arena * _HOPEFUL_MARGIN, most))
        for _ in range(_RETRIES):
            plan = self._cheapest_estimated_within(limit, _SPARE_SHARE)
            if plan is None:
                break
            if plan.arena <= arena:
                return plan
            if limit > arena:
                lower = (limit + int(arena)) // 2
            else:
                excess = plan.arena - int(arena)
                lower = limit - max(excess // 2, 1)
            limit = min(self._estimates[plan] - 1, lower)
        return self.smallest

    def _rank(self, plan: Plan) -> tuple[float, int]:
        return self.cost(plan), plan.flash

    def _cheapest_estimated_within(self, limit: int, spare_share: float) -> Plan | None:
        partition = self._search.cheapest(limit)
        if partition is None:
            return None
        has_slow_ram = self._problem.slow_ram.miss_cycles > 0
        key = (partition, spare_share if has_slow_ram else 0)
        if key not in self._plans:
            self._plans[key] = allocate(self._problem, partition, spare_share)
            self._estimates[self._plans[key]] = partition.estimate
        return self._plans[key]

    def _smallest_under(self, cost: float, spare_share: float) -> Plan:
        least = self._search.least_limit(cost)
        plans: list[Plan] = []
        for margin in _MARGINS:
            # A plan is worth placing only if its estimate is under every size found so far.
            limit = min([int(least * margin), *(plan.arena - 1 for plan in plans)])
            if limit >= least and (plan := self._cheapest_estimated_within(limit, spare_share)):
                plans.append(plan)
        return min(plans, key=lambda plan: (plan.arena, self._rank(plan)))
