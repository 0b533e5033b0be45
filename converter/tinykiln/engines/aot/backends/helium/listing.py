"""Scheduled blocks, put together in sequences and counted loops, and made into functions."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from tinykiln.engines.aot.backends.armv7em.assembler import (
    REGISTERS,
    Address,
    BasicBlock,
    Frame,
    Function,
    Instruction,
    Register,
)
from tinykiln.engines.aot.backends.armv7em.assembler.function import FRAME_CODE_BYTES
from tinykiln.engines.aot.backends.helium.opcodes import HeliumInstruction
from tinykiln.engines.aot.backends.helium.pipeline import schedule

#: LE counts it down. After a loop's first pass, that takes no time.
LOOP_COUNTER = REGISTERS[-1]
#: How far back LE reaches.
_LONGEST_LOOP_BYTES = 4000
#: What LE takes in all, what a taken branch takes, and what a function's pushes and pops do.
_LOOP_END_CYCLES = 4
_BRANCH_CYCLES = 3
_FRAME_CYCLES = 20
#: q4 to q7 belong to the caller. A function that uses them keeps them in its first words.
_SAVED_VECTOR_WORDS = 16
_SAVED_VECTORS = re.compile(r"\bq[4-7]\b")
#: A function has these words of stack for itself, after those.
_VARIABLE_WORDS = 2
FRAME = Frame(_SAVED_VECTOR_WORDS + _VARIABLE_WORDS)
VARIABLES = tuple(FRAME.word(_SAVED_VECTOR_WORDS + index) for index in range(_VARIABLE_WORDS))
#: The stack of such a function, with the registers that it pushes, in slots of 4 bytes.
FUNCTION_STACK_SLOTS = FRAME.own_words + 13


def set_constant(register: Register, value: int) -> list[Instruction]:
    """The instructions that give a register any 32-bit number."""
    word = value % 2**32
    instructions: list[Instruction] = [HeliumInstruction("movw", register, word & 0xFFFF)]
    if word > 0xFFFF:
        instructions.append(HeliumInstruction("movt", register, word >> 16))
    return instructions


@dataclass(frozen=True)
class Listing:
    """Code that runs from its first block to its last, and the cycles that this takes."""

    blocks: tuple[BasicBlock, ...] = ()
    cycles: int = 0
    #: How many loops lie one within another in it.
    depth: int = 0

    @classmethod
    def of(cls, note: str, instructions: Sequence[Instruction], free: Sequence[Register]) -> Self:
        """Straight-line code. Raises `OutOfRegistersError` if too few registers are `free`."""
        if not instructions:
            return cls()
        block = schedule(note, instructions, free)
        return cls((block,), block.cycles)

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)

    def __add__(self, other: "Listing") -> "Listing":
        depth = max(self.depth, other.depth)
        return Listing(self.blocks + other.blocks, self.cycles + other.cycles, depth)

    def repeated(self, count: int, counter: Register | Address) -> "Listing":
        """A loop of `count` passes. Nothing in it may use the `counter`.

        A counter may be a word of the stack, and then lr is lost between the passes.
        """
        if count <= 1:
            return self if count else Listing()
        # A branch goes to the nearest label of its number, so loops need differ only by depth.
        label = self.depth + 1
        register = counter if isinstance(counter, Register) else LOOP_COUNTER
        setting = set_constant(register, count)
        counting: list[Instruction] = [HeliumInstruction("subs", register, register, 1)]
        if isinstance(counter, Address):
            keep = HeliumInstruction("str", register, counter)
            setting.append(keep)
            counting = [HeliumInstruction("ldr", register, counter), *counting, keep]
        if counter is LOOP_COUNTER and self.size <= _LONGEST_LOOP_BYTES:
            end = BasicBlock("the next pass", (f"le      lr, {label}b",), 0, 4)
            overhead = _LOOP_END_CYCLES
        else:
            block = schedule("the next pass", counting, ())
            end = block._replace(repeats_from=label, size=block.size + 4)
            overhead = count * (block.cycles + _BRANCH_CYCLES) - (_BRANCH_CYCLES - 1)
        head = BasicBlock("each pass", (), 0, 0, label)
        loop = Listing((head, *self.blocks, end), count * self.cycles + overhead, label)
        return Listing.of(f"{count} passes", setting, ()) + loop

    def looped(self, count: int, counters: Sequence[Register | Address]) -> "Listing":
        """As `repeated`. The first of `counters` is for an innermost loop, and so on outwards."""
        if count <= 1:
            return self if count else Listing()
        return self.repeated(count, counters[self.depth])


def joined(listings: Iterable[Listing]) -> Listing:
    return sum(listings, Listing())


@dataclass(frozen=True)
class TimedFunction:
    """A function, the cycles of one call, and its bytes."""

    function: Function
    cycles: int
    size: int


def function_of(
    kind: str,
    summary: str,
    parameters: tuple[str, ...],
    body: Listing,
    register_map: Sequence[tuple[str, str]],
    weight_layout: str,
) -> TimedFunction:
    """The body finds its arguments through `FRAME`, and may use every register but sp."""
    lines = itertools.chain.from_iterable(block.lines for block in body.blocks)
    if any(map(_SAVED_VECTORS.search, lines)):
        cycles = _SAVED_VECTOR_WORDS // 2
        save = BasicBlock("save the caller's vectors", ("vstm    sp, {d8-d15}",), cycles, 4)
        restore = BasicBlock("restore them", ("vldm    sp, {d8-d15}",), cycles, 4)
        body = Listing((save,), cycles) + body + Listing((restore,), cycles)
    function = Function(
        kind, summary, parameters, FRAME, body.blocks, tuple(register_map), weight_layout
    )
    return TimedFunction(function, body.cycles + _FRAME_CYCLES, body.size + FRAME_CODE_BYTES)


def argument(index: int) -> Address:
    return FRAME.argument(index)
