"""The loops of `copy_bytes` and `fill_bytes`, which go in line in C.

They take less time than a call would. Their registers are the operands of an `asm` statement.
"""

from tinykiln.engines.aot.backends.armv7em.assembler import Address, Instruction, Register
from tinykiln.engines.aot.backends.helium import loops
from tinykiln.engines.aot.backends.helium.listing import Listing
from tinykiln.engines.aot.backends.helium.opcodes import VECTOR_BYTES, VECTORS, HeliumInstruction

_BYTES = VECTORS[0]
_LOAD = HeliumInstruction("vldrb.8", _BYTES, Address(Register("%[from]"), VECTOR_BYTES, "after"))
_STORE = HeliumInstruction("vstrb.8", _BYTES, Address(Register("%[to]"), VECTOR_BYTES, "after"))
_SPREAD = HeliumInstruction("vdup.8", _BYTES, Register("%[value]"))


def _lines(start: list[Instruction], each_vector: list[Instruction]) -> tuple[str, ...]:
    body = Listing.of("16 bytes", each_vector, ())
    loop = loops.over_values(body, Register("%[count]"), 8, passes=0)
    lines: list[str] = []
    for block in (Listing.of("the start", start, ()) + loop).blocks:
        if block.label:
            lines.append(f"{block.label}:")
        lines += block.lines
    return tuple(lines)


COPY = _lines([], [_LOAD, _STORE])
FILL = _lines([_SPREAD], [_STORE])
