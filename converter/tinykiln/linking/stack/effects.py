"""All that an instruction can mean for the stack, in terms that suit every instruction set."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

SP = "sp"


class AssemblyLine(NamedTuple):
    """An instruction as objdump prints it."""

    address: int
    function: str
    mnemonic: str
    operands: tuple[str, ...]
    #: The address that objdump names beside it, if any, and that name, such as `main+0x1c`.
    target: int | None
    target_name: str
    #: The word of data at that address, if there is one amid the code.
    literal: int | None = None


class Move(NamedTuple):
    """`to = source + offset`. Without a source, `to` gets a value that we do not follow."""

    to: str
    source: str | None = None
    offset: int = 0


@dataclass(frozen=True)
class Effect:
    """What one instruction does to the stack pointer, to its copies and to the flow of control."""

    moves: tuple[Move, ...] = ()
    #: The address that it calls, or that it jumps to.
    calls: int | None = None
    jumps: int | None = None
    returns: bool = False
    #: It goes somewhere that only run time can tell.
    indirect: bool = False
    #: That indirect jump saves no return address, so it may be the jump of a `switch`.
    switches: bool = False
    #: It may also do nothing.
    conditional: bool = False
    #: It may pass over the next instruction.
    skips: bool = False


@dataclass(frozen=True)
class InstructionSet:
    """What the walk needs to know about an architecture."""

    #: The function that starts with an empty stack.
    entry: str
    #: What the core itself pushes for a call, and for an interrupt or fault.
    call_bytes: int
    interrupt_bytes: int
    address_bits: int
    #: Takes an instruction, and those that always run straight before it.
    decode: Callable[[AssemblyLine, Sequence[AssemblyLine]], Effect]
    #: What objdump must be told, where it cannot tell the instruction set from the ELF file.
    objdump_flags: tuple[str, ...] = ()
