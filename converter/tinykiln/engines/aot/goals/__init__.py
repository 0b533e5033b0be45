"""What each goal of `--optimize` asks of the planner, within limits on RAM and flash.

The planner trades cycles against the arena. Flash enters as a price, in cycles for each byte, and
resident weights are settled before it runs, since they hold their RAM all the time. So are
the weights that go to external flash.

The default plan weighs three things:

- Flash. It takes 1% more flash only to save a quarter of a percent of its cycles, and never over 32
  KiB more than its compact kernels would.
- RAM. It keeps to 0.4 of what TFLite Micro would need. It goes beyond that only where keeping to it
  would cost over 30% of the cycles.
- Cycles. Within those bounds, it is the smallest plan within 1% of the fastest.
"""

from tinykiln.engines.aot.goals.chooser import Chooser, PlanChoice
from tinykiln.engines.aot.goals.external import MemoryChooser
from tinykiln.engines.aot.goals.ram import aimed_arena

__all__ = ["Chooser", "MemoryChooser", "PlanChoice", "aimed_arena"]
