"""A small Thumb-2 assembler: instructions as data, a scheduler, and functions made of blocks.

A kernel describes straight-line work once, over values that have no register yet. The scheduler
orders it for the CPU, gives the values registers, and counts the cycles.
"""

from tinykiln.engines.aot.backends.armv7em.assembler.function import BasicBlock, Frame, Function
from tinykiln.engines.aot.backends.armv7em.assembler.instructions import Instruction, add_constant
from tinykiln.engines.aot.backends.armv7em.assembler.operands import (
    REGISTERS,
    Address,
    Register,
    RegisterList,
    Shift,
)
from tinykiln.engines.aot.backends.armv7em.assembler.pipelines import branch_cycles, schedule
from tinykiln.engines.aot.backends.armv7em.assembler.scheduler import OutOfRegistersError

__all__ = [
    "REGISTERS",
    "Address",
    "BasicBlock",
    "Frame",
    "Function",
    "Instruction",
    "OutOfRegistersError",
    "Register",
    "RegisterList",
    "Shift",
    "add_constant",
    "branch_cycles",
    "schedule",
]
