"""The table of instructions. All that the scheduler knows about an instruction is in its row.

The effects are from the Armv7-M Architecture Reference Manual. The sticky Q flag is left out,
since nothing reads it.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from tinykiln.engines.aot.backends.armv7em.assembler.operands import CORE, RegisterClass

#: The Cortex-M7's units of which it has only one, so that two instructions cannot share it.
ExecutionUnit = Literal["mac", "simd", "shift", "store"]


class OperandRole(NamedTuple):
    """What an instruction does with one of its operands."""

    use: Literal["written", "read", "read and written", "number", "address", "list", "shift"]
    #: The class of register that it takes.
    kind: RegisterClass | None = None
    #: Whether a number may stand in the register's place.
    or_number: bool = False
    #: How many cycles before the usual stage a Cortex-M7 needs the register.
    early: int = 0


@dataclass(frozen=True)
class Opcode:
    #: A last operand that is a shift may be left out.
    operands: tuple[OperandRole, ...]
    #: What it does at its address, and with how many bytes for each register.
    access: Literal["load", "store"] | None = None
    access_bytes: int = 0
    sets_flags: bool = False
    reads_flags: bool = False
    #: Whether it has 16-bit encodings too, so that `.w` is needed to be sure of 32 bits.
    has_short_forms: bool = False
    units: frozenset[ExecutionUnit] = frozenset()
    #: The cycles until a Cortex-M7 has its result.
    latency: int = 1


_OUT = OperandRole("written", CORE)
_IN = OperandRole("read", CORE)
_IN_OUT = OperandRole("read and written", CORE)
_IN_OR_NUMBER = OperandRole("read", CORE, or_number=True)
#: An accumulator is forwarded from one multiply to the next, and stored data is needed late.
_LATE = OperandRole("read", CORE, early=-1)
_EARLY = OperandRole("read", CORE, early=1)
_NUMBER = OperandRole("number")
_ADDRESS = OperandRole("address", early=1)
_LIST = OperandRole("list", CORE)
_SHIFT = OperandRole("shift")

_MAC: frozenset[ExecutionUnit] = frozenset({"mac"})
_STORE: frozenset[ExecutionUnit] = frozenset({"store"})
_SIMD: frozenset[ExecutionUnit] = frozenset({"simd"})
_SHIFTER: frozenset[ExecutionUnit] = frozenset({"shift"})

_ARITHMETIC = Opcode((_OUT, _IN, _IN, _SHIFT), has_short_forms=True)
_ARITHMETIC_12_BIT = Opcode((_OUT, _IN, _NUMBER))
_SHIFT_BY = Opcode((_OUT, _IN, _IN_OR_NUMBER), has_short_forms=True, units=_SHIFTER)
_MULTIPLY_ADD = Opcode((_OUT, _IN, _IN, _LATE), units=_MAC, latency=2)
_SATURATE = Opcode((_OUT, _NUMBER, _EARLY, _SHIFT), units=_SIMD | _SHIFTER, latency=2)

OPCODES = {
    "add": _ARITHMETIC,
    "sub": _ARITHMETIC,
    "addw": _ARITHMETIC_12_BIT,
    "subw": _ARITHMETIC_12_BIT,
    # Its number is one byte in any place, or the same byte in both halves.
    "and": Opcode((_OUT, _IN, _NUMBER)),
    "adc": Opcode((_OUT, _IN, _IN), reads_flags=True, has_short_forms=True),
    "subs": Opcode((_OUT, _IN, _IN_OR_NUMBER), sets_flags=True, has_short_forms=True),
    "cmp": Opcode((_IN, _IN), sets_flags=True, has_short_forms=True),
    "mov": Opcode((_OUT, _IN_OR_NUMBER), has_short_forms=True),
    "movw": Opcode((_OUT, _NUMBER)),
    "movt": Opcode((_IN_OUT, _NUMBER)),
    "lsl": _SHIFT_BY,
    "asr": _SHIFT_BY,
    "sxtb16": Opcode((_OUT, _IN, _SHIFT), units=_SIMD),
    "pkhbt": Opcode((_OUT, _IN, _EARLY, _SHIFT), units=_SIMD),
    "ssat": _SATURATE,
    "usat": _SATURATE,
    "smuad": Opcode((_OUT, _IN, _IN), units=_MAC, latency=2),
    "smlad": _MULTIPLY_ADD,
    "smlabb": _MULTIPLY_ADD,
    "smlabt": _MULTIPLY_ADD,
    "smlatb": _MULTIPLY_ADD,
    "smlatt": _MULTIPLY_ADD,
    "smmla": _MULTIPLY_ADD,
    "smmlar": _MULTIPLY_ADD,
    "ldr": Opcode((_OUT, _ADDRESS), "load", 4, has_short_forms=True),
    "ldrsb": Opcode((_OUT, _ADDRESS), "load", 1, latency=2),
    "ldm": Opcode((_ADDRESS, _LIST), "load", 4, has_short_forms=True),
    "str": Opcode((_LATE, _ADDRESS), "store", 4, has_short_forms=True, units=_STORE, latency=2),
    "strb": Opcode((_LATE, _ADDRESS), "store", 1, has_short_forms=True, units=_STORE, latency=2),
    "stm": Opcode((_ADDRESS, _LIST), "store", 4, has_short_forms=True, units=_STORE, latency=2),
}
