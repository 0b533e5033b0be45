"""Chooses among plans by their true size, which can differ from the search's estimate."""

import math
from functools import cached_property

from tinykiln.engines.aot.plan.allocate import allocate
from tinykiln.engines.aot.plan.model import Plan, Problem
from tinykiln.engines.aot.plan.search import Search

#: How much slower than the fastest plan the default may be.
SLACK = 0.03
#: Estimates to try above the least one, in case that packs badly.
_MARGINS = (1.0, 1.02, 1.05, 1.1, 1.2, 1.4)
_RETRIES = 8


class Planner:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._search = Search(problem)
        #: Routes that differ only in their overlaps take the same time, but pack differently.
        self._plans: dict[tuple[float, frozenset[int]], Plan] = {}

    def _under(self, limit: int) -> Plan | None:
        route = self._search.fastest(limit)
        if math.isinf(route.cycles):
            return None
        if (key := (route.cycles, route.followers)) not in self._plans:
            self._plans[key] = allocate(self._problem, route)
        return self._plans[key]

    def _smallest_within(self, cycles: float) -> Plan:
        least = self._search.least_limit(cycles)
        plans: list[Plan] = []
        for margin in _MARGINS:
            limit = min([int(least * margin), *(plan.arena - 1 for plan in plans)])
            if limit >= least and (plan := self._under(limit)):
                plans.append(plan)
        return min(plans, key=lambda plan: (plan.arena, plan.cycles))

    @cached_property
    def default(self) -> Plan:
        """The smallest plan of those within a few percent of the fastest."""
        fastest = self._search.fastest(self._search.limits[-1])
        return self._smallest_within(fastest.cycles * (1 + SLACK) + 1)

    @cached_property
    def smallest(self) -> Plan:
        return min(self.default, self._smallest_within(math.inf), key=lambda plan: plan.arena)

    def fitting(self, arena: int) -> Plan:
        """The default if it fits, or else the fastest that does, or else the smallest."""
        if self.default.arena <= arena:
            return self.default
        limit = arena
        for _ in range(_RETRIES if self.smallest.arena <= arena else 0):
            plan = self._under(limit)
            if plan is None or plan.arena <= arena:
                break
            limit = min(max(plan.usage) - 1, limit - (plan.arena - arena) // 2)
        fits = (plan for plan in self._plans.values() if plan.arena <= arena)
        return min(fits, key=lambda plan: plan.cycles, default=self.smallest)
