"""The memory planner: it turns sizes, lifetimes and row windows into a timing and arena offsets."""

from tinykiln.engines.aot.plan.checker import UnsafePlanError, check
from tinykiln.engines.aot.plan.model import (
    Plan,
    Problem,
    RowAccess,
    Slot,
    SlowRam,
    Task,
    TaskOption,
)
from tinykiln.engines.aot.plan.planner import Planner

__all__ = [
    "Plan",
    "Planner",
    "Problem",
    "RowAccess",
    "Slot",
    "SlowRam",
    "Task",
    "TaskOption",
    "UnsafePlanError",
    "check",
]
