"""What Thumb instructions do to the stack."""

import re
from collections.abc import Sequence

from tinykiln.linking.stack.effects import SP, Effect, InstructionSet, Line, Move

_MNEMONIC = re.compile(
    r"(bl|bx|blx|b|cbn?z|tb[bh]|v?push|v?pop|v?(?:ld|st)m(?:ia|db)?|addw?|subw?|mov|ldr)s?"
    r"(eq|ne|cs|cc|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?(?:\.[nw])?"
)
_READS_FIRST_OPERAND = ("cmp", "cmn", "tst", "teq", "str", "vstr", "pld")
_STEP_SP = re.compile(r"\[sp(?:, #(-?\d+)\]!|\], #(-?\d+))")


def instruction_set(*, has_fpu: bool) -> InstructionSet:
    # An exception stacks 8 words, or 26 once the FPU has been used, and may add one to align them.
    stacked = 4 * ((26 if has_fpu else 8) + 1)
    return InstructionSet("reset", 0, interrupt_bytes=stacked, address_bits=32, decode=_decode)


def _decode(line: Line, before: Sequence[Line]) -> Effect:
    # `bls` is a branch if lower or the same, not a call that sets flags.
    match = _MNEMONIC.fullmatch(re.sub(r"^bls(\.[nw])?$", "bhi", line.mnemonic))
    name, conditional = (match[1], bool(match[2])) if match else (line.mnemonic, False)
    first, text = line.operands[0], ", ".join(line.operands)

    if name in ("b", "cbz", "cbnz"):
        return Effect(jumps=line.target, conditional=conditional or name != "b")
    if name.startswith(("udf", ".")):
        # A trap, which nothing comes after, or data, which nothing runs.
        return Effect(jumps=line.address)
    if name == "bl" and line.target_name.startswith(f"{line.function}+"):
        # Either the M0+'s only long branch, or a subroutine in assembly, which comes back.
        return Effect(jumps=line.target, conditional=True)
    if name == "bl":
        return Effect(calls=line.target, conditional=conditional)
    if name in ("bx", "blx", "tbb", "tbh"):
        returns = name == "bx" and (first == "lr" or _was_popped(first, before))
        return Effect(returns=returns, indirect=not returns, conditional=conditional)
    if match and "{" in text:
        return _register_list(name, first, text[text.index("{") :], conditional)

    moves = []
    if step := _STEP_SP.search(text):
        moves.append(Move(SP, SP, int(step[1] or step[2])))
    if first == "pc":
        returns = bool(step) or line.operands[1:] == ("lr",)
        return Effect(
            tuple(moves),
            returns=returns,
            indirect=not returns,
            switches=name == "mov",
            conditional=conditional,
        )
    if name == "mov":
        moves.append(Move(first, line.operands[1] if len(line.operands) == 2 else None))
    elif name in ("add", "addw", "sub", "subw") and line.operands[-1].startswith("#"):
        amount = int(line.operands[-1][1:], 0)
        moves.append(Move(first, line.operands[-2], amount if "add" in name else -amount))
    elif name == "add" and first == SP and line.operands[-2] == SP:
        # The M0+ makes a frame of over 508 bytes through a register.
        size = _constant(line.operands[-1], before)
        moves.append(Move(SP) if size is None else Move(SP, SP, size))
    elif not name.startswith(_READS_FIRST_OPERAND):
        moves.append(Move(SP if first in ("MSP", "PSP") else first))
    return Effect(tuple(moves), conditional=conditional)


def _last_write(register: str, before: Sequence[Line]) -> int | None:
    for position in reversed(range(len(before))):
        effect = _decode(before[position], ())
        if effect.calls is not None:
            break
        if any(move.to == register for move in effect.moves):
            return position
    return None


def _was_popped(register: str, before: Sequence[Line]) -> bool:
    position = _last_write(register, before)
    return position is not None and before[position].mnemonic == "pop"


def _constant(register: str, before: Sequence[Line]) -> int | None:
    position = _last_write(register, before)
    if position is None:
        return None
    line = before[position]
    name, last = line.mnemonic, line.operands[-1]
    if name == "ldr":
        return line.literal
    if name == "movs" and last.startswith("#"):
        return int(last[1:], 0)
    if name == "lsls" and last.startswith("#"):
        value = _constant(line.operands[-2], before[:position])
        return None if value is None else value << int(last[1:], 0)
    return None


def _register_list(name: str, base: str, registers: str, conditional: bool) -> Effect:
    names = registers.strip("{}").split(", ")
    on_stack = base == "sp!" or name.endswith(("push", "pop"))
    loads = "pop" in name or "ldm" in name
    moves = [Move(register) for register in names] if loads else []
    if on_stack:
        size = sum(map(_bytes_of, names))
        moves.append(Move(SP, SP, -size if name.endswith(("push", "db")) else size))
    leaves = loads and "pc" in names
    return Effect(
        tuple(moves),
        returns=leaves and on_stack,
        indirect=leaves and not on_stack,
        conditional=conditional,
    )


def _bytes_of(registers: str) -> int:
    first, _, last = registers.partition("-")
    count = int(last[1:]) - int(first[1:]) + 1 if last else 1
    return count * (8 if first.startswith("d") else 4)
