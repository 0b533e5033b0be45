"""Follows every path through the code, with the stack pointer and its copies in hand.

Reading the linked code, rather than asking the compiler, counts assembly and libgcc too. Whatever
cannot be followed is an error, never a guess.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from tinykiln.errors import ToolError
from tinykiln.linking.elf import symbols
from tinykiln.linking.stack.effects import SP, Effect, InstructionSet, Line, Move
from tinykiln.tools.tool import run

_HANDLER_PREFIX = "__vector_"
#: The compiler's own routines were built with jump tables, but call nothing through a pointer.
_LIBGCC = re.compile(r"__aeabi_[fd]\w+|__\w+[sd]f3")
#: Further than a compiler puts a frame's size from its use.
_LOOK_BACK = 32
_LABEL = re.compile(r"[0-9a-f]+ <(.+)>:")
_INSTRUCTION = re.compile(r"\s*([0-9a-f]+):\t(\S+)\s*([^;@]*).*")
_TARGET = re.compile(r"\b(?:0x)?([0-9a-f]+) <([^>]*)>")

#: Registers that point into the stack, and where, from the stack pointer at the function's entry.
_Pointers = Mapping[str, int]


class _Summary(NamedTuple):
    deepest: int
    returns: bool


def worst_case_stack(elf: Path, objdump: Path, instruction_set: InstructionSet) -> int:
    """The deepest path from the entry, with the deepest handler on top. Handlers do not nest."""
    command: list[str | Path] = [objdump, "-dz", "--no-show-raw-insn", elf]
    program = _Program(run(command, failure="cannot disassemble the firmware"), instruction_set)
    addresses = {name: span.start for name, span in symbols(elf)}
    handlers = [
        instruction_set.interrupt_bytes + program.summary(address).deepest
        for name, address in addresses.items()
        if name.startswith(_HANDLER_PREFIX)
    ]
    entry = addresses[instruction_set.entry]
    return program.summary(entry).deepest + max(handlers, default=0)


class _Program:
    def __init__(self, listing: str, instruction_set: InstructionSet) -> None:
        self.instruction_set = instruction_set
        lines = list(self._parse(listing))
        words = {at.address: int(at.operands[0], 0) for at in lines if at.mnemonic == ".word"}
        self.lines = [
            line._replace(literal=words[line.target]) if line.target in words else line
            for line in lines
        ]
        self.targets = {line.target for line in lines}
        self.positions = {line.address: position for position, line in enumerate(self.lines)}
        #: None while a function is being walked.
        self.summaries: dict[int, _Summary | None] = {}

    def _parse(self, listing: str) -> Iterator[Line]:
        function = ""
        for text in listing.splitlines():
            if label := _LABEL.fullmatch(text):
                function = label[1]
            elif match := _INSTRUCTION.fullmatch(text):
                target = _TARGET.search(text)
                operands = tuple(operand.strip() for operand in match[3].split(","))
                address, name = (int(target[1], 16), target[2]) if target else (None, "")
                yield Line(int(match[1], 16), function, match[2], operands, address, name)

    def summary(self, entry: int) -> _Summary:
        if entry not in self.summaries:
            self.summaries[entry] = None
            self.summaries[entry] = self._walk(entry)
        summary = self.summaries[entry]
        if summary is None:
            raise _unbounded(self.lines[self.positions[entry]], "is called recursively")
        return summary

    def _walk(self, entry: int) -> _Summary:
        deepest, returns = 0, False
        #: The greatest depth at which each instruction was reached, and how often that rose.
        seen: dict[int, tuple[int, int]] = {}
        pending: list[tuple[int, _Pointers]] = [(self.positions[entry], {SP: 0})]
        #: Where a switch may go. Each waits until no plain branch is left that could reach it.
        cases: list[tuple[int, _Pointers]] = []
        while pending or cases:
            is_case = not pending
            position, before = (pending or cases).pop()
            depth, (greatest, rises) = -before[SP], seen.get(position, (0, 0))
            if position == len(self.lines) or (rises and (is_case or depth <= greatest)):
                continue
            line = self.lines[position]
            if rises > 64:
                raise _unbounded(line, "grows the stack in a loop")
            seen[position] = depth, rises + 1

            effect = self._effect(position)
            after = self._moved(before, effect.moves)
            if effect.indirect and effect.switches and _LIBGCC.fullmatch(line.function):
                cases += [(case, after) for case in reversed(self._cases(line.function))]
                continue
            if effect.indirect:
                raise _unbounded(line, "jumps through a pointer")
            if SP not in after:
                raise _unbounded(line, "moves the stack by an amount that varies")
            deepest = max(deepest, -after[SP])

            goes_on = not effect.returns and effect.jumps is None
            returns |= effect.returns
            if effect.calls is not None:
                callee = self.summary(effect.calls)
                deepest = max(deepest, depth + self.instruction_set.call_bytes + callee.deepest)
                goes_on = callee.returns
            if effect.jumps is not None:
                pending.append((self.positions[effect.jumps], after))
            if effect.skips:
                pending.append((position + 2, after))
            # Conditional instructions of one block may depend on each other, so each is taken
            # unless it leaves the path or frees stack.
            if effect.conditional and (not goes_on or after[SP] > before[SP]):
                pending.append((position + 1, before))
            elif goes_on:
                pending.append((position + 1, after))
        return _Summary(deepest, returns)

    def _effect(self, position: int) -> Effect:
        start, earliest = position, max(position - _LOOK_BACK, 0)
        while start > earliest and self.lines[start].address not in self.targets:
            start -= 1
        return self.instruction_set.decode(self.lines[position], self.lines[start:position])

    def _cases(self, function: str) -> list[int]:
        """The instructions of a function that the one before does not lead to."""
        inside = [at for at, line in enumerate(self.lines) if line.function == function]
        effects = ((at, self._effect(at - 1)) for at in inside[1:])
        return [
            at
            for at, effect in effects
            if not effect.conditional
            and (effect.returns or effect.indirect or effect.jumps is not None)
        ]

    def _moved(self, pointers: _Pointers, moves: tuple[Move, ...]) -> _Pointers:
        half = 1 << self.instruction_set.address_bits - 1
        moved = dict(pointers)
        for to, source, offset in moves:
            if source is not None and source in moved:
                moved[to] = (moved[source] + offset + half) % (2 * half) - half
            else:
                moved.pop(to, None)
        return moved


def _unbounded(line: Line, reason: str) -> ToolError:
    return ToolError(
        f"the firmware's stack has no bound: {line.function} {reason}",
        evidence=[f"{line.address:#x}: {line.mnemonic} {', '.join(line.operands)}"],
    )
