"""The memory planner: it turns sizes, lifetimes and row windows into a timing and arena offsets.

1. Segments. The layers are cut into segments of up to 64, and a segment of several layers is a
   stream. Time in a stream is counted in ticks: each layer runs a band every so many ticks, from a
   tick at which its rows are ready. Branches need nothing special, since a tensor with two readers
   keeps its rows until the later one is done. Global pooling, and Dense after Flatten, accumulate
   rows as they come, and end their segment. So does anything that needs a tensor whole.
2. Search. Every possible segment gets an estimate of cycles, RAM and flash, at several prices of
   RAM, which trade band height and scratch against time. The cheapest way to cut the list under a
   RAM limit is a shortest path, and bisection finds the limit. The cost is `cycles + flash_price *
   flash`. `engines/aot/goals` sets that price from the goal and the limit on flash, and settles
   which weights are resident. Each streamed call is charged for refilling the instruction cache.
   The search takes time in proportion to the number of layers.
3. Placement. At each call, one range of a tensor's bytes is live. That gives the least distance
   between any two tensors, so scratch is shared and an output can be made in place over its input.
   Streamed tensors are ring buffers. In the segments that set the arena's size, each row gets its
   own offset from a table instead, because a ring holds room for its next row all the time. For
   `ram`, and where a plan misses a limit, a *tight* placement is tried too. It gives tables to all
   the rings of those segments, orders their rows in two ways, and packs from both ends of the
   arena. Where only the start of RAM is fast, as on an STM32F746, large scratch is placed first.
4. Check. A separate module replays every plan, marking each arena byte with what it holds. No
   library is written unless every read finds the right bytes.

Only layers on vectors, and those behind an input that arrives by rows, are reordered. Two layers
that use the same recurrent state are never in one segment. Streaming runs down the rows of an
image, or along the time axis of a sequence, and never across.
"""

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
