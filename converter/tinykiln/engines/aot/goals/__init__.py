"""What each goal of `--optimize` asks of the planner, within limits on RAM and flash.

The planner trades cycles against the arena. Flash enters as a price, in cycles for each byte, and
resident weights are settled before it runs, since they hold their RAM all the time. So are
the weights that go to external flash.
"""

from tinykiln.engines.aot.goals.chooser import Chooser, PlanChoice
from tinykiln.engines.aot.goals.external import MemoryChooser
from tinykiln.engines.aot.goals.ram import aimed_arena

__all__ = ["Chooser", "MemoryChooser", "PlanChoice", "aimed_arena"]
