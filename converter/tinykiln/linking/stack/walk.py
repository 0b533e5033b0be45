"""Follows every path through the code, with the stack pointer and its copies in hand.

Reading the linked code, rather than asking the compiler, counts assembly and libgcc too. Whatever
cannot be followed is an error, never a guess.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from tinykiln.errors import ToolError
from tinykiln.linking.elf import symbols
from tinykiln.linking.stack.effects import SP, AssemblyLine, Effect, InstructionSet, Move
from tinykiln.tools.tool import run

_HANDLER_PREFIX = "__vector_"
#: The compiler's own routines were built with jump tables, but call nothing through a pointer.
_LIBGCC = re.compile(r"__aeabi_[fd]\w+|__\w+[sd]f3")
#: Further than a compiler puts a frame's size from its use.
_LOOK_BACK = 32
#: A line that is reached ever deeper this many times is taken to be in a loop that pushes.
_MOST_VISITS = 64
_LABEL = re.compile(r"[0-9a-f]+ <(.+)>:")
_INSTRUCTION = re.compile(r"\s*([0-9a-f]+):\t(\S+)\s*([^;@]*).*")
_TARGET = re.compile(r"\b(?:0x)?([0-9a-f]+) <([^>]*)>")

#: Registers that point into the stack, and where, from the stack pointer at the function's entry.
_Pointers = Mapping[str, int]


class _Summary(NamedTuple):
    """What a caller needs to know about a function."""

    deepest: int
    returns: bool


def worst_case_stack(elf: Path, objdump: Path, instruction_set: InstructionSet) -> int:
    """Returns the depth of the deepest path from the entry, with the deepest handler on top.

    Handlers do not nest.
    """
    code = _disassemble(elf, objdump, instruction_set)
    addresses = {name: span.start for name, span in symbols(elf)}
    handlers = [
        instruction_set.interrupt_bytes + code.summary(address).deepest
        for name, address in addresses.items()
        if name.startswith(_HANDLER_PREFIX)
    ]
    entry = addresses[instruction_set.entry]
    return code.summary(entry).deepest + max(handlers, default=0)


def deepest_call(
    elf: Path,
    objdump: Path,
    instruction_set: InstructionSet,
    functions: Collection[str],
    left_out: Collection[str],
) -> int:
    """Returns the most stack that calling one of some functions takes, without any handler.

    What the functions that are `left_out` take is not counted.
    """
    code = _disassemble(elf, objdump, instruction_set)
    addresses = {name: span.start for name, span in symbols(elf)}
    for name in addresses.keys() & left_out:
        code.summaries[addresses[name]] = _Summary(deepest=0, returns=True)
    depths = [code.summary(addresses[name]).deepest for name in addresses.keys() & functions]
    return instruction_set.call_bytes + max(depths)


def _disassemble(elf: Path, objdump: Path, instruction_set: InstructionSet) -> "_Disassembly":
    command: list[str | Path] = [objdump, "-dz", "--no-show-raw-insn"]
    command += [*instruction_set.objdump_flags, elf]
    return _Disassembly(run(command, failure="cannot disassemble the firmware"), instruction_set)


def _parse(listing: str) -> list[AssemblyLine]:
    lines = []
    function = ""
    for text in listing.splitlines():
        if label := _LABEL.fullmatch(text):
            function = label[1]
        elif match := _INSTRUCTION.fullmatch(text):
            address = int(match[1], 16)
            operands = tuple(operand.strip() for operand in match[3].split(","))
            named = _TARGET.search(text)
            target = int(named[1], 16) if named else None
            target_name = named[2] if named else ""
            lines.append(AssemblyLine(address, function, match[2], operands, target, target_name))
    return lines


def _with_literals(lines: list[AssemblyLine]) -> list[AssemblyLine]:
    """Gives each line that points at a word of data the value of that word."""
    words = {line.address: int(line.operands[0], 0) for line in lines if line.mnemonic == ".word"}
    return [
        line._replace(literal=words[line.target]) if line.target in words else line
        for line in lines
    ]


class _Disassembly:
    """A program's instructions. A `position` is an index into their list."""

    def __init__(self, listing: str, instruction_set: InstructionSet) -> None:
        self.instruction_set = instruction_set
        self.lines = _with_literals(_parse(listing))
        self.targets = {line.target for line in self.lines}
        self.positions = {line.address: position for position, line in enumerate(self.lines)}
        #: By each function's address. It is None while that function is being walked.
        self.summaries: dict[int, _Summary | None] = {}

    def summary(self, entry: int) -> _Summary:
        if entry not in self.summaries:
            self.summaries[entry] = None
            self.summaries[entry] = self._walk(entry)
        summary = self.summaries[entry]
        if summary is None:
            raise _unbounded(self.lines[self.positions[entry]], "is called recursively")
        return summary

    def _walk(self, entry: int) -> _Summary:
        deepest = 0
        returns = False
        # The greatest depth at which each position was reached, and how often it was walked.
        depths: dict[int, int] = {}
        visits: Counter[int] = Counter()
        pending: list[tuple[int, _Pointers]] = [(self.positions[entry], {SP: 0})]
        # Where a switch may go. Each waits until no plain branch is left that could reach it.
        cases: list[tuple[int, _Pointers]] = []
        while pending or cases:
            is_case = not pending
            position, before = cases.pop() if is_case else pending.pop()
            depth = -before[SP]
            if position == len(self.lines):
                continue
            if position in depths and (is_case or depth <= depths[position]):
                continue
            line = self.lines[position]
            if visits[position] > _MOST_VISITS:
                raise _unbounded(line, "grows the stack in a loop")
            depths[position] = depth
            visits[position] += 1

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

            if effect.returns:
                returns = True
            falls_through = not effect.returns and effect.jumps is None
            if effect.calls is not None:
                callee = self.summary(effect.calls)
                deepest = max(deepest, depth + self.instruction_set.call_bytes + callee.deepest)
                falls_through = callee.returns
            if effect.jumps is not None:
                pending.append((self.positions[effect.jumps], after))
            if effect.skips:
                pending.append((position + 2, after))
            # Conditional instructions of one block may depend on each other, so each is taken
            # unless it leaves the path or frees stack.
            frees_stack = after[SP] > before[SP]
            if effect.conditional and (frees_stack or not falls_through):
                pending.append((position + 1, before))
            elif falls_through:
                pending.append((position + 1, after))
        return _Summary(deepest, returns)

    def _effect(self, position: int) -> Effect:
        """Decodes a line, given those that always run straight before it."""
        earliest = max(position - _LOOK_BACK, 0)
        start = position
        while start > earliest and self.lines[start].address not in self.targets:
            start -= 1
        return self.instruction_set.decode(self.lines[position], self.lines[start:position])

    def _cases(self, function: str) -> list[int]:
        """Returns the positions in a function that the line before does not fall through to."""
        inside = [position for position, line in enumerate(self.lines) if line.function == function]
        cases = []
        for position in inside[1:]:
            previous = self._effect(position - 1)
            leaves = previous.returns or previous.indirect or previous.jumps is not None
            if leaves and not previous.conditional:
                cases.append(position)
        return cases

    def _moved(self, pointers: _Pointers, moves: tuple[Move, ...]) -> _Pointers:
        addresses = 2**self.instruction_set.address_bits
        moved = dict(pointers)
        for to, source, offset in moves:
            if source is not None and source in moved:
                # Addresses wrap around, so adding a large number is how some code subtracts.
                wrapped = (moved[source] + offset) % addresses
                moved[to] = wrapped if wrapped < addresses // 2 else wrapped - addresses
            else:
                moved.pop(to, None)
        return moved


def _unbounded(line: AssemblyLine, reason: str) -> ToolError:
    return ToolError(
        f"the firmware's stack has no bound: {line.function} {reason}",
        evidence=[f"{line.address:#x}: {line.mnemonic} {', '.join(line.operands)}"],
    )
