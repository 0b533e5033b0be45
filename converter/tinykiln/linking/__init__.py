"""Links a model's C files into firmware for a board, and holds that to a memory budget."""

from tinykiln.linking.budget import Budget, LayerCost, Limits, Time, Usage
from tinykiln.linking.firmware import Firmware, link
from tinykiln.linking.fitting import Fitted, PlanLibrary, fit_board, fit_library
from tinykiln.linking.hooks import hook_shortfall, with_hooks, with_long_blocks
from tinykiln.linking.identity import Identity
from tinykiln.linking.overruns import OverBudgetError

__all__ = [
    "Budget",
    "Firmware",
    "Fitted",
    "Identity",
    "LayerCost",
    "Limits",
    "OverBudgetError",
    "PlanLibrary",
    "Time",
    "Usage",
    "fit_board",
    "fit_library",
    "hook_shortfall",
    "link",
    "with_hooks",
    "with_long_blocks",
]
