"""What Armv8.1-M and its vector extension, Helium, add to the table of instructions.

The effects are from the Armv8-M Architecture Reference Manual, and the pipes and latencies from the
Cortex-M55 Software Optimization Guide. A mnemonic includes the type of its lanes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from tinykiln.engines.aot.backends.armv7em.assembler import Instruction, Register
from tinykiln.engines.aot.backends.armv7em.assembler.instructions import Spelling
from tinykiln.engines.aot.backends.armv7em.assembler.opcodes import OPCODES, Opcode, OperandRole
from tinykiln.engines.aot.backends.armv7em.assembler.operands import (
    CORE,
    InstructionOperand,
    RegisterClass,
)

VECTOR_BYTES = 16
#: The lanes of 32 bits in a vector.
LANES = 4
#: A vector load or store reaches this many of its elements in memory either side of its base.
MOST_ELEMENTS = 127

VECTOR = RegisterClass("vector", tuple(f"q{number}" for number in range(8)))
VECTORS = tuple(Register(name, VECTOR) for name in VECTOR.members)
#: Says which lanes a predicated instruction works on.
PREDICATE = Register("p0", RegisterClass("predicate", ("p0",)))

#: A vector instruction holds its pipe for two cycles, and can overlap those of the other pipes.
Pipe = Literal["memory", "integer", "multiply"]


@dataclass(frozen=True)
class VectorOpcode(Opcode):
    """Its `latency` is that of a Cortex-M55."""

    pipe: Pipe = "integer"
    #: The cycles for which it holds the pipe.
    busy: int = 2
    #: Whether it leaves out the lanes that the predicate does. A load makes those zero.
    is_predicated: bool = False
    #: Whether its last operand is a vector of offsets from its address.
    has_offsets: bool = False


_OUT = OperandRole("written", VECTOR)
_IN = OperandRole("read", VECTOR)
_IN_OUT = OperandRole("read and written", VECTOR)
_CORE_OUT = OperandRole("written", CORE)
_CORE_IN = OperandRole("read", CORE)
#: A sum is forwarded from one dot product to the next.
_ACCUMULATOR = OperandRole("read and written", CORE, early=-2)
#: Offsets are needed when addresses are worked out.
_OFFSETS = OperandRole("read", VECTOR, early=4)
_NUMBER = OperandRole("number")
_ADDRESS = OperandRole("address")

_INTEGER = VectorOpcode((_OUT, _IN, _IN))
_MULTIPLY = VectorOpcode((_OUT, _IN, _IN), pipe="multiply", latency=2)
#: It writes half of each lane, and keeps the other half.
_NARROW = VectorOpcode((_IN_OUT, _IN), latency=3)


def _load(size: int) -> VectorOpcode:
    return VectorOpcode((_OUT, _ADDRESS), "load", size, pipe="memory")


def _store(size: int) -> VectorOpcode:
    return VectorOpcode((_IN, _ADDRESS), "store", size, pipe="memory")


def _scatter(lanes: int) -> VectorOpcode:
    """It stores two lanes in each cycle. Its offsets may take it anywhere in its region."""
    operands = (_IN, _ADDRESS, _OFFSETS)
    return VectorOpcode(operands, "store", 2**31, pipe="memory", busy=lanes // 2, has_offsets=True)


def _gather(lanes: int) -> VectorOpcode:
    """It loads two lanes in each cycle. Its result must not have the register of its offsets."""
    operands = (_OUT, _ADDRESS, _OFFSETS)
    cycles = lanes // 2
    return VectorOpcode(
        operands, "load", 2**31, latency=cycles, pipe="memory", busy=cycles, has_offsets=True
    )


#: A load or store that widens or narrows takes only r0 to r7 as its base.
_ACCESSES = {
    "vldrb.8": _load(16),
    "vldrb.s16": _load(8),
    "vldrb.s32": _load(4),
    "vldrb.u8 gather": _gather(16),
    "vldrb.s32 gather": _gather(4),
    "vldrh.16": _load(16),
    "vldrh.s32": _load(8),
    "vldrw.32": _load(16),
    "vstrb.8": _store(16),
    "vstrb.16": _store(8),
    "vstrb.32": _store(4),
    "vstrh.16": _store(16),
    "vstrw.32": _store(16),
    "vstrb.8 scatter": _scatter(16),
    "vstrb.32 scatter": _scatter(4),
}
_PREDICATED_ACCESSES = {
    name.replace(".", "t.", 1): replace(opcode, is_predicated=True)
    for name, opcode in _ACCESSES.items()
}

#: A name may end in a word that tells two forms of one mnemonic apart.
_VECTOR_OPCODES: dict[str, Opcode] = {
    **_ACCESSES,
    **_PREDICATED_ACCESSES,
    # They take a number from 0 to 255. VMVN inverts its bits.
    "vmov.i32": VectorOpcode((_OUT, _NUMBER), pipe="multiply", latency=2),
    "vmvn.i32": VectorOpcode((_OUT, _NUMBER)),
    "vdup.8": VectorOpcode((_OUT, _CORE_IN)),
    "vdup.16": VectorOpcode((_OUT, _CORE_IN)),
    "vadd.i16": _INTEGER,
    "vsub.i32": _INTEGER,
    "vmax.s8": _INTEGER,
    "vmin.s8": _INTEGER,
    "vmax.s16": _INTEGER,
    "vmin.s16": _INTEGER,
    "vshl.i8": VectorOpcode((_OUT, _IN, _NUMBER)),
    "vshr.s8": VectorOpcode((_OUT, _IN, _NUMBER)),
    "vshl.i32": VectorOpcode((_OUT, _IN, _NUMBER)),
    "vrshr.s32": VectorOpcode((_OUT, _IN, _NUMBER), latency=2),
    "vqshl.s32": VectorOpcode((_OUT, _IN, _NUMBER), latency=2),
    "vqshl.s32 scalar": VectorOpcode((_IN_OUT, _CORE_IN), latency=2),
    # VMLA adds the product of its sources. VMLAS multiplies by its vector, and adds its scalar.
    "vmla.s32": VectorOpcode((_IN_OUT, _IN, _CORE_IN), pipe="multiply", latency=2),
    "vmlas.s32": VectorOpcode((_IN_OUT, _IN, _CORE_IN), pipe="multiply", latency=2),
    "vqdmulh.s32 scalar": VectorOpcode((_OUT, _IN, _CORE_IN), pipe="multiply", latency=2),
    "vqrdmulh.s16 scalar": VectorOpcode((_OUT, _IN, _CORE_IN), pipe="multiply", latency=2),
    "vqrdmulh.s32 scalar": VectorOpcode((_OUT, _IN, _CORE_IN), pipe="multiply", latency=2),
    "vdup.32": VectorOpcode((_OUT, _CORE_IN)),
    "vadd.i32": _INTEGER,
    "vadd.i32 scalar": VectorOpcode((_OUT, _IN, _CORE_IN)),
    "vand": _INTEGER,
    "vmax.s32": _INTEGER,
    "vmin.s32": _INTEGER,
    "vshr.s32": VectorOpcode((_OUT, _IN, _NUMBER)),
    "vrshl.s32": VectorOpcode((_OUT, _IN, _IN), latency=2),
    "vqmovnb.s32": _NARROW,
    "vqmovnb.s16": _NARROW,
    "vmul.i32": _MULTIPLY,
    "vqrdmulh.s32": _MULTIPLY,
    "vqrdmlash.s32": VectorOpcode((_IN_OUT, _IN, _CORE_IN), pipe="multiply", latency=2),
    # A dot product's sum must be in an even register.
    "vmlav.s8": VectorOpcode((_CORE_OUT, _IN, _IN), pipe="multiply", latency=3),
    "vmlava.s8": VectorOpcode((_ACCUMULATOR, _IN, _IN), pipe="multiply", latency=3),
}

_SCALAR_OPCODES = {
    # They set the predicate to as many lanes as their register says.
    "vctp.8": Opcode((_CORE_IN,)),
    "vctp.16": Opcode((_CORE_IN,)),
    "ubfx": Opcode((_CORE_OUT, _CORE_IN, _NUMBER, _NUMBER)),
    "vctp.32": Opcode((_CORE_IN,)),
    # Their number has at most eight significant bits, in any place.
    "add.w number": Opcode((_CORE_OUT, _CORE_IN, _NUMBER)),
    "sub.w number": Opcode((_CORE_OUT, _CORE_IN, _NUMBER)),
    "cmp.w number": Opcode((_CORE_IN, _NUMBER), sets_flags=True),
    # It takes the first of its sources if the last comparison was unequal.
    "csel": Opcode((_CORE_OUT, _CORE_IN, _CORE_IN), reads_flags=True),
    "strd": Opcode((_CORE_IN, _CORE_IN, _ADDRESS), "store", 8),
}


def vector() -> Register:
    """A new value, which the scheduler gives a vector register."""
    return Register(kind=VECTOR)


class HeliumInstruction(Instruction):
    __slots__ = ()

    table = OPCODES | _VECTOR_OPCODES | _SCALAR_OPCODES

    def __init__(self, mnemonic: str, *operands: InstructionOperand) -> None:
        super().__init__(mnemonic, *operands)
        if mnemonic.startswith("vctp"):
            self.writes.append(PREDICATE)
        if isinstance(self.opcode, VectorOpcode) and self.opcode.is_predicated:
            self.reads[PREDICATE] = 0

    def spelling(self, names: Mapping[Register, str]) -> Spelling:
        opcode = self.opcode
        if self.mnemonic in OPCODES:
            return Spelling(super().spelling(names).wide)
        operands = [self._spell(operand, names) for operand in self.operands]
        if self.mnemonic == "csel":
            operands.append("ne")
        if isinstance(opcode, VectorOpcode) and opcode.has_offsets:
            assert self.address is not None
            operands[1:] = [f"[{self._spell(self.address.base, names)}, {operands[2]}]"]
        line = f"{self.mnemonic.split()[0]:<7} {', '.join(operands)}"
        if isinstance(opcode, VectorOpcode) and opcode.is_predicated:
            return Spelling(f"vpst;   {line}")
        return Spelling(line)


def access(mnemonic: str, is_partial: bool, *operands: InstructionOperand) -> HeliumInstruction:
    """A load or store, of only the lanes that the predicate has if it `is_partial`."""
    return HeliumInstruction(mnemonic.replace(".", "t.", 1) if is_partial else mnemonic, *operands)
