"""The memory planner: it turns sizes, lifetimes and row windows into a timing and arena offsets."""

from tinykiln.engines.aot.plan.checker import UnsafePlanError, check
from tinykiln.engines.aot.plan.model import Option, Plan, Problem, RowAccess, Slot, Task
from tinykiln.engines.aot.plan.planner import Planner

__all__ = [
    "Option",
    "Plan",
    "Planner",
    "Problem",
    "RowAccess",
    "Slot",
    "Task",
    "UnsafePlanError",
    "check",
]
