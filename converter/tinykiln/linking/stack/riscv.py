"""What RV32 instructions do to the stack."""

import math
import re
from collections.abc import Sequence

from tinykiln.linking.stack.effects import SP, AssemblyLine, Effect, InstructionSet, Move

_BRANCH = re.compile(r"b(eq|ne|[lg][te])[uz]?")
_STORES = ("sb", "sh", "sw")
_MILLICODE = re.compile(r"__riscv_(save|restore)_(\d+)")
_REGISTER_BYTES = 4
_STACK_ALIGNMENT = 16
#: `lui` loads its number into the bits above these.
_LUI_SHIFT = 12


def _decode(line: AssemblyLine, before: Sequence[AssemblyLine]) -> Effect:
    name = line.mnemonic
    operands = _operands(line)
    if name in ("jal", "jalr", "j", "jr"):
        return _jump(line)
    if _BRANCH.fullmatch(name):
        return Effect(jumps=line.target, conditional=True)
    if name in ("ret", "mret"):
        return Effect(returns=True)
    if name in ("ebreak", "unimp"):
        # A trap, which nothing comes after.
        return Effect(jumps=line.address)
    if name in _STORES:
        return Effect()
    if name == "mv":
        return Effect((Move(operands[0], operands[1]),))
    if name in ("add", "addi", "sub"):
        # A frame of over 2 KiB is made through a register.
        amount = _constant(operands[2], before)
        if amount is not None:
            return Effect((Move(operands[0], operands[1], -amount if name == "sub" else amount),))
    return Effect((Move(operands[0]),))


def _jump(line: AssemblyLine) -> Effect:
    links = line.mnemonic.startswith("jal")
    if line.target is None:
        return Effect(indirect=True, switches=not links)
    if shared := _MILLICODE.fullmatch(line.target_name):
        # Libraries built for size share prologues, which save ra and that many more registers.
        if shared[1] == "restore":
            return Effect(returns=True)
        saved_bytes = _REGISTER_BYTES * (1 + int(shared[2]))
        size = _STACK_ALIGNMENT * math.ceil(saved_bytes / _STACK_ALIGNMENT)
        return Effect((Move(SP, SP, -size),))
    return Effect(calls=line.target) if links else Effect(jumps=line.target)


def _operands(line: AssemblyLine) -> list[str]:
    """Returns a line's operands without the comment that objdump may put after them."""
    return [operand.partition(" #")[0] for operand in line.operands]


def _constant(operand: str, before: Sequence[AssemblyLine]) -> int | None:
    """Returns the value of a number, or of a register that the code before has set to one."""
    if not operand[0].isalpha():
        return int(operand, 0)
    for position in reversed(range(len(before))):
        name = before[position].mnemonic
        operands = _operands(before[position])
        if name.startswith("j"):
            break
        if operands[0] != operand or name in _STORES or _BRANCH.fullmatch(name):
            continue
        if name == "li":
            return int(operands[1], 0)
        if name == "lui":
            return int(operands[1], 0) << _LUI_SHIFT
        if name not in ("add", "addi"):
            break
        first = _constant(operands[1], before[:position])
        second = _constant(operands[2], before[:position])
        return None if first is None or second is None else first + second
    return None


# A trap pushes nothing. Our `reset` only sets the stack pointer, and goes on to `start`.
RV32 = InstructionSet("start", call_bytes=0, interrupt_bytes=0, address_bits=32, decode=_decode)
