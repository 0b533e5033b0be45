"""Thumb-2 instructions as data, and the assembly functions that are made of them."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple


class Register:
    """A named register, or a value that is yet to be given one."""

    def __init__(self, name: str = "") -> None:
        self.name = name


SP = Register("sp")
#: Low registers come first, because loads between them have short encodings.
REGISTERS = tuple(Register(name) for name in (*(f"r{number}" for number in range(13)), "lr"))
#: Every function starts by pushing r0 to r11 and lr, which puts its first four arguments at sp.
SAVED_BYTES = 52


class Address(NamedTuple):
    base: Register
    offset: int = 0
    #: How the base moves: "before" the access by `offset`, or "after" it.
    moves: str = ""


Operand = Register | Address | str | int


class Op:
    """One instruction. Its first operand is written, unless it is a store or a comparison."""

    def __init__(self, mnemonic: str, *operands: Operand) -> None:
        self.mnemonic, self.operands = mnemonic, operands
        self.is_load = mnemonic.startswith("ldr")
        self.reads = [
            operand.base if isinstance(operand, Address) else operand
            for operand in operands
            if isinstance(operand, Register | Address)
        ]
        self.writes = [] if mnemonic.startswith(("str", "cmp")) else [self.reads.pop(0)]
        self.writes += [o.base for o in operands if isinstance(o, Address) and o.moves]

    def text(self, names: Mapping[Register, str]) -> str:
        def show(operand: Operand) -> str:
            match operand:
                case Register():
                    return operand.name or names[operand]
                case Address(base, offset, "after"):
                    return f"[{show(base)}], #{offset}"
                case Address(base, offset, moves):
                    return f"[{show(base)}, #{offset}]{'!' if moves else ''}"
            return f"#{operand}" if isinstance(operand, int) else operand

        return f"{self.mnemonic:<8}{', '.join(map(show, self.operands))}"


def argument(index: int) -> Address:
    """Where a function finds an argument. It may overwrite it."""
    return Address(SP, 4 * index if index < 4 else SAVED_BYTES + 4 * (index - 4))


def add_constant(result: Register, base: Register, amount: int) -> list[Op]:
    if amount < 4096:
        return [Op("add", result, base, amount)]
    constant = Register()
    halves = [Op("movw", constant, amount & 0xFFFF), Op("movt", constant, amount >> 16)]
    return [*halves[: 1 + (amount > 0xFFFF)], Op("add", result, base, constant)]


class Block(NamedTuple):
    """Instructions in their final order."""

    note: str
    lines: tuple[str, ...] = ()
    cycles: int = 0
    label: int | None = None
    #: The mnemonic and target of a branch that follows them.
    branch: tuple[str, ...] = ()
    starts_cache_line: bool = False


@dataclass(frozen=True)
class Function:
    kind: str
    summary: str
    #: Its C parameters.
    parameters: tuple[str, ...]
    blocks: tuple[Block, ...]

    @cached_property
    def name(self) -> str:
        return f"{self.kind}_{hashlib.sha256(repr(self).encode()).hexdigest()[:6]}"
