"""How much RAM the goals `balanced` and `ram` take, where no limit decides it."""

import math

from tinykiln.engines.aot.plan import Plan, Planner
from tinykiln.engines.tflm import usual_arena_bytes
from tinykiln.errors import InputError
from tinykiln.model.graph import Graph

#: The default plan aims at this share of TFLite Micro's RAM.
_SHARE_OF_TFLM = 0.4
#: The least that TFLite Micro needs besides its arena, for its variables and stack.
_TFLM_OTHER_RAM = 1700
#: About what our own stack takes of the aim.
_OUR_STACK = 250

#: A smaller plan is preferred if it costs no more than this share more.
_SLACK = 0.01
#: The default gives up its aim where reaching it would cost more than this share.
_MOST_SPENT_ON_AIM = 0.3
#: It may then take this many times the least arena that such a cost buys, since the last bytes are
#: the dearest.
_MARGIN_PAST_AIM = 1.12
#: `ram` may take a quarter longer than the default. This leaves room for the estimates' error.
_MOST_SPENT_ON_RAM = 0.22


def aimed_arena(graph: Graph) -> float:
    """What the default plan tries to stay within. A model that TFLite Micro refuses has no aim."""
    try:
        theirs = usual_arena_bytes(graph) + _TFLM_OTHER_RAM
    except InputError:
        return math.inf
    return _SHARE_OF_TFLM * theirs - _OUR_STACK


def balanced_plan(planner: Planner, aim: float) -> Plan:
    """The smallest plan that is nearly as cheap as the cheapest within the aim."""
    plan = planner.smallest_costing(planner.least_cost * (1 + _SLACK))
    if plan.arena <= aim:
        return plan
    affordable = planner.smallest_costing(planner.least_cost * (1 + _MOST_SPENT_ON_AIM))
    within = planner.cheapest(max(aim, affordable.arena * _MARGIN_PAST_AIM))
    smaller = planner.smallest_costing(planner.cost(within) * (1 + _SLACK))
    return min(within, smaller, key=lambda each: each.arena)


def least_ram_plan(planner: Planner, balanced: Plan) -> Plan:
    """The smallest plan that is not much slower than the default."""
    most = planner.cost(balanced) + _MOST_SPENT_ON_RAM * balanced.cycles
    return min(balanced, planner.tightest_costing(most), key=lambda each: each.arena)
