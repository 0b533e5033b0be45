"""What Thumb instructions do to the stack."""

import re
from collections.abc import Sequence

from tinykiln.linking.stack.effects import SP, AssemblyLine, Effect, InstructionSet, Move

_MNEMONIC = re.compile(
    r"(bl|bx|blx|b|cbn?z|tb[bh]|v?push|v?pop|v?(?:ld|st)m(?:ia|db)?|addw?|subw?|mov|ldr)s?"
    r"(eq|ne|cs|cc|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?(?:\.[nw])?"
)
_READS_FIRST_OPERAND = ("cmp", "cmn", "tst", "teq", "str", "vstr", "pld", "vctp")
#: Those with a result of 64 bits, and vector ones that also update a register.
_WRITES_TWO_OPERANDS = re.compile(
    r"ldrd|[su]m(ull|lal)|umaal|(asr|ls[lr]|[su]qr?sh[lr]|[su]rshr)l$"
    r"|vaddlv|vr?ml[as]l(da)?v|v[id]w?dup|vshlc"
)
_FPU_REGISTER = re.compile(r"[sdq]\d")
#: The end of a low-overhead loop, and the start of one that may make no pass.
_LOOP_BRANCH = re.compile(r"le|letp|wls|wlstp\.\d+")
#: An address that also moves its base register, before the access or after it.
_STEP = re.compile(r"\[(\w+)(?:, #(-?\d+)\]!|\], #(-?\d+))")
#: That of an interleaving vector load or store, which moves its base by an amount that is implied.
_IMPLIED_STEP = re.compile(r"\[(\w+)\]!")
_WORD_BYTES = 4
#: The words that an exception stacks, without and with the FPU's. It may add one to align them.
#: Helium's registers are the FPU's, and its predicate takes a word that was spare among those.
_BASIC_FRAME_WORDS = 8
_FPU_FRAME_WORDS = 26


def instruction_set(*, has_fpu: bool, has_helium: bool) -> InstructionSet:
    frame_words = _FPU_FRAME_WORDS if has_fpu or has_helium else _BASIC_FRAME_WORDS
    return InstructionSet(
        entry="reset",
        call_bytes=0,
        interrupt_bytes=_WORD_BYTES * (frame_words + 1),
        address_bits=32,
        decode=_decode,
        # Without this, it prints vector instructions as a coprocessor's, and some as branches.
        objdump_flags=("-marmv8.1-m.main",) if has_helium else (),
    )


def _decode(line: AssemblyLine, before: Sequence[AssemblyLine]) -> Effect:
    # `bls` is a branch if lower or the same, not a call that sets flags. Any condition will do.
    match = _MNEMONIC.fullmatch(re.sub(r"^bls(\.[nw])?$", "bhi", line.mnemonic))
    name = match[1] if match else line.mnemonic
    conditional = match is not None and match[2] is not None
    first = line.operands[0]
    text = ", ".join(line.operands)

    if name in ("b", "cbz", "cbnz"):
        return Effect(jumps=line.target, conditional=conditional or name != "b")
    if _LOOP_BRANCH.fullmatch(name):
        # An LE that names no counter loops for ever.
        return Effect(jumps=line.target, conditional=first == "lr")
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

    # A VPT block predicates the lanes of a load or store, but never the step of its base.
    moves = _steps(text)
    if first == "pc":
        pops = any(move.to == SP for move in moves)
        returns = pops or line.operands[1:] == ("lr",)
        return Effect(
            tuple(moves),
            returns=returns,
            indirect=not returns,
            switches=name == "mov",
            conditional=conditional,
        )
    moves += _writes(name, line.operands, before)
    return Effect(tuple(moves), conditional=conditional)


def _steps(operands: str) -> list[Move]:
    """Returns what a load or store does to the base register of its address."""
    if step := _STEP.search(operands):
        return [Move(step[1], step[1], int(step[2] or step[3]))]
    if step := _IMPLIED_STEP.search(operands):
        return [Move(step[1])]
    return []


def _writes(name: str, operands: Sequence[str], before: Sequence[AssemblyLine]) -> list[Move]:
    """Returns what an instruction that does not branch does to its operands."""
    first = operands[0]
    last = operands[-1]
    if name == "mov":
        # A third operand is a shift, whose result is not followed.
        return [Move(first, last if len(operands) == 2 else None)]
    if name in ("add", "addw") and last.startswith("#"):
        return [Move(first, operands[-2], _immediate(last))]
    if name in ("sub", "subw") and last.startswith("#"):
        return [Move(first, operands[-2], -_immediate(last))]
    if name == "add" and first == SP and operands[-2] == SP:
        # The M0+ makes a frame of over 508 bytes through a register.
        size = _constant(last, before)
        return [Move(SP) if size is None else Move(SP, SP, size)]
    moves_pair = name.startswith("vmov") and len(operands) > 2 and not _FPU_REGISTER.match(first)
    if moves_pair or _WRITES_TWO_OPERANDS.match(name):
        return [Move(first), Move(operands[1])]
    if name.startswith(_READS_FIRST_OPERAND):
        return []
    return [Move(SP if first in ("MSP", "PSP") else first)]


def _immediate(operand: str) -> int:
    return int(operand.removeprefix("#"), 0)


def _last_write(register: str, before: Sequence[AssemblyLine]) -> int | None:
    """Returns the position of the last line that writes a register, unless a call follows it."""
    for position in reversed(range(len(before))):
        effect = _decode(before[position], ())
        if effect.calls is not None:
            break
        if any(move.to == register for move in effect.moves):
            return position
    return None


def _was_popped(register: str, before: Sequence[AssemblyLine]) -> bool:
    position = _last_write(register, before)
    return position is not None and before[position].mnemonic == "pop"


def _constant(register: str, before: Sequence[AssemblyLine]) -> int | None:
    """Returns the number that the code before has put in a register, if that can be told."""
    position = _last_write(register, before)
    if position is None:
        return None
    line = before[position]
    name = line.mnemonic
    last = line.operands[-1]
    if name == "ldr":
        return line.literal
    if name == "movs" and last.startswith("#"):
        return _immediate(last)
    if name == "lsls" and last.startswith("#"):
        value = _constant(line.operands[-2], before[:position])
        return None if value is None else value << _immediate(last)
    return None


def _register_list(name: str, base: str, registers: str, conditional: bool) -> Effect:
    """Decodes a push, a pop, or a load or store of several registers."""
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
    """Returns the size of one register, or of a range such as `d8-d15`."""
    first, _, last = registers.partition("-")
    count = int(last[1:]) - int(first[1:]) + 1 if last else 1
    words_each = 2 if first.startswith("d") else 1
    return count * words_each * _WORD_BYTES
