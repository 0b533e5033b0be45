"""What AVR instructions do to the stack. A pair of registers goes by the name of its lower one."""

import re
from collections.abc import Sequence
from functools import partial

from tinykiln.linking.stack.effects import SP, AssemblyLine, Effect, InstructionSet, Move

#: The I/O addresses of the two halves of the stack pointer.
_SPL = "0x3d"
_SPH = "0x3e"
#: A return address counts words, so two bytes reach this much flash.
_REACH_OF_TWO_BYTES = 128 * 1024
#: libgcc's shared prologue starts with this many pushes, and each is an instruction of two bytes.
_PROLOGUE_PUSHES = 18
_READS_FIRST_OPERAND = ("cp", "mul", "fmul", "bst", "tst")


def instruction_set(flash_bytes: int) -> InstructionSet:
    call_bytes = 2 if flash_bytes <= _REACH_OF_TWO_BYTES else 3
    return InstructionSet(
        entry="main",
        call_bytes=call_bytes,
        interrupt_bytes=call_bytes,
        address_bits=16,
        decode=partial(_decode, call_bytes),
    )


def _decode(call_bytes: int, line: AssemblyLine, before: Sequence[AssemblyLine]) -> Effect:
    name = line.mnemonic
    operands = line.operands
    if name == "rcall" and line.target == line.address + 2:
        # The compiler's shortest way to make room for locals.
        return Effect((Move(SP, SP, -call_bytes),))
    if name in ("call", "rcall"):
        return Effect(calls=line.target)
    if name in ("jmp", "rjmp"):
        return _jump(line, before)
    if name.startswith("br") and name != "break":
        return Effect(jumps=line.target, conditional=True)
    if name in ("ret", "reti"):
        return Effect(returns=True)
    if name.endswith(("ijmp", "icall")):
        return Effect(indirect=True)
    if name in ("cpse", "sbrc", "sbrs", "sbic", "sbis"):
        return Effect(skips=True)
    if name == "push":
        return Effect((Move(SP, SP, -1),))
    if name == "pop":
        return Effect((Move(SP, SP, 1), *_arithmetic(name, operands)))
    if name == "out" and operands[0] == _SPL:
        return Effect((Move(SP, operands[1]),))
    return Effect(_arithmetic(name, operands))


def _jump(line: AssemblyLine, before: Sequence[AssemblyLine]) -> Effect:
    """Parts of libgcc share one prologue and one epilogue, which they enter part of the way in."""
    function, _, offset = line.target_name.partition("+")
    if function == "__epilogue_restores__":
        return Effect(returns=True)
    loads = {earlier.operands[0]: earlier.operands[-1] for earlier in before}
    if function == "__prologue_saves__" and loads.keys() >= {"r26", "r27"}:
        # It pushes registers, makes room for as many bytes as r27:r26 says, and jumps back.
        skipped_pushes = int(offset, 0) // 2 if offset else 0
        frame_bytes = int(loads["r26"], 0) + 256 * int(loads["r27"], 0)
        size = _PROLOGUE_PUSHES - skipped_pushes + frame_bytes
        return Effect((Move(SP, SP, -size), Move("r28", SP)))
    return Effect(jumps=line.target)


def _arithmetic(name: str, operands: tuple[str, ...]) -> tuple[Move, ...]:
    """Returns what an instruction does to a pair of registers, which may point into the stack."""
    register = re.fullmatch(r"r(\d+)", operands[0])
    if not register or name.startswith(_READS_FIRST_OPERAND):
        return ()
    number = int(register[1])
    last = operands[-1]
    is_upper_half = number % 2 == 1
    pair = f"r{number - 1}" if is_upper_half else f"r{number}"
    weight = 256 if is_upper_half else 1
    if (name, last) in (("in", _SPH), ("sbc", "r1"), ("adc", "r1")):
        # The upper half of what the lower half's instruction is taken to have done in full.
        return ()
    if (name, last) == ("in", _SPL):
        return (Move(pair, SP),)
    if name == "movw":
        return (Move(pair, last),)
    if name == "adiw":
        return (Move(pair, pair, int(last, 0)),)
    if name in ("sbiw", "subi", "sbci"):
        return (Move(pair, pair, -weight * int(last, 0)),)
    if name in ("inc", "dec"):
        return (Move(pair, pair, weight if name == "inc" else -weight),)
    return (Move(pair),)
