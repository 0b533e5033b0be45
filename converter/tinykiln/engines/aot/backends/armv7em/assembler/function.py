"""Blocks of scheduled instructions, and the functions that are made of them."""

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tinykiln.engines.aot.backends.armv7em.assembler.instructions import Spelling
from tinykiln.engines.aot.backends.armv7em.assembler.operands import SP, Address

#: Every function starts by pushing its four argument registers, r4 to r11, and lr.
_PUSHED_BYTES = 52
#: The bytes of the instructions that enter and leave a function, and their cycles on a Cortex-M4.
FRAME_CODE_BYTES = 16
FRAME_CYCLES = 32


class BasicBlock(NamedTuple):
    """Instructions in their final order, and the branch that may follow them."""

    note: str
    lines: tuple[str, ...]
    cycles: int
    #: The bytes of the lines, which are a whole number of words.
    size: int
    label: int | None = None
    #: If the last comparison was unequal, go back to the block with this label.
    repeats_from: int | None = None

    @classmethod
    def of(cls, note: str, spellings: Sequence[Spelling], cycles: int) -> "BasicBlock":
        """A 32-bit instruction that straddles two words can stall the fetch from flash.

        So 16-bit instructions come in pairs, and one that has no partner is given in 32 bits.
        """
        lines: list[str] = []
        size = 0
        for can_be_short, group in itertools.groupby(spellings, lambda each: bool(each.short)):
            run = list(group)
            paired = len(run) - len(run) % 2 if can_be_short else 0
            lines += [each.short or each.wide for each in run[:paired]]
            lines += [each.wide for each in run[paired:]]
            size += 2 * paired + 4 * (len(run) - paired)
        return cls(note, tuple(lines), cycles, size)


class Frame(NamedTuple):
    """A function's stack: its own words at sp, and then its arguments, which it may change."""

    own_words: int = 0

    @property
    def own_bytes(self) -> int:
        return 4 * self.own_words

    def word(self, index: int) -> Address:
        return Address(SP, 4 * index, region="frame")

    def argument(self, index: int) -> Address:
        """The first four were pushed with the saved registers, and the caller put the rest."""
        offset = 4 * index if index < 4 else _PUSHED_BYTES + 4 * (index - 4)
        return Address(SP, self.own_bytes + offset, region="frame")


@dataclass(frozen=True)
class Function:
    #: What its name starts with.
    kind: str
    summary: str
    #: The parameters of its C declaration.
    parameters: tuple[str, ...]
    frame: Frame
    blocks: tuple[BasicBlock, ...]
    #: For its readers: what each register and word of the stack holds, and how its weights lie.
    register_map: tuple[tuple[str, str], ...]
    weight_layout: str

    @cached_property
    def name(self) -> str:
        return f"{self.kind}_{hashlib.sha256(repr(self).encode()).hexdigest()[:6]}"
