"""C files and a board, to a linked ELF and its memory budget."""

from tinykiln.linking.budget import Budget, LayerCost, Limits, OverBudgetError, Time, Usage
from tinykiln.linking.firmware import Firmware, link
from tinykiln.linking.fitting import Compile, Fitted, fit_board, fit_library
from tinykiln.linking.identity import Identity

__all__ = [
    "Budget",
    "Compile",
    "Firmware",
    "Fitted",
    "Identity",
    "LayerCost",
    "Limits",
    "OverBudgetError",
    "Time",
    "Usage",
    "fit_board",
    "fit_library",
    "link",
]
