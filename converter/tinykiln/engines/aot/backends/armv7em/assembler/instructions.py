"""An instruction with its operands: what it reads and writes, and how it is spelt."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from tinykiln.engines.aot.backends.armv7em.assembler.opcodes import OPCODES, Opcode, OperandRole
from tinykiln.engines.aot.backends.armv7em.assembler.operands import (
    CORE,
    FLAGS,
    SP,
    Address,
    InstructionOperand,
    Register,
    RegisterList,
    Shift,
)

#: The greatest offset of a load or store, and of one that moves its base.
MOST_OFFSET = 4095
MOST_MOVE = 255
#: The greatest offset of a 16-bit load or store, in units of its size, and that from sp in bytes.
_MOST_SHORT_OFFSET = 31
_MOST_SHORT_STACK_OFFSET = 1020
_LOW_REGISTERS = frozenset(CORE.members[:8])


class Spelling(NamedTuple):
    """An instruction as text: in a form that is sure to take 32 bits, and in 16 if it can be."""

    wide: str
    short: str | None = None


class Instruction:
    """Raises `TypeError` for operands that its row of the table does not allow."""

    __slots__ = ("address", "mnemonic", "opcode", "operands", "reads", "shifted", "words", "writes")

    #: The instructions of the architecture, which an extension of it adds to.
    table: ClassVar[Mapping[str, Opcode]] = OPCODES

    def __init__(self, mnemonic: str, *operands: InstructionOperand) -> None:
        self.mnemonic = mnemonic
        self.opcode = self.table[mnemonic]
        self.operands = operands
        #: The registers that it reads, each with its role's earliness.
        self.reads: dict[Register, int] = {}
        #: The registers that it writes. Its result, if it has one, comes first.
        self.writes: list[Register] = []
        self.address: Address | None = None
        self.shifted = False
        #: How many registers it loads or stores.
        self.words = 1
        roles = self.opcode.operands
        if roles[-1].use == "shift" and len(operands) < len(roles):
            roles = roles[:-1]
        if len(roles) != len(operands):
            raise TypeError(f"{mnemonic} takes {len(roles)} operands, not {len(operands)}")
        for role, operand in zip(roles, operands, strict=True):
            self._take(role, operand)
        if self.address and self.address.moves:
            self.writes.append(self.address.base)
        if self.opcode.reads_flags:
            self.reads[FLAGS] = 0
        if self.opcode.sets_flags:
            self.writes.append(FLAGS)

    def _take(self, role: OperandRole, operand: InstructionOperand) -> None:
        if isinstance(operand, Register) and operand.kind is role.kind:
            if role.use != "written":
                self.reads[operand] = max(role.early, self.reads.get(operand, role.early))
            if role.use != "read":
                self.writes.append(operand)
        elif isinstance(operand, Address) and role.use == "address":
            self.address = operand
            self.reads[operand.base] = role.early
        elif isinstance(operand, RegisterList) and role.use == "list":
            self.words = len(operand.registers)
            if self.opcode.access == "load":
                self.writes += operand.registers
            else:
                self.reads.update(dict.fromkeys(operand.registers, 0))
        elif isinstance(operand, Shift) and role.use == "shift":
            self.shifted = True
        elif not (isinstance(operand, int) and (role.use == "number" or role.or_number)):
            raise TypeError(f"{self.mnemonic} cannot take {operand!r} as an operand: {role.use}")

    def shares_memory_with(self, other: "Instruction") -> bool:
        """Whether the two may touch the same byte, and one of them writes it."""
        mine = self.address
        theirs = other.address
        if mine is None or theirs is None:
            return False
        if "store" not in (self.opcode.access, other.opcode.access):
            return False
        if mine.region and theirs.region and mine.region != theirs.region:
            return False
        if mine.base is not theirs.base or mine.moves or theirs.moves:
            return True
        # If the base changes between the two, that orders them by itself.
        my_end = mine.offset + self.words * self.opcode.access_bytes
        their_end = theirs.offset + other.words * other.opcode.access_bytes
        return mine.offset < their_end and theirs.offset < my_end

    def spelling(self, names: Mapping[Register, str]) -> Spelling:
        """`names` has the register of each value that is not itself a named one."""
        operands = ", ".join(self._spell(operand, names) for operand in self.operands)
        # An access that moves its base has only one size, and some assemblers refuse `.w` on it.
        is_indexed = self.words == 1 and self.address is not None and self.address.moves
        suffix = ".w" if self.opcode.has_short_forms and not is_indexed else ""
        wide = f"{self.mnemonic + suffix:<8}{operands}"
        if self._has_short_form(names):
            return Spelling(wide, f"{self.mnemonic:<8}{operands}")
        return Spelling(wide)

    def _has_short_form(self, names: Mapping[Register, str]) -> bool:
        if self.mnemonic == "cmp":
            return True
        value = self.operands[0]
        address = self.address
        if not (self.opcode.has_short_forms and address and isinstance(value, Register)):
            return False
        size = self.opcode.access_bytes
        if address.moves or address.offset < 0 or address.offset % size:
            return False
        if (value.name or names[value]) not in _LOW_REGISTERS:
            return False
        if address.base is SP:
            return size == 4 and address.offset <= _MOST_SHORT_STACK_OFFSET
        base = address.base.name or names[address.base]
        return base in _LOW_REGISTERS and address.offset <= _MOST_SHORT_OFFSET * size

    def _spell(self, operand: InstructionOperand, names: Mapping[Register, str]) -> str:
        if isinstance(operand, Register):
            return operand.name or names[operand]
        if isinstance(operand, int):
            return f"#{operand}"
        if isinstance(operand, Shift):
            return f"{operand.kind} #{operand.bits}"
        if isinstance(operand, RegisterList):
            return "{" + ", ".join(each.name for each in operand.registers) + "}"
        base = operand.base.name or names[operand.base]
        if isinstance(self.operands[-1], RegisterList):
            return f"{base}!" if operand.moves else base
        if operand.moves == "after":
            return f"[{base}], #{operand.offset}"
        return f"[{base}, #{operand.offset}]{'!' if operand.moves else ''}"


def add_constant(result: Register, base: Register, amount: int) -> list[Instruction]:
    """The instructions that add any number, which may be negative, to a register."""
    if amount == 0 and result is base:
        return []
    size = abs(amount)
    if size <= MOST_OFFSET:
        return [Instruction("subw" if amount < 0 else "addw", result, base, size)]
    constant = Register()
    instructions = [Instruction("movw", constant, size & 0xFFFF)]
    if size > 0xFFFF:
        instructions.append(Instruction("movt", constant, size >> 16))
    return [*instructions, Instruction("sub" if amount < 0 else "add", result, base, constant)]
