"""A graph and a core to kernels, with packed constants and a cost."""

from tinykiln.engines.aot.backends.armv7em.machine import SAVED, SAVED_BYTES, Function, TunedCode
from tinykiln.engines.aot.backends.avr.filters import STREAM, AvrCode, Dot
from tinykiln.engines.aot.kernels.kernel import Kernel, Run, Variant, pointer_runs, pointers
from tinykiln.engines.aot.kernels.program import Program, lower

__all__ = [
    "SAVED",
    "SAVED_BYTES",
    "STREAM",
    "AvrCode",
    "Dot",
    "Function",
    "Kernel",
    "Program",
    "Run",
    "TunedCode",
    "Variant",
    "lower",
    "pointer_runs",
    "pointers",
]
