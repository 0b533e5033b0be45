"""The schedule: a plan as a small tree of calls, streams and loops, and that tree as C."""

from tinykiln.engines.aot.schedule.calls import calls_of
from tinykiln.engines.aot.schedule.rolling import roll_loops
from tinykiln.engines.aot.schedule.tree import Call, RolledLoop, Schedule, Stream, each_call

__all__ = ["Call", "RolledLoop", "Schedule", "Stream", "calls_of", "each_call", "roll_loops"]
