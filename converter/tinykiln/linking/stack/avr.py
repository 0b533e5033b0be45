"""What AVR instructions do to the stack. A pair of registers goes by the name of its lower one."""

import re
from collections.abc import Sequence
from functools import partial

from tinykiln.linking.stack.effects import SP, Effect, InstructionSet, Line, Move

_SPL, _SPH = "0x3d", "0x3e"
_READS_FIRST_OPERAND = ("cp", "mul", "fmul", "bst", "tst")


def instruction_set(flash_bytes: int) -> InstructionSet:
    # A return address counts words, so two bytes reach 128 KiB.
    call_bytes = 2 if flash_bytes <= 1 << 17 else 3
    decode = partial(_decode, call_bytes)
    return InstructionSet("main", call_bytes, call_bytes, address_bits=16, decode=decode)


def _decode(call_bytes: int, line: Line, before: Sequence[Line]) -> Effect:
    name, operands = line.mnemonic, line.operands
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


def _jump(line: Line, before: Sequence[Line]) -> Effect:
    """Parts of libgcc share one prologue and one epilogue, which they enter part of the way in."""
    function, _, offset = line.target_name.partition("+")
    if function == "__epilogue_restores__":
        return Effect(returns=True)
    loads = {earlier.operands[0]: earlier.operands[-1] for earlier in before}
    if function == "__prologue_saves__" and loads.keys() >= {"r26", "r27"}:
        # It pushes up to 18 registers, makes room for X bytes, and jumps back.
        size = 18 - int(offset or "0", 0) // 2 + int(loads["r26"], 0) + 256 * int(loads["r27"], 0)
        return Effect((Move(SP, SP, -size), Move("r28", SP)))
    return Effect(jumps=line.target)


def _arithmetic(name: str, operands: tuple[str, ...]) -> tuple[Move, ...]:
    register = re.fullmatch(r"r(\d+)", operands[0])
    if not register or name.startswith(_READS_FIRST_OPERAND):
        return ()
    number, last = int(register[1]), operands[-1]
    pair, weight = f"r{number & ~1}", 256 if number & 1 else 1
    if (name, last) in (("in", _SPH), ("sbc", "r1"), ("adc", "r1")):
        # The upper half of what the lower half's instruction is taken to have done in full.
        return ()
    if (name, last) == ("in", _SPL):
        return (Move(pair, SP),)
    if name == "movw":
        return (Move(pair, last),)
    if name in ("adiw", "sbiw", "subi", "sbci"):
        return (Move(pair, pair, int(last, 0) * (1 if name == "adiw" else -weight)),)
    if name in ("inc", "dec"):
        return (Move(pair, pair, weight if name == "inc" else -weight),)
    return (Move(pair),)
