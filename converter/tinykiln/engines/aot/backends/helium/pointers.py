"""Moving pointers, and loads and stores that keep within the short reach of vector addresses."""

from tinykiln.engines.aot.backends.armv7em.assembler import Address, Instruction, Register
from tinykiln.engines.aot.backends.armv7em.assembler.instructions import MOST_OFFSET
from tinykiln.engines.aot.backends.helium.opcodes import MOST_ELEMENTS, HeliumInstruction, access

#: The greatest number that one instruction adds beyond the 12 bits of ADDW.
_MOST_HIGH_PART = 0xFF << 12


def advance(pointer: Register, amount: int) -> list[Instruction]:
    """Adds any number to a register, with no need of another."""
    operation = "sub" if amount < 0 else "add"
    left = abs(amount)
    instructions: list[Instruction] = []
    while left > MOST_OFFSET:
        part = min(left & ~MOST_OFFSET, _MOST_HIGH_PART)
        instructions.append(HeliumInstruction(f"{operation}.w number", pointer, pointer, part))
        left -= part
    if left:
        instructions.append(HeliumInstruction(f"{operation}w", pointer, pointer, left))
    return instructions


def _reaches(mnemonic: str, offset: int) -> bool:
    element_bytes = 4 if mnemonic.startswith(("vldrw", "vstrw")) else 1
    return offset % element_bytes == 0 and abs(offset) <= MOST_ELEMENTS * element_bytes


def access_and_move(
    mnemonic: str, is_partial: bool, value: Register, pointer: Register, amount: int, region: str
) -> list[Instruction]:
    """Loads or stores at a pointer, and then adds `amount` to it."""
    if amount and _reaches(mnemonic, amount):
        return [access(mnemonic, is_partial, value, Address(pointer, amount, "after", region))]
    here = Address(pointer, region=region)
    return [access(mnemonic, is_partial, value, here), *advance(pointer, amount)]


class Cursor:
    """A pointer in straight-line code, which moves only when an offset is out of its reach."""

    def __init__(self, pointer: Register, region: str) -> None:
        self.pointer = pointer
        self._region = region
        #: How far it has moved.
        self._place = 0

    def access(
        self, mnemonic: str, is_partial: bool, value: Register, offset: int
    ) -> list[Instruction]:
        """`offset` is from where the pointer was at first."""
        moves = []
        if not _reaches(mnemonic, offset - self._place):
            # Offsets mostly rise, so it goes as far past this one as leaves it within reach.
            moves = self.move_to(offset + MOST_ELEMENTS // 4 * 4)
        address = Address(self.pointer, offset - self._place, region=self._region)
        return [*moves, access(mnemonic, is_partial, value, address)]

    def move_to(self, offset: int) -> list[Instruction]:
        amount = offset - self._place
        self._place = offset
        return advance(self.pointer, amount)
