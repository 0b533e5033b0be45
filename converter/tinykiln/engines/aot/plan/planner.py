"""Chooses among plans by their true size, which can differ from the search's estimate."""

import math
from collections.abc import Iterable, Iterator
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
#: A tight placement may pack a stream into these shares of its estimate.
_TIGHT_SHARES = (1.0, 0.94, 0.88)
#: Outputs that are made in place often pack badly, so the tightest plan spends this share of its
#: cost to do without one.
_IN_PLACE_PENALTY = 0.02


class Planner:
    """Plans one problem against any number of limits, and searches only once.

    The *cost* of a plan is `cycles + flash_price * flash`, and of two plans that cost the same,
    the one with less flash is chosen. By default, then, the cheapest plan is the fastest.
    """

    def __init__(self, problem: Problem, flash_price: float = 0.0) -> None:
        self._problem = problem
        self._search = Search(problem, flash_price)
        self._plans: dict[tuple[Partition, float, bool], Plan] = {}
        self._partitions: dict[Plan, Partition] = {}

    @cached_property
    def smallest(self) -> Plan:
        plain = self._smallest_under(math.inf, spare_share=0)
        return self._smallest_of([plain, *self._tight_plans(math.inf)])

    @property
    def least_cost(self) -> float:
        """The cost of the cheapest plan when RAM is no object."""
        return self._search.least_cost

    def cost(self, plan: Plan) -> float:
        return self._search.cost(plan.cycles, plan.flash)

    def smallest_costing(self, cost: float) -> Plan:
        """The smallest plan of those that cost no more than this, which some plan must do."""
        return self._smallest_under(cost + 1, _SPARE_SHARE)

    def tightest_costing(self, cost: float) -> Plan:
        """As `smallest_costing`, where even the last few bytes are worth their time and flash."""
        return self._smallest_of([self.smallest_costing(cost), *self._tight_plans(cost + 1)])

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
            partition = self._partitions[plan]
            if plan.rings or plan.scattered:
                tight = self._placed(partition, spare_share=0, tight=True)
                if tight.arena <= arena:
                    return tight
            if limit > arena:
                lower = (limit + int(arena)) // 2
            else:
                excess = plan.arena - int(arena)
                lower = limit - max(excess // 2, 1)
            limit = min(partition.estimate - 1, lower)
        return self.smallest

    def _rank(self, plan: Plan) -> tuple[float, int]:
        return self.cost(plan), plan.flash

    def _cheapest_estimated_within(self, limit: int, spare_share: float) -> Plan | None:
        partition = self._search.cheapest(limit)
        if partition is None:
            return None
        return self._placed(partition, spare_share, tight=False)

    def _placed(self, partition: Partition, spare_share: float, tight: bool) -> Plan:
        has_slow_ram = self._problem.slow_ram.miss_cycles > 0
        key = (partition, spare_share if has_slow_ram else 0, tight)
        if key not in self._plans:
            self._plans[key] = allocate(self._problem, partition, spare_share, tight)
            self._partitions[self._plans[key]] = partition
        return self._plans[key]

    def _smallest_under(self, cost: float, spare_share: float) -> Plan:
        least = self._search.least_limit(cost)
        plans: list[Plan] = []
        for margin in _MARGINS:
            # A plan is worth placing only if its estimate is under every size found so far.
            limit = min([int(least * margin), *(plan.arena - 1 for plan in plans)])
            if limit >= least and (plan := self._cheapest_estimated_within(limit, spare_share)):
                plans.append(plan)
        return self._smallest_of(plans)

    def _tight_plans(self, cost: float) -> Iterator[Plan]:
        """Plans under a cost, which count on streams to pack below their estimates.

        The streams of the smallest partition may stay, and the rest is chosen under lower limits.
        """
        least = self._search.least_limit(cost)
        smallest = self._search.cheapest(least)
        assert smallest is not None
        streams = [segment for segment in smallest.segments if len(segment.options) > 1]
        if not streams:
            return
        penalty = _IN_PLACE_PENALTY * self.least_cost
        for share in _TIGHT_SHARES:
            if partition := self._search.cheapest(int(least * share), streams, penalty):
                plan = self._placed(partition, spare_share=0, tight=True)
                if self.cost(plan) < cost:
                    yield plan

    def _smallest_of(self, plans: Iterable[Plan]) -> Plan:
        return min(plans, key=lambda plan: (plan.arena, self._rank(plan)))
