"""Sizes, lifetimes and row windows to a schedule and arena offsets."""

from tinykiln.engines.aot.plan.checker import UnsafePlanError, check
from tinykiln.engines.aot.plan.model import Option, Plan, Problem, Read, Slot, Task
from tinykiln.engines.aot.plan.planner import Planner

__all__ = [
    "Option",
    "Plan",
    "Planner",
    "Problem",
    "Read",
    "Slot",
    "Task",
    "UnsafePlanError",
    "check",
]
