"""Registers, their classes, and the other operands of instructions."""

from typing import Literal, NamedTuple


class RegisterClass(NamedTuple):
    """Registers that can stand for one another. A value is only ever given one of its own class."""

    name: str
    #: In the order that they are handed out.
    members: tuple[str, ...]


#: The low registers come first, because loads between them have 16-bit encodings.
CORE = RegisterClass("core", (*(f"r{number}" for number in range(13)), "lr"))
STACK_POINTER = RegisterClass("stack pointer", ("sp",))
#: The condition flags are ordered like any other register that instructions read and write.
CONDITION_FLAGS = RegisterClass("flags", ("flags",))


class Register:
    """A named register, or a value that is yet to be given one. It is compared by identity."""

    __slots__ = ("kind", "name")

    def __init__(self, name: str = "", kind: RegisterClass = CORE) -> None:
        self.name = name
        self.kind = kind


REGISTERS = tuple(Register(name) for name in CORE.members)
SP = Register("sp", STACK_POINTER)
FLAGS = Register("flags", CONDITION_FLAGS)


class Address(NamedTuple):
    base: Register
    offset: int = 0
    #: Whether the base moves by `offset`, before the access or after it.
    moves: Literal["before", "after"] | None = None
    #: A name for the memory that it is in. Regions of different names never overlap. An address
    #: with no region may be anywhere.
    region: str | None = None


class Shift(NamedTuple):
    """What is done to an instruction's last register as it is read."""

    kind: Literal["lsl", "asr", "ror"]
    bits: int


class RegisterList(NamedTuple):
    """The registers of a load or store of several words, which go in rising order."""

    registers: tuple[Register, ...]


InstructionOperand = Register | Address | Shift | RegisterList | int
