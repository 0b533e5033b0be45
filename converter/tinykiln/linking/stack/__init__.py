"""The most stack that linked code can use, from its disassembly."""

from tinykiln.linking.stack.effects import InstructionSet
from tinykiln.linking.stack.walk import deepest_call, worst_case_stack

__all__ = ["InstructionSet", "deepest_call", "worst_case_stack"]
